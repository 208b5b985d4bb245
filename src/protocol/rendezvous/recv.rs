//! The receiver's side of one connection's transfers.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::budget::{Budget, FALLBACK_SIZE, WINDOWS_PER_OFFER};
use super::reads::{Window, next_request, scattered};
use crate::device::{Busy, Device, Remote};
use crate::error::Error;
use crate::memory::Cursor;
use crate::peer::Peer;
use crate::protocol::eager::Channel;
use crate::protocol::env::Env;
use crate::protocol::matching::{Matched, Matcher, Sink};
use crate::protocol::wire::{Record, Violation};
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
    /// Bytes that come before the receive fill the gaps between these.
    windows: VecDeque<Window>,
    reads: usize,
    /// Set when the rest of this offer will not be read: from where to ask again, and whether
    /// that was for lack of pinned memory.
    resume: Option<(usize, bool)>,
}

#[derive(Default)]
pub(in crate::protocol) struct Recvs {
    transfers: FxHashMap<u32, Transfer>,
    /// The transfer that began last.
    newest: u32,
    /// Transfers with windows to read.
    reading: VecDeque<u32>,
    /// A long eager message that no receive had when closing began. It needs nothing from us, so
    /// the goodbye does not wait for it.
    late: Option<u32>,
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
        number: u32,
        remote: Remote,
    ) -> Result<(), Violation> {
        let transfer = self.streaming(number, remote.len)?;
        let wraps = remote.address.checked_add(remote.len as u64).is_none();
        if !transfer.answer
            || remote.len == 0
            || wraps
            || transfer.windows.len() >= WINDOWS_PER_OFFER
        {
            return Err("an impossible window");
        }
        let mut window = Window { position: transfer.position, cursor: transfer.cursor, remote };
        transfer.position += remote.len;
        let Sink::Receive(op) = transfer.sink else {
            transfer.windows.push_back(window);
            return Ok(());
        };
        let layout = env.ops.layout(op);
        layout.skip(&mut transfer.cursor, remote.len);
        if transfer.resume.is_none() && window.clip(layout.len()) {
            transfer.windows.push_back(window);
            if transfer.windows.len() == 1 {
                self.reading.push_back(number);
            }
        }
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
        transfer.windows.retain_mut(|window| {
            let (before, after) = rest.split_at(window.position - position);
            layout.scatter(&mut transfer.cursor, before);
            window.cursor = transfer.cursor;
            layout.skip(&mut transfer.cursor, window.remote.len);
            (rest, position) = (after, window.position + window.remote.len);
            window.clip(layout.len())
        });
        layout.scatter(&mut transfer.cursor, rest);
        matcher.release(early);
        if transfer.windows.is_empty() {
            self.advance(env, matcher, channel, number);
        } else {
            self.reading.push_back(number);
        }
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
        let is_in_place = transfer.is_offered && transfer.reads == 0 && transfer.windows.is_empty();
        let (Sink::Receive(op), true) = (transfer.sink, is_in_place) else { return };
        let layout = env.ops.layout(op);
        let wanted = transfer.len.min(layout.len());
        let (from, unpinned) = transfer.resume.take().unwrap_or((transfer.position, false));
        if from >= wanted {
            self.transfers.remove(&number);
            channel.send_control(Record::RdAck { transfer: number, declined: false });
            return matcher.finish(env, op);
        }
        if transfer.cursor.position() != from {
            transfer.cursor = layout.cursor_at(from);
        }
        let (len, copy) = match unpinned {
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
        !self.reading.is_empty()
    }

    /// Issues one read, or gives up reading an offer in favour of having it packed.
    pub fn read<D: Device>(
        &mut self,
        env: &mut Env<D>,
        matcher: &mut Matcher,
        budget: &mut Budget,
        channel: &mut Channel,
    ) -> Result<(), Busy> {
        let (&number, link) = (self.reading.front().ok_or(Busy::Link)?, channel.link());
        let transfer = self.transfers.get_mut(&number).expect("the transfer is under way");
        let (Sink::Receive(op), Some(window)) = (transfer.sink, transfer.windows.front_mut())
        else {
            unreachable!("only matched transfers with windows are read")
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
                layout.skip(&mut window.cursor, len);
                window.position += len;
                window.remote.address += len as u64;
                window.remote.len -= len;
                if window.remote.len == 0 {
                    transfer.windows.pop_front();
                }
                transfer.reads += 1;
                budget.reads += 1;
            }
            Some(Err(busy)) if busy == Busy::Link || budget.reads > 0 => return Err(busy),
            unread => {
                transfer.resume = Some((window.position, unread.is_some()));
                transfer.windows.clear();
                // Where exposing takes nothing scarce, no limit is to blame.
                if unread.is_some() && env.device.capabilities(link).limits.is_some() {
                    env.note_fallback();
                }
            }
        }
        if transfer.windows.is_empty() {
            self.reading.pop_front();
            self.advance(env, matcher, channel, number);
        }
        Ok(())
    }

    pub fn on_read<D: Device>(
        &mut self,
        env: &mut Env<D>,
        matcher: &mut Matcher,
        budget: &mut Budget,
        channel: &mut Channel,
        token: u64,
    ) {
        budget.reads -= 1;
        self.transfers.get_mut(&(token as u32)).expect("the transfer is under way").reads -= 1;
        self.advance(env, matcher, channel, token as u32);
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
            budget.reads -= transfer.reads;
            matcher.fail(env, transfer.sink, error);
        }
    }

    pub fn trim(&mut self) {
        shrink!(self.transfers, self.reading);
    }

    /// The first window of the transfer that began last.
    #[cfg(feature = "__testing")]
    pub fn newest_window(&self) -> Option<Remote> {
        Some(self.transfers.get(&self.newest)?.windows.front()?.remote)
    }
}
