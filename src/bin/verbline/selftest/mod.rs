//! `verbline selftest`: tries the user's own adapter against the rules that the library relies on,
//! and writes a report for a bug.

pub mod mirror;
mod rules;

use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use clap::Args;
use serde_json::{Value, json};
use verbline::{Builder, DeviceError, Endpoint, Exposure, Peer, RemoteKey};

use self::rules::{Rule, Trial};
use crate::adapters::{self, read};
use crate::client::{converse, finish};
use crate::cpu::Cpus;
use crate::doctor::{self, Check, Checks, Status};
use crate::flags::{DEFAULT_PORT, Examination, Fabric};
use crate::link::{Link, Message};
use crate::output::{self, print};
use crate::plan::{Memory, Plan};
use crate::say;
use crate::server::{self, Bounds, Terms};
use crate::station::Station;

#[derive(Args)]
pub struct Command {
    #[command(flatten)]
    pub examination: Examination,
    /// Write the report to this file
    #[arg(long, value_name = "FILE", default_value = "verbline-selftest.txt")]
    report: PathBuf,
}

/// Settings that take other paths through an adapter, and the rules to try again with each.
type Variant = (fn(Builder) -> Builder, &'static [Rule]);

const ANYWHERE: &[Variant] = &[
    (|builder| builder, rules::ALL),
    (|builder| builder.spin_time(Duration::ZERO), &[("wake-ups", rules::eager)]),
];
const EXPOSURES: &[Variant] = &[
    (|builder| builder.exposure(Exposure::Type2), &[("type 2 window", rules::zero_copy)]),
    (|builder| builder.exposure(Exposure::Type1), &[("type 1 window", rules::zero_copy)]),
    (|builder| builder.exposure(Exposure::Region), &[("no window", rules::zero_copy)]),
];

struct Tester<'a> {
    examination: &'a Examination,
    checks: Checks,
    /// How each device was reached, and the endpoint's state after each failure.
    notes: Vec<Value>,
}

