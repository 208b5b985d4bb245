//! `verbline matrix`: every link of a job that a launcher started. Rank 0 alone prints.

mod leader;
mod orders;
mod report;
mod survey;
mod traffic;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use verbline::Job;

use self::orders::{Order, obey, tell};
use self::survey::Survey;
use crate::flags::{Matrix, Output};
use crate::{output, sysfs};

pub fn run(command: &Matrix) -> Result<()> {
    let job = match join(command) {
        Ok(job) => job,
        Err(error) => {
            // Every rank may be here, and one document is enough.
            if command.output.json && std::env::var("PMI_RANK").ok().is_none_or(|rank| rank == "0")
            {
                print_json(&Survey::default(), command, Some(&error))?;
            }
            return Err(error);
        }
    };
    let host = sysfs::read("/proc/sys/kernel/hostname").unwrap_or_default();
    tell(&job, 0, &host)?;
    if job.rank() > 0 {
        obey(&job).with_context(|| format!("rank {} on {host}", job.rank()))?;
        return Ok(job.close()?);
    }
    let (survey, outcome) = leader::lead(&job, command);
    if let Err(error) = outcome {
        if command.output.json {
            print_json(&survey, command, Some(&error))?;
        }
        return Err(error);
    }
    let failed = survey.links.iter().filter(|path| path.error.is_some()).count();
    let failure = (failed > 0).then(|| {
        anyhow!(
            "{failed} of {} links failed: try `verbline doctor HOST` between their hosts",
            survey.links.len()
        )
    });
    let published = publish(&survey, command, failure.as_ref());
    (1..job.size()).try_for_each(|rank| tell(&job, rank, &Order::Leave))?;
    let closed = job.close();
    published.and(failure.map_or(Ok(()), Err)).and(closed.map_err(Into::into))
}

fn join(command: &Matrix) -> Result<Job> {
    let job = Job::join_with(command.fabric.builder()?)?;
    ensure!(
        job.size() > 1,
        "a matrix needs two ranks or more: start it with `mpiexec -n 4 verbline matrix` or `srun --mpi=pmi2 verbline matrix`"
    );
    Ok(job)
}

fn publish(survey: &Survey, command: &Matrix, error: Option<&anyhow::Error>) -> Result<()> {
    match &command.output {
        Output { json: true, .. } => print_json(survey, command, error),
        Output { csv: true, .. } => output::print(&report::csv(survey, command)),
        _ => output::print(&report::table(survey, command)),
    }?;
    let Some(path) = &command.output.plot else { return Ok(()) };
    output::write_file(path, &report::picture(survey, command))
}

fn print_json(survey: &Survey, command: &Matrix, error: Option<&anyhow::Error>) -> Result<()> {
    #[derive(Serialize)]
    struct Body<'a> {
        test: &'static str,
        label: Option<&'a str>,
        size: usize,
        threshold_percent: f64,
        #[serde(flatten)]
        survey: &'a Survey,
    }
    let (label, threshold_percent) = (command.output.label.as_deref(), command.threshold);
    output::print_json(
        Body { test: "matrix", label, size: command.size, threshold_percent, survey },
        error,
    )
}
