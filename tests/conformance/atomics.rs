//! Atomics, done by the adapter or by the processor of the region's endpoint.

use std::thread;

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(an_atomic_returns_the_earlier_value).large(),
    case!(peers_and_the_owner_add_to_one_word_and_lose_nothing).large(),
    case!(an_adapters_atomic_and_an_emulated_one_keep_their_order).simulated().on(&[Profile::Mlx5]),
    case!(other_atomics_and_the_native_ones_lose_nothing_to_each_other).large().seeds(10),
    case!(one_of_competing_swaps_wins).large().seeds(10),
    case!(threads_add_to_one_word_and_lose_nothing).large().real(),
    case!(an_adapters_atomic_needs_no_call_at_its_target)
        .hardware()
        .not_on_iwarp("on iWARP the target does the atomics")
        .on(&[Profile::Rxe, Profile::Tiny]),
    case!(an_adapter_without_atomics_has_the_target_do_them).simulated().on(&[Profile::Mlx5]),
];

/// Runs `rule` on an owner and its peers with each setting, and checks who did the atomics.
fn either_way(w: &World, peers: usize, rule: impl Fn(&[Node], &Region)) {
    for on in [true, false] {
        let nodes: Vec<_> =
            (0..=peers).map(|_| w.open(Endpoint::builder().adapter_atomics(on))).collect();
        rule(&nodes, &word(&nodes[0]));
        let by_adapter = on && !w.is_shm() && w.family().is_none_or(Profile::has_atomics);
        let is_mapped = w.is_shm() && !w.copies_twice();
        for (index, counters) in nodes.iter().map(|node| node.counters()).enumerate() {
            let found = (counters.rdma_atomics > 0, counters.emulated_atomics > 0);
            assert_eq!(found, (by_adapter, !by_adapter && !is_mapped && index > 0));
        }
    }
}

fn earlier(w: &World, request: Request<()>) -> u64 {
    w.wait(request).0.unwrap().data.unwrap()
}

fn an_atomic_returns_the_earlier_value(w: &World) {
    const BIG: u64 = 0x0102_0304_0506_0708;
    either_way(w, 1, |nodes, word| {
        for node in nodes {
            word.write(0, &BIG.to_ne_bytes()).unwrap();
            let run = |atomic| node.atomic(node.peer(&nodes[0]), word.key().at(0), atomic).unwrap();
            assert_eq!(run(Atomic::FetchAdd(0xf8)), BIG);
            assert_eq!(run(Atomic::CompareSwap { expected: BIG, new: 1 }), BIG + 0xf8);
            assert_eq!(run(Atomic::CompareSwap { expected: BIG + 0xf8, new: !0 }), BIG + 0xf8);
            assert_eq!(run(Atomic::FetchAdd(3)), !0);
            assert_eq!(value(word), 2);
        }
    });
}

/// Each node takes the two kinds in turn, so the adapter's meet the owner's on one word.
fn other_atomics_and_the_native_ones_lose_nothing_to_each_other(w: &World) {
    const EACH: u64 = 30;
    let (number, operator) = (verbline::Number::I64, verbline::Operator::Sum);
    let kinds = [Atomic::FetchAdd(1), Atomic::Apply { number, operator, operand: 1 }];
    let nodes = [(); 4].map(|()| w.open(Endpoint::builder()));
    let word = word(&nodes[0]);
    nodes[1..].iter().for_each(|node| w.transfer(node, &nodes[0], 0));
    let turns = (0..EACH as usize).flat_map(|round| (round..).zip(&nodes));
    let requests: Vec<_> = turns
        .map(|(turn, node)| node.iatomic(node.peer(&nodes[0]), word.key().at(0), kinds[turn % 2]))
        .collect();
    let mut found: Vec<_> = requests.into_iter().map(|request| earlier(w, request)).collect();
    assert!((0..4).all(|node| found[node..].iter().step_by(4).is_sorted()), "out of order");
    found.sort_unstable();
    assert_eq!((found, value(&word)), ((0..4 * EACH).collect(), 4 * EACH));
}

