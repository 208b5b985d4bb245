//! What a matrix has found, and which links that shows to be slow.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use crate::statistics::quantile;

/// The field names in this file are those of the JSON.
#[derive(Default, Serialize)]
pub struct Survey {
    pub ranks: Vec<Rank>,
    pub links: Vec<Path>,
    pub all_to_all: Option<Rate>,
    /// From all the others to rank 0.
    pub many_to_one: Option<Rate>,
}

#[derive(Serialize)]
pub struct Rank {
    pub rank: u32,
    pub host: String,
}

#[derive(Clone, Copy, Serialize)]
pub struct Rate {
    pub mib_per_s: f64,
    pub gbit_per_s: f64,
}

impl Rate {
    pub fn new(bytes: u64, time: Duration) -> Self {
        let rate = bytes as f64 / time.as_secs_f64();
        Self { mib_per_s: rate / f64::from(1 << 20), gbit_per_s: rate * 8.0 / 1e9 }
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Survey {
    pub fn new(hosts: Vec<String>) -> Self {
        let size = hosts.len() as u32;
        let pairs = (0..size).flat_map(|from| (0..size).map(move |to| (from, to)));
        let path = |(from, to)| (from != to).then(|| Path { from, to, ..Path::default() });
        let ranks = (0..).zip(hosts).map(|(rank, host)| Rank { rank, host }).collect();
        Self { ranks, links: pairs.filter_map(path).collect(), ..Self::default() }
    }

    pub fn index(&self, from: u32, to: u32) -> usize {
        from as usize * (self.ranks.len() - 1) + (to - u32::from(to > from)) as usize
    }

    pub fn path(&mut self, from: u32, to: u32) -> &mut Path {
        let index = self.index(from, to);
        &mut self.links[index]
    }

    pub fn host(&self, rank: u32) -> &str {
        &self.ranks[rank as usize].host
    }

    /// Links are judged against their like: the same transport, and within a host or between two.
    fn kind(&self, path: &Path) -> (Option<String>, bool) {
        (path.transport.clone(), self.host(path.from) == self.host(path.to))
    }

    /// Marks the links that have less than `threshold` percent of the typical bandwidth. Typical is
    /// the upper quartile, since one bad host of a few spoils half of all links or more.
    pub fn judge(&mut self, threshold: f64) {
        let mut rates = BTreeMap::<_, Vec<f64>>::new();
        for path in &self.links {
            rates.entry(self.kind(path)).or_default().extend(path.rate.map(|rate| rate.mib_per_s));
        }
        let typical: BTreeMap<_, _> =
            rates.into_iter().map(|(kind, rates)| (kind, quantile(rates, 0.75))).collect();
        for index in 0..self.links.len() {
            let typical = typical[&self.kind(&self.links[index])];
            let path = &mut self.links[index];
            path.percent_of_typical =
                path.rate.zip(typical).map(|(rate, typical)| 100.0 * rate.mib_per_s / typical);
            path.slow = path.percent_of_typical.is_some_and(|percent| percent < threshold);
        }
    }

    /// What the slow links have in common, where that points to one host.
    pub fn suspects(&self) -> Vec<String> {
        // For each host and direction: its links to other hosts, and how many of those are slow.
        let mut counts = BTreeMap::<_, (usize, usize)>::new();
        for path in self.links.iter().filter(|path| self.host(path.from) != self.host(path.to)) {
            for side in [(self.host(path.from), "out of"), (self.host(path.to), "into")] {
                let (all, slow) = counts.entry(side).or_default();
                (*all, *slow) = (*all + 1, *slow + usize::from(path.slow));
            }
        }
        let suspects = counts.into_iter().filter(|&(_, (all, slow))| all > 1 && slow == all);
        suspects.map(|((host, way), _)| format!("every link {way} {host} is slow")).collect()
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
    use std::collections::BTreeSet;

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

    fn judged(hosts: &str, rate: impl Fn(u32, u32) -> u64) -> (Vec<(u32, u32)>, Vec<String>) {
        let mut survey = Survey::new(hosts.chars().map(String::from).collect());
        for (from, to) in survey.links.iter().map(|path| (path.from, path.to)).collect::<Vec<_>>() {
            survey.path(from, to).rate = Some(Rate::new(rate(from, to), Duration::from_secs(1)));
        }
        survey.judge(50.0);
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
    fn a_network_is_not_slow_beside_shared_memory() {
        assert_eq!(judged("aabb", |from, to| if from / 2 == to / 2 { 9000 } else { 100 }).0, []);
    }
}
