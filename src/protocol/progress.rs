//! Driving the protocol: the owner's polls, and the service's turns while the owner computes.

use std::time::Duration;

use super::peers::Unreached;
use super::timers::Timer;
use super::{Core, OpId};
use crate::device::{Device, Event};
use crate::time::Time;

/// How often an endpoint with connections is polled while its owner computes.
const TICK: Duration = Duration::from_millis(100);
/// The longest that a send waits to share a frame, if its owner makes no further call.
const HOLD_TICK: Duration = Duration::from_millis(2);
/// The fast tick goes on for this long after the last held send, so that a stream starts it once.
const HOLD_TICK_LASTS: Duration = Duration::from_millis(20);
/// Once a poll has ended this many operations, its caller should post more before it takes more
/// messages. They would be unexpected, and copied twice.
const ENOUGH_ENDED: u64 = 48;
/// Polls in one turn of the service, which then lets others have the endpoint.
const SERVICE_POLLS: usize = 16;

impl<D: Device> Core<D> {
    /// Takes one batch of completions and sends what can be sent. Returns whether it did anything.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        self.round += 1;
        let busy = self.device.poll() || !self.dirty.is_empty();
        if busy {
            self.digest();
        }
        busy
    }

    #[inline(never)]
    fn digest(&mut self) {
        let enough = self.ended + ENOUGH_ENDED;
        loop {
            while let Some((link, frame)) = self.device.next_frame() {
                self.on_frame(link, frame);
                if self.ended >= enough {
                    self.device.shorten_batch();
                }
            }
            if self.device.has_events() {
                self.take_event();
                continue;
            }
            if self.readers.len() | self.unpinned.len() | self.starved.len() | self.dirty.len() == 0
            {
                return;
            }
            self.resume_waiters();
            self.pump_dirty();
            // Sending can raise events too, such as a region revoked at once.
            if !self.device.has_events() {
                return;
            }
        }
    }

    /// Gives freed reads, pinned memory and send buffers to the connections that wait for them.
    #[inline(always)]
    fn resume_waiters(&mut self) {
        self.issue_reads();
        self.retry_unpinned();
        self.pump_starved();
    }

    #[inline(never)]
    fn take_event(&mut self) {
        let Some(event) = self.device.next_event() else { return };
        match event {
            Event::Frame { .. } => unreachable!("frames are taken first"),
            Event::Room { link } => self.on_room(link),
            Event::Done { link, token } => match OpId::from_token(token) {
                Some(op) => self.on_piece_done(link, op),
                None => self.on_read_done(link, token),
            },
            Event::Fetched { link, token, address, frame } => {
                self.on_fetched(link, token, address, frame)
            }
            Event::Revoked { link, token } => self.on_revoked(link, token),
            Event::Request { link, greeting } => self.on_request(link, &greeting),
            Event::Accepted { link, greeting } => self.on_accepted(link, &greeting),
            Event::Denied { link, greeting } => self.on_denied(link, &greeting),
            Event::Confirmed { link } if self.connections.contains_key(link) => {
                self.on_goodbye_confirmed(link)
            }
            Event::Confirmed { link } => self.drop_attempt(link),
            Event::Lost { link, loss } if self.connections.contains_key(link) => {
                self.on_connection_lost(link, loss)
            }
            Event::Lost { link, loss } => self.on_attempt_lost(link, Unreached::Lost(loss)),
        }
    }

    /// The work that goes on while the owner computes. Returns when to call it next. It is
    /// `unprompted` if only the time has come.
    pub fn service(&mut self, unprompted: bool) -> Option<Time> {
        self.device.service();
        let now = self.device.now();
        // Taking frames from an owner who polls would only make its messages unexpected.
        let stands_back = unprompted
            && self.round != self.served_round
            && !self.device.has_events()
            && self.timers.next().is_none_or(|due| now < due);
        // A CACK or a goodbye may be waiting, so completions come before deadlines.
        if !stands_back {
            self.drain();
        }
        while let Some(timer) = self.timers.pop_due(now) {
            match timer {
                Timer::Redial(peer) => self.dial_if_needed(peer),
                Timer::GiveUp(peer) => self.on_connect_timeout(peer),
                Timer::Awaited => self.dial_awaited(),
                Timer::Handshake(link) => self.on_handshake_timeout(link),
                Timer::Close(link) => self.on_close_timeout(link),
            }
        }
        // A connection that timed out has freed what others wait for.
        self.resume_waiters();
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.shrink_quiet_windows();
            self.trim_tables(now);
        }
        self.pump_dirty();
        let drained = stands_back && !self.device.has_events() || self.drain();
        self.served_round = self.round;

        if std::mem::take(&mut self.holding) {
            self.hold_tick_until = Some(now + HOLD_TICK_LASTS);
        }
        self.hold_tick_until = self.hold_tick_until.filter(|&until| now < until);
        self.timers.service_due = false;
        let fast_tick = (self.hold_tick_until.is_some() || !drained).then(|| now + HOLD_TICK);
        let ticks = !self.connections.is_empty() || !self.settings.stall_report.is_zero();
        // Tables grow with no connection too, and a burst that grows them tells nobody.
        let tick = if ticks { self.next_tick } else { self.next_tick.max(self.next_trim) };
        [self.timers.next(), fast_tick, Some(tick)].into_iter().flatten().min()
    }

    /// Makes progress until there is none to make, within a bound, and says whether it got there.
    #[inline(never)]
    fn drain(&mut self) -> bool {
        (0..SERVICE_POLLS).any(|_| !self.progress())
    }

    /// Has the service woken by the next completion, and deals with those that came before.
    pub fn watch_device(&mut self) {
        self.device.arm();
        // What is left over will wake nobody.
        if !self.drain() {
            self.timers.wake_service();
        }
    }

    /// Whether the service must run sooner than it last planned. Clear it once that is seen to.
    #[inline(always)]
    pub fn service_due(&mut self) -> &mut bool {
        &mut self.timers.service_due
    }

    /// Whether a handshake or a goodbye is under way, which should not wait for a tick.
    pub fn is_unsettled(&self) -> bool {
        !self.attempts.is_empty() || self.closing > 0
    }
}
