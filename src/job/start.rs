//! Telling from the environment how this process was started.

use std::os::fd::RawFd;
use std::str::FromStr;

use super::LauncherError;

/// How to reach the launcher.
#[derive(Debug, PartialEq, Eq)]
pub enum Start {
    /// Through a socket that the process has inherited.
    Descriptor { fd: RawFd, rank: u32, size: u32 },
    /// Through a TCP port, as under `mpiexec -pmi-port`. The launcher tells the rank and the size.
    Port { address: String, id: u32 },
}

const PMIX: &str = "a PMIx launcher";

/// Where other launchers put the job's size. The first that is set decides, since `mpirun` starts
/// its daemons with `srun`. `SLURM_NTASKS` is absent because a batch script has it too, and a
/// program that the script runs itself is alone.
const SIZES: [(&str, &str); 3] = [
    ("OMPI_COMM_WORLD_SIZE", "Open MPI's `mpirun`"),
    ("PMI_SIZE", "a launcher that sets PMI_SIZE and no PMI_FD"),
    ("SLURM_STEP_NUM_TASKS", "`srun` without `--mpi=pmi2`"),
];

impl Start {
    /// Gives `None` for a process that is alone. `variable` reads the environment.
    pub fn detect(
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, LauncherError> {
        let variable = |name: &str| variable(name).filter(|value| !value.is_empty());
        let number = |name| parse::<u32>(name, variable(name));
        if let fd @ Some(_) = variable("PMI_FD") {
            let (fd, rank, size) = (parse("PMI_FD", fd)?, number("PMI_RANK")?, number("PMI_SIZE")?);
            if rank >= size {
                let problem = format!("is {rank} in a job of {size}").into();
                return Err(LauncherError::Variable { name: "PMI_RANK", problem });
            }
            return Ok(Some(Self::Descriptor { fd, rank, size }));
        }
        if let Some(address) = variable("PMI_PORT") {
            return Ok(Some(Self::Port { address, id: number("PMI_ID")? }));
        }
        let size = SIZES.iter().find_map(|&(name, launcher)| Some((variable(name)?, launcher)));
        // PMIx puts the rank in the environment, and not the size.
        match (size, variable("PMIX_RANK").as_deref()) {
            (Some((size, launcher)), _) if size != "1" => Err(LauncherError::Unsupported(launcher)),
            (_, None) | (Some(_), Some("0")) => Ok(None),
            (_, Some(_)) => Err(LauncherError::Unsupported(PMIX)),
        }
    }
}

fn parse<T: FromStr>(name: &'static str, text: Option<String>) -> Result<T, LauncherError> {
    let refuse = |problem: String| LauncherError::Variable { name, problem: problem.into() };
    let text = text.ok_or_else(|| refuse("is not set".into()))?;
    text.parse().map_err(|_| refuse(format!("cannot be `{}`", text.escape_debug())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detect(environment: &str) -> Result<Option<Start>, LauncherError> {
        let variables = || environment.split(' ').filter_map(|word| word.split_once('='));
        Start::detect(|name| variables().find(|pair| pair.0 == name).map(|pair| pair.1.into()))
    }

    #[test]
    fn pmi_wins_over_the_allocation_that_it_runs_in() {
        assert_eq!(
            detect("SLURM_STEP_NUM_TASKS=2 PMI_FD=9 PMI_RANK=3 PMI_SIZE=4"),
            Ok(Some(Start::Descriptor { fd: 9, rank: 3, size: 4 }))
        );
        assert_eq!(
            detect("SLURM_STEP_NUM_TASKS=2 PMI_PORT=node:41827 PMI_ID=3"),
            Ok(Some(Start::Port { address: "node:41827".into(), id: 3 }))
        );
    }

    #[test]
    fn a_process_with_no_fellows_is_alone_under_any_launcher() {
        for environment in [
            "",
            "PMI_FD= PMI_PORT=",
            "SLURM_NTASKS=8",
            "SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0",
            "OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0 SLURM_STEP_NUM_TASKS=4",
        ] {
            assert_eq!(detect(environment), Ok(None), "{environment}");
        }
    }

    #[test]
    fn one_of_several_under_another_launcher_is_refused() {
        for (environment, launcher) in [
            ("OMPI_COMM_WORLD_SIZE=2 PMIX_RANK=0 SLURM_STEP_NUM_TASKS=1", "Open MPI's `mpirun`"),
            ("SLURM_STEP_NUM_TASKS=2", "`srun` without `--mpi=pmi2`"),
            ("PMI_SIZE=2 PMI_RANK=0", "a launcher that sets PMI_SIZE and no PMI_FD"),
            ("PMIX_RANK=0", PMIX),
            ("PMIX_RANK=1 SLURM_STEP_NUM_TASKS=1", PMIX),
        ] {
            assert_eq!(detect(environment), Err(LauncherError::Unsupported(launcher)));
        }
    }

    #[test]
    fn a_bad_variable_is_named() {
        for (environment, start) in [
            ("PMI_FD=x PMI_RANK=0 PMI_SIZE=1", "PMI_FD cannot be `x`:"),
            ("PMI_FD=9 PMI_SIZE=1", "PMI_RANK is not set:"),
            ("PMI_FD=9 PMI_RANK=0 PMI_SIZE=-1", "PMI_SIZE cannot be `-1`:"),
            ("PMI_FD=9 PMI_RANK=2 PMI_SIZE=2", "PMI_RANK is 2 in a job of 2:"),
            ("PMI_PORT=node:1", "PMI_ID is not set:"),
        ] {
            let error = detect(environment).expect_err(environment).to_string();
            assert!(error.starts_with(start), "{error}");
        }
    }
}
