//! What the ranks of the tests' jobs do.

use std::time::Duration;
use std::{env, fs, process, thread};

use nix::sys::signal::{Signal, raise};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, fork};
use verbline::{Atomic, Endpoint, Error, Filter, Job, Permission, Region, RemoteKey, Result};

use crate::pattern::{check, pattern};

pub fn play(part: &str) -> Result<()> {
    match part {
        "traffic" => traffic(),
        "barriers" => barriers(),
        "served" => served(),
        "children" => children(),
        "lookups" => lookups(),
        "bad-setting" => {
            let last = ["PMI_RANK", "PMIX_RANK"]
                .iter()
                .any(|name| env::var(name).is_ok_and(|rank| rank == "1"));
            Job::join_with(Endpoint::builder().send_buffers(if last { 0 } else { 96 }))?.close()
        }
        how => leave_early(how),
    }
}

/// A word at rank 0. Only rank 0 has the region.
fn shared_word(job: &Job) -> Result<(Option<Region>, RemoteKey)> {
    const KEY: u64 = 100;
    let endpoint = job.endpoint();
    let region =
        (job.rank() == 0).then(|| endpoint.expose(8, Permission::ReadWrite)).transpose()?;
    if let Some(region) = &region {
        let bytes = region.key().to_bytes();
        (0..job.size()).try_for_each(|rank| endpoint.send(job.peer(rank)?, KEY, &bytes))?;
    }
    Ok((region, RemoteKey::from_bytes(&endpoint.recv_vec(KEY)?.1)?))
}

fn add(job: &Job, word: &RemoteKey, amount: u64) -> Result<u64> {
    job.endpoint().atomic(job.peer(0)?, word.at(0), Atomic::FetchAdd(amount))
}

/// All-to-all into wildcard receives, and atomics on one word. Prints the path to each rank.
fn traffic() -> Result<()> {
    const SIZES: [usize; 4] = [0, 100, 20_000, 300_000];
    const ADDS: u64 = 50;
    let job = Job::join()?;
    let (endpoint, rank, size) = (job.endpoint(), job.rank(), job.size());
    let name = endpoint.address().name();
    assert_eq!(name.rank(), rank);
    if size > 1 && rank == 0 {
        // The job has drawn a key.
        let stranger = verbline::Endpoint::open()?;
        let refused = stranger.send(stranger.add_peer(&endpoint.address())?, 0, &[]);
        let wrong_key = verbline::PeerError::WrongKey;
        assert!(matches!(refused, Err(verbline::Error::Peer { cause, .. }) if cause == wrong_key));
    }
    let id = |from: u32, to: u32, tag: u64| u64::from(from * size + to) << 8 | tag;

    let receives: Vec<_> = (0..size as usize * SIZES.len())
        .map(|_| endpoint.irecv(Filter::any().context(1), vec![0; SIZES[3]]))
        .collect();
    let mut sends = Vec::new();
    for (tag, len) in (0..).zip(SIZES) {
        for to in 0..size {
            let envelope = verbline::Envelope::new(tag).context(1).data(name.group());
            sends.push(endpoint.isend(job.peer(to)?, envelope, pattern(id(rank, to, tag), len)));
        }
    }
    let mut next_tags = vec![0; size as usize];
    for receive in receives {
        let (status, bytes) = receive.wait();
        let status = status?;
        let from = job.rank_of(status.source).expect("the sender is of this job");
        assert_eq!((job.peer(from)?, status.data), (status.source, Some(name.group())));
        assert_eq!(status.tag, next_tags[from as usize], "rank {from}'s messages keep their order");
        next_tags[from as usize] += 1;
        assert_eq!(status.len, SIZES[status.tag as usize]);
        check(id(from, rank, status.tag), &bytes[..status.len]);
    }
    sends.into_iter().try_for_each(|send| send.wait().0.map(drop))?;

    let (_region, word) = shared_word(&job)?;
    (0..ADDS).try_for_each(|_| add(&job, &word, 1).map(drop))?;
    job.barrier()?;
    assert_eq!(add(&job, &word, 0)?, ADDS * u64::from(size));

    assert!(matches!(job.peer(size), Err(Error::Argument(_))));
    let stranger = Endpoint::open()?;
    assert_eq!(job.rank_of(endpoint.add_peer(&stranger.address())?), None);

    let path = |to| {
        Ok(endpoint.route(job.peer(to)?).map_or("self".into(), |route| route.transport.to_string()))
    };
    let paths = (0..size).map(path).collect::<Result<Vec<_>>>()?;
    println!("rank {rank} of {size}: {}", paths.join(" "));
    job.close()
}

