//! One endpoint with many connections on a real device.

use std::time::Duration;

use verbline::{Builder, Endpoint, Envelope, Exposure, Filter, Name, Protocol, Transport};

use crate::kernel;
use crate::pattern::{check, pattern};

const PEERS: u32 = 256;
const LEN: usize = 5000;

pub fn one_endpoint_serves_256_connections(device: &str) {
    let builder = Endpoint::builder().transport(Transport::Verbs).device(device);
    // An emulated host takes its time over 257 endpoints, and has no processor to spare.
    let builder = builder.spin_time(Duration::ZERO).close_timeout(Duration::from_secs(120));
    let open = |builder: &Builder, rank| builder.clone().name(Name::new(1, rank)).open().unwrap();
    // librdmacm keeps a device open from its first use on.
    drop(open(&builder, 0));
    let baseline = kernel::Baseline::take(device);
    let before = kernel::totals(device)["qp"];

    let hub = open(&builder, PEERS);
    let frugal = builder.send_buffers(4).cache_entries(0).exposure(Exposure::Region);
    let spokes: Vec<_> = (0..PEERS).map(|rank| open(&frugal, rank)).collect();
    let connect = |(rank, spoke): (u64, &Endpoint)| {
        spoke.send(spoke.add_peer(&hub.address()).unwrap(), rank, &pattern(rank, 100)).unwrap();
        let (status, bytes) = hub.recv_vec(Filter::any()).unwrap();
        assert_eq!((status.tag, bytes), (rank, pattern(rank, 100)));
        status.source
    };
    let peers: Vec<_> = (0..).zip(&spokes).map(connect).collect();
    assert!(peers.iter().all(|&peer| hub.route(peer).unwrap().transport == Transport::Verbs));
    assert!(kernel::totals(device)["qp"] >= before + 2 * u64::from(PEERS));

    // Every connection has a message exposed at once.
    let envelope = Envelope::new(0).protocol(Protocol::ZeroCopy);
    let sends: Vec<_> =
        (1000..).zip(peers).map(|(id, peer)| hub.isend(peer, envelope, pattern(id, LEN))).collect();
    for (id, spoke) in (1000..).zip(&spokes) {
        let mut bytes = [0; LEN];
        spoke.recv(0, &mut bytes).unwrap();
        check(id, &bytes);
    }
    sends.into_iter().for_each(|send| assert_eq!(send.wait().0.unwrap().len, LEN));

    let counters = hub.counters();
    assert_eq!((counters.connections, counters.zero_copy_fallbacks), (PEERS.into(), 0));
    assert_eq!(counters.window_binds + counters.regions_exposed, u64::from(PEERS));
    hub.close().unwrap();
    spokes.into_iter().for_each(|spoke| spoke.close().unwrap());
    baseline.assert_clean();
}
