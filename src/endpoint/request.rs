//! An operation under way, which owns its buffer.

use std::mem::{ManuallyDrop, MaybeUninit};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::Endpoint;
use super::buffer::RecvBuffer;
use super::counter::{Counter, CounterId};
use super::shared::{Held, Shared, State, Watcher};
use super::wait::Interest;
use crate::error::Result;
use crate::memory::Layout;
use crate::operations::OpId;
use crate::status::Status;

/// How long a wait on several endpoints' requests watches one before it looks at the others.
const FOREIGN_SLICE: Duration = Duration::from_millis(1);

/// A non-blocking operation. It holds the buffer while the adapter may touch it, and hands it back
/// with the result, even after an error.
///
/// Wait for it, or `.await` it on any executor. Leaking it leaks the buffer, which is safe.
///
/// # Cancel safety
///
/// Dropping a receive loses nothing. If it has matched a message, even one that has arrived whole,
/// it gives that back, and the next receive finds it in its old place. If part of the message is
/// gone, as after truncation, the next receive gets that error. Only [`wait`](Request::wait),
/// `.await` and [`count_on`](Request::count_on) consume a message.
///
/// Any other operation finishes unobserved.
#[must_use = "a request holds its buffer and its result"]
pub struct Request<B: Send + 'static> {
    shared: Arc<Shared>,
    op: OpId,
    /// Gone once the future has yielded it.
    buffer: Option<Lent<B>>,
    /// For a receive, how its message is found in the buffer again.
    describe: Option<Describe<B>>,
}

type Describe<B> = unsafe fn(&mut B, &mut Layout) -> Result<()>;

/// A buffer that the device may be using. Moving a `Box` or a reference would assert that nobody
/// else touches its memory, and moving a `MaybeUninit` does not.
struct Lent<B>(MaybeUninit<B>);

impl<B> Lent<B> {
    #[inline(always)]
    fn into_inner(self) -> B {
        let lent = ManuallyDrop::new(self);
        // SAFETY: it is always initialised, and is not dropped here.
        unsafe { lent.0.assume_init_read() }
    }
}

impl<B> Drop for Lent<B> {
    fn drop(&mut self) {
        // SAFETY: it is always initialised.
        unsafe { self.0.assume_init_drop() }
    }
}

impl<B: RecvBuffer> Request<B> {
    /// Marks it as a receive, which gives its message back if it is dropped.
    #[inline(always)]
    pub(super) fn receiving(mut self) -> Self {
        self.describe = Some(B::describe_mut);
        self
    }
}

