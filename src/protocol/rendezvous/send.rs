//! The sender's side of one connection's transfers.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::budget::{Budget, Exposed, FALLBACK_SIZE, WINDOWS_PER_OFFER};
use crate::device::{Busy, Device, ExposureId, LinkId, PACKET, Remote};
use crate::error::Error;
use crate::memory::Cursor;
use crate::operations::OpId;
use crate::protocol::eager::{Channel, Mode, Send};
use crate::protocol::env::Env;
use crate::protocol::rails::Work;
use crate::protocol::wire::{Record, Stripe, Violation, Writer};
use crate::status::Label;

struct Transfer {
    op: OpId,
    label: Label,
    stage: Stage,
    /// Whether the offer ends with [`Record::Offered`] and waits for an answer.
    answer: bool,
    /// Whether that may come before a receive has matched.
    on_arrival: bool,
    /// The next byte to offer, and where this offer ends.
    cursor: Cursor,
    end: usize,
    /// Bytes before this position are packed, however large their blocks.
    pack_until: usize,
    /// Whether a receive has asked for this offer. If not, how many more bytes it may pack.
    requested: bool,
    allowance: usize,
    /// This offer's exposures with their lengths, and those of them that count against the device's limits.
    exposures: SmallVec<[(LinkId, ExposureId, usize); 1]>,
    charged: Exposed,
    /// Exposures of earlier offers that are being revoked.
    revoking: usize,
    /// Whether the receiver is asked to decline it, and has yet to answer.
    is_cancelling: bool,
}

enum Stage {
    Streaming,
    Offered,
    Acknowledged,
    Declined(Box<Error>),
}

#[derive(Default)]
pub(in crate::protocol) struct Sends {
    transfers: FxHashMap<u32, Transfer>,
    next_number: u32,
    /// The transfer whose first offer is half sent. Later messages wait for it.
    announcing: Option<u32>,
    /// Transfers with pieces that the peer has asked for.
    requested: VecDeque<u32>,
    /// This connection's part of [`Budget::returning`].
    returning: usize,
    /// How many transfers are being cancelled.
    cancelling: usize,
}

impl Sends {
    pub fn len(&self) -> usize {
        self.transfers.len()
    }

    pub fn is_announcing(&self) -> bool {
        self.announcing.is_some()
    }

    pub fn has_requests(&self) -> bool {
        !self.requested.is_empty()
    }

    pub fn ops(&self) -> impl Iterator<Item = OpId> {
        self.transfers.values().map(|transfer| transfer.op)
    }

    pub fn is_cancelling(&self) -> bool {
        self.cancelling > 0
    }

    /// Asks the receiver to decline a transfer. Returns false if `op` is none, or is known to be matched.
    pub fn cancel(&mut self, channel: &mut Channel, op: OpId) -> bool {
        let found = self.transfers.iter_mut().find(|(_, it)| it.op == op && !it.requested);
        let Some((&number, transfer)) = found else { return false };
        match transfer.stage {
            _ if transfer.is_cancelling => return true,
            // The offer ends here, and the request follows it.
            Stage::Streaming => {
                (transfer.end, transfer.answer) = (transfer.cursor.position(), true)
            }
            Stage::Offered => channel.send_control(Record::Cancel { transfer: number }),
            Stage::Acknowledged | Stage::Declined(_) => return false,
        }
        (transfer.is_cancelling, self.cancelling) = (true, self.cancelling + 1);
        true
    }

