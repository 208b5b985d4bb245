//! Which path an address and the settings lead to, where no adapter takes part.

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(auto_takes_shared_memory_for_a_local_peer).local(),
    case!(forcing_an_absent_transport_is_an_error).local(),
    case!(the_variable_forces_a_transport).local(),
    case!(an_address_works_with_and_without_its_local_part).local(),
    case!(a_damaged_local_part_is_refused).local(),
    case!(a_peer_on_another_host_has_no_path).local(),
];

fn auto_takes_shared_memory_for_a_local_peer(w: &World) {
    let (a, b) = (w.adopt(Endpoint::open().unwrap()), w.adopt(Endpoint::open().unwrap()));
    w.transfer(&a, &b, MIB);
    assert!(a.transports().contains(&Transport::Shm));
    assert_eq!(
        [a.route(a.peer(&b)), b.route(b.peer(&a))].map(|r| r.unwrap().transport),
        [Transport::Shm; 2]
    );
}

fn forcing_an_absent_transport_is_an_error(_: &World) {
    let verbs = Endpoint::builder().transport(Transport::Verbs).open();
    let devices = std::fs::read_dir("/sys/class/infiniband").map_or(0, Iterator::count);
    match verbs {
        Ok(endpoint) => assert!(devices > 0 && endpoint.transports() == [Transport::Verbs]),
        Err(error) => assert!(devices > 0 || error == DeviceError::NoDevice.into(), "{error}"),
    }
    // To name a device is to ask for verbs.
    assert!(matches!(Endpoint::builder().device("nonesuch").open(), Err(Error::Device(_))));
}

fn the_variable_forces_a_transport(w: &World) {
    if !w.is_child() {
        let says = |value| w.run_in_child(&[&format!("VERBLINE_TRANSPORT={value}")]);
        assert!(says("shm").contains("opened [Shm]"));
        assert!(!says("verbs").contains("Shm"));
        return assert!(says("tcp").contains("VERBLINE_TRANSPORT cannot be `tcp`"));
    }
    match Endpoint::open() {
        Ok(endpoint) => eprintln!("opened {:?}", endpoint.transports()),
        Err(error) => eprintln!("{error}"),
    }
}

fn an_address_works_with_and_without_its_local_part(w: &World) {
    let b = w.open(Endpoint::builder());
    let (text, bytes) = (b.address().to_string(), b.address().to_bytes());
    let bare: Address = text.split_once(",shm:").unwrap().0.parse().unwrap();
    assert_eq!(bare, Address::new(b.address().name(), b.address().sockets()[0]));
    assert_eq!(bare.to_bytes().len() + 10, bytes.len());
    let whole = [text.parse(), Address::from_bytes(&b.address().to_bytes_within(0))];
    assert_eq!(whole, [Ok(b.address()), Ok(b.address())]);
    for address in [text.parse().unwrap(), bare] {
        let a = w.open(Endpoint::builder());
        let peer = a.add_peer(&address).unwrap();
        w.finish([a.isend(peer, 1, pattern(1, 100))]);
        w.expect(b.irecv(1, vec![0; 100]), 1, 100);
        assert_eq!(a.route(peer).unwrap().transport, Transport::Shm);
    }
}

fn a_damaged_local_part_is_refused(w: &World) {
    let bytes = w.vacant_address().to_bytes();
    assert!((0..bytes.len()).all(|len| Address::from_bytes(&bytes[..len]).is_err()));
    for part in ["", "1", "1:", ":1", "x:1", "1:65536", "1:1,shm:1:1", "1:1,127.0.0.1:1"] {
        let text = format!("1/1@127.0.0.1:1,shm:{part}");
        assert!(matches!(text.parse::<Address>(), Err(Error::Argument(_))), "{text}");
    }
}

/// Another host's endpoint may have the very port of one here.
fn a_peer_on_another_host_has_no_path(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let (name, socket) = (b.address().name(), b.address().sockets()[0]);
    let address = format!("{name}@{socket},shm:1:{}", socket.port()).parse().unwrap();
    assert_eq!(cause(a.send(a.add_peer(&address).unwrap(), 1, &[]), &address), PeerError::NoPath);
    assert_eq!((a.counters().connect_attempts, b.counters().connections), (0, 0));
}
