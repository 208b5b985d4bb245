//! Rank 0's part: it gives each step's parts to the ranks that have one, plays its own, and
//! collects what they found.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use verbline::Job;

use super::orders::{Answer, Order, TALK, hear, play, tell};
use super::survey::{self, Rate, Survey};
use super::traffic::{Finding, Load, Part};
use crate::flags::Matrix;
use crate::{output, terminal};

/// The most links that are measured again, since that is done one by one.
const MAX_RETESTS: usize = 64;

/// What was found, which after a failure is a part of the whole.
pub fn lead(job: &Job, command: &Matrix) -> (Survey, Result<()>) {
    let load = Load { size: command.size, time: command.duration, patience: command.timeout };
    let mut leader = Leader { job, command, load, tag: TALK, survey: Survey::default() };
    let outcome = leader.lead();
    (leader.survey, outcome)
}

struct Leader<'a> {
    job: &'a Job,
    command: &'a Matrix,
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
