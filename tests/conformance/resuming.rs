//! A connection outlives its queue pair, and the program sees only a pause.

use crate::prelude::*;
use crate::warnings::Warnings;

pub const CASES: &[Case] = &[
    case!(messages_of_every_kind_outlive_one_broken_link_after_another).hardware().seeds(12),
    case!(what_was_reported_as_sent_arrives_with_no_further_call).hardware(),
    case!(a_close_outlives_a_broken_link).hardware().seeds(10),
    case!(a_private_endpoint_resumes_what_it_began).hardware(),
    case!(a_recorded_resume_takes_nothing_over).hardware(),
    case!(a_crash_is_noticed_at_once_whatever_the_timeout).hardware(),
    case!(an_outage_shows_in_the_counters_the_report_and_the_log).hardware().alone().seeds(1),
    case!(a_stream_outlives_45_s_of_silence_with_a_timeout_of_90).simulated(),
    case!(a_supervised_rank_has_five_minutes).simulated(),
    case!(a_handshake_is_no_progress).simulated(),
    case!(a_first_frame_that_is_lost_is_sent_again).simulated().seeds(10),
    case!(a_first_frame_is_not_delivered_again_to_a_peer_that_has_forgotten_it).simulated(),
    case!(a_connection_moves_to_another_adapter).simulated(),
    case!(quiet_peers_hold_no_send_buffers_and_lose_no_frames).simulated(),
    case!(silent_hosts_leave_send_buffers_to_the_others).simulated(),
    case!(repeated_frames_overdraw_no_budget).simulated(),
];

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn size(id: u64) -> usize {
    [8, 200 * KIB, 0, 3000, 20 * KIB, 300, 2 * MIB, 40][id as usize % 8]
}

/// `count` messages on their way. Those of the second half have no receive yet.
struct Stream<'a> {
    to: &'a Node,
    sends: Vec<Request<Vec<Vec<u8>>>>,
    receives: Vec<Request<Vec<u8>>>,
}

impl<'a> Stream<'a> {
    fn start(from: &Node, to: &'a Node, count: u64) -> Self {
        let (peer, envelope) = (from.peer(to), Envelope::new(1));
        let send = |id| {
            let envelope = if id % 5 == 3 { envelope.synchronous() } else { envelope };
            from.isend(peer, envelope, cut(&pattern(id, size(id)), &[70 * KIB, 9]))
        };
        let receives = (0..count / 2).map(|id| to.irecv(1, vec![0; size(id)])).collect();
        Self { to, receives, sends: (0..count).map(send).collect() }
    }

    fn post_the_rest(&mut self) {
        let rest = self.receives.len() as u64..self.sends.len() as u64;
        self.receives.extend(rest.map(|id| self.to.irecv(1, vec![0; size(id)])));
    }

    fn finish(mut self, w: &World) {
        self.post_the_rest();
        (0..).zip(self.receives).for_each(|(id, receive)| _ = w.expect(receive, id, size(id)));
        w.finish(self.sends);
        assert_eq!(self.to.probe(Filter::any(), Some(Duration::ZERO)), Ok(None));
    }
}

fn assert_resumed(nodes: [&Node; 2], least: u64) {
    for node in nodes {
        let counters = node.counters();
        assert!(counters.connections == 1 && counters.resumes >= least, "{counters}");
        assert_eq!((counters.protocol_errors, node.failed_peers()), (0, vec![]));
    }
}

/// Cuts the two off from each other for `span`.
fn sit_out(w: &World, a: &Node, b: &Node, span: Duration) {
    let [here, there] = [a, b].map(|node| w.sim().host_of(node));
    w.sim().partition(here, there);
    w.idle(span);
    w.sim().heal(here, there);
}

fn messages_of_every_kind_outlive_one_broken_link_after_another(w: &World) {
    let (a, b) = w.connected(patient());
    let (count, peers) = (w.scale(48, 16), [(&a, a.peer(&b)), (&b, b.peer(&a))]);
    let mut streams = [Stream::start(&a, &b, count), Stream::start(&b, &a, count)];
    let breaks = w.scale(24, 6);
    for turn in 0..breaks {
        if turn == breaks / 2 {
            streams.iter_mut().for_each(Stream::post_the_rest);
        }
        // One side, the other, or both at once.
        for (node, peer) in [&peers[..1], &peers[1..], &peers][turn as usize % 3] {
            testing::break_link(node, *peer);
        }
        w.until(|| peers.iter().all(|(node, _)| node.counters().resumes > turn));
        w.idle(Duration::from_micros(turn * w.scale(1, 2000)));
    }
    streams.into_iter().for_each(|stream| stream.finish(w));
    assert_resumed([&a, &b], breaks);
    let repeated = a.counters().frames_repeated + b.counters().frames_repeated;
    assert!(repeated > 0 || w.simulation().is_none());
}

