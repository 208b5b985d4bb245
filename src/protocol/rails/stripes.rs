//! Sharing bytes out among a connection's links, so that all finish together.
//!
//! Each link has a backlog and a rate in each direction. The rate is its ports', until its reads and
//! writes show it to be less. The reader of a message tells that to the sender, who cuts the stripes.

use std::time::Duration;

use super::{RailLink, Rails};
use crate::device::{Busy, Device, LinkId, PACKET};
use crate::protocol::env::Env;
use crate::protocol::wire::RailRecord;
use crate::time::Time;

/// What each new piece leaves of the weight of earlier ones.
const DECAY: f32 = 15.0 / 16.0;
/// A rate that has changed by this part is told again.
const CHANGE: f32 = 1.0 / 16.0;
/// One that has had no news for this many reminders is forgotten, or a link that was slow for a moment
/// might never get the bytes to show better.
const OLDEST: u8 = 4;
/// In bytes a nanosecond: 40 Gb/s.
const FAST: f32 = 5.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::protocol) enum Work {
    /// Of a message.
    Read,
    Get,
    Put,
    /// A message's, for the peer to read.
    Window,
}

impl Work {
    fn direction(self) -> usize {
        usize::from(matches!(self, Self::Put | Self::Window))
    }
}

pub(super) struct Piece {
    work: Work,
    len: usize,
    /// `None` if it is not timed.
    posted: Option<Time>,
}

#[derive(Default)]
pub(super) struct Flow {
    backlog: usize,
    /// Of the latest pieces.
    bytes: f32,
    nanos: f32,
    /// The rate that the peer has from us.
    told: f32,
    age: u8,
}

impl Flow {
    fn measured(&self) -> Option<f32> {
        (self.nanos > 0.0).then(|| self.bytes / self.nanos)
    }

    pub fn age(&mut self) {
        (self.told, self.age) = (0.0, self.age + 1);
        if self.age > OLDEST {
            *self = Self { backlog: self.backlog, ..Self::default() };
        }
    }
}

impl RailLink {
    pub(super) fn on_rate(&mut self, kilobytes: u32) {
        let flow = &mut self.flows[Work::Window.direction()];
        (flow.bytes, flow.nanos, flow.age) = (kilobytes.max(1) as f32, 1e6, 0);
    }

    /// A piece has had the link to itself since the one before it ended, or since a generous round trip
    /// after its post. Without that allowance a link that is underused would look slow, and stay so.
    fn time(&mut self, piece: &Piece, posted: Time, now: Time) -> f32 {
        let round_trip = Duration::from_micros(if self.nominal > FAST { 10 } else { 100 });
        let began = std::mem::replace(&mut self.last_done, now).max(posted + round_trip);
        let (flow, len) = (&mut self.flows[piece.work.direction()], piece.len as f32);
        flow.bytes = flow.bytes * DECAY + len;
        flow.nanos = flow.nanos * DECAY + now.since(began).as_nanos() as f32;
        (flow.nanos, flow.age) = (flow.nanos.max(flow.bytes / self.nominal), 0);
        flow.bytes / flow.nanos
    }
}

impl Rails {
    /// Has `post` start on the next of `len` bytes, with a link and its share of them. It returns
    /// [`Busy::Shared`] to rule a side link out. Unless it `may_go_aside` yet, those keep their shares.
    pub fn spread<T>(
        &mut self,
        (work, len, stripe): (Work, usize, usize),
        may_go_aside: bool,
        mut post: impl FnMut(&RailLink, usize) -> Result<T, Busy>,
    ) -> Result<(LinkId, T), Busy> {
        self.ports.want(u8::MAX);
        self.load.moves += 1;
        let (mut ruled_out, mut full) = (0, if may_go_aside { 0 } else { !1 });
        loop {
            let (index, share) = self.choose(work, len, ruled_out, full).ok_or(Busy::Link)?;
            // The rest is for a link that is full, and would be done sooner there.
            if full != 0 && share < len.min(stripe) / 2 {
                return Err(Busy::Link);
            }
            let (it, share) = (&self.links[index], share.max(stripe).next_multiple_of(PACKET));
            match post(it, if share + stripe / 2 > len { len } else { share }) {
                Ok(posted) => return Ok((it.link, posted)),
                Err(Busy::Shared) if index == 0 => return Err(Busy::Shared),
                // With nothing in flight it is not full: its port is down.
                Err(Busy::Link) if index == 0 || !it.pieces.is_empty() => full |= 1 << index,
                Err(_) => ruled_out |= 1 << index,
            }
        }
    }

