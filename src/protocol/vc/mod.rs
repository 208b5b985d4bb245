//! A virtual connection: all that is under way with one peer, in order, and the link that carries it.
//!
//! `transmit.rs` is the way out, `records.rs` the way in, `outage.rs` replaces the link,
//! `idle.rs` does without it, and `rails.rs` adds others.

mod closing;
mod context;
mod idle;
mod outage;
mod rails;
mod records;
mod transmit;

use self::closing::{Closing, Step};
pub(super) use self::context::{Context, Turns};
use self::idle::Idling;
pub(super) use self::outage::Failure;
use self::outage::Outages;
pub(super) use self::records::Stop;
use super::eager::Channel;
use super::matching::Matched;
use super::rendezvous::{Recvs, Sends};
use super::rma::{Initiator, Responder};
use super::timers::Timer;
use crate::address::Address;
use crate::device::{Busy, Device, LinkId};
use crate::error::{Error, PeerError};
use crate::peer::Peer;

pub(super) struct Vc {
    peer: Peer,
    channel: Channel,
    /// For errors.
    address: Address,
    sends: Sends,
    recvs: Recvs,
    initiator: Initiator,
    responder: Responder,
    closing: Closing,
    idling: Idling,
    /// Once a link has failed.
    outages: Option<Box<Outages>>,
    /// Whether anything has moved since the close timer last looked.
    has_progressed: bool,
    /// Whether requested pieces lead the next frame.
    requested_first: bool,
    /// Whether frames last went ahead of accesses, when both were waiting.
    frames_first: bool,
    /// Which of the [`Turns`] it is in.
    is_dirty: bool,
    is_starved: bool,
    is_reader: bool,
}

impl Vc {
    /// It needs a link next, from [`Vc::attach`].
    pub fn new(peer: Peer, address: Address, channel: Channel, initiator: Initiator) -> Self {
        let (sends, recvs, responder, closing) = Default::default();
        let [has_progressed, requested_first, is_dirty, is_starved, is_reader] = [false; 5];
        Self {
            peer,
            channel,
            address,
            sends,
            recvs,
            initiator,
            responder,
            closing,
            idling: Idling::default(),
            outages: None,
            has_progressed,
            requested_first,
            frames_first: false,
            is_dirty,
            is_starved,
            is_reader,
        }
    }

    /// `None` during an outage.
    pub fn link(&self) -> Option<LinkId> {
        self.channel.has_link().then(|| self.channel.link())
    }

