//! Driving the protocol: the owner's polls, and the service's turns while the owner computes.

use std::time::Duration;

use rustc_hash::FxHashSet;

use super::Core;
use super::connections::Unreached;
use super::timers::{TICK, Timer};
use super::vc::Stop;
use super::wire::{Header, Records, Violation};
use crate::device::{Device, Event, Frame, LinkId, Loss};
use crate::error::PeerError;
use crate::peer::Peer;
use crate::time::Time;

/// The longest that a send waits to share a frame, if its owner makes no further call.
const HOLD_TICK: Duration = Duration::from_millis(2);
/// The fast tick goes on for this long after the last held send, so that a stream starts it once.
const HOLD_TICK_LASTS: Duration = Duration::from_millis(20);
/// Once a poll has ended this many operations, its caller should post more before it takes more
/// messages. They would be unexpected, and copied twice.
const ENOUGH_ENDED: u64 = 48;
/// Polls in one turn of the service, which then lets others have the endpoint.
const SERVICE_POLLS: usize = 16;
/// One poll in this many reaches the device even if completions wait, so that no peer is held up.
const SKIPPED_POLLS: u64 = 1024;
/// A program that makes one burst after another pays for its tables at most this often.
const TRIM_PERIOD: Duration = Duration::from_secs(1);

/// When the service has things to do.
#[derive(Default)]
pub(super) struct Ticks {
    next: Time,
    next_trim: Time,
    fast_until: Time,
    /// Polls that have left the device alone, and how many others there were at the last turn.
    skipped_polls: u64,
    served_polls: u64,
    /// Whether the owner had polled between the last two turns.
    owner_polls: bool,
    next_arming: Time,
}

impl Ticks {
    pub fn plan(&mut self, next: Time) {
        self.next = next;
    }
}

