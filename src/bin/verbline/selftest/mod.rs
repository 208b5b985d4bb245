//! `verbline selftest`: tries the user's own adapter against the rules that the library relies on,
//! and writes a report for a bug.

mod rules;
mod tester;

use anyhow::Result;
use serde_json::json;

use self::tester::Tester;
use crate::check::{Check, Checks};
use crate::flags::Selftest;
use crate::output::{self, print, say};
use crate::sysfs::read;
use crate::{adapters, doctor};

pub fn run(command: &Selftest) -> Result<u8> {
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
