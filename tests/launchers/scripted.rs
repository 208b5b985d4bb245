//! A rank with no launcher, or with one that this file plays and that can fail at any request.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use libtest_mimic::Trial;
use verbline::{Address, Name};

use crate::run::{self, FAILED, Outcome};

const GROUP: u64 = 0x1122;

/// The requests of rank 3 in the part `lookups`, without their values. No other rank is named.
const REQUESTS: [&str; 10] = [
    "cmd=init pmi_version=1 pmi_subversion=1",
    "cmd=get_my_kvsname",
    "cmd=barrier_in",
    "cmd=get kvsname=space key=verbline-group",
    "cmd=put kvsname=space key=verbline-3",
    "cmd=barrier_in",
    "cmd=get kvsname=space key=verbline-7",
    "cmd=get kvsname=space key=verbline-99999",
    "cmd=barrier_in",
    "cmd=finalize",
];

pub fn trials() -> Vec<Trial> {
    let rules: [(&str, fn()); 7] = [
        ("a_program_started_alone_is_a_job_of_one", alone),
        ("a_rank_of_100_000_asks_only_for_the_peers_that_it_uses", lookups),
        ("a_launcher_that_dies_at_any_request_gives_an_error", death),
        ("garbage_at_any_request_gives_an_error_and_an_abort", garbage),
        ("the_address_of_another_rank_is_refused", wrong_address),
        ("a_descriptor_that_is_no_socket_is_named", bad_descriptor),
        ("a_pmix_library_that_will_not_load_is_named_with_the_cure", bad_library),
    ];
    let trial = |(name, rule): (&str, fn())| {
        Trial::test(format!("scripted::{name}"), move || {
            rule();
            Ok(())
        })
    };
    rules.map(trial).into()
}

fn found(bytes: &[u8]) -> Vec<u8> {
    let hex: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    format!("cmd=get_result rc=0 value={}\n", hex.concat()).into()
}

/// Nothing is sent to these peers, so nothing need listen there.
fn address_of(rank: u32) -> Vec<u8> {
    found(&Address::new(Name::new(GROUP, rank), ([127, 0, 0, 1], 1).into()).to_bytes())
}

fn answer(request: &str) -> Vec<u8> {
    match request.split([' ', '=']).collect::<Vec<_>>()[1..] {
        ["init", ..] => "cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=1\n".into(),
        ["get_my_kvsname"] => "cmd=my_kvsname rc=0 kvsname=space\n".into(),
        ["barrier_in"] => "cmd=barrier_out\n".into(),
        ["put", ..] => "cmd=put_result rc=0\n".into(),
        ["get", .., "verbline-group"] => found(&[&GROUP.to_le_bytes()[..], &[7; 16]].concat()),
        ["get", .., key] => address_of(key.trim_start_matches("verbline-").parse().unwrap()),
        ["finalize"] => "cmd=finalize_ack rc=0\n".into(),
        _ => Vec::new(),
    }
}

/// Serves rank 3, and gives request number `at` this answer instead. With none, it hangs up.
fn serve(at: usize, instead: Option<&[u8]>) -> (Outcome, Vec<String>) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    ours.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    // Standard input is the one descriptor that a child can be given without a race.
    let child = run::command(&[], "lookups")
        .envs([("PMI_FD", "0"), ("PMI_RANK", "3"), ("PMI_SIZE", "100000")])
        .stdin(OwnedFd::from(theirs))
        .spawn()
        .unwrap();
    let outcome = std::thread::spawn(|| run::finish(child));
    let mut requests = Vec::new();
    for line in BufReader::new(&ours).lines().map_while(Result::ok) {
        let answer =
            if requests.len() == at { instead.map(Vec::from) } else { Some(answer(&line)) };
        requests.push(line.split(" value=").next().unwrap().to_owned());
        let Some(answer) = answer else { break };
        // The rank need not read all of a bad answer.
        let _ = (&ours).write_all(&answer);
    }
    drop(ours);
    (outcome.join().unwrap(), requests)
}

#[track_caller]
fn assert_error(outcome: &Outcome, words: &str) {
    outcome.assert_failed(&format!("error: {words}"));
    assert_eq!(outcome.code, Some(FAILED.into()), "{}", outcome.stderr);
}

fn alone() {
    run::run(&mut run::command(&[], "traffic")).assert_printed(["rank 0 of 1: self".into()]);
}

fn lookups() {
    let (outcome, requests) = serve(usize::MAX, None);
    outcome.assert_printed(["rank 3 of 100000".into()]);
    assert_eq!(requests, REQUESTS);
}

fn death() {
    for at in 0..REQUESTS.len() {
        assert_error(&serve(at, None).0, "the launcher has gone");
    }
}

fn garbage() {
    let answers: [&[u8]; 4] =
        [b"\xff\x00\x1b[2J\n", b"\n", b"cmd=get_result rc=1\n", &[b'x'; 10_000]];
    for (at, request) in REQUESTS.iter().enumerate() {
        let command = request.split([' ', '=']).nth(1).unwrap();
        for answer in answers {
            let (outcome, requests) = serve(at, Some(answer));
            assert_error(&outcome, &format!("the launcher answered `{command}` with"));
            assert!(!outcome.stderr.contains('\x1b'));
            // What has not answered the first two requests is not known to be a launcher.
            let abort = (at >= 2).then_some("cmd=abort exitcode=1");
            assert_eq!(requests[at + 1..], *abort.as_slice());
        }
    }
}

fn wrong_address() {
    let at = REQUESTS.iter().position(|request| request.ends_with("verbline-7")).unwrap();
    for answer in [address_of(8), found(b"not an address")] {
        assert_error(&serve(at, Some(&answer)).0, "the launcher answered `get` with");
    }
}

fn bad_descriptor() {
    for fd in ["0", "999", "-1"] {
        let variables = [("PMI_FD", fd), ("PMI_RANK", "0"), ("PMI_SIZE", "2")];
        let outcome = run::run(run::command(&[], "traffic").envs(variables));
        assert_error(&outcome, &format!("PMI_FD is {fd}, which is not an open socket"));
    }
}

fn bad_library() {
    let directory = format!("{}/no-pmix-{}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    std::fs::create_dir_all(&directory).unwrap();
    std::fs::write(format!("{directory}/libpmix.so.2"), "").unwrap();
    let variables = [("PMIX_RANK", "0"), ("OMPI_LIBDIR_LOC", &directory)];
    let outcome = run::run(run::command(&[], "traffic").envs(variables));
    std::fs::remove_dir_all(&directory).unwrap();
    assert_error(&outcome, &format!("the PMIx library cannot be loaded ({directory}/libpmix.so.2"));
    outcome.assert_failed("install libpmix2");
}