    /// The link whose backlog is furthest below its part of all that is to move, and by how much.
    fn choose(&self, work: Work, len: usize, ruled_out: u64, full: u64) -> Option<(usize, usize)> {
        let all = || {
            let links =
                self.links.iter().enumerate().filter(|(index, _)| ruled_out >> index & 1 == 0);
            links.map(|(index, it)| (index, it.nominal, &it.flows[work.direction()]))
        };
        // One that has not been measured is taken to do as well as the best.
        let measured = all().filter_map(|(_, nominal, flow)| Some(flow.measured()? / nominal));
        let best = measured.reduce(f32::max).unwrap_or(1.0);
        let rate = |nominal, flow: &Flow| flow.measured().unwrap_or(nominal * best);
        let bytes = len + all().map(|(.., flow)| flow.backlog).sum::<usize>();
        let time = bytes as f32 / all().map(|(_, nominal, flow)| rate(nominal, flow)).sum::<f32>();
        let open = all().filter(|(index, ..)| full >> index & 1 == 0);
        let shares = open.map(|(index, nominal, flow)| {
            (index, ((time * rate(nominal, flow)) as usize).saturating_sub(flow.backlog).min(len))
        });
        shares.rev().max_by_key(|&(_, share)| share)
    }

    /// Call this for each read, write and atomic.
    pub fn on_posted<D: Device>(&mut self, env: &Env<D>, link: LinkId, work: Work, len: usize) {
        let posted = (len > PACKET && self.links.len() > 1).then(|| env.device.now());
        let it = self.get(link);
        it.flows[work.direction()].backlog += len;
        it.pieces.push_back(Piece { work, len, posted });
    }

    pub fn on_done<D: Device>(&mut self, env: &mut Env<D>, link: LinkId) {
        self.load.moves += 1;
        let it = self.get(link);
        let Some(piece) = it.pieces.pop_front() else { return };
        let rate = piece.posted.map(|posted| it.time(&piece, posted, env.device.now()));
        let (rail, flow) = (it.ours, &mut it.flows[piece.work.direction()]);
        let is_news =
            |rate: &f32| piece.work == Work::Read && (rate - flow.told).abs() > rate * CHANGE;
        if let Some(rate) = rate.filter(is_news) {
            flow.told = rate;
            self.outbox.push(RailRecord::Rate { rail, kilobytes: (rate * 1e6) as u32 });
        }
        self.on_moved(env, link, piece.work, piece.len);
    }

    pub fn on_exposed(&mut self, link: LinkId, len: usize) {
        let it = self.get(link);
        it.flows[Work::Window.direction()].backlog += len;
        it.exposures += 1;
    }

    /// For a window, call this once it is answered.
    pub fn on_moved<D>(&mut self, env: &mut Env<D>, link: LinkId, work: Work, len: usize) {
        let is_aside = link != self.links[0].link;
        env.counters.bytes_striped += if is_aside { len as u64 } else { 0 };
        let it = self.get(link);
        it.flows[work.direction()].backlog -= len;
        let ours = it.ours;
        self.used.iter_mut().filter(|it| it.0 == ours).for_each(|it| it.1.bytes += len as u64);
    }

    pub fn on_revoked(&mut self, link: LinkId) {
        self.get(link).exposures -= 1;
    }

    /// Whether a put has pieces in flight that no frame can vouch for.
    pub fn is_writing_aside(&self) -> bool {
        self.links.iter().skip(1).any(|it| it.pieces.iter().any(|piece| piece.work == Work::Put))
    }
}
