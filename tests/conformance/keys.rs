//! The job key: who gets in, what a stranger can cost, and where the key must not show.

use std::os::unix::fs::PermissionsExt;

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(peers_with_one_key_connect_in_every_way).seeds(10),
    case!(a_wrong_or_missing_key_is_refused_both_ways),
    case!(a_namesake_without_the_key_cannot_displace_a_connection),
    case!(a_recorded_handshake_delivers_nothing_and_displaces_nothing),
    case!(handshakes_that_stop_halfway_are_limited_in_number_and_time).simulated(),
    case!(one_recording_holds_one_link).simulated(),
    case!(an_empty_key_in_the_environment_is_an_error).local(),
    case!(the_key_is_never_shown).seeds(1),
    case!(a_key_file_serves_as_the_key_unless_others_can_read_it).real(),
];

const KEY: &str = "0123456789abcdef-ours";

fn keyed(key: &str) -> Builder {
    if key.is_empty() { Endpoint::builder() } else { Endpoint::builder().key(key) }
}

fn peers_with_one_key_connect_in_every_way(w: &World) {
    let (a, b) = w.pair(keyed(KEY));
    let crossing =
        [(&a, &b), (&b, &a)].map(|(from, to)| from.isend(from.peer(to), 1, pattern(1, 8)));
    w.finish(crossing);
    [&a, &b].into_iter().for_each(|node| _ = w.expect(node.irecv(1, vec![0; 8]), 1, 8));
    let (c, socket) = (w.open(keyed(KEY)), b.address().sockets()[0]);
    let found = c.lookup(&socket.ip().to_string(), socket.port()).unwrap();
    assert_eq!(c.peer_address(found).unwrap().name(), b.address().name());
    w.transfer(&c, &b, 100 * KIB);
    assert_eq!(b.counters().protocol_errors, 0);
}

fn a_wrong_or_missing_key_is_refused_both_ways(w: &World) {
    for (ours, theirs) in [(KEY, "0123456789abcdef-other"), (KEY, ""), ("", KEY)] {
        let (a, b) = (w.open(keyed(ours)), w.open(keyed(theirs)));
        let (result, buffer) = w.wait(a.isend(a.peer(&b), 1, pattern(1, 8)));
        assert_eq!(cause(result, &b.address()), PeerError::WrongKey);
        check(1, &buffer);
        let socket = b.address().sockets()[0];
        let error = a.lookup(&socket.ip().to_string(), socket.port()).unwrap_err();
        assert!(matches!(error, Error::Peer { name: None, cause: PeerError::WrongKey, .. }));
        assert!(error.to_string().contains("VERBLINE_KEY"), "{error}");
        let counted = b.counters();
        assert_eq!((counted.connections, counted.frames_received), (0, 0));
        assert_eq!(counted.protocol_errors as usize, b.address().sockets().len() + 1);
    }
}

fn a_namesake_without_the_key_cannot_displace_a_connection(w: &World) {
    let (a, b) = w.connected(keyed(KEY));
    let receive = b.irecv(Filter::any().source(b.peer(&a)), vec![0; 8]);
    let namesake = w.open(keyed("0123456789abcdef-guess").name(a.address().name()));
    let (refused, _) = w.wait(namesake.isend(namesake.peer(&b), 1, pattern(2, 8)));
    assert_eq!(cause(refused, &b.address()), PeerError::WrongKey);
    w.finish([a.isend(a.peer(&b), 1, pattern(1, 8))]);
    w.expect(receive, 1, 8);
    assert_eq!(b.counters().connections, 1);
}

fn a_recorded_handshake_delivers_nothing_and_displaces_nothing(w: &World) {
    let (a, b) = w.pair(keyed(KEY));
    let address = a.address();
    w.transfer(&a, &b, 8);
    let recording = testing::last_handshake(&a);
    // A restart makes the recorded request look like that of yet another run, so it gets an LACK.
    drop(a);
    let (a, stranger) = (w.reopen(&address, keyed(KEY)), w.open(Endpoint::builder()));
    w.transfer(&a, &b, 8);
    let receive = b.irecv(Filter::any(), vec![0; 8]);
    testing::replay(&stranger, b.address().sockets()[0], recording);
    w.until(|| b.counters().protocol_errors == 1);
    assert!(!receive.is_done());
    w.finish([a.isend(a.peer(&b), 1, pattern(1, 8))]);
    w.expect(receive, 1, 8);
    assert_eq!(b.counters().connections, 2);
}

