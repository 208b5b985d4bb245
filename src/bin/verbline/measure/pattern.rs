//! The bytes that `--verify` sends. They depend on the run, the size, the direction, the message
//! and the offset, so stale, misplaced, repeated and reflected data all show.

use anyhow::{Result, bail};

use crate::plan::Side;

/// Odd, so that no two words of one message are equal.
const STEP: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Clone, Copy)]
pub struct Pattern(u64);

impl Pattern {
    pub fn new(seed: u64, size: usize, sender: Side) -> Self {
        Self(scramble(seed ^ ((size as u64) << 1) ^ u64::from(sender == Side::Server)))
    }

    fn words(self, message: u64) -> impl Iterator<Item = [u8; 8]> {
        let first = scramble(self.0 ^ message);
        (0..).map(move |index: u64| first.wrapping_add(index.wrapping_mul(STEP)).to_le_bytes())
    }

    pub fn fill(self, message: u64, buffer: &mut [u8]) {
        let mut words = self.words(message);
        let (whole, rest) = buffer.as_chunks_mut();
        whole.iter_mut().zip(&mut words).for_each(|(chunk, word)| *chunk = word);
        rest.iter_mut().zip(words.flatten()).for_each(|(byte, expected)| *byte = expected);
    }

    pub fn check(self, message: u64, buffer: &[u8]) -> Result<()> {
        let (whole, _) = buffer.as_chunks::<8>();
        let right = whole
            .iter()
            .zip(self.words(message))
            .take_while(|(chunk, word)| *chunk == word)
            .count();
        let expected = self.words(message).skip(right).flatten();
        match buffer
            .iter()
            .enumerate()
            .skip(8 * right)
            .zip(expected)
            .find(|((_, byte), expected)| *byte != expected)
        {
            None => Ok(()),
            Some(((offset, byte), expected)) => bail!(
                "verification failed: byte {offset} of message {message} ({} B) is {byte:#04x}, not {expected:#04x}; \
                 try each --protocol to find the path at fault, and check the adapters' error counters",
                buffer.len()
            ),
        }
    }
}

fn scramble(value: u64) -> u64 {
    fastrand::Rng::with_seed(value).u64(..)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(pattern: Pattern, message: u64, size: usize) -> Vec<u8> {
        let mut buffer = vec![0; size];
        pattern.fill(message, &mut buffer);
        buffer
    }

    #[test]
    fn a_wrong_byte_is_found_at_every_offset() {
        for size in 0..40 {
            let pattern = Pattern::new(7, size, Side::Client);
            let good = filled(pattern, 3, size);
            pattern.check(3, &good).unwrap();
            for offset in 0..size {
                let mut bad = good.clone();
                bad[offset] ^= 0x10;
                let error = pattern.check(3, &bad).unwrap_err().to_string();
                assert!(error.contains(&format!("byte {offset} of message 3 ")), "{error}");
            }
        }
    }

    #[test]
    fn the_bytes_of_another_message_direction_run_or_place_are_refused() {
        let pattern = Pattern::new(7, 8192, Side::Client);
        let mut swapped = filled(pattern, 3, 8192);
        swapped.rotate_left(4096);
        let other_direction = filled(Pattern::new(7, 8192, Side::Server), 3, 8192);
        let other_run = filled(Pattern::new(8, 8192, Side::Client), 3, 8192);
        for bad in [
            filled(pattern, 4, 8192),
            filled(pattern, 3 + 4096, 8192),
            other_direction,
            other_run,
            swapped,
        ] {
            assert!(pattern.check(3, &bad).is_err());
        }
    }
}
