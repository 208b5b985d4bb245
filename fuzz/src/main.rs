//! Runs the harness that `FUZZ_TARGET` names, or lists them all if it names none.
//!
//! With the feature `engine` this is a libFuzzer program, which `scripts/soak fuzz` builds and runs.
//! It first writes the harness's samples into the directory `FUZZ_SAMPLES`. Without the feature it
//! replays the files that it is given.
//!
//! `FUZZ_TARGET=live-frames cargo run -p verbline-fuzz FILE` replays a crash.

#![cfg_attr(feature = "engine", no_main)]

use std::sync::LazyLock;
use std::{env, fs, process};

use verbline_kit::fuzzing::{HARNESSES, Harness};

static HARNESS: LazyLock<&Harness> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    let Some(harness) = HARNESSES.iter().find(|harness| harness.name == name) else {
        let names = HARNESSES.iter().map(|harness| harness.name).collect::<Vec<_>>().join(" ");
        if name.is_empty() {
            println!("{names}");
            process::exit(0);
        }
        fail(format!("no harness is named `{name}`: set FUZZ_TARGET to one of {names}"));
    };
    if let Some(directory) = env::var_os("FUZZ_SAMPLES").map(std::path::PathBuf::from) {
        let write =
            |(number, sample)| fs::write(directory.join(format!("sample-{number}")), sample);
        fs::create_dir_all(&directory)
            .and_then(|()| (harness.samples)().into_iter().enumerate().try_for_each(write))
            .unwrap_or_else(|error| fail(format!("cannot write to {directory:?}: {error}")));
    }
    harness
});

fn fail(why: String) -> ! {
    eprintln!("{why}");
    process::exit(2)
}

#[cfg(feature = "engine")]
libfuzzer_sys::fuzz_target!(init: LazyLock::force(&HARNESS), |input: &[u8]| {
    (HARNESS.run)(input);
});

#[cfg(not(feature = "engine"))]
fn main() {
    let run = HARNESS.run;
    for path in env::args_os().skip(1) {
        let input =
            fs::read(&path).unwrap_or_else(|error| fail(format!("cannot read {path:?}: {error}")));
        println!("{path:?}: {}", if run(&input) { "taken" } else { "refused" });
    }
}
