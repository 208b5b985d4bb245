//! Telling a dead peer from a quiet one.

use crate::other::{self, Other};
use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(a_silent_host_fails_a_rank_that_only_waits).simulated().seeds(10),
    case!(silence_is_noticed_even_if_the_adapter_never_gives_up).simulated(),
    case!(without_probes_a_quiet_connection_sends_nothing).simulated(),
    case!(a_peer_whose_process_does_nothing_stays_alive),
    case!(a_receive_connects_and_so_learns_of_a_death),
    case!(a_receive_from_a_peer_that_is_gone_fails),
    case!(a_blocking_probe_of_a_peer_that_is_gone_fails),
    case!(a_cancelled_receive_connects_to_nobody).simulated(),
    case!(a_receives_attempt_that_hangs_does_not_keep_the_peer_out).simulated(),
    case!(a_stopped_process_outlasts_every_deadline_of_a_receive).real(),
];

const PEER_TIMEOUT: Duration = Duration::from_secs(10);

/// Real time is dear, so its timeouts are the shortest allowed.
fn hasty() -> Builder {
    Endpoint::builder().peer_timeout(ms(1000)).connect_timeout(ms(1000))
}

fn a_silent_host_fails_a_rank_that_only_waits(w: &World) {
    let ((a, b), c) = (w.connected(Endpoint::builder()), w.open(Endpoint::builder()));
    w.transfer(&a, &c, 8);
    w.pass(ms(w.now().subsec_nanos() as u64 % 3000));
    let (peer, address) = (a.peer(&b), b.address());
    w.sim().kill(b.detach());
    let (start, result) = (w.now(), a.recv(Filter::any().source(peer), &mut []));
    assert!(w.now() - start < PEER_TIMEOUT, "it took {:?}", w.now() - start);
    assert_eq!(a.failed_peers(), [(peer, result.clone().unwrap_err())]);
    assert!(matches!(cause(result, &address), PeerError::LinkFailed(_)));
    w.transfer(&a, &c, 8);
    a.add_peer(&address).unwrap();
    assert_eq!(a.failed_peers(), []);
}

fn silence_is_noticed_even_if_the_adapter_never_gives_up(w: &World) {
    w.sim().never_give_up();
    let (a, b) = w.connected(hasty());
    let (peer, address) = (a.peer(&b), b.address());
    w.sim().kill(b.detach());
    let (start, result) = (w.now(), a.recv(Filter::any().source(peer), &mut []));
    assert!(w.now() - start <= ms(1000), "it took {:?}", w.now() - start);
    let text = cause(result, &address).to_string();
    assert!(text.contains("peer_timeout") && text.contains("MTU"), "{text}");
}

fn without_probes_a_quiet_connection_sends_nothing(w: &World) {
    let (a, _b) = w.connected(Endpoint::builder().peer_timeout(Duration::ZERO));
    let stranger = a.add_peer(&w.vacant_address()).unwrap();
    let receive = a.irecv(Filter::any().source(stranger), Vec::<u8>::new());
    let before = a.counters();
    w.pass(6 * PEER_TIMEOUT);
    assert_eq!((a.counters(), receive.is_done()), (before, false));
}

fn a_peer_whose_process_does_nothing_stays_alive(w: &World) {
    // An emulated adapter can take most of a second to answer.
    let timeout = w.amount(ms(1000), ms(3000));
    let (a, b) = w.connected(Endpoint::builder().peer_timeout(timeout));
    let receive = a.irecv(Filter::any().source(a.peer(&b)), vec![0; 8]);
    let paused = testing::pause_service(&b);
    assert!(!receive.wait_timeout(w.scale(100 * timeout, timeout * 3 / 2)));
    drop(paused);
    assert_eq!(a.counters().probes > 0, !w.is_shm());
    w.finish([b.isend(b.peer(&a), 1, pattern(1, 8))]);
    w.expect(receive, 1, 8);
}

fn a_receive_connects_and_so_learns_of_a_death(w: &World) {
    let (a, b) = w.pair(Endpoint::builder().peer_timeout(ms(3000)));
    let (peer, address, start) = (a.peer(&b), b.address(), w.now());
    let receive = a.irecv(Filter::any().source(peer), Vec::<u8>::new());
    w.until(|| a.route(peer).is_some() && b.counters().connections == 1);
    assert!(w.now() - start >= ms(600), "it did not leave the peer time to connect");
    testing::crash(b.detach());
    assert_died(w.wait(receive).0, &address);
}

