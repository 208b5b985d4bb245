//! The threads that measure one size, which start together and stop when one of them fails.

use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result};

use crate::connection::Watch;
use crate::cpu::{Cpus, Meter};

pub struct Crew<'a> {
    pub threads: usize,
    pub cpus: &'a Cpus,
    pub watch: &'a Watch,
}

/// From the common start to the last thread's end.
pub struct Timing {
    pub elapsed: Duration,
    pub cpu_percent: f64,
}

impl Crew<'_> {
    /// Shares out `connections`, and has each thread `work` on its own, from the start that it is
    /// given to the end that it returns. `agree` runs before the clock starts, and `release` just after.
    pub fn run<T: Send>(
        &self,
        connections: &mut [T],
        agree: impl FnOnce() -> Result<()>,
        release: impl FnOnce() -> Result<()>,
        work: impl Fn(&mut [T], Instant) -> Result<Instant> + Sync,
    ) -> Result<Timing> {
        let (mut rest, mut shares) = (connections, Vec::new());
        for left in (1..=self.threads).rev() {
            let share;
            (share, rest) = rest.split_at_mut(rest.len() / left);
            shares.push(share);
        }
        let (gate, last_end) = (OnceLock::<Option<Instant>>::new(), Mutex::new(None));
        // The first failure is the cause of the others.
        let failure = OnceLock::<Error>::new();
        let fail = |error| {
            let _ = failure.set(error);
            self.watch.stop();
        };
        let labour = &|share: &mut [T]| match gate.wait().map(|start| work(share, start)) {
            Some(Ok(end)) => {
                let mut last = last_end.lock().unwrap_or_else(PoisonError::into_inner);
                *last = Some(end).max(*last);
            }
            Some(Err(error)) => fail(error),
            None => {}
        };
        let meter = thread::scope(|scope| {
            let own = shares.remove(0);
            let begin = || {
                for (turn, share) in (1..).zip(shares) {
                    let help = move || self.cpus.pin(turn).map_or_else(fail, |()| labour(share));
                    thread::Builder::new()
                        .spawn_scoped(scope, help)
                        .context("cannot start a thread: lower --threads, or raise `ulimit -u`")?;
                }
                self.cpus.pin(0)?;
                agree()?;
                let meter = Meter::start();
                let _ = gate.set(Some(Instant::now()));
                release().map(|()| meter)
            };
            let meter = begin().map_err(fail).ok();
            let _ = gate.set(None);
            labour(own);
            meter
        });
        let cpu_percent = meter.map(|meter| meter.percent());
        if let Some(error) = failure.into_inner() {
            return Err(error);
        }
        let end = last_end.into_inner().unwrap_or_else(PoisonError::into_inner);
        let ((start, end), cpu_percent) =
            gate.wait().zip(end).zip(cpu_percent).expect("nothing failed, so all of them ran");
        Ok(Timing { elapsed: end - start, cpu_percent })
    }
}
