//! Fuzzing harnesses for what a launcher tells us: its replies, and its variables.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use verbline::testing::internals::job::{PATIENCE, Pmi, Start, to_hex};
use verbline::{Address, LauncherError};

use super::{Harness, check_refusal, environment, texts};
use crate::rig::address;

pub(super) const PMI: Harness = Harness {
    name: "pmi",
    run: pmi,
    samples: || {
        let value = to_hex(&address(1).to_bytes());
        texts(&[&format!(
            "cmd=initack\ncmd=set size=4\ncmd=set rank=3\ncmd=set debug=0\n\
             cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=1\n\
             cmd=my_kvsname rc=0 kvsname=kvs_7_0\ncmd=put_result rc=0 msg=success\n\
             cmd=barrier_out\ncmd=get_result rc=0 value={value}\ncmd=finalize_ack\n"
        )])
    },
};

pub(super) const LAUNCHER: Harness = Harness {
    name: "launcher",
    run: |bytes| {
        let variables = environment(bytes);
        let find = |name: &str| Some(variables.iter().find(|its| its.0 == name)?.1.clone());
        Start::detect(find).map_or_else(check_refusal, |start| {
            assert!(!matches!(start, Some(Start::Descriptor { rank, size, .. }) if rank >= size));
            true
        })
    },
    samples: || {
        texts(&[
            "PMI_FD=9\nPMI_RANK=3\nPMI_SIZE=4",
            "PMI_PORT=node:41827\nPMI_ID=3",
            "OMPI_COMM_WORLD_SIZE=1\nPMIX_RANK=0\nSLURM_STEP_NUM_TASKS=1",
        ])
    },
};

/// A whole session with a launcher that says `replies` and hangs up.
fn pmi(replies: &[u8]) -> bool {
    let (ours, mut launcher) = UnixStream::pair().expect("a socket pair");
    launcher.write_all(&replies[..replies.len().min(1 << 14)]).expect("the socket has room");
    launcher.shutdown(Shutdown::Write).expect("the socket is open");
    let mut client = Pmi::new(ours.into(), PATIENCE);
    let mut session = || -> Result<(), LauncherError> {
        let (rank, size) = client.introduce(3)?;
        assert!(rank < size);
        client.init()?;
        client.put("key", b"value")?;
        client.fence(None)?;
        client.get("key", |bytes| Address::from_bytes(bytes).ok())?;
        client.finalize()
    };
    let outcome = session();
    assert!(outcome.is_ok() || client.finalize() == outcome, "a session goes on after an error");
    drop(client);

    // The name of the space is sent back, and must not add a word or a line to a request. Replies
    // that were left unread turn the end of the stream into an error.
    let mut requests = String::new();
    let _ = launcher.read_to_string(&mut requests);
    for (request, words) in requests.lines().zip([2, 3, 1, 4, 1, 3, 1, 0]) {
        assert_eq!(request.split(' ').count(), words, "{request:?}");
    }
    outcome.map_or_else(check_refusal, |()| true)
}
