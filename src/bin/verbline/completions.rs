//! `verbline completions`: a script that teaches a shell the subcommands and flags.

use anyhow::Result;

use crate::flags::{self, Shell};
use crate::output;

pub fn print(shell: Shell) -> Result<()> {
    let generator = match shell {
        Shell::Bash => clap_complete::Shell::Bash,
        Shell::Zsh => clap_complete::Shell::Zsh,
        Shell::Fish => clap_complete::Shell::Fish,
    };
    // The generator panics if a write fails, so it is not given standard output.
    let mut script = Vec::new();
    clap_complete::generate(generator, &mut flags::grammar(), "verbline", &mut script);
    output::print(String::from_utf8(script)?.trim_end())
}
