//! Threads that each send windows of 8 B messages and receive them again, so that a thread waits for
//! no other and the total rate shows what they contend for.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use verbline::{Endpoint, Request};

use crate::jobs::{WINDOW, finish};
use crate::{Figures, Outcome};

/// Returns its messages per second.
fn run(
    [sender, receiver]: &[Endpoint; 2],
    tag: u64,
    start: &Barrier,
    span: Duration,
) -> Outcome<f64> {
    let peer = sender.add_peer(&receiver.address())?;
    let (mut buffers, mut requests) = (vec![vec![0; 8]; 2 * WINDOW], Vec::new());
    let mut window = || {
        requests.extend(buffers.drain(WINDOW..).map(|buffer| receiver.irecv(tag, buffer)));
        requests.extend(buffers.drain(..).map(|buffer| sender.isend(peer, tag, buffer)));
        // The last receive ends last, and the sends before it.
        while !requests.get(WINDOW - 1).is_some_and(Request::is_done) {
            if !sender.progress() & !receiver.progress() {
                thread::yield_now();
            }
        }
        finish(&mut requests, &mut buffers)
    };
    let connected = window();
    start.wait();
    connected?;
    let (start, mut messages) = (Instant::now(), 0);
    while start.elapsed() < span {
        window()?;
        messages += WINDOW;
    }
    Ok(messages as f64 / start.elapsed().as_secs_f64())
}

pub fn stream(span: Duration, threads: usize, shared: bool) -> Outcome<Figures> {
    let open = |_| Ok([Endpoint::open()?, Endpoint::open()?]);
    let pairs = (0..if shared { 1 } else { threads }).map(open).collect::<Outcome<Vec<_>>>()?;
    let start = &Barrier::new(threads);
    let rate = thread::scope(|scope| {
        let spawn = |(tag, pair)| scope.spawn(move || run(pair, tag, start, span));
        let running: Vec<_> = (0..).zip(pairs.iter().cycle()).take(threads).map(spawn).collect();
        running
            .into_iter()
            .map(|thread| thread.join().expect("no thread panics"))
            .sum::<Outcome<f64>>()
    })?;
    Ok(vec![("messages_per_s", rate)])
}
