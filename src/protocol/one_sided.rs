//! One-sided operations, from their calls to their peer's connection, and opening memory to them.

use super::rma::{Access, Action, LONGEST_VISIT};
use super::{Core, Waiting};
use crate::device::{Device, Share};
use crate::error::{AccessError, Result};
use crate::key::{Listing, Place, RemoteKey, Target};
use crate::memory::{Cursor, SharedMemory, View};
use crate::operations::{OpId, Operations};
use crate::peer::Peer;
use crate::status::{Label, Status};

impl<D: Device> Core<D> {
    /// The short way: has `work` do a plain access of `len` bytes at an offset of a region that this
    /// process can map. `None` leaves it to the general way, which finds any error again.
    #[inline(always)]
    pub fn try_access<T: Default>(
        &mut self,
        peer: Peer,
        (action, target): (Action, &Target<'_>),
        len: usize,
        work: impl FnOnce(&View, usize, &Operations) -> Result<T, AccessError>,
    ) -> Option<T> {
        let Target {
            place: Place::Key(key, offset), pages: None, notify: None, payload: [], ..
        } = *target
        else {
            return None;
        };
        (key.door.is_some() && len <= LONGEST_VISIT && key.is_for(self.address().name()))
            .then_some(())?;
        let (link, env) = (self.vcs.get(peer)?.link_for(key)?, &mut self.cx.env);
        let visit = env.device.visit(
            link,
            key,
            action.visit(),
            #[inline(always)]
            |region| work(region, offset, &env.ops),
        );
        let value = visit?.ok()?;
        env.counters.shm_accesses += 1;
        env.counters.puts += u64::from(action == Action::Put);
        env.counters.gets += u64::from(action == Action::Get);
        env.counters.bytes_copied += len as u64;
        Some(if target.options.without_fetch { T::default() } else { value })
    }

    #[inline]
    pub fn access(&mut self, op: OpId, peer: Peer, action: Action, target: Target<'_>) {
        let len = self.ops().layout(op).len();
        let done =
            self.try_access(peer, (action, &target), len, |region, offset, ops| match action {
                Action::Atomic(atomic) => region.atomic(offset, atomic),
                _ => region
                    .exchange((offset, len), ops.layout(op), &mut Cursor::default())
                    .map(|()| 0),
            });
        let Some(value) = done else { return self.queue_access(op, peer, action, target) };
        let data = matches!(action, Action::Atomic(_)).then_some(value);
        self.cx.env.ops.succeed(op, Status::new(peer, Label { data, ..Label::default() }, len));
    }

    /// The general way.
    #[inline(never)]
    fn queue_access(&mut self, op: OpId, peer: Peer, action: Action, target: Target<'_>) {
        let checked =
            Access::check(action, target, self.ops().layout(op).len(), self.address().name());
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
        } else if let Some((notice, bytes)) = cx.rma.access_own(&mut cx.env, &cx.regions, access) {
            cx.env.counters.messages_sent += 1;
            if !cx.matcher.deliver(&mut cx.env, peer, notice, &bytes) {
                cx.matcher.keep(&mut cx.env, peer, notice, &bytes);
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
        let share = self.cx.env.device.share(&memory, false)?;
        Ok(self.cx.regions.expose(memory, share, None))
    }

    /// Opens `memory` to this endpoint alone, so that parts of it can be granted.
    pub fn reserve_region(&mut self, memory: SharedMemory) -> RemoteKey {
        self.cx.regions.expose(memory, Share::default(), Some(self.address().name()))
    }

    /// Whether `peer` may come to a region through an adapter.
    pub fn may_be_remote(&self, peer: Peer) -> bool {
        let link = self.vcs.get(peer).and_then(|vc| vc.link());
        peer != self.this() && link.is_none_or(|link| self.device().capabilities(link).one_sided)
    }

    /// Opens `memory`, which lies in the region that has the key `whole`, to `peer`.
    pub fn grant(
        &mut self,
        whole: &RemoteKey,
        peer: Peer,
        memory: SharedMemory,
    ) -> Result<RemoteKey> {
        let name = self.connections.known_address(peer)?.name();
        let (is_remote, device) = (self.may_be_remote(peer), &mut self.cx.env.device);
        self.cx.regions.grant(whole, memory, name, |memory| {
            Ok(if is_remote { device.share(memory, true)? } else { Share::default() })
        })
    }

    pub fn publish_region(&mut self, key: &RemoteKey, listing: Listing) -> Result<()> {
        self.cx.regions.publish(key, listing)
    }

    /// Closes the region or the grant that has this key.
    pub fn revoke_region(&mut self, key: &RemoteKey) {
        self.cx.regions.revoke(&mut self.cx.env.device, key.region);
    }
}
