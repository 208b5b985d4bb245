//! One connection's one-sided operations, which it issues and ends in order.

mod mapped;
mod outage;
mod stripes;

use std::collections::VecDeque;

pub(in crate::protocol) use self::mapped::LONGEST_VISIT;
use self::stripes::Order;
use super::access::{Access, Action, Stage};
use super::emulated::{MAX_ASKING, PIECE, Reply};
use super::ids::{Cache, Question};
use super::notices::{Group, Notices};
use super::regions::Regions;
use crate::device::{Bounced, Busy, Device, Lane, LinkId, PACKET, Remote};
use crate::error::{AccessError, DeviceError, Error, Result};
use crate::key::Target;
use crate::message::Atomic;
use crate::operations::OpId;
use crate::peer::Peer;
use crate::protocol::eager::{Channel, Mode, Send, Spot};
use crate::protocol::env::Env;
use crate::protocol::rails::Work;
use crate::protocol::rendezvous::is_scattered;
use crate::protocol::wire::{Header, Record, Violation, Writer};
use crate::status::Label;

/// Marks a device's token as an access's number.
const TOKEN: u64 = 1 << 63;
const UNFIT: Violation = "a reply that does not fit its request";

/// What the initiators of all connections share.
#[derive(Default)]
pub(in crate::protocol) struct Shared {
    notices: Notices,
    grants: Cache,
    /// Pieces that devices have.
    pieces: usize,
}

impl Shared {
    /// The access must have passed [`Access::check`].
    pub fn begin(&mut self, op: OpId, peer: Peer, action: Action, target: Target<'_>) -> Access {
        Access::new(&mut self.notices, op, peer, action, target)
    }

    /// A put has failed in its call.
    pub fn on_refused_put(&mut self, peer: Peer, has_notice: bool) {
        let group = self.notices.join(peer, has_notice);
        self.notices.on_failure(peer, group, has_notice);
    }

    pub fn fail<D: Device>(&mut self, env: &mut Env<D>, mut access: Access, error: &Error) {
        self.spoil(&mut access, error.clone());
        access.finish(env);
    }

    /// Its id may stand for another region by now, so the next access asks again.
    fn spoil(&mut self, access: &mut Access, error: Error) {
        access.named.inspect(|&(id, _)| self.grants.remove(access.peer, id));
        access.spoil(&mut self.notices, error);
    }

    /// Does an access to one of our own regions, and returns the notice to deliver, with its bytes.
    pub fn access_own<D: Device>(
        &mut self,
        env: &mut Env<D>,
        regions: &Regions,
        mut access: Access,
    ) -> Option<(Label, Vec<u8>)> {
        match regions.access(env, &mut access) {
            Ok(value) => access.outcome = Ok(value),
            Err(error) => access.spoil(&mut self.notices, error),
        }
        let notice = access.take_notice(&mut self.notices);
        let payload = std::mem::take(&mut access.payload);
        access.finish(env);
        notice.map(|label| (label, payload))
    }

    /// The program knows what it has lost to this peer, or has removed it.
    pub fn forget(&mut self, peer: Peer) {
        self.notices.forget(peer);
    }
}

/// All that issuing needs.
pub(in crate::protocol) struct Port<'a, D> {
    pub env: &'a mut Env<D>,
    pub shared: &'a mut Shared,
    pub channel: &'a mut Channel,
    /// For the header of a frame.
    pub is_full: bool,
    /// Whether other work will yet unpin memory.
    pub will_unpin: bool,
}

pub(in crate::protocol) struct Initiator {
    /// The run of the peer, and which of its adapters the link ends on.
    incarnation: u64,
    rail: u8,
    accesses: VecDeque<Access>,
    /// The number of the first, and how many are fully issued.
    first: u64,
    issued: usize,
    /// The accesses that await a reply, and those whose notice is queued.
    asking: VecDeque<u64>,
    noticing: VecDeque<u64>,
    /// The number of the latest put whose notice leaves only as it ends.
    last_deferred: Option<u64>,
    /// The number of the latest atomic, and whether it goes to the adapter.
    last_atomic: Option<(u64, bool)>,
    order: Order,
    /// Whether the link's writes are in the peer's memory once they are done.
    confirms_writes: bool,
    /// If not, the last put that has ended: its peer, its group and the first frame behind it.
    unplaced: Option<(Peer, Group, u64)>,
    /// Whether a put has ended in doubt since the last flush.
    is_in_doubt: bool,
    /// Whether it has handed anything to the device, and whether a get waits for memory to be
    /// unpinned, since each was last asked.
    has_posted: bool,
    awaits_unpinning: bool,
}

