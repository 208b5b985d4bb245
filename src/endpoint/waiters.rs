//! Futures that wait for something other than one operation.
//!
//! Each tests the same condition as its blocking call does. It takes nothing from the endpoint until
//! the poll in which it ends, which is why it can be dropped.

use std::future::poll_fn;
use std::task::{Context, Poll, Waker};

use slotmap::{SlotMap, new_key_type};

use super::counter::CounterId;
use super::shared::{Shared, State};
use crate::device::Device;
use crate::message::Filter;
use crate::operations::Subscription;
use crate::time::Time;

new_key_type! {
    struct WaiterId;
}

/// What a future is woken for. The lock's holder tests it, which costs less than a needless wake-up.
#[derive(Clone, Copy)]
pub(super) enum Wish {
    Anything,
    Message(Filter),
    Count(CounterId, u64),
    PeerEvent(Subscription),
    Time(Time),
    /// It is woken from elsewhere, and only keeps data moving.
    Nothing,
}

struct Waiter {
    wish: Wish,
    /// The count of changes when it last looked.
    seen: u64,
    waker: Waker,
}

/// What a dropped future had begun. It is called after each change, until it says that it is done.
type Chore = Box<dyn Fn(&mut State) -> bool + Send>;

/// Both kinds count among [`State::futures`].
#[derive(Default)]
pub(super) struct Waiters {
    pending: SlotMap<WaiterId, Waiter>,
    chores: Vec<Chore>,
}

impl Waiters {
    pub fn next_deadline(&self) -> Option<Time> {
        let deadline = |it: &Waiter| if let Wish::Time(due) = it.wish { Some(due) } else { None };
        self.pending.values().filter_map(deadline).min()
    }
}

impl State {
    fn is_due(&mut self, waiter: &Waiter) -> bool {
        match waiter.wish {
            _ if self.stopped => true,
            Wish::Anything => self.core.ops().changes() != waiter.seen,
            Wish::Message(filter) => !matches!(self.core.probe(&filter), Ok(None)),
            // A future that was leaked can outlast its counter.
            Wish::Count(id, total) => self.tallies.get(id).is_none_or(|it| it.has_reached(total)),
            Wish::PeerEvent(subscription) => self.core.ops().peer_events().has_any(subscription),
            Wish::Time(due) => self.core.device().now() >= due,
            Wish::Nothing => false,
        }
    }

    /// Hands `wake` the futures that can go on, and one more if somebody is `needed` to run handlers.
    pub(super) fn wake_waiters(&mut self, mut needed: bool, mut wake: impl FnMut(Waker)) {
        let mut waiters = std::mem::take(&mut self.waiters);
        let before = waiters.pending.len() + waiters.chores.len();
        waiters.chores.retain(|chore| !self.stopped && !chore(self));
        waiters.pending.retain(|_, waiter| {
            let is_woken = std::mem::take(&mut needed) || self.is_due(waiter);
            if is_woken {
                wake(std::mem::replace(&mut waiter.waker, Waker::noop().clone()));
            }
            !is_woken
        });
        self.futures -= before - waiters.pending.len() - waiters.chores.len();
        self.waiters = waiters;
    }

    pub(super) fn has_waiters(&self) -> bool {
        self.waiters.pending.len() + self.waiters.chores.len() > 0
    }

    /// Drop it outside the lock.
    fn remove_waiter(&mut self, id: WaiterId) -> Option<Waiter> {
        self.waiters.pending.remove(id).inspect(|_| self.futures -= 1)
    }
}

/// One future's place among the waiters.
pub(super) struct Waiting<'a> {
    shared: &'a Shared,
    wish: Wish,
    /// Set from a poll that left it pending until the next.
    id: Option<WaiterId>,
}

impl<'a> Waiting<'a> {
    pub fn new(shared: &'a Shared, wish: Wish) -> Self {
        Self { shared, wish, id: None }
    }

    pub fn poll<T>(
        &mut self,
        context: &Context<'_>,
        mut ready: impl FnMut(&mut State) -> Option<T>,
    ) -> Poll<T> {
        // Cloning and dropping a waker run the caller's code, so both outlast the lock.
        let waker = context.waker().clone();
        let _earlier;
        let mut state = self.shared.lock();
        _earlier = self.id.take().and_then(|id| state.remove_waiter(id));
        // Handlers come first, since they may start reads that the service must hear of.
        state = self.shared.run_any_handlers(state).0;
        let mut value = ready(&mut state);
        if value.is_none() && !state.stopped {
            state.core.watch_device();
            value = ready(&mut state);
        }
        state.signal_handlers();
        if value.is_none() && !state.stopped {
            let waiter = Waiter { wish: self.wish, seen: state.core.ops().changes(), waker };
            self.id = Some(state.waiters.pending.insert(waiter));
            state.futures += 1;
            // The messages that this poll took in may be for handlers.
            state.core.ops_mut().alert();
            if let Wish::Time(_) = self.wish {
                state.core.ops_mut().wake_service();
            }
        }
        value.map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id.filter(|_| !self.shared.origin.is_inherited()) {
            let mut state = self.shared.lock();
            let waiter = state.remove_waiter(id);
            // This may be the future that was woken to run handlers.
            state.signal_handlers();
            drop((state, waiter));
        }
    }
}

impl Shared {
    /// What [`Shared::wait_for`] does, as a future. `ready` must have a value once the endpoint has
    /// stopped, if the future can outlast it.
    pub(super) async fn until<T>(
        &self,
        wish: Wish,
        mut ready: impl FnMut(&mut State) -> Option<T>,
    ) -> T {
        let mut waiting = Waiting::new(self, wish);
        poll_fn(|context| waiting.poll(context, &mut ready)).await
    }

    /// [`Shared::until`] for work that somebody must finish. If this is dropped, the endpoint goes on
    /// calling `ready`, and gives its value to `discard` under the lock.
    pub(super) async fn see_through<T: 'static>(
        &self,
        ready: impl Fn(&mut State) -> Option<T> + Copy + Send + 'static,
        discard: fn(T),
    ) -> T {
        let chore: Chore = Box::new(move |state| ready(state).map(discard).is_some());
        let mut unfinished = Unfinished(self, Some(chore));
        let value = self.until(Wish::Anything, ready).await;
        unfinished.1 = None;
        value
    }
}

struct Unfinished<'a>(&'a Shared, Option<Chore>);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        let Some(chore) = self.1.take().filter(|_| !self.0.origin.is_inherited()) else { return };
        let mut state = self.0.lock();
        if !chore(&mut state) {
            state.waiters.chores.push(chore);
            state.futures += 1;
            state.core.ops_mut().wake_service();
        }
    }
}
