//! The rules that an adapter must keep, each tried against a [mirror](crate::server::mirror).

use anyhow::{Result, bail, ensure};
use nix::libc;
use verbline::{Atomic, Error, RemoteKey, SendBuffer};

use crate::connection::Connection;
use crate::server::mirror::{DUMP, MAX_LEN, REGION_LEN, envelope};

const KIB: usize = 1 << 10;
const EAGER: u64 = 0;
const ZERO_COPY: u64 = 1;

/// A rule's name, and its check, which says what it did.
pub type Rule = (&'static str, fn(&Trial) -> Result<String>);

pub const ALL: &[Rule] = &[
    ("eager", eager),
    ("zero-copy", zero_copy),
    ("burst", burst),
    ("in flight", in_flight),
    ("key reuse", key_reuse),
    ("pieces", pieces),
    ("unexpected", unexpected),
    ("truncation", truncation),
    ("read-only", read_only),
    ("pool", pool),
    ("new pages", new_pages),
    ("put and get", put_and_get),
    ("atomics", atomics),
];

pub struct Trial<'a> {
    pub conn: Connection<'a>,
    /// The mirror's region.
    pub key: RemoteKey,
}

fn random(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::fill(&mut bytes);
    bytes
}

fn same(found: &[u8], sent: &[u8]) -> Result<()> {
    ensure!(found.len() == sent.len(), "{} bytes came back as {}", sent.len(), found.len());
    match found.iter().zip(sent).position(|(found, sent)| found != sent) {
        Some(at) => {
            bail!("byte {at} of {} is {:#04x}, not {:#04x}", sent.len(), found[at], sent[at])
        }
        None => Ok(()),
    }
}

impl Trial<'_> {
    /// Sends `buffer`, which holds `bytes`, checks what comes back, and returns the buffer.
    fn echo<B: SendBuffer>(&self, tag: u64, buffer: B, bytes: &[u8]) -> Result<B> {
        let (conn, endpoint) = (self.conn, self.conn.endpoint());
        let receive = endpoint.irecv(conn.filter(tag), vec![0; bytes.len() + 1]);
        let (_, buffer) = conn.reclaim(endpoint.isend(conn.peer, envelope(tag), buffer))?;
        let (status, found) = conn.reclaim(receive)?;
        same(&found[..status.len], bytes)?;
        ensure!(found[bytes.len()] == 0, "a message of {} bytes wrote past its end", bytes.len());
        Ok(buffer)
    }

    fn echo_each(&self, tag: u64, sizes: impl IntoIterator<Item = usize>) -> Result<usize> {
        let echo = |bytes: Vec<u8>| self.echo(tag, bytes.clone(), &bytes).map(|_| 1);
        sizes.into_iter().map(random).map(echo).sum()
    }

    /// Has all of them in flight at once, and checks that they come back in order.
    fn echo_together(&self, tag: u64, count: usize, size: usize) -> Result<()> {
        let (conn, endpoint) = (self.conn, self.conn.endpoint());
        let messages: Vec<_> = (0..count).map(|_| random(size)).collect();
        let receives: Vec<_> =
            messages.iter().map(|_| endpoint.irecv(conn.filter(tag), vec![0; size])).collect();
        let send = |(number, bytes): (u64, &Vec<u8>)| {
            endpoint.isend(conn.peer, envelope(tag).data(number), bytes.clone())
        };
        let sends: Vec<_> = (0..).zip(&messages).map(send).collect();
        for ((number, receive), bytes) in (0..).zip(receives).zip(&messages) {
            let (status, found) = conn.reclaim(receive)?;
            ensure!(
                status.data == Some(number),
                "message {:?} came in place {number}",
                status.data
            );
            same(&found[..status.len], bytes)?;
        }
        sends.into_iter().try_for_each(|send| conn.complete(send).map(drop))
    }

    /// The region, as the mirror's processor sees it.
    fn region(&self) -> Result<Vec<u8>> {
        let (conn, endpoint) = (self.conn, self.conn.endpoint());
        conn.complete(endpoint.iflush(conn.peer))?;
        let receive = endpoint.irecv(conn.filter(DUMP), vec![0; REGION_LEN]);
        conn.complete(conn.signal(DUMP))?;
        Ok(conn.reclaim(receive)?.1)
    }
}

