//! Going on without a link, and then with the next.
//!
//! An outage has a deadline, which a new link does not lift. Only getting through what the old one
//! could not does, or a path that carries handshakes and drops full packets would be tried for ever.

use std::time::Duration;

use super::{Context, Vc};
use crate::device::{Device, Lane, LinkId};
use crate::error::Error;
use crate::operations::PeerEvent;
use crate::protocol::env::Env;
use crate::protocol::timers::Timer;
use crate::protocol::wire::{Header, Record, Violation};
use crate::time::Time;

/// How a connection has lost its links.
pub(in crate::protocol) struct Failure {
    pub cause: Error,
    /// For how long the one at fault had not answered.
    pub silence: Duration,
    /// Words that name its adapter, if there are several.
    pub place: String,
}

/// A connection's latest outage, and the number of them all.
pub(super) struct Outages {
    count: u32,
    cause: Error,
    place: String,
    began: Time,
    /// `None` while it lasts.
    length: Option<Duration>,
    /// It is no outage: the link was closed as idle just when it was needed.
    is_planned: bool,
    pub awaited: Awaited,
}

/// What must still get through before the deadline is lifted.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Awaited {
    /// The first frame to be repeated.
    frame: bool,
    /// Any bytes that were asked for, after a read was cut short.
    bytes: bool,
}

impl Vc {
    /// The link ends on that `rail` of the peer's, and the `greeting` will be its first record.
    pub fn attach<D: Device>(
        &mut self,
        cx: &mut Context<D>,
        (link, rail): (LinkId, u8),
        has_dialed: bool,
        greeting: Option<Vec<u8>>,
    ) {
        self.channel.attach(&mut cx.env, &mut cx.pool, link, greeting);
        if cx.env.device.most_side_links() > 0 && cx.env.device.remains(link).is_some() {
            let rails = self.channel.rails.get_or_insert_default();
            rails.restart(has_dialed);
            rails.add(&cx.env, link, rail);
        }
        self.initiator.attach(rail, cx.env.device.capabilities(link).confirms_writes);
        cx.matcher.reserve(cx.pool.credits());
        self.schedule(&mut cx.turns);
    }

    /// Closes the links, if there are any, and takes back what they had.
    pub(super) fn detach<D: Device>(&mut self, cx: &mut Context<D>, unacknowledged: Vec<Vec<u8>>) {
        let Some(link) = self.link() else { return };
        cx.env.device.close(link);
        self.close_sides(cx);
        self.idling = Default::default();
        self.channel.detach(&mut cx.pool, self.peer, unacknowledged);
        self.initiator.on_link_lost(&mut cx.rma);
        self.sends.on_link_lost(&mut cx.env, &mut cx.budget);
        cx.matcher.reserve(cx.pool.credits());
    }

    /// Once the peer has said goodbye, it has nothing that it wants to go on with.
    pub fn may_resume(&self) -> bool {
        !self.closing.has_heard()
    }

    /// The frames with records that it has taken. Without a link that is final.
    pub fn taken(&self) -> u64 {
        self.channel.taken()
    }

    /// Gives up the link and keeps all else.
    pub fn interrupt<D: Device>(
        &mut self,
        cx: &mut Context<D>,
        unacknowledged: Vec<Vec<u8>>,
        failure: Failure,
    ) {
        let (is_planned, Failure { cause, silence, place }) = (self.expects_close(), failure);
        self.detach(cx, unacknowledged);
        let Context { env, matcher, budget, .. } = cx;
        let had_reads = self.recvs.on_link_lost(env, matcher, budget, &mut self.channel);
        let (count, mut awaited) =
            self.outages.as_ref().map_or_else(Default::default, |it| (it.count, it.awaited));
        awaited.bytes |= had_reads;
        if !is_planned {
            env.ops.announce(PeerEvent::Interrupted(self.peer, cause.clone()));
        }
        let began = env.device.now().before(silence);
        let outages = Outages {
            count: count.saturating_add((!is_planned).into()),
            cause,
            place,
            began,
            length: None,
            is_planned,
            awaited,
        };
        self.outages = Some(outages.into());
        env.counters.outages += u64::from(!is_planned);
        if env.timers.get(Timer::Outage(self.peer)).is_none() {
            let left = env.longest_outage().saturating_sub(silence);
            env.set_timer(Timer::Outage(self.peer), left);
        }
    }