impl Initiator {
    pub fn new(incarnation: u64) -> Self {
        let (accesses, asking, noticing) = Default::default();
        Self {
            incarnation,
            rail: 0,
            accesses,
            first: 0,
            issued: 0,
            asking,
            noticing,
            last_deferred: None,
            last_atomic: None,
            order: Order::default(),
            confirms_writes: true,
            unplaced: None,
            is_in_doubt: false,
            has_posted: false,
            awaits_unpinning: false,
        }
    }

    pub fn owns(token: u64) -> bool {
        token & TOKEN != 0
    }

    pub fn len(&self) -> usize {
        self.accesses.len()
    }

    pub fn has_unissued(&self) -> bool {
        self.issued < self.accesses.len() || self.is_notice_due()
    }

    /// Whether the first access has only its deferred notice left.
    pub fn is_notice_due(&self) -> bool {
        self.issued > 0 && self.accesses[0].pending == 0 && self.accesses[0].has_notice()
    }

    /// Whether an access awaits the peer's processor.
    pub fn is_asking(&self) -> bool {
        !self.asking.is_empty()
    }

    pub fn has_promised(&self) -> bool {
        self.accesses.iter().any(|access| access.options.promised)
    }

    pub fn take_wish_for_memory(&mut self) -> bool {
        std::mem::take(&mut self.awaits_unpinning)
    }

    pub fn push(&mut self, access: Access) {
        self.accesses.push_back(access);
    }

    fn get(&mut self, number: u64) -> &mut Access {
        &mut self.accesses[((number & !TOKEN) - self.first) as usize]
    }

    /// Issues what it can, and says whether the device got anything.
    pub fn issue<D: Device>(&mut self, port: &mut Port<'_, D>) -> bool {
        while self.issued < self.accesses.len() {
            match self.issue_next(port, self.first + self.issued as u64) {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => port.shared.spoil(&mut self.accesses[self.issued], error),
            }
            self.accesses[self.issued].stage = Stage::Issued;
            self.issued += 1;
        }
        self.finish(port.env);
        while self.is_notice_due() {
            self.accesses[0].send_notice(port.env, &mut port.shared.notices, port.channel);
            self.finish(port.env);
        }
        std::mem::take(&mut self.has_posted)
    }

    /// Issues what is left of an access. Returns false if the rest must wait.
    fn issue_next<D: Device>(&mut self, port: &mut Port<'_, D>, number: u64) -> Result<bool> {
        if self.accesses[self.issued].stage != Stage::Issuing {
            return Ok(self.issue_again(port, number));
        }
        if port.channel.rails.is_some() && self.awaits_stripes(number) {
            return Ok(false);
        }
        if let Some(asked) = self.accesses[self.issued].question(port.env)
            && !self.resolve(port, number, asked)
        {
            // One that was refused has nothing to issue.
            return Ok(self.get(number).outcome.is_err());
        }
        let abilities = port.env.device.capabilities(port.channel.link());
        let Access { op, action, options, offset, ref key, .. } = self.accesses[self.issued];
        if action == Action::Flush {
            return Ok(abilities.confirms_writes || self.ask(port.channel, number, Record::Flush));
        }
        if key.incarnation != self.incarnation {
            return Err(AccessError::ForeignKey.into());
        }
        let is_direct = match action {
            Action::Atomic(Atomic::Apply { .. }) => false,
            Action::Atomic(_) => key.adapter_atomics && abilities.atomics,
            _ => abilities.one_sided,
        };
        if let Action::Atomic(_) = action {
            // The peer's adapter and its processor each keep the order, but could pass each other.
            if self
                .last_atomic
                .is_some_and(|(last, was_direct)| last >= self.first && was_direct != is_direct)
            {
                return Ok(false);
            }
            self.last_atomic = Some((number, is_direct));
        }
        if !is_direct {
            return self
                .issue_mapped(port, number)
                .unwrap_or_else(|| Ok(self.emulate(port, number)));
        }
        if key.rails.is_empty() {
            return Err(AccessError::Unpinned { size: key.len }.into());
        }
        let rkey = key.rails.iter().find(|&&(rail, _)| rail == self.rail);
        let &(_, rkey) = rkey.ok_or(AccessError::ForeignKey)?;
        let start = Remote { address: key.address + offset as u64, len: 8, key: rkey };
        if let Action::Atomic(atomic) = action {
            return Ok(self.bounce(port, number, Bounced::Atomic(atomic), start));
        }
        let len = port.env.ops.layout(op).len();
        if self.get(number).awaits_room() {
            return Ok(false);
        }
        while let position = self.get(number).cursor.position()
            && position < len
        {
            let (place, len) = self.get(number).locate(position, len - position);
            let rest = Remote { address: start.address + (place - offset) as u64, len, ..start };
            if !self.issue_piece(port, number, rest, abilities.fetches)? {
                self.get(number).on_full();
                return Ok(false);
            }
        }
        if self.is_writing_aside(port, number) {
            return Ok(false);
        }
        // A put must outlast any doubt about its writes, or its notice could be repeated without them.
        let is_answered = options.delivered || self.get(number).has_notice();
        let must_ask = action == Action::Put && is_answered && !abilities.confirms_writes;
        if must_ask && !self.ask(port.channel, number, Record::Flush) {
            return Ok(false);
        }
        // A notice with bytes is an ordinary send, which no outage takes back. So it leaves only as
        // its put ends, when no doubt can arise any more, and later notices keep their turn behind it.
        let follows_one =
            self.last_deferred.is_some_and(|last| (self.first..=number).contains(&last));
        let access = self.get(number);
        if access.has_notice() && (follows_one || !access.payload.is_empty()) {
            self.last_deferred = Some(number);
        } else {
            // A send cannot pass the writes before it.
            self.notify(port.env, port.shared, port.channel, number);
        }
        Ok(true)
    }