    /// Writes the message's first record into the open frame.
    pub fn start<D: Device>(
        &mut self,
        env: &mut Env<D>,
        channel: &Channel,
        send: Send,
        used: &mut usize,
    ) {
        let (Send { op, label, mode }, len) = (send, env.ops.layout(send.op).len());
        // A transfer that is never matched can outlast the counter's whole cycle.
        while self.transfers.contains_key(&self.next_number) {
            self.next_number = self.next_number.wrapping_add(1);
        }
        let number = self.next_number;
        (self.next_number, self.announcing) = (number.wrapping_add(1), Some(number));
        let (packs, answer) =
            (mode != Mode::ZeroCopy, mode != Mode::Eager || channel.is_peer_full());
        env.counters.delivery_requests += u64::from(mode == Mode::Delivered);
        let transfer = Transfer {
            op,
            label,
            stage: Stage::Streaming,
            answer,
            on_arrival: mode == Mode::Delivered,
            cursor: Cursor::default(),
            end: len,
            pack_until: if packs { len } else { 0 },
            requested: false,
            allowance: if packs { len } else { env.settings.eager_limit.max(PACKET) },
            exposures: SmallVec::new(),
            charged: Exposed::default(),
            revoking: 0,
            is_cancelling: false,
        };
        self.transfers.insert(number, transfer);
        let start = Record::Start { label, transfer: number, len: len as u64, answer };
        Writer { frame: env.device.frame(), used }.write(start);
    }

    /// Goes on with the first offer that is half sent, and says whether none is left.
    pub fn announce<D: Device>(
        &mut self,
        env: &mut Env<D>,
        budget: &mut Budget,
        channel: &mut Channel,
        used: &mut usize,
    ) -> bool {
        if self.announcing.is_some_and(|number| self.stream(env, budget, channel, number, used)) {
            self.announcing = None;
        }
        self.announcing.is_none()
    }

    pub fn pack_requested<D: Device>(
        &mut self,
        env: &mut Env<D>,
        budget: &mut Budget,
        channel: &mut Channel,
        used: &mut usize,
    ) {
        while let Some(&number) = self.requested.front()
            && self.stream(env, budget, channel, number, used)
        {
            self.requested.pop_front();
        }
    }

    /// Adds what it can of the current offer to the open frame, and says whether that was all.
    fn stream<D: Device>(
        &mut self,
        env: &mut Env<D>,
        budget: &mut Budget,
        channel: &mut Channel,
        number: u32,
        used: &mut usize,
    ) -> bool {
        let transfer = self.transfers.get_mut(&number).expect("the transfer is under way");
        loop {
            let position = transfer.cursor.position();
            if position == transfer.end && !transfer.answer {
                transfer.stage = Stage::Acknowledged;
                self.finish(env, number);
                return true;
            }
            if *used + Record::MAX_FIXED > channel.frame_size() {
                return false;
            }
            if position == transfer.end {
                transfer.stage = Stage::Offered;
                Writer { frame: env.device.frame(), used }
                    .write(Record::Offered { transfer: number, on_arrival: transfer.on_arrival });
                if transfer.is_cancelling {
                    Writer { frame: env.device.frame(), used }
                        .write(Record::Cancel { transfer: number });
                }
                return true;
            }

            let (layout, room) =
                (env.ops.layout(transfer.op), channel.frame_size() - *used - Record::DATA_OVERHEAD);
            let in_place_size = env.settings.in_place_size.min(layout.len());
            let to_pack = match transfer.pack_until.saturating_sub(position) {
                0 => layout.short_blocks(&transfer.cursor, in_place_size, room).0,
                forced => forced,
            };
            if to_pack == 0 {
                match transfer.expose(env, budget, channel) {
                    Ok((remote, stripe)) => {
                        self.returning += usize::from(transfer.requested);
                        budget.returning += usize::from(transfer.requested);
                        let window =
                            Record::Window { transfer: number, remote, is_void: false, stripe };
                        Writer { frame: env.device.frame(), used }.write(window);
                    }
                    Err(Busy::Link) => return false,
                    // An announcement never waits, and an offer with windows frees them by ending.
                    Err(Busy::Shared) if !transfer.requested || !transfer.exposures.is_empty() => {
                        transfer.end = position
                    }
                    Err(Busy::Shared) if self.returning > 0 => return false,
                    Err(Busy::Shared) => {
                        let block = env.ops.layout(transfer.op).block_at(&transfer.cursor);
                        transfer.pack_until = transfer.end.min(position + block.min(FALLBACK_SIZE));
                        env.note_fallback();
                    }
                }
            } else if !transfer.requested && (transfer.allowance == 0 || channel.is_peer_full()) {
                (transfer.end, transfer.answer) = (position, true);
            } else {
                let len = to_pack.min(room).min(transfer.end - position).min(transfer.allowance);
                let (writer, data) = (
                    Writer { frame: env.device.frame(), used },
                    Record::Data { transfer: number, payload: &[] },
                );
                layout.gather(&mut transfer.cursor, writer.write_with_room(data, len));
                transfer.allowance -= len;
                env.counters.bytes_copied += len as u64;
            }
        }
    }

