//! The lives of servers: who waits for whom, and what a server survives.

use std::thread;
use std::time::Duration;

use nix::sys::signal::Signal;
use verbline::Filter;

use crate::process::{DEADLINE, Device, Process, run};
use crate::{DeviceTests, tests};

pub const TESTS: DeviceTests = tests![
    a_client_waits_for_a_server_that_is_starting,
    one_server_takes_any_test_and_counts_each_client_apart,
    a_server_outlives_a_killed_client,
    a_server_gives_up_on_a_stopped_client,
    a_stranger_is_not_the_one_client_of_once,
    the_loopback_server_dies_with_its_parent,
    loopback_runs_do_not_collide,
];

fn a_client_waits_for_a_server_that_is_starting(device: &Device) {
    let placeholder = device.builder().open().unwrap();
    let (target, port) = (Device::host_of(&placeholder), placeholder.address().sockets()[0].port());
    placeholder.close().unwrap();

    let mut client = Process::start(&mut device.tool(&format!("bw {target} -n 5")));
    thread::sleep(Duration::from_secs(2));
    assert!(client.is_running(), "{:#?}", client.finish());
    let server = device.run(&format!("bw --once -p {port}")).succeeded();
    assert!(server.stdout.is_empty(), "{server:#?}");
    assert_eq!(client.finish().succeeded().rows().len(), 1);
}

fn one_server_takes_any_test_and_counts_each_client_apart(device: &Device) {
    let mut server = device.serve("");
    let messages = |arguments| {
        run(&mut server.client(arguments)).succeeded().json()["counters"]["messages_received"]
            .clone()
    };
    let first = messages("bw -s 8 -n 500 --json");
    assert!(messages("lat -n 10 --json").as_u64().unwrap() < 500);
    assert_eq!(messages("bw -s 8 -n 500 --json"), first);
    assert!(server.process.is_running());
}

fn a_server_outlives_a_killed_client(device: &Device) {
    let server = device.serve("");
    for test in ["bw -s 8", "bw -b -s 1M", "lat"] {
        drop(server.busy_client(test));
        server.process.await_stderr("dropped the client");
    }
    server.assert_serves();
}

fn a_server_gives_up_on_a_stopped_client(device: &Device) {
    let server = device.serve("--timeout 3");
    let client = server.busy_client("lat");
    client.signal(Signal::SIGSTOP);
    server.process.await_stderr("the client was silent");
    server.assert_serves();
}

fn a_stranger_is_not_the_one_client_of_once(device: &Device) {
    let server = device.serve("--once");
    let stranger = device.builder().open().unwrap();
    let peer = stranger.lookup(&server.hosts[0].to_string(), server.port).unwrap();
    stranger.send(peer, 7, b"hello?").unwrap();
    server.process.await_stderr("does not expect");

    // Its refusal shows which tag the server reads, so that the next rubbish is read too.
    let tag = stranger.probe(Filter::any(), Some(DEADLINE)).unwrap().unwrap().tag;
    for rubbish in [b"\xff\x00{".to_vec(), b"\"finish\"".to_vec(), vec![b' '; 100_000]] {
        let stranger = device.builder().open().unwrap();
        let peer = stranger.lookup(&server.hosts[0].to_string(), server.port).unwrap();
        let _sending = stranger.isend(peer, tag, rubbish);
        server.process.await_stderr("does not expect");
    }
    server.assert_serves();
    server.process.finish().succeeded();
}

fn the_loopback_server_dies_with_its_parent(device: &Device) {
    let client = Process::start(&mut device.tool("lat --loopback -D 600"));
    client.await_stdout("size (B)");
    let children =
        std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", client.id())).unwrap();
    // A stopped child cannot notice that its peer has gone, so only the kernel can end it.
    let child = nix::unistd::Pid::from_raw(children.trim().parse().unwrap());
    nix::sys::signal::kill(child, Signal::SIGSTOP).unwrap();
    client.signal(Signal::SIGKILL);
    // This returns only when the child too has closed the standard error that they share.
    assert_eq!(client.finish().code, None);
}

fn loopback_runs_do_not_collide(device: &Device) {
    let first = Process::start(&mut device.tool("lat --loopback -D 600"));
    first.await_stdout("size (B)");
    assert_eq!(device.measure("bw -s 8 -n 5 --verify")["verified"], true);
}