fn handshakes_that_stop_halfway_are_limited_in_number_and_time(w: &World) {
    for (key, most) in [("0123456789abcdef-guess", 0), (KEY, 8)] {
        let (a, b) = w.connected(keyed(KEY).max_handshakes(8));
        let callers: Vec<_> = (0..20).map(|_| w.open(keyed(key))).collect();
        let host = w.sim().host_of(&b);
        // The answers are so late that no caller goes on.
        w.sim().delay_connections(host, Duration::from_secs(3600));
        let sends: Vec<_> =
            callers.iter().map(|at| at.isend(at.peer(&b), 1, pattern(1, 8))).collect();
        w.pass(ms(1000));
        assert_eq!(w.sim().resources(host).links, 1 + most);
        let counted = b.counters();
        assert_eq!(counted.handshakes_refused + counted.protocol_errors, 20 - most as u64);
        w.transfer(&a, &b, 8);
        sends.into_iter().for_each(|send| drop(w.wait(send).0.unwrap_err()));
        w.pass(Duration::from_secs(31));
        assert_eq!((w.sim().resources(host).links, b.counters().connections), (1, 1));
        w.sim().delay_connections(host, Duration::ZERO);
    }
}

fn one_recording_holds_one_link(w: &World) {
    let ((a, b), stranger) = (w.connected(keyed(KEY)), w.open(Endpoint::builder()));
    let host = w.sim().host_of(&b);
    w.sim().delay_connections(host, Duration::from_secs(3600));
    (0..10).for_each(|_| {
        testing::replay(&stranger, b.address().sockets()[0], testing::last_handshake(&a))
    });
    w.pass(ms(1000));
    assert_eq!((w.sim().resources(host).links, b.counters().handshakes_refused), (2, 9));
}

fn an_empty_key_in_the_environment_is_an_error(w: &World) {
    if !w.is_child() {
        return drop(w.run_in_child(&["VERBLINE_KEY="]));
    }
    let text = w.try_open(Endpoint::builder()).err().unwrap().to_string();
    assert!(text.starts_with("VERBLINE_KEY cannot be") && text.contains("unset"), "{text}");
}

fn the_key_is_never_shown(w: &World) {
    let (builder, short) = (keyed(KEY), &KEY[..15]);
    let shown = format!("{builder:?}");
    let (a, _b) = w.connected(builder);
    let refusals = [w.try_open(keyed(short)).err(), Endpoint::builder().set("key", short).err()];
    let refusals = refusals.map(|error| error.map(|error| format!("{error} {error:?}")).unwrap());
    assert!(refusals.iter().all(|text| text.contains("16 to 1024 bytes")), "{refusals:?}");
    let said = format!("{shown} {a:?} {:?} {} {refusals:?}", a.settings(), a.report(), a = *a);
    assert!(!said.contains(short) && !said.contains("48, 49, 50"), "{said}");
}

fn a_key_file_serves_as_the_key_unless_others_can_read_it(w: &World) {
    let path = std::env::temp_dir().join(format!("verbline-key-{}", std::process::id()));
    let from_file = || Endpoint::builder().key_file(path.to_str().unwrap());
    let refusal = |builder| w.try_open(builder).err().unwrap().to_string();
    let save = |text: &str, mode| {
        std::fs::write(&path, text).unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(mode)).unwrap();
    };
    assert!(refusal(from_file()).contains("No such file"));
    save(KEY, 0o640);
    assert!(refusal(from_file()).contains("chmod 600"));
    save("short\n", 0o600);
    assert!(refusal(from_file()).contains("16 to 1024 bytes"));
    save(&format!("\u{feff}{KEY}\r\n"), 0o600);
    assert!(refusal(from_file().key(KEY)).contains("not both"));
    let a = w.open(from_file());
    std::fs::remove_file(&path).unwrap();
    w.transfer(&a, &w.open(keyed(KEY)), 8);
}
