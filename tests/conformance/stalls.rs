//! Corners where a wait could last for ever.

use std::pin::Pin;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(a_notification_does_not_wait_for_room_at_the_receiver),
    case!(a_claim_whose_buffer_is_refused_still_answers_its_sender).large(),
    case!(a_probe_ends_when_its_peer_is_removed).real(),
    case!(a_waker_may_drop_the_endpoint).real(),
    case!(a_waker_that_panics_leaves_the_service_running).real(),
];

fn a_notification_does_not_wait_for_room_at_the_receiver(w: &World) {
    let (a, b) = w.connected(Endpoint::builder().unexpected_budget(0));
    let region = b.expose(8, Permission::ReadWrite).unwrap();
    w.finish([a.iput(a.peer(&b), region.key().at(0).notify(5), vec![1u8; 8])]);
    w.finish([a.iflush(a.peer(&b))]);
    assert_eq!(w.wait(b.irecv(5, Vec::<u8>::new())).0.unwrap().len, 0);
}

fn a_claim_whose_buffer_is_refused_still_answers_its_sender(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let send = a.isend(a.peer(&b), 1, pattern(1, MIB));
    let claim = b.claim(1, None).unwrap().unwrap();
    let refused = claim.irecv(Strided::new(vec![0u8; 8], Stride::new(8, 8, 2)));
    assert!(matches!(refused.wait().0, Err(Error::Argument(_))));
    w.finish([send]);
}

fn a_probe_ends_when_its_peer_is_removed(w: &World) {
    let a = w.open(Endpoint::builder().spin_time(Duration::ZERO)).detach();
    let (peer, (done, ended)) = (a.add_peer(&w.vacant_address()).unwrap(), mpsc::channel());
    std::thread::scope(|scope| {
        scope.spawn(|| done.send(a.probe(Filter::any().source(peer), Some(ms(40_000)))));
        w.pass(ms(200));
        a.remove_peer(peer).unwrap();
        assert_eq!(ended.recv_timeout(ms(30_000)), Ok(Err(Error::UnknownPeer)));
    });
}

/// A waker that runs `action` and then reports it.
struct Once(Mutex<Option<Box<dyn FnOnce() + Send>>>, Sender<()>);

impl Wake for Once {
    fn wake(self: Arc<Self>) {
        self.0.lock().unwrap().take().unwrap()();
        self.1.send(()).unwrap();
    }
}

/// Leaves `request` pending, with a waker that runs `action`.
fn on_wake(
    request: &mut Request<Vec<u8>>,
    action: impl FnOnce() + Send + 'static,
) -> mpsc::Receiver<()> {
    let (done, woken) = mpsc::channel();
    let waker = Waker::from(Arc::new(Once(Mutex::new(Some(Box::new(action))), done)));
    assert!(Pin::new(request).poll(&mut Context::from_waker(&waker)).is_pending());
    woken
}

fn a_waker_may_drop_the_endpoint(w: &World) {
    let (a, b) = w.connected(Endpoint::builder().spin_time(Duration::ZERO));
    let (peer, address, b) = (a.peer(&b), b.address(), b.detach());
    let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
    let before = threads();
    let mut receive = b.irecv(1, Vec::new());
    let unmatched = b.irecv(2, Vec::<u8>::new());
    let woken = on_wake(&mut receive, move || drop(b));
    a.send(peer, 1, &[]).unwrap();
    woken.recv_timeout(Duration::from_secs(30)).expect("the waker returns");
    assert_eq!(unmatched.wait().0, Err(Error::Closed));
    assert_eq!(cause(a.recv(Filter::any().source(peer), &mut []), &address), PeerError::Closed);
    // The closing goes on by itself, and ends with the last thread that it needs.
    w.until(|| threads() < before);
}

fn a_waker_that_panics_leaves_the_service_running(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let mut receives = [1, 2].map(|tag| b.irecv(tag, Vec::new()));
    let first = on_wake(&mut receives[0], || std::panic::resume_unwind(Box::new(())));
    let second = on_wake(&mut receives[1], || ());
    a.send(a.peer(&b), 1, &[]).unwrap();
    assert!(first.recv().is_err());
    a.send(a.peer(&b), 2, &[]).unwrap();
    second.recv_timeout(Duration::from_secs(30)).expect("the service wakes the next future");
    w.finish(receives);
}