/// Around the inline limit, each size of packet, and the end of a frame.
pub fn eager(trial: &Trial) -> Result<String> {
    let sizes = (0..10).chain((160..260).step_by(7)).chain((4050..4170).step_by(9));
    let count = trial.echo_each(EAGER, sizes.chain([512, 1000, 1024, 2000, 2048, 100_003]))?;
    Ok(format!("{count} sizes up to 100 kB"))
}

pub fn zero_copy(trial: &Trial) -> Result<String> {
    let before = trial.conn.endpoint().counters();
    let count = trial.echo_each(ZERO_COPY, [1, 4095, 4097, 64 * KIB + 1, MAX_LEN / 2 + 5])?;
    let after = trial.conn.endpoint().counters();
    let reads = after.rdma_reads + after.shm_reads - before.rdma_reads - before.shm_reads;
    let copied = after.zero_copy_fallbacks - before.zero_copy_fallbacks;
    Ok(format!("{count} sizes up to 2 MiB, in {reads} reads, with {copied} pieces copied instead"))
}

fn burst(trial: &Trial) -> Result<String> {
    trial.echo_together(EAGER, 300, 8)?;
    trial.echo_together(EAGER, 100, 3000)?;
    Ok("400 small messages, more than the credits, stay in order".into())
}

fn in_flight(trial: &Trial) -> Result<String> {
    trial
        .echo_together(ZERO_COPY, 24, 40 * KIB)
        .map(|()| "24 large messages at once stay in order".into())
}

/// A window's key recurs after 256 binds.
fn key_reuse(trial: &Trial) -> Result<String> {
    trial.echo_each(ZERO_COPY, [64; 270]).map(|count| format!("{count} exposures in a row"))
}

fn pieces(trial: &Trial) -> Result<String> {
    let (conn, endpoint) = (trial.conn, trial.conn.endpoint());
    let parts = [3, 40 * KIB, 0, 700, 20 * KIB + 1].map(random).to_vec();
    let whole = parts.concat();
    for tag in [EAGER, ZERO_COPY] {
        let rooms = vec![vec![0; 17 * KIB], vec![0; 1], vec![0; whole.len() - 17 * KIB - 1]];
        let receive = endpoint.irecv(conn.filter(tag), rooms);
        conn.complete(endpoint.isend(conn.peer, envelope(tag), parts.clone()))?;
        same(&conn.reclaim(receive)?.1.concat(), &whole)?;
    }
    Ok("gathered from 5 buffers and scattered to 3, on both paths".into())
}

fn unexpected(trial: &Trial) -> Result<String> {
    let (conn, endpoint) = (trial.conn, trial.conn.endpoint());
    let messages: Vec<_> =
        (1..=10).map(|number| (2 * number, random(1000 * number as usize))).collect();
    for (tag, bytes) in &messages {
        conn.complete(endpoint.isend(conn.peer, envelope(*tag), bytes.clone()))?;
    }
    for (tag, bytes) in messages.iter().rev() {
        same(&conn.reclaim(endpoint.irecv(conn.filter(*tag), vec![0; bytes.len()]))?.1, bytes)?;
    }
    Ok("10 messages wait for their receives, which come in reverse".into())
}

fn truncation(trial: &Trial) -> Result<String> {
    let (conn, endpoint, bytes) = (trial.conn, trial.conn.endpoint(), random(50 * KIB));
    for tag in [EAGER, ZERO_COPY] {
        let receive = endpoint.irecv(conn.filter(tag), vec![0; 4 * KIB]);
        conn.complete(endpoint.isend(conn.peer, envelope(tag), bytes.clone()))?;
        conn.await_done(&receive)?;
        match receive.wait() {
            (Err(Error::Truncated { .. }), found) => same(&found, &bytes[..4 * KIB])?,
            (other, _) => bail!("50 KiB into a receive of 4 KiB gave {other:?}"),
        }
    }
    Ok("a long message fills a short receive and says so, on both paths".into())
}