    /// Takes the receiver's answer to an offer, and starts to revoke what that exposed.
    fn close_offer<D: Device>(
        &mut self,
        env: &mut Env<D>,
        budget: &mut Budget,
        channel: &mut Channel,
        number: u32,
    ) -> Result<&mut Transfer, Violation> {
        let transfer =
            self.transfers.get_mut(&number).filter(|it| matches!(it.stage, Stage::Offered));
        let transfer = transfer.ok_or("an answer to nothing that was offered")?;
        budget.refund(&mut transfer.charged, transfer.requested);
        self.cancelling -= usize::from(std::mem::take(&mut transfer.is_cancelling));
        transfer.revoking += transfer.exposures.len();
        if !transfer.requested {
            self.returning += transfer.exposures.len();
            budget.returning += transfer.exposures.len();
        }
        for (link, exposure, len) in transfer.exposures.drain(..) {
            channel.rails.iter_mut().for_each(|rails| rails.on_moved(env, link, Work::Window, len));
            env.device.revoke(link, exposure, number.into());
        }
        Ok(transfer)
    }

    pub fn on_request<D: Device>(
        &mut self,
        env: &mut Env<D>,
        budget: &mut Budget,
        channel: &mut Channel,
        number: u32,
        (from, to, copy): (usize, usize, bool),
    ) -> Result<(), Violation> {
        let transfer = self.close_offer(env, budget, channel, number)?;
        let layout = env.ops.layout(transfer.op);
        if from >= to || to > layout.len() {
            return Err("a request for bytes outside the message");
        }
        if from != transfer.cursor.position() {
            transfer.cursor = layout.cursor_at(from);
        }
        if copy {
            transfer.pack_until = transfer.pack_until.max(to);
        }
        (transfer.stage, transfer.end) = (Stage::Streaming, to);
        (transfer.requested, transfer.allowance) = (true, usize::MAX);
        self.requested.push_back(number);
        Ok(())
    }

    /// A send that is `declined` fails with that error.
    pub fn on_acknowledgement<D: Device>(
        &mut self,
        env: &mut Env<D>,
        budget: &mut Budget,
        channel: &mut Channel,
        number: u32,
        declined: Option<Error>,
    ) -> Result<(), Violation> {
        let is_cancelled = || self.transfers.get(&number).is_some_and(|it| it.is_cancelling);
        let declined = declined.map(|error| if is_cancelled() { Error::Cancelled } else { error });
        let stage = declined.map_or(Stage::Acknowledged, |error| Stage::Declined(error.into()));
        self.close_offer(env, budget, channel, number)?.stage = stage;
        self.finish(env, number);
        Ok(())
    }

    pub fn on_revoked<D: Device>(&mut self, env: &mut Env<D>, budget: &mut Budget, token: u64) {
        let number = token as u32;
        self.transfers.get_mut(&number).expect("the transfer is under way").revoking -= 1;
        self.returning -= 1;
        budget.returning -= 1;
        self.finish(env, number);
    }

