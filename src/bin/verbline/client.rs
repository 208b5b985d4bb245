//! The client: reaches a server, leads it through the plan, and reports each size.

use anyhow::{Context, Result};

use crate::flags::{DEFAULT_PORT, Invocation, Target};
use crate::link::{Link, Message};
use crate::loopback::LocalServer;
use crate::measure::Bench;
use crate::plan::{Plan, Side};
use crate::report::{Report, Setup};

pub fn run(invocation: &Invocation, target: &Target, report: &mut Report) -> Result<()> {
    // Declared before the endpoint, so that the server is still there when the endpoint closes.
    let local_server;
    let endpoint = invocation.builder().open()?;
    let peer = match target {
        Target::Host(host) => endpoint.lookup(host, invocation.port.unwrap_or(DEFAULT_PORT))?,
        Target::Loopback => {
            local_server = LocalServer::start(invocation)?;
            endpoint.add_peer(&local_server.address)?
        }
    };
    let link = Link { endpoint: &endpoint, peer, side: Side::Client, patience: invocation.timeout };
    let plan = invocation.plan(&endpoint.settings());
    lead(link, &plan, report).map_err(|error| link.abandon(error))?;
    Ok(endpoint.close()?)
}

fn lead(link: Link, plan: &Plan, report: &mut Report) -> Result<()> {
    link.send(&Message::Hello(plan.clone()))?;
    // The server is now finding out how much memory it can lock.
    let Message::Accepted { memory: server_memory } =
        link.allowing_for(plan.largest_size()).receive()?
    else {
        return Err(link.confused());
    };
    let route = link
        .endpoint
        .route(link.peer)
        .context("the server left before the first measurement: check its log")?;
    let bench = Bench::new(link, plan)?;
    report.begin(Setup {
        plan: plan.clone(),
        route,
        server: link.peer_label(),
        client_memory: bench.memory(),
        server_memory,
        settings: link.endpoint.settings(),
    })?;
    for &size in &plan.sizes {
        report.add(bench.lead(size)?)?;
    }
    link.send(&Message::Finish)?;
    let Message::Counted(theirs) = link.receive()? else { return Err(link.confused()) };
    let counters = theirs.plus(&link.endpoint.counters());
    if counters.get("zero_copy_fallbacks") > 0 {
        crate::say(
            "warning: some large messages were copied, for lack of pinned memory or windows: raise `ulimit -l` on both hosts",
        );
    }
    report.count(counters);
    Ok(())
}
