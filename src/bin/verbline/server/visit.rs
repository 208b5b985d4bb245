//! One peer's visit to a server, from its first message to its leaving.

use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use verbline::{Claim, Filter};

use super::mirror;
use super::seats::{Seat, Seats};
use crate::connection::{Connection, Message, Place, Server, Watch, is_shared_memory, settings};
use crate::flags::Terms;
use crate::measure::Bench;
use crate::plan::{Plan, Side, Test, spelling};
use crate::station::Station;
use crate::sysfs;
use crate::tally::Tally;

/// How a visit ended.
pub enum Visit {
    /// The peer never presented a plan, so it does not count as a client.
    Stranger(Error),
    Client(Result<()>),
}

pub struct Host<'a> {
    pub listener: &'a Station,
    pub terms: &'a Terms,
    pub seats: Seats,
    /// Whether a client's first connection is the one that it came by.
    pub on_listener: bool,
    pub log: fn(&str),
}

impl Host<'_> {
    fn conn<'a>(&'a self, hello: &Claim, watch: &'a Watch) -> Connection<'a> {
        let (peer, patience) = (hello.status().source, self.terms.patience);
        Connection { station: self.listener, peer, side: Side::Server, patience, watch }
    }

    /// Serves the peer that sent `hello`, and lets it go.
    pub fn receive(&self, hello: Claim) -> Visit {
        let watch = Watch::new(self.seats.bounds.duration);
        let first = self.conn(&hello, &watch);
        let label = first.peer_label();
        let dropped = |error: Error| error.context(format!("dropped the client at {label}"));
        let visit = match first.read_claimed(hello) {
            Ok(Message::Hello(plan)) => Visit::Client(self.serve(first, &plan).map_err(dropped)),
            Ok(_) => Visit::Stranger(dropped(first.abandon(first.confused()))),
            Err(error) => Visit::Stranger(dropped(first.abandon(error))),
        };
        first.part();
        visit
    }

    /// Refuses a peer unheard.
    pub fn turn_away(&self, hello: Claim) {
        let watch = Watch::new(None);
        let first = self.conn(&hello, &watch);
        first.abandon(anyhow!("too many peers are waiting for it: try again later"));
        first.part();
    }

    fn serve(&self, first: Connection, plan: &Plan) -> Result<()> {
        let path = match first.endpoint().route(first.peer) {
            Some(route) if is_shared_memory(&route) => " over shared memory".into(),
            Some(route) => format!(" over {} on {}", route.transport, route.device),
            None => String::new(),
        };
        let ticket = fastrand::u64(..);
        let admit = || {
            let seat = self.seats.take(plan)?;
            (self.log)(&format!("serving {} to {}{path}", spelling(plan.test), first.peer_label()));
            let builder = self.terms.fabric.builder_for(plan.connections)?;
            let count = plan.connections - usize::from(self.on_listener);
            let stations = Station::open_many(&builder, count)?;
            let places = stations.iter().map(|station| Place::of(&station.endpoint)).collect();
            first.send(&Message::Admitted { places, ticket })?;
            Ok((stations, seat))
        };
        let (stations, seat) = admit().map_err(|error| first.abandon(error))?;
        let mut conns = Vec::from_iter(self.on_listener.then_some(first));
        for station in &stations {
            conns.push(joined(first, station, ticket).map_err(|error| first.abandon(error))?);
        }
        if !self.on_listener {
            first.part();
        }
        self.follow(&conns, plan, seat).map_err(|error| conns[0].abandon(error))
    }

    fn follow(&self, conns: &[Connection], plan: &Plan, seat: Seat) -> Result<()> {
        let bench = Bench::new(conns, plan, self.terms.cpus.after(seat.threads_before))?;
        // Between sizes the client frees and fills its buffers.
        let conn = conns[0].allowing_for(plan.largest_size() * plan.connections);
        let (host, settings) = (sysfs::host_name(), settings(conn.endpoint()));
        conn.send(&Message::Accepted(Server { host, memory: bench.memory(), settings }))?;
        let mut sizes = plan.sizes.iter();
        loop {
            match (conn.receive()?, sizes.next()) {
                (Message::Next, Some(&size)) => {
                    conn.send(&Message::Done { cpu_percent: bench.follow(size)? })?;
                }
                (Message::Mirror, Some(&mirror::MAX_LEN)) if plan.test == Test::Lat => {
                    mirror::reflect(conn)?
                }
                (Message::Finish, _) => break,
                _ => return Err(conn.confused()),
            }
        }
        // A script's next client may come as soon as this one has its answer.
        drop(seat);
        let tally = Tally::of(conns.iter().map(Connection::endpoint), &Tally::default());
        conn.send(&Message::Counted(tally))
    }
}

/// Waits until the client shows its ticket at `station`.
fn joined<'a>(first: Connection<'a>, station: &'a Station, ticket: u64) -> Result<Connection<'a>> {
    let request = station.endpoint.irecv(Filter::new(ticket), Vec::<u8>::new());
    // Opening and connecting an endpoint may take a client longer than any message does.
    let patience = first.patience.max(Duration::from_secs(5));
    let peer = Connection { patience, ..first }.complete(request)?.source;
    Ok(Connection { station, peer, ..first })
}