/// Polls.
impl<D: Device> Core<D> {
    /// Takes one batch of completions and sends what can be sent. Returns whether it did anything.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        self.cx.turns.round += 1;
        if !self.cx.env.device.poll() && self.cx.turns.dirty.is_empty() {
            return false;
        }
        self.process_completions();
        true
    }

    /// [`Core::progress`] for a caller who wants raw completions, and should first have those that
    /// wait. One who has fallen behind would otherwise take in messages faster than it receives them.
    #[inline(always)]
    pub fn progress_unless_completed(&mut self, wanted: usize) {
        let turns = &mut self.cx.turns;
        if self.cx.env.ops.completions().is_empty()
            || wanted == 0
            || !turns.dirty.is_empty()
            || turns.round.is_multiple_of(SKIPPED_POLLS)
        {
            self.progress();
        } else {
            turns.round += 1;
            self.ticks.skipped_polls += 1;
        }
    }

    #[inline(never)]
    fn process_completions(&mut self) {
        let enough = self.ops().ended() + ENOUGH_ENDED;
        loop {
            D::each_frame(
                self,
                Self::device_mut,
                #[inline(always)]
                |core, frame| {
                    core.on_frame(frame);
                    if core.ops().ended() >= enough {
                        core.cx.env.device.shorten_batch();
                    }
                },
            );
            if self.cx.turns.is_idle() && !self.device().has_events() || !self.take_turns() {
                return;
            }
        }
    }

    /// Deals with an event, or else with the connections that wait. Returns whether there may be more.
    #[inline(never)]
    fn take_turns(&mut self) -> bool {
        if self.device().has_events() {
            self.cx.env.device.next_event().into_iter().for_each(|event| self.on_event(event));
            return true;
        }
        self.resume_waiters();
        self.flush_dirty();
        while let Some(peer) = self.cx.turns.joining.pop() {
            self.join_rails(peer);
        }
        if self.keep_to_cap() {
            self.flush_dirty();
        }
        // Sending can raise events too, such as a region revoked at once.
        self.device().has_events()
    }

    #[inline(always)]
    fn on_frame(&mut self, frame: Frame) {
        self.cx.env.counters.frames_received += 1;
        if let Some(&peer) = self.links.get_live(frame.link())
            && let Some((word, records)) = Header::split(frame.bytes())
        {
            let vc = &mut *self.vcs[peer];
            match vc.on_records(&mut self.cx, Header::of(word), records) {
                Ok(()) => vc.recycle(&mut self.cx, frame),
                Err(stop) => self.on_stop(stop, frame),
            }
        } else {
            self.on_first_frame(frame)
        }
    }

    /// For a link that is in its handshake, or a frame with no valid header.
    #[cold]
    fn on_first_frame(&mut self, frame: Frame) {
        let read =
            Header::parse(frame.bytes()).map_err(Stop::from).and_then(|(header, mut records)| {
                let Some(peer) = self.on_first_record(frame.link(), &mut records)? else {
                    return Ok(());
                };
                self.vcs[peer].on_records(&mut self.cx, header, records)
            });
        match read {
            Ok(()) => self.recycle_frame(frame),
            Err(stop) => self.on_stop(stop, frame),
        }
    }

    fn on_first_record(
        &mut self,
        link: LinkId,
        records: &mut Records<'_>,
    ) -> Result<Option<Peer>, Violation> {
        if self.cx.sides.contains(link) {
            return Err("a frame on a side link");
        }
        self.connections.on_first_record(&mut self.cx.env, link, records.take()?)?;
        self.apply_changes();
        Ok(self.links.get(link).copied())
    }

    #[cold]
    fn on_stop(&mut self, stop: Stop, frame: Frame) {
        match stop {
            Stop::Goodbye => self.on_goodbye(self.links[frame.link()]),
            Stop::Violation(violation) => self.on_violation(frame.link(), violation),
        }
        self.recycle_frame(frame);
    }

    fn recycle_frame(&mut self, frame: Frame) {
        self.cx.env.ops.alert();
        match self.links.get(frame.link()) {
            Some(&peer) => self.vcs[peer].recycle(&mut self.cx, frame),
            None => self.cx.env.device.retire(frame, 0),
        }
    }

    /// Whose connection has the link, for its frames or at their side.
    fn owner(&self, link: LinkId) -> Option<Peer> {
        self.links.get(link).or_else(|| self.cx.sides.get(link)).copied()
    }

    pub(super) fn on_violation(&mut self, link: LinkId, violation: Violation) {
        let cause = PeerError::Violation(violation);
        self.cx.env.counters.protocol_errors += 1;
        if let Some(peer) = self.owner(link) {
            note!(Warn, "{}", self.vcs[peer].error(cause.clone()));
            return self.fail_vc(peer, cause);
        }
        self.connections.on_attempt_lost(&mut self.cx.env, link, Unreached::Peer(cause));
        self.apply_changes();
    }

    fn on_loss(&mut self, link: LinkId, loss: Loss) {
        match (self.owner(link), loss) {
            (None, loss) => {
                self.connections.on_attempt_lost(&mut self.cx.env, link, Unreached::Lost(loss))
            }
            (_, Loss::Corrupt) => self.on_violation(link, "a shared ring that was written over"),
            (_, Loss::Unacknowledged) => {
                self.on_violation(link, "credits for frames that it never acknowledged")
            }
            (Some(peer), loss) => self.on_link_lost(peer, link, loss),
        }
    }

    fn on_event(&mut self, mut event: Event) {
        let link = *event.link_mut();
        let peer = self.owner(link);
        let may_join = peer.is_none() && self.has_room_for_side(false);
        let (cx, connections) = (&mut self.cx, &mut self.connections);
        match (event, peer.map(|peer| &mut self.vcs[peer])) {
            (Event::Room { .. }, Some(vc)) => return vc.schedule(&mut cx.turns),
            (Event::Done { token, .. }, Some(vc)) => return vc.on_done(cx, link, token, None),
            (Event::Revoked { token, .. }, Some(vc)) => return vc.on_revoked(cx, link, token),
            (Event::Bound { token, .. }, Some(vc)) => return vc.on_bound(cx, link, token),
            (Event::Fetched { token, address, frame, .. }, vc) => {
                vc.into_iter()
                    .for_each(|vc| vc.on_done(cx, link, token, Some((address, frame.bytes()))));
                return cx.env.device.release(frame);
            }
            (
                Event::Room { .. }
                | Event::Done { .. }
                | Event::Revoked { .. }
                | Event::Bound { .. },
                None,
            ) => {}
            (Event::Request { rail, private_data, .. }, _) => {
                connections.on_request(&mut cx.env, link, rail, &private_data, may_join)
            }
            (Event::Accepted { private_data, .. }, _) => {
                connections.on_accepted(&mut cx.env, link, &private_data, cx.matcher.is_full())
            }
            (Event::Denied { private_data, .. }, _) => {
                connections.on_denied(&mut cx.env, link, &private_data)
            }
            (Event::Confirmed { .. }, None) => connections.on_confirmed(&mut cx.env, link),
            (Event::Confirmed { .. }, Some(vc)) => {
                vc.on_confirmed(cx);
                self.end_if_closed(self.links[link]);
            }
            (Event::Lost { loss, .. }, _) => self.on_loss(link, loss),
        }
        self.apply_changes();
        self.cx.env.ops.alert();
    }

    /// Gives freed reads, pinned memory and send buffers to the connections that wait for them.
    fn resume_waiters(&mut self) {
        self.issue_reads();
        while let Some(peer) = self.cx.turns.unpinned.pop() {
            self.vcs.get_mut(peer).into_iter().for_each(|vc| vc.schedule(&mut self.cx.turns));
        }
        while let Some(peer) = self.cx.turns.starved.pop_front() {
            if self.vcs.get_mut(peer).is_some_and(|vc| !vc.flush_starved(&mut self.cx)) {
                // It got nothing, so it keeps its turn.
                return self.cx.turns.starved.rotate_right(1);
            }
        }
    }

    /// Connections take turns, one read each.
    pub(super) fn issue_reads(&mut self) {
        while self.cx.budget.reads() < self.settings().max_reads
            && let Some(peer) = self.cx.turns.readers.pop_front()
        {
            if self.vcs.get_mut(peer).is_some_and(|vc| !vc.read(&mut self.cx)) {
                return self.cx.turns.readers.push_front(peer);
            }
        }
    }

    pub(super) fn flush_dirty(&mut self) {
        while let Some(peer) = self.cx.turns.dirty.pop() {
            self.vcs.get_mut(peer).into_iter().for_each(|vc| vc.flush_dirty(&mut self.cx));
        }
    }
}

