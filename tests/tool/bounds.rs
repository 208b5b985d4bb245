//! What a server gives a client, and that no client holds it for ever.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::process::{Device, Process, Server, run};
use crate::relay::relayed;
use crate::{DeviceTests, tests};

/// No transport changes these.
pub const SHM_TESTS: DeviceTests = tests![
    a_malformed_plan_is_refused,
    a_plan_that_is_too_long_or_too_large_is_refused_at_once,
    clients_share_the_seats_and_the_memory,
    a_run_by_count_is_cut_off_in_time,
    a_stopped_client_is_cut_off_before_its_timeout,
    a_timeout_holds_whatever_path_small_messages_take,
];

fn refused(server: &Server, arguments: &str, phrases: &[&str]) {
    let outcome = run(&mut server.client(arguments)).failed(1, phrases);
    assert!(outcome.stdout.is_empty(), "it had begun: {outcome:#?}");
}

fn a_malformed_plan_is_refused(device: &Device) {
    let server = device.serve("");
    let cases = [
        ("sizes", json!([1_u64 << 40]), "1 GiB at most"),
        ("sizes", json!(vec![8; 1000]), "1 to 64 sizes"),
        ("depth", json!(u64::MAX), "from 1 to 16384"),
        ("depth", json!(0), "from 1 to 16384"),
        ("connections", json!(65), "1 to 64 connections"),
        ("threads", json!(2), "each thread needs a connection"),
        ("pieces", json!(0), "1 to 1024 pieces"),
        ("limit", json!({"duration": {"secs": u64::MAX, "nanos": 0}}), "at most"),
    ];
    for (field, value, bound) in cases {
        let outcome = relayed(device, &server, "bw -n 5", |message| {
            if let Ok(mut hello @ Value::Object(_)) = serde_json::from_slice(message.bytes)
                && let Some(plan) = hello.get_mut("hello")
            {
                plan[field] = value.clone();
                *message.bytes = hello.to_string().into();
            }
        });
        outcome.failed(1, &["the server stopped", bound]);
    }
    server.assert_serves();
}

fn a_plan_that_is_too_long_or_too_large_is_refused_at_once(device: &Device) {
    let server = device.serve("");
    refused(&server, "bw -a -D 200", &["4600s", "3600s", "--max-duration"]);
    refused(&server, "bw -s 1G -q 4 -n 1", &["4 GiB", "--max-memory"]);
    server.assert_serves();
}

fn clients_share_the_seats_and_the_memory(device: &Device) {
    let server = device.serve("--max-clients 2 --max-memory 42M --timeout 600");
    let first = server.busy_client("bw -s 8M -t 2");
    first.signal(Signal::SIGSTOP);
    refused(&server, "bw -s 8M -t 2 -q 2", &["other clients leave", "--max-memory"]);
    // One seat is left, and is free again as soon as its client has gone.
    (0..3).for_each(|_| server.assert_serves());
    let second = server.busy_client("lat");
    second.signal(Signal::SIGSTOP);
    refused(&server, "lat", &["as many clients as it may (2)", "--max-clients"]);

    drop(first);
    server.process.await_stderr("disconnected without a goodbye");
    run(&mut server.client("bw -s 8M -t 2 -q 2 -n 2")).succeeded();
}

fn a_run_by_count_is_cut_off_in_time(device: &Device) {
    let server = device.serve("--max-duration 0.3");
    for test in ["bw -s 8", "lat", "bw -q 2", "bw --op put"] {
        run(&mut server.client(&format!("{test} -n 1000000000000")))
            .failed(1, &["the server stopped", "300ms", "--max-duration"]);
    }
}

fn a_stopped_client_is_cut_off_before_its_timeout(device: &Device) {
    let mut command = device.tool("bw -p 0 --max-duration 3 --timeout 600");
    let server = Server::start(command.env("VERBLINE_CLOSE_TIMEOUT", "0.1"), device);
    let client = Process::start(&mut server.client("bw -b -n 1000000000000"));
    server.process.await_stderr("serving bw");
    client.signal(Signal::SIGSTOP);
    server.process.await_stderr("--max-duration");
}

/// With these settings a small send ends only once the peer has read it, and not in order.
fn a_timeout_holds_whatever_path_small_messages_take(device: &Device) {
    let server = device.serve("");
    let mut command = server.client("bw -s 8 -D 600 --timeout 2");
    command.envs([("VERBLINE_EAGER_LIMIT", "0"), ("VERBLINE_CLOSE_TIMEOUT", "0.1")]);
    let client = Process::start(&mut command);
    client.await_stdout("size (B)");
    std::thread::sleep(std::time::Duration::from_millis(200));
    server.process.signal(Signal::SIGSTOP);
    client.finish().failed(1, &["the server was silent for 2.0s", "--timeout"]);
}
