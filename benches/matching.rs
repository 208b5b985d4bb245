//! The cost of a message while many receives, or many unexpected messages, wait with distinct tags.
//!
//! An endpoint sends to itself, so no device takes part. Each message picks its tag at random.

use std::time::Instant;

use verbline::{Endpoint, Request};
use verbline_kit::{Profile, Simulation};

const WAITING: [usize; 5] = [10, 100, 1000, 10_000, 100_000];
const MESSAGES: usize = 200_000;
const ROUNDS: usize = 7;

/// Nanoseconds for each message while `waiting` receives are posted.
fn with_posted(endpoint: &Endpoint, waiting: usize) -> verbline::Result<f64> {
    let post = |tag: usize| endpoint.irecv(tag as u64, Vec::<u8>::new());
    let mut receives: Vec<Request<Vec<u8>>> = (0..waiting).map(post).collect();
    let this = endpoint.this();
    time(waiting, |tag| {
        endpoint.send(this, tag as u64, &[])?;
        std::mem::replace(&mut receives[tag], post(tag)).wait().0.map(drop)
    })
}

/// Nanoseconds for each message while `waiting` messages are unexpected.
fn with_unexpected(endpoint: &Endpoint, waiting: usize) -> verbline::Result<f64> {
    let this = endpoint.this();
    (0..waiting).try_for_each(|tag| endpoint.send(this, tag as u64, &[]))?;
    time(waiting, |tag| {
        endpoint.recv(tag as u64, &mut [])?;
        endpoint.send(this, tag as u64, &[])
    })
}

fn time(
    tags: usize,
    mut exchange: impl FnMut(usize) -> verbline::Result<()>,
) -> verbline::Result<f64> {
    let mut random = fastrand::Rng::with_seed(1);
    // The first search builds the index.
    exchange(tags - 1)?;
    let start = Instant::now();
    (0..MESSAGES).try_for_each(|_| exchange(random.usize(..tags)))?;
    Ok(start.elapsed().as_nanos() as f64 / MESSAGES as f64)
}

fn main() -> verbline::Result<()> {
    let mut samples: [[Vec<f64>; 2]; WAITING.len()] = Default::default();
    for _ in 0..ROUNDS {
        for (waiting, samples) in WAITING.into_iter().zip(&mut samples) {
            for (measure, samples) in [with_posted, with_unexpected].into_iter().zip(samples) {
                let simulation = Simulation::new(1);
                samples
                    .push(measure(&simulation.open(Profile::Mlx5, Endpoint::builder())?, waiting)?);
            }
        }
    }
    println!("{:>8} {:>12} {:>16}", "waiting", "posted (ns)", "unexpected (ns)");
    for (waiting, samples) in WAITING.into_iter().zip(samples) {
        let [posted, unexpected] = samples
            .map(|mut samples| *samples.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1);
        println!("{waiting:>8} {posted:>12.0} {unexpected:>16.0}");
    }
    Ok(())
}