    /// Finds an id's key in the cache, or else asks for it once. Returns whether the access has it.
    ///
    /// Only the owner's own answer refuses an access, since a cached one may be out of date.
    fn resolve<D: Device>(&mut self, port: &mut Port<'_, D>, number: u64, asked: Question) -> bool {
        let (incarnation, access) = (self.incarnation, self.get(number));
        if access.pending > 0 || access.outcome.is_err() {
            return false;
        }
        let cached = port.shared.grants.get(access.peer, asked.id);
        if access.resolve(asked, cached.filter(|it| it.key.incarnation == incarnation)).is_ok() {
            return true;
        }
        let Question { id, address, len } = asked;
        self.ask(port.channel, number, Record::Resolve { id, address, len: len as u64 });
        false
    }

    /// Moves a long block in place. Short ones, and those that cannot be pinned, are bounced.
    fn issue_piece<D: Device>(
        &mut self,
        port: &mut Port<'_, D>,
        number: u64,
        rest: Remote,
        may_fetch: bool,
    ) -> Result<bool> {
        let (env, access) = (&*port.env, self.get(number));
        let (layout, is_put) = (env.ops.layout(access.op), access.action == Action::Put);
        let is_short = layout.block_at(&access.cursor) <= PACKET
            || is_scattered(layout, &access.cursor, env.settings.in_place_size);
        let may_bounce = is_put || may_fetch;
        if !(is_short && may_bounce) {
            let posted = self.post_piece(port, number, rest);
            let (env, access) = (&mut *port.env, self.get(number));
            match posted {
                Ok((link, len)) => {
                    env.ops.layout(access.op).skip(&mut access.cursor, len);
                    self.on_posted(port, number, (link, len), false);
                    return Ok(true);
                }
                Err(Busy::Link) => return Ok(false),
                // Work in flight will unpin its memory.
                Err(Busy::Shared) if !access.is_bouncing && access.pending > 0 => return Ok(false),
                Err(Busy::Shared) if may_bounce => env.note_fallback(),
                Err(Busy::Shared) if port.will_unpin || port.shared.pieces > 0 => {
                    self.awaits_unpinning = true;
                    return Ok(false);
                }
                Err(Busy::Shared) => return Err(DeviceError::CannotPin.into()),
            }
        }
        let piece = Remote { len: rest.len.min(PACKET), ..rest };
        Ok(self.bounce(port, number, if is_put { Bounced::Write } else { Bounced::Fetch }, piece))
    }

    fn bounce<D: Device>(
        &mut self,
        port: &mut Port<'_, D>,
        number: u64,
        work: Bounced,
        remote: Remote,
    ) -> bool {
        if !port.channel.open_frame(port.env, Lane::Data) {
            return false;
        }
        let (env, access) = (&mut *port.env, self.get(number));
        let (layout, mut next) = (env.ops.layout(access.op), access.cursor);
        match work {
            Bounced::Write => layout.gather(&mut next, &mut env.device.frame()[..remote.len]),
            Bounced::Fetch | Bounced::Atomic(_) => layout.skip(&mut next, remote.len),
        }
        if env.device.bounce(port.channel.link(), work, remote, number | TOKEN).is_err() {
            return false;
        }
        env.counters.bytes_copied += (next.position() - access.cursor.position()) as u64;
        if let (Bounced::Fetch, Some(pages)) = (work, &mut access.pages) {
            pages.fetches.push_back(access.cursor.position());
        }
        access.cursor = next;
        self.on_posted(port, number, (port.channel.link(), remote.len), true);
        true
    }

