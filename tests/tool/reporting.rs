//! What the client prints, for people and for programs.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::Ipv6Addr;
use std::time::{Duration, SystemTime};

use nix::sys::signal::Signal;
use serde_json::json;
use verbline::Counters;

use crate::measuring::sweep;
use crate::process::{Device, Outcome, Process, assert_near, number, run};
use crate::{DeviceTests, tests};

pub const TESTS: DeviceTests = tests![
    the_document_has_its_promised_shape,
    a_result_says_when_and_where_it_was_made,
    a_sweep_with_warnings_gives_one_document,
    a_table_names_the_device_settings_and_units,
];

/// No transport changes these, and an emulated one would make them slow.
pub const SHM_TESTS: DeviceTests = tests![
    a_bandwidth_run_sweeps_by_default_only_with_loopback,
    rows_appear_as_they_finish,
    a_closed_pipe_ends_the_run_quietly,
    a_full_disk_is_an_error,
];

fn the_document_has_its_promised_shape(device: &Device) {
    let document = device.measure("bw -s 64KiB -n 20");
    let fields =
        ["format", "transport", "device", "verified", "error"].map(|name| document[name].clone());
    assert_eq!(
        fields,
        [json!(1), json!(device.transport()), json!(device.name()), json!(false), json!(null)]
    );

    let [row] = &document["results"].as_array().unwrap()[..] else {
        panic!("not one row: {document}")
    };
    assert_eq!((&row["size"], &row["iterations"]), (&json!(65536), &json!(20)));
    assert_near(number(&row["messages_per_s"]), 20.0 / number(&row["seconds"]), 1e-9);
    assert_near(number(&row["mib_per_s"]), number(&row["messages_per_s"]) / 16.0, 1e-9);
    assert_near(number(&row["gbit_per_s"]), number(&row["messages_per_s"]) * 524_288e-9, 1e-9);

    let counters = document["counters"].as_object().unwrap();
    let names: BTreeSet<_> = Counters::default().iter().map(|(name, _)| name).collect();
    assert_eq!(counters.keys().map(String::as_str).collect::<BTreeSet<_>>(), names);
    assert_eq!(counters["connections"], 2, "each end counts the one connection");
}

fn a_result_says_when_and_where_it_was_made(device: &Device) {
    let read = |path: &str| std::fs::read_to_string(path).unwrap().trim().to_owned();
    let start = SystemTime::now() - Duration::from_secs(1);
    let document = device.measure("lat -n 2");
    let date = humantime::parse_rfc3339(document["date"].as_str().unwrap()).unwrap();
    assert!((start..=SystemTime::now()).contains(&date), "{document}");
    let host = read("/proc/sys/kernel/hostname");
    assert!(document["client_host"] == host && document["server_host"] == host, "{document}");
    let Device::Verbs(name) = device else {
        return assert!(document["gid"].is_null() && document["mtu"].is_null(), "{document}");
    };
    let (port, index) = (&document["ib_port"], &document["gid_index"]);
    let port = format!("/sys/class/infiniband/{name}/ports/{port}");
    let gid: Ipv6Addr = read(&format!("{port}/gids/{index}")).parse().unwrap();
    assert_eq!(document["gid"], gid.to_string());
    if crate::guest::is_guest() && name.starts_with("rxe") {
        assert!(document["mtu"] == 4096 && document["interface_mtu"] == 4200, "{document}");
        // Against its own host, a client sends from the address that it sends to.
        assert!(document["server"].as_str().unwrap().contains(&gid.to_canonical().to_string()));
    }
}

fn a_sweep_with_warnings_gives_one_document(device: &Device) {
    let mut command = device.tool("bw --loopback -a -n 1 --json");
    command.envs([("VERBLINE_EAGER_LIMT", "1"), ("VERBLINE_STATS", "1"), ("RUST_LOG", "debug")]);
    let outcome = run(&mut command).succeeded();
    for noise in ["VERBLINE_EAGER_LIMT", "verbline stats:"] {
        assert!(outcome.stderr.iter().any(|line| line.contains(noise)), "{outcome:#?}");
    }
    assert_eq!(outcome.json()["results"].as_array().unwrap().len(), 23);
}

fn a_table_names_the_device_settings_and_units(device: &Device) {
    let table = |arguments: &str, phrases: &[&str]| {
        let outcome = device.run(&format!("{arguments} --loopback -n 30")).succeeded();
        let text = outcome.stdout.join("\n");
        assert!(
            phrases.iter().all(|phrase| text.contains(phrase)) && outcome.stderr.is_empty(),
            "{outcome:#?}"
        );
        let [row] = &outcome.rows()[..] else { panic!("not one row: {text}") };
        row.clone()
    };
    let transport = match device {
        Device::Verbs(name) => format!("transport verbs on {name}, exposure"),
        Device::Shm => "transport shared memory, ".into(),
    };
    let row = table(
        "bw -s 64k --verify --memory heap",
        &[&transport, "auto", "heap here", "MiB/s", "verified: every byte of 30"],
    );
    assert_eq!(row[..2], [65536.0, 30.0]);
    assert_near(row[3], row[4] / 16.0, 0.06);
    let row = table(
        "bw -s 64k --report_gbits --protocol eager",
        &["Gbit/s", "eager", "verification off"],
    );
    assert_near(row[3], row[4] * 524_288e-9, 0.06);
    let row = table("lat", &["half round trips", "median (us)"]);
    assert!(row.len() == 9 && row[2..7].is_sorted(), "{row:?}");
}

fn a_bandwidth_run_sweeps_by_default_only_with_loopback(device: &Device) {
    let sizes = |outcome: Outcome| -> Vec<_> {
        outcome.succeeded().rows().iter().map(|row| row[0]).collect()
    };
    assert_eq!(sizes(device.run("bw --loopback -n 1")), sweep());
    assert_eq!(sizes(run(&mut device.serve("").client("bw -n 1"))), [65536.0]);
}

fn rows_appear_as_they_finish(device: &Device) {
    let client = Process::start(&mut device.tool("bw --loopback -a -D 1"));
    client.await_stdout("size (B)");
    assert_eq!(client.await_stdout("").split_whitespace().next(), Some("2"));
    client.signal(Signal::SIGKILL);
    assert!(client.finish().rows().len() < 22, "the first row came with the last");
}

fn a_closed_pipe_ends_the_run_quietly(device: &Device) {
    for arguments in ["bw --loopback -a", "bw --loopback -s 8 -n 5 --json"] {
        let (_, mut writer) = std::io::pipe().unwrap();
        // A process that another test is starting holds the reader until its exec.
        while writer.write(b" ").is_ok() {
            std::thread::yield_now();
        }
        let outcome = Process::start_with(&mut device.tool(arguments), writer.into()).finish();
        assert!(outcome.code == Some(141) && outcome.stderr.is_empty(), "{outcome:#?}");
    }
}

fn a_full_disk_is_an_error(device: &Device) {
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let client =
        Process::start_with(&mut device.tool("bw --loopback -s 8 -n 5 --json"), full.into());
    client.finish().failed(1, &["standard output", "No space left"]);
}
