//! An adapter's asynchronous events: reading them, and telling every endpoint that uses it.
//!
//! librdmacm gives a process one context for each adapter, and an event can be read only once. So
//! whichever endpoint reads one puts it in the inbox of each.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, Weak};

use nix::errno::Errno;
use nix::sys::eventfd::EventFd;
use rdma_sys as sys;

use super::check;
use super::nic::Nic;
use crate::device::adapter::NicId;
use crate::error::DeviceError;
use crate::sync::{event_fd, hold};

// From `enum ibv_event_type`.
const CQ_ERR: u32 = 0;
const QP_FATAL: u32 = 1;
const QP_REQ_ERR: u32 = 2;
const QP_ACCESS_ERR: u32 = 3;
const DEVICE_FATAL: u32 = 8;
const PORT_ACTIVE: u32 = 9;
const PORT_ERR: u32 = 10;
const LID_CHANGE: u32 = 11;
const GID_CHANGE: u32 = 18;

/// `struct ibv_async_event`. The crate's has a Rust enum, which a newer kernel's value would break.
#[repr(C)]
struct RawEvent {
    element: Element,
    kind: u32,
}

#[repr(C)]
union Element {
    object: *mut c_void,
    port: i32,
}

const _: () = assert!(size_of::<RawEvent>() == size_of::<sys::ibv_async_event>());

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
            CQ_ERR => Self::Overrun(subject),
            QP_FATAL => failed("this host's adapter reported a fatal error on the queue pair"),
            QP_REQ_ERR => failed("it sent this host's adapter an invalid request"),
            QP_ACCESS_ERR => failed("it tried to access memory that is not open to it"),
            DEVICE_FATAL => Self::Fatal,
            PORT_ACTIVE | PORT_ERR => Self::Port { number: subject as u8, is_up: kind != PORT_ERR },
            LID_CHANGE | GID_CHANGE => Self::AddressChanged,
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

    fn put(&self, nic: NicId, notice: Notice) {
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

/// Moves an adapter's events into the inboxes.
///
/// # Safety
/// The context is live, and its event descriptor does not block.
pub(super) unsafe fn collect(context: NonNull<sys::ibv_context>) {
    let is_about = |&(_, address): &(String, usize)| address == context.addr().get();
    // Held throughout, or two readers could deliver a port's events in the wrong order.
    let inboxes = hold(&INBOXES);
    loop {
        let mut event = RawEvent { element: Element { object: ptr::null_mut() }, kind: 0 };
        // SAFETY: the context is live, and the two structures have one layout.
        match check(unsafe { sys::ibv_get_async_event(context.as_ptr(), (&raw mut event).cast()) })
        {
            Ok(()) => {}
            // The kernel has taken the adapter away from the process.
            Err(Errno::EIO) => return deliver(&inboxes, Notice::Removed, is_about),
            Err(_) => return,
        }
        // SAFETY: the kind says which field is set, and a queue pair cannot be destroyed until its
        // event is acknowledged.
        let subject = unsafe {
            match event.kind {
                CQ_ERR => event.element.object.addr(),
                QP_FATAL | QP_REQ_ERR | QP_ACCESS_ERR => {
                    (*event.element.object.cast::<sys::ibv_qp>()).qp_num as usize
                }
                _ => event.element.port as usize,
            }
        };
        if let Some(notice) = Notice::new(event.kind, subject) {
            deliver(&inboxes, notice, is_about);
        }
        // SAFETY: this is the event just read, acknowledged once.
        unsafe { sys::ibv_ack_async_event((&raw mut event).cast()) };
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
