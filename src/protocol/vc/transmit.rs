//! The way out: a frame at once if nothing is in the way, and otherwise a queue that is packed into
//! frames as credits allow.

use super::closing::{Closing, Step};
use super::{Context, Vc};
use crate::device::{Device, Lane, LinkId, PACKET};
use crate::error::Error;
use crate::key::RemoteKey;
use crate::operations::{Copied, OpId};
use crate::protocol::eager::{Mode, Next, Payload, SHAREABLE, Send};
use crate::protocol::rma::{Access, Port};
use crate::protocol::wire::{Header, Record, Writer};
use crate::status::{Label, Status};

/// New operations.
impl Vc {
    /// The short way, for a message of one record. The first of a burst leaves by itself, and
    /// those that `may_hold` behind it join the batch, if there is one.
    #[inline(always)]
    pub fn try_eager<'a, D: Device>(
        &'a mut self,
        cx: &'a mut Context<D>,
        label: Label,
        payload: impl Payload,
        may_hold: bool,
    ) -> Option<Copied<'a>> {
        let (Context { env, matcher, turns, .. }, channel) = (cx, &mut self.channel);
        let len = payload.len(&env.ops);
        let deferred = if may_hold && channel.has_begun_burst(turns.round) {
            channel.can_join_batch(&label, len).then_some(())?;
            Some(channel.join_batch(&env.ops, label, payload))
        } else {
            channel.send_alone(env, matcher.is_full(), label, payload).then_some(())?;
            if may_hold {
                channel.begin_burst(turns.round, &env.device);
            }
            None
        };
        Some(Copied { ops: &mut env.ops, deferred, status: Status::new(env.this, label, len) })
    }

    /// The general way. It clears the short one for a small message if it can, and queues the rest.
    pub fn send<D: Device>(&mut self, cx: &mut Context<D>, send: Send, may_hold: bool) {
        let (Send { op, label, mode }, round) = (send, cx.turns.round);
        let len = cx.env.ops.layout(op).len();
        if mode == Mode::Eager && len <= SHAREABLE {
            let shares = may_hold && cx.env.settings.frame_sharing;
            let holds = shares && self.channel.is_in_burst(round, &cx.env.device);
            if self.channel.has_batch() && !(shares && self.channel.can_join_batch(&label, len)) {
                self.flush(cx);
            }
            if !holds && let Some(copied) = self.try_eager(cx, label, op, false) {
                copied.end(op);
                return if shares {
                    self.channel.begin_burst(round, &cx.env.device)
                };
            }
            if shares
                && (self.channel.can_join_batch(&label, len)
                    || self.channel.open_batch(&mut cx.pool))
            {
                self.channel.continue_burst(round);
                self.try_eager(cx, label, op, true).expect("the batch has room").end(op);
                return if holds { self.hold(cx) } else { _ = self.flush(cx) };
            }
        }
        cx.env.ops.set_destination(op, self.peer);
        self.channel.enqueue(send);
        self.flush(cx);
    }

    /// Ends a send that has not begun, or asks the peer to decline one that has. Says if it did either.
    pub fn cancel<D: Device>(&mut self, cx: &mut Context<D>, op: OpId) -> bool {
        let is_withdrawn = self.channel.withdraw(op);
        if is_withdrawn {
            cx.env.ops.fail(op, Error::Cancelled);
        }
        let may_ask = !is_withdrawn && !self.closing.has_heard();
        let asks = may_ask && self.sends.cancel(&mut self.channel, op);
        self.flush(cx);
        is_withdrawn || asks
    }

    /// Opens a batch for a burst's later sends, if it has a credit to leave with.
    pub fn open_batch<D: Device>(&mut self, cx: &mut Context<D>) {
        if cx.env.settings.frame_sharing
            && self.channel.may_send()
            && self.channel.is_in_burst(cx.turns.round, &cx.env.device)
            && self.channel.open_batch(&mut cx.pool)
        {
            self.hold(cx);
        }
    }

    /// Leaves the batch for the next poll, or the service.
    fn hold<D: Device>(&mut self, cx: &mut Context<D>) {
        self.schedule(&mut cx.turns);
        cx.turns.has_held = true;
        if !std::mem::replace(&mut cx.turns.is_ticking_fast, true) {
            cx.env.ops.wake_service();
        }
    }

    /// Neither of these flushes.
    pub fn enqueue(&mut self, send: Send) {
        self.channel.enqueue(send);
    }

    pub fn enqueue_access(&mut self, access: Access) {
        self.initiator.push(access);
    }

    /// Its link, if an access with `key` would be for this run of the peer and have none ahead of it.
    #[inline(always)]
    pub fn link_for(&self, key: &RemoteKey) -> Option<LinkId> {
        let is_clear = self.is_open() && self.initiator.len() == 0;
        (is_clear && key.incarnation == self.initiator.incarnation()).then(|| self.channel.link())
    }

    /// Whether an injected message that cannot leave may wait as a copy.
    pub fn admits_copy<D: Device>(&mut self, cx: &Context<D>) -> bool {
        self.channel.admits_copy(self.sends.len(), cx.env.device.now())
    }

    /// Sends an injected message behind what was in its way, or returns false.
    pub fn inject<D: Device>(&mut self, cx: &mut Context<D>, label: Label, payload: &[u8]) -> bool {
        self.flush(cx);
        // The pieces of earlier transfers are not ahead of it.
        self.channel.settle(self.sends.is_announcing(), false, false);
        let sent = self.try_eager(cx, label, payload, false).is_some();
        self.settle();
        sent
    }
}

