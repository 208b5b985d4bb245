//! A job of a few processes on this host, whose parent passes their addresses and figures along.
//!
//! Each step is a *gather*: every rank prints a line, and then reads the lines of all.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant, SystemTime};
use std::{env, iter};

use verbline::{Endpoint, Peer};

use crate::Outcome;

/// In a rank's environment: its number.
const RANK: &str = "LOADS_RANK";
/// Separates the ranks' lines.
const SEPARATOR: char = '\t';
/// Starts rank 0's last line, which is the job's result.
const RESULT: &str = "result ";

pub struct Rank {
    pub number: usize,
    pub endpoint: Endpoint,
    /// Every rank, none of them connected yet.
    pub peers: Vec<Peer>,
    /// What opening the endpoint took.
    pub opening: Duration,
}

impl Rank {
    /// The rank that this process is, if it is one.
    pub fn join() -> Outcome<Option<Self>> {
        let Ok(number) = env::var(RANK) else { return Ok(None) };
        let start = Instant::now();
        let endpoint = Endpoint::open()?;
        let opening = start.elapsed();
        let add = |address: &String| Ok(endpoint.add_peer(&address.parse()?)?);
        let peers =
            gather(&endpoint.address().to_string())?.iter().map(add).collect::<Outcome<_>>()?;
        Ok(Some(Self { number: number.parse()?, endpoint, peers, opening }))
    }

    /// Waits for all ranks with no use of the endpoint.
    pub fn barrier(&self) -> Outcome {
        gather("").map(drop)
    }

    /// The time from the first rank's start of `work` to the last one's end of it.
    pub fn time_together(&self, work: impl FnOnce() -> Outcome) -> Outcome<Duration> {
        let now = || Outcome::Ok(SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as u64);
        let all = |time: u64| -> Outcome<Vec<u64>> {
            gather(&time.to_string())?.iter().map(|time| Ok(time.parse()?)).collect()
        };
        self.barrier()?;
        let start = now()?;
        work()?;
        let (end, start) = (all(now()?)?.into_iter().max(), all(start)?.into_iter().min());
        Ok(Duration::from_nanos(end.zip(start).map_or(0, |(end, start)| end - start)))
    }

    pub fn leave(self, result: &str) -> Outcome {
        self.barrier()?;
        if self.number == 0 {
            println!("{RESULT}{result}");
        }
        Ok(self.endpoint.close()?)
    }
}

fn gather(line: &str) -> Outcome<Vec<String>> {
    println!("{line}");
    let all = io::stdin().lines().next().ok_or("the job's parent has gone")??;
    Ok(all.split(SEPARATOR).map(String::from).collect())
}

/// Kills the ranks that a failure leaves behind.
struct Processes(Vec<Child>);

impl Drop for Processes {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|rank| _ = rank.kill().and_then(|()| rank.wait()));
    }
}

/// Runs this program again as one rank on each list of `cpus`, and returns rank 0's result.
pub fn launch(cpus: &[String]) -> Outcome<String> {
    let mut ranks = Processes(Vec::new());
    for (number, cpus) in cpus.iter().enumerate() {
        let mut command = Command::new("taskset");
        command.args(["-c", cpus]).arg(env::current_exe()?).args(env::args().skip(1));
        command.env(RANK, number.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
        ranks.0.push(command.spawn()?);
    }
    let pipes = ranks.0.iter_mut().flat_map(|rank| rank.stdout.take().zip(rank.stdin.take()));
    let (mut from, mut to): (Vec<_>, Vec<_>) =
        pipes.map(|(from, to)| (BufReader::new(from).lines(), to)).unzip();
    loop {
        let mut lines =
            from.iter_mut().map(|lines| Outcome::Ok(lines.next().ok_or("a rank failed")??));
        let first = lines.next().ok_or("a job needs a rank")??;
        if let Some(result) = first.strip_prefix(RESULT) {
            let ended = ranks.0.iter_mut().all(|rank| rank.wait().is_ok_and(|end| end.success()));
            return if ended { Ok(result.into()) } else { Err("a rank failed to close".into()) };
        }
        let lines = iter::once(Ok(first)).chain(lines).collect::<Outcome<Vec<_>>>()?;
        let all = lines.join(&SEPARATOR.to_string()) + "\n";
        to.iter_mut().try_for_each(|rank| rank.write_all(all.as_bytes()))?;
    }
}