    /// Whether it takes new operations.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.closing == Closing::Open
    }

    /// Whether any frame has come.
    pub fn has_heard(&self) -> bool {
        self.channel.has_heard()
    }

    pub fn error(&self, cause: PeerError) -> Error {
        self.address.error(cause)
    }

    /// Has it flushed before progress returns, and given its turn to read.
    pub fn schedule(&mut self, turns: &mut Turns) {
        if !std::mem::replace(&mut self.is_dirty, true) {
            turns.dirty.push(self.peer);
        }
        if self.recvs.wants_reads() && !std::mem::replace(&mut self.is_reader, true) {
            turns.readers.push_back(self.peer);
        }
    }

    pub fn on_match<D: Device>(&mut self, cx: &mut Context<D>, matched: Matched) {
        self.recvs.on_match(&mut cx.env, &mut cx.matcher, &mut self.channel, matched);
        self.schedule(&mut cx.turns);
    }

    /// Its turn to read has come. Returns false if it keeps that until memory has been unpinned.
    pub fn read<D: Device>(&mut self, cx: &mut Context<D>) -> bool {
        let outcome =
            self.recvs.read(&mut cx.env, &mut cx.matcher, &mut cx.budget, &mut self.channel);
        self.is_reader = outcome == Err(Busy::Shared);
        if outcome.is_ok() {
            self.schedule(&mut cx.turns);
        }
        outcome != Err(Busy::Shared)
    }

    /// A read, a write or an atomic is done. One that was bounced back comes with its address and bytes.
    pub fn on_done<D: Device>(
        &mut self,
        cx: &mut Context<D>,
        link: LinkId,
        token: u64,
        fetched: Option<(u64, &[u8])>,
    ) {
        self.rails_mut().into_iter().for_each(|rails| rails.on_done(&mut cx.env, link));
        match Initiator::owns(token) {
            true => self.initiator.on_piece_done(&mut cx.env, &mut cx.rma, token, fetched),
            false => self.recvs.on_read(
                &mut cx.env,
                &mut cx.matcher,
                &mut cx.budget,
                &mut self.channel,
                (link, token),
            ),
        }
        self.has_progressed = true;
        self.on_bytes_fetched(&mut cx.env);
        self.channel.stay_lively();
        self.schedule(&mut cx.turns);
    }

    pub fn on_revoked<D: Device>(&mut self, cx: &mut Context<D>, link: LinkId, token: u64) {
        self.rails_mut().into_iter().for_each(|rails| rails.on_revoked(link));
        self.sends.on_revoked(&mut cx.env, &mut cx.budget, token);
        self.schedule(&mut cx.turns);
    }

    /// Says whether no records have come since the last call.
    pub fn lower_limit_if_quiet(&mut self, turns: &mut Turns) -> bool {
        let is_quiet = self.channel.lower_limit_if_quiet();
        if is_quiet {
            self.schedule(turns);
        }
        is_quiet
    }

    pub fn trim(&mut self) {
        self.channel.trim();
        self.sends.trim();
        self.recvs.trim();
        self.initiator.trim();
    }
}

/// Closing.
impl Vc {
    fn step<D: Device>(&mut self, cx: &mut Context<D>, step: Step) {
        if self.is_open() {
            self.has_progressed = false;
            cx.turns.closing += 1;
            self.channel.start_closing();
            cx.env.set_timer(Timer::Close(self.peer), cx.env.settings.close_timeout);
        }
        self.closing = self.closing.after(step);
        self.schedule(&mut cx.turns);
    }

    /// Takes no more messages, finishes what is under way, and then says goodbye.
    pub fn drain<D: Device>(&mut self, cx: &mut Context<D>) {
        self.note_parting(&cx.env.device);
        // A removed peer's messages are kept, so one that is half here may go on.
        if self.is_open() && !self.recvs.is_newest_matched() {
            self.recvs.spare_newest();
        }
        self.step(cx, Step::Drain);
        self.decline_unmatched(cx, !cx.env.is_closed);
    }

    fn decline_unmatched<D: Device>(&mut self, cx: &mut Context<D>, spares: bool) {
        let error = if cx.env.is_closed { Error::Closed } else { Error::UnknownPeer };
        self.recvs.decline_unmatched(
            &mut cx.env,
            &mut cx.matcher,
            &mut self.channel,
            spares,
            &error,
        );
        cx.matcher.drop_failed(&mut cx.env.ops, self.peer);
    }

    /// Transfers that have begun fail later, with the link, which revokes their windows.
    pub fn on_goodbye<D: Device>(&mut self, cx: &mut Context<D>, error: &Error) {
        self.step(cx, Step::Hear);
        self.recvs.decline_unmatched(&mut cx.env, &mut cx.matcher, &mut self.channel, false, error);
        self.sends.stop();
        self.responder.clear();
        self.channel.fail_unsent(&mut cx.env.ops, &mut cx.pool, error);
    }

    /// A frame is in the peer's memory: the first that was repeated, or the goodbye.
    pub fn on_confirmed<D: Device>(&mut self, cx: &mut Context<D>) {
        self.channel.on_confirmed();
        self.on_frame_through(&mut cx.env);
        let is_last = !self.channel.awaits_confirmation() && !self.channel.has_replay();
        if is_last && self.closing.has_said() {
            self.step(cx, Step::Confirm);
        }
    }

