//! Sends and one-sided operations, from their calls to their peer's connection.

use super::Core;
use super::eager::{Mode, Payload, SHAREABLE, Send};
use super::rma::{Access, Action};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::key::{Listing, RemoteKey, Target};
use crate::memory::SharedMemory;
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

pub(super) fn short_limit(settings: &Settings) -> usize {
    eager_limit(settings, settings.protocol).min(SHAREABLE)
}

impl<D: Device> Core<D> {
    /// Whether [`Core::try_eager`] may have such a message.
    #[inline(always)]
    pub fn is_short(&self, envelope: &Envelope, len: usize) -> bool {
        let limit = match envelope.protocol {
            None => self.short_limit,
            Some(protocol) => eager_limit(self.settings(), protocol).min(SHAREABLE),
        };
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

    /// The general way.
    #[inline(never)]
    pub fn send(&mut self, op: OpId, to: Peer, envelope: &Envelope, may_hold: bool) {
        let (env, label) = (&mut self.cx.env, envelope.label);
        let limit = eager_limit(&env.settings, envelope.protocol.unwrap_or(env.settings.protocol));
        let mode = match envelope.level {
            _ if env.ops.layout(op).len() > limit => Mode::ZeroCopy,
            Level::Matched => Mode::Synchronous,
            Level::Delivered => Mode::Delivered,
            Level::Sent => Mode::Eager,
        };
        if let Some(vc) = self.vcs.get_mut(to).filter(|vc| vc.is_open()) {
            return vc.send(&mut self.cx, Send { op, label, mode }, may_hold);
        }
        match self.connections.check(to) {
            Ok(()) if to == env.this => {
                self.cx.matcher.send_local(env, op, label, envelope.level != Level::Matched)
            }
            Ok(()) => self.await_connection(to, Waiting::Send(Send { op, label, mode })),
            Err(error) => env.ops.fail(op, error),
        }
    }

    fn await_connection(&mut self, peer: Peer, operation: Waiting) {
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

    pub fn access(&mut self, op: OpId, peer: Peer, action: Action, target: Target<'_>) {
        let checked = Access::check(action, target, self.ops().layout(op).len());
        if let Err(error) = checked.and_then(|()| self.connections.known_address(peer).map(drop)) {
            self.refuse_access(peer, action, target);
            return self.cx.env.ops.fail(op, error);
        }
        let cx = &mut self.cx;
        let access = cx.rma.begin(op, peer, action, target);
        if let Some(vc) = self.vcs.get_mut(peer).filter(|vc| vc.is_open()) {
            vc.enqueue_access(access);
            vc.flush(cx);
        } else if let Err(error) = self.connections.check(peer) {
            cx.rma.fail(&mut cx.env, access, &error);
        } else if action == Action::Flush && self.connections.waiting(peer).is_empty() {
            access.finish(&mut cx.env);
        } else if peer != cx.env.this {
            if target.options.promised {
                self.connections.expect_injection(peer);
            }
            self.await_connection(peer, Waiting::Access(access.into()));
        } else if let Some(notice) = cx.rma.access_own(&mut cx.env, &cx.regions, access) {
            cx.env.counters.messages_sent += 1;
            if !cx.matcher.deliver(&mut cx.env, peer, notice, &[]) {
                cx.matcher.keep(&mut cx.env, peer, notice, &[]);
            }
        }
    }

    /// A one-sided operation has failed in its call.
    pub fn refuse_access(&mut self, peer: Peer, action: Action, target: Target<'_>) {
        if action == Action::Put && self.connections.known_address(peer).is_ok() {
            self.cx.rma.on_refused_put(peer, target.options.vouches);
        }
    }

    /// Opens `memory` to every peer.
    pub fn expose_region(&mut self, memory: SharedMemory) -> Result<RemoteKey> {
        self.cx.regions.expose(&mut self.cx.env.device, memory)
    }

    pub fn publish_region(&mut self, key: &RemoteKey, listing: Listing) -> Result<()> {
        self.cx.regions.publish(key, listing)
    }

    pub fn revoke_region(&mut self, key: &RemoteKey) {
        self.cx.regions.revoke(&mut self.cx.env.device, key);
    }
}
