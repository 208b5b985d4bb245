//! `verbline matrix`: every link of a job that a launcher started.
//!
//! Rank 0 gives each step's parts to the ranks that have one, plays its own, and collects what they
//! found. It alone prints.

mod report;
mod survey;
mod traffic;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use verbline::{Filter, Job};

use self::survey::{Rate, Survey};
use self::traffic::{Finding, Load, Part, Step};
use crate::flags::{Fabric, Output, percent, seconds};
use crate::{adapters, output, size, terminal};

/// The tag of orders and their answers. Steps count up from it.
const TALK: u64 = 0;
/// The most links that are measured again, since that is done one by one.
const MAX_RETESTS: usize = 64;

#[derive(Args)]
pub struct Command {
    #[command(flatten)]
    pub fabric: Fabric,
    /// The message size for bandwidth. Latency is for 8 bytes
    #[arg(short, long, value_parser = payload, default_value = "1MiB")]
    size: usize,
    /// Stream on each link for this long
    #[arg(short = 'D', long, value_name = "SECONDS", value_parser = seconds, default_value = "0.2")]
    duration: Duration,
    /// Measure one pair at a time, and not as many as share no rank
    #[arg(long)]
    serial: bool,
    /// Call a link slow below this share of the typical bandwidth
    #[arg(long, value_name = "PERCENT", value_parser = percent, default_value = "70")]
    threshold: f64,
    /// Give up on a link that is silent this long, plus a second per MiB in flight
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "10")]
    timeout: Duration,
    #[command(flatten)]
    output: Output,
}

fn payload(text: &str) -> Result<usize, String> {
    Some(size::parse(text)?).filter(|&size| size > 0).ok_or("use 1 byte or more".into())
}

#[derive(Serialize, Deserialize)]
enum Order {
    Play { tag: u64, load: Load, part: Part },
    Leave,
}

type Answer = Result<Finding, String>;

