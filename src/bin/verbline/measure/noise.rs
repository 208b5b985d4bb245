//! How much a rate varies within one row, from the clock reads that a run makes anyway.

use std::time::Duration;

use crate::statistics;

/// A run is cut into this many slices, or up to twice as many.
const SLICES: usize = 8;

/// Marks of a run's progress, which thin out as it gets longer.
pub struct Marks {
    marks: Vec<(u64, Duration)>,
    /// One offer in this many is kept.
    stride: u64,
    offers: u64,
}

impl Marks {
    pub fn new() -> Self {
        Self { marks: Vec::with_capacity(2 * SLICES + 1), stride: 1, offers: 0 }
    }

    /// Notes that `count` messages had been sent at `elapsed`.
    pub fn offer(&mut self, count: u64, elapsed: Duration) {
        if self.offers & (self.stride - 1) == 0 {
            self.marks.push((count, elapsed));
            if self.marks.len() > 2 * SLICES {
                let mut keep = false;
                self.marks.retain(|_| {
                    keep = !keep;
                    keep
                });
                self.stride *= 2;
            }
        }
        self.offers += 1;
    }

    /// `None` if the run was too short to tell.
    pub fn noise_percent(&self) -> Option<f64> {
        let rate = |pair: &[(u64, Duration)]| {
            (pair[1].0 - pair[0].0) as f64 / (pair[1].1 - pair[0].1).as_secs_f64()
        };
        let rates: Vec<_> =
            self.marks.windows(2).map(rate).filter(|rate| rate.is_finite()).collect();
        statistics::noise_percent(&rates).filter(|_| rates.len() >= SLICES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn noise(steps: u64, micros: impl Fn(u64) -> u64) -> Option<f64> {
        let (mut marks, mut elapsed) = (Marks::new(), Duration::ZERO);
        for step in 0..=steps {
            marks.offer(256 * step, elapsed);
            elapsed += Duration::from_micros(micros(step));
        }
        marks.noise_percent()
    }

    #[test]
    fn a_rate_that_shifts_is_noisy_and_one_that_only_flickers_is_not() {
        assert_eq!(noise(7, |_| 10), None);
        assert!(noise(1 << 16, |step| 10 + step % 2 * 20).unwrap() < 1e-6);
        let shifting = noise(1 << 16, |step| if step < 1 << 15 { 10 } else { 30 }).unwrap();
        assert!((shifting - 74.13).abs() < 0.01, "{shifting}");
    }
}
