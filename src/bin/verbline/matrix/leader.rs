//! Rank 0's part: it gives each step's parts to the ranks that have one, plays its own, and
//! collects what they found.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;
use verbline::Job;

use super::orders::{Answer, Order, Player, TALK, hear, tell};
use super::survey::{self, Findings, Path, Rail, Rank, Rate, Survey};
use super::traffic::{Finding, Load, Part};
use crate::connection::settings;
use crate::flags::Matrix;
use crate::statistics::median;
use crate::{output, terminal};

/// The most links that are measured again, since that is done one by one.
const MAX_RETESTS: usize = 64;

/// What was found, which after a failure is a part of the whole.
pub fn lead(job: &Job, command: &Matrix) -> (Findings, Result<()>) {
    let load = Load { size: command.size, time: command.duration, patience: command.timeout };
    let player = Player::new(job, &command.fabric);
    let mut leader = Leader { job, command, player, load, tag: TALK, survey: Survey::default() };
    let mut findings = Findings { settings: settings(job.endpoint()), ..Findings::default() };
    let outcome = leader.survey_job(&mut findings);
    findings.survey = mem::take(&mut leader.survey);
    let outcome = outcome.and_then(|()| {
        findings.rails = findings.survey.rails();
        findings.rails.iter_mut().try_for_each(|rail| leader.survey_rail(rail))
    });
    (findings, outcome)
}

struct Leader<'a> {
    job: &'a Job,
    command: &'a Matrix,
    player: Player<'a>,
    load: Load,
    tag: u64,
    /// The one that is under way.
    survey: Survey,
}

