//! The document that `bw --json` and `lat --json` print.

use std::collections::BTreeMap;

use serde::Serialize;

use super::findings::{Findings, Row, Setup};
use crate::connection::Settings;
use crate::egress::Egress;
use crate::plan::{Memory, Op, Protocol, Test};
use crate::tally::Tally;
use crate::terminal;

#[derive(Serialize)]
pub struct Body<'a> {
    label: Option<&'a str>,
    /// Absent if the run failed before a server accepted it.
    #[serde(flatten)]
    run: Option<Run<'a>>,
    verified: bool,
    interrupted: bool,
    results: &'a [Row],
    counters: &'a Tally,
}

#[derive(Serialize)]
pub struct Run<'a> {
    test: Test,
    op: Op,
    transport: String,
    device: &'a str,
    #[serde(flatten)]
    egress: &'a Egress,
    client_host: &'a str,
    server: &'a str,
    server_host: &'a str,
    bidirectional: bool,
    connections: usize,
    threads: usize,
    iov: usize,
    cpus: &'a [usize],
    protocol: Protocol,
    exposure: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    single_copy: Option<bool>,
    memory: Memory,
    server_memory: Memory,
    settings: BTreeMap<&'static str, &'a str>,
    server_settings: &'a Settings,
}

impl<'a> From<&'a Setup> for Run<'a> {
    fn from(setup: &'a Setup) -> Self {
        Self {
            test: setup.plan.test,
            op: setup.plan.op,
            transport: setup.route.transport.to_string(),
            device: &setup.route.device,
            egress: &setup.egress,
            client_host: &setup.client_host,
            server: &setup.server,
            server_host: &setup.server_host,
            server_settings: &setup.server_settings,
            bidirectional: setup.plan.bidirectional,
            connections: setup.plan.connections,
            threads: setup.plan.threads,
            iov: setup.plan.pieces,
            cpus: &setup.cpus,
            protocol: setup.plan.protocol,
            exposure: setup.exposure(),
            single_copy: setup.single_copy(),
            memory: setup.client_memory,
            server_memory: setup.server_memory,
            settings: setup.settings.iter().map(|(name, value)| (*name, value.as_str())).collect(),
        }
    }
}

pub fn body<'a>(findings: &'a Findings, label: Option<&'a str>, verified: bool) -> Body<'a> {
    Body {
        label,
        run: findings.setup.as_ref().map(Run::from),
        verified,
        interrupted: terminal::is_interrupted(),
        results: &findings.rows,
        counters: &findings.counters,
    }
}
