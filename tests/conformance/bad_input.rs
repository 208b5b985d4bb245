//! Mistakes by the caller, the host or a stranger: each gets one clear line and harms nothing else.

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(a_host_without_a_device_says_so).simulated().seeds(1),
    case!(an_unknown_device_is_refused_with_the_real_ones).hardware().seeds(1),
    case!(a_port_in_use_is_named_and_comes_free_at_close).seeds(1),
    case!(a_foreign_listen_address_is_refused).seeds(1),
    case!(a_bad_setting_is_refused_with_its_range).seeds(1),
    case!(each_setting_takes_its_limits_and_nothing_past_them).local(),
    case!(a_host_name_that_cannot_resolve_is_named).seeds(1),
    case!(another_endpoints_handle_is_refused).seeds(1),
    case!(a_stride_outside_its_buffer_is_refused).seeds(1),
    case!(an_impossible_pool_is_refused).seeds(1),
    case!(a_version_mismatch_names_both_versions),
    case!(a_reused_port_is_not_mistaken_for_the_peer),
    case!(a_strangers_request_costs_only_that_request).large(),
];

/// The error's text, which must be one line of the form "cause: cure".
#[track_caller]
fn one_line(error: &Error) -> String {
    let text = error.to_string();
    assert!(!text.contains('\n') && text.contains(": "), "{text}");
    text
}

fn a_host_without_a_device_says_so(w: &World) {
    let host = w.sim().host_on(w.profile().unwrap(), &[]);
    let error = w.sim().open_on(host, Endpoint::builder()).err().unwrap();
    assert_eq!(error, DeviceError::NoDevice.into());
}

fn an_unknown_device_is_refused_with_the_real_ones(w: &World) {
    let builder = Endpoint::builder().device("nonesuch");
    let opened = match w.simulation() {
        Some(sim) => sim.open_on(w.new_host(), builder),
        None => builder.transport(Transport::Verbs).open(),
    };
    let text = one_line(&opened.err().unwrap());
    assert!(text.contains("nonesuch") && text.contains(w.device()), "{text}");
}

fn a_port_in_use_is_named_and_comes_free_at_close(w: &World) {
    let first = w.open(Endpoint::builder());
    let socket = first.address().sockets()[0];
    let open = || w.try_open_beside(socket, Endpoint::builder().port(socket.port()));
    let in_use = if w.is_shm() { DeviceError::LocalPortInUse } else { DeviceError::PortInUse };
    assert_eq!(open().err(), Some(in_use(socket.port()).into()));
    drop(first);
    assert_eq!(open().unwrap().address().sockets()[0], socket);
}

fn a_foreign_listen_address_is_refused(w: &World) {
    let socket = "203.0.113.77:0".parse().unwrap();
    let error = w.try_open(Endpoint::builder().listen(socket)).err();
    assert_eq!(error, Some(DeviceError::ForeignAddress(socket).into()));
}

fn a_bad_setting_is_refused_with_its_range(w: &World) {
    let text = one_line(&w.try_open(Endpoint::builder().max_credits(3)).err().unwrap());
    assert!(text.contains("max_credits") && text.contains("from 4 to"), "{text}");
}

fn each_setting_takes_its_limits_and_nothing_past_them(_: &World) {
    // In bytes, or in microseconds for a time.
    let units =
        [("KiB", 1 << 10), ("MiB", 1 << 20), ("GiB", 1 << 30), ("ms", 1000), ("s", 1_000_000)];
    let number = |text: &str| -> i64 {
        let scaled = units.iter().find_map(|&(unit, by)| Some((text.strip_suffix(unit)?, by)));
        let (digits, by) = scaled.unwrap_or((text, 1));
        digits.parse::<i64>().unwrap() * by
    };
    let mut checked = 0;
    for (variable, help) in Builder::variables() {
        let name = variable["VERBLINE_".len()..].to_lowercase();
        let takes = help.rsplit_once("Takes ").unwrap().1;
        let words: Vec<_> =
            takes.split([' ', '.', ',']).skip_while(|&word| word != "from").collect();
        let ["from", least, "to", most, ..] = words[..] else { continue };
        let unit = if takes.starts_with("a time") { "us" } else { "" };
        let set = |value: i64| Endpoint::builder().set(&name, &format!("{value}{unit}")).err();
        let (least, most) = (number(least), number(most));
        assert_eq!((set(least), set(most)), (None, None), "{name}");
        for past in [least - 1, most + 1] {
            assert!(matches!(set(past), Some(Error::Setting { .. })), "{name} takes {past}");
        }
        checked += 1;
    }
    assert!(checked >= 19, "only {checked} settings state a range");
}

