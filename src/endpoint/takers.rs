//! A pool's free buffers, and the futures that wait for one.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::task::Waker;

use crate::sync::hold;

thread_local! {
    /// The wake-ups that wait while this thread is in [`drop_under_lock`].
    static HELD_BACK: RefCell<ManuallyDrop<Option<Vec<Waker>>>> =
        const { RefCell::new(ManuallyDrop::new(None)) };
}

/// Drops a buffer while an endpoint is locked, and returns the wakers to run once it is not.
pub(super) fn drop_under_lock(buffer: Box<dyn Send>) -> Vec<Waker> {
    let outer = HELD_BACK.with_borrow_mut(|held| held.replace(Vec::new()));
    // A buffer of the caller's that panics has said so, and must not leave the endpoint half told.
    let _ = catch_unwind(AssertUnwindSafe(|| drop(buffer)));
    HELD_BACK.with_borrow_mut(|held| std::mem::replace(&mut **held, outer)).unwrap_or_default()
}

#[cold]
fn wake(waker: Waker) {
    let now = HELD_BACK.with_borrow_mut(|held| match &mut **held {
        Some(held) => {
            held.push(waker);
            None
        }
        None => Some(waker),
    });
    now.into_iter().for_each(Waker::wake);
}

#[derive(Debug)]
pub(super) struct FreeList(Mutex<Free>);

#[derive(Debug)]
struct Free {
    offsets: Vec<usize>,
    /// By ticket, so that the one that came first is woken first.
    takers: BTreeMap<u64, Waker>,
    tickets: u64,
}

impl Free {
    fn next_taker(&mut self) -> Option<Waker> {
        (!self.offsets.is_empty()).then(|| self.takers.pop_first())?.map(|(_, waker)| waker)
    }
}

impl FreeList {
    pub fn new(offsets: Vec<usize>) -> Self {
        Self(Mutex::new(Free { offsets, takers: BTreeMap::new(), tickets: 0 }))
    }

    pub fn take(&self) -> Option<usize> {
        hold(&self.0).offsets.pop()
    }

    pub fn give(&self, offset: usize) {
        let mut free = hold(&self.0);
        free.offsets.push(offset);
        let taker = free.next_taker();
        drop(free);
        taker.into_iter().for_each(wake);
    }

    pub fn join_line(&self) -> Taker<'_> {
        let mut free = hold(&self.0);
        free.tickets += 1;
        Taker { list: self, ticket: free.tickets }
    }
}

/// A future's place in the line.
pub(super) struct Taker<'a> {
    list: &'a FreeList,
    ticket: u64,
}

impl Taker<'_> {
    /// If no buffer is free, `waker` is woken when its turn comes.
    pub fn take(&self, waker: &Waker) -> Option<usize> {
        // Cloning and dropping a waker run the caller's code, so both outlast the lock.
        let waker = waker.clone();
        let mut free = hold(&self.list.0);
        let Some(offset) = free.offsets.pop() else {
            let earlier = free.takers.insert(self.ticket, waker);
            drop((free, earlier));
            return None;
        };
        Some(offset)
    }
}

impl Drop for Taker<'_> {
    fn drop(&mut self) {
        let mut free = hold(&self.list.0);
        let _own = free.takers.remove(&self.ticket);
        // It may have been woken for a buffer that it now leaves.
        let next = free.next_taker();
        drop(free);
        next.into_iter().for_each(wake);
    }
}
