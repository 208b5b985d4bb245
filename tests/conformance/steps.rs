//! The steps that many rules take, each with its own checks.

use std::fmt::Debug;
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};

use verbline::raw::{Completion, IoVec};

use crate::prelude::*;

impl World {
    #[track_caller]
    pub fn wait<B: Send + 'static>(&self, request: Request<B>) -> (Result<Status>, B) {
        self.until(|| request.is_done());
        request.wait()
    }

    /// Waits for requests that must all succeed.
    #[track_caller]
    pub fn finish<B: Send + 'static>(&self, requests: impl IntoIterator<Item = Request<B>>) {
        for request in requests {
            self.wait(request).0.unwrap();
        }
    }

    /// Waits for a receive that must get the first `len` bytes of message `id`.
    #[track_caller]
    pub fn expect(&self, receive: Request<Vec<u8>>, id: u64, len: usize) -> Status {
        let (status, buffer) = self.wait(receive);
        let status = status.unwrap();
        assert_eq!(status.len, len, "message {id} has the wrong length");
        check(id, &buffer[..len]);
        status
    }

    /// Sends one checked message.
    #[track_caller]
    pub fn transfer(&self, from: &Node, to: &Node, len: usize) {
        const TAG: u64 = 0x7e57;
        let id = from.counters().messages_sent;
        let receive = to.irecv(TAG, vec![0; len]);
        let send = from.isend(from.peer(to), TAG, pattern(id, len));
        self.finish([send]);
        let status = self.expect(receive, id, len);
        assert_eq!(to.peer_address(status.source).unwrap().name(), from.address().name());
    }

    /// Sends `count` checked messages as one burst, to receives that are all posted.
    #[track_caller]
    pub fn burst(&self, from: &Node, to: &Node, count: u64, len: usize) {
        const TAG: u64 = 0xb0057;
        let peer = from.peer(to);
        let receives: Vec<_> = (0..count).map(|_| to.irecv(TAG, vec![0; len])).collect();
        let messages: Vec<_> = (0..count).map(|id| pattern(id, len)).collect();
        let sends: Vec<_> =
            messages.into_iter().map(|bytes| from.isend(peer, TAG, bytes)).collect();
        self.finish(sends);
        for (id, receive) in (0..).zip(receives) {
            self.expect(receive, id, len);
        }
    }
}

pub fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// What went wrong with `peer`, whom the error must name.
#[track_caller]
pub fn cause<T: Debug>(result: Result<T>, peer: &Address) -> PeerError {
    match result {
        Err(Error::Peer { name, cause, .. }) if name == Some(peer.name()) => cause,
        other => panic!("expected an error that names {peer}, found {other:?}"),
    }
}

#[track_caller]
pub fn assert_died(result: Result<Status>, address: &Address) {
    let cause = cause(result, address);
    assert!(matches!(cause, PeerError::Disconnected | PeerError::LinkFailed(_)), "{cause:?}");
}

/// For a rule that breaks links. A busy machine may take long over the next.
pub fn patient() -> Builder {
    Endpoint::builder().peer_timeout(Duration::from_secs(60))
}

/// Checks why nobody was reached before a short deadline. A busy device may take longer than that
/// over its first refusal.
#[track_caller]
pub fn assert_absent(w: &World, cause: &PeerError) {
    let may_be_late = w.simulation().is_none() && !w.is_shm();
    let is_late = may_be_late && matches!(cause, PeerError::NoAnswer(_));
    assert!(is_late || matches!(cause, PeerError::Refused(_)), "{cause:?}");
}

/// The reads of a peer's memory so far, on any transport.
pub fn reads(endpoint: &Endpoint) -> u64 {
    let counters = endpoint.counters();
    counters.rdma_reads + counters.shm_reads
}

pub fn iov(bytes: &mut [u8]) -> IoVec {
    IoVec { base: bytes.as_mut_ptr(), len: bytes.len() }
}

/// Polls for at most `max` completions at a time, until there are `count`.
pub fn collect(w: &World, at: &Node, count: usize, max: usize) -> Vec<Completion> {
    let mut done = Vec::new();
    w.until(|| {
        let before = done.len();
        if before < count {
            let added = at.poll(&mut done, max);
            assert!(added <= max && done.len() == before + added);
        }
        done.len() >= count
    });
    done
}

/// A writable region that holds message `id`.
pub fn filled(owner: &Endpoint, id: u64, len: usize) -> (Region, RemoteKey) {
    let region = owner.expose(len, Permission::ReadWrite).unwrap();
    region.write(0, &pattern(id, len)).unwrap();
    let key = region.key();
    (region, key)
}

pub fn contents(region: &Region) -> Vec<u8> {
    let mut bytes = vec![0; region.len()];
    region.read(0, &mut bytes).unwrap();
    bytes
}

/// Puts message `id` over the whole region, and gets it back.
#[track_caller]
pub fn round_trip(w: &World, from: &Endpoint, peer: Peer, region: &Region, id: u64) {
    let (key, len) = (region.key(), region.len());
    let put = from.iput(peer, key.at(0), pattern(id, len));
    w.finish([from.iflush(peer)]);
    w.finish([put]);
    check(id, &contents(region));
    w.expect(from.iget(peer, key.at(0), vec![0; len]), id, len);
}

/// A region of one word, at zero.
pub fn word(owner: &Endpoint) -> Region {
    owner.expose(8, Permission::ReadWrite).unwrap()
}

pub fn value(word: &Region) -> u64 {
    let mut bytes = [0; 8];
    word.read(0, &mut bytes).unwrap();
    u64::from_ne_bytes(bytes)
}

/// Polls `future` only when it has been woken.
pub fn block_on(future: impl Future<Output = ()>) {
    struct Bell(mpsc::Sender<()>);
    impl Wake for Bell {
        fn wake(self: Arc<Self>) {
            let _ = self.0.send(());
        }
    }
    let (bell, rung) = mpsc::channel();
    let (waker, mut future) = (Waker::from(Arc::new(Bell(bell))), pin!(future));
    while future.as_mut().poll(&mut Context::from_waker(&waker)) == Poll::Pending {
        rung.recv_timeout(ms(45_000)).expect("a wake-up was lost");
    }
}
