//! Each harness on its samples, and on damaged copies of them from a fixed seed.

use std::panic::catch_unwind;

use super::{HARNESSES, Harness};

/// Bytes that parsers tend to mind.
const ODD: &[u8] = b"\0\x01\x7f\x80\xff\n\t =,:/@%-+.09e";

fn damage(input: &mut Vec<u8>, other: &[u8], random: &mut fastrand::Rng) {
    // The first bytes often decide how the rest is read.
    let reach = if random.u8(..8) == 0 { input.len().min(1) } else { input.len() };
    let at = random.usize(..=reach);
    let run = at..input.len().min(at + (1 << random.usize(..4)));
    let odd = ODD[random.usize(..ODD.len())];
    match (random.u8(..10), input.get_mut(at)) {
        (0 | 1, Some(byte)) => *byte ^= 1 << random.u8(..8),
        (2, Some(byte)) => *byte = byte.wrapping_add_signed(random.i8(-2..=2)),
        (3, Some(byte)) => *byte = random.u8(..),
        (4 | 5, _) => input[run].fill(odd),
        (6, _) => drop(input.drain(run)),
        (7, _) => input.truncate(at),
        (8, _) => drop(input.splice(at.., other[random.usize(..=other.len())..].iter().copied())),
        _ => input.insert(at, odd),
    }
}

fn check(&Harness { name, run, samples }: &Harness, cases: usize) {
    let run = |input: &[u8]| {
        catch_unwind(|| run(input))
            .unwrap_or_else(|_| panic!("{name} fails on b\"{}\"", input.escape_ascii()))
    };
    let (samples, mut random) = (samples(), fastrand::Rng::with_seed(1));
    for sample in &samples {
        assert!(run(sample), "{name} refuses its sample b\"{}\"", sample.escape_ascii());
    }
    let taken = (0..cases).filter(|case| {
        let mut input = samples[case % samples.len()].clone();
        for _ in 0..random.usize(1..4) {
            damage(&mut input, &samples[random.usize(..samples.len())], &mut random);
        }
        run(&input)
    });
    let taken = taken.count();
    assert!(0 < taken && taken < cases, "{name} took {taken} of {cases} damaged inputs");
}

macro_rules! tests {
    ($($name:ident: $cases:literal,)*) => {
        $(#[test]
        fn $name() {
            let name = stringify!($name).replace('_', "-");
            check(HARNESSES.iter().find(|harness| harness.name == name).unwrap(), $cases);
        })*

        #[test]
        fn every_harness_is_run() {
            assert_eq!([$($cases),*].len(), HARNESSES.len());
        }
    };
}

tests! {
    address_bytes: 10_000,
    address_text: 10_000,
    region_key: 10_000,
    private_data: 5000,
    frame: 20_000,
    settings: 1000,
    key_file: 5000,
    pmi: 2000,
    launcher: 5000,
    shm: 600,
    live_handshake: 2000,
    live_frames: 5000,
}