/// Each rank in turn comes late, and nobody may pass the barrier without it.
fn barriers() -> Result<()> {
    let job = Job::join()?;
    let (_region, word) = shared_word(&job)?;
    for late in 0..job.size() {
        if job.rank() == late {
            thread::sleep(Duration::from_millis(30));
        }
        add(&job, &word, 1)?;
        job.barrier()?;
        let arrivals = add(&job, &word, 0)?;
        assert!(arrivals >= u64::from((late + 1) * job.size()), "{arrivals} in round {late}");
    }
    println!("rank {} passed", job.rank());
    job.close()
}

/// Rank 0 goes straight into a barrier and then into closing, while the others need its handler.
fn served() -> Result<()> {
    const ASK: u32 = 1;
    const ANSWER: u32 = 2;
    let job = Job::join()?;
    let endpoint = job.endpoint();
    let (answers, answered) = std::sync::mpsc::channel();
    endpoint.set_handler(ASK, |message| message.reply(ANSWER, &[], message.payload()));
    endpoint.set_handler(ANSWER, move |message| answers.send(message.payload().to_vec()).unwrap());
    let ask = |id| -> Result<()> {
        if job.rank() == 0 {
            return Ok(());
        }
        // Long enough for rank 0 to have fallen asleep.
        thread::sleep(Duration::from_millis(100));
        endpoint.send_active(job.peer(0)?, ASK, &[], &pattern(id, 100_000))?;
        loop {
            match answered.try_recv() {
                Ok(answer) => break assert!(answer == pattern(id, 100_000)),
                Err(_) => _ = endpoint.run_handlers(None),
            }
        }
        println!("rank {} has answer {id}", job.rank());
        Ok(())
    };
    ask(1)?;
    job.barrier()?;
    ask(2)?;
    job.close()
}

/// Neither a second call nor a child process can take the rank's place, or end the job.
fn children() -> Result<()> {
    let job = Job::join()?;
    println!("{}", Job::join().expect_err("the launcher admits a process once"));
    // SAFETY: the child only exits, and the hooks that this runs take no lock of another thread's.
    match unsafe { fork() }.unwrap() {
        ForkResult::Child => process::exit(0),
        ForkResult::Parent { child } => drop(waitpid(child, None).unwrap()),
    }
    // PMIx's socket is its library's own.
    if env::var_os("PMIX_RANK").is_none() {
        let listing = process::Command::new("ls").args(["-l", "/proc/self/fd/"]).output().unwrap();
        let socket =
            fs::read_link(format!("/proc/self/fd/{}", env::var("PMI_FD").unwrap())).unwrap();
        assert!(listing.status.success());
        assert!(!String::from_utf8_lossy(&listing.stdout).contains(socket.to_str().unwrap()));
    }
    job.barrier()?;
    job.close()
}

/// Asks for two ranks of a large job, again and again.
fn lookups() -> Result<()> {
    let job = Job::join()?;
    for rank in [7, 99_999, job.rank(), 7, 99_999] {
        assert_eq!(job.rank_of(job.peer(rank)?), Some(rank));
    }
    println!("rank {} of {}", job.rank(), job.size());
    job.close()
}

/// Rank 1 goes, and the others wait for it: one in closing, and the rest for a message.
fn leave_early(how: &str) -> Result<()> {
    let job = Job::join()?;
    job.barrier()?;
    match (job.rank(), how) {
        (0, _) => job.close(),
        (1, "panic") => panic!("rank 1 gives up"),
        (1, "error") => job.peer(u32::MAX).map(drop),
        (1, "exit") => process::exit(0),
        (1, "forget") => Ok(()),
        (1, "killed") => unreachable!("{:?}", raise(Signal::SIGKILL)),
        (1, "linger") => {
            drop(job);
            loop {
                thread::park();
            }
        }
        (1, _) => panic!("there is no part named {how}"),
        _ => job.endpoint().recv(0, &mut []).map(drop),
    }
}
