use proptest::prelude::*;

use super::*;
use crate::address::{Address, Local};
use crate::device::{FRAME_SIZE, Remote};
use crate::message::Atomic;
use crate::peer::Name;
use crate::status::{Context, Label};

fn encode(records: &[Record<'_>]) -> Vec<u8> {
    let (mut frame, mut used) = (vec![0; FRAME_SIZE], Header::SIZE);
    Header { credits: 0x0102, wants_credits: true, full: false }.write(&mut frame);
    records.iter().for_each(|&record| Writer { frame: &mut frame, used: &mut used }.write(record));
    frame.truncate(used);
    frame
}

fn decode(frame: &[u8]) -> Result<Vec<Record<'_>>, Violation> {
    let (_, mut records) = Header::parse(frame)?;
    let mut all = Vec::new();
    while !records.is_empty() {
        all.push(records.take()?);
    }
    Ok(all)
}

fn samples() -> Vec<Record<'static>> {
    let label =
        Label { context: Context { id: 3, active: true }, tag: u64::MAX - 1, data: Some(9) };
    let remote = Remote { address: 1 << 40, len: 5 << 30, key: 77 };
    vec![
        Record::Eager { label, payload: b"" },
        Record::Start { label, transfer: 1, len: 1 << 33, answer: true },
        Record::Data { transfer: 2, payload: b"" },
        Record::Window { transfer: 3, remote },
        Record::Offered { transfer: 4 },
        Record::RdReq { transfer: 5, from: 6, to: 1 << 35, copy: true },
        Record::RdAck { transfer: 7, declined: true },
        Record::Cack { rail: 2, proof: [9; 16], address: b"here" },
        Record::Atomic { region: 1, offset: 8, atomic: Atomic::FetchAdd(3) },
        Record::Atomic {
            region: 1,
            offset: 8,
            atomic: Atomic::CompareSwap { expected: 4, new: 5 },
        },
        Record::Flush,
        Record::Put { region: 1, offset: 2, payload: b"", last: true },
        Record::Get { region: 1, offset: 2, len: 3 },
        Record::Fetched { payload: b"" },
        Record::Reply { value: Some(6) },
        Record::Reply { value: None },
        Record::Cnak,
        Record::Goodbye,
        Record::Shrink { frames: 300 },
    ]
}

#[test]
fn every_record_survives_the_wire_within_its_stated_size() {
    assert_eq!(decode(&encode(&samples())), Ok(samples()));
    for record in samples() {
        assert!(encode(&[record]).len() - Header::SIZE <= Record::MAX_FIXED, "{record:?}");
    }
}

/// Changing these bytes needs a new wire version.
#[test]
fn a_small_message_and_a_request_have_the_documented_bytes() {
    let label = Label { context: Context { id: 3, active: false }, tag: 7, data: None };
    let frame = encode(&[Record::Eager { label, payload: b"hi" }]);
    assert_eq!(frame, b"\x02\x01\x01\0\x01\0\x0e\0\x03\0\0\0\x07\0\0\0\0\0\0\0hi");
    assert_eq!(frame.len() - 2, Header::SIZE + Record::eager_overhead(&label));

    let hello = Hello {
        purpose: Purpose::Connect,
        rail: 0,
        name: Name::new(2, 3),
        incarnation: 4,
        epoch: 5,
        expects: 6,
    };
    let private_data = hello.encode(VERSION);
    assert_eq!(
        private_data[..36],
        *b"VbLn\x02\x01\0\0\x02\0\0\0\0\0\0\0\x03\0\0\0\x04\0\0\0\0\0\0\0\x05\0\0\0\x06\0\0\0"
    );
    assert_eq!(Hello::decode(&private_data, VERSION), Ok(hello));
    assert_eq!(Hello::decode(&private_data, VERSION + 1), Err(Unreadable::Version(VERSION)));
    assert_eq!(Hello::decode(&[0; 56], VERSION), Err(Unreadable::Stranger));
}

#[test]
fn a_cut_record_is_malformed() {
    for record in samples() {
        let frame = encode(&[record]);
        for len in (0..frame.len()).filter(|&len| len != Header::SIZE) {
            assert!(decode(&frame[..len]).is_err(), "{record:?} cut to {len}");
        }
    }
}

proptest! {
    #[test]
    fn a_damaged_frame_is_refused_or_means_something_definite(damage: Vec<(prop::sample::Index, u8)>) {
        let mut frame = encode(&samples());
        for (place, byte) in damage.into_iter().take(3) {
            *place.get_mut(&mut frame) = byte;
        }
        if let Ok(records) = decode(&frame) {
            let again = encode(&records);
            prop_assert_eq!(again.len(), frame.len());
            prop_assert_eq!(decode(&again), Ok(records));
        }
    }

    #[test]
    fn an_address_survives_bytes_padding_and_text(group: u64, rank: u32, ips: Vec<std::net::IpAddr>, port: u16, local: Option<(u64, u16)>, limit in 43..200_usize) {
        let sockets = ips.into_iter().map(|ip| (ip, port).into()).collect();
        let Some(address) = Address::with_sockets(Name::new(group, rank), sockets) else { return Ok(()) };
        let address = address.with_local(local.map(|(domain, port)| Local { domain, port }));
        let (bytes, short) = (address.to_bytes(), address.to_bytes_within(limit));
        let shortened = Address::from_bytes(&short).unwrap();
        prop_assert!(short.len() <= limit && (short == bytes || short.len() + 19 > limit));
        prop_assert!(address.sockets().starts_with(shortened.sockets()));
        prop_assert_eq!(shortened.local(), address.local());
        prop_assert_eq!(Address::from_bytes(&[&bytes[..], &[0; 9]].concat()), Ok(address.clone()));
        prop_assert_eq!(address.to_string().parse(), Ok(address));
        prop_assert!((0..bytes.len()).all(|len| Address::from_bytes(&bytes[..len]).is_err()));
    }
}
