//! The receiver's side of one connection's transfers.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::budget::{Budget, FALLBACK_SIZE, WINDOWS_PER_OFFER};
use super::reads::{Queue, Window, next_request, scattered};
use crate::device::{Busy, Device, LinkId, Remote};
use crate::error::Error;
use crate::memory::Cursor;
use crate::peer::Peer;
use crate::protocol::eager::Channel;
use crate::protocol::env::Env;
use crate::protocol::matching::{Matched, Matcher, Sink};
use crate::protocol::rails::Work;
use crate::protocol::wire::{Record, Stripe, Violation};
use crate::status::Label;

struct Transfer {
    sink: Sink,
    len: usize,
    /// Whether the offer is complete, and whether the sender waits for an answer.
    is_offered: bool,
    answer: bool,
    /// Where this offer began if it was asked for, how far it has come, and how far it may go.
    from: Option<usize>,
    position: usize,
    end: usize,
    /// `position` in the receive's layout.
    cursor: Cursor,
    /// Those that have come before the receive. Bytes that have too fill the gaps between them.
    windows: VecDeque<Window>,
    /// Its windows that wait in a [`Queue`], and its reads in flight.
    waiting: usize,
    reads: usize,
    /// Set when the rest of this offer will not be read: from where to ask again, and whether
    /// to have the first bytes packed, since reading has failed.
    resume: Option<(usize, bool)>,
}

impl Transfer {
    fn ask_again(&mut self, from: usize, is_packed: bool) {
        self.resume = self.resume.filter(|it| it.0 <= from).or(Some((from, is_packed)));
    }

    /// Has a window read, as far as a receive of `capacity` bytes takes it.
    fn enqueue(
        &mut self,
        (number, mut window): (u32, Window),
        capacity: usize,
        channel: &Channel,
        queues: &mut VecDeque<Queue>,
    ) {
        if self.resume.is_some_and(|it| it.0 <= window.position) || !window.clip(capacity) {
            return;
        }
        let side = |stripe| channel.rails.as_ref()?.link_of(stripe);
        // The sender may have a side link a little before we do, or after.
        let Some(link) = window.stripe.map_or(Some(channel.link()), side) else {
            return self.ask_again(window.position, true);
        };
        let place = queues.iter().position(|queue| queue.link == link).unwrap_or_else(|| {
            queues.push_back(Queue { link, ..Queue::default() });
            queues.len() - 1
        });
        queues[place].waiting.push_back((number, window));
        self.waiting += 1;
    }
}

#[derive(Default)]
pub(in crate::protocol) struct Recvs {
    transfers: FxHashMap<u32, Transfer>,
    /// The transfer that began last.
    newest: u32,
    /// One for each link, and they take turns.
    queues: VecDeque<Queue>,
    /// A long eager message that no receive had when closing began. It needs nothing from us, so
    /// the goodbye does not wait for it.
    late: Option<u32>,
    /// Whether its reads count against `max_reads`. Those that pin nothing may wait for a sender that
    /// is stopped, and must not hold up the others.
    is_charged: bool,
}

/// Records.
impl Recvs {
    pub fn on_start<D: Device>(
        &mut self,
        env: &mut Env<D>,
        matcher: &mut Matcher,
        (source, label, len): (Peer, Label, u64),
        number: u32,
        answer: bool,
    ) -> Result<(), Violation> {
        if len > isize::MAX as u64 || len == 0 && !answer {
            return Err("a message of an impossible length");
        }
        if self.transfers.contains_key(&number) {
            return Err("a transfer number that is in use");
        }
        // Each first offer reserves memory, so they come one at a time.
        if self.transfers.get(&self.newest).is_some_and(|it| it.from.is_none() && !it.is_offered) {
            return Err("a message inside another's first offer");
        }
        let len = len as usize;
        let transfer = Transfer {
            sink: matcher.on_start(env, (source, label, len), number, if answer { 0 } else { len }),
            len,
            is_offered: false,
            answer,
            from: None,
            position: 0,
            end: len,
            cursor: Cursor::default(),
            windows: VecDeque::new(),
            waiting: 0,
            reads: 0,
            resume: None,
        };
        self.transfers.insert(number, transfer);
        self.newest = number;
        Ok(())
    }

    /// Finds a transfer and checks that its offer may go on for `len` more bytes.
    fn streaming(&mut self, number: u32, len: usize) -> Result<&mut Transfer, Violation> {
        let transfer = self.transfers.get_mut(&number).ok_or("a piece of an unknown transfer")?;
        let fits = !transfer.is_offered && len <= transfer.end - transfer.position;
        if fits { Ok(transfer) } else { Err("a piece beyond the end of its offer") }
    }

