//! One request for 1,024 scattered pages of 32 KiB, beside one for as many contiguous bytes.
//!
//! Both sides' pages are shuffled. Each put ends once it has reached the owner, which polls on a
//! thread of its own. `VERBLINE_TRANSPORT` picks the transport.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use verbline::{Endpoint, Paged, Peer, Permission, Registered, RemoteKey, Result};

const PAGE: usize = 32 << 10;
const PAGES: usize = 1024;
const ROUNDS: usize = 9;

/// No two neighbours stay together, for an odd `step` above 1.
fn shuffled(step: usize) -> Vec<usize> {
    (0..PAGES).map(|index| index * step % PAGES).collect()
}

fn median(mut samples: Vec<f64>) -> f64 {
    *samples.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1
}

fn measure(user: &Endpoint, owner: Peer, key: &RemoteKey) -> Result<()> {
    let mut buffer = Registered::new(vec![1; PAGES * PAGE]);
    user.register(&mut buffer)?;
    let (theirs, whole) = (shuffled(389), key.at(0).delivered());
    println!(
        "{:>4} {:>19} {:>14} {:>6} {:>19}",
        "", "contiguous (MiB/s)", "pages (MiB/s)", "ratio", "pages per doorbell"
    );
    for name in ["put", "get"] {
        let mut samples: [Vec<f64>; 4] = Default::default();
        // The first round connects.
        for round in 0..=ROUNDS {
            let (mut rates, mut doorbells) = ([0.0; 2], 0);
            for is_listed in [round % 2 == 0, round % 2 != 0] {
                let (target, pages) = match is_listed {
                    true => (whole.pages(PAGE, &theirs), Paged::new(buffer, PAGE, shuffled(677))),
                    false => (whole, Paged::new(buffer, PAGES * PAGE, [0])),
                };
                let (before, start) = (user.counters().doorbells, Instant::now());
                let (outcome, pages) = match name {
                    "put" => user.iput(owner, target, pages).wait(),
                    _ => user.iget(owner, target, pages).wait(),
                };
                rates[usize::from(is_listed)] =
                    (outcome?.len >> 20) as f64 / start.elapsed().as_secs_f64();
                doorbells += u64::from(is_listed) * (user.counters().doorbells - before);
                buffer = pages.into_inner();
            }
            let figures =
                [rates[0], rates[1], rates[1] / rates[0], PAGES as f64 / doorbells as f64];
            samples
                .iter_mut()
                .zip(figures)
                .filter(|_| round > 0)
                .for_each(|(all, one)| all.push(one));
        }
        let [contiguous, listed, ratio, shared] = samples.map(median);
        let shared = if shared.is_finite() { format!("{shared:.1}") } else { "none rung".into() };
        println!("{name:>4} {contiguous:>19.1} {listed:>14.1} {ratio:>6.2} {shared:>19}");
    }
    Ok(())
}

fn main() -> Result<()> {
    let (user, owner) = (Endpoint::open()?, Endpoint::open()?);
    let (region, is_done) =
        (owner.expose(PAGES * PAGE, Permission::ReadWrite)?, AtomicBool::new(false));
    let peer = user.add_peer(&owner.address())?;
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                owner.run_handlers(Some(Duration::from_millis(100)));
            }
        });
        let outcome = measure(&user, peer, &region.key());
        is_done.store(true, Relaxed);
        outcome
    })
}
