//! What an adapter's events mean for this endpoint's links.
//!
//! | Event | Effect |
//! |---|---|
//! | A port goes down, or comes up | Its links hold their new work, or go on |
//! | A queue pair fails | Its link is lost |
//! | The adapter fails or is removed, or a completion queue overruns or cannot be polled | Its links are lost, and it gets no new one |
//! | An address changes | The host's addresses are listed again. Links live for as long as they work |

use std::net::SocketAddr;

use super::cm::Id;
use super::events::{self, Notice};
use super::{Verbs, host, words};
use crate::device::adapter::{CmEvent, CqId, NicId};
use crate::device::{LinkId, Loss};
use crate::error::DeviceError;

pub(super) const REMOVED: &str = "was removed";
const FATAL: &str = "reported a fatal error";
const OVERRUN: &str = "overran a completion queue";
const PORT_DOWN: &str = "this host's RDMA port is down, as `rdma link` shows";
const ADDRESS_GONE: &str = "this host no longer has the connection's IP address";

#[derive(Default)]
pub(super) struct Health {
    /// Why the adapter is out of use.
    pub failure: Option<DeviceError>,
    ports_down: Vec<u8>,
    /// Some drivers report their removal only to the ids that are bound to them, and a listener on
    /// all addresses is not.
    sentinel: Option<Id>,
}

impl Verbs {
    /// Call this once the listener has its port, which a sentinel could otherwise take.
    pub(super) fn post_sentinels(&mut self) {
        for address in &self.addresses {
            let sentinel = &mut self.nics[address.nic].health.sentinel;
            if sentinel.is_none() {
                *sentinel = Id::new(&self.channel).ok().and_then(|mut id| {
                    id.bind(SocketAddr::new(address.ip, 0)).is_ok().then_some(id)
                });
            }
        }
    }

    /// Turns the adapters' events into `pending`.
    pub(super) fn read_events(&mut self) {
        for nic in self.nics.iter().filter(|nic| nic.health.failure.is_none()) {
            // SAFETY: the device list keeps the context open, and `Verbs::new` made its descriptor
            // non-blocking.
            unsafe { events::collect(nic.context) };
        }
        self.take_notices();
    }

    /// Call this before making a queue, which may get the number or the address of one that failed.
    pub(super) fn take_notices(&mut self) {
        while let Some((nic, notice)) = self.inbox.take() {
            match notice {
                Notice::Port { number, is_up } => self.on_port(nic, number, is_up),
                Notice::AddressChanged => self.list_addresses_again(nic),
                Notice::QueuePairFailed { number, reason } => {
                    let failed = self.links.iter().find(|(_, link)| {
                        link.id.nic(&self.nics) == Some(nic) && link.id.number() == Some(number)
                    });
                    self.pending.extend(
                        failed.map(|(link, _)| CmEvent::Lost { link, loss: Loss::Work(reason) }),
                    );
                }
                Notice::Overrun(address) => {
                    if self.queues.values().any(|queue| queue.cq.addr().get() == address) {
                        self.retire(nic, OVERRUN);
                    }
                }
                Notice::Fatal => self.retire(nic, FATAL),
                Notice::Removed => self.retire(nic, REMOVED),
            }
        }
    }

    /// A completion may be lost, so nothing on that adapter can be accounted for any more.
    #[cold]
    pub(super) fn on_poll_failure(&mut self, cq: CqId, code: i32) {
        let nic = self.queues[cq].nic;
        if self.nics[nic].health.failure.is_none() {
            self.retire(nic, words::with_code("could not be polled", "code", code.into()));
            // This only wakes the service.
            self.inbox.put(nic, Notice::Fatal);
        }
    }

    fn on_port(&mut self, nic: NicId, port: u8, is_up: bool) {
        self.list_addresses_again(nic);
        let nic = &mut self.nics[nic];
        let was_up = !nic.health.ports_down.contains(&port);
        if is_up == was_up {
            return;
        }
        nic.health.ports_down.retain(|&down| down != port);
        nic.health.ports_down.extend((!is_up).then_some(port));
        note!(Warn, "port {port} of {} is {}", nic.name, if is_up { "up again" } else { "down" });
        self.ports_changed = true;
    }

    pub(super) fn is_port_down(&self, link: LinkId) -> bool {
        self.links.get(link).is_some_and(|link| {
            let port = link.id.fields().port_num;
            link.id
                .nic(&self.nics)
                .is_some_and(|nic| self.nics[nic].health.ports_down.contains(&port))
        })
    }

    /// An adapter that is left with no address keeps its old ones, since they often come back.
    pub(super) fn list_addresses_again(&mut self, nic: NicId) {
        let mut found = host::addresses(&self.channel, &self.nics).unwrap_or_default();
        found.retain(|address| address.nic == nic);
        if found.is_empty() {
            self.addresses
                .iter_mut()
                .filter(|it| it.nic == nic)
                .for_each(|it| it.is_active = false);
        } else {
            self.addresses.retain(|address| address.nic != nic);
            self.addresses.extend(found);
            self.addresses.sort_by_key(|address| address.ip.is_ipv6());
        }
    }

    /// Takes an adapter out of use for good.
    pub(super) fn retire(&mut self, index: NicId, reason: &'static str) {
        let nic = &mut self.nics[index];
        if nic.health.failure.is_some() {
            return;
        }
        let error = DeviceError::Failed { device: nic.name.as_str().into(), reason };
        note!(Warn, "{error}");
        nic.unwatch(&self.epoll);
        (nic.health.failure, nic.health.sentinel) = (Some(error.clone()), None);
        let doomed = self.links.iter().filter(|(_, link)| link.id.nic(&self.nics) == Some(index));
        self.pending.extend(
            doomed.map(|(link, _)| CmEvent::Lost { link, loss: Loss::Local(error.clone()) }),
        );
    }

    pub(super) fn links_on(&self, nic: NicId) -> usize {
        self.links.values().filter(|link| link.id.nic(&self.nics) == Some(nic)).count()
    }

    /// The failure of every adapter, if none is left.
    pub(super) fn total_failure(&self) -> Option<&DeviceError> {
        let mut failures =
            self.addresses.iter().map(|own| self.nics[own.nic].health.failure.as_ref());
        failures.try_fold(None, |first, failure| Some(first.or(Some(failure?)))).flatten()
    }

    /// Failed work says only "flushed" or "retries exceeded", and often before the event is read.
    pub(super) fn diagnose(&mut self, key: LinkId) -> Option<Loss> {
        self.read_events();
        let link = self.links.get(key)?;
        if let Some(error) = &self.nics[link.id.nic(&self.nics)?].health.failure {
            return Some(Loss::Local(error.clone()));
        }
        let reported = self.pending.iter().find_map(|event| match event {
            CmEvent::Lost { link, loss: Loss::Work(reason) } if *link == key => Some(*reason),
            _ => None,
        });
        let is_homeless = || link.id.source().is_some_and(|own| !host::has_address(own.ip()));
        reported
            .or_else(|| self.is_port_down(key).then_some(PORT_DOWN))
            .or_else(|| is_homeless().then_some(ADDRESS_GONE))
            .map(Loss::Work)
    }
}
