//! Active messages: tagged messages in a context of their own, which the endpoint receives by
//! itself and hands to a handler. The tag is the handler's id, and the data word the header's length.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::buffer::SendBuffer;
use super::shared::{Locked, Shared, State};
use super::wait::Interest;
use super::waiters::Wish;
use super::{Endpoint, Request};
use crate::error::Result;
use crate::memory::Layout;
use crate::message::Envelope;
use crate::operations::{OpId, Reports};
use crate::peer::Peer;
use crate::protocol::{ArrivalId, Bytes};
use crate::status::Status;

/// Handlers that one poll runs, so that a flood cannot keep a waiter from its own business.
const BATCH: usize = 64;

type Handler = Arc<dyn Fn(&ActiveMessage<'_>) + Send + Sync>;

/// What a handler is given.
pub struct ActiveMessage<'a> {
    shared: &'a Shared,
    source: Peer,
    header: &'a [u8],
    payload: &'a [u8],
}

#[derive(Default)]
pub(super) struct Inbox {
    handlers: FxHashMap<u64, Handler>,
    /// Those of an endpoint that is closing. They may own regions, which peers use until it has closed.
    retired: Vec<Handler>,
    /// Messages that have their handler, in arrival order.
    queue: VecDeque<(ArrivalId, Status)>,
    /// Messages whose id has no handler yet.
    parked: BTreeMap<u64, Vec<(ArrivalId, Status)>>,
    /// At most one for each sender, with the messages that wait behind it.
    receiving: VecDeque<Receiving>,
    running: bool,
}

struct Receiving {
    source: Peer,
    op: OpId,
    buffer: Vec<u8>,
    behind: VecDeque<(ArrivalId, Status)>,
}

impl Inbox {
    pub fn has_handlers(&self) -> bool {
        !self.handlers.is_empty()
    }

    /// No handler runs from now on.
    pub fn retire_handlers(&mut self) {
        self.retired.extend(self.handlers.drain().map(|(_, handler)| handler));
    }

    /// Drop them outside the lock.
    pub fn take_retired(&mut self) -> impl Sized + use<> {
        std::mem::take(&mut self.retired)
    }
}

fn envelope(id: u32, header_len: usize) -> Envelope {
    let mut envelope = Envelope::new(id.into()).data(header_len as u64);
    envelope.label.context.active = true;
    envelope
}

/// Where the header and the payload of a message lie in `buffer`.
fn places(buffer: &[u8], status: &Status) -> [Range<usize>; 2] {
    Bytes::places(buffer.as_ptr(), status.data, status.len)
}

impl State {
    #[inline(always)]
    pub(super) fn has_active_work(&self) -> bool {
        self.core.has_active() | (self.inbox.queue.len() | self.inbox.receiving.len() != 0)
    }

    pub(super) fn has_handlers_to_run(&self) -> bool {
        let Inbox { queue, receiving, running, .. } = &self.inbox;
        let has_messages = self.core.has_active()
            || !queue.is_empty()
            || receiving.iter().any(|receiving| self.core.ops().is_done(receiving.op));
        has_messages && self.inbox.has_handlers() && !running
    }

    /// A test for whether any handlers have run since this call, and how many.
    fn handlers_from_now(&mut self) -> impl Fn(&mut Self) -> Option<usize> + use<> {
        let before = *self.core.handled();
        move |state| Some((*state.core.handled() - before) as usize).filter(|&count| count > 0)
    }

    /// Starts an active message whose two parts are laid out by `header` and `payload`.
    pub(super) fn start_active(
        &mut self,
        (to, id): (Peer, u32),
        reports: Reports,
        header: impl FnOnce(&mut Layout) -> Result<()>,
        payload: impl FnOnce(&mut Layout) -> Result<()>,
    ) -> OpId {
        let header_len = std::cell::Cell::new(0);
        let both = |layout: &mut Layout| {
            header(layout)?;
            header_len.set(layout.len());
            payload(layout)
        };
        self.core.begin(false, reports, both, |core, op| {
            core.send(op, to, &envelope(id, header_len.get()), true)
        })
    }

