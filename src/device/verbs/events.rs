//! An adapter's asynchronous events: reading them, and telling every endpoint that uses it.
//!
//! librdmacm gives a process one context for each adapter, and an event can be read only once. So
//! whichever endpoint reads one puts it in the inbox of each.

use std::collections::VecDeque;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, Weak};

use nix::errno::Errno;
use nix::sys::eventfd::EventFd;

use super::nic::Nic;
use super::sys::ibv_event_type::*;
use super::{check, sys};
use crate::device::adapter::NicId;
use crate::error::DeviceError;
use crate::sync::{event_fd, hold};

/// An event that matters here. It may be about another endpoint's queue.
#[derive(Clone, Copy, Debug)]
pub(super) enum Notice {
    Port {
        number: u8,
        is_up: bool,
    },
    AddressChanged,
    QueuePairFailed {
        number: u32,
        reason: &'static str,
    },
    /// The completion queue at this address has lost completions.
    Overrun(usize),
    Fatal,
    Removed,
}

impl Notice {
    /// `subject` is a port's number, a queue pair's number, or a completion queue's address.
    fn new(kind: u32, subject: usize) -> Option<Self> {
        let failed = |reason| Self::QueuePairFailed { number: subject as u32, reason };
        Some(match kind {
            IBV_EVENT_CQ_ERR => Self::Overrun(subject),
            IBV_EVENT_QP_FATAL => {
                failed("this host's adapter reported a fatal error on the queue pair")
            }
            IBV_EVENT_QP_REQ_ERR => failed("it sent this host's adapter an invalid request"),
            IBV_EVENT_QP_ACCESS_ERR => failed("it tried to access memory that is not open to it"),
            IBV_EVENT_DEVICE_FATAL => Self::Fatal,
            IBV_EVENT_PORT_ACTIVE | IBV_EVENT_PORT_ERR => {
                Self::Port { number: subject as u8, is_up: kind != IBV_EVENT_PORT_ERR }
            }
            IBV_EVENT_LID_CHANGE | IBV_EVENT_GID_CHANGE => Self::AddressChanged,
            _ => return None,
        })
    }
}

/// One endpoint's notices.
pub(super) struct Inbox {
    /// The name and the context's address of each of its adapters.
    nics: Vec<(String, usize)>,
    notices: Mutex<Notices>,
    bell: EventFd,
}

#[derive(Default)]
struct Notices {
    queue: VecDeque<(NicId, Notice)>,
    rung: bool,
}

static INBOXES: Mutex<Vec<Weak<Inbox>>> = Mutex::new(Vec::new());

impl Inbox {
    pub fn new(nics: &[Nic]) -> Result<Arc<Self>, DeviceError> {
        let inbox = Arc::new(Self {
            nics: nics.iter().map(|nic| (nic.name.clone(), nic.context.addr().get())).collect(),
            notices: Mutex::default(),
            bell: event_fd()?,
        });
        let mut inboxes = hold(&INBOXES);
        inboxes.retain(|inbox| inbox.strong_count() > 0);
        inboxes.push(Arc::downgrade(&inbox));
        Ok(inbox)
    }

    /// Readable from a notice's arrival until [`Inbox::silence`].
    pub fn fd(&self) -> RawFd {
        self.bell.as_fd().as_raw_fd()
    }

    /// Take the notices afterwards, so that a later one rings again.
    pub fn silence(&self) {
        let mut notices = hold(&self.notices);
        if std::mem::take(&mut notices.rung) {
            let _ = self.bell.read();
        }
    }

    pub fn take(&self) -> Option<(NicId, Notice)> {
        hold(&self.notices).queue.pop_front()
    }

    pub fn put(&self, nic: NicId, notice: Notice) {
        let mut notices = hold(&self.notices);
        notices.queue.push_back((nic, notice));
        notices.rung = true;
        let _ = self.bell.write(1);
    }
}

fn deliver(inboxes: &[Weak<Inbox>], notice: Notice, is_about: impl Fn(&(String, usize)) -> bool) {
    for inbox in inboxes.iter().filter_map(Weak::upgrade) {
        if let Some(nic) = inbox.nics.iter().position(&is_about) {
            inbox.put(nic, notice);
        }
    }
}

/// Moves an adapter's events into the inboxes, and says whether the kernel has taken it away.
///
/// # Safety
/// The context is live, and its event descriptor does not block.
pub(super) unsafe fn collect(context: NonNull<sys::ibv_context>) -> bool {
    let is_about = |&(_, address): &(String, usize)| address == context.addr().get();
    // Held throughout, or two readers could deliver a port's events in the wrong order.
    let inboxes = hold(&INBOXES);
    loop {
        // SAFETY: the structure holds only integers and pointers.
        let mut event: sys::ibv_async_event = unsafe { std::mem::zeroed() };
        // SAFETY: the context is live.
        match check(unsafe { sys::ibv_get_async_event(context.as_ptr(), &mut event) }) {
            Ok(()) => {}
            Err(Errno::EIO) => {
                deliver(&inboxes, Notice::Removed, is_about);
                return true;
            }
            Err(_) => return false,
        }
        // SAFETY: the kind says which field is set, and a queue pair cannot be destroyed until its
        // event is acknowledged.
        let subject = unsafe {
            match event.event_type {
                IBV_EVENT_CQ_ERR => event.element.cq.addr(),
                IBV_EVENT_QP_FATAL | IBV_EVENT_QP_REQ_ERR | IBV_EVENT_QP_ACCESS_ERR => {
                    (*event.element.qp).qp_num as usize
                }
                _ => event.element.port_num as usize,
            }
        };
        if let Some(notice) = Notice::new(event.event_type, subject) {
            deliver(&inboxes, notice, is_about);
        }
        // SAFETY: this is the event just read, acknowledged once.
        unsafe { sys::ibv_ack_async_event(&mut event) };
    }
}

/// Ways to stage the events that no sound use of SoftRoCE raises.
#[cfg(feature = "__testing")]
pub(crate) mod hooks {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::{INBOXES, Notice, deliver, hold};

    static UNDERSIZED: AtomicBool = AtomicBool::new(false);

    /// Acts as if `device` had raised this `ibv_event_type` about a port or a queue pair.
    pub fn raise_device_event(device: &str, kind: u32, number: u32) {
        if let Some(notice) = Notice::new(kind, number as usize) {
            deliver(&hold(&INBOXES), notice, |(name, _)| name == device);
        }
    }

    /// Gives the completion queues made from now on one entry, so that they really overrun.
    pub fn undersize_completion_queues(undersized: bool) {
        UNDERSIZED.store(undersized, Ordering::Relaxed);
    }

    pub(in crate::device::verbs) fn queue_size(entries: u32) -> u32 {
        if UNDERSIZED.load(Ordering::Relaxed) { 1 } else { entries }
    }
}
