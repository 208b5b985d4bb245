use proptest::prelude::*;

use super::*;
use crate::address::{Address, Local};
use crate::device::{FRAME_SIZE, Port, Remote};
use crate::message::Atomic;
use crate::peer::Name;
use crate::status::{Context, Label};

fn encode(records: &[Record<'_>]) -> Vec<u8> {
    let (mut frame, mut used) = (vec![0; FRAME_SIZE], Header::SIZE);
    Header { credits: 0x0102, wants_credits: true, full: false, taken: 0x4301 }.write(&mut frame);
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
    let claim = Claim { epoch: 3, taken: 1 << 34, is_unheard: true };
    let stripe = Stripe { rail: 3, bind: 1 << 38 };
    let port = |socket: &str| Port { rail: 4, rate: 400_000, socket: socket.parse().unwrap() };
    vec![
        Record::Eager { label, payload: b"" },
        Record::Start { label, transfer: 1, len: 1 << 33, answer: true },
        Record::Data { transfer: 2, payload: b"" },
        Record::Window { transfer: 3, remote, is_void: false, stripe: None },
        Record::Window { transfer: 3, remote, is_void: true, stripe: Some(stripe) },
        Record::Rail(RailRecord::Port { port: port("192.0.2.1:7"), rest_millis: 500 }),
        Record::Rail(RailRecord::Port { port: port("[2001:db8::1]:7"), rest_millis: 0 }),
        Record::Rail(RailRecord::Want { count: 255 }),
        Record::Rail(RailRecord::Bound(stripe)),
        Record::Rail(RailRecord::Rate { rail: 2, kilobytes: 1 << 30 }),
        Record::Offered { transfer: 4, on_arrival: true },
        Record::RdReq { transfer: 5, from: 6, to: 1 << 35, copy: true },
        Record::RdAck { transfer: 7, declined: true },
        Record::Cack { rail: 2, proof: [9; 16], address: b"here", resumes: None },
        Record::Cack { rail: 2, proof: [9; 16], address: b"here", resumes: Some(claim) },
        Record::Resumed { taken: 1 << 36 },
        Record::Atomic { region: 1, offset: 8, atomic: Atomic::FetchAdd(3) },
        Record::Atomic {
            region: 1,
            offset: 4,
            atomic: Atomic::Apply {
                number: crate::Number::F32,
                operator: crate::Operator::SwapIfEqual(4),
                operand: 5,
            },
        },
        Record::Atomic {
            region: 1,
            offset: 8,
            atomic: Atomic::CompareSwap { expected: 4, new: 5 },
        },
        Record::Flush,
        Record::Cancel { transfer: 5 },
        Record::Resolve { id: 1, address: 2, len: 3 },
        Record::Resolved { id: 1, base: 2, write_only: true, key: b"key" },
        Record::Put { region: 1, offset: 2, payload: b"", last: true },
        Record::Get { region: 1, offset: 2, len: 3 },
        Record::Fetched { payload: b"" },
        Record::Reply { value: Some(6) },
        Record::Reply { value: None },
        Record::Cnak,
        Record::Goodbye,
        Record::Idle(Some(Idle { agrees: false, taken: 1 << 37, is_private: true })),
        Record::Idle(Some(Idle { agrees: true, taken: 1, is_private: false })),
        Record::Idle(None),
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
    assert_eq!(frame, b"\x02\x01\x05\x0c\x01\0\x0e\0\x03\0\0\0\x07\0\0\0\0\0\0\0hi");
    assert_eq!(frame.len() - 2, Header::SIZE + Record::eager_overhead(&label));

    let hello = Hello {
        purpose: Purpose::Connect,
        frame_size: 8192,
        rail: 0,
        name: Name::new(2, 3),
        incarnation: 4,
        epoch: 5,
        expects: 6,
    };
    let private_data = hello.encode(VERSION);
    assert_eq!(
        private_data[..36],
        *b"VbLn\x02\x11\0\0\x02\0\0\0\0\0\0\0\x03\0\0\0\x04\0\0\0\0\0\0\0\x05\0\0\0\x06\0\0\0"
    );
    assert_eq!(Hello::decode(&private_data, VERSION), Ok(hello));
    assert_eq!(Hello::decode(&private_data, VERSION + 1), Err(Unreadable::Version(VERSION)));
    assert_eq!(Hello::decode(&[0; 56], VERSION), Err(Unreadable::Stranger));
}

#[test]
fn a_repeated_frame_loses_its_greeting_and_its_windows() {
    let remote = Remote { address: 1, len: 2, key: 3 };
    let rest = |is_void| {
        let window = |stripe| Record::Window { transfer: 3, remote, is_void, stripe };
        [Record::Flush, window(None), window(Some(Stripe { rail: 1, bind: 2 }))]
    };
    let expected = &encode(&rest(true))[Header::SIZE..];
    assert_eq!(for_repeating(encode(&rest(false))), expected);
    let is_greeting = |it: &Record| matches!(it, Record::Cack { .. } | Record::Resumed { .. });
    for greeting in samples().into_iter().filter(is_greeting) {
        assert_eq!(for_repeating(encode(&[&[greeting][..], &rest(false)].concat())), expected);
        assert_eq!(for_repeating(encode(&[greeting])), []);
    }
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
    fn an_address_survives_bytes_padding_and_text(group: u64, rank: u32, ips: Vec<(std::net::IpAddr, bool)>, port: u16, local: Option<(u64, u16)>, limit in 43..200_usize) {
        let socket = |(ip, is_slow)| crate::address::Socket { address: (ip, port).into(), is_slow };
        let sockets = ips.into_iter().map(socket).collect();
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