    pub fn on_data<D: Device>(
        &mut self,
        env: &mut Env<D>,
        matcher: &mut Matcher,
        channel: &mut Channel,
        number: u32,
        payload: &[u8],
    ) -> Result<(), Violation> {
        let transfer = self.streaming(number, payload.len())?;
        match transfer.sink {
            Sink::Receive(op) => env.ops.layout(op).scatter(&mut transfer.cursor, payload),
            Sink::Unexpected(id) => {
                channel.admit_unexpected(matcher.spell(), payload.len())?;
                matcher.append(id, payload);
            }
        }
        transfer.position += payload.len();
        env.counters.bytes_copied += payload.len() as u64;
        if !transfer.answer && transfer.position == transfer.end {
            match transfer.sink {
                Sink::Receive(op) => matcher.finish(env, op),
                Sink::Unexpected(id) => matcher.on_pause(id, true),
            }
            self.transfers.remove(&number);
            self.late.take_if(|late| *late == number);
        }
        Ok(())
    }

    pub fn on_window<D: Device>(
        &mut self,
        env: &Env<D>,
        channel: &Channel,
        number: u32,
        (remote, stripe): (Remote, Option<Stripe>),
        is_void: bool,
    ) -> Result<(), Violation> {
        let transfer = self.streaming(number, remote.len)?;
        let wraps = remote.address.checked_add(remote.len as u64).is_none();
        if !transfer.answer
            || remote.len == 0
            || wraps
            || transfer.windows.len() + transfer.waiting >= WINDOWS_PER_OFFER
        {
            return Err("an impossible window");
        }
        let window =
            Window { position: transfer.position, cursor: transfer.cursor, remote, stripe };
        transfer.position += remote.len;
        if is_void {
            transfer.ask_again(window.position, false);
        }
        let Sink::Receive(op) = transfer.sink else {
            transfer.windows.push_back(window);
            return Ok(());
        };
        let layout = env.ops.layout(op);
        layout.skip(&mut transfer.cursor, remote.len);
        let transfer = self.transfers.get_mut(&number).expect("it was just found");
        transfer.enqueue((number, window), layout.len(), channel, &mut self.queues);
        Ok(())
    }

    pub fn on_offered<D: Device>(
        &mut self,
        env: &mut Env<D>,
        matcher: &mut Matcher,
        channel: &mut Channel,
        number: u32,
        on_arrival: bool,
    ) -> Result<(), Violation> {
        let transfer = self.streaming(number, 0)?;
        if transfer.from == Some(transfer.position) {
            return Err("an empty answer to a request");
        }
        let is_whole = transfer.position == transfer.len && transfer.windows.is_empty();
        if let (true, Sink::Unexpected(id)) = (on_arrival && is_whole, transfer.sink) {
            matcher.on_pause(id, true);
            self.transfers.remove(&number);
            channel.send_control(Record::RdAck { transfer: number, declined: false });
            return Ok(());
        }
        if let (false, Sink::Unexpected(id)) = (transfer.answer, transfer.sink) {
            matcher.on_pause(id, false);
        }
        (transfer.is_offered, transfer.answer) = (true, true);
        self.late.take_if(|late| *late == number);
        self.advance(env, matcher, channel, number);
        Ok(())
    }

    /// One that has been matched or claimed goes on, and its answer tells the sender so.
    pub fn on_cancel(&mut self, matcher: &mut Matcher, channel: &mut Channel, transfer: u32) {
        if let Some(&Transfer { sink: Sink::Unexpected(id), is_offered: true, .. }) =
            self.transfers.get(&transfer)
            && matcher.withdraw(id)
        {
            self.transfers.remove(&transfer);
            channel.send_control(Record::RdAck { transfer, declined: true });
        }
    }
}

/// Receives and reads.
impl Recvs {
    /// Gives a receive to a transfer that began without one.
    pub fn on_match<D: Device>(
        &mut self,
        env: &mut Env<D>,
        matcher: &mut Matcher,
        channel: &mut Channel,
        matched: Matched,
    ) {
        let Matched { transfer: number, op, early, .. } = matched;
        let transfer = self.transfers.get_mut(&number).expect("its message was waiting");
        transfer.sink = Sink::Receive(op);
        let (layout, mut rest, mut position) = (env.ops.layout(op), early.as_slice(), 0);
        while let Some(mut window) = transfer.windows.pop_front() {
            let (before, after) = rest.split_at(window.position - position);
            layout.scatter(&mut transfer.cursor, before);
            window.cursor = transfer.cursor;
            layout.skip(&mut transfer.cursor, window.remote.len);
            (rest, position) = (after, window.position + window.remote.len);
            transfer.enqueue((number, window), layout.len(), channel, &mut self.queues);
        }
        layout.scatter(&mut transfer.cursor, rest);
        matcher.release(early);
        self.advance(env, matcher, channel, number);
    }

