//! What `ucx_perftest` measures of puts, gets and atomics on one host, measured in the same way.
//!
//!     one_sided CPU CPU put_lat|put|get|add|swap|put_pages|get_pages SIZE COUNT
//!
//! `put_lat` is half a round trip between two threads that each watch their own memory. The others
//! repeat one call, and a call on pages moves 1,024 of `SIZE` bytes that are shuffled on both sides.
//! As there, each turn reads the processor's clock, and the result is the median of the last 2,048.

use std::thread;
use std::time::Instant;

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use verbline::{Atomic, Endpoint, Paged, Permission, Region};

const USAGE: &str =
    "usage: one_sided CPU CPU put_lat|put|get|add|swap|put_pages|get_pages SIZE COUNT";
const PAGES: usize = 1024;

fn pin(cpu: usize) {
    let mut set = CpuSet::new();
    set.set(cpu).and_then(|()| sched_setaffinity(Pid::from_raw(0), &set)).expect(USAGE);
}

#[cfg(target_arch = "x86_64")]
fn ticks(_: Instant) -> u64 {
    // SAFETY: it only reads a counter.
    unsafe { std::arch::x86_64::_rdtsc() }
}

#[cfg(not(target_arch = "x86_64"))]
fn ticks(since: Instant) -> u64 {
    since.elapsed().as_nanos() as u64
}

/// Returns the median seconds of the last turns.
fn time(count: usize, mut turn: impl FnMut(u64)) -> f64 {
    let (start, mut spans) = (Instant::now(), [0; 2048]);
    let first = ticks(start);
    let mut last = first;
    for number in 0..count {
        turn(number as u64 + 1);
        let now = ticks(start);
        (spans[number % spans.len()], last) = (now - last, now);
    }
    let (tick, kept) =
        (start.elapsed().as_secs_f64() / (last - first) as f64, count.min(spans.len()));
    *spans[..kept].select_nth_unstable(kept / 2).1 as f64 * tick
}

fn await_word(region: &Region, wanted: u64) {
    let mut word = [0; 8];
    while u64::from_ne_bytes(word) != wanted {
        region.read(0, &mut word).unwrap();
    }
}

fn main() -> verbline::Result<()> {
    let arguments: Vec<_> = std::env::args().collect();
    let number = |index: usize| arguments.get(index).and_then(|it| it.parse().ok()).expect(USAGE);
    let ([near, far, size, count], test): ([usize; 4], _) =
        ([1, 2, 4, 5].map(number), &*arguments[3]);
    let len = if test.ends_with("pages") { PAGES * size } else { size };
    pin(near);
    let (user, owner) = (Endpoint::open()?, Endpoint::open()?);
    let (ours, theirs) =
        (user.expose(8, Permission::ReadWrite)?, owner.expose(len, Permission::ReadWrite)?);
    let (peer, back) = (user.add_peer(&owner.address())?, owner.add_peer(&user.address())?);
    let (key, our_key) = (theirs.key(), ours.key());
    // Like UCX's, this buffer is aligned to a page.
    let mut buffer = user.pool(1, len)?.take();
    buffer.iter_mut().for_each(|bytes| bytes.fill(1));
    let shuffled = |step: usize| (0..PAGES).map(|index| index * step % PAGES).collect::<Vec<_>>();
    let (near_pages, far_pages, target) = (shuffled(677), shuffled(389), key.at(0));
    let bytes = &mut **buffer.as_mut().expect("the pool has one");
    let seconds = match test {
        "put_lat" => thread::scope(|scope| {
            scope.spawn(|| {
                pin(far);
                time(count, |turn| {
                    await_word(&theirs, turn);
                    owner.put(back, our_key.at(0), &turn.to_ne_bytes()).unwrap();
                })
            });
            let round_trip = time(count, |turn| {
                user.put(peer, target, &turn.to_ne_bytes()).unwrap();
                await_word(&ours, turn);
            });
            round_trip / 2.0
        }),
        "put" => time(count, |_| user.put(peer, target, bytes).unwrap()),
        "get" => time(count, |_| user.get(peer, target, bytes).unwrap()),
        "add" => time(count, |_| _ = user.atomic(peer, target, Atomic::FetchAdd(1)).unwrap()),
        "swap" => time(count, |new| {
            user.atomic(peer, target, Atomic::CompareSwap { expected: new - 1, new }).unwrap();
        }),
        "put_pages" | "get_pages" => time(count, |_| {
            let pages = Paged::new(buffer.take().expect("it came back"), size, &*near_pages);
            let (outcome, pages) = match (test, target.pages(size, &far_pages)) {
                ("put_pages", target) => user.iput(peer, target, pages).wait(),
                (_, target) => user.iget(peer, target, pages).wait(),
            };
            buffer = outcome.map(|_| pages.into_inner()).ok();
        }),
        _ => panic!("{USAGE}"),
    };
    let (us, mib_per_s) = (seconds * 1e6, len as f64 / seconds / f64::from(1 << 20));
    println!(r#"{{"us": {us}, "mib_per_s": {mib_per_s}}}"#);
    Ok(())
}
