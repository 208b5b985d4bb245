//! What an endpoint tells people: why it waits, its counters, and a misspelt setting.

use std::os::fd::AsRawFd;

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{dup, dup2_stderr};

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(a_report_says_what_each_peer_is_waited_for),
    case!(a_stall_is_reported_once_if_the_setting_asks).real(),
    case!(stats_are_one_line_at_close).real(),
    case!(an_unknown_variable_is_named_with_the_nearest_setting).real(),
];

fn a_report_says_what_each_peer_is_waited_for(w: &World) {
    let ((a, b), absent) = (w.connected(Endpoint::builder()), w.vacant_address());
    let (peer, name) = (a.peer(&b), b.address().name());
    let sends = [peer, a.add_peer(&absent).unwrap()].map(|to| a.isend(to, 1, pattern(1, MIB)));
    let _receives = [Filter::new(0x2a).context(7).source(peer), Filter::new(0x50).ignore(0xf)]
        .map(|filter| a.irecv(filter, Vec::<u8>::new()));
    w.finish((0..5).map(|tag| b.isend(b.peer(&a), 0x60 + tag, pattern(1, 9))));
    w.until(|| a.counters().unexpected_messages == 5 && a.report().contains("so far"));
    let report = a.report();
    for expected in [
        &format!("endpoint {}: 4 operations under way, 45 of", a.address().name()),
        &format!("peer {name}: connected on {}", w.device()),
        "credits held, a credit limit of",
        "0 sends queued, 1 transfers out, 0 transfers in",
        "messages without a receive: 5, oldest first: context 0 tag 0x60, 9 bytes;",
        "receives without a message: 1, oldest first: context 7 tag 0x2a ignoring 0x0",
        "any peer\n    receives without a message: 1, oldest first: context 0 tag 0x50 ignoring 0xf",
        &format!("peer {}: connecting for", absent.name()),
        "attempts, 1 sends queued\n    so far: peer at",
    ] {
        assert!(report.contains(expected), "no `{expected}` in:\n{report}");
    }
    w.expect(b.irecv(1, vec![0; MIB]), 1, MIB);
    // Another endpoint takes the port, which ends the attempts with no deadline to race.
    let socket = absent.sockets()[0];
    let _other = w.try_open_beside(socket, Endpoint::builder().port(socket.port())).unwrap();
    assert_eq!(sends.map(|send| w.wait(send).0.is_ok()), [true, false]);
    assert!(a.report().contains(&format!("peer {}: failed: ", absent.name())));
}

fn a_stall_is_reported_once_if_the_setting_asks(w: &World) {
    if !w.is_child() {
        return drop(w.run_in_child(&["VERBLINE_STALL_REPORT=200ms"]));
    }
    let log = memfd_create(c"stderr", MFdFlags::empty()).unwrap();
    let read = || std::fs::read_to_string(format!("/proc/self/fd/{}", log.as_raw_fd())).unwrap();
    let (a, stderr) = (w.open(Endpoint::builder()), dup(std::io::stderr()).unwrap());
    dup2_stderr(&log).unwrap();
    w.pass(ms(400));
    let receive = a.irecv(0x2a, Vec::<u8>::new());
    let _ = (0..1000).any(|_| receive.wait_timeout(ms(50)) || !read().is_empty());
    w.pass(ms(1000));
    dup2_stderr(stderr).unwrap();
    let said = read();
    assert_eq!(said.matches("verbline: no operation has ended for 200.0ms").count(), 1, "{said}");
    assert!(said.contains("context 0 tag 0x2a"), "{said}");
}

fn stats_are_one_line_at_close(w: &World) {
    if w.is_child() {
        let (a, b) = (w.open(Endpoint::builder()), w.open(Endpoint::builder().stats(false)));
        return w.burst(&a, &b, 3, 100);
    }
    assert!(!w.run_in_child(&[]).contains("verbline stats:"));
    let said = w.run_in_child(&["VERBLINE_STATS=1"]);
    let lines: Vec<_> = said.lines().filter_map(|l| l.strip_prefix("verbline stats: ")).collect();
    let [line] = lines[..] else { panic!("expected one line of counters in:\n{said}") };
    let pairs: Vec<_> = line.split(' ').map(|pair| pair.split_once('=').unwrap()).collect();
    assert!(pairs.iter().map(|pair| pair.0).eq(Counters::default().iter().map(|pair| pair.0)));
    assert!(pairs.contains(&("messages_sent", "3")) && pairs.contains(&("bytes_sent", "300")));
}

fn an_unknown_variable_is_named_with_the_nearest_setting(w: &World) {
    if w.is_child() {
        let settings = w.open(Endpoint::builder()).settings();
        return assert!(settings.contains(&("max_credits", "9".into())));
    }
    let said = w.run_in_child(&["VERBLINE_EGAER_LIMIT=1", "VERBLINE_MAX_CREDITS=9"]);
    let warnings: Vec<_> = said.lines().filter(|line| line.starts_with("verbline: ")).collect();
    let [warning] = warnings[..] else { panic!("expected one warning in:\n{said}") };
    assert!(warning.contains("VERBLINE_EGAER_LIMIT") && warning.contains("VERBLINE_EAGER_LIMIT"));
}
