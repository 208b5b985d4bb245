//! A peer that breaks the protocol loses its connection, and nothing else happens.

use crate::other::{self, Other};
use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(a_malformed_frame_costs_only_its_connection).large(),
    case!(random_frames_never_harm_another_connection).simulated().seeds(100),
    case!(invented_credits_cost_the_connection),
    case!(a_second_acknowledgement_costs_the_connection),
    case!(absurd_lengths_cost_the_connection),
    case!(a_huge_announcement_reserves_nothing),
    case!(a_goodbye_inside_a_message_fails_its_receive),
    case!(messages_cannot_be_opened_without_end),
    case!(replies_cannot_be_asked_for_without_end),
    case!(payload_past_the_budget_costs_the_connection),
    case!(a_read_after_the_acknowledgement_gets_nothing).hardware(),
    // An adapter refuses such a frame by itself, and every other rule checks that it never has to.
    case!(frames_without_credit_cost_the_connection).local(),
    case!(scribbling_on_shared_memory_costs_the_connection).local(),
];

const HEADER: [u8; 4] = [0; 4];

fn record(kind: u8, flags: u8, fields: &[&[u8]]) -> Vec<u8> {
    let body = fields.concat();
    [&[kind, flags][..], &(body.len() as u16).to_le_bytes(), &body].concat()
}

/// START for a message with tag 1. With `answer` it is RD_AVAIL.
fn start(transfer: u32, len: u64, answer: bool) -> Vec<u8> {
    let fields = [&[0; 4][..], &1_u64.to_le_bytes(), &transfer.to_le_bytes(), &len.to_le_bytes()];
    record(2, answer.into(), &fields)
}

fn announcement(len: u64) -> Vec<u8> {
    start(0, len, true)
}

/// Has `misbehave` act on a victim that is in the middle of a transfer with an honest peer, and
/// returns what the victim then holds against the rogue that `misbehave` returns.
fn stage<T>(w: &World, misbehave: impl FnOnce(&Node) -> (Peer, T)) -> PeerError {
    stage_with(w, Endpoint::builder(), misbehave)
}

fn stage_with<T>(
    w: &World,
    builder: Builder,
    misbehave: impl FnOnce(&Node) -> (Peer, T),
) -> PeerError {
    let (honest, victim) = w.connected(builder);
    let send = honest.isend(honest.peer(&victim), 7, pattern(7, MIB));
    let (rogue, _still_there) = misbehave(&victim);
    let (result, _) = w.wait(victim.irecv(Filter::new(8).source(rogue), Vec::<u8>::new()));
    w.expect(victim.irecv(7, vec![0; MIB]), 7, MIB);
    w.finish([send]);
    w.transfer(&victim, &honest, 8);
    assert_eq!(victim.failed_peers().len(), 1);
    cause(result, &victim.peer_address(rogue).unwrap())
}

fn join(w: &World, victim: &Node) -> (Peer, Node) {
    let rogue = w.open(Endpoint::builder().close_timeout(ms(100)));
    w.transfer(&rogue, victim, 8);
    w.idle(ms(10));
    (victim.peer(&rogue), rogue)
}

fn verdict_on(w: &World, frame: &[u8]) -> PeerError {
    stage(w, |victim| {
        let (peer, rogue) = join(w, victim);
        assert!(testing::send_without_credit(&rogue, rogue.peer(victim), frame));
        (peer, rogue)
    })
}

fn a_malformed_frame_costs_only_its_connection(w: &World) {
    let (honest, b) = w.connected(Endpoint::builder());
    let send = honest.isend(honest.peer(&b), 1, pattern(1, MIB));
    let malformed: [&[u8]; 3] = [&[0xff; 64], &[0xff], &[1]];
    for (count, records) in (1..).zip(malformed) {
        let rogue = w.open(Endpoint::builder());
        w.transfer(&rogue, &b, 8);
        w.idle(ms(10));
        let named = b.irecv(Filter::any().source(b.peer(&rogue)), Vec::<u8>::new());
        testing::send_raw_frame(&rogue, rogue.peer(&b), records);
        let cause = cause(w.wait(named).0, &rogue.address());
        assert!(matches!(cause, PeerError::Violation(_)), "{records:?}: {cause:?}");
        assert_eq!(b.counters().protocol_errors, count);
    }
    w.expect(b.irecv(1, vec![0; MIB]), 1, MIB);
    w.finish([send]);
}

