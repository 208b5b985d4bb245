//! One peer's visit to a server, from its first words to its leaving.

use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use verbline::{Claim, Filter};

use super::mirror;
use super::seats::{Seat, Seats};
use crate::flags::Terms;
use crate::link::{Link, Message, Place, Watch, is_shared_memory};
use crate::measure::Bench;
use crate::plan::{Plan, Side, Test, spelling};
use crate::station::Station;
use crate::tally::Tally;

/// How a visit ended.
pub enum Visit {
    /// The peer never presented a plan, so it does not count as a client.
    Stranger(Error),
    Client(Result<()>),
}

pub struct Host<'a> {
    pub door: &'a Station,
    pub terms: &'a Terms,
    pub seats: Seats,
    /// Whether a client's first connection is the one that it came by.
    pub at_door: bool,
    pub log: fn(&str),
}

impl Host<'_> {
    fn link<'a>(&'a self, words: &Claim, watch: &'a Watch) -> Link<'a> {
        let (peer, patience) = (words.status().source, self.terms.patience);
        Link { station: self.door, peer, side: Side::Server, patience, watch }
    }

    /// Serves the peer that said `words`, and lets it go.
    pub fn receive(&self, words: Claim) -> Visit {
        let watch = Watch::new(self.seats.bounds.duration);
        let door = self.link(&words, &watch);
        let label = door.peer_label();
        let dropped = |error: Error| error.context(format!("dropped the client at {label}"));
        let visit = match door.read_claimed(words) {
            Ok(Message::Hello(plan)) => Visit::Client(self.serve(door, &plan).map_err(dropped)),
            Ok(_) => Visit::Stranger(dropped(door.abandon(door.confused()))),
            Err(error) => Visit::Stranger(dropped(door.abandon(error))),
        };
        door.part();
        visit
    }

    /// Refuses a peer unheard.
    pub fn turn_away(&self, words: Claim) {
        let watch = Watch::new(None);
        let door = self.link(&words, &watch);
        door.abandon(anyhow!("too many peers are at its door: try again later"));
        door.part();
    }

    fn serve(&self, door: Link, plan: &Plan) -> Result<()> {
        let path = match door.endpoint().route(door.peer) {
            Some(route) if is_shared_memory(&route) => " over shared memory".into(),
            Some(route) => format!(" over {} on {}", route.transport, route.device),
            None => String::new(),
        };
        let ticket = fastrand::u64(..);
        let admit = || {
            let seat = self.seats.take(plan)?;
            (self.log)(&format!("serving {} to {}{path}", spelling(plan.test), door.peer_label()));
            let builder = self.terms.fabric.builder_for(plan.connections)?;
            let count = plan.connections - usize::from(self.at_door);
            let stations = Station::open_many(&builder, count)?;
            let places = stations.iter().map(|station| Place::of(&station.endpoint)).collect();
            door.send(&Message::Admitted { places, ticket })?;
            Ok((stations, seat))
        };
        let (stations, seat) = admit().map_err(|error| door.abandon(error))?;
        let mut links = Vec::from_iter(self.at_door.then_some(door));
        for station in &stations {
            links.push(joined(door, station, ticket).map_err(|error| door.abandon(error))?);
        }
        if !self.at_door {
            door.part();
        }
        self.follow(&links, plan, seat).map_err(|error| links[0].abandon(error))
    }

    fn follow(&self, links: &[Link], plan: &Plan, seat: Seat) -> Result<()> {
        let bench = Bench::new(links, plan, self.terms.cpus.after(seat.threads_before))?;
        // Between sizes the client frees and fills its buffers.
        let link = links[0].allowing_for(plan.largest_size() * plan.connections);
        link.send(&Message::Accepted { memory: bench.memory() })?;
        let mut sizes = plan.sizes.iter();
        loop {
            match (link.receive()?, sizes.next()) {
                (Message::Next, Some(&size)) => {
                    link.send(&Message::Done { cpu_percent: bench.follow(size)? })?;
                }
                (Message::Mirror, Some(&mirror::MAX_LEN)) if plan.test == Test::Lat => {
                    mirror::reflect(link)?
                }
                (Message::Finish, _) => break,
                _ => return Err(link.confused()),
            }
        }
        // A script's next client may come as soon as this one has its answer.
        drop(seat);
        link.send(&Message::Counted(Tally::of(links.iter().map(Link::endpoint), &Tally::default())))
    }
}

/// Waits until the client shows its ticket at `station`.
fn joined<'a>(door: Link<'a>, station: &'a Station, ticket: u64) -> Result<Link<'a>> {
    let request = station.endpoint.irecv(Filter::new(ticket), Vec::<u8>::new());
    // Opening and connecting an endpoint may take a client longer than any message does.
    let patience = door.patience.max(Duration::from_secs(5));
    let peer = Link { patience, ..door }.complete(request)?.source;
    Ok(Link { station, peer, ..door })
}
