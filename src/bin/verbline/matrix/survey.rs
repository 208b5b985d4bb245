//! What a matrix has found, and which links that shows to be slow.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::connection::Settings;
use crate::egress::Source;
use crate::statistics::quantile;

/// The field names in this file are those of the JSON.
#[derive(Default, Serialize)]
pub struct Findings {
    /// Rank 0's.
    pub settings: Settings,
    #[serde(flatten)]
    pub survey: Survey,
    pub all_to_all: Option<Rate>,
    /// From all the others to rank 0.
    pub many_to_one: Option<Rate>,
    pub rails: Vec<Rail>,
}

/// The links between the hosts' devices of one name, with one rank for each host.
#[derive(Serialize)]
pub struct Rail {
    pub device: String,
    /// The hosts that have no address on it.
    pub absent: Vec<String>,
    #[serde(flatten)]
    pub survey: Survey,
}

/// The links among some ranks, which are in order.
#[derive(Default, Serialize)]
pub struct Survey {
    pub ranks: Vec<Rank>,
    pub links: Vec<Path>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Rank {
    pub rank: u32,
    pub host: String,
    pub addresses: Vec<Source>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Rate {
    pub mib_per_s: f64,
    pub gbit_per_s: f64,
    pub noise_percent: Option<f64>,
}

impl Rate {
    pub fn new(bytes: u64, time: Duration, noise_percent: Option<f64>) -> Self {
        let rate = bytes as f64 / time.as_secs_f64();
        Self { mib_per_s: rate / f64::from(1 << 20), gbit_per_s: rate * 8.0 / 1e9, noise_percent }
    }
}

/// One direction between two ranks.
#[derive(Default, Serialize)]
pub struct Path {
    pub from: u32,
    pub to: u32,
    pub transport: Option<String>,
    pub device: Option<String>,
    #[serde(flatten)]
    pub rate: Option<Rate>,
    pub latency_us: Option<f64>,
    /// Its bandwidth, against that of a good link of its kind.
    pub percent_of_typical: Option<f64>,
    pub slow: bool,
    /// Its latency, likewise.
    pub latency_times_typical: Option<f64>,
    pub slow_latency: bool,
    pub latency_noise_percent: Option<f64>,
    /// The outages that `from` saw its connection survive.
    pub resumes: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Survey {
    pub fn new(ranks: Vec<Rank>) -> Self {
        let numbers = || ranks.iter().map(|rank| rank.rank);
        let pairs = numbers().flat_map(|from| numbers().map(move |to| (from, to)));
        let path = |(from, to)| (from != to).then(|| Path { from, to, ..Path::default() });
        Self { links: pairs.filter_map(path).collect(), ranks }
    }

    /// The rails that join two hosts or more, yet to be measured. There are none if every host has
    /// one device, since these links are then the rail's.
    pub fn rails(&self) -> Vec<Rail> {
        let mut hosts = BTreeSet::new();
        let firsts: Vec<_> = self.ranks.iter().filter(|rank| hosts.insert(&rank.host)).collect();
        let devices =
            |rank: &Rank| BTreeSet::from_iter(rank.addresses.iter().map(|it| it.device.clone()));
        if firsts.iter().all(|rank| devices(rank).len() < 2) {
            return Vec::new();
        }
        let rail = |device: String| {
            let (present, absent): (Vec<&Rank>, _) =
                firsts.iter().partition(|rank| devices(rank).contains(&device));
            let absent = absent.into_iter().map(|rank| rank.host.clone()).collect();
            let survey = Self::new(present.into_iter().cloned().collect());
            (!survey.links.is_empty()).then_some(Rail { device, absent, survey })
        };
        BTreeSet::from_iter(firsts.iter().flat_map(|rank| devices(rank)))
            .into_iter()
            .filter_map(rail)
            .collect()
    }

    fn place(&self, rank: u32) -> usize {
        self.ranks.binary_search_by_key(&rank, |it| it.rank).expect("the rank is in the survey")
    }

    pub fn index(&self, from: u32, to: u32) -> usize {
        self.place(from) * (self.ranks.len() - 1) + self.place(to) - usize::from(to > from)
    }

    pub fn path(&mut self, from: u32, to: u32) -> &mut Path {
        let index = self.index(from, to);
        &mut self.links[index]
    }

    pub fn host(&self, rank: u32) -> &str {
        &self.ranks[self.place(rank)].host
    }

    /// Links are judged against their like: the same transport, and within a host or between two.
    fn kind(&self, path: &Path) -> (Option<String>, bool) {
        (path.transport.clone(), self.host(path.from) == self.host(path.to))
    }

    /// Each link's `speed` as a share of the typical one of its kind. Typical is the upper quartile,
    /// since one bad host of a few spoils half of all links or more.
    fn shares(&self, speed: impl Fn(&Path) -> Option<f64>) -> Vec<Option<f64>> {
        let mut speeds = BTreeMap::<_, Vec<f64>>::new();
        for path in &self.links {
            speeds.entry(self.kind(path)).or_default().extend(speed(path));
        }
        let typical: BTreeMap<_, _> =
            speeds.into_iter().map(|(kind, speeds)| (kind, quantile(speeds, 0.75))).collect();
        self.links.iter().map(|path| Some(speed(path)? / typical[&self.kind(path)]?)).collect()
    }

    /// Marks the links that have less than `percent` of the typical bandwidth, and those that have
    /// more than `factor` times the typical latency.
    pub fn judge(&mut self, percent: f64, factor: f64) {
        let bandwidths = self.shares(|path| Some(path.rate?.mib_per_s));
        // As a speed, or one huge latency would pull the quartile of a few towards itself.
        let latencies = self.shares(|path| Some(path.latency_us?.recip()));
        for ((path, bandwidth), latency) in self.links.iter_mut().zip(bandwidths).zip(latencies) {
            path.percent_of_typical = bandwidth.map(|share| 100.0 * share);
            path.slow = path.percent_of_typical.is_some_and(|found| found < percent);
            path.latency_times_typical = latency.map(f64::recip);
            path.slow_latency = path.latency_times_typical.is_some_and(|found| found > factor);
        }
    }

    /// The links of low bandwidth, worst first.
    pub fn slow(&self) -> Vec<&Path> {
        let mut slow: Vec<_> = self.links.iter().filter(|path| path.slow).collect();
        slow.sort_by_key(|path| path.percent_of_typical.map(f64::to_bits));
        slow
    }

    /// One direction of each pair of high latency, worst first.
    pub fn slow_latency(&self) -> Vec<&Path> {
        let is_slow = |path: &&Path| path.slow_latency && path.from < path.to;
        let mut slow: Vec<_> = self.links.iter().filter(is_slow).collect();
        slow.sort_by_key(|path| Reverse(path.latency_times_typical.map(f64::to_bits)));
        slow
    }

    /// One direction of each pair that had to resume, and how often. Either end may have missed one.
    pub fn resumed(&self) -> Vec<(&Path, u32)> {
        let back = |path: &Path| self.links[self.index(path.to, path.from)].resumes;
        let pairs = self.links.iter().filter(|path| path.from < path.to);
        pairs.map(|path| (path, path.resumes.max(back(path)))).filter(|it| it.1 > 0).collect()
    }

    /// What the slow links have in common, where that points to one host.
    pub fn suspects(&self) -> Vec<String> {
        // For each host and complaint: its links to other hosts, and of how many that holds.
        let mut counts = BTreeMap::<_, (usize, usize)>::new();
        for path in self.links.iter().filter(|path| self.host(path.from) != self.host(path.to)) {
            let (from, to) = (self.host(path.from), self.host(path.to));
            for (complaint, holds) in [
                ((from, "out of", "is slow"), path.slow),
                ((to, "into", "is slow"), path.slow),
                ((from, "of", "has a high latency"), path.slow_latency),
            ] {
                let (all, slow) = counts.entry(complaint).or_default();
                (*all, *slow) = (*all + 1, *slow + usize::from(holds));
            }
        }
        let suspects = counts.into_iter().filter(|&(_, (all, slow))| all > 1 && slow == all);
        suspects.map(|((host, way, what), _)| format!("every link {way} {host} {what}")).collect()
    }
}

/// Rounds in which no rank is in two pairs, and which together hold every pair once.
pub fn rounds(size: u32) -> impl Iterator<Item = Vec<(u32, u32)>> {
    // One rank stays put and the others go round it. If their number is odd, the one is nobody.
    let pivot = size.next_multiple_of(2) - 1;
    (0..pivot).map(move |round| {
        let facing = (1..=pivot / 2).map(|k| ((round + k) % pivot, (round + pivot - k) % pivot));
        facing.chain((pivot < size).then_some((round, pivot))).collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rounds_hold_every_pair_once_and_no_rank_twice() {
        for size in 2..20 {
            let mut pairs = BTreeSet::new();
            for round in rounds(size) {
                let ranks: BTreeSet<_> = round.iter().flat_map(|&(a, b)| [a, b]).collect();
                assert!(ranks.len() == 2 * round.len() && ranks.iter().all(|&rank| rank < size));
                assert!(round.iter().all(|&(a, b)| pairs.insert((a.min(b), a.max(b)))));
            }
            assert_eq!(pairs.len() as u32, size * (size - 1) / 2);
        }
    }

    fn survey(hosts: &str) -> Survey {
        let rank = |(rank, host): (u32, char)| Rank { rank, host: host.into(), addresses: vec![] };
        Survey::new((0..).zip(hosts.chars()).map(rank).collect())
    }

    fn judged_by_latency(
        hosts: &str,
        micros: fn(u32, u32) -> f64,
    ) -> (Vec<(u32, u32)>, Vec<String>) {
        let mut survey = survey(hosts);
        for path in &mut survey.links {
            path.latency_us = Some(micros(path.from.min(path.to), path.from.max(path.to)));
        }
        survey.judge(50.0, 3.0);
        assert!(survey.slow().is_empty());
        (survey.slow_latency().iter().map(|path| (path.from, path.to)).collect(), survey.suspects())
    }

    #[test]
    fn a_high_latency_is_named_and_a_further_hop_is_not() {
        let found = judged_by_latency("aaaa", |a, b| match (a, b) {
            (1, 3) => 581.0,
            (0, 2) => 0.7,
            (2, 3) => 0.5,
            _ => 0.2,
        });
        assert_eq!(found, (vec![(1, 3), (0, 2)], vec![]));
        assert_eq!(judged_by_latency("aabb", |a, b| if a / 2 == b / 2 { 0.2 } else { 2.0 }).0, []);
    }

    #[test]
    fn a_host_of_high_latency_is_named_among_three() {
        let (slow, suspects) = judged_by_latency("abc", |_, b| if b == 2 { 5.0 } else { 1.0 });
        assert_eq!(slow, [(0, 2), (1, 2)]);
        assert_eq!(suspects, ["every link of c has a high latency"]);
    }

    fn judged(hosts: &str, rate: impl Fn(u32, u32) -> u64) -> (Vec<(u32, u32)>, Vec<String>) {
        let mut survey = survey(hosts);
        for (from, to) in survey.links.iter().map(|path| (path.from, path.to)).collect::<Vec<_>>() {
            survey.path(from, to).rate =
                Some(Rate::new(rate(from, to), Duration::from_secs(1), None));
        }
        survey.judge(50.0, 3.0);
        let slow = survey.links.iter().filter(|path| path.slow).map(|path| (path.from, path.to));
        (slow.collect(), survey.suspects())
    }

    #[test]
    fn one_slow_direction_is_named_alone() {
        let found =
            judged("abcd", |from, to| if (from, to) == (3, 1) { 40 } else { 100 + u64::from(to) });
        assert_eq!(found, (vec![(3, 1)], vec![]));
    }

    #[test]
    fn a_slow_host_is_named_though_most_links_touch_it() {
        let (slow, suspects) =
            judged("abc", |from, to| if from == 2 || to == 2 { 10 } else { 100 });
        assert_eq!(slow, [(0, 2), (1, 2), (2, 0), (2, 1)]);
        assert_eq!(suspects, ["every link into c is slow", "every link out of c is slow"]);
    }

    #[test]
    fn a_rail_joins_the_first_ranks_of_the_hosts_that_have_its_device() {
        let rails = |devices: [&str; 4]| {
            let mut survey = survey("aabc");
            for (rank, devices) in survey.ranks.iter_mut().zip(devices) {
                let source = |device| serde_json::json!({"device": device, "address": "192.0.2.1"});
                rank.addresses =
                    serde_json::from_value(devices.chars().map(source).collect()).unwrap();
            }
            let ends = |rail: &Rail| {
                Vec::from_iter(rail.survey.links.iter().map(|it| 10 * it.from + it.to))
            };
            survey
                .rails()
                .iter()
                .map(|it| format!("{} {:?} {:?}", it.device, ends(it), it.absent))
                .collect::<Vec<_>>()
        };
        assert_eq!(
            rails(["xy", "xy", "xz", "xxy"]),
            ["x [2, 3, 20, 23, 30, 32] []", r#"y [3, 30] ["b"]"#]
        );
        assert!(rails(["xx", "x", "x", "y"]).is_empty());
    }

    #[test]
    fn a_pair_that_resumed_is_named_once_whichever_end_saw_it() {
        let mut survey = survey("abc");
        for (from, to, resumes) in [(0, 1, 2), (1, 0, 2), (2, 1, 1)] {
            survey.path(from, to).resumes = resumes;
        }
        let found = survey.resumed().into_iter().map(|(path, count)| (path.from, path.to, count));
        assert_eq!(Vec::from_iter(found), [(0, 1, 2), (1, 2, 1)]);
    }

    #[test]
    fn a_network_is_not_slow_beside_shared_memory() {
        assert_eq!(judged("aabb", |from, to| if from / 2 == to / 2 { 9000 } else { 100 }).0, []);
    }
}