fn what_was_reported_as_sent_arrives_with_no_further_call(w: &World) {
    let (a, b) = w.connected(patient());
    let (peer, paused) = (a.peer(&b), testing::pause_service(&b));
    // One frame is inline and the other is not. Both are lost with the receiver's completions.
    for (id, len) in [(1, 8), (2, 2000)] {
        a.send(peer, id, &pattern(id, len)).unwrap();
    }
    assert!(testing::break_link(&b, b.peer(&a)));
    drop(paused);
    let receives = [1, 2].map(|id| b.irecv(id, vec![0; 2000]));
    w.only(&b, || receives.iter().all(Request::is_done));
    let [first, second] = receives;
    w.expect(first, 1, 8);
    w.expect(second, 2, 2000);
    assert!(a.counters().frames_repeated >= 2);
}

fn a_close_outlives_a_broken_link(w: &World) {
    for breaks_at_the_closer in [true, false] {
        let (a, b) = w.connected(patient().close_timeout(secs(40)));
        let (to_b, to_a, address) = (a.peer(&b), b.peer(&a), a.address());
        let receives: Vec<_> = (0..8).map(|id| b.irecv(1, vec![0; size(id)])).collect();
        let sends: Vec<_> = (0..8).map(|id| a.isend(to_b, 1, pattern(id, size(id)))).collect();
        match breaks_at_the_closer {
            true => assert!(testing::break_link(&a, to_b)),
            false => assert!(testing::break_link(&b, to_a)),
        }
        a.detach().close().unwrap();
        sends.into_iter().for_each(|send| _ = send.wait().0.unwrap());
        (0..).zip(receives).for_each(|(id, receive)| _ = w.expect(receive, id, size(id)));
        let last = b.irecv(Filter::any().source(to_a), Vec::<u8>::new());
        assert_eq!(cause(w.wait(last).0, &address), PeerError::Closed);
    }
}

fn a_private_endpoint_resumes_what_it_began(w: &World) {
    // Whichever has the lower name, only `a` knows the other's secret.
    for rank in [0, 2] {
        let [a, b] = [rank, 1].map(|rank| w.open(patient().private(true).name(Name::new(1, rank))));
        w.finish([a.isend(a.peer(&b), 1, pattern(1, 8))]);
        let source = w.expect(b.irecv(1, vec![0; 8]), 1, 8).source;
        assert!(testing::break_link(&b, source));
        w.finish(
            [b.isend(source, 2, pattern(2, 100 * KIB))]
                .into_iter()
                .chain([a.irecv(2, vec![0; 100 * KIB])]),
        );
        assert_resumed([&a, &b], 1);
    }
}

fn a_recorded_resume_takes_nothing_over(w: &World) {
    let [a, b] =
        [0, 1].map(|rank| w.open(patient().key("the key of this job").name(Name::new(1, rank))));
    let stranger = w.open(Endpoint::builder());
    w.transfer(&a, &b, 0);
    w.transfer(&b, &a, 0);
    let (to_b, to_a) = (a.peer(&b), b.peer(&a));
    // `a` dials first and has the lower name, so the recording is of a resume.
    let paused = testing::pause_service(&b);
    testing::break_link(&a, to_b);
    w.pass(w.scale(ms(1), ms(200)));
    drop(paused);
    w.transfer(&a, &b, 8);
    // With no link, `b` would welcome any run of `a` that can prove itself.
    let (recording, paused) = (testing::last_handshake(&a), testing::pause_service(&a));
    testing::break_link(&b, to_a);
    let receive = b.irecv(Filter::any(), vec![0; 8]);
    w.only(&b, || {
        if b.counters().protocol_errors == 0 && testing::leftovers(&stranger).is_empty() {
            testing::replay(&stranger, b.address().sockets()[0], recording.clone());
        }
        b.counters().protocol_errors > 0
    });
    assert!(!receive.is_done());
    drop(paused);
    w.finish([a.isend(to_b, 1, pattern(1, 8))]);
    w.expect(receive, 1, 8);
    assert_eq!((b.counters().connections, b.failed_peers()), (1, vec![]));
}

fn a_crash_is_noticed_at_once_whatever_the_timeout(w: &World) {
    for connector_dies in [false, true] {
        let (a, b) = w.connected(Endpoint::builder().peer_timeout(secs(3600)));
        let (dying, other) = if connector_dies { (a, b) } else { (b, a) };
        let (address, start) = (dying.address(), w.now());
        let receive = other.irecv(Filter::any().source(other.peer(&dying)), Vec::<u8>::new());
        testing::crash(dying.detach());
        assert_died(w.wait(receive).0, &address);
        assert!(w.simulation().is_none() || w.now() - start < secs(1));
    }
}

