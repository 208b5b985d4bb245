//! The client: reaches a server, leads it through the plan, and reports each size.

use std::iter;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use verbline::{Peer, Transport};

use crate::connection::{Connection, Message, Server, Watch, is_shared_memory};
use crate::egress::Egress;
use crate::flags::{DEFAULT_PORT, Invocation, Target};
use crate::loopback::LocalServer;
use crate::measure::Bench;
use crate::output::{self, say};
use crate::plan::{Plan, Side};
use crate::report::{Report, Setup};
use crate::station::Station;
use crate::tally::Tally;
use crate::{size, sysfs, terminal};

pub fn run(invocation: &Invocation, target: &Target, report: &Report) -> Result<()> {
    invocation.cpus.check()?;
    invocation.output().plot.as_deref().map(output::check_writable).transpose()?;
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
    let plan = invocation.plan(&endpoint.settings());
    let server = endpoint.peer_address(peer)?.sockets()[0];
    let talk = |conns: &[Connection], about| lead(conns, invocation, &plan, server, about, report);
    converse(&stations, peer, invocation.timeout, &plan, talk)?;
    stations.into_iter().try_for_each(Station::close)
}

/// Has the server at `peer` accept the plan, and gives `talk` the connections and what the
/// server says of itself. If that fails, the server is told why, or its own reason is given.
pub fn converse(
    stations: &[Station],
    peer: Peer,
    patience: Duration,
    plan: &Plan,
    talk: impl FnOnce(&[Connection], Server) -> Result<()>,
) -> Result<()> {
    let watch = &Watch::new(None);
    let conn = Connection { station: &stations[0], peer, side: Side::Client, patience, watch };
    let server = conn.peer_label();
    let conns = enter(conn, stations, plan).map_err(|error| conn.abandon(error))?;
    // The server is now finding out how much memory it can lock.
    let conn = conns[0].allowing_for(plan.largest_size() * plan.connections);
    let outcome = conn.receive().and_then(|answer| match answer {
        Message::Accepted(about) => talk(&conns, about),
        _ => Err(conn.confused()),
    });
    outcome.map_err(|error| match conn.abandon(error) {
        // The library names the connection's own port, which the user has never seen.
        error if matches!(error.downcast_ref(), Some(verbline::Error::Peer { .. })) => {
            error.context(format!("lost the server at {server}"))
        }
        error => error,
    })
}

/// Ends the conversation, and returns both ends' counters.
pub fn finish(conns: &[Connection]) -> Result<Tally> {
    conns[0].send(&Message::Finish)?;
    let Message::Counted(theirs) = conns[0].receive()? else { return Err(conns[0].confused()) };
    Ok(Tally::of(conns.iter().map(Connection::endpoint), &theirs))
}

/// Presents the plan to the server's listener, and connects each station to its place.
fn enter<'a>(
    conn: Connection<'a>,
    stations: &'a [Station],
    plan: &Plan,
) -> Result<Vec<Connection<'a>>> {
    // The address that led here also chooses the network for the other connections.
    let host = conn.endpoint().peer_address(conn.peer)?.sockets()[0];
    conn.send(&Message::Hello(plan.clone()))?;
    let Message::Admitted { places, ticket } = conn.receive()? else {
        return Err(conn.confused());
    };
    let stays = places.len() + 1 == stations.len();
    ensure!(stays || places.len() == stations.len(), conn.confused());
    let mut conns = Vec::from_iter(stays.then_some(conn));
    for (station, place) in iter::zip(&stations[conns.len()..], places) {
        let conn =
            Connection { station, peer: station.endpoint.add_peer(&place.on(host))?, ..conn };
        conn.complete(conn.signal(ticket))?;
        conns.push(conn);
    }
    if !stays {
        conn.part();
    }
    Ok(conns)
}

fn lead(
    conns: &[Connection],
    invocation: &Invocation,
    plan: &Plan,
    server: SocketAddr,
    about: Server,
    report: &Report,
) -> Result<()> {
    let (conn, endpoint) = (conns[0], conns[0].endpoint());
    let route = endpoint
        .route(conn.peer)
        .context("the server left before the first measurement: check its log")?;
    let (local, device) = (is_shared_memory(&route), invocation.fabric.device.as_deref());
    if local
        && (invocation.fabric.has_verbs_flags()
            || endpoint.transports().contains(&Transport::Verbs))
    {
        say(format_args!(
            "note: the server is on this host, so this measures shared memory and not {}: use --transport verbs for that",
            device.unwrap_or("an RDMA device")
        ));
    }
    let bench = Bench::new(conns, plan, invocation.cpus.clone())?;
    let setup = Setup {
        plan: plan.clone(),
        client_host: sysfs::host_name(),
        egress: Egress::towards(server, endpoint, &route.device),
        route,
        server: server.to_string(),
        server_host: about.host,
        server_settings: about.settings,
        client_memory: bench.memory(),
        server_memory: about.memory,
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
    let counters = finish(conns)?;
    if let Some(warning) = fallback.filter(|_| counters.get("zero_copy_fallbacks") > 0) {
        say(format_args!("warning: {warning}"));
    }
    report.count(counters);
    Ok(())
}