pub fn run(command: &Command) -> Result<u8> {
    let examination = &command.examination;
    let checks = Checks { all: Vec::new(), prints: !examination.json };
    let mut tester = Tester { examination, checks, notes: Vec::new() };
    let outcome = output::check_writable(&command.report).and_then(|()| tester.test_all());
    let Tester { checks, notes, .. } = tester;
    let (inspection, adapters) = (doctor::inspect(examination), adapters::all());
    let system = json!({
        "kernel": read("/proc/version"),
        "machine": std::env::consts::ARCH,
        "distribution": read("/etc/os-release").and_then(|text| {
            Some(text.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="))?.replace('"', ""))
        }),
        "libraries": libraries(),
    });
    if examination.json {
        let ok = outcome.is_ok() && checks.exit_status() == 0;
        let body = json!({
            "test": "selftest", "ok": ok, "checks": checks.all, "host_checks": inspection,
            "system": system, "adapters": adapters, "notes": notes,
        });
        output::print_json(body, outcome.as_ref().err())?;
    }
    outcome?;
    let lines =
        |checks: &[Check]| checks.iter().map(|check| format!("{check}\n")).collect::<String>();
    let report = format!(
        "Verbline {} self-test, {}: {}\n\n{}\nThis host\n\n{}\n{:#}\n",
        env!("CARGO_PKG_VERSION"),
        examination
            .host
            .as_ref()
            .map_or("within one host".into(), |host| format!("against {host}")),
        checks.summary(),
        lines(&checks.all),
        lines(&inspection),
        json!({"system": system, "adapters": adapters, "notes": notes}),
    );
    output::write_file(&command.report, &report)?;
    if !examination.json {
        print(&format!("\n{}", checks.summary()))?;
    }
    say(format_args!(
        "wrote {}, which names this host's devices and addresses",
        command.report.display()
    ));
    Ok(checks.exit_status())
}

/// The RDMA libraries in this process. Their file names hold their versions.
fn libraries() -> Vec<String> {
    let maps = read("/proc/self/maps").unwrap_or_default();
    let names = maps.lines().filter_map(|line| Some(line.rsplit_once('/')?.1));
    let mut found: Vec<_> = names
        .filter(|name| name.starts_with("libibverbs.") || name.starts_with("librdmacm."))
        .map(String::from)
        .collect();
    found.sort();
    found.dedup();
    found
}

impl Tester<'_> {
    fn test_all(&mut self) -> Result<()> {
        let Examination { fabric, host, .. } = self.examination;
        if fabric.forces_shared_memory() {
            return ANYWHERE.iter().try_for_each(|variant| self.test(fabric, variant).map(drop));
        }
        let devices = doctor::usable_devices(self.examination);
        ensure!(
            !devices.is_empty(),
            "no RDMA device is ready to test: see `verbline doctor`, or test shared memory with --transport shm"
        );
        // To another host, the route decides which device is tested.
        let fabrics = match host {
            Some(_) => vec![fabric.on_verbs()],
            None => devices.iter().map(|device| fabric.on(device).on_verbs()).collect(),
        };
        for fabric in &fabrics {
            for variant in ANYWHERE.iter().chain(EXPOSURES) {
                if !self.test(fabric, variant)? {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Tries the rules in turn, on a new connection after each that fails. Says whether it could connect.
    fn test(&mut self, fabric: &Fabric, &(adjust, mut rules): &Variant) -> Result<bool> {
        while let [(name, _), ..] = rules {
            let (mut tried, mut connected) = (0, false);
            let outcome = self.session(fabric, adjust, rules, &mut tried, &mut connected);
            let Err(error) = outcome else { break };
            if error.is::<std::io::Error>() {
                return Err(error);
            } else if !connected && lacks_windows(&error) {
                self.checks.add([Check::skipped(name, "the adapter cannot bind one")])?;
                break;
            } else if !connected {
                self.checks.add([Check::of_error("connection", &error)])?;
                return Ok(false);
            }
            let name = rules.get(tried).map_or("closing", |(name, _)| name);
            let failure = Check { status: Status::Failed, ..Check::ok(name, format!("{error:#}")) };
            self.checks.add([failure])?;
            rules = rules.get(tried + 1..).unwrap_or_default();
        }
        Ok(true)
    }

    fn session(
        &mut self,
        fabric: &Fabric,
        adjust: fn(Builder) -> Builder,
        rules: &[Rule],
        passed: &mut usize,
        connected: &mut bool,
    ) -> Result<()> {
        let stations = [Station::open(adjust(fabric.builder()?))?];
        let (endpoint, patience) = (&stations[0].endpoint, self.examination.timeout);
        let peer = match &self.examination.host {
            Some(host) => endpoint.lookup(host, self.examination.port.unwrap_or(DEFAULT_PORT))?,
            None => start_mirror(endpoint, fabric, patience)?,
        };
        let plan = Plan { memory: Some(Memory::Heap), ..Plan::round_trips(vec![mirror::MAX_LEN]) };
        let talk = |links: &[Link], _| {
            let link = links[0].allowing_for(mirror::MAX_LEN);
            link.send(&Message::Mirror)?;
            let Message::Exposed { key, .. } = link.receive()? else { return Err(link.confused()) };
            let route = endpoint.route(link.peer).context("the server left: check its log")?;
            *connected = true;
            if rules.len() == rules::ALL.len() {
                let settings: Value = endpoint.settings().into_iter().collect();
                self.notes.push(json!({"route": format!("{route:?}"), "settings": settings}));
            }
            let trial = Trial { link, key: RemoteKey::from_bytes(&key)? };
            for (name, rule) in rules {
                let detail =
                    rule(&trial).with_context(|| route.device.clone()).inspect_err(|_| {
                        let state: Value = endpoint.report().lines().collect();
                        let counters: Value = endpoint.counters().iter().collect();
                        self.notes
                            .push(json!({"after": name, "state": state, "counters": counters}));
                    })?;
                self.checks.add([Check::ok(name, format!("{}: {detail}", route.device))])?;
                *passed += 1;
            }
            finish(links).map(drop)
        };
        converse(&stations, peer, patience, &plan, talk)?;
        stations.into_iter().try_for_each(Station::close)
    }
}

fn lacks_windows(error: &Error) -> bool {
    matches!(error.downcast_ref(), Some(verbline::Error::Device(DeviceError::NoWindows { .. })))
}

/// Starts a server for one session, on a thread of this process.
fn start_mirror(endpoint: &Endpoint, fabric: &Fabric, patience: Duration) -> Result<Peer> {
    let door = Station::open(fabric.builder()?)?;
    let peer = endpoint.add_peer(&door.endpoint.address())?;
    let terms =
        Terms { fabric: fabric.clone(), patience, cpus: Cpus::default(), bounds: Bounds::NONE };
    // Its client hears of every failure, and reports it.
    let serve = move || drop(server::serve_one(&door, &terms, |_| ()));
    thread::Builder::new().spawn(serve).context("cannot start a thread: check `ulimit -u`")?;
    Ok(peer)
}