    fn on_posted<D: Device>(
        &mut self,
        port: &mut Port<'_, D>,
        number: u64,
        (link, len): (LinkId, usize),
        is_bounced: bool,
    ) {
        let access = self.get(number);
        if let Some(rails) = &mut port.channel.rails {
            let work = if access.action == Action::Put { Work::Put } else { Work::Get };
            rails.on_posted(port.env, link, work, len);
        }
        (access.pending, access.pieces) = (access.pending + 1, access.pieces + 1);
        (access.ahead_of, access.is_bouncing) = (Some(port.channel.sent()), is_bounced);
        (port.shared.pieces, self.has_posted) = (port.shared.pieces + 1, true);
    }

    /// Has the peer's processor do what is left of an access. Returns false if the rest must wait.
    fn emulate<D: Device>(&mut self, port: &mut Port<'_, D>, number: u64) -> bool {
        let &mut Access { op, action, offset: start, ref key, .. } = self.get(number);
        let (region, len) = (key.region, port.env.ops.layout(op).len());
        if let Action::Atomic(atomic) = action {
            let asked = self.ask(
                port.channel,
                number,
                Record::Atomic { region, offset: start as u64, atomic },
            );
            port.env.counters.emulated_atomics += u64::from(asked);
            return asked;
        }
        // An empty put is sent too, so that its notice keeps its turn.
        while let &mut Access { cursor, pending, .. } = self.get(number)
            && (cursor.position() < len || action == Action::Put && pending == 0)
        {
            let (offset, piece) =
                self.get(number).locate(cursor.position(), PIECE.min(len - cursor.position()));
            let offset = offset as u64;
            if action == Action::Put {
                let last = cursor.position() + piece == len;
                if !self.send_piece(
                    port,
                    number,
                    Record::Put { region, offset, payload: &[], last },
                    piece,
                ) {
                    return false;
                }
                if last {
                    self.await_reply(number);
                }
            } else if self.ask(
                port.channel,
                number,
                Record::Get { region, offset, len: piece as u16 },
            ) {
                port.env.ops.layout(op).skip(&mut self.get(number).cursor, piece);
            } else {
                return false;
            }
            port.env.counters.bytes_copied += piece as u64;
        }
        true
    }

    /// A piece of a put has a frame to itself. It must not pass a CACK or an earlier request.
    fn send_piece<D: Device>(
        &mut self,
        port: &mut Port<'_, D>,
        number: u64,
        record: Record<'_>,
        len: usize,
    ) -> bool {
        let Port { env, channel, is_full, .. } = port;
        let may_go = !channel.has_control() && self.asking.len() < MAX_ASKING && channel.may_send();
        if !may_go || !channel.open_frame(env, Lane::Data) {
            return false;
        }
        let (access, mut used) = (self.get(number), Header::SIZE);
        let room =
            Writer { frame: env.device.frame(), used: &mut used }.write_with_room(record, len);
        env.ops.layout(access.op).gather(&mut access.cursor, room);
        channel.seal(env, *is_full, used, Lane::Data, false);
        self.has_posted = true;
        true
    }

    /// Queues a request, unless too many await their replies.
    fn ask(&mut self, channel: &mut Channel, number: u64, record: Record<'static>) -> bool {
        let asks = self.asking.len() < MAX_ASKING;
        if asks {
            channel.send_control(record);
            self.await_reply(number);
        }
        asks
    }

    fn await_reply(&mut self, number: u64) {
        self.asking.push_back(number);
        self.get(number).pending += 1;
    }

    /// Queues a put's notice, if it has one.
    fn notify<D>(
        &mut self,
        env: &mut Env<D>,
        shared: &mut Shared,
        channel: &mut Channel,
        number: u64,
    ) {
        let access = self.get(number);
        if !access.payload.is_empty() {
            access.send_notice(env, &mut shared.notices, channel);
        } else if let Some(label) = access.take_notice(&mut shared.notices) {
            (access.pending, access.noticed) = (access.pending + 1, Some((label, None)));
            channel.enqueue(Send { op: access.op, label, mode: Mode::Notice });
            self.noticing.push_back(number);
        }
    }

