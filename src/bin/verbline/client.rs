//! The client: reaches a server, leads it through the plan, and reports each size.

use std::iter;

use anyhow::{Context, Result, ensure};

use crate::flags::{DEFAULT_PORT, Invocation, Target};
use crate::link::{Link, Message, Watch, is_shared_memory};
use crate::loopback::LocalServer;
use crate::measure::Bench;
use crate::plan::{Plan, Side};
use crate::report::{Report, Setup};
use crate::station::Station;
use crate::tally::Tally;
use crate::{say, size, terminal};

pub fn run(invocation: &Invocation, target: &Target, report: &Report) -> Result<()> {
    invocation.cpus.check()?;
    // Declared before the endpoints, so that the server is still there when they close.
    let local_server;
    let builder = invocation.fabric.builder_for(invocation.connections())?;
    let stations = Station::open_many(&builder, invocation.connections())?;
    let endpoint = &stations[0].endpoint;
    let peer = match target {
        Target::Host(host) => {
            terminal::begin(format!("waiting for {host}"));
            endpoint.lookup(host, invocation.port.unwrap_or(DEFAULT_PORT))?
        }
        Target::Loopback => {
            local_server = LocalServer::start(invocation)?;
            endpoint.add_peer(&local_server.address)?
        }
    };
    let (watch, patience) = (&Watch::new(None), invocation.timeout);
    let door = Link { station: &stations[0], peer, side: Side::Client, patience, watch };
    let (plan, server) = (invocation.plan(&endpoint.settings()), door.peer_label());
    let links = enter(door, &stations, &plan).map_err(|error| door.abandon(error))?;
    lead(&links, invocation, &plan, server.clone(), report).map_err(|error| {
        let error = links[0].abandon(error);
        // The library names the connection's own port, which the user has never seen.
        match error.downcast_ref() {
            Some(verbline::Error::Peer { .. }) => {
                error.context(format!("lost the server at {server}"))
            }
            _ => error,
        }
    })?;
    stations.into_iter().try_for_each(Station::close)
}

/// Presents the plan at the server's door, and connects each station to the place that it is given.
pub fn enter<'a>(door: Link<'a>, stations: &'a [Station], plan: &Plan) -> Result<Vec<Link<'a>>> {
    // The address that led here also chooses the network for the other connections.
    let host = door.endpoint().peer_address(door.peer)?.sockets()[0];
    door.send(&Message::Hello(plan.clone()))?;
    let Message::Admitted { places, ticket } = door.receive()? else { return Err(door.confused()) };
    let stays = places.len() + 1 == stations.len();
    ensure!(stays || places.len() == stations.len(), door.confused());
    let mut links = Vec::from_iter(stays.then_some(door));
    for (station, place) in iter::zip(&stations[links.len()..], places) {
        let link = Link { station, peer: station.endpoint.add_peer(&place.on(host))?, ..door };
        link.complete(link.signal(ticket))?;
        links.push(link);
    }
    if !stays {
        door.part();
    }
    Ok(links)
}

fn lead(
    links: &[Link],
    invocation: &Invocation,
    plan: &Plan,
    server: String,
    report: &Report,
) -> Result<()> {
    let (link, endpoint) = (links[0], links[0].endpoint());
    // The server is now finding out how much memory it can lock.
    let Message::Accepted { memory: server_memory } =
        link.allowing_for(plan.largest_size() * plan.connections).receive()?
    else {
        return Err(link.confused());
    };
    let route = endpoint
        .route(link.peer)
        .context("the server left before the first measurement: check its log")?;
    let (local, device) = (is_shared_memory(&route), invocation.fabric.device.as_deref());
    if local && (device.is_some() || endpoint.transports().contains(&"verbs")) {
        say(format_args!(
            "note: the server is on this host, so this measures shared memory and not {}: use --transport verbs for that",
            device.unwrap_or("an RDMA device")
        ));
    }
    let bench = Bench::new(links, plan, invocation.cpus.clone())?;
    let setup = Setup {
        plan: plan.clone(),
        route,
        server,
        client_memory: bench.memory(),
        server_memory,
        cpus: invocation.cpus.list().iter().take(plan.threads).copied().collect(),
        settings: endpoint.settings(),
    };
    let fallback = match setup.single_copy() {
        None => Some(
            "some large messages were copied, for lack of pinned memory or windows: raise `ulimit -l` on both hosts",
        ),
        Some(true) => Some(
            "some large messages were copied twice, as the kernel refused to read them: check kernel.yama.ptrace_scope and any seccomp filter",
        ),
        // The report says that all of them are.
        Some(false) => None,
    };
    report.begin(setup)?;
    for (index, &size) in plan.sizes.iter().enumerate() {
        terminal::begin(format!("{} ({} of {})", size::show(size), index + 1, plan.sizes.len()));
        report.add(bench.lead(size)?)?;
        if terminal::is_interrupted() {
            break;
        }
    }
    terminal::end();
    link.send(&Message::Finish)?;
    let Message::Counted(theirs) = link.receive()? else { return Err(link.confused()) };
    let counters = Tally::of(links, &theirs);
    if let Some(warning) = fallback.filter(|_| counters.get("zero_copy_fallbacks") > 0) {
        say(format_args!("warning: {warning}"));
    }
    report.count(counters);
    Ok(())
}
