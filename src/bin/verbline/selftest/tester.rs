//! Takes each device through the rules, on a connection for each choice of settings.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use serde_json::{Value, json};
use verbline::{Builder, DeviceError, Endpoint, Exposure, Peer, RemoteKey};

use super::rules::{self, Rule, Trial};
use crate::check::{Check, Checks, Status};
use crate::client::{converse, finish};
use crate::connection::{Connection, Message};
use crate::cpu::Cpus;
use crate::doctor;
use crate::flags::{Bounds, DEFAULT_PORT, Examination, Fabric, Terms};
use crate::plan::{Memory, Plan};
use crate::server::{self, mirror};
use crate::station::Station;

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

pub struct Tester<'a> {
    pub examination: &'a Examination,
    pub checks: Checks,
    /// How each device was reached, and the endpoint's state after each failure.
    pub notes: Vec<Value>,
}

impl Tester<'_> {
    pub fn test_all(&mut self) -> Result<()> {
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
        let talk = |conns: &[Connection], _| {
            let conn = conns[0].allowing_for(mirror::MAX_LEN);
            conn.send(&Message::Mirror)?;
            let Message::Exposed { key, .. } = conn.receive()? else { return Err(conn.confused()) };
            let route = endpoint.route(conn.peer).context("the server left: check its log")?;
            *connected = true;
            if rules.len() == rules::ALL.len() {
                let settings: Value = endpoint.settings().into_iter().collect();
                self.notes.push(json!({"route": format!("{route:?}"), "settings": settings}));
            }
            let trial = Trial { conn, key: RemoteKey::from_bytes(&key)? };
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
            finish(conns).map(drop)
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
    let listener = Station::open(fabric.builder()?)?;
    let peer = endpoint.add_peer(&listener.endpoint.address())?;
    let terms =
        Terms { fabric: fabric.clone(), patience, cpus: Cpus::default(), bounds: Bounds::NONE };
    // Its client hears of every failure, and reports it.
    let serve = move || drop(server::serve_one(&listener, &terms, |_| ()));
    thread::Builder::new().spawn(serve).context("cannot start a thread: check `ulimit -u`")?;
    Ok(peer)
}
