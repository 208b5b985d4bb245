//! Sends, from their calls to their peer's connection.

use super::Core;
use super::eager::{Mode, Payload, SHAREABLE, Send};
use super::rma::Access;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::message::{Envelope, Level};
use crate::operations::{Copied, OpId};
use crate::peer::Peer;
use crate::settings::{Protocol, Settings};
use crate::status::Label;

/// An operation whose peer is not connected yet.
pub(super) enum Waiting {
    Send(Send),
    Access(Box<Access>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Injection {
    Sent,
    /// Nothing was sent, and polling will cure that.
    Busy,
    /// Nothing was sent, and only an ordinary send can wait for what it lacks.
    NeedsCopy,
}

/// The longest message that is sent eagerly.
#[inline]
fn eager_limit(settings: &Settings, protocol: Protocol) -> usize {
    match protocol {
        Protocol::Auto => settings.eager_limit,
        Protocol::ZeroCopy => 0,
        Protocol::Eager => usize::MAX,
    }
}

#[inline]
pub(super) fn short_limit(settings: &Settings, protocol: Protocol) -> usize {
    eager_limit(settings, protocol).min(SHAREABLE)
}

impl<D: Device> Core<D> {
    /// Whether [`Core::try_eager`] may have such a message.
    #[inline(always)]
    pub fn is_short(&self, envelope: &Envelope, len: usize) -> bool {
        let limit =
            envelope.protocol.map_or(self.short_limit, |it| short_limit(self.settings(), it));
        len <= limit && !envelope.is_acknowledged()
    }

    /// The short way: copies a message into a frame, or does nothing. If it `may_hold`, the frame
    /// may wait for the next poll, so that others share it.
    #[inline(always)]
    pub fn try_eager(
        &mut self,
        to: Peer,
        label: Label,
        payload: impl Payload,
        may_hold: bool,
    ) -> Option<Copied<'_>> {
        self.vcs.get_mut(to)?.try_eager(&mut self.cx, label, payload, may_hold)
    }

    /// Clears the short way for a message that may wait to share a frame, if a batch is all it lacks.
    pub fn open_batch(&mut self, to: Peer) {
        if let Some(vc) = self.vcs.get_mut(to).filter(|vc| vc.is_open()) {
            vc.open_batch(&mut self.cx);
        }
    }

    /// The general way.
    #[inline(never)]
    pub fn send(&mut self, op: OpId, to: Peer, envelope: &Envelope, may_hold: bool) {
        let (env, label) = (&mut self.cx.env, envelope.label);
        let (protocol, len) =
            (envelope.protocol.unwrap_or(env.settings.protocol), env.ops.layout(op).len());
        let is_cheaper_copied = || {
            let vc = self.vcs.get(to).filter(|_| protocol == Protocol::Auto);
            vc.and_then(|vc| vc.link()).is_some_and(|it| len <= env.device.least_eager_limit(it))
        };
        let mode = match envelope.level {
            _ if len > eager_limit(&env.settings, protocol) && !is_cheaper_copied() => {
                Mode::ZeroCopy
            }
            Level::Matched => Mode::Synchronous,
            Level::Delivered => Mode::Delivered,
            Level::Sent => Mode::Eager,
        };
        if let Some(vc) = self.vcs.get_mut(to).filter(|vc| vc.is_open()) {
            return vc.send(&mut self.cx, Send { op, label, mode }, may_hold);
        }
        env.ops.set_destination(op, to);
        match self.connections.check(to) {
            Ok(()) if to == env.this => {
                self.cx.matcher.send_local(env, op, label, envelope.level != Level::Matched)
            }
            Ok(()) => self.await_connection(to, Waiting::Send(Send { op, label, mode })),
            Err(error) => env.ops.fail(op, error),
        }
    }

    /// Returns false if `op` is no send, or it is too late.
    pub fn cancel_send(&mut self, op: OpId) -> bool {
        let Some(to) = self.ops().destination(op) else { return false };
        let is_its = |waiting: &Waiting| matches!(waiting, Waiting::Send(send) if send.op == op);
        let is_withdrawn = match self.vcs.get_mut(to).is_some_and(|vc| vc.cancel(&mut self.cx, op))
        {
            true => return true,
            false if to == self.this() => self.cx.matcher.withdraw_local(op),
            false => self.connections.stop_waiting(to, is_its),
        };
        if is_withdrawn {
            self.cx.env.ops.fail(op, Error::Cancelled);
        }
        is_withdrawn
    }

    pub(super) fn await_connection(&mut self, peer: Peer, operation: Waiting) {
        self.connections.wait(&mut self.cx.env, peer, operation);
        self.apply_changes();
    }

    /// For an injected message that [`Core::try_eager`] has refused.
    pub fn inject(&mut self, to: Peer, label: Label, data: &[u8]) -> Result<Injection> {
        if let Some(vc) = self.vcs.get_mut(to).filter(|vc| vc.is_open()) {
            return Ok(match vc.inject(&mut self.cx, label, data) {
                true => Injection::Sent,
                false if vc.admits_copy(&self.cx) => Injection::NeedsCopy,
                false => Injection::Busy,
            });
        }
        if self.cx.env.is_closed {
            return Err(Error::Closed);
        }
        self.connections.check(to)?;
        // The first send starts the connection.
        if !self.connections.waiting(to).is_empty() {
            return Ok(Injection::Busy);
        }
        self.connections.expect_injection(to);
        Ok(Injection::NeedsCopy)
    }
}
