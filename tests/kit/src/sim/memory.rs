//! One process's regions and windows, and the checks on every access through a key.

use nix::errno::Errno;
use rustc_hash::{FxHashMap, FxHashSet};
use slotmap::SlotMap;
use verbline::testing::internals::Span;
use verbline::testing::internals::device::LinkId;
use verbline::testing::internals::device::adapter::{
    Access, NicId, Region, RegionId, Segment, WindowId, WindowKind, next_key,
};

use super::fabric::{Fabric, ProcessId};
use super::host::Resources;
use super::loans::{Loans, ReachId};

const PAGE: usize = 4096;
/// ConnectX refuses a longer window.
const MAX_WINDOW: usize = 2 << 30;

struct Registration {
    nic: NicId,
    span: Span,
    access: Access,
    key: u32,
    /// Unfinished work requests that name it.
    work: usize,
    windows: usize,
    reach: Option<ReachId>,
}

struct Window {
    nic: NicId,
    kind: WindowKind,
    key: u32,
    binding: Option<Binding>,
    /// Outlasts the binding until the owner has seen the invalidation complete.
    reach: Option<ReachId>,
}

struct Binding {
    region: RegionId,
    span: Span,
    link: LinkId,
    write: bool,
    /// A grant's, which is bound on a loopback link. It ends when its owner likes, as a shared region does.
    is_lasting: bool,
}

#[derive(Clone, Copy)]
enum Keyed {
    Region(RegionId),
    Window(WindowId),
}

/// What a peer asks of our memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Use {
    Read,
    Write,
    Atomic,
}

#[derive(Default)]
pub(super) struct Memory {
    regions: SlotMap<RegionId, Registration>,
    windows: SlotMap<WindowId, Window>,
    /// By the upper 24 bits of the key.
    keys: FxHashMap<u32, Keyed>,
    /// The keys of deregistered shared regions and of ended grants. No peer can know of that in time.
    revoked: FxHashSet<u32>,
    pinned: usize,
    pub loans: Loans,
}

/// Ignores where in a page the span starts, as that would make a run depend on the allocator.
fn pages(span: Span) -> usize {
    span.len.next_multiple_of(PAGE)
}

impl Fabric {
    fn new_key(&mut self) -> u32 {
        self.keys_issued += 1;
        self.keys_issued << 8 | u32::from(self.random.u8(..))
    }

    pub(super) fn register(
        &mut self,
        process: ProcessId,
        nic: NicId,
        span: Span,
        access: Access,
    ) -> Result<Region, Errno> {
        self.processes[process].check_open(nic);
        assert!(span.len > 0, "an empty region is registered");
        let overlaps = |other: &Span| other.start < span.end() && span.start < other.end();
        let only_reads = matches!(
            access,
            Access::LocalRead | Access::RemoteRead | Access::Shared { write: false, .. }
        );
        if matches!(access, Access::Shared { atomic: true, .. }) {
            assert!(self.processes[process].abilities.atomics, "the adapter has no atomics");
        }
        let faults = !only_reads && self.read_only.iter().any(overlaps);
        let limit = self.machine_of(process).locked_memory_limit.unwrap_or(usize::MAX);
        let key = self.new_key();
        let memory = &mut self.processes[process].memory;
        if memory.pinned + pages(span) > limit {
            return Err(Errno::ENOMEM);
        }
        if faults {
            return Err(Errno::EFAULT);
        }
        let reach = matches!(access, Access::RemoteRead | Access::RemoteWrite).then(|| {
            assert!(memory.loans.covers(span), "a region exposes memory that is not on loan");
            memory.loans.reach(span, "a remotely accessible region")
        });
        memory.pinned += pages(span);
        let id = memory.regions.insert(Registration {
            nic,
            span,
            access,
            key,
            work: 0,
            windows: 0,
            reach,
        });
        memory.keys.insert(key >> 8, Keyed::Region(id));
        Ok(Region { id, local_key: key, remote_key: key })
    }

    pub(super) fn create_window(
        &mut self,
        process: ProcessId,
        nic: NicId,
        kind: WindowKind,
    ) -> Result<(WindowId, u32), Errno> {
        let key = self.new_key();
        let process = &mut self.processes[process];
        process.check_open(nic);
        let memory = &mut process.memory;
        if !process.abilities.windows.contains(&kind) {
            return Err(Errno::EOPNOTSUPP);
        }
        let most = process.abilities.max_windows;
        let on_nic = || memory.windows.values().filter(|window| window.nic == nic).count();
        if memory.windows.len() >= most && on_nic() >= most {
            return Err(Errno::ENOMEM);
        }
        let id = memory.windows.insert(Window { nic, kind, key, binding: None, reach: None });
        memory.keys.insert(key >> 8, Keyed::Window(id));
        Ok((id, key))
    }
}

impl Memory {
    pub fn count(&self, sum: &mut Resources) {
        sum.regions += self.regions.len();
        sum.windows += self.windows.len();
        sum.pinned += self.pinned;
        sum.loans += self.loans.count();
    }

    pub fn deregister(&mut self, id: RegionId) {
        let region = self.regions.remove(id).expect("a region is deregistered twice");
        assert!(region.windows == 0, "a region is deregistered while a window is bound to it");
        assert!(region.work == 0, "a region is deregistered while unfinished work names it");
        self.keys.remove(&(region.key >> 8));
        if matches!(region.access, Access::Shared { .. }) {
            self.revoked.insert(region.key);
        }
        self.pinned -= pages(region.span);
        self.loans.end_reach(region.reach);
    }

