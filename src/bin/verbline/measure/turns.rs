//! One thread's loop over its connections, on the library's raw layer.
//!
//! Every wait is for any completion and has a deadline, whatever path the traffic takes.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use verbline::Endpoint;
use verbline::raw::Completion;

use crate::connection::Connection;

/// Polls before a wait is left to the library, which yields and then sleeps.
const SPINS: usize = 64;
/// Waits between two looks at the run's deadline.
const ROUNDS: u32 = 16;
/// A thread with several connections cannot sleep on them all, so it naps once they are all idle.
const NAP: Duration = Duration::from_millis(1);
const NAP_AFTER: Duration = Duration::from_millis(20);

/// One connection's completions that have yet to be handled.
pub struct Completions<'a> {
    conn: Connection<'a>,
    endpoint: &'a Endpoint,
    pub list: Vec<Completion>,
    rounds: u32,
}

impl<'a> Completions<'a> {
    pub fn new(conn: Connection<'a>, capacity: usize) -> Self {
        Self { conn, endpoint: conn.endpoint(), list: Vec::with_capacity(capacity), rounds: 0 }
    }

    /// Polls once, and says whether any came.
    #[inline(always)]
    pub fn poll(&mut self) -> bool {
        self.endpoint.poll(&mut self.list, usize::MAX) > 0
    }

    /// Waits until some come.
    #[inline(always)]
    pub fn wait(&mut self) -> Result<()> {
        self.rounds = self.rounds.wrapping_add(1);
        if self.rounds.is_multiple_of(ROUNDS) {
            self.conn.watch.check()?;
        }
        if (0..SPINS).any(|_| self.poll()) { Ok(()) } else { self.wait_long() }
    }

    #[inline(never)]
    fn wait_long(&mut self) -> Result<()> {
        let (endpoint, into) = (self.endpoint, &mut self.list);
        self.conn.persist(|slice| endpoint.poll_timeout(into, usize::MAX, Some(slice)) > 0)
    }
}

/// What one connection does at one size. No step of it blocks.
pub trait Traffic<'a> {
    /// Posts all that it can, and says whether anything is left to wait for.
    fn advance(&mut self) -> bool;
    fn completions(&mut self) -> &mut Completions<'a>;
    /// Handles those completions.
    fn absorb(&mut self) -> Result<()>;
}

/// Returns once nothing is left to wait for on any connection.
pub fn run<'a>(all: &mut [impl Traffic<'a>]) -> Result<()> {
    let [only] = all else { return take_turns(all) };
    while only.advance() {
        only.completions().wait()?;
        only.absorb()?;
    }
    Ok(())
}

fn take_turns<'a>(all: &mut [impl Traffic<'a>]) -> Result<()> {
    let conn = all[0].completions().conn;
    let (mut idle_since, mut round) = (None, 0_u32);
    loop {
        let (mut unfinished, mut busy) = (false, false);
        for traffic in &mut *all {
            unfinished |= traffic.advance();
            if traffic.completions().poll() {
                traffic.absorb()?;
                busy = true;
            }
        }
        if !unfinished {
            return Ok(());
        }
        idle_since = idle_since.filter(|_| !busy);
        round = round.wrapping_add(1);
        if !round.is_multiple_of(16) {
            continue;
        }
        conn.watch.check()?;
        if !busy {
            let silence = idle_since.get_or_insert_with(Instant::now).elapsed();
            ensure!(silence < conn.patience, conn.silent());
            // A large message is on its way long before it ends, and needs these polls.
            let moving =
                all.iter_mut().fold(false, |any, it| it.completions().endpoint.progress() | any);
            if silence > NAP_AFTER && !moving {
                thread::sleep(NAP);
            } else {
                // SoftRoCE's kernel worker, or the peer, may need this core.
                thread::yield_now();
            }
        }
    }
}
