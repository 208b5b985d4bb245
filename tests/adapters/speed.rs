//! Defaults follow the adapter. Times are the simulator's, so no test depends on this machine's speed.

use std::time::Duration;

use verbline::{Endpoint, Paged, Permission};
use verbline_kit::{Port, Profile, Simulation};

use crate::stream::{LINKS, Link, Pair, SIZES};
use crate::{Simulated, connect, tests};

pub const TESTS: Simulated = tests![
    one_connection_fills_nine_tenths_of_a_modelled_link,
    a_list_of_pages_has_nine_tenths_of_the_contiguous_rate,
    the_defaults_for_a_slow_link_would_not_fill_a_fast_one,
    a_quiet_connection_pins_64_kib_at_most_at_any_rate,
    a_connection_takes_the_smaller_frame_size_of_its_ends,
    softroce_keeps_its_defaults_on_a_fast_port,
    registered_memory_needs_no_system_call_where_windows_work,
    without_windows_the_eager_limit_follows_the_cost_of_a_registration,
];

const KIB: usize = 1 << 10;

fn one_connection_fills_nine_tenths_of_a_modelled_link(sim: &Simulation) {
    for link in LINKS {
        let pair = Pair::new(sim, Profile::Mlx5, link, Endpoint::builder());
        let fills = SIZES.map(|size| (size, pair.stream(size, true).fill));
        assert!(fills.iter().all(|(_, fill)| (0.9..=1.0).contains(fill)), "{link:?}: {fills:.3?}");
        assert_eq!(pair.ends[0].counters().kept_frames_copied, 0, "{link:?}");
    }
}

fn a_list_of_pages_has_nine_tenths_of_the_contiguous_rate(sim: &Simulation) {
    const PAGE: usize = 32 * KIB;
    let numbers: Vec<_> = (0..256).map(|index| index * 37 % 256).collect();
    for link in LINKS {
        let [a, b] = Pair::new(sim, Profile::Mlx5, link, Endpoint::builder()).ends;
        connect(&a, &b);
        let (peer, len) = (a.add_peer(&b.address()).unwrap(), numbers.len() * PAGE);
        let (pool, region) =
            (a.pool(1, len).unwrap(), b.expose(len, Permission::ReadWrite).unwrap());
        for puts in [true, false] {
            let [whole, listed] = [(len, &[0][..]), (PAGE, &numbers)].map(|(size, numbers)| {
                let (key, pages) = (region.key(), Paged::new(pool.take().unwrap(), size, numbers));
                let (target, start, before) =
                    (key.at(0).pages(size, numbers), sim.now(), a.counters().doorbells);
                let request =
                    if puts { a.iput(peer, target, pages) } else { a.iget(peer, target, pages) };
                while !request.test() {
                    sim.run_for(Duration::from_nanos(200));
                }
                request.wait().0.unwrap();
                ((sim.now() - start).as_secs_f64(), a.counters().doorbells - before)
            });
            let (ratio, doorbells) = (whole.0 / listed.0, listed.1);
            let most = if puts { 16 } else { 32 };
            assert!(ratio >= 0.9 && doorbells <= most, "{link:?}, {puts}: {ratio}, {doorbells}");
        }
    }
}

fn the_defaults_for_a_slow_link_would_not_fill_a_fast_one(sim: &Simulation) {
    let slow = Endpoint::builder().frame_size(4 * KIB);
    for builder in [slow.clone().send_queue_depth(31), slow.max_credits(31)] {
        let fill = Pair::new(sim, Profile::Mlx5, LINKS[0], builder).stream(4 * KIB, true).fill;
        assert!(fill < 0.5, "{fill}");
    }
}

fn a_quiet_connection_pins_64_kib_at_most_at_any_rate(sim: &Simulation) {
    for rate in [10, 25, 100, 400, 1600] {
        let open = || {
            let host = sim.host_with(Profile::Mlx5, &[Port { rate, ..Port::on(0) }]);
            sim.open_on(host, Endpoint::builder()).unwrap()
        };
        let (hub, mut peers) = (open(), Vec::new());
        let host = sim.host_of(&hub);
        let mut add = |count| {
            for _ in 0..count {
                let peer = sim.open(Profile::Mlx5, Endpoint::builder()).unwrap();
                connect(&peer, &hub);
                peers.push(peer);
            }
            // It has been busy, and its credit limit has grown.
            let busy = open();
            let to = busy.add_peer(&hub.address()).unwrap();
            let _sends: Vec<_> = (0..600).map(|_| busy.isend(to, 1, vec![0u8; 4 * KIB])).collect();
            (0..600).for_each(|_| _ = hub.recv(1, &mut [0; 4 * KIB]).unwrap());
            peers.push(busy);
            sim.run_for(Duration::from_secs(2));
            sim.resources(host).pinned + sim.queue_memory(host)
        };
        let (first, all) = (add(0), add(125));
        assert!((all - first) / 126 <= 64 * KIB, "{} at {rate} Gb/s", (all - first) / 126);
    }
}