    /// Once all that was offered is in place, asks for more or ends the receive.
    fn advance<D: Device>(
        &mut self,
        env: &mut Env<D>,
        matcher: &mut Matcher,
        channel: &mut Channel,
        number: u32,
    ) {
        let transfer = self.transfers.get_mut(&number).expect("the transfer is under way");
        let is_in_place = transfer.is_offered && transfer.reads + transfer.waiting == 0;
        let (Sink::Receive(op), true) = (transfer.sink, is_in_place) else { return };
        let layout = env.ops.layout(op);
        let wanted = transfer.len.min(layout.len());
        let (from, is_packed) = transfer.resume.take().unwrap_or((transfer.position, false));
        if from >= wanted {
            self.transfers.remove(&number);
            channel.send_control(Record::RdAck { transfer: number, declined: false });
            return matcher.finish(env, op);
        }
        if transfer.cursor.position() != from {
            transfer.cursor = layout.cursor_at(from);
        }
        let (len, copy) = match is_packed {
            true => (FALLBACK_SIZE, true),
            false => next_request(layout, transfer.cursor, env.settings.in_place_size),
        };
        let to = wanted.min(from + len);
        (transfer.is_offered, transfer.from, transfer.position, transfer.end) =
            (false, Some(from), from, to);
        channel.send_control(Record::RdReq {
            transfer: number,
            from: from as u64,
            to: to as u64,
            copy,
        });
    }

    pub fn wants_reads(&self) -> bool {
        self.queues.iter().any(|queue| !queue.waiting.is_empty())
    }

    /// Whether a side link has any. If not, it is forgotten until it gets one.
    pub fn has_reads_on(&mut self, link: LinkId) -> bool {
        self.queues.retain(|it| it.link != link || it.waiting.len() + it.in_flight.len() > 0);
        self.queues.iter().any(|queue| queue.link == link)
    }

    /// Issues one read, or gives up reading an offer in favour of having it packed.
    pub fn read<D: Device>(
        &mut self,
        env: &mut Env<D>,
        matcher: &mut Matcher,
        budget: &mut Budget,
        channel: &mut Channel,
    ) -> Result<(), Busy> {
        for _ in 0..self.queues.len() {
            self.queues.rotate_left(1);
            match self.read_first(env, matcher, budget, channel) {
                Err(Busy::Link) => {}
                outcome => return outcome,
            }
        }
        Err(Busy::Link)
    }

    /// The same, for the first queue.
    fn read_first<D: Device>(
        &mut self,
        env: &mut Env<D>,
        matcher: &mut Matcher,
        budget: &mut Budget,
        channel: &mut Channel,
    ) -> Result<(), Busy> {
        let &mut Queue { link, ref mut waiting, ref mut in_flight } = &mut self.queues[0];
        let &mut (number, ref mut window) = waiting.front_mut().ok_or(Busy::Link)?;
        if window.stripe.zip(channel.rails.as_ref()).is_some_and(|(it, rails)| !rails.is_bound(it))
        {
            return Err(Busy::Link);
        }
        let transfer = self.transfers.get_mut(&number).expect("the transfer is under way");
        let Sink::Receive(op) = transfer.sink else {
            unreachable!("only matched transfers are read")
        };
        let copied = env.bytes_copied();
        let is_busy = std::mem::replace(&mut budget.copied_at_read, copied) != copied;
        let layout = env.ops.layout(op);
        let outcome =
            scattered(layout, &window.cursor, env.settings.in_place_size).is_none().then(|| {
                env.device.read(
                    link,
                    layout.lend(&window.cursor),
                    window.remote,
                    number.into(),
                    is_busy,
                )
            });
        match outcome {
            Some(Ok(len)) => {
                in_flight.push_back((number, window.position));
                layout.skip(&mut window.cursor, len);
                window.position += len;
                window.remote.address += len as u64;
                window.remote.len -= len;
                if window.remote.len == 0 {
                    waiting.pop_front();
                    transfer.waiting -= 1;
                }
                transfer.reads += 1;
                channel
                    .rails
                    .iter_mut()
                    .for_each(|rails| rails.on_posted(env, link, Work::Read, len));
                self.is_charged = env.device.capabilities(link).limits.is_some();
                budget.reads += usize::from(self.is_charged);
            }
            Some(Err(busy)) if busy == Busy::Link || budget.reads > 0 => return Err(busy),
            unread => {
                let from = window.position;
                transfer.ask_again(from, unread.is_some());
                for Queue { waiting, .. } in &mut self.queues {
                    let before = waiting.len();
                    waiting.retain(|(its, window)| *its != number || window.position < from);
                    transfer.waiting -= before - waiting.len();
                }
                if unread.is_some() {
                    env.note_fallback();
                }
                self.advance(env, matcher, channel, number);
            }
        }
        Ok(())
    }

