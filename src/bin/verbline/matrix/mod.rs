//! `verbline matrix`: every link of a job that a launcher started. Rank 0 alone prints.

mod leader;
mod orders;
mod report;
mod survey;
mod traffic;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use verbline::Job;

use self::orders::{Order, Player, tell};
use self::survey::{Findings, Rank};
pub use self::traffic::PING_SIZE;
use crate::flags::{Matrix, Output};
use crate::{egress, output, sysfs};

pub fn run(command: &Matrix) -> Result<()> {
    let job = match join(command) {
        Ok(job) => job,
        Err(error) => {
            // Every rank may be here, and one document is enough.
            let rank = ["PMI_RANK", "PMIX_RANK"].iter().find_map(|name| std::env::var(name).ok());
            if command.output.json && rank.is_none_or(|rank| rank == "0") {
                print_json(&Findings::default(), command, Some(&error))?;
            }
            return Err(error);
        }
    };
    let host = sysfs::host_name();
    let addresses = egress::sources(job.endpoint());
    tell(&job, 0, &Rank { rank: job.rank(), host: host.clone(), addresses })?;
    if job.rank() > 0 {
        Player::new(&job, &command.fabric)
            .obey()
            .with_context(|| format!("rank {} on {host}", job.rank()))?;
        return Ok(job.close()?);
    }
    let (findings, outcome) = leader::lead(&job, command);
    if let Err(error) = outcome {
        if command.output.json {
            print_json(&findings, command, Some(&error))?;
        }
        return Err(error);
    }
    let failed = findings.survey.links.iter().filter(|path| path.error.is_some()).count();
    let failure = (failed > 0).then(|| {
        anyhow!(
            "{failed} of {} links failed: try `verbline doctor HOST` between their hosts",
            findings.survey.links.len()
        )
    });
    let published = publish(&findings, command, failure.as_ref());
    (1..job.size()).try_for_each(|rank| tell(&job, rank, &Order::Leave))?;
    let closed = job.close();
    published.and(failure.map_or(Ok(()), Err)).and(closed.map_err(Into::into))
}

fn join(command: &Matrix) -> Result<Job> {
    let job = Job::join_with(command.fabric.builder()?)?;
    ensure!(
        job.size() > 1,
        "a matrix needs two ranks or more: start it with `mpiexec -n 4 verbline matrix` or `srun --mpi=pmix verbline matrix`"
    );
    Ok(job)
}

fn publish(findings: &Findings, command: &Matrix, error: Option<&anyhow::Error>) -> Result<()> {
    match &command.output {
        Output { json: true, .. } => print_json(findings, command, error),
        Output { csv: true, .. } => output::print(&report::csv(findings, command)),
        _ => output::print(&report::table(findings, command)),
    }?;
    let Some(path) = &command.output.plot else { return Ok(()) };
    output::write_file(path, &report::picture(findings, command))
}

fn print_json(findings: &Findings, command: &Matrix, error: Option<&anyhow::Error>) -> Result<()> {
    #[derive(Serialize)]
    struct Body<'a> {
        test: &'static str,
        label: Option<&'a str>,
        size: usize,
        seconds: f64,
        serial: bool,
        threshold_percent: f64,
        latency_threshold: f64,
        #[serde(flatten)]
        findings: &'a Findings,
    }
    let body = Body {
        test: "matrix",
        label: command.output.label.as_deref(),
        size: command.size,
        seconds: command.duration.as_secs_f64(),
        serial: command.serial,
        threshold_percent: command.threshold,
        latency_threshold: command.latency_threshold,
        findings,
    };
    output::print_json(body, error)
}