fn a_receive_from_a_peer_that_is_gone_fails(w: &World) {
    let (address, a) = (w.vacant_address(), w.open(hasty()));
    let receive = a.irecv(Filter::any().source(a.add_peer(&address).unwrap()), pattern(1, 8));
    let (result, buffer) = w.wait(receive);
    assert!(matches!(cause(result, &address), PeerError::Refused(_)));
    check(1, &buffer);
}

fn a_blocking_probe_of_a_peer_that_is_gone_fails(w: &World) {
    let (address, a) = (w.vacant_address(), w.open(hasty()));
    let result = a.probe(Filter::any().source(a.add_peer(&address).unwrap()), Some(ms(45_000)));
    assert!(matches!(cause(result, &address), PeerError::Refused(_)));
}

fn a_cancelled_receive_connects_to_nobody(w: &World) {
    let (address, a) = (w.vacant_address(), w.open(Endpoint::builder()));
    let filter = Filter::any().source(a.add_peer(&address).unwrap());
    drop(a.irecv(filter, Vec::<u8>::new()));
    assert_eq!(a.probe(filter, Some(Duration::ZERO)), Ok(None));
    w.pass(PEER_TIMEOUT);
    assert_eq!(a.counters().connect_attempts, 0);
    // Nor does one that is cancelled after it began to connect leave the peer marked as failed.
    let late = a.irecv(filter, Vec::<u8>::new());
    w.until(|| a.counters().connect_attempts > 1);
    drop(late);
    w.pass(6 * PEER_TIMEOUT);
    assert_eq!(a.failed_peers(), []);
}

fn a_receives_attempt_that_hangs_does_not_keep_the_peer_out(w: &World) {
    // Our name is the lower, so our attempt wins while it lasts.
    let [a, b] = [0, 1].map(|rank| w.open(Endpoint::builder().name(Name::new(1, rank))));
    let hung = w.open(Endpoint::builder());
    let _paused = testing::pause_service(&hung);
    let stale = Address::new(b.address().name(), hung.address().sockets()[0]);
    let receive = a.irecv(Filter::any().source(a.add_peer(&stale).unwrap()), vec![0; 8]);
    w.until(|| a.counters().connect_attempts == 1);
    a.add_peer(&b.address()).unwrap();
    w.finish([b.isend(b.peer(&a), 1, pattern(1, 8))]);
    w.expect(receive, 1, 8);
}

fn a_stopped_process_outlasts_every_deadline_of_a_receive(w: &World) {
    use nix::sys::signal::{Signal, kill};
    if other::role().is_some() {
        let (node, first) = other::join(w, Endpoint::builder());
        let unconnected = w.open(Endpoint::builder());
        node.send(first, 1, &unconnected.address().to_bytes()).unwrap();
        let (status, _) = unconnected.recv_vec(2).unwrap();
        unconnected.send(status.source, 3, &pattern(3, 8)).unwrap();
        return node.send(first, 3, &pattern(3, 8)).unwrap();
    }
    let timeout = w.amount(ms(1000), ms(3000));
    let a = w.open(Endpoint::builder().peer_timeout(timeout).connect_timeout(timeout));
    let second = Other::start(w, "stopped");
    let connected = second.meet(&a);
    let unconnected = a.add_peer(&Address::from_bytes(&a.recv_vec(1).unwrap().1).unwrap()).unwrap();
    let pid = nix::unistd::Pid::from_raw(second.id() as i32);
    kill(pid, Signal::SIGSTOP).unwrap();
    let receives =
        [connected, unconnected].map(|peer| a.irecv(Filter::new(3).source(peer), vec![0; 8]));
    assert_eq!(a.wait_any(&receives, Some(2 * timeout)), None);
    kill(pid, Signal::SIGCONT).unwrap();
    w.until(|| a.route(unconnected).is_some());
    a.send(unconnected, 2, &[]).unwrap();
    receives.into_iter().for_each(|receive| _ = w.expect(receive, 3, 8));
    second.finish();
}
