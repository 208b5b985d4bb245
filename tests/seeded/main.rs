//! Random traffic on the simulator, checked against a model. Each test runs a range of seeds.

#[path = "../support/pattern.rs"]
mod pattern;

mod cluster;
mod faults;
mod one_sided;
mod storm;
mod traffic;

use libtest_mimic::{Arguments, Trial};
use verbline_kit::{Profile, Simulation};

use self::cluster::{Cluster, Supplies};

type Run = fn(Option<Profile>, u64);

/// Each run's name, and how many seeds it gets on each profile.
const RUNS: &[(&str, u64, Run)] = &[
    ("two_peers", 40, |p, seed| traffic::mixed(Cluster::new(p, seed, 2, Supplies::Usual), 200)),
    ("two_peers_short_of_everything", 40, |p, seed| {
        traffic::mixed(Cluster::new(p, seed, 2, Supplies::Scarce), 200);
    }),
    ("a_few_peers_short_of_everything", 20, |p, seed| {
        traffic::mixed(Cluster::new(p, seed, 3 + seed as usize % 10, Supplies::Scarce), 400);
    }),
    ("sixty_four_peers", 1, |p, seed| {
        traffic::mixed(Cluster::new(p, seed, 64, Supplies::Usual), 3000)
    }),
    ("every_pair_of_a_few_head_to_head", 30, |p, seed| {
        traffic::head_to_head(Cluster::new(p, seed, 2 + seed as usize % 7, Supplies::Scarce));
    }),
    ("every_pair_of_sixty_four_head_to_head", 1, |p, seed| {
        traffic::head_to_head(Cluster::new(p, seed, 64, Supplies::Usual));
    }),
    ("one_sided_and_active", 10, |p, seed| {
        one_sided::mixed(Cluster::new(p, seed, 2 + seed as usize % 3, Supplies::Usual), 300);
    }),
    ("one_sided_and_active_short_of_everything", 30, |p, seed| {
        one_sided::mixed(Cluster::new(p, seed, 2 + seed as usize % 4, Supplies::Scarce), 300);
    }),
    ("one_sided_faults_harm_only_their_victim", 60, |p, seed| {
        let supplies = if seed.is_multiple_of(4) { Supplies::Usual } else { Supplies::Scarce };
        one_sided::survive_a_fault(Cluster::new(p, seed, 3, supplies));
    }),
    ("faults_harm_only_their_victim", 60, faults::strike_one_of_four),
    ("any_device_call_may_fail", 1, faults::fail_each_call),
    ("a_seed_replays_its_run", 2, |p, seed| {
        let run = || traffic::trace(Cluster::new(p, seed, 5, Supplies::Scarce), 300);
        assert_eq!(run(), run());
    }),
];

fn main() -> std::process::ExitCode {
    // Without a profile, each host draws its own.
    let profiles = Profile::ALL.into_iter().map(Some).chain([None]);
    let trials = profiles.flat_map(|profile| {
        RUNS.iter().map(move |&(name, seeds, run)| {
            Trial::test(
                format!("sim::{}::{name}", profile.map_or("mixed", Profile::name)),
                move || {
                    Simulation::seeds(seeds).for_each(|seed| run(profile, seed));
                    Ok(())
                },
            )
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.chain(storm::trials()).collect()).exit_code()
}