fn peers_and_the_owner_add_to_one_word_and_lose_nothing(w: &World) {
    const EACH: u64 = 100;
    either_way(w, 3, |nodes, word| {
        nodes[1..].iter().for_each(|node| w.transfer(node, &nodes[0], 0));
        let mut requests = Vec::new();
        for round in 0..EACH {
            requests.extend(nodes.iter().map(|node| {
                node.iatomic(node.peer(&nodes[0]), word.key().at(0), Atomic::FetchAdd(1))
            }));
            if round < 20 {
                w.idle(Duration::from_micros(2));
            }
        }
        let mut found: Vec<_> = requests.into_iter().map(|request| earlier(w, request)).collect();
        assert!((0..4).all(|node| found[node..].iter().step_by(4).is_sorted()), "out of order");
        found.sort_unstable();
        assert_eq!((found, value(word)), ((0..4 * EACH).collect(), 4 * EACH));
    });
}

fn an_adapters_atomic_and_an_emulated_one_keep_their_order(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let word = word(&b);
    // The same key, but for its flag that the owner's adapter does the atomics.
    let mut bytes = word.key().to_bytes();
    bytes[1] &= !2;
    let keys = [RemoteKey::from_bytes(&bytes).unwrap(), word.key()];
    let adds =
        [0, 1, 0, 0, 1, 1].map(|way| a.iatomic(a.peer(&b), keys[way].at(0), Atomic::FetchAdd(1)));
    assert_eq!(adds.map(|add| earlier(w, add)), [0, 1, 2, 3, 4, 5]);
    assert_eq!((a.counters().emulated_atomics, a.counters().rdma_atomics), (3, 3));
}

fn one_of_competing_swaps_wins(w: &World) {
    either_way(w, 3, |nodes, word| {
        for round in 1..=8 {
            let (expected, key) = (value(word), word.key());
            // The owner's swap is immediate, so it goes last and in every other round only.
            let swappers = nodes.iter().zip(10 * round..).skip(round as usize % 2);
            let swaps: Vec<_> = (swappers.collect::<Vec<_>>().into_iter().rev())
                .map(|(node, new)| {
                    let swap = Atomic::CompareSwap { expected, new };
                    (new, node.iatomic(node.peer(&nodes[0]), key.at(0), swap))
                })
                .collect();
            let ends: Vec<_> = swaps.into_iter().map(|(new, r)| (new, earlier(w, r))).collect();
            let winner = value(word);
            assert!(ends.iter().any(|&(new, _)| new == winner));
            for (new, found) in ends {
                assert_eq!(found, if new == winner { expected } else { winner });
            }
        }
    });
}

fn threads_add_to_one_word_and_lose_nothing(w: &World) {
    const EACH: u64 = 100;
    either_way(w, 2, |nodes, word| {
        let mut found: Vec<u64> = thread::scope(|scope| {
            let start = |(peer, endpoint): (Peer, &'_ Endpoint)| {
                let add = |_| endpoint.atomic(peer, word.key().at(0), Atomic::FetchAdd(1)).unwrap();
                (0..EACH).map(add).collect::<Vec<_>>()
            };
            let adders = nodes.iter().map(|node| (node.peer(&nodes[0]), &**node));
            let threads: Vec<_> = adders.map(|adder| scope.spawn(move || start(adder))).collect();
            w.only(&nodes[0], || threads.iter().all(|thread| thread.is_finished()));
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        found.sort_unstable();
        assert_eq!((found, value(word)), ((0..3 * EACH).collect(), 3 * EACH));
    });
}

fn an_adapters_atomic_needs_no_call_at_its_target(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let (word, _paused) = (word(&b), testing::pause_service(&b));
    assert_eq!(a.atomic(a.peer(&b), word.key().at(0), Atomic::FetchAdd(7)), Ok(0));
    assert_eq!(value(&word), 7);
}

fn an_adapter_without_atomics_has_the_target_do_them(w: &World) {
    let a = w.adopt(w.sim().open(Profile::NoWindows, Endpoint::builder()).unwrap());
    for on in [true, false] {
        let b = w.open(Endpoint::builder().adapter_atomics(on));
        let word = word(&b);
        assert_eq!(a.atomic(a.peer(&b), word.key().at(0), Atomic::FetchAdd(3)), Ok(0));
        assert_eq!((value(&word), b.counters().rdma_atomics), (3, on.into()));
        w.transfer(&a, &b, 8);
    }
}