impl<B: Send + 'static> Request<B> {
    pub(super) fn start(
        shared: &Arc<Shared>,
        buffer: B,
        start: impl FnOnce(&mut State, &mut B) -> OpId,
    ) -> Self {
        Self::start_quickly(shared, buffer, |_, _| None, start)
    }

    /// Tries the short way before the general one.
    #[inline(always)]
    pub(super) fn start_quickly(
        shared: &Arc<Shared>,
        buffer: B,
        quick: impl FnOnce(&mut State, &mut B) -> Option<OpId>,
        start: impl FnOnce(&mut State, &mut B) -> OpId,
    ) -> Self {
        // The buffer goes by value, so that the quick way can keep it in registers.
        #[inline(never)]
        fn slowly<B>(
            (shared, state): (&Shared, Held<'_>),
            mut buffer: MaybeUninit<B>,
            start: impl FnOnce(&mut State, &mut B) -> OpId,
        ) -> (OpId, MaybeUninit<B>) {
            // SAFETY: it is always initialised.
            (start(&mut shared.resume(state), unsafe { buffer.assume_init_mut() }), buffer)
        }
        // A panic from here on leaks the buffer, since the operation may have begun.
        let mut buffer = MaybeUninit::new(buffer);
        let quickly = shared.try_with(
            #[inline(always)]
            |state| {
                // SAFETY: it is always initialised.
                let op = quick(state, unsafe { buffer.assume_init_mut() })?;
                let Some(left) = state.spare_references.checked_sub(1) else {
                    return Some((op, shared.clone()));
                };
                state.spare_references = left;
                // SAFETY: the copy takes over the count that was spare.
                Some((op, unsafe { std::ptr::read(shared) }))
            },
        );
        let ((op, buffer), shared) = match quickly {
            Ok((op, shared)) => ((op, buffer), shared),
            Err(state) => (slowly((shared, state), buffer, start), shared.clone()),
        };
        Self { shared, op, buffer: Some(Lent(buffer)), describe: None }
    }

    /// Whether it has ended. This does not poll.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.shared.quietly(|state| state.core.ops().is_done(self.op))
    }

    /// Polls once, unless it has ended, and says whether it has.
    pub fn test(&self) -> bool {
        self.wait_timeout(Duration::ZERO)
    }

    /// Waits until it ends or `timeout` passes, and says whether it has ended.
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        self.wait_until_done(Some(timeout))
    }

    fn wait_until_done(&self, timeout: Option<Duration>) -> bool {
        self.shared.await_end(self.op, timeout)
    }

    /// Waits until it ends, and returns its result and its buffer.
    ///
    /// # Panics
    /// If it has already yielded both as a future.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn wait(mut self) -> (Result<Status>, B) {
        assert!(self.buffer.is_some(), "the request has already been awaited");
        let status = self.shared.quietly(|state| {
            let status =
                (!state.stopped).then(|| state.core.ops_mut().collect_success(self.op))??;
            state.spare_references += 1;
            Some(status)
        });
        let Some(status) = status else {
            return (self.shared.await_outcome(self.op), self.take_buffer());
        };
        let buffer = self.take_buffer();
        // Its count is the endpoint's now, and its other fields own nothing.
        std::mem::forget(self);
        (Ok(status), buffer)
    }

    /// Cancels a receive or a send that has not been matched. Returns false if it is too late, or
    /// the request is neither.
    ///
    /// A receive then ends with [`Error::Cancelled`](crate::Error::Cancelled), and so does a send that
    /// has not left. For one that has, the peer's endpoint is asked, which needs no call there. It then
    /// either ends with that error and is never received, or was matched first and ends as usual.
    /// To get the buffer back from a peer that does not answer, use [`Endpoint::abort_peer`].
    ///
    /// Cancelling a send searches those that wait for the same peer.
    pub fn cancel(&self) -> bool {
        let core = &mut self.shared.lock().core;
        core.cancel(self.op) || self.describe.is_none() && core.cancel_send(self.op)
    }

    /// Lets it finish unobserved, and has `counter` count its end. Its buffer is dropped then.
    /// Unlike dropping the request, this does not cancel a receive or give its message back.
    ///
    /// # Panics
    /// If `counter` is another endpoint's, or the request has already been awaited.
    pub fn count_on(mut self, counter: &Counter) {
        assert!(
            Arc::ptr_eq(&self.shared, &counter.shared),
            "the counter belongs to another endpoint"
        );
        self.abandon(Some(counter.id));
    }

    /// Hands the buffer to the endpoint, which keeps it until the operation has ended.
    fn abandon(&mut self, counter: Option<CounterId>) {
        // A panic in here leaks the buffer.
        let mut buffer =
            ManuallyDrop::new(self.buffer.take().expect("the request has already been awaited"));
        let mut state = self.shared.lock();
        let waker = state.unwatch(self.op);
        if let Some(describe) = self.describe.filter(|_| counter.is_none()) {
            // SAFETY: the buffer is always initialised. The core asks only once the device is done
            // with it, and forgets the layout before it returns.
            state.core.give_back(self.op, |layout| unsafe {
                describe(buffer.0.assume_init_mut(), layout)
            });
        }
        // This may be the future that was woken to run handlers.
        state.signal_handlers();
        let collected = counter.is_none() && state.core.ops_mut().collect(self.op).is_some();
        let buffer = ManuallyDrop::into_inner(buffer);
        if !collected {
            state.watch(self.op, Watcher::Abandoned { buffer: Box::new(buffer), counter });
        }
        drop((state, waker));
    }

    #[inline(always)]
    fn take_buffer(&mut self) -> B {
        self.buffer.take().expect("the request has its buffer").into_inner()
    }
}