fn an_outage_shows_in_the_counters_the_report_and_the_log(w: &World) {
    let (warnings, (a, b)) = (Warnings::collect(), w.connected(patient()));
    let (before, paused) = (warnings.so_far().len(), testing::pause_service(&b));
    testing::break_link(&a, a.peer(&b));
    w.pass(ms(300));
    let during = a.report();
    assert!(during.contains(": interrupted") && during.contains("going on for"), "{during}");
    drop(paused);
    w.transfer(&a, &b, 8);
    let (counters, after) = (a.counters(), a.report());
    assert_eq!((counters.outages, counters.resumes), (1, 1));
    assert!(counters.outage_micros >= 300_000, "{counters}");
    assert!(after.contains("outages: 1, the last of") && after.contains("a test broke"), "{after}");
    let lines = || {
        let mut lines = warnings.so_far().split_off(before);
        lines.retain(|line| line.contains(&b.address().name().to_string()));
        lines
    };
    w.until(|| !lines().is_empty());
    let lines = lines();
    let [line] = &lines[..] else { panic!("{lines:?}") };
    assert!(line.contains("resumed after an outage of") && line.contains("a test broke"), "{line}");
}

fn a_stream_outlives_45_s_of_silence_with_a_timeout_of_90(w: &World) {
    let (a, b) = w.connected(Endpoint::builder().peer_timeout(secs(90)));
    let streams = [Stream::start(&a, &b, 32), Stream::start(&b, &a, 32)];
    w.until(|| b.counters().rdma_reads > 0);
    sit_out(w, &a, &b, secs(45));
    streams.into_iter().for_each(|stream| stream.finish(w));
    assert_resumed([&a, &b], 1);
    let length = Duration::from_micros(a.counters().outage_micros);
    assert!((secs(44)..secs(55)).contains(&length), "{length:?}");
}

fn a_supervised_rank_has_five_minutes(w: &World) {
    let (a, b) = w.connected(Endpoint::builder().supervised(true));
    let stream = Stream::start(&a, &b, 8);
    sit_out(w, &a, &b, secs(230));
    stream.finish(w);
    sit_out(w, &a, &b, secs(300));
    assert_eq!((a.failed_peers().len(), b.failed_peers().len()), (1, 1));
}

fn a_handshake_is_no_progress(w: &World) {
    // The first is a frame that never gets through, and the second a read.
    for len in [3000, MIB] {
        w.sim().limit_packets(usize::MAX);
        let (a, b) = w.connected(Endpoint::builder());
        let (peers, start) = ([a.peer(&b), b.peer(&a)], w.now());
        w.sim().limit_packets(1024);
        let receive = b.irecv(Filter::any().source(peers[1]), vec![0; len]);
        let _send = a.isend(peers[0], 1, pattern(1, len));
        let error = w.wait(receive).0.unwrap_err();
        w.until(|| !a.failed_peers().is_empty());
        assert!(w.now() - start < secs(10) && error.to_string().contains("MTU"), "{error}");
        assert!(a.counters().resumes > 1);
    }
}

/// Returns once `a` has reported its first message as sent, and before that has arrived.
fn send_first(w: &World, a: &Node, b: &Node) {
    let send = a.isend(a.peer(b), 1, pattern(1, 8));
    while !send.is_done() {
        w.sim().step();
    }
    send.wait().0.unwrap();
}

fn a_first_frame_that_is_lost_is_sent_again(w: &World) {
    // The listener may have a message of its own by then, and the lower name or the higher.
    for (rank, answers) in [(0, false), (0, true), (2, true)] {
        let [a, b] = [1, rank].map(|rank| w.open(Endpoint::builder().name(Name::new(1, rank))));
        send_first(w, &a, &b);
        let answer = answers.then(|| b.isend(b.peer(&a), 2, pattern(2, 8)));
        sit_out(w, &a, &b, secs(3));
        assert_eq!(b.counters().connections, 0);
        w.expect(b.irecv(1, vec![0; 8]), 1, 8);
        w.finish(answer);
        answers.then(|| w.expect(a.irecv(2, vec![0; 8]), 2, 8));
        assert_resumed([&a, &b], 0);
    }
}

