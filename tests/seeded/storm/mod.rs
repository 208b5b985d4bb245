//! Every operation mixed with every fault, in runs small enough to make a million of.
//!
//! A seed picks a profile, a few ranks with their settings, some dozens of calls, and up to four
//! faults among them. Everything must then end while the faults last. Next the faults are mended,
//! and a calm round must show no trace of them. Last, nothing may be left over.
//!
//! | Check | Rule |
//! |---|---|
//! | Delivery | A message arrives whole, once and in order. If it is lost, its send failed, one side was told that the other failed, or one side's process ended |
//! | Regions | Each byte and each atomic's value is accounted for, a notice or a flush that succeeds has its puts in place, and nothing changes after a revocation |
//! | Hangs | With the faults still in force, every request ends within 30 s of virtual time. Only a receive that a live peer could still match may wait |
//! | Blame | Each error needs a fault on that pair. A 100 ms outage, a stopped process or a stranger excuses none. Memory pressure, a failed queue pair or a revocation fails no message |
//! | Recovery | Once the faults are mended, every pair exchanges messages with no error |
//! | Leaks | No operation, timer, window or spare link is left at rest, and nothing at all after closing |
//!
//! A run of 4500 seeds or more must also have met each operation, fault and device call.
//! `SIM_SEED=321 cargo test --test seeded storm::every` tells one seed's story.

mod accesses;
mod blame;
mod buffers;
mod census;
mod faults;
mod ledger;
mod messages;
mod rails;
mod ranks;
mod raw;
mod regressions;
mod rounds;

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use libtest_mimic::{Failed, Trial};
use verbline_kit::{Profile, Simulation};

use self::accesses::Area;
use self::blame::Blame;
use self::census::Census;
use self::ledger::Ledger;
use self::messages::{Calls, Held};
use self::ranks::Rank;
use self::rounds::Pending;

/// The seeds of an ordinary run, which are enough for everything to happen.
const SEEDS: u64 = 4500;
const MOST_RANKS: usize = 5;
/// A run gives up after this many seeds have failed.
const MOST_FAILURES: usize = 20;

struct Storm<'a> {
    ranks: Vec<Rank>,
    pending: Vec<Pending>,
    held: Vec<Held>,
    areas: Vec<Area>,
    calls: Calls,
    ledger: Ledger,
    blame: Blame,
    /// The pairs between which nothing passes.
    cuts: Vec<(usize, usize)>,
    /// Harmless pauses so far. Too many would add up to a timeout.
    pauses: usize,
    has_key: bool,
    /// Whether every host has several adapters, and the rank and the adapter whose cable is cut.
    has_rails: bool,
    cut_rail: Option<(usize, usize)>,
    /// Whether the time for faults is over.
    mending: bool,
    census: &'a mut Census,
    random: Rng,
    sim: Simulation,
    traced: bool,
}

impl Storm<'_> {
    /// Tells the story of a seed that is replayed alone.
    fn trace(&self, what: std::fmt::Arguments<'_>) {
        if self.traced {
            eprintln!("{:>12.6?} {what}", self.sim.now());
        }
    }
}

/// Returns the virtual time at the end.
fn run(seed: u64, census: &mut Census, traced: bool) -> std::time::Duration {
    // One seed in nine has no profile, and then each host draws its own.
    let profile = Profile::ALL.get(seed as usize % (Profile::ALL.len() + 1)).copied();
    let mut random = Rng::with_seed(!seed);
    let mut storm = Storm {
        ranks: Vec::new(),
        pending: Vec::new(),
        held: Vec::new(),
        areas: Vec::new(),
        calls: Calls::default(),
        ledger: Ledger::default(),
        blame: Blame::default(),
        cuts: Vec::new(),
        pauses: 0,
        mending: false,
        has_key: random.u8(..4) == 0,
        has_rails: (seed / 9).is_multiple_of(4),
        cut_rail: None,
        census,
        random,
        sim: Simulation::new(seed),
        traced,
    };
    storm.start(profile);
    storm.rough_round();
    storm.mend();
    storm.calm_round();
    storm.finish();
    storm.sim.now()
}

fn run_seeds() -> Result<(), Failed> {
    let seeds: Vec<_> = Simulation::seeds(SEEDS).collect();
    let mut census = Census::default();
    let fails = |&seed: &u64| {
        catch_unwind(AssertUnwindSafe(|| run(seed, &mut census, seeds.len() == 1))).is_err()
    };
    let failed: Vec<_> = seeds.iter().copied().filter(fails).take(MOST_FAILURES).collect();
    if !failed.is_empty() {
        return Err(format!("these seeds failed: {failed:?}").into());
    }
    if std::env::args().any(|argument| argument == "--nocapture") {
        println!("{census}");
    }
    let missing = census.missing();
    if seeds.len() as u64 >= SEEDS && !missing.is_empty() {
        return Err(format!("these never happened: {missing:?}").into());
    }
    Ok(())
}

fn replay() -> Result<(), Failed> {
    for seed in 1..=90 {
        let (mut first, mut second) = Default::default();
        assert_eq!(run(seed, &mut first, false), run(seed, &mut second, false), "seed {seed}");
        assert!(first == second, "seed {seed}");
    }
    Ok(())
}

pub fn trials() -> impl Iterator<Item = Trial> {
    let kept = regressions::SEEDS.iter().map(|&(name, seeds)| {
        Trial::test(format!("sim::storm::regressions::{name}"), move || {
            seeds.iter().for_each(|&seed| _ = run(seed, &mut Census::default(), false));
            Ok(())
        })
    });
    [
        Trial::test("sim::storm::every_operation_meets_every_fault", run_seeds),
        Trial::test("sim::storm::a_seed_replays_its_run", replay),
        Trial::test("sim::storm::regressions::directed", || {
            Simulation::seeds(10)
                .for_each(regressions::a_link_is_not_probed_before_it_is_established);
            Ok(())
        }),
    ]
    .into_iter()
    .chain(kept)
}
