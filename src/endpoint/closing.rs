//! Closing an endpoint: in a call, in a future, or on a thread when neither can wait for it.

use std::sync::{Arc, mpsc};
use std::thread;

use super::Endpoint;
use super::service::Runner;
use super::shared::{Locked, State};
use super::wait::Interest;
use super::waiters::Wish;
use crate::error::Result;

impl Endpoint {
    /// Delivers the sends that are under way, says goodbye to every peer, and frees everything.
    ///
    /// A send that was reported complete is waited for as long as its receiver lives, unless
    /// [`close_timeout`](crate::Builder::close_timeout) is set. The result is an error if some peer could
    /// not be given all that was sent to it.
    ///
    /// Receives that have no message yet fail with [`Error::Closed`](crate::Error::Closed).
    /// Messages that were never received are dropped, and a warning in the log counts them.
    pub fn close(mut self) -> Result<()> {
        self.shut_down()
    }

    /// [`Endpoint::close`] as a future. Closing begins in this call.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, closing goes on in a thread of its own, for as long as the process lives. An
    /// error then goes to the log.
    pub fn close_async(self) -> impl Future<Output = Result<()>> + Send {
        let is_ours = !self.shared.origin.is_inherited();
        if is_ours {
            drop(self.start_closing());
        }
        let mut closing = Closing(self);
        async move {
            let Closing(endpoint) = &mut closing;
            if !is_ours {
                return Ok(());
            }
            let outcome = endpoint.shared.until(Wish::Anything, has_closed).await;
            endpoint.release();
            outcome
        }
    }

    fn shut_down(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.closed, true) {
            return Ok(());
        }
        if self.shared.origin.is_inherited() {
            std::mem::forget(self.service.take());
            return Ok(());
        }
        // A waker can drop the endpoint on the service thread, which must go on while it closes.
        let is_stuck = self.is_on_service_thread();
        if is_stuck && self.leave_to_thread() {
            return Ok(());
        }
        if is_stuck || thread::panicking() && matches!(self.shared.runner, Runner::Simulated(_)) {
            self.shared.lock().core.abort();
        }
        let outcome = self.shared.wait_for(self.start_closing(), Interest::Anything, has_closed);
        self.release();
        outcome
    }

    /// It may be called again.
    fn start_closing(&self) -> Locked<'_> {
        let mut state = self.shared.lock();
        state.inbox.retire_handlers();
        state.core.start_close();
        state
    }

    /// Frees all but what requests may still need.
    fn release(&mut self) {
        let mut state = self.shared.lock();
        (self.closed, state.stopped) = (true, true);
        for _ in 0..std::mem::take(&mut state.spare_references) {
            // SAFETY: a request has given up each of these counts, and `self` has another.
            unsafe { Arc::decrement_strong_count(Arc::as_ptr(&self.shared)) }
        }
        state.core.ops_mut().signal();
        let _handlers = state.inbox.take_retired();
        let stats = state.core.settings().stats.then(|| state.core.counters());
        // Requests may keep the rest alive, but not the port or the pinned memory.
        state.core.release();
        drop(state);
        if let Some(counters) = stats {
            crate::say(format_args!("verbline stats: {counters}"));
        }
        self.shared.runner.kick();
        let may_join = !self.is_on_service_thread();
        if let Some(thread) = self.service.take().filter(|_| may_join) {
            let _ = thread.join();
        }
    }

    fn is_on_service_thread(&self) -> bool {
        self.service.as_ref().is_some_and(|it| it.thread().id() == thread::current().id())
    }

    /// Has a new thread close the endpoint, and says whether one could be had.
    fn leave_to_thread(&mut self) -> bool {
        let (sender, heir) = mpsc::sync_channel(1);
        let closer = thread::Builder::new().name("verbline-close".into());
        let is_spawned = closer.spawn(move || drop(heir.recv())).is_ok();
        if is_spawned {
            let (shared, service) = (self.shared.clone(), self.service.take());
            self.closed = true;
            drop(sender.send(Self { shared, service, closed: false }));
        }
        is_spawned
    }
}

fn has_closed(state: &mut State) -> Option<Result<()>> {
    state.core.finish_close()
}

/// An endpoint that a future closes. Dropping it must not block the executor.
struct Closing(Endpoint);

impl Drop for Closing {
    fn drop(&mut self) {
        // It has no service thread once it has closed, or in a simulation.
        if self.0.service.is_some() && !self.0.shared.origin.is_inherited() {
            self.0.leave_to_thread();
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if let Err(error) = self.shut_down() {
            log::warn!("closing: {error}");
        }
    }
}
