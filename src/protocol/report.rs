//! Explaining a wait: what the endpoint has under way with each peer.

use std::fmt::{self, Write};

use super::Core;
use super::connection::Connection;
use super::operations::State;
use super::peers::PeerState;
use super::receivers::Receiver;
use crate::address::{Peer, PeerKey};
use crate::device::Device;
use crate::error::Error;
use crate::time::Time;

/// Unmatched messages and receives that are listed for each peer.
const LISTED: usize = 3;

/// Whether operations are ending.
#[derive(Default)]
pub(super) struct Stall {
    /// How many had ended when that last changed or nothing was waiting, and when that was.
    ended: u64,
    since: Time,
    reported: bool,
}

/// The first few of some lines, and how many there were.
#[derive(Default)]
struct Oldest {
    lines: Vec<String>,
    count: usize,
}

impl Oldest {
    fn add(&mut self, line: impl FnOnce() -> String) {
        self.count += 1;
        if self.lines.len() < LISTED {
            self.lines.push(line());
        }
    }

    fn write(&self, to: &mut String, what: &str) -> fmt::Result {
        match self.count {
            0 => Ok(()),
            count => writeln!(to, "    {what}: {count}, oldest first: {}", self.lines.join("; ")),
        }
    }
}

impl<D: Device> Core<D> {
    pub fn failed_peers(&self) -> Vec<(Peer, Error)> {
        let present = self.peers.iter().filter(|(_, peer)| !peer.leaving);
        present.filter_map(|(key, peer)| Some((self.handle(key), peer.failure.clone()?))).collect()
    }

    /// The report, once for each stretch of `stall_report` in which operations wait and none ends.
    pub fn take_stall_report(&mut self) -> Option<String> {
        let (now, limit) = (self.device.now(), self.settings.stall_report);
        if limit.is_zero() {
            return None;
        }
        if self.stall.ended != self.ended || self.under_way() == 0 {
            self.stall = Stall { ended: self.ended, since: now, reported: false };
        }
        let due = now.since(self.stall.since) >= limit && !self.stall.reported;
        self.stall.reported |= due;
        due.then(|| format!("no operation has ended for {limit:.1?} at {}", self.report()))
    }

    /// Sends, receives and accesses that have not ended, with an operation or without.
    fn under_way(&self) -> usize {
        let batches = self.connections.values().flat_map(|connection| &connection.batch);
        self.ops.iter().filter(|(_, op)| op.state != State::Done).count()
            + self.posted.iter().filter(|(.., it)| matches!(it, Receiver::Word(..))).count()
            + batches.map(|batch| batch.completions.len()).sum::<usize>()
    }

    pub fn report(&self) -> String {
        let mut text = String::new();
        self.write_report(&mut text).expect("a string takes any text");
        text.trim_end().into()
    }

    fn write_report(&self, to: &mut String) -> fmt::Result {
        let mut waiting = rustc_hash::FxHashMap::<PeerKey, [Oldest; 2]>::default();
        for (heading, arrival) in self.unexpected.iter() {
            let (context, tag, len) = (heading.context, heading.tag, arrival.len());
            waiting.entry(heading.source).or_default()[0].add(|| match context.active {
                true => format!("for handler {tag}, {len} bytes"),
                false => format!("context {} tag {tag:#x}, {len} bytes", context.id),
            });
        }
        for (heading, ignore, _) in self.posted.iter() {
            let (context, tag) = (heading.context.id, heading.tag);
            waiting.entry(heading.source).or_default()[1]
                .add(|| format!("context {context} tag {tag:#x} ignoring {ignore:#x}"));
        }
        let pending = self.under_way();
        writeln!(
            to,
            "endpoint {}: {pending} operations under way, {} of {} bytes held for unexpected messages",
            self.address.name(),
            self.backlog.bytes,
            self.settings.unexpected_budget,
        )?;
        if let Some([_, receives]) = waiting.get(&PeerKey::default()) {
            writeln!(to, "  any peer")?;
            receives.write(to, "receives without a message")?;
        }
        let mut unused = 0;
        for (key, peer) in &self.peers {
            let is_used =
                !peer.handshake.is_idle() || peer.dialing.is_some() || peer.failure.is_some();
            if !is_used && !waiting.contains_key(&key) {
                unused += usize::from(key != self.this.key());
                continue;
            }
            write!(to, "  peer {}: ", peer.address.name())?;
            self.write_state(to, key, peer)?;
            if let Some([messages, receives]) = waiting.get(&key) {
                messages.write(to, "messages without a receive")?;
                receives.write(to, "receives without a message")?;
            }
        }
        if unused > 0 {
            writeln!(to, "  {unused} more peers are known and not in use")?;
        }
        Ok(())
    }

    fn write_state(&self, to: &mut String, key: PeerKey, peer: &PeerState) -> fmt::Result {
        if let Some(link) = peer.handshake.active() {
            let connection = &self.connections[link];
            let state = if connection.farewell.is_some() { "closing" } else { "connected" };
            let device = self.device.route(link).map(|route| route.device).unwrap_or_default();
            writeln!(to, "{state} on {device}")?;
            write_connection(to, connection)
        } else if let Some(dialing) = &peer.dialing {
            let (tried, socket) =
                (self.device.now().since(dialing.started), peer.address.sockets()[0]);
            let (attempts, waiting) = (dialing.attempts, peer.waiting.len());
            writeln!(
                to,
                "connecting for {tried:.1?}, {attempts} attempts, {waiting} sends queued"
            )?;
            let last = dialing.last.clone().map(|why| why.into_error(None, socket, tried));
            last.iter().try_for_each(|error| writeln!(to, "    so far: {error}"))
        } else if let Some(error) = &peer.failure {
            writeln!(to, "failed: {error}")
        } else {
            writeln!(
                to,
                "{}",
                if key == self.this.key() { "this endpoint" } else { "not connected" }
            )
        }
    }
}

fn write_connection(to: &mut String, connection: &Connection) -> fmt::Result {
    let Connection { credits, batch, queue, outgoing, incoming, accesses, .. } = connection;
    writeln!(
        to,
        "    {} credits held, a window of {}, {} sends queued, {} transfers out, {} transfers in, {} one-sided operations",
        credits.held(),
        credits.window(),
        queue.len() + batch.as_ref().map_or(0, |batch| batch.len()),
        outgoing.len(),
        incoming.len(),
        accesses.len(),
    )?;
    if connection.peer_full {
        writeln!(
            to,
            "    it has no room for unexpected messages, so every send waits for its receive"
        )?;
    }
    Ok(())
}