// Nothing in it is ever pinned: the device's pointers lead to the heap.
impl<B: Send + 'static> Unpin for Request<B> {}

impl<B: Send + 'static> Future for Request<B> {
    type Output = (Result<Status>, B);

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        assert!(self.buffer.is_some(), "the request has already been awaited");
        // Cloning and dropping a waker run the caller's code, so both happen outside the lock.
        let waker = context.waker().clone();
        let mut state = self.shared.lock();
        let _earlier = state.unwatch(self.op);
        // Handlers come first, since they may start reads that the service must hear of.
        if state.has_active_work() {
            state = self.shared.run_handlers(state).0;
        }
        if !state.core.ops().is_done(self.op) {
            state.core.watch_device();
        }
        state.signal_handlers();
        let Some(result) = state.core.ops_mut().collect(self.op) else {
            state.watch(self.op, Watcher::Future(waker));
            drop(state);
            return Poll::Pending;
        };
        drop(state);
        Poll::Ready((result, self.take_buffer()))
    }
}

impl<B: Send + 'static> Drop for Request<B> {
    #[inline]
    fn drop(&mut self) {
        if self.buffer.is_some() && !self.shared.origin.is_inherited() {
            self.abandon(None);
        }
    }
}

impl<B: Send + 'static> std::fmt::Debug for Request<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Request").field("done", &self.is_done()).finish_non_exhaustive()
    }
}

impl Endpoint {
    /// Waits until one of `requests` has ended and returns its index. Returns `None` once
    /// `timeout` has passed, or if the slice is empty.
    pub fn wait_any<B: Send + 'static>(
        &self,
        requests: &[Request<B>],
        timeout: Option<Duration>,
    ) -> Option<usize> {
        let is_ours = |request: &Request<B>| Arc::ptr_eq(&request.shared, &self.shared);
        let watch = |state: &mut State| {
            requests
                .iter()
                .filter(|request| is_ours(request))
                .for_each(|request| state.core.ops_mut().watch(request.op))
        };
        let wait = |timeout: Option<Duration>| {
            // The slice is searched again only after some operation has ended.
            let mut searched = None;
            self.shared.wait(self.shared.lock(), timeout, Interest::Ops(&watch), |state| {
                (searched.replace(state.core.ops().ended()) != Some(state.core.ops().ended()))
                    .then_some(())?;
                requests
                    .iter()
                    .position(|request| is_ours(request) && state.core.ops().is_done(request.op))
            })
        };
        if requests.iter().all(is_ours) {
            return requests.first().and_then(|_| wait(timeout));
        }
        let started = self.shared.now();
        loop {
            let left = timeout.map(|timeout| (started + timeout).since(self.shared.now()));
            let found = requests.iter().position(Request::test);
            if found.is_some() || left.is_some_and(|left| left.is_zero()) {
                return found;
            }
            wait(Some(left.map_or(FOREIGN_SLICE, |left| left.min(FOREIGN_SLICE))));
        }
    }

    /// Waits until all of `requests` have ended or `timeout` has passed, and says whether they have.
    pub fn wait_all<B: Send + 'static>(
        &self,
        requests: &[Request<B>],
        timeout: Option<Duration>,
    ) -> bool {
        let deadline = timeout.map(|timeout| self.shared.now() + timeout);
        let left = || deadline.map(|deadline| deadline.since(self.shared.now()));
        requests.iter().all(|request| request.is_done() || request.wait_until_done(left()))
    }
}
