//! The processor time of a process that waits for a message from a silent peer, on verbs.

use std::error::Error;
use std::time::Duration;

use nix::time::ClockId;
use verbline::{Endpoint, Transport};

const WAIT: Duration = Duration::from_secs(10);

fn main() -> Result<(), Box<dyn Error>> {
    let open = || Endpoint::builder().transport(Transport::Verbs).open();
    let (waiter, peer) = (open()?, open()?);
    peer.send(peer.add_peer(&waiter.address())?, 0, &[])?;
    waiter.recv(0, &mut [])?;

    let used = || ClockId::CLOCK_PROCESS_CPUTIME_ID.now().map(Duration::from);
    let before = used()?;
    waiter.probe(0, Some(WAIT))?;
    let share = (used()? - before).as_secs_f64() / WAIT.as_secs_f64();
    println!("{:.2}% of a core, for the waiter and its peer together", 100.0 * share);
    Ok(())
}
