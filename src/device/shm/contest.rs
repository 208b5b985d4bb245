//! Which way a link's messages of each size come quicker: by one copy, or piped.
//!
//! That depends on the processors, on what a system call costs, and on whether the sender polls.
//! So both ways are timed now and then.

use std::hint;
use std::time::{Duration, Instant};

/// How long a receiver looks at an empty pipe before it reads by itself: about two system calls.
const PATIENCE: Duration = Duration::from_micros(4);
/// Reads that are timed in a row, for each way. The first finds the caches as the other way left them.
const TRIALS: usize = 4;
/// A contest starts at the first read, at each power of two from here, and then once in a period.
const FIRST_PERIOD: usize = 32;
const PERIOD: usize = 512;
/// Each power of two from here has a contest of its own.
const SHORTEST: usize = 4096;
const SIZES: usize = 8;

#[derive(Default)]
pub(super) struct Contests([Contest; SIZES]);

#[derive(Default)]
struct Contest {
    reads: u16,
    /// Nanoseconds for a KiB: the single copy's trials, and then the pipe's.
    costs: [[u16; TRIALS]; 2],
    pipe_wins: bool,
}

/// How one read goes.
pub(super) struct Way {
    pub is_piped: bool,
    size: usize,
    /// When it began, if it is a trial.
    start: Option<Instant>,
}

impl Contests {
    pub fn choose(&self, len: usize) -> Way {
        let size = ((len / SHORTEST).max(1).ilog2() as usize).min(SIZES - 1);
        let contest = &self.0[size];
        Way { is_piped: contest.is_piped(), size, start: contest.trial().map(|_| Instant::now()) }
    }

    /// The read has `moved` so many bytes since it was chosen.
    pub fn record(&mut self, Way { size, start, .. }: Way, moved: usize) {
        let nanoseconds = start.map_or(0, |start| start.elapsed().as_nanos() as usize);
        if moved > 0 {
            self.0[size].record(nanoseconds / moved.max(SHORTEST).div_ceil(1024));
        }
    }
}

impl Contest {
    /// Which trial the next read is, if any.
    fn trial(&self) -> Option<usize> {
        let reads = usize::from(self.reads);
        let began = if reads < FIRST_PERIOD { 0 } else { 1 << reads.ilog2() };
        Some(reads - began).filter(|&trial| trial < 2 * TRIALS)
    }

    fn is_piped(&self) -> bool {
        self.trial().map_or(self.pipe_wins, |trial| trial >= TRIALS)
    }

    fn record(&mut self, cost: usize) {
        if let Some(trial) = self.trial() {
            self.costs.as_flattened_mut()[trial] = cost.try_into().unwrap_or(u16::MAX);
            // The second best is neither a stroke of luck nor an interrupt.
            let [single, piped] = self.costs.map(|mut costs| *costs.select_nth_unstable(1).1);
            self.pipe_wins = piped < single;
        }
        self.reads += 1;
        if usize::from(self.reads) == 2 * PERIOD {
            self.reads /= 2;
        }
    }
}

/// Spins until `has_come` says so, or else until patience runs out, and says which.
pub(super) fn comes_soon(mut has_come: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !has_come() {
        if start.elapsed() > PATIENCE {
            return false;
        }
        hint::spin_loop();
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of the next `reads` are piped, if `cost` gives each one's from its number and its way.
    fn piped(contest: &mut Contest, reads: usize, cost: impl Fn(usize, bool) -> usize) -> usize {
        let read = |&number: &usize| {
            let is_piped = contest.is_piped();
            contest.record(cost(number, is_piped));
            is_piped
        };
        (0..reads).filter(read).count()
    }

    #[test]
    fn the_slower_way_gets_only_its_trials_and_a_change_is_followed() {
        let mut contest = Contest::default();
        let (quick, slow) = ([100, 40], [100, 300]);
        let mut run = |costs: [_; 2]| piped(&mut contest, PERIOD, |_, it| costs[usize::from(it)]);
        assert_eq!(run(quick), PERIOD - 5 * TRIALS);
        for _ in 0..200 {
            assert_eq!([run(slow), run(quick)], [TRIALS, PERIOD - TRIALS]);
        }
    }

    #[test]
    fn a_cold_start_an_interrupt_or_a_stroke_of_luck_decides_nothing() {
        for (pipe, wins) in [([900, 40, 1 << 20, 40], true), ([300, 300, 40, 300], false)] {
            let mut contest = Contest::default();
            piped(&mut contest, 2 * TRIALS, |read, it| if it { pipe[read - TRIALS] } else { 100 });
            assert_eq!(contest.is_piped(), wins);
        }
    }

    #[test]
    fn each_size_has_its_own_contest() {
        let mut contests = Contests::default();
        for _ in 0..TRIALS {
            contests.record(contests.choose(20_000), 20_000);
        }
        let ways = [0, 16_383, 16_384, 32_767, 32_768, usize::MAX].map(|len| contests.choose(len));
        assert_eq!(ways.map(|way| way.is_piped), [false, false, true, true, false, false]);
    }
}