fn random_frames_never_harm_another_connection(w: &World) {
    let ((honest, b), rogue) =
        (w.connected(Endpoint::builder().close_timeout(ms(100))), w.open(Endpoint::builder()));
    w.transfer(&rogue, &b, 8);
    // A transfer each way gives the garbage something to name.
    let ours = b.isend(b.peer(&rogue), 1, pattern(1, 100 * KIB));
    let others = b.isend(b.peer(&honest), 1, pattern(1, 100 * KIB));
    w.idle(ms(10));
    // Small numbers make plausible kinds, lengths and ids.
    let mut random = fastrand::Rng::with_seed(w.now().as_nanos() as u64);
    let byte = |random: &mut fastrand::Rng| if random.bool() { 0 } else { random.u8(..12) };
    let records: Vec<_> = (0..8 * random.usize(1..10)).map(|_| byte(&mut random)).collect();
    testing::send_raw_frame(&rogue, rogue.peer(&b), &records);
    w.idle(ms(10));
    assert!(!others.is_done());
    testing::crash(rogue.detach());
    check(1, &w.wait(ours).1);
    w.expect(honest.irecv(1, vec![0; 100 * KIB]), 1, 100 * KIB);
    w.finish([others]);
}

fn invented_credits_cost_the_connection(w: &World) {
    let verdict = verdict_on(w, &[0xff, 0xff, 0, 0]);
    assert_eq!(verdict, PeerError::Violation("more credits than any limit allows"));
}

fn a_second_acknowledgement_costs_the_connection(w: &World) {
    let verdict = stage(w, |victim| {
        let (peer, rogue) = join(w, victim);
        let send = victim.isend(peer, 1, pattern(1, MIB));
        w.until(|| rogue.counters().unexpected_messages == 1);
        let ack = record(7, 0, &[&[0; 4]]);
        testing::send_raw_frame(&rogue, rogue.peer(victim), &ack.repeat(2));
        check(1, &w.wait(send).1);
        (peer, rogue)
    });
    assert_eq!(verdict, PeerError::Violation("an answer to nothing that was offered"));
}

fn absurd_lengths_cost_the_connection(w: &World) {
    let window = |address: u64, len: u64| {
        record(4, 0, &[&[0; 8], &address.to_le_bytes(), &len.to_le_bytes()])
    };
    let get = record(17, 0, &[&[0; 16], &u16::MAX.to_le_bytes()]);
    for (records, rule) in [
        (vec![announcement(u64::MAX)], "a message of an impossible length"),
        (
            vec![announcement(4), record(3, 0, &[&[0; 4], b"five!"])],
            "a piece beyond the end of its offer",
        ),
        (vec![announcement(4), window(4096, u64::MAX)], "a piece beyond the end of its offer"),
        (vec![announcement(4), window(u64::MAX, 4)], "an impossible window"),
        (vec![get], "a get of more than a frame holds"),
        (vec![record(20, 0, &[&[0; 16], &[1, 0, 255]])], "a malformed key"),
        (vec![record(19, 0, &[&[0xff; 24]]); 65], "more requests than may await a reply"),
    ] {
        let frame = [HEADER.to_vec(), records.concat()].concat();
        assert_eq!(verdict_on(w, &frame), PeerError::Violation(rule));
    }
}

fn a_huge_announcement_reserves_nothing(w: &World) {
    let victim = w.open(Endpoint::builder());
    let (_, rogue) = join(w, &victim);
    let records = [announcement(1 << 62), record(5, 0, &[&[0; 4]])].concat();
    testing::send_raw_frame(&rogue, rogue.peer(&victim), &records);
    w.until(|| victim.counters().unexpected_messages == 1);
    assert_eq!(victim.counters().unexpected_bytes, 0);
    assert!(matches!(victim.recv_vec(1), Err(Error::Argument(_))));
    testing::crash(rogue.detach());
}

fn a_goodbye_inside_a_message_fails_its_receive(w: &World) {
    for receives in [true, false] {
        let (rogue, b) = w.connected(Endpoint::builder().close_timeout(ms(200)));
        w.idle(ms(10));
        let (paused, from) = (testing::pause_service(&b), b.peer(&rogue));
        testing::send_raw_frame(
            &rogue,
            rogue.peer(&b),
            &[announcement(1 << 20), record(10, 0, &[])].concat(),
        );
        b.probe(1, None).unwrap();
        drop(paused);
        if receives {
            assert_eq!(cause(b.recv(1, &mut []), &rogue.address()), PeerError::Closed);
        }
        assert_eq!(b.remove_peer(from), Ok(()));
    }
}

fn messages_cannot_be_opened_without_end(w: &World) {
    let frame = [HEADER.to_vec(), start(0, 1 << 20, false), start(1, 1 << 20, false)].concat();
    let rule = "a message inside another's first offer";
    assert_eq!(verdict_on(w, &frame), PeerError::Violation(rule));
}

