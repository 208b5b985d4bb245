//! Fuzzing harnesses for the wire format. `live.rs` feeds it to a whole core.

use verbline::Name;
use verbline::testing::internals::device::{FRAME_SIZE, PrivateData};
use verbline::testing::internals::protocol::proof::{JobKey, Prover, Transcript};
use verbline::testing::internals::protocol::wire::{
    Header, Hello, Purpose, Record, VERSION, Writer,
};

use super::live::conversations;
use super::{Harness, padded};

pub(super) const PRIVATE_DATA: Harness = Harness {
    name: "private-data",
    run: private_data,
    samples: || {
        let Transcript { request, answer } = sealed();
        [request, answer, Hello::denial().encode(VERSION)].map(Vec::from).into()
    },
};

pub(super) const FRAME: Harness = Harness { name: "frame", run: frame, samples: conversations };

fn job_key() -> Prover {
    JobKey::new(b"a key for fuzzing only", 1).prover(None)
}

/// The only request and answer that anyone has proved.
fn sealed() -> Transcript {
    let (key, name) = (job_key(), Name::new(2, 3));
    let hello = |purpose| Hello { purpose, name, incarnation: 4, epoch: 5, ..Hello::denial() };
    let request = key.seal_request(hello(Purpose::Connect).encode(VERSION));
    Transcript { request, answer: key.seal_answer(&request, hello(Purpose::Lack).encode(VERSION)) }
}

fn private_data(bytes: &[u8]) -> bool {
    static SEALED: std::sync::LazyLock<Transcript> = std::sync::LazyLock::new(sealed);
    let (private_data, key): (PrivateData, _) = (padded(bytes), job_key());
    assert_eq!(key.admits_request(&private_data), private_data == SEALED.request);
    let said = Transcript { answer: private_data, ..*SEALED };
    assert_eq!(key.admits_answer(&said), private_data == SEALED.answer);
    let Ok(hello) = Hello::decode(&private_data, VERSION) else { return false };
    let again = hello.encode(VERSION);
    // The other bytes are the proof's.
    assert_eq!((&again[..7], &again[8..36]), (&private_data[..7], &private_data[8..36]));
    true
}

fn frame(bytes: &[u8]) -> bool {
    let bytes = &bytes[..bytes.len().min(FRAME_SIZE)];
    let Ok((header, mut records)) = Header::parse(bytes) else { return false };
    let (mut again, mut used, mut all) = (vec![0; bytes.len()], Header::SIZE, Vec::new());
    header.write(&mut again);
    while !records.is_empty() {
        let quick =
            { records }.take_eager().map(|(label, payload)| Record::Eager { label, payload });
        let record = records.take().ok();
        assert_eq!(quick, record.filter(|record| matches!(record, Record::Eager { .. })));
        let Some(record) = record else { return false };
        Writer { frame: &mut again, used: &mut used }.write(record);
        all.push(record);
    }
    let (its_header, mut records) = Header::parse(&again).expect("we wrote it");
    assert_eq!((its_header, used), (header, bytes.len()));
    all.into_iter().for_each(|record| assert_eq!(records.take(), Ok(record)));
    true
}