fn a_first_frame_is_not_delivered_again_to_a_peer_that_has_forgotten_it(w: &World) {
    let (a, b) = (w.open(patient()), w.open(Endpoint::builder().close_timeout(ms(100))));
    send_first(w, &a, &b);
    let (paused, receive) = (testing::pause_service(&a), b.irecv(1, vec![0; 8]));
    w.only(&b, || receive.is_done());
    let [here, there] = [&a, &b].map(|node| w.sim().host_of(node));
    w.sim().partition(here, there);
    b.remove_peer(w.expect(receive, 1, 8).source).unwrap_err();
    w.sim().heal(here, there);
    testing::break_link(&a, a.peer(&b));
    drop(paused);
    w.until(|| !a.failed_peers().is_empty() || b.counters().unexpected_messages > 0);
    assert_eq!(b.probe(Filter::any(), Some(Duration::ZERO)), Ok(None));
}

fn a_connection_moves_to_another_adapter(w: &World) {
    let (sim, profile) = (w.sim(), w.profile().unwrap());
    let hosts = [(); 2].map(|()| sim.host_on(profile, &[0, 1]));
    let [a, b] = hosts.map(|host| w.adopt(sim.open_on(host, Endpoint::builder()).unwrap()));
    let (region, _) = filled(&b, 0, 100 * KIB);
    let (peer, stream) = (a.peer(&b), Stream::start(&a, &b, 16));
    w.until(|| b.counters().rdma_reads > 0);
    let (first, start) = (a.route(peer).unwrap().device, w.now());
    sim.unplug(hosts[1], usize::from(first == "sim1"));
    sim.break_queue_pairs(hosts[1]);
    stream.finish(w);
    assert!(w.now() - start < secs(2), "it took {:?}", w.now() - start);
    assert_ne!(a.route(peer).unwrap().device, first);
    round_trip(w, &a, peer, &region, 1);
}

fn quiet_peers_hold_no_send_buffers_and_lose_no_frames(w: &World) {
    let a = w.open(Endpoint::builder().send_buffers(8));
    let quiet: Vec<_> = (0..12).map(|_| w.open(Endpoint::builder())).collect();
    for node in &quiet {
        w.transfer(&a, node, 0);
        w.transfer(node, &a, 0);
    }
    let paused: Vec<_> = quiet.iter().map(|node| testing::pause_service(node)).collect();
    for (id, node) in (0..).zip(&quiet).flat_map(|(id, node)| [(2 * id, node), (2 * id + 1, node)])
    {
        a.send(a.peer(node), 1, &pattern(id, 2000)).unwrap();
    }
    assert!(a.counters().kept_frames_copied >= 16, "{}", a.counters());
    quiet.iter().for_each(|node| assert!(testing::break_link(node, node.peer(&a))));
    drop(paused);
    for id in 0..24 {
        w.expect(quiet[id as usize / 2].irecv(1, vec![0; 2000]), id, 2000);
    }
    assert_eq!(a.counters().frames_repeated, 24);
}

fn silent_hosts_leave_send_buffers_to_the_others(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let silent: Vec<_> = (0..6).map(|_| w.open(Endpoint::builder())).collect();
    silent.iter().for_each(|node| w.burst(&a, node, 200, 4000));
    let mut sends = Vec::new();
    for node in &silent {
        w.sim().partition(w.sim().host_of(&a), w.sim().host_of(node));
        sends.extend((0..40).map(|id| a.isend(a.peer(node), 1, pattern(id, 4000))));
    }
    a.progress();
    let start = w.now();
    w.burst(&a, &b, 50, 4000);
    assert!(w.now() - start < ms(50), "it took {:?}", w.now() - start);
    silent.iter().for_each(|node| w.sim().heal(w.sim().host_of(&a), w.sim().host_of(node)));
    for node in &silent {
        (0..40).for_each(|id| _ = w.expect(node.irecv(1, vec![0; 4000]), id, 4000));
    }
    w.finish(sends);
}

fn repeated_frames_overdraw_no_budget(w: &World) {
    // The limit grows, and a sender spends all of it while the receiver is not looking.
    let (a, b) = w.connected(Endpoint::builder().unexpected_budget(20 * KIB));
    w.burst(&a, &b, 200, 4000);
    let (peer, paused) = (a.peer(&b), testing::pause_service(&b));
    let sends: Vec<_> = (0..40).map(|id| a.isend(peer, 1, pattern(id, 4000))).collect();
    w.only(&a, || sends[14].is_done());
    testing::break_link(&b, b.peer(&a));
    drop(paused);
    w.until(|| b.counters().unexpected_messages == 40 || !b.failed_peers().is_empty());
    (0..40).for_each(|id| _ = w.expect(b.irecv(1, vec![0; 4000]), id, 4000));
    w.finish(sends);
    assert_resumed([&a, &b], 1);
}