    pub fn destroy_window(&mut self, id: WindowId) {
        let window = self.windows.remove(id).expect("a window is destroyed twice");
        self.keys.remove(&(window.key >> 8));
        self.loans.end_reach(window.reach);
        if let Some(binding) = window.binding {
            self.revoked.extend(binding.is_lasting.then_some(window.key));
            self.regions[binding.region].windows -= 1;
        }
    }

    pub fn check_no_window_needs(&self, link: LinkId) {
        let needs = |window: &Window| {
            window.kind == WindowKind::Type2
                && window.binding.as_ref().is_some_and(|b| b.link == link)
        };
        assert!(
            !self.windows.values().any(needs),
            "a link is destroyed with a bound type 2 window"
        );
    }

    /// The region that a local key names, which must hold the segment and allow one of `rights`.
    pub fn check_local(&self, nic: NicId, segment: Segment, rights: &[Access]) -> RegionId {
        let Some(&Keyed::Region(id)) = self.keys.get(&(segment.local_key >> 8)) else {
            panic!("a local access has the key of no region");
        };
        assert!(
            self.regions[id].key == segment.local_key,
            "a local access has the key of no region"
        );
        self.check_region(nic, id, segment.span, rights);
        id
    }

    pub fn check_region(&self, nic: NicId, id: RegionId, span: Span, rights: &[Access]) {
        let region = self.regions.get(id).expect("work names a deregistered region");
        assert!(region.nic == nic, "work names a region of another adapter");
        assert!(region.span.contains(span), "a local access lies outside its region");
        assert!(
            rights.contains(&region.access),
            "a local access lacks the right: it needs one of {rights:?}, and has {:?}",
            region.access
        );
    }

    /// Keeps a region registered for a work request, until [`Memory::release`].
    pub fn hold(&mut self, region: RegionId) {
        self.regions.get_mut(region).expect("work names a deregistered region").work += 1;
    }

    pub fn release(&mut self, region: RegionId) {
        self.regions[region].work -= 1;
    }

    pub fn bind(
        &mut self,
        (link, is_lasting): (LinkId, bool),
        id: WindowId,
        region: RegionId,
        (span, write): (Span, bool),
        key: u32,
    ) {
        let window = self.windows.get_mut(id).expect("a destroyed window is bound");
        assert!(window.nic == self.regions[region].nic, "a window of another adapter is bound");
        assert!(window.binding.is_none(), "a window is bound again before its invalidation");
        assert!(key == next_key(window.key), "a bind has the wrong key");
        assert!((1..=MAX_WINDOW).contains(&span.len), "a window of {} bytes is bound", span.len);
        window.key = key;
        window.binding = Some(Binding { region, span, link, write, is_lasting });
        window.reach = (!is_lasting).then(|| self.loans.reach(span, "a window"));
        self.revoked.remove(&key);
        self.regions[region].windows += 1;
    }

    /// Returns the window's reach, to be ended when the owner sees the completion.
    pub fn invalidate(&mut self, link: LinkId, id: WindowId, key: u32) -> Option<ReachId> {
        let window = self.windows.get_mut(id).expect("a destroyed window is invalidated");
        let binding = window.binding.take().expect("a second invalidation of one bind");
        assert!(key == window.key, "an invalidation has the wrong key");
        self.revoked.extend(binding.is_lasting.then_some(key));
        match window.kind {
            WindowKind::Type1 => window.key = next_key(key),
            WindowKind::Type2 => {
                assert!(
                    binding.link == link,
                    "a window is invalidated through the wrong queue pair"
                );
            }
        }
        self.regions[binding.region].windows -= 1;
        window.reach
    }

    pub fn is_type2(&self, window: WindowId) -> bool {
        self.windows[window].kind == WindowKind::Type2
    }

    pub fn is_window(&self, key: u32) -> bool {
        matches!(self.keys.get(&(key >> 8)), Some(Keyed::Window(_)))
    }

    /// Whether `key` names a region, or a window that is bound.
    pub fn opens(&self, key: u32) -> bool {
        match self.keys.get(&(key >> 8)) {
            Some(&Keyed::Region(id)) => self.regions[id].key == key,
            Some(&Keyed::Window(id)) => {
                self.windows[id].key == key && self.windows[id].binding.is_some()
            }
            None => false,
        }
    }

    /// Checks a peer's access, which came in through `link`. Returns false if it is to a shared
    /// region that has been revoked.
    pub fn admits(&self, nic: NicId, link: LinkId, span: Span, key: u32, wish: Use) -> bool {
        const REVOKED: &str = "a remote access comes after its revocation, or has a wrong key";
        if self.revoked.contains(&key) {
            return false;
        }
        let (owner, open, access) = match *self.keys.get(&(key >> 8)).expect(REVOKED) {
            Keyed::Region(id) => {
                let region = &self.regions[id];
                assert!(region.key == key, "{REVOKED}");
                (region.nic, region.span, region.access)
            }
            Keyed::Window(id) => {
                let window = &self.windows[id];
                let binding = window.binding.as_ref().filter(|_| window.key == key).expect(REVOKED);
                assert!(
                    window.kind == WindowKind::Type1 || binding.link == link,
                    "a remote access comes through the wrong queue pair"
                );
                (window.nic, binding.span, Access::Shared { write: binding.write, atomic: false })
            }
        };
        let allowed = match (wish, access) {
            (Use::Read, Access::RemoteRead | Access::Shared { .. }) => true,
            (Use::Write, Access::Shared { write, .. }) => write,
            (Use::Atomic, Access::Shared { write, atomic }) => write && atomic,
            _ => false,
        };
        assert!(allowed, "a remote access lacks the right: {wish:?} of {access:?}");
        assert!(owner == nic, "a remote access comes through the wrong adapter");
        assert!(open.contains(span), "a remote access lies outside what was exposed");
        true
    }
}