    fn sort_arrivals(&mut self) {
        while let Some(message @ (_, Status { tag, .. })) = self.core.claim_active() {
            if self.inbox.handlers.contains_key(&tag) {
                self.inbox.queue.push_back(message);
            } else {
                let parked = self.inbox.parked.entry(tag).or_default();
                if parked.is_empty() {
                    note!(Warn, "an active message waits for handler {tag}: call `set_handler`");
                }
                parked.push(message);
            }
        }
    }

    fn start_receiving(
        &mut self,
        (claim, status): (ArrivalId, Status),
        behind: VecDeque<(ArrivalId, Status)>,
    ) {
        let room = status.len + Bytes::PADDING;
        let mut buffer = self.core.buffer(room);
        // One that is too long to allocate is truncated to nothing, and so reported.
        let parts = buffer.try_reserve(room).map(|()| places(&buffer, &status));
        let start = buffer.as_mut_ptr();
        // SAFETY: the parts lie within the buffer's capacity, and `receiving` keeps it, untouched,
        // until the operation is collected.
        let op = self.start_claimed(&mut Some(claim), Reports::Nobody, |layout| unsafe {
            let mut parts = parts.into_iter().flatten();
            parts.try_for_each(|part| layout.push(start.add(part.start), part.len()))
        });
        self.inbox.receiving.push_back(Receiving { source: status.source, op, buffer, behind });
    }

    /// The next message that is whole. A sender that is slow holds up only its own.
    fn next_active(&mut self) -> Option<(Result<Status>, Vec<u8>)> {
        loop {
            if let Some(done) = self
                .inbox
                .receiving
                .iter()
                .position(|receiving| self.core.ops().is_done(receiving.op))
            {
                let Receiving { op, buffer, mut behind, .. } = self.inbox.receiving.remove(done)?;
                if let Some(next) = behind.pop_front() {
                    self.start_receiving(next, behind);
                }
                return Some((self.core.ops_mut().collect(op)?, buffer));
            }
            let message = self.inbox.queue.pop_front()?;
            match self
                .inbox
                .receiving
                .iter_mut()
                .find(|receiving| receiving.source == message.1.source)
            {
                Some(receiving) => receiving.behind.push_back(message),
                None => match self.core.take_whole(message.0) {
                    Some(bytes) => return Some((Ok(message.1), bytes.into_active(message.1.data))),
                    None => self.start_receiving(message, VecDeque::new()),
                },
            }
        }
    }
}

impl Shared {
    /// Runs the handlers of the messages that are whole, unless one is running already.
    /// Returns the lock, and whether any message was dealt with.
    #[inline(never)]
    pub(super) fn run_handlers<'a>(&'a self, mut state: Locked<'a>) -> (Locked<'a>, bool) {
        /// Lets the next handler run, even if this one panics.
        struct Running<'a>(&'a Shared, Vec<u8>);
        impl Drop for Running<'_> {
            fn drop(&mut self) {
                let mut state = self.0.lock();
                state.inbox.running = false;
                state.core.recycle(std::mem::take(&mut self.1));
                *state.core.handled() += 1;
                state.core.ops_mut().signal();
            }
        }

        let mut busy = false;
        for _ in 0..BATCH {
            state.sort_arrivals();
            if state.inbox.running || !state.inbox.has_handlers() {
                break;
            }
            let Some((outcome, buffer)) = state.next_active() else { break };
            // A batch of lost messages counts too, or the caller would sleep on those behind it.
            busy = true;
            let status = match outcome {
                Ok(status) => status,
                Err(error) => {
                    note!(Warn, "an active message was lost: {error}");
                    continue;
                }
            };
            let handler = state.inbox.handlers[&status.tag].clone();
            state.inbox.running = true;
            drop(state);
            let running = Running(self, buffer);
            let [header, payload] = places(&running.1, &status).map(|part| {
                // SAFETY: a receive that succeeds has written every byte of both parts. If the
                // buffer has no room they are empty, and its pointer is still not null.
                unsafe {
                    std::slice::from_raw_parts(
                        running.1.as_ptr().wrapping_add(part.start),
                        part.len(),
                    )
                }
            });
            handler(&ActiveMessage { shared: self, source: status.source, header, payload });
            drop((handler, running));
            state = self.lock();
        }
        (state, busy)
    }
}