    /// Ends the send if it is answered and nothing of it is exposed.
    fn finish<D: Device>(&mut self, env: &mut Env<D>, number: u32) {
        let Transfer { op, label, ref stage, revoking: 0, .. } = self.transfers[&number] else {
            return;
        };
        match stage {
            Stage::Acknowledged => env.finish_send(op, label),
            Stage::Declined(error) => env.ops.fail(op, Error::clone(error)),
            Stage::Streaming | Stage::Offered => return,
        }
        self.transfers.remove(&number);
    }

    /// Sends no more. The transfers end with the link, which revokes their windows.
    pub fn stop(&mut self) {
        self.announcing = None;
        self.requested.clear();
    }

    /// The link is closed, which has revoked every exposure. The receiver will ask for those bytes again.
    pub fn on_link_lost<D: Device>(&mut self, env: &mut Env<D>, budget: &mut Budget) {
        budget.returning -= std::mem::take(&mut self.returning);
        let mut numbers: Vec<_> = self.transfers.keys().copied().collect();
        numbers.sort_unstable();
        for number in numbers {
            let transfer = self.transfers.get_mut(&number).expect("it was just listed");
            budget.refund(&mut transfer.charged, transfer.requested);
            // Nothing behind a void window would be read.
            if !std::mem::take(&mut transfer.exposures).is_empty() {
                transfer.end = transfer.cursor.position();
            }
            transfer.revoking = 0;
            self.finish(env, number);
        }
    }

    /// Call this after [`Sends::on_link_lost`], which ends those that were answered.
    pub fn fail<D: Device>(&mut self, env: &mut Env<D>, error: &Error) {
        let mut transfers: Vec<_> = self.transfers.drain().collect();
        transfers.sort_unstable_by_key(|&(number, _)| number);
        transfers.into_iter().for_each(|(_, transfer)| env.ops.fail(transfer.op, error.clone()));
    }

    pub fn trim(&mut self) {
        shrink!(self.transfers, self.requested);
    }
}

impl Transfer {
    /// Exposes the next block, or a first part of it.
    fn expose<D: Device>(
        &mut self,
        env: &mut Env<D>,
        budget: &mut Budget,
        channel: &mut Channel,
    ) -> Result<(Remote, Option<Stripe>), Busy> {
        let (Env { device, ops, settings, .. }, main) = (env, channel.link());
        let (layout, limits) = (ops.layout(self.op), device.capabilities(main).limits);
        let wanted = layout.block_at(&self.cursor).min(self.end - self.cursor.position());
        let allowed = match limits {
            _ if self.exposures.len() == WINDOWS_PER_OFFER => None,
            Some(limits) => budget.allowance(limits, wanted, self.requested),
            None => Some(wanted),
        };
        let allowed = allowed.ok_or(Busy::Shared)?;
        let loan = layout.lend(&self.cursor).first(allowed.min(wanted));
        let is_striped = layout.len() >= settings.stripe_size / 2;
        let (link, (exposure, remote)) = match channel.rails.as_deref_mut().filter(|_| is_striped) {
            None => (main, device.expose(main, loan)?),
            Some(rails) => {
                let left = (self.end - self.cursor.position()).min(allowed);
                rails.spread((Work::Window, left, settings.stripe_size), true, |it, share| {
                    // An announcement never waits for a side link.
                    let exposed = device.expose(it.link, loan.clone().first(share));
                    exposed.map_err(|busy| if it.link == main { busy } else { Busy::Shared })
                })?
            }
        };
        let stripe = channel.rails.as_deref_mut().and_then(|rails| {
            rails.on_exposed(link, remote.len);
            (link != main).then(|| rails.stripe(device, link))
        });
        layout.skip(&mut self.cursor, remote.len);
        self.exposures.push((link, exposure, remote.len));
        if limits.is_some() {
            budget.charge(&mut self.charged, remote.len, self.requested);
        }
        Ok((remote, stripe))
    }
}