/// Flushing the queue.
impl Vc {
    pub fn flush_dirty<D: Device>(&mut self, cx: &mut Context<D>) {
        self.is_dirty = false;
        self.flush(cx);
    }

    /// Its turn for a send buffer has come. Returns false if it got none, and so has queued again.
    pub fn flush_starved<D: Device>(&mut self, cx: &mut Context<D>) -> bool {
        self.is_starved = false;
        self.flush(cx) || !self.is_starved
    }

    /// Sends as much as credits and the device allow, with one doorbell, and says whether that was anything.
    #[inline(never)]
    pub fn flush<D: Device>(&mut self, cx: &mut Context<D>) -> bool {
        let Some(link) = self.link() else { return false };
        let mut has_posted = false;
        loop {
            let accesses = self.initiator.len();
            let mut posts = self.may_issue() && self.issue(cx);
            while self.send_frame(cx) {
                posts = true;
            }
            cx.env.device.flush(link);
            let is_starved = self.channel.take_starvation();
            if is_starved && !std::mem::replace(&mut self.is_starved, true) {
                cx.turns.starved.push_back(self.peer);
            }
            let goes_on = self.channel.rails.is_some()
                && (self.flush_rails(&mut cx.env)
                    || self.initiator.len() < accesses && self.may_issue());
            let has_accesses = self.initiator.is_asking() || self.initiator.has_unissued();
            let emulates = posts && has_accesses && !cx.env.device.capabilities(link).one_sided;
            if emulates {
                cx.env.device.hurry(link);
            }
            has_posted |= posts;
            // The post has freed the buffers of inline frames, and no completion will say so.
            // An emulated put waits for the control records that have just left, a deferred
            // notice for an earlier one, and an access for the end of one on other rails.
            if !(posts && (is_starved || self.initiator.is_notice_due()) || emulates || goes_on) {
                self.settle();
                return has_posted;
            }
        }
    }

    fn settle(&mut self) {
        let has_records = self.sends.has_requests() || self.responder.has_replies();
        self.channel.settle(self.sends.is_announcing(), has_records, self.initiator.has_unissued());
    }

    fn may_issue(&self) -> bool {
        self.initiator.has_unissued() && !self.closing.has_heard() && !self.idling.holds_accesses()
    }

    /// Accesses and waiting frames take turns to lead, since either can fill the send queue.
    fn issue<D: Device>(&mut self, cx: &mut Context<D>) -> bool {
        let mut has_posted = false;
        if self.has_data() || self.channel.has_replay() {
            self.frames_first ^= true;
            while self.frames_first && self.send_frame(cx) {
                has_posted = true;
            }
        }
        let (is_full, will_unpin) = (cx.matcher.is_full(), cx.budget.will_unpin());
        let mut port = Port {
            env: &mut cx.env,
            shared: &mut cx.rma,
            channel: &mut self.channel,
            is_full,
            will_unpin,
        };
        has_posted |= self.initiator.issue(&mut port);
        if self.initiator.take_wish_for_memory() {
            cx.turns.unpinned.push(self.peer);
        }
        has_posted
    }