pub fn run(command: &Command) -> Result<()> {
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
    let host = adapters::read("/proc/sys/kernel/hostname").unwrap_or_default();
    tell(&job, 0, &host)?;
    if job.rank() > 0 {
        obey(&job).with_context(|| format!("rank {} on {host}", job.rank()))?;
        return Ok(job.close()?);
    }
    let load = Load { size: command.size, time: command.duration, patience: command.timeout };
    let mut leader = Leader { job: &job, command, load, tag: TALK, survey: Survey::default() };
    let outcome = leader.lead();
    let survey = leader.survey;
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

fn join(command: &Command) -> Result<Job> {
    let job = Job::join_with(command.fabric.builder()?)?;
    ensure!(
        job.size() > 1,
        "a matrix needs two ranks or more: start it with `mpiexec -n 4 verbline matrix` or `srun --mpi=pmi2 verbline matrix`"
    );
    Ok(job)
}

fn publish(survey: &Survey, command: &Command, error: Option<&anyhow::Error>) -> Result<()> {
    match &command.output {
        Output { json: true, .. } => print_json(survey, command, error),
        Output { csv: true, .. } => output::print(&report::csv(survey, command)),
        _ => output::print(&report::table(survey, command)),
    }?;
    let Some(path) = &command.output.plot else { return Ok(()) };
    output::write_file(path, &report::picture(survey, command))
}

fn print_json(survey: &Survey, command: &Command, error: Option<&anyhow::Error>) -> Result<()> {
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

/// The send goes on unobserved. If it fails, so does the wait for its answer.
fn tell(job: &Job, rank: u32, words: &impl Serialize) -> Result<()> {
    drop(job.endpoint().isend(job.peer(rank)?, TALK, serde_json::to_vec(words)?));
    Ok(())
}

fn hear<T: DeserializeOwned>(job: &Job, rank: u32, patience: Option<Duration>) -> Result<T> {
    let claim = job.endpoint().claim(Filter::new(TALK).source(job.peer(rank)?), patience)?;
    let claim = claim.context("it is silent: check whether it is stopped, or raise --timeout")?;
    serde_json::from_slice(&claim.recv_vec()?.1).map_err(|_| {
        anyhow!("it says what this tool does not expect: run one `verbline` release on all hosts")
    })
}

fn play(job: &Job, tag: u64, load: Load, part: &Part) -> Answer {
    Step { job, tag, load }.play(part).map_err(|error| format!("{error:#}"))
}

fn obey(job: &Job) -> Result<()> {
    while let Order::Play { tag, load, part } = hear(job, 0, None).context("lost rank 0")? {
        tell(job, 0, &play(job, tag, load, &part))?;
    }
    Ok(())
}

struct Leader<'a> {
    job: &'a Job,
    command: &'a Command,
    load: Load,
    tag: u64,
    survey: Survey,
}

impl Leader<'_> {
    fn lead(&mut self) -> Result<()> {
        self.command.output.plot.as_deref().map(output::check_writable).transpose()?;
        let size = self.job.size();
        let host = |rank| {
            hear(self.job, rank, Some(2 * self.load.patience))
                .with_context(|| format!("lost rank {rank}"))
        };
        self.survey = Survey::new((0..size).map(host).collect::<Result<_>>()?);
        let mut rounds: Vec<_> = survey::rounds(size).collect();
        if self.command.serial {
            rounds = rounds.concat().into_iter().map(|pair| vec![pair]).collect();
        }
        for (index, pairs) in rounds.iter().enumerate() {
            terminal::announce(&format!("round {} of {}", index + 1, rounds.len()));
            self.ping(pairs)?;
            self.stream(pairs)?;
            self.stream(&pairs.iter().map(|&(a, b)| (b, a)).collect::<Vec<_>>())?;
        }
        self.retest()?;
        if self.survey.links.iter().any(|path| path.error.is_some()) {
            return Ok(());
        }
        terminal::announce("all-to-all and many-to-one");
        // Each starts with its neighbour, so that they do not all aim at one rank at a time.
        let others = |rank: u32| (1..size).map(|step| (rank + step) % size).collect::<Vec<_>>();
        let all = |rank| (rank, Part::Stream { to: others(rank), from: others(rank) });
        self.survey.all_to_all = Some(self.together((0..size).map(all).collect())?);
        let gather = |rank| match rank {
            0 => (0, Part::Stream { to: Vec::new(), from: others(0) }),
            _ => (rank, Part::Stream { to: vec![0], from: Vec::new() }),
        };
        self.survey.many_to_one = Some(self.together((0..size).map(gather).collect())?);
        Ok(())
    }

    /// A link may have been slow only because it shared a cable or a core with another pair. So each
    /// is measured again alone, slowest first, and keeps its better figure.
    fn retest(&mut self) -> Result<()> {
        self.survey.judge(self.command.threshold);
        let mut slow: Vec<_> = self.survey.links.iter().filter(|path| path.slow).collect();
        slow.sort_by_key(|path| path.percent_of_typical.map(f64::to_bits));
        let slow: Vec<_> = slow.iter().take(MAX_RETESTS).map(|path| (path.from, path.to)).collect();
        for (index, &pair) in slow.iter().enumerate() {
            terminal::announce(&format!("slow link {} of {}, alone", index + 1, slow.len()));
            self.stream(&[pair])?;
        }
        self.survey.judge(self.command.threshold);
        Ok(())
    }

    /// Has each rank play its part, and returns their answers in the same order.
    fn step(&mut self, parts: Vec<(u32, Part)>) -> Result<Vec<Answer>> {
        self.tag += 1;
        let (job, tag, load) = (self.job, self.tag, self.load);
        let (ranks, mut own): (Vec<_>, _) = (parts.iter().map(|(rank, _)| *rank).collect(), None);
        for (rank, part) in parts {
            match rank {
                0 => own = Some(part),
                _ => tell(job, rank, &Order::Play { tag, load, part })?,
            }
        }
        own.map(|part| tell(job, 0, &play(job, tag, load, &part))).transpose()?;
        // A rank may wait out its own patience at the start of its step, and again at the end.
        let patience = Some(load.time + 3 * load.silence());
        let answer = |rank| {
            hear(job, rank, patience)
                .with_context(|| format!("lost rank {rank} on {}", self.survey.host(rank)))
        };
        ranks.into_iter().map(answer).collect()
    }

    /// Runs a step for those pairs that have not failed, and gives what the first of each found.
    fn pairwise(
        &mut self,
        pairs: &[(u32, u32)],
        parts: impl Fn(u32, u32) -> [Part; 2],
    ) -> Result<Vec<(u32, u32, Finding)>> {
        let mut pairs = pairs.to_vec();
        pairs.retain(|&(from, to)| self.survey.path(from, to).error.is_none());
        let parts =
            pairs.iter().flat_map(|&(from, to)| [from, to].into_iter().zip(parts(from, to)));
        let (mut answers, mut found) = (self.step(parts.collect())?.into_iter(), Vec::new());
        for (from, to) in pairs {
            match answers.next().zip(answers.next()).expect("each part has an answer") {
                (Ok(finding), Ok(_)) => found.push((from, to, finding)),
                (Err(error), _) | (_, Err(error)) => self.survey.path(from, to).error = Some(error),
            }
        }
        Ok(found)
    }

    fn ping(&mut self, pairs: &[(u32, u32)]) -> Result<()> {
        for (a, b, finding) in self.pairwise(pairs, |a, b| [Part::Ping(b), Part::Pong(a)])? {
            self.survey.path(a, b).latency_us = Some(finding.time.as_secs_f64() * 1e6);
        }
        for &(a, b) in pairs {
            let there = self.survey.path(a, b);
            let same = (there.latency_us, there.error.clone());
            let back = self.survey.path(b, a);
            (back.latency_us, back.error) = same;
        }
        Ok(())
    }

    fn stream(&mut self, pairs: &[(u32, u32)]) -> Result<()> {
        let parts = |from, to| {
            [
                Part::Stream { to: vec![to], from: Vec::new() },
                Part::Stream { to: Vec::new(), from: vec![from] },
            ]
        };
        for (from, to, finding) in self.pairwise(pairs, parts)? {
            let (path, rate) = (self.survey.path(from, to), Rate::new(finding.bytes, finding.time));
            path.rate =
                path.rate.filter(|earlier| earlier.mib_per_s > rate.mib_per_s).or(Some(rate));
            (path.transport, path.device) = finding.route.unzip();
        }
        Ok(())
    }

    /// All the bytes of a step in which every rank has a part, over the longest time that any took.
    fn together(&mut self, parts: Vec<(u32, Part)>) -> Result<Rate> {
        let (mut bytes, mut time) = (0, Duration::ZERO);
        for (rank, answer) in (0..).zip(self.step(parts)?) {
            let finding = answer
                .map_err(|error| anyhow!("rank {rank} on {}: {error}", self.survey.host(rank)))?;
            (bytes, time) = (bytes + finding.bytes, time.max(finding.time));
        }
        Ok(Rate::new(bytes, time))
    }
}
