//! The client: reaches a server, leads it through the plan, and reports each size.

use anyhow::{Context, Result};

use crate::flags::{DEFAULT_PORT, Invocation, Target};
use crate::link::{Link, Message, is_shared_memory};
use crate::loopback::LocalServer;
use crate::measure::Bench;
use crate::plan::{Plan, Side};
use crate::report::{Report, Setup};
use crate::say;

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
    lead(link, invocation, &plan, report).map_err(|error| link.abandon(error))?;
    Ok(endpoint.close()?)
}

fn lead(link: Link, invocation: &Invocation, plan: &Plan, report: &mut Report) -> Result<()> {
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
    let local = is_shared_memory(&route);
    if local && (invocation.device.is_some() || link.endpoint.transports().contains(&"verbs")) {
        say(format_args!(
            "note: the server is on this host, so this measures shared memory and not {}: use --transport verbs for that",
            invocation.device.as_deref().unwrap_or("an RDMA device")
        ));
    }
    let bench = Bench::new(link, plan)?;
    let setup = Setup {
        plan: plan.clone(),
        route,
        server: link.peer_label(),
        client_memory: bench.memory(),
        server_memory,
        settings: link.endpoint.settings(),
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
    for &size in &plan.sizes {
        report.add(bench.lead(size)?)?;
    }
    link.send(&Message::Finish)?;
    let Message::Counted(theirs) = link.receive()? else { return Err(link.confused()) };
    let counters = theirs.plus(&link.endpoint.counters());
    if let Some(warning) = fallback.filter(|_| counters.get("zero_copy_fallbacks") > 0) {
        say(format_args!("warning: {warning}"));
    }
    report.count(counters);
    Ok(())
}
