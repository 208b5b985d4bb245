//! Rounds of every kind of operation, both ways at once, with each result checked.
//!
//! Both sides draw a round from its number, so each knows what the other sends.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use verbline::{
    AccessError, Atomic, Endpoint, Envelope, Error, Filter, Peer, Permission, Region, RemoteKey,
    Request, Result, Status,
};

use crate::PATIENCE;
use crate::pattern::{check, cut, pattern};

const KEY: u64 = 1;
const DATA: u64 = 2;
const HANDLER: u32 = 3;
/// The region has a counter, and then this much room for puts.
const ROOM: usize = 96 << 10;
const MESSAGES: usize = 12;
const IN_DOUBT: Error = Error::Access(AccessError::InDoubt);

/// Waits for a request, which must end one way or the other.
#[track_caller]
pub fn wait<B: Send + 'static>(endpoint: &Endpoint, request: Request<B>) -> (Result<Status>, B) {
    assert!(request.wait_timeout(PATIENCE), "an operation hangs: {}", endpoint.report());
    request.wait()
}

fn unless_in_doubt(outcome: Option<Result<Status>>) -> Result<Option<Status>> {
    outcome.filter(|outcome| *outcome != Err(IN_DOUBT)).transpose()
}

/// What an endpoint's outages have cost, for a figure.
pub fn outages(endpoint: &Endpoint) -> String {
    let counters = endpoint.counters();
    assert_eq!((counters.connections, counters.protocol_errors), (1, 0), "{counters}");
    format!(
        "{} resumes that took {:.1?}, {} frames repeated, {} accesses in doubt",
        counters.resumes,
        Duration::from_micros(counters.outage_micros),
        counters.frames_repeated,
        counters.accesses_in_doubt
    )
}

/// One side's traffic on one connection.
pub struct Traffic<'a> {
    endpoint: &'a Endpoint,
    peer: Peer,
    /// Keeps this connection's messages apart from those that an earlier one left.
    context: u32,
    side: u32,
    _region: Region,
    key: RemoteKey,
    /// What the other side's room holds.
    held: Vec<u8>,
    /// The active messages that have been handled, each in its turn and with the right bytes.
    handled: Arc<AtomicU64>,
    pub rounds: u64,
    /// The bytes that this side has checked.
    pub bytes: u64,
}

/// The pattern of a round's operation number `index`.
fn id(context: u32, side: u32, round: u64, index: usize) -> u64 {
    u64::from(context) << 48 | round << 8 | u64::from(side) << 6 | index as u64
}

fn size(id: u64) -> usize {
    let mut random = fastrand::Rng::with_seed(id);
    match random.u8(..24) {
        0 => random.usize(300_000..1_200_000),
        1..4 => random.usize(32_000..100_000),
        4..10 => random.usize(4000..33_000),
        10 => 0,
        _ => random.usize(..400),
    }
}

impl<'a> Traffic<'a> {
    pub fn start(endpoint: &'a Endpoint, peer: Peer, context: u32) -> Result<Self> {
        let side = endpoint.address().name().rank();
        let handled = Arc::new(AtomicU64::new(0));
        let count = handled.clone();
        endpoint.set_handler(HANDLER, move |message| {
            let found = u64::from_le_bytes(message.header().try_into().unwrap());
            assert_eq!(message.payload().len(), size(found));
            check(found, message.payload());
            if found >> 48 == u64::from(context) {
                assert_eq!(found, id(context, 3 - side, count.fetch_add(1, SeqCst), MESSAGES));
            }
        });
        let region = endpoint.expose(8 + ROOM, Permission::ReadWrite)?;
        let send =
            endpoint.isend(peer, Envelope::new(KEY).context(context), region.key().to_bytes());
        let filter = Filter::new(KEY).context(context).source(peer);
        let (status, bytes) = wait(endpoint, endpoint.irecv(filter, vec![0u8; 256]));
        wait(endpoint, send).0?;
        let key = RemoteKey::from_bytes(&bytes[..status?.len]).unwrap();
        Ok(Self {
            endpoint,
            peer,
            context,
            side,
            _region: region,
            key,
            held: vec![0; ROOM],
            handled,
            rounds: 0,
            bytes: 0,
        })
    }