    pub(super) fn has_data(&self) -> bool {
        self.channel.has_messages() || self.sends.is_announcing() || self.sends.has_requests()
    }

    pub(super) fn has_control(&self) -> bool {
        self.channel.has_control() || self.responder.has_replies()
    }

    fn owes_goodbye(&self) -> bool {
        let is_drained = || {
            !self.has_data()
                && self.sends.len() + self.initiator.len() == 0
                && self.recvs.is_drained()
        };
        (self.closing == Closing::Heard || self.closing == Closing::Draining && is_drained())
            && !self.has_control()
    }

    fn send_frame<D: Device>(&mut self, cx: &mut Context<D>) -> bool {
        if self.channel.has_replay() {
            return self.repeat_frame(cx);
        }
        let (has_data, has_control) = (self.has_data(), self.has_control() || self.owes_goodbye());
        let (may_send, is_owed) = (self.channel.may_send(), self.channel.owes_frame());
        if (has_data || has_control) && !may_send {
            self.channel.stall(&mut cx.env);
        }
        let with_data = may_send && has_data && self.channel.open_frame(&mut cx.env, Lane::Data);
        let with_control = may_send && has_control;
        if !with_data
            && !((is_owed || with_control) && self.channel.open_frame(&mut cx.env, Lane::Control))
        {
            return false;
        }
        let mut used = Header::SIZE;
        let asks = with_control
            && (self.initiator.is_asking()
                || self.idling.is_under_way()
                || self.channel.asks_for_rails())
            && self.channel.has_control();
        let says_goodbye = with_control && self.pack_control(cx, &mut used);
        if with_data {
            self.pack_data(cx, &mut used);
        }
        let has_records = used > Header::SIZE;
        if !has_records && !is_owed {
            return false;
        }
        self.has_progressed |= has_records && !says_goodbye;
        // The pieces of an emulated get travel as control records, and need many credits all the same.
        let lane =
            if with_data && has_records || used > PACKET / 2 { Lane::Data } else { Lane::Control };
        self.channel.seal(&mut cx.env, cx.matcher.is_full(), used, lane, says_goodbye);
        if says_goodbye {
            self.closing = self.closing.after(Step::Say);
        }
        if says_goodbye || asks || self.sends.is_cancelling() {
            cx.env.device.hurry(self.channel.link());
        }
        true
    }

    /// Returns whether the frame ends with a goodbye.
    fn pack_control<D: Device>(&mut self, cx: &mut Context<D>, used: &mut usize) -> bool {
        self.channel.pack_control(&mut cx.env, used);
        self.responder.pack(&mut cx.env, &cx.regions, used);
        let says_goodbye = self.owes_goodbye() && *used + Record::MAX_FIXED <= PACKET;
        if says_goodbye {
            Writer { frame: cx.env.device.frame(), used }.write(Record::Goodbye);
        }
        says_goodbye
    }

    /// New messages and requested pieces take turns to lead, so that neither holds up the other.
    fn pack_data<D: Device>(&mut self, cx: &mut Context<D>, used: &mut usize) {
        self.requested_first ^= self.sends.has_requests();
        for packs_requested in [self.requested_first, !self.requested_first] {
            match packs_requested {
                true => {
                    self.sends.pack_requested(&mut cx.env, &mut cx.budget, &mut self.channel, used)
                }
                false => self.pack_messages(cx, used),
            }
        }
    }

    fn pack_messages<D: Device>(
        &mut self,
        Context { env, pool, budget, .. }: &mut Context<D>,
        used: &mut usize,
    ) {
        if !self.channel.pack_batch(env, pool, used) {
            return;
        }
        loop {
            let ends_frame = self.sends.is_announcing() && !env.settings.frame_sharing;
            if !self.sends.announce(env, budget, &mut self.channel, used) || ends_frame {
                return;
            }
            match self.channel.pack_queue(env, used) {
                Next::Nothing => return,
                Next::Rendezvous(send) => self.sends.start(env, &self.channel, send, used),
                Next::Noticed => self.initiator.on_notice_sent(env, self.channel.spot(*used)),
            }
        }
    }
}
