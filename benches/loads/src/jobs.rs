//! The loads that take several processes. Only rank 0's figures count.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use verbline::{Envelope, Filter, Request};

use crate::ranks::Rank;
use crate::{Figures, Outcome};

pub const WINDOW: usize = 64;
const MIB: usize = 1 << 20;
/// Tags.
const SMALL: u64 = 0;
const LARGE: u64 = 1;
const STOP: u64 = 2;

type Requests = Vec<Request<Vec<u8>>>;

/// Waits for all requests, and takes their buffers back.
pub fn finish(requests: &mut Requests, buffers: &mut Vec<Vec<u8>>) -> Outcome {
    for request in requests.drain(..) {
        let (result, buffer) = request.wait();
        result?;
        buffers.push(buffer);
    }
    Ok(())
}

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

fn spread(mut times: Vec<Duration>) -> Figures {
    times.sort();
    let mean = micros(times.iter().sum()) / times.len() as f64;
    let at = |percent| micros(times[times.len() * percent / 100]);
    vec![("median_us", at(50)), ("p99_us", at(99)), ("mean_us", mean)]
}

/// Of two ranks only the first sends, so the time is that of a first message. Among more, every
/// pair's requests may cross.
pub fn connect(rank: &Rank) -> Outcome<Figures> {
    let (endpoint, size) = (&rank.endpoint, rank.peers.len());
    let speaks = |number: usize| size > 2 || number == 0;
    let others = || (1..size).map(|step| (rank.number + step) % size);
    let time = rank.time_together(|| {
        let sends = others().filter(|_| speaks(rank.number));
        let mut requests: Requests =
            sends.map(|to| endpoint.isend(rank.peers[to], SMALL, vec![0; 8])).collect();
        for from in others().filter(|&from| speaks(from)) {
            requests.push(endpoint.irecv(Filter::new(SMALL).source(rank.peers[from]), vec![0; 8]));
        }
        finish(&mut requests, &mut Vec::new())
    })?;
    Ok(vec![("open_us", micros(rank.opening)), ("connect_us", micros(time))])
}

/// Fairness is the slowest sender's messages over the quickest one's.
pub fn incast(rank: &Rank, span: Duration) -> Outcome<Figures> {
    let (endpoint, senders) = (&rank.endpoint, &rank.peers[1..]);
    if rank.number != 0 {
        let (mut buffers, mut requests) = (vec![vec![rank.number as u8; 8]; WINDOW], Vec::new());
        endpoint.send(rank.peers[0], STOP, &[])?;
        let stop = endpoint.irecv(STOP, Vec::<u8>::new());
        rank.barrier()?;
        while !stop.is_done() {
            requests
                .extend(buffers.drain(..).map(|data| endpoint.isend(rank.peers[0], SMALL, data)));
            finish(&mut requests, &mut buffers)?;
        }
        endpoint.send(rank.peers[0], SMALL, &[])?;
        return Ok(Figures::new());
    }
    senders.iter().try_for_each(|_| endpoint.recv(STOP, &mut []).map(drop))?;
    let mut posted: VecDeque<_> =
        (0..4 * WINDOW).map(|_| endpoint.irecv(SMALL, vec![0; 8])).collect();
    // The number of the sender, or nothing for a sender's last message.
    let mut next = || -> Outcome<Option<usize>> {
        let (result, buffer) = posted.pop_front().expect("each is posted again").wait();
        let sender = (result?.len > 0).then_some(buffer[0].into());
        posted.push_back(endpoint.irecv(SMALL, buffer));
        Ok(sender)
    };
    rank.barrier()?;
    let (start, mut counts) = (Instant::now(), vec![0_u64; senders.len()]);
    while start.elapsed() < span {
        for _ in 0..WINDOW {
            counts[next()?.ok_or("a sender stopped early")? - 1] += 1;
        }
    }
    let rate = counts.iter().sum::<u64>() as f64 / start.elapsed().as_secs_f64();
    senders.iter().try_for_each(|&sender| endpoint.send(sender, STOP, &[]))?;
    for _ in senders {
        while next()?.is_some() {}
    }
    counts.sort();
    Ok(vec![
        ("messages_per_s", rate),
        ("fairness", counts[0] as f64 / counts[counts.len() - 1] as f64),
    ])
}

/// The times are half round trips. Each end starts a large message again as soon as one has ended.
pub fn bulk(rank: &Rank, span: Duration, depth: usize) -> Outcome<Figures> {
    let (endpoint, leads) = (&rank.endpoint, rank.number == 0);
    let peer = rank.peers[1 - rank.number];
    let start_large = |buffer| match leads {
        true => endpoint.isend(peer, LARGE, buffer),
        false => endpoint.irecv(LARGE, buffer),
    };
    let mut large: VecDeque<_> = (0..depth).map(|_| start_large(vec![1; MIB])).collect();
    let (mut ended, mut times) = (0, Vec::new());
    let mut restart_large = || -> Outcome {
        for _ in 0..depth {
            if large[0].is_done() {
                let (result, buffer) = large.pop_front().expect("each is started again").wait();
                ended += result?.len;
                large.push_back(start_large(buffer));
            }
        }
        Ok(())
    };
    if !leads {
        let total = loop {
            let status = endpoint.recv(SMALL, &mut [0; 8])?;
            endpoint.send(peer, SMALL, &[0; 8])?;
            restart_large()?;
            if let Some(total) = status.data {
                break total as usize;
            }
        };
        // A message that is never received would keep its sender from closing.
        for _ in ended / MIB..total {
            let (result, buffer) = large.pop_front().expect("each is started again").wait();
            result?;
            large.push_back(start_large(buffer));
        }
        return Ok(Figures::new());
    }
    let trip = |envelope: Envelope| -> Outcome<Duration> {
        let start = Instant::now();
        endpoint.send(peer, envelope, &[0; 8])?;
        endpoint.recv(SMALL, &mut [0; 8])?;
        Ok(start.elapsed() / 2)
    };
    trip(SMALL.into())?;
    let start = Instant::now();
    while start.elapsed() < span {
        times.push(trip(SMALL.into())?);
        restart_large()?;
    }
    let rate = (ended / MIB) as f64 / start.elapsed().as_secs_f64();
    trip(Envelope::new(SMALL).data((ended / MIB + depth) as u64))?;
    finish(&mut large.into(), &mut Vec::new())?;
    Ok([spread(times), vec![("mib_per_s", rate)]].concat())
}

/// The times are those of one sum, by recursive doubling. Rank 0 ends the run by adding 1 to it.
pub fn crowd(rank: &Rank, span: Duration) -> Outcome<Figures> {
    let sum = |mut word: u64| -> Outcome<u64> {
        for step in 0..rank.peers.len().ilog2() {
            let (peer, mut theirs) = (rank.peers[rank.number ^ 1 << step], [0; 8]);
            rank.endpoint.send(peer, SMALL, &word.to_ne_bytes())?;
            rank.endpoint.recv(Filter::new(SMALL).source(peer), &mut theirs)?;
            word += u64::from_ne_bytes(theirs);
        }
        Ok(word)
    };
    sum(0)?;
    let (start, mut times) = (Instant::now(), Vec::new());
    loop {
        let before = Instant::now();
        let over = sum(u64::from(rank.number == 0 && before - start >= span))?;
        times.push(before.elapsed());
        if over > 0 {
            return Ok(spread(times));
        }
    }
}
