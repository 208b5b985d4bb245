//! Agreeing with the peer to close the link of a connection that has nothing under way.
//!
//! One side asks, the other agrees, and the first closes the link. Each says how many frames it has
//! taken, and goes on only if the other has all of its own. So both can forget all but their counts.
//! Frames that follow the agreement are repeated as after any outage.

use super::{Context, Vc};
use crate::device::Device;
use crate::protocol::wire::{Header, Idle, Record};

#[derive(Clone, Copy, Default, Hash)]
pub(super) struct Idling {
    /// Whether we have asked, and await the answer.
    is_asking: bool,
    /// What the peer has said, until the core has weighed it.
    heard: Option<Idle>,
    /// Our agreement, and the number of its frame. The peer will close the link, or call that off.
    agreed: Option<(Idle, u64)>,
    /// Whether nothing but a goodbye follows that, so that the peer lacks no message.
    only_parts: bool,
}

impl Idling {
    /// Whether the peer's processor has a part to play.
    pub fn is_under_way(&self) -> bool {
        self.is_asking || self.agreed.is_some()
    }

    /// An adapter's work cannot be repeated, so none may start on a link that is about to close.
    pub fn holds_accesses(&self) -> bool {
        self.agreed.is_some()
    }
}

impl Vc {
    /// A number that all traffic changes.
    pub fn activity(&self) -> u64 {
        self.channel.sent() + self.channel.taken() + self.initiator.ended()
    }

    /// Whether only its counts would be left, once the peer has `taken` so many frames.
    fn is_idle(&self, taken: u64) -> bool {
        self.is_open()
            && !(self.has_data() || self.has_control() || self.awaits_progress())
            && self.sends.len() + self.recvs.len() == 0
            && self.initiator.is_settled(taken)
    }

    pub fn may_ask_to_close(&self) -> bool {
        self.link().is_some() && !self.idling.is_under_way() && self.is_idle(u64::MAX)
    }

    pub fn is_idling(&self) -> bool {
        self.idling.is_under_way()
    }

    pub fn is_asking_to_close(&self) -> bool {
        self.idling.is_asking
    }

    pub fn ask_to_close<D: Device>(&mut self, cx: &mut Context<D>, is_private: bool) {
        self.idling.is_asking = true;
        self.say_idle(cx, Some(Idle { agrees: false, taken: self.taken(), is_private }));
    }

    fn say_idle<D: Device>(&mut self, cx: &mut Context<D>, idle: Option<Idle>) {
        self.channel.send_control(Record::Idle(idle));
        self.schedule(&mut cx.turns);
    }

    /// The rest of its frame is still to be read, so the core acts on it later.
    pub(super) fn on_idle<D: Device>(&mut self, cx: &mut Context<D>, idle: Option<Idle>) {
        match idle {
            Some(_) => self.idling.heard = idle,
            None => (self.idling.is_asking, self.idling.agreed) = (false, None),
        }
        cx.turns.idle.push(self.peer);
        self.schedule(&mut cx.turns);
    }

    pub fn take_idle(&mut self) -> Option<Idle> {
        self.idling.heard.take().filter(|_| !self.closing.has_said() && !self.closing.has_heard())
    }

    /// Answers the peer's word, which nothing else here `objects` to. Returns true if it is for us to
    /// close the link now.
    pub fn weigh_idle<D: Device>(
        &mut self,
        cx: &mut Context<D>,
        theirs: Idle,
        objects: bool,
        is_private: bool,
    ) -> bool {
        let sent = self.channel.sent();
        let is_idle = !objects && theirs.taken == sent && self.is_idle(sent);
        if std::mem::take(&mut self.idling.is_asking) && theirs.agrees && is_idle {
            return true;
        }
        let ours = Idle { agrees: true, taken: self.taken(), is_private };
        self.idling.only_parts = false;
        self.idling.agreed = (is_idle && !theirs.agrees).then_some((ours, sent));
        self.say_idle(cx, self.idling.agreed.map(|(ours, _)| ours));
        false
    }

    /// Whether the end of its link is one that we have agreed to.
    pub fn expects_close(&self) -> bool {
        self.idling.agreed.is_some()
    }

    /// Whether it has agreed to close, and has sent and begun nothing since.
    pub fn is_still_idle(&self, device: &impl Device) -> bool {
        self.idling.agreed.zip(self.link()).is_some_and(|((ours, frame), link)| {
            let frames = device.unacknowledged(link);
            let last = frames.iter().rfind(|frame| frame.len() > Header::SIZE);
            let is_alone =
                last.is_none_or(|it| it[Header::SIZE..] == Record::Idle(Some(ours)).to_bytes());
            self.channel.sent() == frame + 1 && is_alone && self.is_idle(frame)
        })
    }

    /// Call this before it starts to close.
    pub(super) fn note_parting(&mut self, device: &impl Device) {
        self.idling.only_parts |= self.is_still_idle(device);
    }

    /// Whether the end of its link also ends its closing. The peer may be gone by the time of a resume.
    pub fn has_parted_idle(&self) -> bool {
        self.expects_close() && self.idling.only_parts
    }

    /// For a new one, which takes the place of one that was closed as idle.
    pub fn go_on_from(&mut self, sent: u64, taken: u64) {
        self.channel.go_on_from(sent, taken);
    }

    /// The frames with records that it has sent.
    pub fn sent(&self) -> u64 {
        self.channel.sent()
    }
}
