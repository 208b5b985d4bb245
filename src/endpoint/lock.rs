//! The lock that guards an endpoint. `tests/loom` compiles this file too.
//!
//! Two atomic instructions would be a third of a small message's time. So a thread that has had the
//! lock to itself for a while is *favoured*, and takes it with plain stores. Whoever else comes
//! withdraws the favour, and pays for both with a [`barrier::heavy`].
//!
//! A holder marks a *seat*. Each thread that is ever favoured has its own, because one that was
//! preempted on its way in may mark it long after it has lost the favour.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use crate::barrier::{self, this_thread};
use crate::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use crate::sync::{Mutex, MutexGuard, hold};

/// It is [`TAKEN`], or else has the id of the thread that left it last.
#[repr(align(64))]
struct Seat(AtomicUsize);
const TAKEN: usize = 0;

/// The seat that is favoured when no thread is, and the one for holders that are not favoured.
const NOBODY: usize = 0;
const COMMON: usize = 1;
const SEATS: usize = 32;

/// Two busy threads that took turns call by call would spend their time fetching the state from
/// each other's caches. So while the endpoint streams, a short run earns the favour, and the other
/// thread naps for as long as the favoured one keeps at it, up to so many times.
const STREAMING_RUN: u32 = 16;
const NAP: Duration = Duration::from_micros(100);
const NAPS: usize = 8;

pub(super) trait Load {
    /// Whether operations have lately been ending in bulk, so that rate matters more than latency.
    /// `None` if too little has happened since the last answer.
    fn is_streaming(&mut self) -> Option<bool>;
}

pub(super) struct Lock<T> {
    /// One of the `seats`, which never move.
    favoured: AtomicPtr<Seat>,
    seats: Vec<Seat>,
    /// Whoever is not favoured passes it.
    turnstile: Mutex<Turns>,
    /// The last thread to come to it.
    passer: AtomicUsize,
    is_streaming: AtomicBool,
    value: UnsafeCell<T>,
}

struct Turns {
    /// How often in a row the passer has passed, and the seat that was taken last.
    run: u32,
    seat: usize,
    /// The threads that have the seats after the common one.
    seated: Vec<usize>,
}

// SAFETY: only the one guard reaches the value.
unsafe impl<T: Send> Sync for Lock<T> {}

/// It stays on its thread, whose id it writes to the seat.
pub(super) struct Guard<'a, T> {
    lock: &'a Lock<T>,
    seat: &'a Seat,
    _thread: PhantomData<*mut T>,
}

impl<T: Load> Lock<T> {
    pub fn new(value: T) -> Self {
        barrier::prepare();
        let seats: Vec<Seat> = (0..SEATS).map(|_| Seat(AtomicUsize::new(usize::MAX))).collect();
        let turns = Turns { run: 0, seat: COMMON, seated: Vec::with_capacity(SEATS) };
        Self {
            favoured: AtomicPtr::new(address(&seats[NOBODY])),
            seats,
            turnstile: Mutex::new(turns),
            passer: AtomicUsize::new(0),
            is_streaming: AtomicBool::new(false),
            value: UnsafeCell::new(value),
        }
    }

    /// A thread that holds the lock already finds its seat taken, and waits for ever.
    #[inline(always)]
    pub fn acquire(&self) -> Guard<'_, T> {
        let mut seat = self.favoured_seat();
        let is_ours = seat.0.load(Acquire) == this_thread();
        if is_ours {
            seat.0.store(TAKEN, Relaxed);
            barrier::light();
        }
        if !is_ours || self.favoured.load(Relaxed) != address(seat) {
            seat = self.pass_turnstile(is_ours.then_some(seat));
        }
        Guard { lock: self, seat, _thread: PhantomData }
    }

    #[inline(always)]
    fn favoured_seat(&self) -> &Seat {
        // SAFETY: it points into `seats`.
        unsafe { &*self.favoured.load(Relaxed) }
    }

    /// Leaves a seat that was `taken` too late, waits for the lock, and returns the seat that it took.
    #[cold]
    fn pass_turnstile(&self, taken: Option<&Seat>) -> &Seat {
        let thread = this_thread();
        taken.into_iter().for_each(|seat| seat.0.store(thread, Release));
        if self.is_streaming.load(Relaxed) && self.passer.load(Relaxed) != thread {
            self.stand_aside();
        }
        let mut turns = barrier::retry(|| self.await_holder());
        if turns.run == 0
            // SAFETY: the last holder has left, and the next must pass the turnstile.
            && let Some(is_streaming) = unsafe { &mut *self.value.get() }.is_streaming()
        {
            self.is_streaming.store(is_streaming, Relaxed);
        }
        turns.run = turns.run.saturating_add(1);
        let needed = if self.is_streaming.load(Relaxed) { STREAMING_RUN } else { barrier::PRICE };
        let has_earned = turns.run > needed && barrier::is_available();
        turns.seat = has_earned.then(|| turns.seat_of(thread)).flatten().unwrap_or(COMMON);
        let seat = &self.seats[turns.seat];
        seat.0.store(TAKEN, Relaxed);
        if turns.seat != COMMON {
            self.favoured.store(address(seat), Relaxed);
        }
        seat
    }

    /// Keeps others out until the holder has left, unless that takes long. To wait at the turnstile
    /// for a holder that was preempted would make every later call a switch of threads.
    fn await_holder(&self) -> Option<MutexGuard<'_, Turns>> {
        let mut turns = hold(&self.turnstile);
        if self.passer.load(Relaxed) != this_thread() {
            self.passer.store(this_thread(), Relaxed);
            turns.run = 0;
        }
        if self.has_favourite() {
            self.favoured.store(address(&self.seats[NOBODY]), Relaxed);
            barrier::heavy();
        }
        barrier::spin_until(|| self.seats[turns.seat].0.load(Acquire) != TAKEN).then_some(turns)
    }

    fn has_favourite(&self) -> bool {
        self.favoured.load(Relaxed) != address(&self.seats[NOBODY])
    }

    /// Lets a thread that has just come have its turn, if it proves to be busy. A favourite has had its own.
    fn stand_aside(&self) {
        let is_busy = || barrier::spin_until(|| self.favoured_seat().0.load(Relaxed) == TAKEN);
        if self.has_favourite() || !(0..4).any(|_| is_busy()) {
            return;
        }
        for _ in 0..NAPS {
            std::thread::sleep(NAP);
            if !is_busy() {
                return;
            }
        }
    }
}

impl Turns {
    /// `None` if no seat is left for it.
    fn seat_of(&mut self, thread: usize) -> Option<usize> {
        let first = COMMON + 1;
        if !self.seated.contains(&thread) && first + self.seated.len() < SEATS {
            self.seated.push(thread);
        }
        self.seated.iter().position(|&its| its == thread).map(|place| first + place)
    }
}

#[inline(always)]
fn address(seat: &Seat) -> *mut Seat {
    std::ptr::from_ref(seat).cast_mut()
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.seat.0.store(this_thread(), Release);
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: there is no other guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: there is no other guard.
        unsafe { &mut *self.lock.value.get() }
    }
}