    /// Goes on from the first frame that the peer has not `taken`. The side that `has_dialed` has told
    /// its own count already.
    pub fn resume<D: Device>(
        &mut self,
        cx: &mut Context<D>,
        (link, rail): (LinkId, u8),
        taken: u64,
        has_dialed: bool,
    ) -> Result<(), Violation> {
        let fits = cx.env.device.capabilities(link).frame_size >= self.channel.frame_size();
        let rewound = if fits { self.channel.rewind(taken) } else { Err("a link of another kind") };
        let repeats = rewound.is_ok() && self.initiator.resume(&mut cx.rma, &mut self.channel);
        let greeting = (!has_dialed).then(|| Record::Resumed { taken: self.taken() }.to_bytes());
        self.attach(cx, (link, rail), has_dialed, greeting);
        rewound?;
        if has_dialed {
            self.channel.pay_for_cack();
        }
        let (env, frame) = (&mut cx.env, self.channel.has_replay());
        let Some(outages) = &mut self.outages else { return Ok(()) };
        let length = *outages.length.insert(env.device.now().since(outages.began));
        if !outages.is_planned {
            note!(
                Warn,
                "resumed after an outage of {length:.1?}{}, which began as: {}",
                outages.place,
                outages.cause
            );
            env.ops.announce(PeerEvent::Resumed(self.peer));
            env.counters.resumes += 1;
            env.counters.outage_micros += length.as_micros() as u64;
        }
        self.await_progress(env, |it| *it = Awaited { frame, bytes: it.bytes || repeats });
        Ok(())
    }

    /// Sends the next frame of a replay, or else the credits that may be holding that up.
    #[cold]
    pub(super) fn repeat_frame<D: Device>(&mut self, cx: &mut Context<D>) -> bool {
        let (is_full, channel, mut used) = (cx.matcher.is_full(), &mut self.channel, Header::SIZE);
        if !(channel.may_send() && channel.open_frame(&mut cx.env, Lane::Data)) {
            let sends = channel.owes_frame() && channel.open_frame(&mut cx.env, Lane::Control);
            if sends {
                channel.seal(&mut cx.env, is_full, used, Lane::Control, false);
            }
            return sends;
        }
        let repeats = channel.pack_replay(&mut cx.env, &mut used);
        let is_awaited = self.outages.as_ref().is_some_and(|it| it.awaited.frame);
        let is_first = is_awaited && !channel.awaits_confirmation();
        let is_goodbye = self.closing.has_said() && !channel.has_replay();
        channel.seal(&mut cx.env, is_full, used, Lane::Data, repeats && (is_first || is_goodbye));
        // It may hold a request for the peer's processor.
        cx.env.device.hurry(channel.link());
        self.has_progressed = true;
        true
    }

    pub(super) fn awaits_progress(&self) -> bool {
        self.outages.as_ref().is_some_and(|it| it.awaited != Awaited::default())
    }

    pub(super) fn on_frame_through<D: Device>(&mut self, env: &mut Env<D>) {
        self.await_progress(env, |awaited| awaited.frame = false);
    }

    #[inline]
    pub(super) fn on_bytes_fetched<D: Device>(&mut self, env: &mut Env<D>) {
        if self.outages.as_ref().is_some_and(|it| it.awaited.bytes) {
            self.await_progress(env, |awaited| awaited.bytes = false);
        }
    }

    #[cold]
    fn await_progress<D: Device>(&mut self, env: &mut Env<D>, change: impl FnOnce(&mut Awaited)) {
        let Some(outages) = &mut self.outages else { return };
        change(&mut outages.awaited);
        if outages.awaited == Awaited::default() {
            env.timers.clear(Timer::Outage(self.peer));
        }
    }

    /// Why its last link failed, and how long ago that outage began.
    pub fn outage(&self, now: Time) -> Option<(Error, Duration)> {
        self.outages.as_ref().map(|it| (it.cause.clone(), now.since(it.began)))
    }

    /// A line for the report, if it has had any.
    pub fn describe_outages(&self, now: Time) -> String {
        let Some(Outages { count, cause, place, began, length, .. }) =
            self.outages.as_deref().filter(|it| !it.is_planned)
        else {
            return String::new();
        };
        let ago = now.since(*began);
        let last = length.map_or(format!("going on for {ago:.1?}"), |length| {
            format!("of {length:.1?}, {ago:.1?} ago")
        });
        format!("\n    outages: {count}, the last {last}{place}, which began as: {cause}")
    }
}
