//! The server: follows one client's plan after another, and outlives those that fail.

use anyhow::{Context, Result};
use verbline::{Counters, Endpoint, Filter};

use crate::flags::{DEFAULT_PORT, Invocation};
use crate::link::{Link, Message, is_shared_memory, tag};
use crate::measure::Bench;
use crate::plan::{Plan, Side, spelling};
use crate::say;
use crate::tally::Tally;

/// How a visit ended.
pub enum Visit {
    /// The peer never presented a plan, so it does not count as a client.
    Stranger(anyhow::Error),
    Client(Result<()>),
}

pub fn run(invocation: &Invocation, once: bool) -> Result<()> {
    let endpoint = invocation.builder().port(invocation.port.unwrap_or(DEFAULT_PORT)).open()?;
    say(listening(&endpoint));
    if invocation.has_client_flags() {
        say(
            "the client chooses what to measure and prints the results, so those flags are ignored here",
        );
    }
    let mut before = Counters::default();
    loop {
        match serve_next(&endpoint, invocation, &mut before, say)? {
            Visit::Client(outcome) if once => return outcome.and_then(|()| Ok(endpoint.close()?)),
            Visit::Client(Ok(())) => {}
            Visit::Client(Err(error)) | Visit::Stranger(error) => say(format_args!("{error:#}")),
        }
    }
}

/// Says where clients can reach the endpoint, and over what.
fn listening(endpoint: &Endpoint) -> String {
    let (address, transports) = (endpoint.address(), endpoint.transports());
    let port = address.sockets()[0].port();
    if !transports.contains(&"verbs") {
        return format!(
            "listening on port {port} over shared memory only: no other host or user can connect"
        );
    }
    let hosts: Vec<_> = address.sockets().iter().map(|socket| socket.ip().to_string()).collect();
    let local = if transports.contains(&"shm") { ", and over shared memory" } else { "" };
    format!("listening on port {port} of {} over verbs{local}", hosts.join(", "))
}

/// Sleeps until a peer speaks, serves it and lets it go. An error is the endpoint's own.
/// `before` is what earlier visits account for.
pub fn serve_next(
    endpoint: &Endpoint,
    invocation: &Invocation,
    before: &mut Counters,
    announce: impl Fn(String),
) -> Result<Visit> {
    let first =
        endpoint.probe(Filter::any(), None)?.context("an endless wait for a client ended")?;
    let link =
        Link { endpoint, peer: first.source, side: Side::Server, patience: invocation.timeout };
    let label = link.peer_label();
    let greeting = if first.tag == tag::CONTROL { link.receive() } else { Err(link.confused()) };
    let dropped = |error| link.abandon(error).context(format!("dropped the client at {label}"));
    let visit = match greeting {
        Ok(Message::Hello(plan)) => {
            let path = match endpoint.route(link.peer) {
                Some(route) if is_shared_memory(&route) => " over shared memory".into(),
                Some(route) => format!(" over {} on {}", route.transport, route.device),
                None => String::new(),
            };
            announce(format!("serving {} to {label}{path}", spelling(plan.test)));
            Visit::Client(follow(link, &plan, before).map_err(dropped))
        }
        Ok(_) => Visit::Stranger(dropped(link.confused())),
        Err(error) => Visit::Stranger(dropped(error)),
    };
    // The outcome is settled: a client that leaves untidily changes nothing about it.
    if let Err(error) = endpoint.remove_peer(link.peer) {
        log::info!("parting from {label}: {error}");
    }
    // The next client may have connected already, and that connection is its own to count.
    let connections = before.connections + 1;
    *before = endpoint.counters();
    before.connections = connections;
    Ok(visit)
}

fn follow(link: Link, plan: &Plan, before: &Counters) -> Result<()> {
    plan.check()?;
    let bench = Bench::new(link, plan)?;
    link.send(&Message::Accepted { memory: bench.memory() })?;
    // Between sizes the client frees and fills its buffers.
    let link = link.allowing_for(plan.largest_size());
    let mut sizes = plan.sizes.iter();
    loop {
        match (link.receive()?, sizes.next()) {
            (Message::Next, Some(&size)) => bench.follow(size)?,
            (Message::Finish, _) => {
                return link
                    .send(&Message::Counted(Tally::between(before, &link.endpoint.counters())));
            }
            _ => return Err(link.confused()),
        }
    }
}