/// The service.
impl<D: Device> Core<D> {
    /// The work that goes on while the owner computes. Returns when to call it next. It is
    /// `unprompted` if only the time has come.
    pub fn service(&mut self, unprompted: bool) -> Option<Time> {
        self.cx.env.device.service();
        let now = self.device().now();
        // Taking frames from an owner who polls would only make its messages unexpected.
        self.ticks.owner_polls = self.polls() != self.ticks.served_polls;
        let stands_back = unprompted
            && self.ticks.owner_polls
            && !self.device().has_events()
            && self.cx.env.timers.next().is_none_or(|due| now < due);
        // A CACK or a goodbye may be waiting, so completions come before deadlines.
        if !stands_back {
            self.drain();
        }
        while let Some(timer) = self.cx.env.timers.pop_due(now) {
            self.on_timer(timer);
        }
        // A connection that timed out has freed what others wait for.
        self.resume_waiters();
        if now >= self.ticks.next {
            self.on_tick(now);
        }
        self.flush_dirty();
        let is_drained = stands_back && !self.device().has_events() || self.drain();
        self.ticks.served_polls = self.polls();

        let (env, turns) = (&mut self.cx.env, &mut self.cx.turns);
        if std::mem::take(&mut turns.has_held) {
            self.ticks.fast_until = now + HOLD_TICK_LASTS;
        }
        turns.is_ticking_fast = now < self.ticks.fast_until;
        env.ops.take_service_wish();
        let fast_tick = (turns.is_ticking_fast || !is_drained).then(|| now + HOLD_TICK);
        // Tables grow with no connection too, and a burst that grows them tells nobody.
        let ticks = self.cx.pool.credits() > 0
            || self.connections.awaits_room()
            || !env.settings.stall_report.is_zero();
        let tick = if ticks { self.ticks.next } else { self.ticks.next.max(self.ticks.next_trim) };
        [env.timers.next(), fast_tick, Some(tick)].into_iter().flatten().min()
    }

    /// Those that have reached the device.
    pub fn polls(&self) -> u64 {
        self.cx.turns.round - self.ticks.skipped_polls
    }

    fn on_timer(&mut self, timer: Timer) {
        let (env, connections) = (&mut self.cx.env, &mut self.connections);
        match timer {
            Timer::Redial(peer) => connections.dial_if_needed(env, peer),
            Timer::GiveUp(peer) => connections.on_connect_timeout(env, peer),
            Timer::Handshake(link) => connections.on_handshake_timeout(env, link),
            Timer::Awaited => {
                let named: FxHashSet<Peer> =
                    self.cx.matcher.receives().filter_map(|(it, _)| it.source).collect();
                connections.dial_awaited(env, |peer| named.contains(&peer));
            }
            Timer::Close(peer) => self.on_close_timeout(peer),
            Timer::Outage(peer) => self.on_outage_timeout(peer),
        }
        self.apply_changes();
    }

    /// Lowers the credit limits of quiet peers, and gives back what tables took for a burst.
    fn on_tick(&mut self, now: Time) {
        self.ticks.plan(now + TICK);
        self.cx.pool.forget_quiet(|peer| self.vcs[peer].lower_limit_if_quiet(&mut self.cx.turns));
        self.review_links(true);
        self.review_rails();
        if now >= self.ticks.next_trim {
            self.ticks.next_trim = now + TRIM_PERIOD;
            self.cx.env.ops.trim();
            self.cx.matcher.trim();
            self.vcs.iter_mut().for_each(|(_, vc)| vc.trim());
        }
    }

    /// Makes progress until there is none to make, within a bound, and says whether it got there.
    #[inline(never)]
    fn drain(&mut self) -> bool {
        (0..SERVICE_POLLS).any(|_| !self.progress())
    }

    /// Has the service woken by the next completion, and deals with those that came before.
    pub fn watch_device(&mut self) {
        self.cx.env.device.arm();
        // What is left over will wake nobody.
        if !self.drain() {
            self.cx.env.ops.wake_service();
        }
    }

    /// Has the service woken by the next frame that needs this processor, or returns when to try
    /// again. An owner who polls takes those itself, and is disturbed at most once in a fast tick.
    pub fn watch_for_hurried(&mut self) -> Option<Time> {
        let now = self.device().now();
        if self.ticks.owner_polls && now < self.ticks.next_arming {
            return Some(self.ticks.next_arming);
        }
        if !self.cx.env.device.arm_for_hurried() {
            return None;
        }
        self.ticks.next_arming = now + HOLD_TICK;
        let is_drained = self.drain();
        self.ticks.served_polls = self.polls();
        (!is_drained).then_some(self.ticks.next_arming)
    }

    /// Whether a handshake or a goodbye is under way, which should not wait for a tick.
    pub fn is_unsettled(&self) -> bool {
        self.connections.has_handshakes() || self.cx.turns.closing > 0
    }
}
