//! What two results were made under. Runs that differ can be compared, but the user should know.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;

use super::saved::Saved;

/// Those of a run, and then those of a matrix.
const FIELDS: &str = "version transport device ib_port gid_index gid mtu interface_mtu client_host server_host \
    bidirectional connections threads iov cpus protocol exposure single_copy memory server_memory verified interrupted \
    seconds serial";

/// The field names are those of the JSON.
#[derive(Serialize)]
pub struct Difference {
    pub name: String,
    pub before: String,
    pub after: String,
}

/// Each condition that has other values in B than in A. One that a file lacks is not known to differ.
pub fn differences(saved: &[Saved; 2]) -> Vec<Difference> {
    let [a, mut b] = saved.each_ref().map(conditions);
    let show = |values: BTreeSet<String>| Vec::from_iter(values).join(" or ");
    let differ = |(name, before)| {
        let after = b.remove(&name).filter(|after| *after != before)?;
        Some(Difference { name, before: show(before), after: show(after) })
    };
    a.into_iter().filter_map(differ).collect()
}

/// The values that each condition has in a file's runs.
fn conditions(saved: &Saved) -> BTreeMap<String, BTreeSet<String>> {
    let mut found = BTreeMap::<_, BTreeSet<_>>::new();
    let mut add = |name: String, value: &Value| {
        // An editor may have written 1 as 1.0.
        let text = value.as_f64().map_or(value.to_string(), |number| number.to_string());
        if !value.is_null() {
            found.entry(name).or_default().insert(text);
        }
    };
    for run in &saved.runs {
        FIELDS.split(' ').for_each(|field| add(field.into(), &run[field]));
        for (field, whose) in [("settings", ""), ("server_settings", " at the server")] {
            for (name, value) in run[field].as_object().into_iter().flatten() {
                add(format!("VERBLINE_{}{whose}", name.to_uppercase()), value);
            }
        }
        for rank in run["ranks"].as_array().into_iter().flatten() {
            for source in rank["addresses"].as_array().into_iter().flatten() {
                let [host, device] =
                    [&rank["host"], &source["device"]].map(|it| it.as_str().unwrap_or("?"));
                for field in ["gid", "mtu", "interface_mtu"] {
                    add(format!("{field} of {device} on {host}"), &source[field]);
                }
            }
        }
    }
    found
}
