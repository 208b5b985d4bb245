//! Which kind of memory window an adapter can really bind, and the stock of unbound ones.

use std::collections::VecDeque;

use nix::errno::Errno;

use super::fence::Anchor;
use super::loopback::Loopback;
use super::pins::shortage;
use crate::device::adapter::{
    Access, Driver, Limits, NicId, Region, Segment, Verb, WindowId, WindowKind, next_key,
};
use crate::error::DeviceError;
use crate::memory::Span;
use crate::settings::{Exposure, Settings};

#[derive(Clone, Copy)]
pub(super) struct Window {
    pub id: WindowId,
    pub key: u32,
}

pub(super) struct Windows {
    nic: NicId,
    /// `None` if each transfer gets a region instead.
    pub kind: Option<WindowKind>,
    /// The most exposures at once, by window or by region.
    pub limit: usize,
    pub in_use: usize,
    /// First in, first out, since a window's key recurs after 256 binds.
    unbound: VecDeque<Window>,
    /// Likewise, the type 1 windows of grants that have ended.
    pub retired: VecDeque<Window>,
    /// Present if binds need a fence.
    pub anchor: Option<Anchor>,
}

impl Windows {
    pub fn choose(
        adapter: &mut Driver,
        nic: NicId,
        limits: &Limits,
        settings: &Settings,
    ) -> Result<Self, DeviceError> {
        let wanted: &[WindowKind] = match settings.exposure {
            Exposure::Auto => &[WindowKind::Type2, WindowKind::Type1],
            Exposure::Type2 => &[WindowKind::Type2],
            Exposure::Type1 => &[WindowKind::Type1],
            Exposure::Region => &[],
        };
        let mut kind = None;
        for &candidate in wanted.iter().filter(|kind| limits.windows.contains(kind)) {
            match try_window(adapter, nic, candidate) {
                Ok(()) => {
                    kind = Some(candidate);
                    break;
                }
                Err(errno @ (Errno::ENOMEM | Errno::EPERM))
                    if adapter.locked_memory_limit().is_some() =>
                {
                    return Err(shortage(adapter, "try a memory window", errno, 1 << 20));
                }
                Err(errno) => note!(
                    Info,
                    "{} claims {candidate:?} windows but none works: {errno}",
                    limits.name
                ),
            }
        }
        if let (None, &[forced]) = (kind, wanted) {
            let kind = if forced == WindowKind::Type2 { "type 2" } else { "type 1" };
            return Err(DeviceError::NoWindows { device: limits.name.as_str().into(), kind });
        }
        let limit =
            settings.max_windows.min(if kind.is_some() { limits.max_windows } else { usize::MAX });
        let anchor = (kind.is_some() && settings.fence_binds && adapter.repeats_binds(nic))
            .then(|| Anchor::new(adapter, nic))
            .transpose()
            .map_err(|errno| shortage(adapter, "register a page", errno, 1 << 20))?;
        Ok(Self {
            nic,
            kind,
            limit,
            in_use: 0,
            unbound: VecDeque::new(),
            retired: VecDeque::new(),
            anchor,
        })
    }

    pub fn exposure(&self) -> Exposure {
        match self.kind {
            Some(WindowKind::Type2) => Exposure::Type2,
            Some(WindowKind::Type1) => Exposure::Type1,
            None => Exposure::Region,
        }
    }

    /// An unbound window, with the key for its next bind.
    pub fn take(&mut self, adapter: &mut Driver) -> Option<Window> {
        let Window { id, key } = match self.unbound.pop_front() {
            Some(window) => window,
            None => adapter
                .create_window(self.nic, self.kind?)
                .map(|(id, key)| Window { id, key })
                .ok()?,
        };
        Some(Window { id, key: next_key(key) })
    }

    /// Takes back a window whose invalidation has completed.
    pub fn give(&mut self, mut window: Window) {
        if self.kind == Some(WindowKind::Type1) {
            window.key = next_key(window.key);
        }
        self.unbound.push_back(window);
    }

    pub fn destroy(self, adapter: &mut Driver) {
        self.unbound
            .iter()
            .chain(&self.retired)
            .for_each(|window| adapter.destroy_window(window.id));
        self.anchor.into_iter().for_each(|anchor| anchor.destroy(adapter));
    }
}

/// Binds a window, reads through it and invalidates it, on a queue pair of its own. Some drivers
/// allocate windows that do not work, and finding that out later would cost a real connection.
fn try_window(adapter: &mut Driver, nic: NicId, kind: WindowKind) -> Result<(), Errno> {
    let mut memory = Box::new([[0xa5_u8; 64], [0; 64]]);
    let [span, target] = memory.each_mut().map(|half| Span::new(half.as_mut_ptr(), half.len()));
    let both = Span { len: span.len + target.len, ..span };
    // SAFETY: no remote access is granted.
    let Region { id: region, local_key, .. } =
        unsafe { adapter.register(nic, both, Access::Bindable) }?;
    let outcome = Loopback::new(adapter, nic).and_then(|loopback| {
        let outcome = adapter.create_window(nic, kind).and_then(|(window, key)| {
            let (key, into) = (next_key(key), Segment { span: target, local_key });
            let verbs = [
                Verb::Bind { window, region, span, key, write: false },
                Verb::Read { into, address: span.start as u64, key },
                Verb::Invalidate { window, region, key },
            ];
            // SAFETY: `memory` is freed only after the window and the link are destroyed.
            let outcome =
                verbs.into_iter().try_for_each(|verb| unsafe { loopback.run(adapter, verb) });
            adapter.destroy_window(window);
            outcome
        });
        loopback.destroy(adapter);
        outcome
    });
    adapter.deregister(region);
    outcome.and(if memory[0] == memory[1] { Ok(()) } else { Err(Errno::EIO) })
}