fn a_host_name_that_cannot_resolve_is_named(w: &World) {
    // No name can hold a zero byte, so this fails without asking a name server.
    let error = w.open(Endpoint::builder()).lookup("no\0host", 1).unwrap_err();
    assert!(matches!(error, Error::UnknownHost { .. }), "{error}");
    assert!(one_line(&error).contains(r"`no\0host`"), "{error}");
}

fn another_endpoints_handle_is_refused(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    for foreign in [b.peer(&a), b.this()] {
        assert_eq!(a.isend(foreign, 1, vec![7u8]).wait(), (Err(Error::UnknownPeer), vec![7]));
        assert_eq!(a.recv(Filter::any().source(foreign), &mut []), Err(Error::UnknownPeer));
        assert_eq!(a.peer_address(foreign), Err(Error::UnknownPeer));
        assert_eq!(a.route(foreign), None);
    }
}

fn a_stride_outside_its_buffer_is_refused(w: &World) {
    let a = w.open(Endpoint::builder());
    let strides = [
        Stride::new(8, 16, 7),
        Stride::new(8, 16, 6).offset(13),
        Stride::new(1, usize::MAX, 3),
        Stride::new(2, 2, usize::MAX),
        Stride::new(1, 1, 1).offset(usize::MAX),
    ];
    for stride in strides {
        let results = [
            a.send_strided(a.this(), 1, &[0; 100], stride).err(),
            a.recv_strided(1, &mut [0; 100], stride).err(),
            a.isend(a.this(), 1, Strided::new(vec![0u8; 100], stride)).wait().0.err(),
        ];
        assert!(
            results.iter().all(|error| matches!(error, Some(Error::Argument(_)))),
            "{results:?}"
        );
    }
    assert_eq!(a.probe(Filter::any(), Some(Duration::ZERO)), Ok(None));
}

fn an_impossible_pool_is_refused(w: &World) {
    let a = w.open(Endpoint::builder());
    for (count, size) in [(0, 8), (2, usize::MAX), (usize::MAX, 8), (1, 1 << 60)] {
        assert!(matches!(a.pool(count, size), Err(Error::Argument(_) | Error::Device(_))));
    }
}

fn a_version_mismatch_names_both_versions(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    testing::set_wire_version(&b, 99);
    let start = w.now();
    let (forward, back) = (a.send(a.peer(&b), 1, &[]), b.send(b.peer(&a), 1, &[]));
    assert!(matches!(cause(forward, &b.address()), PeerError::Version { theirs: 99, .. }));
    assert!(matches!(cause(back, &a.address()), PeerError::Version { ours: 99, .. }));
    assert!(w.now() - start < ms(15_000), "a mismatch was retried until the deadline");
}

fn a_reused_port_is_not_mistaken_for_the_peer(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let stale = Address::new(Name::new(5, 5), b.address().sockets()[0]);
    let result = a.send(a.add_peer(&stale).unwrap(), 1, &[1]);
    assert_eq!(cause(result, &stale), PeerError::WrongPeer);
    assert_eq!((b.counters().connections, b.counters().unexpected_messages), (0, 0));
    w.transfer(&a, &b, 8);
}

fn a_strangers_request_costs_only_that_request(w: &World) {
    let ((a, b), stranger) = (w.connected(Endpoint::builder()), w.open(Endpoint::builder()));
    let send = a.isend(a.peer(&b), 1, pattern(1, MIB));
    for greeting in [[0; 56], [0xff; 56], pattern(1, 56).try_into().unwrap()] {
        testing::send_raw_request(&stranger, b.address().sockets()[0], greeting);
    }
    w.until(|| b.counters().protocol_errors == 3);
    w.expect(b.irecv(1, vec![0; MIB]), 1, MIB);
    w.finish([send]);
    assert_eq!(b.counters().connections, 1);
    w.until(|| w.simulation().is_none_or(|sim| sim.resources(sim.host_of(&b)).links == 1));
}