    pub fn on_notice_sent<D: Device>(&mut self, env: &mut Env<D>, spot: Spot) {
        let number = self.noticing.pop_front().expect("a notice was queued");
        self.get(number).noticed.iter_mut().for_each(|(_, its)| *its = Some(spot));
        self.on_part_done(env, number);
    }

    /// Replies keep the order of their requests.
    pub fn on_reply<D: Device>(
        &mut self,
        env: &mut Env<D>,
        shared: &mut Shared,
        channel: &mut Channel,
        reply: Reply<'_>,
    ) -> Result<(), Violation> {
        let number = self.asking.pop_front().ok_or("a reply to nothing that was asked")?;
        let access = self.get(number);
        let layout = env.ops.layout(access.op);
        let landed = access.landing.position();
        let expected = access.locate(landed, PIECE.min(layout.len() - landed)).1;
        match (access.action, reply) {
            (_, reply) if !access.is_resolved => {
                let grant = match reply {
                    Reply::Grant(grant) => Some(grant),
                    Reply::Gone => None,
                    _ => return Err(UNFIT),
                };
                let asked = access.question(env).ok_or(UNFIT)?;
                if let Err(error) = access.resolve(asked, grant.as_ref()) {
                    shared.spoil(access, error.into());
                }
                grant.into_iter().for_each(|grant| shared.grants.insert(access.peer, grant));
            }
            (Action::Get, Reply::Bytes(piece)) if piece.len() == expected => {
                layout.scatter(&mut access.landing, piece)
            }
            (Action::Atomic(_), Reply::Value(value)) => access.outcome = Ok(Some(value)),
            // The peer's processor has stored the data. An adapter's put has only asked for a flush.
            (Action::Put, Reply::Value(_))
                if !env.device.capabilities(channel.link()).one_sided =>
            {
                self.notify(env, shared, channel, number)
            }
            (Action::Put | Action::Flush, Reply::Value(_)) => {}
            // The region is still there, so the doubt stands.
            (Action::Put | Action::Atomic(_), Reply::Bytes([])) if access.outcome.is_err() => {}
            (_, Reply::Gone) => shared.spoil(access, AccessError::Revoked.into()),
            _ => return Err(UNFIT),
        }
        self.on_part_done(env, number);
        Ok(())
    }

    /// The device has done a piece. One that was bounced back comes with its address and its bytes.
    pub fn on_piece_done<D: Device>(
        &mut self,
        env: &mut Env<D>,
        shared: &mut Shared,
        token: u64,
        fetched: Option<(u64, &[u8])>,
    ) {
        let access = self.get(token);
        match (fetched, access.action) {
            (None, _) => {}
            (Some((address, bytes)), Action::Get) => {
                let (layout, position) = (env.ops.layout(access.op), access.take_fetch(address));
                let skipped = position - access.landing.position();
                layout.skip(&mut access.landing, skipped);
                layout.scatter(&mut access.landing, bytes);
            }
            (Some((_, bytes)), _) => {
                access.outcome = Ok(bytes.first_chunk().copied().map(u64::from_ne_bytes))
            }
        }
        (access.pieces, shared.pieces) = (access.pieces - 1, shared.pieces - 1);
        self.on_part_done(env, token);
    }

    fn on_part_done<D: Device>(&mut self, env: &mut Env<D>, number: u64) {
        self.get(number).pending -= 1;
        self.finish(env);
    }

    fn finish<D: Device>(&mut self, env: &mut Env<D>) {
        while self.issued > 0
            && self.accesses[0].pending == 0
            && !self.accesses[0].has_notice()
            && let Some(mut access) = self.accesses.pop_front()
        {
            (self.first, self.issued) = (self.first + 1, self.issued - 1);
            self.carry_doubt(env, &mut access);
            access.finish(env);
        }
    }

    /// Call this after [`Initiator::on_link_lost`].
    pub fn fail<D: Device>(&mut self, env: &mut Env<D>, shared: &mut Shared, error: &Error) {
        self.accesses.drain(..).for_each(|access| shared.fail(env, access, error));
    }

    pub fn trim(&mut self) {
        shrink!(self.accesses, self.noticing);
    }

    #[inline]
    pub fn incarnation(&self) -> u64 {
        self.incarnation
    }

    /// A key for memory that the peer has exposed on this link.
    #[cfg(feature = "__testing")]
    pub fn key_for(&self, Remote { address, len, key }: Remote) -> crate::RemoteKey {
        let (incarnation, rails) = (self.incarnation, [(self.rail, key)].into_iter().collect());
        crate::RemoteKey { incarnation, address, len, rails, ..crate::RemoteKey::none() }
    }
}
