//! Finds the launcher's flags that would take the ranks off the provider. A flag outranks a
//! variable, so these cannot be overruled.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, bail};

use super::variables::{self, PROVIDER_PATH};

pub fn check(command: &[OsString], provider: &Path) -> Result<()> {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
    let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
    let conflicts = |name: &str, value: &str| match name {
        PROVIDER_PATH => !std::env::split_paths(value).any(|directory| directory == provider),
        _ => variables::conflicts(name, value),
    };
    let is_slurm = |program: &str| matches!(program.rsplit('/').next(), Some("srun" | "sbatch"));
    for start in 0..words.len() {
        let word = words[start];
        let flag = word.strip_prefix("--").or(word.strip_prefix('-')).unwrap_or_default();
        let (flag, attached) = flag.split_once('=').map_or((flag, None), |(f, v)| (f, Some(v)));
        let len = match (flag, &words[start + 1..]) {
            // This asks for the path through the provider.
            ("mca" | "gmca" | "omca" | "gomca", ["pml", "ob1", ..]) => continue,
            ("mca" | "gmca" | "omca" | "gomca", [name, value, ..])
                if conflicts(&format!("OMPI_MCA_{name}"), value) =>
            {
                3
            }
            ("env" | "genv", [name, value, ..]) if conflicts(name, value) => 3,
            ("envnone" | "genvnone" | "envlist" | "genvlist", _) => bail!(withholds(word)),
            ("export", rest) if words[..start].iter().any(|word| is_slurm(word)) => {
                let list = attached.or(rest.first().copied()).unwrap_or_default();
                if !list.split(',').any(|item| item.eq_ignore_ascii_case("all")) {
                    bail!(withholds(&format!("--export={list}")));
                }
                let mut assignments = list.split(',').filter_map(|item| item.split_once('='));
                if !assignments.any(|(name, value)| conflicts(name, value)) {
                    continue;
                }
                2 - usize::from(attached.is_some())
            }
            _ if word.split_once('=').is_some_and(|(name, value)| conflicts(name, value)) => 1,
            _ => continue,
        };
        let culprit = words[start..start + len].join(" ");
        bail!("`{culprit}` would take the ranks off Verbline: remove it from the command");
    }
    Ok(())
}

fn withholds(flag: &str) -> String {
    format!(
        "`{flag}` keeps the variables that choose Verbline from the ranks: remove it from the command"
    )
}