    /// Runs one round. After a failure, too, every operation has ended, every buffer has come back
    /// and all that arrived has been checked.
    pub fn round(&mut self) -> Result<()> {
        let (endpoint, peer, context, round) =
            (self.endpoint, self.peer, self.context, self.rounds);
        let side = self.side;
        let ours = |index| id(context, side, round, index);
        let theirs = |index| id(context, 3 - side, round, index);
        let receive = |index| {
            let filter = Filter::new(DATA).context(context).source(peer);
            endpoint.irecv(filter, vec![0u8; size(theirs(index)) + 1])
        };
        // The other half find no receive, if the other side is ahead.
        let mut receives: Vec<_> = (0..MESSAGES / 2).map(receive).collect();
        let sends: Vec<_> = (0..MESSAGES)
            .map(|index| {
                let envelope = Envelope::new(DATA).context(context).data(ours(index));
                let envelope = if index == 5 { envelope.synchronous() } else { envelope };
                let bytes = pattern(ours(index), size(ours(index)));
                let pieces = if index % 3 == 0 { cut(&bytes, &[70_000, 9]) } else { vec![bytes] };
                endpoint.isend(peer, envelope, pieces)
            })
            .collect();
        let (active, put) = (ours(MESSAGES), ours(MESSAGES + 1));
        let payload = pattern(active, size(active));
        let active = endpoint.isend_active(peer, HANDLER, active.to_le_bytes().to_vec(), payload);
        let accessed = self.access(put);
        receives.extend((MESSAGES / 2..MESSAGES).map(receive));

        let (mut outcome, mut checked) = (accessed.clone().map(drop), accessed.unwrap_or(0));
        for (index, receive) in receives.into_iter().enumerate() {
            let (result, bytes) = wait(endpoint, receive);
            assert_eq!(bytes.len(), size(theirs(index)) + 1, "a buffer did not come back");
            if let Ok(status) = &result {
                // Once one has been lost with the connection, a later one may take its receive.
                let sent = status.data.unwrap();
                assert!(
                    sent == theirs(index) || outcome.is_err(),
                    "message {index} is out of turn"
                );
                assert_eq!(status.len, size(sent));
                check(sent, &bytes[..status.len]);
                checked += status.len;
            }
            outcome = outcome.and(result.map(drop));
        }
        for (index, send) in sends.into_iter().enumerate() {
            let (result, pieces) = wait(endpoint, send);
            let returned: usize = pieces.iter().map(Vec::len).sum();
            assert_eq!(returned, size(ours(index)), "a buffer did not come back");
            outcome = outcome.and(result.map(drop));
        }
        outcome.and(wait(endpoint, active).0)?;
        self.await_handler()?;
        self.bytes += (checked + size(theirs(MESSAGES))) as u64;
        self.rounds += 1;
        Ok(())
    }

    /// Puts a pattern and gets it back, and counts the round with an atomic, which must happen once.
    /// Whichever ends in doubt is held against the target, and repeated only if it must be.
    fn access(&mut self, id: u64) -> Result<usize> {
        let (endpoint, peer) = (self.endpoint, self.peer);
        let bytes = pattern(id, size(id).clamp(1, ROOM));
        let (mut must_put, mut must_add) = (true, true);
        while must_put || must_add {
            let put = must_put.then(|| endpoint.iput(peer, self.key.at(8), bytes.clone()));
            let add = must_add.then(|| endpoint.iatomic(peer, self.key.at(0), Atomic::FetchAdd(1)));
            let flush = endpoint.iflush(peer);
            let (put, add) =
                (put.map(|it| wait(endpoint, it).0), add.map(|it| wait(endpoint, it).0));
            let flush = wait(endpoint, flush).0;
            let is_put_sure = unless_in_doubt(put)?.is_some();
            assert_eq!(unless_in_doubt(Some(flush))?.is_some(), is_put_sure || !must_put);
            let add = unless_in_doubt(add)?;

            let (got, found) =
                wait(endpoint, endpoint.iget(peer, self.key.at(0), vec![0u8; 8 + bytes.len()]));
            got?;
            let (word, found) = found.split_first_chunk().unwrap();
            let added = u64::from_ne_bytes(*word).wrapping_sub(self.rounds);
            let found_before = add.map_or(self.rounds, |status| status.data.unwrap());
            assert!(
                found_before == self.rounds
                    && (added == 1 || added == 0 && must_add && add.is_none()),
                "an atomic was lost or repeated"
            );
            let is_old_or_new =
                (0..bytes.len()).all(|at| [self.held[at], bytes[at]].contains(&found[at]));
            assert!(is_old_or_new, "a put has left bytes that nobody sent");
            assert!(found == bytes || must_put && !is_put_sure, "a put was lost");
            (must_put, must_add) = (found != bytes, added == 0);
        }
        self.held[..bytes.len()].copy_from_slice(&bytes);
        Ok(bytes.len())
    }

    fn await_handler(&self) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while self.handled.load(SeqCst) <= self.rounds {
            if let Some((_, error)) = self.endpoint.failed_peers().pop() {
                return Err(error);
            }
            assert!(Instant::now() < deadline, "a handler did not run: {}", self.endpoint.report());
            self.endpoint.run_handlers(Some(Duration::from_millis(20)));
        }
        Ok(())
    }

    /// Runs rounds that must all succeed, until both sides have said that they are `done`.
    #[track_caller]
    pub fn run_until(&mut self, mut done: impl FnMut(&Self) -> bool) {
        loop {
            self.round().unwrap();
            let ours = done(self);
            if self.swap(ours).unwrap() && ours {
                return;
            }
        }
    }

    /// Runs rounds until one fails.
    #[track_caller]
    pub fn run_to_failure(&mut self) -> Error {
        let deadline = Instant::now() + PATIENCE;
        loop {
            assert!(Instant::now() < deadline, "the fault went unnoticed");
            if let Err(error) = self.round() {
                return error;
            }
        }
    }

    /// Tells the other side one bit, and learns its own. It has then finished its round.
    pub fn swap(&self, bit: bool) -> Result<bool> {
        let (endpoint, context) = (self.endpoint, self.context);
        let send =
            endpoint.isend(self.peer, Envelope::new(KEY).context(context), vec![u8::from(bit)]);
        let filter = Filter::new(KEY).context(context).source(self.peer);
        let (received, byte) = wait(endpoint, endpoint.irecv(filter, vec![0u8]));
        wait(endpoint, send).0.and(received).map(|_| byte == [1])
    }
}
