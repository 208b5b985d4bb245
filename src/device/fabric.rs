//! An RDMA device, real or simulated, as one type, so that `Endpoint` is not generic.

use std::sync::Arc;

use memmap2::MmapRaw;

use super::rdma::Rdma;
use super::verbs::Verbs;
use super::{
    Bounced, Busy, Capabilities, Device, Door, Doors, Event, ExposureId, Frame, Greeting, Lane,
    LinkId, Loss, Remote, Share, ShareId,
};
use crate::address::Address;
use crate::counters::Counters;
use crate::error::DeviceError;
use crate::memory::{SharedMemory, Span};
use crate::message::Atomic;
use crate::route::Route;
use crate::time::Time;

#[allow(clippy::large_enum_variant)]
pub(super) enum Fabric {
    Verbs(Rdma<Verbs>),
    #[cfg(feature = "__testing")]
    Sim(Rdma<super::sim::SimAdapter>),
}

impl Fabric {
    pub fn verbs(&self) -> Option<&Verbs> {
        match self {
            Self::Verbs(device) => Some(device.adapter()),
            #[cfg(feature = "__testing")]
            Self::Sim(_) => None,
        }
    }
}

/// Implements each method by calling the same one of the device inside.
macro_rules! forward {
    ($(fn $name:ident($this:ident: $receiver:ty $(, $argument:ident: $type:ty)*) $(-> $output:ty)?;)*) => {$(
        #[inline(always)]
        #[allow(clippy::needless_arbitrary_self_type)]
        fn $name($this: $receiver $(, $argument: $type)*) $(-> $output)? {
            match $this {
                Self::Verbs(device) => device.$name($($argument),*),
                #[cfg(feature = "__testing")]
                Self::Sim(device) => device.$name($($argument),*),
            }
        }
    )*};
}

impl Device for Fabric {
    forward! {
        fn now(self: &Self) -> Time;
        fn route(self: &Self, link: LinkId) -> Option<Route>;
        fn add_counters(self: &Self, to: &mut Counters);
        fn doors(self: &Self, to: &Address) -> Result<Doors, Loss>;
        fn connect(self: &mut Self, to: Door, greeting: &Greeting) -> Result<LinkId, Loss>;
        fn accept(self: &mut Self, link: LinkId, greeting: &Greeting) -> Result<(), Loss>;
        fn deny(self: &mut Self, link: LinkId, greeting: &Greeting);
        fn close(self: &mut Self, link: LinkId);
        fn open_frame(self: &mut Self, link: LinkId, lane: Lane) -> Result<(), Busy>;
        fn frame(self: &mut Self) -> &mut [u8];
        fn send_frame(self: &mut Self, link: LinkId, len: usize, confirm: bool);
        fn flush(self: &mut Self, link: LinkId);
        fn send_at_once(self: &mut Self, link: LinkId, len: usize, fill: impl FnOnce(&mut [u8])) -> bool;
        fn add_receives(self: &mut Self, link: LinkId, count: u16) -> u16;
        fn repost(self: &mut Self, link: LinkId, frame: Frame) -> bool;
        fn retire(self: &mut Self, link: LinkId, frame: Frame);
        fn rail(self: &Self, link: LinkId) -> u8;
        fn capabilities(self: &Self, link: LinkId) -> Capabilities;
        fn write(self: &mut Self, link: LinkId, from: Span, to: Remote, token: u64) -> Result<usize, Busy>;
        fn bounce(self: &mut Self, link: LinkId, work: Bounced, remote: Remote, token: u64) -> Result<(), Busy>;
        fn release(self: &mut Self, frame: Frame);
        fn share(self: &mut Self, memory: &SharedMemory) -> Result<Share, DeviceError>;
        fn unshare(self: &mut Self, share: ShareId);
        fn own_atomic(self: &mut Self, word: Remote, atomic: Atomic) -> Result<u64, DeviceError>;
        fn expose(self: &mut Self, link: LinkId, span: Span) -> Result<(ExposureId, Remote), Busy>;
        fn revoke(self: &mut Self, link: LinkId, exposure: ExposureId, token: u64);
        fn read(self: &mut Self, link: LinkId, into: Span, from: Remote, token: u64) -> Result<usize, Busy>;
        fn keep_registered(self: &mut Self, memory: Arc<MmapRaw>) -> Result<(), DeviceError>;
        fn poll(self: &mut Self) -> bool;
        fn service(self: &mut Self);
        fn next_frame(self: &mut Self) -> Option<(LinkId, Frame)>;
        fn has_events(self: &Self) -> bool;
        fn next_event(self: &mut Self) -> Option<Event>;
        fn arm(self: &mut Self);
    }

    #[cfg(feature = "__testing")]
    forward! {
        fn audit(self: &mut Self, span: Span, borrowed: bool);
    }
}
