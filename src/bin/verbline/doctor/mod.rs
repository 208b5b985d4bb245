//! `verbline doctor`: what stands between this host and a working transfer, each with its cure.

mod cache;
mod devices;
mod host;
mod speed;
mod trials;

use anyhow::Result;
use serde_json::json;

pub use self::trials::usable_devices;
use crate::check::{Check, Checks, Status};
use crate::flags::Examination;
use crate::output::{print, print_json};
use crate::{adapters, mpi};

/// What can be learnt of this host without opening a device.
pub fn inspect(examination: &Examination) -> Vec<Check> {
    if examination.fabric.forces_shared_memory() {
        return vec![Check::skipped("devices", "shared memory was asked for"), host::single_copy()];
    }
    let (all, wanted) = (adapters::all(), examination.fabric.device_name());
    let is_used = |it: &&adapters::Adapter| {
        it.has_connections && wanted.as_ref().is_none_or(|name| *name == it.name)
    };
    let used: Vec<_> = all.iter().filter(is_used).collect();
    let mut checks = devices::check(&all, &examination.fabric);
    checks.extend(speed::check(&used, &examination.fabric));
    checks.push(host::locked_memory());
    checks.extend(cache::check(&used));
    checks.push(host::single_copy());
    checks
}

pub fn run(examination: &Examination) -> Result<u8> {
    // These fork, so they come before any thread.
    let for_mpi = mpi::examine().map(|(name, found)| match found {
        Ok(mpi::Part::Works(detail)) => Check::ok(name, detail),
        Ok(mpi::Part::Untried(why)) => Check::skipped(name, why),
        Err(error) => Check::of_error(name, &error).at_most_a_warning(),
    });
    let mut checks = Checks { all: Vec::new(), prints: !examination.json };
    checks.add(inspect(examination))?;
    let may_work = checks.count(Status::Failed) == 0;
    trials::local(examination, may_work, &mut checks)?;
    checks.add(for_mpi)?;
    if let Some(host) = &examination.host {
        trials::remote(examination, host, &mut checks)?;
    }
    if examination.json {
        let ok = checks.exit_status() == 0;
        print_json(json!({"test": "doctor", "ok": ok, "checks": checks.all}), None)?;
    } else {
        print(&format!("\n{}", checks.summary()))?;
    }
    Ok(checks.exit_status())
}
