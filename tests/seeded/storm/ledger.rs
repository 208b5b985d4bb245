//! Every message that was sent and what became of it: delivered whole, once and in order, or
//! reported as failed.

use verbline::{Envelope, Filter, Peer, Status};

use super::Storm;
use super::census::{Effect, Op};

/// Contexts below this carry ordinary messages.
pub const NOTICES: u32 = 2;
/// Not contexts, but ordered in the same way.
pub const ACTIVE: u32 = 100;
pub const REPLIES: u32 = 101;

/// What the sender has learnt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// It has not ended, or nobody looks.
    Unseen,
    Sent,
    Failed,
}

#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub from: usize,
    pub to: usize,
    /// How often the sender had been started.
    pub life: u32,
    pub context: u32,
    /// The message's number is in the data word, or else above the tag's lowest byte.
    pub tag: u64,
    pub data: Option<u64>,
    pub len: usize,
    pub op: Op,
    /// Whether its send succeeds only once a receive has matched it.
    pub confirmed: bool,
    pub fate: Fate,
    pub taken: Option<Wish>,
    /// The handle that it came under. A peer that was removed and added again has had two.
    handle: Option<Peer>,
}

impl Message {
    pub fn envelope(&self) -> Envelope {
        let envelope = Envelope::new(self.tag).context(self.context);
        self.data.map_or(envelope, |data| envelope.data(data))
    }
}

/// What a receive asked for, and when.
#[derive(Clone, Copy, Debug)]
pub struct Wish {
    pub at: usize,
    pub turn: u64,
    pub context: u32,
    pub source: Option<usize>,
    pub tag: u64,
    pub ignore: u64,
}

impl Wish {
    fn accepts(&self, message: &Message) -> bool {
        (self.at, self.context) == (message.to, message.context)
            && self.source.is_none_or(|source| source == message.from)
            && (self.tag ^ message.tag) & !self.ignore == 0
    }
}

#[derive(Default)]
pub struct Ledger {
    pub messages: Vec<Message>,
    turns: u64,
}

impl Ledger {
    /// A wish for anything in `context`, later than every wish so far.
    pub fn wish(&mut self, at: usize, context: u32) -> Wish {
        self.turns += 1;
        Wish { at, turn: self.turns, context, source: None, tag: 0, ignore: u64::MAX }
    }

    pub fn take(&mut self, id: usize, wish: Wish) {
        let message = &mut self.messages[id];
        assert!(wish.accepts(message), "{wish:?} got {message:?}");
        assert!(message.taken.is_none(), "{message:?} is delivered again, to {wish:?}");
        message.taken = Some(wish);
    }

    /// A receive that could have had an earlier message of the same sender left it to an earlier one.
    fn check_order(&self) {
        for (id, later) in self.messages.iter().enumerate() {
            let Some(wish) = later.taken else { continue };
            for earlier in &self.messages[..id] {
                let rivals = (earlier.from, earlier.life) == (later.from, later.life)
                    && (wish.source.is_none() || earlier.handle == later.handle);
                let passed = earlier.taken.is_some_and(|other| other.turn > wish.turn);
                assert!(
                    !(rivals && passed && wish.accepts(earlier)),
                    "{later:?} passed {earlier:?}"
                );
            }
        }
    }
}

impl Storm<'_> {
    /// Enters a message, and returns its number.
    pub(super) fn enter(
        &mut self,
        from: usize,
        to: usize,
        context: u32,
        len: usize,
        op: Op,
    ) -> usize {
        let (id, class) = (self.ledger.messages.len(), self.random.u64(..2));
        let (tag, data) = match self.random.bool() {
            true => (class, Some(id as u64)),
            false => ((id as u64 + 1) << 8 | class, None),
        };
        self.trace(format_args!("{from} sends {to} message {id}: {op:?} of {len} in {context}"));
        self.ledger.messages.push(Message {
            from,
            to,
            life: self.ranks[from].life,
            context,
            tag,
            data,
            len,
            op,
            confirmed: false,
            fate: Fate::Unseen,
            taken: None,
            handle: None,
        });
        id
    }

    pub(super) fn filter(&self, wish: Wish) -> Filter {
        let filter = Filter::new(wish.tag).ignore(wish.ignore).context(wish.context);
        wish.source.map_or(filter, |source| filter.source(self.ranks[wish.at].peers[source]))
    }

    /// The number of the message that `status` describes, which it must do in every detail.
    pub(super) fn identify(&mut self, wish: Wish, status: Status) -> usize {
        let id = status.data.unwrap_or((status.tag >> 8).wrapping_sub(1)) as usize;
        let sent = self.ledger.messages.get(id);
        let sent = sent.unwrap_or_else(|| panic!("{wish:?} found {status:?}, which nobody sent"));
        let from = self.ranks[wish.at].rank_of(status.source);
        assert_eq!(
            (from, status.context, status.tag, status.data, status.len),
            (sent.from, sent.context, sent.tag, sent.data, sent.len)
        );
        assert!(wish.accepts(sent) && sent.taken.is_none(), "{wish:?} found {sent:?}");
        self.ledger.messages[id].handle = Some(status.source);
        id
    }

    /// Once all is quiet, every message must be accounted for.
    pub(super) fn check_ledger(&mut self) {
        self.ledger.check_order();
        for (id, message) in std::mem::take(&mut self.ledger).messages.into_iter().enumerate() {
            let Message { from, to, fate, .. } = message;
            let is_unwatched = fate == Fate::Unseen || message.op == Op::Inject;
            if message.taken.is_some() {
                self.census.ran(message.op);
                (from == to).then(|| self.census.ran(Op::ToSelf));
            } else if message.op == Op::Reply && self.blame.parted[from][to] {
                // A reply to a peer that has gone is dropped.
            } else if is_unwatched && id < self.blame.missed_at[from][to] {
                // That news fails the peer, and so the sends that wait. The sender has been told.
            } else if fate != Fate::Failed {
                assert!(
                    self.blame.lossy[from][to],
                    "message {id} is lost for no reason: {message:?}"
                );
                if fate == Fate::Sent {
                    let is_unmatched = message.confirmed && !self.blame.blind[to];
                    assert!(!is_unmatched, "message {id} was never matched: {message:?}");
                    // What was sent to a process that died is lost with it, even if another has
                    // its name by now.
                    let sender_lives = self.is_up(from) && self.ranks[from].life == message.life;
                    let both_live = sender_lives && self.is_up(to) && self.ranks[to].life == 1;
                    assert!(
                        !both_live || self.blame.told[from][to],
                        "message {id} is lost and neither side is told: {message:?}"
                    );
                    self.census.saw(Effect::LostMessage);
                }
            }
        }
    }
}