    /// The peer has had our goodbye, and has no more to say.
    pub fn on_parted<D: Device>(&mut self, cx: &mut Context<D>) {
        self.step(cx, Step::Hear);
    }

    pub fn is_closed(&self) -> bool {
        self.closing == Closing::Closed
    }

    pub fn is_undrained(&self) -> bool {
        self.closing.is_undrained()
    }

    /// The close timer has run out. Returns whether closing gets more time.
    pub fn goes_on_closing<D: Device>(&mut self, cx: &Context<D>) -> bool {
        // The device notices a peer's death, so this one lives.
        let sends = self.sends.ops().chain(self.channel.queued_ops());
        let outwaits = cx.env.outwaits(sends, self.initiator.has_promised());
        std::mem::take(&mut self.has_progressed) || self.is_undrained() && outwaits
    }

    /// Releases the link, and only then fails the operations whose memory it could reach. Returns
    /// the error that they got.
    pub fn end<D: Device>(&mut self, cx: &mut Context<D>, error: Error) -> Error {
        let error = if self.closing.has_heard() { self.error(PeerError::Closed) } else { error };
        self.detach(cx, Vec::new());
        let Context { env, matcher, pool, budget, rma, turns, .. } = cx;
        turns.closing -= usize::from(!self.is_open());
        env.timers.clear(Timer::Close(self.peer));
        env.timers.clear(Timer::Outage(self.peer));
        self.initiator.fail(env, rma, &error);
        self.sends.fail(env, &error);
        self.channel.fail_unsent(&mut env.ops, pool, &error);
        self.recvs.fail(env, matcher, budget, &error);
        env.ops.signal();
        error
    }
}

/// What it holds.
impl Vc {
    pub fn under_way(&self) -> [(&'static str, usize); 3] {
        [
            ("transfers out", self.sends.len()),
            ("transfers in", self.recvs.len()),
            ("one-sided operations", self.initiator.len()),
        ]
    }

    /// Held sends that have no operation.
    pub fn raw_sends(&self) -> usize {
        self.channel.raw_sends()
    }

    pub fn describe(&self) -> String {
        let counts = self.under_way().map(|(what, count)| format!(", {count} {what}")).concat();
        let full =
            "\n    it has no room for unexpected messages, so every send waits for its receive";
        format!(
            "{}{counts}{}",
            self.channel.describe(),
            if self.channel.is_peer_full() { full } else { "" }
        )
    }

    #[cfg(feature = "__testing")]
    pub fn credits_held(&self) -> u16 {
        self.channel.credits_held()
    }

    /// What decides its next moves, for the models.
    #[cfg(feature = "__testing")]
    pub fn state(&self) -> impl std::hash::Hash {
        let progressed = self.has_progressed && !self.is_open();
        (
            self.channel.state(),
            self.initiator.incarnation(),
            self.closing,
            progressed,
            self.has_data(),
            (self.outages.as_ref().map(|it| it.awaited), self.idling),
        )
    }

    /// The first window of an unmatched transfer, dressed up as a region.
    #[cfg(feature = "__testing")]
    pub fn offered_window(&self) -> Option<crate::RemoteKey> {
        self.recvs.newest_window().map(|remote| self.initiator.key_for(remote))
    }

    #[cfg(feature = "__testing")]
    pub fn send_raw_frame<D: Device>(
        &mut self,
        env: &mut super::env::Env<D>,
        records: &[u8],
    ) -> bool {
        let (start, lane) = (super::wire::Header::SIZE, crate::device::Lane::Control);
        let opened = self.channel.may_send() && self.channel.open_frame(env, lane);
        if opened {
            env.device.frame()[start..][..records.len()].copy_from_slice(records);
            self.channel.seal(env, false, start + records.len(), lane, false);
            env.device.flush(self.channel.link());
        }
        opened
    }
}
