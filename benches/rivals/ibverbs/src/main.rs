//! A plain send/receive loop on the `ibverbs` crate: what a Rust user would otherwise write.
//!
//!     ibverbs-loop CPU TEST        TEST is lat:SIZE:COUNT or bw:SIZE:COUNT:WINDOW
//!
//! It starts its peer on that CPU, and prints a line of JSON with the field names of `verbline`.

use std::error::Error;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use ibverbs::{CompletionQueue, Gid, MemoryRegion, QueuePair, QueuePairEndpoint, ibv_qp_type};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: ibverbs-loop CPU lat:SIZE:COUNT|bw:SIZE:COUNT:WINDOW";
/// Stands in for the CPU in the peer's arguments.
const PEER: &str = "peer";
const FILLER: u8 = 0x5a;
/// The ids of work requests, which index `Link::done`.
const SEND: u64 = 0;
const RECEIVE: u64 = 1;

struct Link<'a> {
    qp: QueuePair<'a>,
    cq: &'a CompletionQueue<'a>,
    out: MemoryRegion<u8>,
    into: MemoryRegion<u8>,
    /// Completions that nobody has waited for yet.
    done: [usize; 2],
    completions: [ibverbs::ibv_wc; 32],
}

impl Link<'_> {
    fn send(&mut self, count: usize, len: usize) -> io::Result<()> {
        // SAFETY: the region outlives the queue pair, and is never written.
        (0..count).try_for_each(|_| unsafe { self.qp.post_send(&mut self.out, ..len, SEND) })
    }

    fn expect(&mut self, count: usize) -> io::Result<()> {
        let len = self.into.len();
        // SAFETY: the region outlives the queue pair, and is read only after the last message.
        (0..count).try_for_each(|_| unsafe { self.qp.post_receive(&mut self.into, ..len, RECEIVE) })
    }

    fn wait(&mut self, kind: u64, count: usize) -> Outcome {
        while self.done[kind as usize] < count {
            for completion in self.cq.poll(&mut self.completions)? {
                if let Some((status, _)) = completion.error() {
                    return Err(format!("a work request failed with status {status}").into());
                }
                self.done[completion.wr_id() as usize] += 1;
            }
        }
        self.done[kind as usize] -= count;
        Ok(())
    }

    /// Sends `window` messages and waits for an answer of `answer` bytes, or plays the other end.
    /// Each end keeps the receives of one more exchange posted, so no message finds none.
    fn exchange(&mut self, leads: bool, window: usize, answer: usize) -> Outcome {
        if leads {
            self.send(window, self.out.len())?;
            self.expect(1)?;
            self.wait(RECEIVE, 1)?;
            self.wait(SEND, window)
        } else {
            self.wait(RECEIVE, window)?;
            self.send(1, answer)?;
            self.expect(window)?;
            self.wait(SEND, 1)
        }
    }
}

fn run(test: &str, leads: bool, from: &mut dyn BufRead, to: &mut dyn Write) -> Outcome {
    let (kind, numbers) = test.split_once(':').ok_or(USAGE)?;
    let numbers = numbers.split(':').map(str::parse).collect::<Result<Vec<usize>, _>>()?;
    let (size, count, window, answer) = match (kind, &numbers[..]) {
        _ if numbers.contains(&0) => return Err(USAGE.into()),
        ("lat", &[size, count]) => (size, count, 1, size),
        ("bw", &[size, count, window]) => (size, count.div_ceil(window), window, 1),
        _ => return Err(USAGE.into()),
    };

    let context = ibverbs::devices()?.get(0).ok_or("there is no RDMA device")?.open()?;
    let (cq, pd) = (context.create_cq(4 * window as i32, 0)?, context.alloc_pd()?);
    let is_ipv4 = |gid: Gid| gid.interface_id() >> 32 == 0xffff && gid.subnet_prefix() == 0;
    let index = context.gid_table().iter().position(|entry| is_ipv4(entry.gid)).unwrap_or(0);
    let (mut out, into) = (pd.allocate(size)?, pd.allocate(size)?);
    out.fill(FILLER);
    let prepared = pd
        .create_qp(&cq, &cq, ibv_qp_type::IBV_QPT_RC)
        .set_gid_index(index as u32)
        .set_max_send_wr(window as u32)
        .set_max_recv_wr(2 * window as u32)
        // The crate's default of 65 µs is too short for a software device.
        .set_timeout(18)
        .build()?;

    // Both ends are on one device, so only the number of the queue pair differs.
    let mut swap = |ours: u32| -> Outcome<u32> {
        let mut line = String::new();
        writeln!(to, "{ours}")?;
        from.read_line(&mut line)?;
        Ok(line.trim().parse().map_err(|_| "the other process has gone")?)
    };
    let ours = prepared.endpoint();
    let qp = prepared.handshake(QueuePairEndpoint { num: swap(ours.num)?, ..ours })?;
    let completions = [Default::default(); 32];
    let mut link = Link { qp, cq: &cq, out, into, done: [0; 2], completions };
    link.expect(if leads { 1 } else { 2 * window })?;
    swap(0)?;

    (0..count / 10 + 1).try_for_each(|_| link.exchange(leads, window, answer))?;
    let mut times = Vec::with_capacity(count);
    let mut last = Instant::now();
    for _ in 0..count {
        link.exchange(leads, window, answer)?;
        let before = std::mem::replace(&mut last, Instant::now());
        times.push((last - before).as_secs_f64());
    }
    if link.into[..if leads { answer } else { size }].iter().any(|&byte| byte != FILLER) {
        return Err("the wrong bytes arrived".into());
    }
    swap(0)?;
    if leads {
        times.sort_by(f64::total_cmp);
        let rate = (count * window) as f64 / times.iter().sum::<f64>();
        let (median, mib) = (times[count / 2] * 5e5, rate * size as f64 / f64::from(1 << 20));
        match kind {
            "lat" => println!(r#"{{"latency_us": {{"median": {median}}}}}"#),
            _ => println!(r#"{{"messages_per_s": {rate}, "mib_per_s": {mib}}}"#),
        }
    }
    Ok(())
}

fn main() -> Outcome {
    let [program, cpu, test] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err(USAGE.into());
    };
    if cpu == PEER {
        return run(test, false, &mut io::stdin().lock(), &mut io::stdout());
    }
    let mut peer = Command::new("setpriv")
        .args(["--pdeathsig", "KILL", "taskset", "-c", cpu, program, PEER, test])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let (from, mut to) = peer.stdout.take().zip(peer.stdin.take()).expect("both are piped");
    run(test, true, &mut BufReader::new(from), &mut to)?;
    if peer.wait()?.success() { Ok(()) } else { Err("the other process failed".into()) }
}
