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
    /// Through the PMIx library, which reads the environment itself.
    Pmix,
}

/// Where other launchers put the job's size. The first that is set decides, since `mpirun` starts
/// its daemons with `srun`. `SLURM_NTASKS` is absent because a batch script has it too, and a
/// program that the script runs itself is alone.
const SIZES: [(&str, &str); 3] = [
    ("OMPI_COMM_WORLD_SIZE", "an `mpirun` that offers no PMIx"),
    ("PMI_SIZE", "a launcher that sets PMI_SIZE and no PMI_FD"),
    ("SLURM_STEP_NUM_TASKS", "`srun` with no PMI plugin"),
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
        if variable("PMIX_RANK").is_some() {
            // A job of one needs no library. Slurm's count is the job's only if Slurm named the job.
            let by_slurm =
                variable("PMIX_NAMESPACE").is_some_and(|name| name.starts_with("slurm."));
            let size =
                variable(if by_slurm { "SLURM_STEP_NUM_TASKS" } else { "OMPI_COMM_WORLD_SIZE" });
            return Ok(size.is_none_or(|size| size != "1").then_some(Self::Pmix));
        }
        match SIZES.iter().find_map(|&(name, launcher)| Some((variable(name)?, launcher))) {
            Some((size, launcher)) if size != "1" => Err(LauncherError::Unsupported(launcher)),
            _ => Ok(None),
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
            "SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.7.0",
            "OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0 SLURM_STEP_NUM_TASKS=4",
        ] {
            assert_eq!(detect(environment), Ok(None), "{environment}");
        }
    }

    #[test]
    fn pmix_is_asked_unless_its_own_launcher_says_that_the_job_is_of_one() {
        for environment in [
            "PMIX_RANK=0",
            "PMIX_RANK=0 OMPI_COMM_WORLD_SIZE=2 SLURM_STEP_NUM_TASKS=1",
            "PMIX_RANK=0 PMIX_NAMESPACE=prterun-node-7@1 SLURM_STEP_NUM_TASKS=1",
            "PMIX_RANK=1 PMIX_NAMESPACE=slurm.pmix.7.0 SLURM_STEP_NUM_TASKS=2",
        ] {
            assert_eq!(detect(environment), Ok(Some(Start::Pmix)), "{environment}");
        }
    }

    #[test]
    fn one_of_several_under_another_launcher_is_refused() {
        for (environment, launcher) in [
            ("OMPI_COMM_WORLD_SIZE=2 SLURM_STEP_NUM_TASKS=1", "an `mpirun` that offers no PMIx"),
            ("SLURM_STEP_NUM_TASKS=2", "`srun` with no PMI plugin"),
            ("PMI_SIZE=2 PMI_RANK=0", "a launcher that sets PMI_SIZE and no PMI_FD"),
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
