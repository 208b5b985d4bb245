//! Registrations that stay for their buffer's next transfer.
//!
//! A registration pins pages, so after `munmap` or `madvise` it points at pages that the program
//! no longer sees. Only memory whose mapping is watched is cached.

use std::collections::BTreeMap;
use std::ops::Range;

use slotmap::{SlotMap, new_key_type};

use super::guards::Faults;
use super::mappings::{Changes, Watch, hooks};
use crate::counters::Counters;
use crate::device::adapter::{Driver, NicId, Region};
use crate::memory::Span;

new_key_type! {
    pub(super) struct EntryId;
}

/// Entries that start at or below a span are tried this far back for one that contains it.
const NEIGHBOURS: usize = 8;

struct Entry {
    span: Span,
    region: Region,
    users: usize,
    last_use: u64,
    faults: Faults,
    /// Its mapping has changed. It is out of the index, and goes with its last user.
    stale: bool,
}

pub(super) struct Cache {
    max_bytes: usize,
    max_entries: usize,
    /// Started by the first span that could be cached.
    changes: Option<Changes>,
    entries: SlotMap<EntryId, Entry>,
    index: BTreeMap<(usize, usize), EntryId>,
    bytes: usize,
    uses: u64,
    hits: u64,
    invalidations: u64,
}

impl Cache {
    pub fn new(max_bytes: usize, max_entries: usize) -> Self {
        let (entries, index) = (SlotMap::with_key(), BTreeMap::new());
        Self {
            max_bytes,
            max_entries,
            changes: None,
            entries,
            index,
            bytes: 0,
            uses: 0,
            hits: 0,
            invalidations: 0,
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn add_counters(&self, to: &mut Counters) {
        to.cache_hits += self.hits;
        to.cache_invalidations += self.invalidations;
        to.cache_entries += self.entries.len() as u64;
    }

    /// A current registration that covers `span`. Release it after use.
    pub fn find(&mut self, adapter: &mut Driver, span: Span) -> Option<(EntryId, Region)> {
        let is_watched = self.changes.as_ref()?.settle(span)?;
        self.drop_stale(adapter);
        if !is_watched {
            self.invalidate(adapter, span.start..span.end());
            return None;
        }
        let mut below = self.index.range(..=(span.start, usize::MAX)).rev().take(NEIGHBOURS);
        let (_, &id) = below.find(|((_, end), _)| *end >= span.end())?;
        if !hooks::insists() && !self.entries[id].faults.vouch_for(span) {
            self.invalidate(adapter, span.start..span.end());
            return None;
        }
        let entry = &mut self.entries[id];
        self.uses += 1;
        self.hits += 1;
        (entry.users, entry.last_use) = (entry.users + 1, self.uses);
        Some((id, entry.region))
    }

    /// Makes room for `span` and starts to watch it. That comes before it is pinned, so that no
    /// change can fall between the two.
    pub fn prepare(&mut self, adapter: &mut Driver, nic: NicId, span: Span) -> Option<Watch> {
        if self.max_entries == 0 || span.len > self.max_bytes {
            return None;
        }
        if self.changes.is_none() {
            // A child would lack a cached buffer's pages, and `mremap` would find its mapping split.
            self.changes = (!adapter.hides_pinned_pages(nic)?).then(Changes::subscribe).flatten();
            if self.changes.is_none() {
                self.max_entries = 0;
            }
        }
        while self.entries.len() >= self.max_entries || self.bytes + span.len > self.max_bytes {
            self.evict_oldest(adapter)?;
        }
        self.changes.as_ref()?.watch(span)
    }

    /// Keeps a new registration, with one user, unless its pages can change unseen.
    pub fn insert(&mut self, watch: Watch, span: Span, region: Region) -> Option<EntryId> {
        let key = (span.start, span.end());
        if self.index.contains_key(&key) || !watch.is_private() {
            return None;
        }
        self.uses += 1;
        self.bytes += span.len;
        let id = self.entries.insert(Entry {
            span,
            region,
            users: 1,
            last_use: self.uses,
            faults: Faults::now(),
            stale: false,
        });
        self.index.insert(key, id);
        Some(id)
    }

    pub fn release(&mut self, adapter: &mut Driver, id: EntryId) {
        let entry = &mut self.entries[id];
        entry.users -= 1;
        if entry.stale && entry.users == 0 {
            self.remove(adapter, id);
        }
    }

    pub fn drop_stale(&mut self, adapter: &mut Driver) {
        while let Some(changed) = self.changes.as_mut().and_then(Changes::take) {
            self.invalidate(adapter, changed);
        }
    }

    fn invalidate(&mut self, adapter: &mut Driver, changed: Range<usize>) {
        let overlaps = |entry: &Entry| {
            !entry.stale && entry.span.start < changed.end && changed.start < entry.span.end()
        };
        while let Some((id, entry)) = self.entries.iter_mut().find(|(_, entry)| overlaps(entry)) {
            self.index.remove(&(entry.span.start, entry.span.end()));
            self.invalidations += 1;
            entry.stale = true;
            if entry.users == 0 {
                self.remove(adapter, id);
            }
        }
    }

    /// Frees `bytes` if it can, oldest first, and says whether it freed any.
    pub fn evict(&mut self, adapter: &mut Driver, bytes: usize) -> bool {
        let before = self.bytes;
        while before - self.bytes < bytes && self.evict_oldest(adapter).is_some() {}
        self.bytes < before
    }

    fn evict_oldest(&mut self, adapter: &mut Driver) -> Option<()> {
        let (id, _) = self
            .entries
            .iter()
            .filter(|(_, entry)| entry.users == 0)
            .min_by_key(|(_, entry)| entry.last_use)?;
        self.remove(adapter, id);
        Some(())
    }

    fn remove(&mut self, adapter: &mut Driver, id: EntryId) {
        let Some(entry) = self.entries.remove(id) else { return };
        if !entry.stale {
            self.index.remove(&(entry.span.start, entry.span.end()));
        }
        self.bytes -= entry.span.len;
        adapter.deregister(entry.region.id);
    }
}