impl Leader<'_> {
    fn survey_job(&mut self, findings: &mut Findings) -> Result<()> {
        self.command.output.plot.as_deref().map(output::check_writable).transpose()?;
        let size = self.job.size();
        let introduction = |rank| {
            let heard = hear(self.job, rank, Some(2 * self.load.patience));
            Ok(Rank { rank, ..heard.with_context(|| format!("lost rank {rank}"))? })
        };
        self.survey = Survey::new((0..size).map(introduction).collect::<Result<_>>()?);
        self.measure_pairs("")?;
        if self.survey.links.iter().any(|path| path.error.is_some()) {
            return Ok(());
        }
        terminal::announce("all-to-all and many-to-one");
        // Each starts with its neighbour, so that they do not all aim at one rank at a time.
        let others = |rank: u32| (1..size).map(|step| (rank + step) % size).collect::<Vec<_>>();
        let all = |rank| (rank, Part::Stream { to: others(rank), from: others(rank) });
        findings.all_to_all = Some(self.together((0..size).map(all).collect())?);
        let gather = |rank| match rank {
            0 => (0, Part::Stream { to: Vec::new(), from: others(0) }),
            _ => (rank, Part::Stream { to: vec![0], from: Vec::new() }),
        };
        findings.many_to_one = Some(self.together((0..size).map(gather).collect())?);
        Ok(())
    }

    fn survey_rail(&mut self, rail: &mut Rail) -> Result<()> {
        self.survey = mem::take(&mut rail.survey);
        let outcome = self
            .enter_rail(&rail.device)
            .and_then(|()| self.measure_pairs(&format!("{}: ", rail.device)));
        rail.survey = mem::take(&mut self.survey);
        outcome
    }

    /// Has the survey's ranks open their endpoints on `device`. The links of one that cannot have failed.
    fn enter_rail(&mut self, device: &str) -> Result<()> {
        let ranks: Vec<_> = self.survey.ranks.iter().map(|rank| rank.rank).collect();
        let answers =
            self.ask(ranks.iter().map(|&rank| (rank, Order::OpenRail(device.into()))).collect())?;
        let mut addresses = BTreeMap::<u32, Vec<u8>>::new();
        for (rank, answer) in ranks.into_iter().zip(answers) {
            addresses.extend(self.note_failure(rank, answer).map(|address| (rank, address)));
        }
        let orders = addresses.keys().map(|&rank| (rank, Order::Meet(addresses.clone())));
        for (&rank, answer) in addresses.keys().zip(self.ask::<()>(orders.collect())?) {
            self.note_failure(rank, answer);
        }
        Ok(())
    }

    fn note_failure<T>(&mut self, rank: u32, answer: Answer<T>) -> Option<T> {
        let fail = |error: &String| {
            let paths =
                self.survey.links.iter_mut().filter(|path| [path.from, path.to].contains(&rank));
            paths.for_each(|path| path.error = Some(format!("rank {rank}: {error}")));
        };
        answer.inspect_err(fail).ok()
    }

    /// Measures and judges every link of the survey. `title` starts the line of progress.
    fn measure_pairs(&mut self, title: &str) -> Result<()> {
        let rank = |place: u32| self.survey.ranks[place as usize].rank;
        let of_ranks =
            |pairs: Vec<_>| Vec::from_iter(pairs.into_iter().map(|(a, b)| (rank(a), rank(b))));
        let mut rounds: Vec<_> =
            survey::rounds(self.survey.ranks.len() as u32).map(of_ranks).collect();
        if self.command.serial {
            rounds = rounds.concat().into_iter().map(|pair| vec![pair]).collect();
        }
        for (index, pairs) in rounds.iter().enumerate() {
            terminal::announce(&format!("{title}round {} of {}", index + 1, rounds.len()));
            self.ping(pairs)?;
            self.stream(pairs)?;
            self.stream(&pairs.iter().map(|&(a, b)| (b, a)).collect::<Vec<_>>())?;
        }
        self.retest()
    }

    /// A link may have been slow only because it shared a cable or a core with another pair. So each
    /// is measured again alone, slowest first, and keeps its better figure.
    fn retest(&mut self) -> Result<()> {
        let Matrix { threshold, latency_threshold, .. } = *self.command;
        self.survey.judge(threshold, latency_threshold);
        let worst = |paths: Vec<&Path>| -> Vec<_> {
            paths.iter().take(MAX_RETESTS).map(|path| (path.from, path.to)).collect()
        };
        let (streams, pings) = (worst(self.survey.slow()), worst(self.survey.slow_latency()));
        let count = streams.len() + pings.len();
        for (index, &pair) in streams.iter().chain(&pings).enumerate() {
            terminal::announce(&format!("slow link {} of {count}, alone", index + 1));
            if index < streams.len() { self.stream(&[pair]) } else { self.ping(&[pair]) }?;
        }
        self.survey.judge(threshold, latency_threshold);
        Ok(())
    }

    /// Has each rank play its part, and returns their answers in the same order.
    fn step(&mut self, parts: Vec<(u32, Part)>) -> Result<Vec<Answer<Finding>>> {
        self.tag += 1;
        let (tag, load) = (self.tag, self.load);
        let ranks: Vec<_> = parts.iter().map(|&(rank, _)| rank).collect();
        let orders = parts.into_iter().map(|(rank, part)| (rank, Order::Play { tag, load, part }));
        let answers = self.ask::<Finding>(orders.collect())?;
        for (&rank, answer) in ranks.iter().zip(&answers) {
            let partners = answer.iter().flat_map(|finding| &finding.resumed);
            for &partner in partners.filter(|&it| *it != rank && ranks.contains(it)) {
                self.survey.path(rank, partner).resumes += 1;
            }
        }
        Ok(answers)
    }

    fn ask<T: DeserializeOwned>(&mut self, orders: Vec<(u32, Order)>) -> Result<Vec<Answer<T>>> {
        let (job, load) = (self.job, self.load);
        let (ranks, mut own): (Vec<_>, _) = (orders.iter().map(|(rank, _)| *rank).collect(), None);
        for (rank, order) in orders {
            match rank {
                0 => own = Some(order),
                _ => tell(job, rank, &order)?,
            }
        }
        own.map(|order| self.player.carry_out(order)).transpose()?;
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
            let latency = finding.time.as_secs_f64() * 1e6;
            for (from, to) in [(a, b), (b, a)] {
                let path = self.survey.path(from, to);
                if path.latency_us.is_none_or(|earlier| latency < earlier) {
                    (path.latency_us, path.latency_noise_percent) =
                        (Some(latency), finding.noise_percent);
                }
            }
        }
        for &(a, b) in pairs {
            let error = self.survey.path(a, b).error.clone();
            let back = self.survey.path(b, a);
            back.error = back.error.take().or(error);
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
            let (path, rate) = (
                self.survey.path(from, to),
                Rate::new(finding.bytes, finding.time, finding.noise_percent),
            );
            if path.rate.is_none_or(|earlier| rate.mib_per_s > earlier.mib_per_s) {
                path.rate = Some(rate);
            }
            (path.transport, path.device) = finding.route.unzip();
        }
        Ok(())
    }

    /// All the bytes of a step in which every rank has a part, over the longest time that any took.
    fn together(&mut self, parts: Vec<(u32, Part)>) -> Result<Rate> {
        let (mut bytes, mut time, mut noises) = (0, Duration::ZERO, Vec::new());
        for (rank, answer) in (0..).zip(self.step(parts)?) {
            let finding = answer
                .map_err(|error| anyhow!("rank {rank} on {}: {error}", self.survey.host(rank)))?;
            (bytes, time) = (bytes + finding.bytes, time.max(finding.time));
            noises.extend(finding.noise_percent);
        }
        Ok(Rate::new(bytes, time, median(noises)))
    }
}
