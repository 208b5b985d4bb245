//! Explaining a wait: what the endpoint has under way with each peer.

use std::fmt::{self, Write};

use rustc_hash::FxHashMap;

use super::Core;
use crate::device::Device;
use crate::peer::Peer;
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
    /// The report, once for each stretch of `stall_report` in which operations wait and none ends.
    pub fn take_stall_report(&mut self) -> Option<String> {
        let (now, limit, ended) =
            (self.device().now(), self.settings().stall_report, self.ops().ended());
        if limit.is_zero() {
            return None;
        }
        if self.stall.ended != ended || self.under_way() == 0 {
            self.stall = Stall { ended, since: now, reported: false };
        }
        let due = now.since(self.stall.since) >= limit && !self.stall.reported;
        self.stall.reported |= due;
        due.then(|| format!("no operation has ended for {limit:.1?} at {}", self.report()))
    }

    /// Sends, receives and accesses that have not ended, with an operation or without.
    fn under_way(&self) -> usize {
        self.ops().under_way()
            + self.cx.matcher.receives().filter(|&(_, has_op)| !has_op).count()
            + self.vcs.iter().map(|(_, vc)| vc.raw_sends()).sum::<usize>()
    }

    pub fn report(&self) -> String {
        let mut text = String::new();
        self.write_report(&mut text).expect("a string takes any text");
        text.trim_end().into()
    }

    fn write_report(&self, to: &mut String) -> fmt::Result {
        let mut waiting = FxHashMap::<Option<Peer>, [Oldest; 2]>::default();
        for (crate::Status { source, context, tag, len, .. }, is_active) in
            self.cx.matcher.messages()
        {
            waiting.entry(Some(source)).or_default()[0].add(|| match is_active {
                true => format!("for handler {tag}, {len} bytes"),
                false => format!("context {context} tag {tag:#x}, {len} bytes"),
            });
        }
        for (crate::Filter { context, source, tag, ignore }, _) in self.cx.matcher.receives() {
            let line = || format!("context {} tag {tag:#x} ignoring {ignore:#x}", context.id);
            waiting.entry(source).or_default()[1].add(line);
        }
        let (name, pending) = (self.address().name(), self.under_way());
        let (held, budget) = (self.cx.matcher.held_bytes(), self.settings().unexpected_budget);
        writeln!(
            to,
            "endpoint {name}: {pending} operations under way, {held} of {budget} bytes held for unexpected messages"
        )?;
        if let Some([_, receives]) = waiting.get(&None) {
            writeln!(to, "  any peer")?;
            receives.write(to, "receives without a message")?;
        }
        let mut unused = 0;
        for peer in self.connections.peers() {
            let (state, waiting, is_this) =
                (self.describe(peer), waiting.get(&Some(peer)), peer == self.this());
            if state.is_none() && waiting.is_none() {
                unused += usize::from(!is_this);
                continue;
            }
            let state =
                state.unwrap_or(if is_this { "this endpoint" } else { "not connected" }.into());
            writeln!(to, "  peer {}: {state}", self.connections.address_of(peer).name())?;
            if let Some([messages, receives]) = waiting {
                messages.write(to, "messages without a receive")?;
                receives.write(to, "receives without a message")?;
            }
        }
        if unused > 0 {
            writeln!(to, "  {unused} more peers are known and not in use")?;
        }
        Ok(())
    }

    fn describe(&self, peer: Peer) -> Option<String> {
        let now = self.device().now();
        self.connections.describe(peer, now).or_else(|| {
            let vc = self.vcs.get(peer)?;
            let state = match vc.link().map(|link| self.device().route(link)) {
                Some(route) => {
                    let device = route.map(|route| route.device).unwrap_or_default();
                    format!("{} on {device}", if vc.is_open() { "connected" } else { "closing" })
                }
                None => "interrupted".into(),
            };
            let history = vc.describe_rails() + &vc.describe_outages(now);
            Some(format!("{state}\n    {}{history}", vc.describe()))
        })
    }
}
