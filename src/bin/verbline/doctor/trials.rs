//! The checks that move data: within this host, and to a server on another.

use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use verbline::{Builder, Endpoint, Exposure, PeerError, Route, Transport};

use crate::adapters::{self, Adapter};
use crate::check::{Check, Checks};
use crate::client::{converse, finish};
use crate::connection::{Connection, is_shared_memory};
use crate::cpu::Cpus;
use crate::flags::{DEFAULT_PORT, Examination};
use crate::measure::Bench;
use crate::output::figure;
use crate::plan::{Limit, Plan};
use crate::station::Station;

const LARGE: usize = 1 << 20;

/// The devices that could carry a message, of those that the flags allow.
pub fn usable_devices(examination: &Examination) -> Vec<String> {
    let wanted = examination.fabric.device_name();
    let is_usable = |adapter: &Adapter| {
        wanted.as_ref().is_none_or(|name| *name == adapter.name)
            && adapter.has_connections
            && adapter.ports.iter().any(|port| port.is_active() && !port.addresses().is_empty())
    };
    adapters::all().into_iter().filter(is_usable).map(|adapter| adapter.name).collect()
}

pub fn local(examination: &Examination, may_work: bool, checks: &mut Checks) -> Result<()> {
    let Examination { fabric, timeout, .. } = examination;
    let devices =
        if fabric.forces_shared_memory() { Vec::new() } else { usable_devices(examination) };
    if !may_work {
        checks.add(
            ["verbs", "windows"].map(|name| Check::skipped(name, "the failure above comes first")),
        )?;
    }
    for device in devices.iter().filter(|_| may_work) {
        let builder =
            fabric.on(device).builder().map(|builder| builder.transport(Transport::Verbs));
        match builder.and_then(|builder| transfer(builder, *timeout)).context(device.clone()) {
            Ok(route) => {
                let moved = Check::ok("verbs", format!("{device} carried 1 MiB within this host"));
                checks.add([moved, windows(device, &route)])?;
            }
            Err(error) => checks.add([Check::of_error("verbs", &error)])?,
        }
    }
    checks.add([match transfer(Endpoint::builder().transport(Transport::Shm), *timeout) {
        Ok(_) => Check::ok("shared memory", "it carried 1 MiB"),
        Err(error) => Check::of_error("shared memory", &error),
    }])
}

/// Sends a large message between two endpoints of this process.
fn transfer(builder: Builder, patience: Duration) -> Result<Route> {
    let sender = builder.clone().progress_thread(true).open()?;
    let receiver = builder.open()?;
    let mut bytes = vec![0; LARGE];
    fastrand::fill(&mut bytes);
    let _send = sender.isend(sender.add_peer(&receiver.address())?, 0, bytes.clone());
    let receive = receiver.irecv(0, vec![0; LARGE]);
    if !receive.wait_timeout(patience + Duration::from_secs(1)) {
        sender.failed_peers().into_iter().try_for_each(|(_, error)| Err(error))?;
        anyhow::bail!("a message to this host did not arrive: see `dmesg` and `verbline selftest`");
    }
    let (status, found) = receive.wait();
    let source = status?.source;
    ensure!(
        found == bytes,
        "a message arrived with wrong bytes: report what `verbline selftest` writes"
    );
    receiver.route(source).context("the connection ended at once: see `dmesg`")
}

fn windows(device: &str, route: &Route) -> Check {
    let open_to_all = |way: &str| {
        Check::warning(
            "windows",
            format!("{device} exposes large messages {way}, open to every connected peer"),
            "unset VERBLINE_EXPOSURE if it is set, or keep strangers out with `export VERBLINE_KEY=$(openssl rand -hex 16)`",
        )
    };
    match route.exposure {
        Some(Exposure::Type2) => {
            Check::ok("windows", format!("{device} binds type 2 memory windows"))
        }
        Some(Exposure::Type1) => open_to_all("through type 1 windows"),
        _ => open_to_all("by registering each one, which is slower than a window"),
    }
}

/// A connection, a small message and a large one. The first that fails is the last to be tried.
pub fn remote(examination: &Examination, host: &str, checks: &mut Checks) -> Result<()> {
    const STEPS: [&str; 3] = ["connection", "small message", "large message"];
    let mut passed = Vec::new();
    let outcome = visit(examination, host, &mut passed);
    let done = passed.len();
    checks.add(STEPS.into_iter().zip(passed).map(|(name, detail)| Check::ok(name, detail)))?;
    let Err(error) = outcome else { return Ok(()) };
    let name = STEPS.get(done).unwrap_or(&"closing");
    let mut failure = Check::of_error(name, &error);
    if let Some(cure) = cure(&error, host, done) {
        failure.cure = Some(cure);
    }
    checks.add([failure])?;
    checks.add(
        STEPS
            .iter()
            .skip(done + 1)
            .map(|name| Check::skipped(name, "the failure above comes first")),
    )
}

fn visit(examination: &Examination, host: &str, passed: &mut Vec<String>) -> Result<()> {
    let stations = [Station::open(examination.fabric.builder()?)?];
    let peer = stations[0].endpoint.lookup(host, examination.port.unwrap_or(DEFAULT_PORT))?;
    let plan = Plan { limit: Limit::Iterations(3), ..Plan::round_trips(vec![8, LARGE]) };
    let talk = |conns: &[Connection], _| {
        passed.push(match conns[0].endpoint().route(conns[0].peer) {
            Some(route) if !is_shared_memory(&route) => {
                format!("{host} answers over verbs on {}", route.device)
            }
            _ => format!("{host} answers over shared memory"),
        });
        let bench = Bench::new(conns, &plan, Cpus::default())?;
        for (&size, name) in plan.sizes.iter().zip(["8 B", "1 MiB"]) {
            let micros = bench.lead(size)?.latency.map_or(0.0, |latency| 2.0 * latency.min);
            // A resume can find a way round the fault, as when the end with the lower MTU dials.
            ensure!(
                conns[0].endpoint().counters().outages == 0,
                "{name} arrived only after its connection had failed and been replaced: check the cables, the switches' error counters and `dmesg` on both hosts"
            );
            passed.push(format!("{name} went there and back unchanged, in {} us", figure(micros)));
        }
        finish(conns).map(drop)
    };
    converse(&stations, peer, examination.timeout, &plan, talk)
}

/// A command for what the library's own advice has none for.
fn cure(error: &Error, host: &str, steps_passed: usize) -> Option<String> {
    let cause = match error.downcast_ref() {
        Some(verbline::Error::Peer { cause, .. }) => Some(cause),
        _ => None,
    };
    match (cause, steps_passed) {
        (Some(PeerError::Refused(_)), 0) => {
            Some(format!("start `verbline bw` on {host}, with the same -p"))
        }
        (Some(PeerError::NoAnswer(_) | PeerError::NoRoute), 0) => Some(format!(
            "try `ping {host}`, run `verbline doctor` there, and let UDP port 4791 through any firewall"
        )),
        // Only packets of full size are lost if the MTUs differ.
        (_, 2) if !format!("{error}").starts_with("verification") => Some(format!(
            "give both hosts and every switch one MTU with `sudo ip link set IFACE mtu BYTES`, until `ping -M do -s $((BYTES - 28)) {host}` passes"
        )),
        _ => None,
    }
}