    pub fn on_read<D: Device>(
        &mut self,
        env: &mut Env<D>,
        matcher: &mut Matcher,
        budget: &mut Budget,
        channel: &mut Channel,
        (link, token): (LinkId, u64),
    ) {
        budget.reads -= usize::from(self.is_charged);
        let queue = self.queues.iter_mut().find(|queue| queue.link == link);
        queue.expect("the link has reads").in_flight.pop_front();
        self.transfers.get_mut(&(token as u32)).expect("the transfer is under way").reads -= 1;
        self.advance(env, matcher, channel, token as u32);
    }

    /// The link is closed, and the sender's windows are void. Returns whether reads were in flight.
    ///
    /// The bytes of those are asked for packed. Frames are repeated from where they failed and a read is
    /// not, so a transfer gets on even if each link fails before any read has ended.
    pub fn on_link_lost<D: Device>(
        &mut self,
        env: &mut Env<D>,
        matcher: &mut Matcher,
        budget: &mut Budget,
        channel: &mut Channel,
    ) -> bool {
        let had_reads = self.queues.iter().any(|queue| !queue.in_flight.is_empty());
        for Queue { waiting, in_flight, .. } in self.queues.drain(..) {
            budget.reads -= in_flight.len() * usize::from(self.is_charged);
            let unread = waiting.into_iter().map(|(number, it)| ((number, it.position), false));
            for ((number, from), is_packed) in
                in_flight.into_iter().map(|it| (it, true)).chain(unread)
            {
                let transfer = self.transfers.get_mut(&number).expect("the transfer is under way");
                transfer.ask_again(from, is_packed);
                (transfer.reads, transfer.waiting) = (0, 0);
            }
        }
        let mut numbers: Vec<_> = self.transfers.keys().copied().collect();
        numbers.sort_unstable();
        for number in numbers {
            let transfer = self.transfers.get_mut(&number).expect("it was just listed");
            // These stay, to show where the packed bytes belong.
            if let Some(window) = transfer.windows.front() {
                transfer.ask_again(window.position, false);
            }
            self.advance(env, matcher, channel, number);
        }
        had_reads
    }
}

/// Closing.
impl Recvs {
    pub fn len(&self) -> usize {
        self.transfers.len()
    }

    pub fn contains(&self, number: u32) -> bool {
        self.transfers.contains_key(&number)
    }

    pub fn is_late(&self, number: u32) -> bool {
        self.late == Some(number)
    }

    /// Lets the newest transfer go on without a receive, if its sender needs no answer.
    pub fn spare_newest(&mut self) {
        let needs_nothing = |transfer: &Transfer| !transfer.answer;
        self.late =
            self.transfers.get(&self.newest).is_some_and(needs_nothing).then_some(self.newest);
    }

    /// Whether a receive has the transfer that began last.
    pub fn is_newest_matched(&self) -> bool {
        self.transfers.get(&self.newest).is_some_and(|it| matches!(it.sink, Sink::Receive(_)))
    }

    pub fn is_drained(&self) -> bool {
        self.transfers.len() == usize::from(self.late.is_some())
    }

    /// Fails the transfers that have no receive, except a late one if it `spares` that.
    pub fn decline_unmatched<D: Device>(
        &mut self,
        env: &mut Env<D>,
        matcher: &mut Matcher,
        channel: &mut Channel,
        spares: bool,
        error: &Error,
    ) {
        let spared = self.late.filter(|_| spares);
        let is_declined = |&number: &u32, it: &mut Transfer| {
            matches!(it.sink, Sink::Unexpected(_)) && Some(number) != spared
        };
        let mut unmatched: Vec<_> = self.transfers.extract_if(is_declined).collect();
        unmatched.sort_unstable_by_key(|&(number, _)| number);
        for (number, transfer) in unmatched {
            // Otherwise two endpoints that close at once would wait for each other's receives.
            if transfer.is_offered {
                channel.send_control(Record::RdAck { transfer: number, declined: true });
            }
            self.late.take_if(|late| *late == number);
            matcher.fail(env, transfer.sink, error);
        }
    }

    /// The link is closed.
    pub fn fail<D: Device>(
        &mut self,
        env: &mut Env<D>,
        matcher: &mut Matcher,
        budget: &mut Budget,
        error: &Error,
    ) {
        for (_, transfer) in self.transfers.drain() {
            budget.reads -= transfer.reads * usize::from(self.is_charged);
            matcher.fail(env, transfer.sink, error);
        }
    }

    pub fn trim(&mut self) {
        shrink!(self.transfers);
        self.queues.iter_mut().for_each(|queue| shrink!(queue.waiting));
    }

    /// The first window of the transfer that began last.
    #[cfg(feature = "__testing")]
    pub fn newest_window(&self) -> Option<Remote> {
        Some(self.transfers.get(&self.newest)?.windows.front()?.remote)
    }
}
