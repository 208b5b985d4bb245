//! Ways in which real drivers differ from SoftRoCE.

use std::net::SocketAddr;
use std::num::NonZero;

use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};
use verbline::raw::IoVec;
use verbline::{Address, DeviceError, Endpoint, Error, Exposure};
use verbline_kit::{Profile, Simulation};

use crate::pattern::{check, pattern};
use crate::{Simulated, connect, tests};

pub const TESTS: Simulated = tests![
    one_port_takes_both_families,
    the_read_depth_is_agreed_where_events_report_none,
    a_window_that_binds_and_opens_nothing_is_not_used,
    credits_grow_on_every_link_with_no_queue_resized,
    adapters_share_half_the_locked_memory_limit,
    a_send_that_completes_ahead_of_a_read_does_not_end_it,
    memory_that_the_processor_cannot_touch_is_not_cached,
];

const MIB: usize = 1 << 20;

fn open(sim: &Simulation, profile: Profile) -> Endpoint {
    sim.open(profile, Endpoint::builder()).unwrap()
}

fn one_port_takes_both_families(sim: &Simulation) {
    let server = open(sim, Profile::Iwarp);
    let (host, port) = (sim.host_of(&server), server.address().sockets()[0].port());
    for ip in host.addresses(0) {
        let client = open(sim, Profile::Iwarp);
        let address = Address::new(server.address().name(), SocketAddr::new(ip, port));
        client.send(client.add_peer(&address).unwrap(), 0, &[]).unwrap();
        server.recv(0, &mut []).unwrap();
    }
    let _only_ipv6 =
        sim.open_on(host, Endpoint::builder().listen((host.addresses(0)[1], 2000).into())).unwrap();
    let refusal = sim.open_on(host, Endpoint::builder().port(2000)).err();
    assert_eq!(refusal, Some(Error::Device(DeviceError::PortInUse(2000))));
}

fn the_read_depth_is_agreed_where_events_report_none(sim: &Simulation) {
    let routes = connect(&open(sim, Profile::Iwarp), &open(sim, Profile::Iwarp));
    assert_eq!(routes.map(|route| route.reads_in_flight), [8, 8]);
}

fn a_window_that_binds_and_opens_nothing_is_not_used(sim: &Simulation) {
    let [a, b] = [Profile::UnbindableWindows; 2].map(|profile| open(sim, profile));
    assert_eq!(connect(&a, &b)[0].exposure, Some(Exposure::Region));
}

fn credits_grow_on_every_link_with_no_queue_resized(sim: &Simulation) {
    let hub = open(sim, Profile::Mlx5);
    let mut peers = Vec::new();
    for count in 1..=60 {
        let peer = open(sim, Profile::Mlx5);
        connect(&peer, &hub);
        let to = peer.add_peer(&hub.address()).unwrap();
        let sends: Vec<_> = (0..100).map(|_| peer.isend(to, 1, vec![0u8; 4096])).collect();
        (0..100).for_each(|_| _ = hub.recv(1, &mut [0; 4096]).unwrap());
        assert_eq!(hub.counters().receive_buffers, 4 * (count - 1) + 31, "at link {count}");
        drop(sends);
        peers.push(peer);
        sim.run_for(std::time::Duration::from_secs(1));
    }
    assert_eq!(sim.resources(sim.host_of(&hub)).completion_queues, 2);
}

fn adapters_share_half_the_locked_memory_limit(sim: &Simulation) {
    const LIMIT: usize = 16 * MIB;
    let host = sim.host_on(Profile::Mlx5, &[0, 1]);
    sim.limit_locked_memory(host, LIMIT);
    let hub = sim.open_on(host, Endpoint::builder()).unwrap();
    let builder = Endpoint::builder().progress_thread(true);
    let peers =
        [0, 1].map(|n| sim.open_on(sim.host_on(Profile::Mlx5, &[n]), builder.clone()).unwrap());
    peers.iter().for_each(|peer| _ = connect(peer, &hub));
    let at_rest = sim.resources(host).pinned;
    let receives = [0, 1].map(|_| hub.irecv(1, vec![0u8; LIMIT]));
    let _sends = peers
        .each_ref()
        .map(|it| it.isend(it.add_peer(&hub.address()).unwrap(), 1, vec![0u8; LIMIT]));
    let mut most = 0;
    while !receives.iter().all(|receive| receive.is_done()) {
        hub.progress();
        most = most.max(sim.resources(host).pinned - at_rest);
        assert!(sim.step());
    }
    assert!((LIMIT / 4..=LIMIT / 2).contains(&most), "{most}");
}

fn a_send_that_completes_ahead_of_a_read_does_not_end_it(sim: &Simulation) {
    let builder = Endpoint::builder().progress_thread(true);
    let [a, b] = [Profile::Iwarp; 2].map(|profile| sim.open(profile, builder.clone()).unwrap());
    let peer = a.add_peer(&b.address()).unwrap();
    let _sends: Vec<_> = (0..40).map(|id| a.isend(peer, 1, pattern(id, 100_000))).collect();
    let receives: Vec<_> = (0..40).map(|_| b.irecv(1, vec![0u8; 100_000])).collect();
    (0..).zip(receives).for_each(|(id, receive)| check(id, &receive.wait().1));
}

/// A GPU's memory is such a mapping, which its driver lets an adapter pin. Nothing reads it here.
fn memory_that_the_processor_cannot_touch_is_not_cached(sim: &Simulation) {
    verbline::testing::insist_on_caching(true);
    let a = sim.open(Profile::Mlx5, Endpoint::builder().cache_entries(8)).unwrap();
    let b = open(sim, Profile::Mlx5);
    connect(&a, &b);
    let len = NonZero::new(MIB).unwrap();
    // SAFETY: the mapping is new.
    let gpu =
        unsafe { mmap_anonymous(None, len, ProtFlags::PROT_NONE, MapFlags::MAP_PRIVATE) }.unwrap();
    let pieces = [IoVec { base: gpu.as_ptr().cast(), len: MIB }];
    // SAFETY: the mapping stays for good, and the receive takes none of its bytes.
    unsafe { a.post_send(a.add_peer(&b.address()).unwrap(), 1, &pieces, 0) };
    assert!(matches!(b.recv(1, &mut []), Err(Error::Truncated { .. })));
    assert_eq!((a.counters().registrations, a.counters().cache_entries), (1, 0));
}