fn a_connection_takes_the_smaller_frame_size_of_its_ends(sim: &Simulation) {
    let open = |(rate, size)| {
        let host = sim.host_with(Profile::Mlx5, &[Port { rate, ..Port::on(0) }]);
        let builder = Endpoint::builder().eager_limit(1024 * KIB);
        sim.open_on(host, if size > 0 { builder.frame_size(size * KIB) } else { builder }).unwrap()
    };
    for (ends, agreed) in [
        ([(100, 0), (100, 0)], 4),
        ([(400, 0), (200, 0)], 8),
        ([(400, 0), (100, 0)], 4),
        ([(100, 0), (400, 0)], 4),
        ([(400, 4), (400, 0)], 4),
        ([(25, 32), (400, 20)], 20),
    ] {
        let ends = ends.map(open);
        connect(&ends[0], &ends[1]);
        for [from, to] in [[&ends[0], &ends[1]], [&ends[1], &ends[0]]] {
            let data_frames = || from.counters().frames_sent - from.counters().credit_frames;
            let (sent, before): (Vec<u8>, _) =
                ((0..600 * KIB).map(|at| (at % 251) as u8).collect(), data_frames());
            let received = to.irecv(1, vec![0; sent.len()]);
            from.send(from.add_peer(&to.address()).unwrap(), 1, &sent).unwrap();
            let (status, bytes) = received.wait();
            assert!(status.unwrap().len == sent.len() && bytes == sent);
            let (frames, least) = ((data_frames() - before) as usize, 600 / agreed);
            assert!((least..least + 8).contains(&frames), "{frames} frames of {agreed} KiB");
        }
    }
}

fn softroce_keeps_its_defaults_on_a_fast_port(sim: &Simulation) {
    let settings = |profile, rate| {
        Pair::new(sim, profile, Link(rate, 5), Endpoint::builder()).ends[0].settings()
    };
    assert_eq!(settings(Profile::Rxe, 400), settings(Profile::Mlx5, 10));
    assert_ne!(settings(Profile::Mlx5, 400), settings(Profile::Mlx5, 10));
}

fn registered_memory_needs_no_system_call_where_windows_work(sim: &Simulation) {
    for (profile, calls) in [
        (Profile::Mlx5, [0.0, 0.0]),
        (Profile::Type1Only, [0.0, 0.0]),
        // Only a region of its own opens exactly a message's bytes, and only while it is in flight.
        (Profile::NoWindows, [2.0, 0.0]),
        (Profile::Iwarp, [2.0, 2.0]),
    ] {
        let figures =
            Pair::new(sim, profile, LINKS[1], Endpoint::builder()).stream(512 * KIB, true);
        assert_eq!(figures.system_calls.map(f64::round), calls, "{profile:?}: {figures:?}");
        assert!(calls[0] > 0.0 || figures.system_calls == calls);
    }
}

fn without_windows_the_eager_limit_follows_the_cost_of_a_registration(sim: &Simulation) {
    for (profile, builder, limit) in [
        (Profile::Mlx5, Endpoint::builder(), 32),
        (Profile::NoWindows, Endpoint::builder(), 128),
        (Profile::Iwarp, Endpoint::builder(), 256),
        (Profile::NoWindows, Endpoint::builder().eager_limit(32 * KIB), 32),
    ] {
        let pair = Pair::new(sim, profile, LINKS[1], builder);
        assert_eq!(connect(&pair.ends[0], &pair.ends[1])[0].eager_limit, limit * KIB);
        for (size, is_read) in [(limit * KIB, false), (limit * KIB + 1, true)] {
            pair.stream(size, true);
            assert_eq!(pair.ends[1].counters().rdma_reads > 0, is_read, "{profile:?} at {size}");
        }
    }
}
