//! A run as a person at a terminal sees it: progress, Ctrl-C, and the processors that it takes.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::json;

use crate::process::{Device, Process, TOOL, number, run};
use crate::{DeviceTests, tests};

pub const SHM_TESTS: DeviceTests = tests![
    ctrl_c_ends_the_row_and_prints_it,
    ctrl_c_gives_one_document_even_if_the_server_is_stopped,
    progress_shows_on_a_terminal_and_not_in_a_pipe,
    each_end_is_pinned_to_its_cpu,
    an_idle_server_sleeps,
];

fn ctrl_c_ends_the_row_and_prints_it(device: &Device) {
    for test in ["bw -a -b", "bw -q 2 --threads 2", "lat -a", "bw --op get", "bw --op put -b"] {
        let mut command = device.tool(&format!("{test} --loopback -D 600 --verify"));
        let client = Process::start(command.process_group(0));
        client.await_stdout("size (B)");
        // A terminal signals the server's process too.
        killpg(Pid::from_raw(client.id() as i32), Signal::SIGINT).unwrap();
        let outcome = client.finish();
        assert!(outcome.code == Some(130) && outcome.stderr.is_empty(), "{outcome:#?}");
        assert!(matches!(&outcome.rows()[..], [row] if row[1] >= 1.0), "{outcome:#?}");
        assert!(outcome.stdout.last().unwrap().starts_with("verified"), "{outcome:#?}");
    }
}

fn ctrl_c_gives_one_document_even_if_the_server_is_stopped(device: &Device) {
    let server = device.serve("");
    let client = Process::start(&mut server.client("bw -D 600 --timeout 600 --json"));
    server.process.await_stderr("serving bw");
    server.process.signal(Signal::SIGSTOP);
    client.signal(Signal::SIGINT);
    let document = client.finish().failed(130, &["interrupted", "server"]).json();
    assert_eq!((&document["interrupted"], &document["results"]), (&json!(true), &json!([])));
}

fn progress_shows_on_a_terminal_and_not_in_a_pipe(device: &Device) {
    // The server is stopped, so the wait for it lasts until the test has seen what it wants.
    let server = device.serve("");
    server.process.signal(Signal::SIGSTOP);
    let arguments = format!("lat 127.0.0.1:{} {}", server.port, device.flags());
    let line = format!("VERBLINE_CONNECT_TIMEOUT=600 '{TOOL}' {arguments}");
    let pipeline = r#"script -qfec "$0" /dev/null | stdbuf -o0 tr '\r' '\n'"#;
    let watched = Process::start(Command::new("sh").args(["-c", pipeline, &line]));
    let piped = Process::start(server.client("lat -n 5").env("VERBLINE_CONNECT_TIMEOUT", "600"));
    // A busy machine may skip any one second.
    while let shown = watched.await_stdout("waiting for 127.0.0.1: ")
        && (shown.contains(": 0 s") || shown.contains(": 1 s"))
    {}
    server.process.signal(Signal::SIGCONT);
    watched.await_stdout("size (B)");
    watched.finish();
    let outcome = piped.finish().succeeded();
    assert!(outcome.stderr.is_empty() && !outcome.stdout.concat().contains('\x1b'), "{outcome:#?}");
}

fn allowed_cpus(process: impl std::fmt::Display) -> String {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    list.unwrap().trim().into()
}

fn each_end_is_pinned_to_its_cpu(device: &Device) {
    let ours = allowed_cpus("self");
    let ends: Vec<_> = ours.split([',', '-']).collect();
    let (first, last) = (ends[0], ends[ends.len() - 1]);
    let client =
        Process::start(&mut device.tool(&format!("lat --loopback -a --cpus {last},{first}")));
    client.await_stdout("size (B)");
    client.await_stdout("");
    let server = fs::read_to_string(format!("/proc/{0}/task/{0}/children", client.id())).unwrap();
    assert_eq!([allowed_cpus(client.id()), allowed_cpus(server.trim())], [last, first]);
    drop(client);
    device.run("bw --loopback --cpus 1023").failed(1, &["CPU 1023", "taskset"]);
}

fn an_idle_server_sleeps(device: &Device) {
    let server = device.serve("");
    let row =
        run(&mut server.client("bw -s 8 -D 0.1 --json")).succeeded().json()["results"][0].take();
    for end in ["cpu_percent", "server_cpu_percent"] {
        assert!((1e-6..300.0).contains(&number(&row[end])), "{row}");
    }
    // A thread that polled would be runnable, however busy the machine.
    let is_asleep = || {
        let threads = fs::read_dir(format!("/proc/{}/task", server.process.id())).unwrap();
        let states: Vec<_> = threads
            .flatten()
            .flat_map(|task| fs::read_to_string(task.path().join("stat")))
            .collect();
        states.len() == 2 && states.iter().all(|stat| stat.contains(") S "))
    };
    let mut looks = (0..6000).inspect(|_| thread::sleep(Duration::from_millis(20)));
    assert!(looks.any(|_| is_asleep()), "the door and its service thread alone are left, asleep");
}
