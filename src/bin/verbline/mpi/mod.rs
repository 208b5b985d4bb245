//! `verbline exec` and `verbline env`: put an unchanged MPI program on the PML or the provider.
//! `docs/mpi.md` is their manual.

mod arguments;
mod examine;
mod library;
mod pml;
mod provider;
mod trial;
mod variables;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{self, ExitCode};

use anyhow::{Result, ensure};

pub use self::examine::{Part, examine};
use self::variables::Variable;
use crate::flags::Mpi;
use crate::output::{OUTPUT_CLOSED, say};

const SLOWER_PATH: &str = "the slower path through the libfabric provider";
const NO_FALLBACK: &str = "Open MPI 4 needs the PML";

/// What a shell reports for a command that it cannot run, and for one that it cannot find.
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

pub fn run(command: &Mpi) -> ExitCode {
    let outcome = match command {
        Mpi::Exec { command } => prepare(command).map(|variables| exec(command, variables)),
        Mpi::Env { command } if command.is_empty() => print(prepare(&["mpiexec".into()])),
        Mpi::Env { command } => print(prepare(command)),
    };
    outcome.unwrap_or_else(|error| {
        say(format_args!("error: {error:#}"));
        ExitCode::FAILURE
    })
}

/// The variables for `command`, unless it is known to miss the provider even with them.
fn prepare(command: &[OsString]) -> Result<Vec<Variable>> {
    let provider = provider::find()?;
    arguments::check(command, &provider)?;
    let (mpi, pml) = (library::check(command)?, pml::find());
    if let (Some(open_mpi), Err(missing)) = (&mpi.open_mpi, &pml) {
        ensure!(pml::has_fallback(open_mpi), "{NO_FALLBACK}, but {missing}");
        say(format_args!("warning: this job takes {SLOWER_PATH}, since {missing}"));
    }
    let component_path = pml.ok().as_deref().map(pml::search_path).transpose()?;
    let variables =
        variables::choose(provider::search_path(&provider)?, component_path, mpi.is_known);
    if let overruled @ [_, ..] = &variables::overruled(&variables)[..] {
        say(format_args!(
            "warning: overruling {}, or the ranks could miss Verbline: unset to silence this",
            overruled.join(" and ")
        ));
    }
    Ok(variables)
}

/// Becomes the command, so its exit status and its signals need no relay. Returns only on failure.
fn exec(command: &[OsString], variables: Vec<Variable>) -> ExitCode {
    let error = process::Command::new(&command[0]).args(&command[1..]).envs(variables).exec();
    let name = command[0].display();
    if error.kind() == io::ErrorKind::NotFound {
        say(format_args!("error: `{name}` was not found: give its path, or add it to PATH"));
        return NOT_FOUND.into();
    }
    say(format_args!("error: `{name}` cannot be run: {error}"));
    CANNOT_RUN.into()
}

fn print(variables: Result<Vec<Variable>>) -> Result<ExitCode> {
    // `eval "$(...)"` drops our exit status, and succeeds on empty text.
    let mut script = b"false\n".to_vec();
    if let Ok(variables) = &variables {
        let export = |(name, value): &Variable| {
            [b"export ", name.as_bytes(), b"=", &quote(value), b";\n"].concat()
        };
        script = variables.iter().flat_map(export).collect();
    }
    let written = io::stdout().write_all(&script);
    variables?;
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(OUTPUT_CLOSED.into()),
        written => Ok(written.map(|()| ExitCode::SUCCESS)?),
    }
}

/// One word of a POSIX shell that stands for exactly these bytes.
fn quote(value: &OsStr) -> Vec<u8> {
    let pieces: Vec<_> = value.as_bytes().split(|&byte| byte == b'\'').collect();
    [b"'", &pieces.join(&b"'\\''"[..])[..], b"'"].concat()
}
