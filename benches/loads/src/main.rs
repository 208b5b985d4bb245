//! Verbline under loads other than one quiet pair of processes. Each run prints a line of JSON.
//!
//!     loads CPU CPU MILLISECONDS LOAD COUNT
//!
//! | Load | What runs |
//! |---|---|
//! | `connect N` | N ranks send each other their first message |
//! | `incast N` | N ranks stream 8 B messages to one |
//! | `bulk N` | An 8 B ping-pong, with N messages of 1 MiB kept in flight on its connection |
//! | `crowd N` | N ranks, a power of two, sum a word over and over |
//! | `apart N`, `sharing N` | N threads stream 8 B messages, on endpoints of their own or on the same |
//!
//! Everything runs on the two CPUs. `VERBLINE_TRANSPORT` chooses the transport.

mod jobs;
mod ranks;
mod threads;

use std::error::Error;
use std::time::Duration;

use self::ranks::Rank;

type Outcome<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;
/// Named figures.
type Figures = Vec<(&'static str, f64)>;

const USAGE: &str =
    "usage: loads CPU CPU MILLISECONDS connect|incast|bulk|crowd|apart|sharing COUNT";

fn json(figures: &Figures) -> String {
    let fields: Vec<_> =
        figures.iter().map(|(name, value)| format!("\"{name}\": {value}")).collect();
    format!("{{{}}}", fields.join(", "))
}

fn main() -> Outcome {
    let [_, first, second, span, load, count] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err(USAGE.into());
    };
    let (span, count) = (Duration::from_millis(span.parse()?), count.parse::<usize>()?);
    let both = format!("{first},{second}");
    // A pair has a CPU each, and so has the receiver of many. The scheduler places the others.
    let cpus = match (load.as_str(), count) {
        ("connect" | "crowd", 2) | ("bulk", _) => vec![first.clone(), second.clone()],
        ("connect", 3..) => vec![both; count],
        ("crowd", 3..) if count.is_power_of_two() => vec![both; count],
        ("incast", 1..) => [vec![first.clone()], vec![second.clone(); count]].concat(),
        ("apart" | "sharing", 1..) => vec![both],
        _ => return Err(USAGE.into()),
    };
    let Some(rank) = Rank::join()? else {
        println!("{}", ranks::launch(&cpus)?);
        return Ok(());
    };
    let figures = match load.as_str() {
        "connect" => jobs::connect(&rank),
        "incast" => jobs::incast(&rank, span),
        "bulk" => jobs::bulk(&rank, span, count),
        "crowd" => jobs::crowd(&rank, span),
        _ => threads::stream(span, count, load == "sharing"),
    }?;
    rank.leave(&json(&figures))
}
