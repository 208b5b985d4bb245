//! `Job` under real launchers, and under a scripted one that misbehaves.
//!
//! The program is its own rank: `launchers --rank PART` plays a part from `parts.rs`. The variables
//! `TEST_MPIEXEC`, `TEST_MPIRUN` and `TEST_SRUN` name the launchers, and `ci/launchers` sets them.

#[path = "../support/pattern.rs"]
mod pattern;

mod parts;
mod real;
mod run;
mod scripted;

use std::process::ExitCode;

use libtest_mimic::Arguments;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().collect();
    if let [_, flag, part] = &arguments[..]
        && flag == "--rank"
    {
        // As in any program, the error is printed after the job has been dropped.
        let outcome = parts::play(part).inspect_err(|error| eprintln!("error: {error}"));
        return outcome.map_or(ExitCode::from(run::FAILED), |()| ExitCode::SUCCESS);
    }
    let trials = scripted::trials().into_iter().chain(real::trials());
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}