impl Endpoint {
    /// Has `handler` called for each active message with this id, in place of any earlier one.
    /// Messages that came before it are kept for it.
    ///
    /// Handlers run one at a time, in each sender's order, on a thread that is inside
    /// [`run_handlers`](Endpoint::run_handlers), [`progress`](Endpoint::progress) or any call that
    /// waits, or that awaits one of the endpoint's futures. No other active message is received while one runs, so it must not block: it sends
    /// with [`ActiveMessage::reply`] or a non-blocking call. If one panics inside a blocking call on
    /// borrowed memory, the endpoint drops its connections before the panic goes on.
    pub fn set_handler(
        &self,
        id: u32,
        handler: impl Fn(&ActiveMessage<'_>) + Send + Sync + 'static,
    ) {
        let mut state = self.shared.lock();
        let replaced = state.inbox.handlers.insert(id.into(), Arc::new(handler));
        let parked = state.inbox.parked.remove(&id.into());
        state.inbox.queue.extend(parked.into_iter().flatten());
        state.core.ops_mut().signal();
        state.stay_alert();
        // A thread that fell asleep before there were handlers would not wake for a message.
        self.shared.alarm.wake_sleepers();
        drop((state, replaced));
    }

    /// Waits until some handlers have run or `timeout` has passed, and returns how many ran.
    pub fn run_handlers(&self, timeout: Option<Duration>) -> usize {
        let mut state = self.shared.lock();
        let ran = state.handlers_from_now();
        self.shared.wait(state, timeout, Interest::Anything, ran).unwrap_or(0)
    }

    /// [`Endpoint::run_handlers`] as a future. The handlers run in its polls.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, messages that were not handled stay for the next call that waits.
    pub async fn run_handlers_async(&self) -> usize {
        let ran = self.shared.lock().handlers_from_now();
        self.shared.until(Wish::Anything, ran).await
    }

    /// Sends `header` and `payload`, each of any size, to the peer's handler with this id.
    /// It returns like [`Endpoint::send`].
    pub fn send_active(&self, to: Peer, id: u32, header: &[u8], payload: &[u8]) -> Result<()> {
        let (envelope, parts) = (envelope(id, header.len()), [header, payload]);
        if self.shared.quietly(|state| state.send_at_once(to, &envelope, parts)) {
            return Ok(());
        }
        self.send_vectored(to, envelope, &parts.map(std::io::IoSlice::new))
    }

    /// Starts a [`send_active`](Endpoint::send_active).
    pub fn isend_active<H: SendBuffer, B: SendBuffer>(
        &self,
        to: Peer,
        id: u32,
        header: H,
        payload: B,
    ) -> Request<(H, B)> {
        Request::start(&self.shared, (header, payload), |state, (header, payload)| {
            // SAFETY: the request keeps both buffers, untouched, until the operation ends.
            unsafe {
                state.start_active(
                    (to, id),
                    Reports::Nobody,
                    |into| header.describe(into),
                    |into| payload.describe(into),
                )
            }
        })
    }
}

impl ActiveMessage<'_> {
    /// Who sent it.
    pub fn source(&self) -> Peer {
        self.source
    }

    /// The header that it was sent with, aligned to 16 bytes.
    pub fn header(&self) -> &[u8] {
        self.header
    }

    /// The payload that it was sent with, aligned to 16 bytes.
    pub fn payload(&self) -> &[u8] {
        self.payload
    }

    /// Sends an active message back. This copies its arguments and never blocks. If the sender
    /// has gone, the reply is dropped with a warning in the log.
    pub fn reply(&self, id: u32, header: &[u8], payload: &[u8]) {
        let (mut state, envelope) = (self.shared.lock(), envelope(id, header.len()));
        if !state.send_at_once(self.source, &envelope, [header, payload]) {
            state.send_copy(self.source, envelope, &[header, payload]);
        }
    }
}

impl std::fmt::Debug for ActiveMessage<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let lengths = (self.header.len(), self.payload.len());
        f.debug_struct("ActiveMessage")
            .field("source", &self.source)
            .field("lengths", &lengths)
            .finish()
    }
}