fn read_only(trial: &Trial) -> Result<String> {
    const CONSTANT: &[u8] = include_bytes!("rules.rs");
    trial.echo(ZERO_COPY, CONSTANT, CONSTANT).map(|_| "a constant is sent in place".into())
}

fn pool(trial: &Trial) -> Result<String> {
    let pool = trial.conn.endpoint().pool(2, 100 * KIB)?;
    let buffers: Vec<_> = std::iter::from_fn(|| pool.take()).collect();
    for mut buffer in buffers {
        let bytes = random(buffer.len());
        buffer.copy_from_slice(&bytes);
        trial.echo(ZERO_COPY, buffer, &bytes)?;
    }
    Ok("pre-registered buffers are sent in place".into())
}

/// A registration that outlived its pages would send their old bytes.
fn new_pages(trial: &Trial) -> Result<String> {
    /// A multiple of every page size.
    const BLOCK: usize = 64 * KIB;
    let mut buffer = vec![0_u8; 3 * BLOCK];
    for _ in 0..3 {
        let bytes = random(buffer.len());
        let start = buffer.as_ptr().align_offset(BLOCK);
        let block = &mut buffer[start..][..BLOCK];
        // SAFETY: these whole pages are ours alone, and will read as zeros, which any byte may be.
        let code = unsafe { libc::madvise(block.as_mut_ptr().cast(), BLOCK, libc::MADV_DONTNEED) };
        ensure!(code == 0, "cannot discard pages: {}", std::io::Error::last_os_error());
        buffer.copy_from_slice(&bytes);
        buffer = trial.echo(ZERO_COPY, buffer, &bytes)?;
    }
    Ok("a buffer whose pages were replaced sends its new bytes".into())
}

fn put_and_get(trial: &Trial) -> Result<String> {
    let (conn, endpoint) = (trial.conn, trial.conn.endpoint());
    let mut expected = trial.region()?;
    let places = [(0, 1), (3, 100), (4090, 5000), (20_001, 200_000), (REGION_LEN - 7, 7)];
    for (offset, len) in places {
        let bytes = random(len);
        expected[offset..][..len].copy_from_slice(&bytes);
        conn.complete(endpoint.iput(conn.peer, trial.key.at(offset), bytes))?;
    }
    same(&trial.region()?, &expected)?;
    for (offset, len) in places {
        let (_, found) =
            conn.reclaim(endpoint.iget(conn.peer, trial.key.at(offset), vec![0; len]))?;
        same(&found, &expected[offset..][..len])?;
    }
    Ok("5 places, and no byte beside them changes".into())
}

fn atomics(trial: &Trial) -> Result<String> {
    let (conn, endpoint) = (trial.conn, trial.conn.endpoint());
    let apply = |atomic| -> Result<u64> {
        Ok(conn
            .complete(endpoint.iatomic(conn.peer, trial.key.at(8192), atomic))?
            .data
            .unwrap_or_default())
    };
    const WORD: u64 = 0x0102_0304_0506_07ff;
    apply(Atomic::CompareSwap { expected: apply(Atomic::FetchAdd(0))?, new: WORD })?;
    let found = [
        apply(Atomic::FetchAdd(1))?,
        apply(Atomic::CompareSwap { expected: WORD, new: 0 })?,
        apply(Atomic::FetchAdd(u64::MAX))?,
    ];
    ensure!(found == [WORD, WORD + 1, WORD + 1], "the word {WORD:#x} was read as {found:x?}");
    let bytes = trial.region()?[8192..8200].to_vec();
    ensure!(
        bytes == WORD.to_le_bytes() || bytes == WORD.to_be_bytes(),
        "the word {WORD:#x} is stored as {bytes:x?}"
    );
    let by = if endpoint.counters().rdma_atomics > 0 { "adapter" } else { "peer's processor" };
    Ok(format!("fetch-add and compare-and-swap, done by the {by}"))
}
