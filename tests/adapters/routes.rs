//! One endpoint with two adapters on different subnets reaches each peer through the right one.
//!
//! On SoftRoCE the kernel's packet counters say which device carried each kind of traffic, so the
//! test does not rest on what the endpoint reports of itself.

use std::time::Duration;
use std::{fs, thread};

use verbline::{Atomic, Builder, Endpoint, Filter, Peer, Permission, Region, Transport};
use verbline_kit::{Profile, Simulation};

use crate::pattern::{check, pattern};

/// Each kind of traffic takes at least this many packets.
const PACKETS: u64 = 32;
const LARGE: usize = PACKETS as usize * 4096;

/// The endpoint with two adapters, and a peer that has one.
struct Path<'a> {
    hub: &'a Endpoint,
    far: &'a Endpoint,
    to_far: Peer,
    to_hub: Peer,
    region: Region,
}

/// Its last argument is one buffer for all paths, which each adapter must register for itself.
type Traffic = fn(&Path<'_>, &mut [u8]);

const TRAFFIC: [(&str, Traffic); 6] = [
    ("eager", |path, _| {
        for id in 0..PACKETS {
            path.hub.send(path.to_far, id, &pattern(id, 100)).unwrap();
            assert_eq!(path.far.recv_vec(id).unwrap().1, pattern(id, 100));
        }
    }),
    ("large, outwards", |path, buffer| {
        buffer.copy_from_slice(&pattern(1, LARGE));
        let receive = path.far.irecv(1, vec![0; LARGE]);
        path.hub.send(path.to_far, 1, buffer).unwrap();
        check(1, &receive.wait().1);
    }),
    ("large, inwards", |path, buffer| {
        let send = path.far.isend(path.to_hub, 2, pattern(2, LARGE));
        assert_eq!(path.hub.recv(Filter::any(), buffer).unwrap().source, path.to_far);
        check(2, buffer);
        send.wait().0.unwrap();
    }),
    ("put", |path, buffer| {
        buffer.copy_from_slice(&pattern(3, LARGE));
        path.hub.put(path.to_far, path.region.key().at(0), buffer).unwrap();
        path.hub.flush(path.to_far).unwrap();
        buffer.fill(0);
        path.region.read(0, buffer).unwrap();
        check(3, buffer);
    }),
    ("get", |path, buffer| {
        path.region.write(0, &pattern(4, LARGE)).unwrap();
        path.hub.get(path.to_far, path.region.key().at(0), buffer).unwrap();
        check(4, buffer);
    }),
    ("atomic", |path, _| {
        path.region.write(0, &[0; 8]).unwrap();
        let key = path.region.key();
        for count in 0..PACKETS {
            assert_eq!(path.hub.atomic(path.to_far, key.at(0), Atomic::FetchAdd(1)), Ok(count));
        }
    }),
];

/// Windows that never grow never shrink either, so with no probes an idle connection sends nothing.
fn builder() -> Builder {
    let builder = Endpoint::builder().transport(Transport::Verbs).progress_thread(true);
    builder.max_credits(4).peer_timeout(Duration::ZERO)
}

/// `peers[n]` can be reached only through `devices[n]`. `watch` runs some traffic to that peer.
fn drive(
    hub: &Endpoint,
    peers: &[Endpoint; 2],
    devices: [&str; 2],
    hub_dials: bool,
    watch: impl Fn(&str, usize, &mut dyn FnMut()),
) {
    let paths = peers.each_ref().map(|far| {
        let (to_far, to_hub) = (hub.add_peer(&far.address()), far.add_peer(&hub.address()));
        let region = far.expose(LARGE, Permission::ReadWrite).unwrap();
        let path = Path { hub, far, to_far: to_far.unwrap(), to_hub: to_hub.unwrap(), region };
        // A peer that dials has to find the one address of the hub's that it can reach.
        let (from, to, peer) =
            if hub_dials { (hub, far, path.to_far) } else { (far, hub, path.to_hub) };
        from.send(peer, 0, &[]).unwrap();
        to.recv(0, &mut []).unwrap();
        path
    });
    let mut buffer = vec![0; LARGE];
    for (kind, traffic) in TRAFFIC {
        for (index, path) in paths.iter().enumerate() {
            watch(kind, index, &mut || traffic(path, &mut buffer));
            assert_eq!(hub.route(path.to_far).unwrap().device, devices[index]);
        }
    }
    assert_eq!((hub.counters().connections, hub.counters().zero_copy_fallbacks), (2, 0));
}

/// The simulator panics if a key or a region is used on another adapter than its own.
pub fn simulated(profile: Profile, seed: u64) {
    for hub_dials in [true, false] {
        let simulation = Simulation::new(seed);
        let open = |networks| {
            simulation.open_on(simulation.host_on(profile, networks), builder()).unwrap()
        };
        let (hub, peers) = (open(&[1, 0]), [open(&[0]), open(&[1])]);
        drive(&hub, &peers, ["sim1", "sim0"], hub_dials, |_, _, traffic| traffic());
    }
}

pub fn on_softroce() {
    const DEVICES: [&str; 2] = ["rxe0", "rxe1"];
    let packets = || {
        // The kernel keeps a reading for 10 ms.
        thread::sleep(Duration::from_millis(30));
        DEVICES.map(|device| {
            let file = format!("/sys/class/infiniband/{device}/ports/1/hw_counters/sent_pkts");
            fs::read_to_string(file).unwrap().trim().parse::<u64>().unwrap()
        })
    };
    for hub_dials in [true, false] {
        let hub = builder().device("").open().unwrap();
        let peers = DEVICES.map(|device| builder().device(device).open().unwrap());
        drive(&hub, &peers, DEVICES, hub_dials, |kind, index, traffic| {
            let before = packets();
            traffic();
            let after = packets();
            let [right, wrong] = [index, 1 - index].map(|device| after[device] - before[device]);
            // The other connection's last acknowledgement and credits may be late.
            assert!(right >= PACKETS && wrong <= 4, "{kind}: {right} packets, and {wrong} astray");
        });
    }
}
