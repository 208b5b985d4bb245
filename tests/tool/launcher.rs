//! A job on this host, under as much of a PMI-1 launcher as `verbline matrix` needs.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::sync::{Arc, Barrier, Mutex};
use std::thread;

use crate::process::{Outcome, Process};

/// Runs `command` as every rank, and returns what rank 0 did. The others must succeed in silence.
pub fn launch(size: usize, command: &mut Command) -> Outcome {
    let shared = Arc::new((Barrier::new(size), Mutex::default()));
    let start = |rank: usize| {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let shared = shared.clone();
        thread::spawn(move || serve(&ours, &shared.0, &shared.1));
        // Standard input is the one descriptor that a child can be given without a race.
        command.env("PMI_FD", "0").env("PMI_RANK", rank.to_string());
        command.env("PMI_SIZE", size.to_string());
        Process::start_between(command, OwnedFd::from(theirs).into(), Stdio::piped())
    };
    let mut ranks: Vec<_> = (0..size).map(start).collect();
    let first = ranks.remove(0).finish();
    if first.code == Some(0) {
        for outcome in ranks.into_iter().map(|rank| rank.finish().succeeded()) {
            assert!(outcome.stdout.is_empty() && outcome.stderr.is_empty(), "{outcome:#?}");
        }
    }
    first
}

fn serve(mut rank: &UnixStream, barrier: &Barrier, values: &Mutex<HashMap<String, String>>) {
    for line in BufReader::new(rank).lines().map_while(Result::ok) {
        let answer = match line.split([' ', '=']).collect::<Vec<_>>()[1..] {
            ["init", ..] => "response_to_init rc=0 pmi_version=1 pmi_subversion=1".into(),
            ["get_my_kvsname"] => "my_kvsname rc=0 kvsname=job".into(),
            ["barrier_in"] => {
                barrier.wait();
                "barrier_out".into()
            }
            ["put", .., "key", key, "value", value] => {
                values.lock().unwrap().insert(key.into(), value.into());
                "put_result rc=0".into()
            }
            ["get", .., key] => format!("get_result rc=0 value={}", values.lock().unwrap()[key]),
            ["finalize"] => "finalize_ack rc=0".into(),
            _ => return,
        };
        let _ = rank.write_all(format!("cmd={answer}\n").as_bytes());
    }
}