fn replies_cannot_be_asked_for_without_end(w: &World) {
    let frame = [HEADER.to_vec(), record(14, 0, &[]).repeat(65)].concat();
    assert_eq!(verdict_on(w, &frame), PeerError::Violation("more requests than may await a reply"));
}

fn payload_past_the_budget_costs_the_connection(w: &World) {
    const BUDGET: usize = 64 * KIB;
    const WINDOW: usize = 8;
    let label = [&[0; 4][..], &9_u64.to_le_bytes()].concat();
    let endless = record(2, 0, &[&label, &[0; 4], &(1_u64 << 40).to_le_bytes()]);
    for (first, flood) in [
        (vec![], record(1, 0, &[&label, &[9; 4000]])),
        (endless, record(3, 0, &[&[0; 4], &[9; 4000]])),
    ] {
        let builder = Endpoint::builder().unexpected_budget(BUDGET).max_credits(WINDOW);
        let verdict = stage_with(w, builder, |victim| {
            let (peer, rogue) = join(w, victim);
            let (to, mut sent) = (rogue.peer(victim), 0);
            testing::send_raw_frame(&rogue, to, &first);
            w.until(|| {
                while testing::try_raw_frame(&rogue, to, &flood) {
                    sent += 4000;
                }
                // The frame that crosses the budget, a window, and the one that is packed ahead.
                let held = victim.counters().unexpected_bytes as usize;
                assert!(held <= BUDGET + (WINDOW + 2) * 4160, "{held} bytes are held");
                !victim.failed_peers().is_empty()
            });
            assert!(sent > BUDGET + 4 * 4000, "it is cut off after {sent} bytes");
            (peer, rogue)
        });
        let rule = "more payload after it was told that there is no room";
        assert_eq!(verdict, PeerError::Violation(rule));
    }
}

fn a_read_after_the_acknowledgement_gets_nothing(w: &World) {
    const LEN: usize = 64 * KIB;
    let usual = vec![Exposure::Auto, Exposure::Region];
    for exposure in w.family().map_or(usual, Profile::exposures) {
        let (victim, rogue) = w.connected(patient().exposure(exposure));
        let (from, send) =
            (rogue.peer(&victim), victim.isend(victim.peer(&rogue), 1, pattern(1, LEN)));
        w.until(|| testing::offered_window(&rogue, from).is_some());
        let window = testing::offered_window(&rogue, from).unwrap();
        let read = || w.wait(rogue.iget(from, window.at(0), vec![0; LEN]));
        // Until the acknowledgement the same read works.
        check(1, &read().1);
        w.expect(rogue.irecv(1, vec![0; LEN]), 1, LEN);
        let (result, mut buffer) = w.wait(send);
        result.unwrap();
        buffer.fill(0x5e);

        w.simulation().inspect(|sim| sim.expect_trespass());
        let (result, loot) = read();
        assert_eq!(result, Err(AccessError::Revoked.into()));
        assert_same(&loot, &[0; LEN]);
        assert_eq!(victim.counters().outages, 1);
    }
}

fn frames_without_credit_cost_the_connection(w: &World) {
    let verdict = stage(w, |victim| {
        let (peer, rogue) = join(w, victim);
        let (to, _paused) = (rogue.peer(victim), testing::pause_service(victim));
        let sent =
            (0..200).take_while(|_| testing::send_without_credit(&rogue, to, &HEADER)).count();
        assert_eq!(sent, 200);
        (peer, rogue)
    });
    assert!(matches!(verdict, PeerError::Violation(_)), "{verdict:?}");
}

fn scribbling_on_shared_memory_costs_the_connection(w: &World) {
    if other::role().is_some() {
        let (node, _) = other::join(w, Endpoint::builder());
        // Or its own greeting would be written over before it was read.
        node.recv(1, &mut []).unwrap();
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let writable =
            maps.lines().filter(|line| line.contains(" rw-s ") && line.contains("memfd:verbline"));
        for line in writable {
            let (start, end) = line.split_once(' ').unwrap().0.split_once('-').unwrap();
            let [start, end] = [start, end].map(|hex| usize::from_str_radix(hex, 16).unwrap());
            // SAFETY: the mapping is writable, and the endpoint keeps no reference into it between calls.
            unsafe {
                std::ptr::with_exposed_provenance_mut::<u8>(start).write_bytes(0xa5, end - start)
            };
        }
        return other::compute();
    }
    let verdict = stage(w, |victim| {
        let rogue = Other::start(w, "rogue");
        let peer = rogue.meet(victim);
        victim.send(peer, 1, &[]).unwrap();
        (peer, rogue)
    });
    assert_eq!(verdict, PeerError::Violation("a shared ring that was written over"));
}
