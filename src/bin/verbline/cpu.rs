//! Processors: pinning threads to them, and how much of them a run takes.

use std::str::FromStr;
use std::time::{Duration, Instant};
use std::{fmt, io};

use anyhow::{Result, anyhow};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::time::ClockId;
use nix::unistd::Pid;

/// The CPUs that threads take in turn. Empty if nothing is pinned.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cpus(Vec<usize>);

impl FromStr for Cpus {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let (first, last): (usize, usize) = (first.parse().ok()?, last.parse().ok()?);
            (first <= last && last < CpuSet::count()).then_some(first..=last)
        };
        let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
        let ranges = ranges.ok_or_else(|| {
            format!("use CPU numbers below {}, such as 2 or 0,4-7", CpuSet::count())
        })?;
        Ok(Self(ranges.into_iter().flatten().collect()))
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.iter().map(usize::to_string).collect::<Vec<_>>().join(","))
    }
}

impl Cpus {
    pub fn list(&self) -> &[usize] {
        &self.0
    }

    /// The same list, once this many threads have had their turn.
    pub fn after(&self, threads: usize) -> Self {
        Self(self.0.iter().cycle().skip(threads).take(self.0.len()).copied().collect())
    }

    /// Fails unless a thread can run on each of them.
    pub fn check(&self) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let try_all = || (0..self.0.len()).try_for_each(|turn| self.pin(turn));
        std::thread::scope(|scope| scope.spawn(try_all).join().expect("pinning does not panic"))
    }

    /// Pins the calling thread to the CPU whose turn this is.
    pub fn pin(&self, turn: usize) -> Result<()> {
        let Some(&cpu) = self.0.iter().cycle().nth(turn) else { return Ok(()) };
        let mut set = CpuSet::new();
        set.set(cpu).and_then(|()| sched_setaffinity(Pid::from_raw(0), &set)).map_err(|errno| {
            anyhow!(
                "cannot run on CPU {cpu} ({}): give --cpus only those that `taskset -cp $$` lists",
                io::Error::from(errno)
            )
        })
    }
}

/// The processor time of this whole process, from some moment on.
pub struct Meter {
    start: Instant,
    used: Duration,
}

impl Meter {
    pub fn start() -> Self {
        Self { start: Instant::now(), used: used() }
    }

    /// 100 is one core, kept busy.
    pub fn percent(&self) -> f64 {
        100.0 * used().saturating_sub(self.used).div_duration_f64(self.start.elapsed())
    }
}

fn used() -> Duration {
    ClockId::CLOCK_PROCESS_CPUTIME_ID.now().expect("Linux has this clock").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_threads_go_on_where_earlier_ones_stopped() {
        let cpus: Cpus = "7,0-2".parse().unwrap();
        assert_eq!([0, 1, 6].map(|n| cpus.after(n).to_string()), ["7,0,1,2", "0,1,2,7", "1,2,7,0"]);
        assert_eq!(Cpus::default().after(3), Cpus::default());
    }
}
