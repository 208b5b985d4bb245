//! Rules that hold under `mpiexec`, `mpirun` and `srun`, through PMI-1 and through PMIx.

use libtest_mimic::{Completion, Trial};

use crate::run::{self, Outcome};

/// A launcher's command line, without the number of ranks.
struct Launcher(Vec<String>);

type Rule = (&'static str, fn(&Launcher));

const LEFT: &str = "rank 1 left before `Job::close` was done";

/// These hold whichever way the launcher is reached.
const RULES: &[Rule] = &[
    ("every_rank_reaches_every_rank", every_rank_reaches_every_rank),
    ("no_rank_passes_a_barrier_before_the_last_arrives", |launcher| {
        launcher
            .run(7, "barriers")
            .assert_printed((0..7).map(|rank| format!("rank {rank} passed")));
    }),
    ("a_rank_serves_the_others_in_a_barrier_and_in_closing", |launcher| {
        let lines = |rank| [1, 2].map(|id| format!("rank {rank} has answer {id}"));
        launcher.run(3, "served").assert_printed((1..3).flat_map(lines));
    }),
    ("a_panic_ends_the_job_and_is_seen", |launcher| {
        launcher.run(3, "panic").assert_failed("rank 1 gives up");
    }),
    ("an_error_ends_the_job_and_is_seen", |launcher| {
        launcher.run(3, "error").assert_failed("error: the job has no such rank");
    }),
    ("a_rank_that_does_not_close_fails_the_job", |launcher| {
        for how in ["exit", "forget", "linger"] {
            launcher.run(3, how).assert_failed(LEFT);
        }
    }),
];

/// These need the rank in the environment.
const RANK_RULES: &[Rule] = &[
    ("a_rank_that_cannot_open_its_endpoint_ends_the_job", |launcher| {
        launcher.run(3, "bad-setting").assert_failed("error: send_buffers cannot be `0`");
    }),
    ("only_the_first_call_of_the_rank_itself_joins", |launcher| {
        let refusal = verbline::LauncherError::AlreadyJoined.to_string();
        launcher.run(2, "children").assert_printed([refusal.clone(), refusal]);
    }),
];

const KILLED: &[Rule] = &[("a_killed_rank_ends_the_job", |launcher| {
    let Outcome { code, stdout, stderr } = launcher.run(3, "killed");
    assert!(code != Some(0) && (stdout + &stderr).contains("Killed"), "{code:?}: {stderr}");
})];

const REFUSED: &[Rule] = &[
    ("several_ranks_are_refused_with_the_cure", |launcher| {
        let outcome = launcher.run(2, "traffic");
        outcome.assert_failed("cannot speak to: use `mpirun`, `mpiexec`, `srun --mpi=pmix` or");
        assert_eq!(outcome.stdout, "");
    }),
    ("one_rank_is_a_job_of_one", |launcher| {
        launcher.run(1, "traffic").assert_printed(["rank 0 of 1: self".into()]);
    }),
];

impl Launcher {
    fn run(&self, ranks: u32, part: &str) -> Outcome {
        let ranks = ranks.to_string();
        let words: Vec<_> = self.0.iter().map(String::as_str).chain(["-n", &ranks]).collect();
        run::run(&mut run::command(&words, part))
    }
}

fn every_rank_reaches_every_rank(launcher: &Launcher) {
    for size in [1, 2, 16] {
        let line = |rank| {
            let paths: Vec<_> =
                (0..size).map(|to| if to == rank { "self" } else { "shm" }).collect();
            format!("rank {rank} of {size}: {}", paths.join(" "))
        };
        launcher.run(size, "traffic").assert_printed((0..size).map(line));
    }
}

pub fn trials() -> Vec<Trial> {
    let groups: [(&str, &str, &str, &[&[Rule]]); 7] = [
        ("mpiexec", "TEST_MPIEXEC", "-launcher fork", &[RULES, RANK_RULES, KILLED]),
        ("mpiexec::port", "TEST_MPIEXEC", "-launcher fork -pmi-port", &[RULES]),
        (
            "mpirun",
            "TEST_MPIRUN",
            "--allow-run-as-root --oversubscribe",
            &[RULES, RANK_RULES, KILLED],
        ),
        ("srun", "TEST_SRUN", "--overcommit --mpi=pmi2", &[RULES, RANK_RULES]),
        ("srun::pmix", "TEST_SRUN", "--overcommit --mpi=pmix", &[RULES, RANK_RULES]),
        // A killed rank cannot ask Slurm to end the job.
        ("srun", "TEST_SRUN", "--overcommit --mpi=pmi2 --kill-on-bad-exit", &[KILLED]),
        ("srun::no_pmi", "TEST_SRUN", "--overcommit --mpi=none", &[REFUSED]),
    ];
    let mut trials = Vec::new();
    for (group, variable, flags, rules) in groups {
        trials.extend(rules.concat().into_iter().map(|(name, rule)| {
            Trial::ignorable_test(format!("{group}::{name}"), move || {
                let Ok(program) = std::env::var(variable) else {
                    return Ok(Completion::ignored_with(format!("{variable} names no launcher")));
                };
                let flags = flags.split(' ').map(String::from);
                rule(&Launcher([program].into_iter().chain(flags).collect()));
                Ok(Completion::Completed)
            })
        }));
    }
    trials
}
