//! One endpoint's copy of the address vector entries that it has used, as the core's handles.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use verbline::{Endpoint, Name, Peer};

use crate::boundary::Result;
use crate::failure::refuse;
use crate::objects::Object;
use crate::objects::av::Av;
use crate::sys::*;

pub struct Peers {
    av: Option<Arc<Object<Av>>>,
    /// The vector's count of removals when the copy was last checked.
    removals: u64,
    /// Each handle, with the serial number of the entry that it came from.
    handles: Vec<Option<(Peer, u64)>>,
    indexes: FxHashMap<Peer, fi_addr_t>,
    /// Every peer that has been addressed or heard from, and the one heard from last.
    known: FxHashSet<Peer>,
    last_source: Option<Peer>,
    /// Those that have only been heard from.
    unaddressed: FxHashMap<Name, Peer>,
    directed: bool,
    names_sources: bool,
}

impl Peers {
    pub fn new(caps: u64) -> Self {
        Self {
            av: None,
            removals: 0,
            handles: Vec::new(),
            indexes: FxHashMap::default(),
            known: FxHashSet::default(),
            last_source: None,
            unaddressed: FxHashMap::default(),
            directed: caps & FI_DIRECTED_RECV != 0,
            names_sources: caps & FI_SOURCE != 0,
        }
    }

    pub fn bind(&mut self, av: Arc<Object<Av>>) -> Result {
        if self.is_bound() {
            return Err(FI_EINVAL);
        }
        self.av = Some(av);
        Ok(())
    }

    pub fn is_bound(&self) -> bool {
        self.av.is_some()
    }

    #[inline(always)]
    pub fn resolve(&mut self, core: &Endpoint, index: fi_addr_t) -> Result<Peer> {
        match (self.handles.get(index as usize), &self.av) {
            (Some(&Some((peer, _))), Some(av)) if av.removals() == self.removals => Ok(peer),
            _ => self.look_up(core, index),
        }
    }

    /// The one peer that a receive accepts, if it names one and the endpoint heeds that.
    #[inline(always)]
    pub fn resolve_source(&mut self, core: &Endpoint, index: fi_addr_t) -> Result<Option<Peer>> {
        if index == FI_ADDR_UNSPEC || !self.directed {
            Ok(None)
        } else {
            self.resolve(core, index).map(Some)
        }
    }

    /// The core has one handle for each name, so this also finds a peer that connected first.
    #[cold]
    fn look_up(&mut self, core: &Endpoint, index: fi_addr_t) -> Result<Peer> {
        self.forget_removed();
        // Adding a peer again would make the core forget that it has failed.
        if let Some(&Some((peer, _))) = self.handles.get(index as usize) {
            return Ok(peer);
        }
        let (address, serial) = self.av.as_ref().and_then(|av| av.get(index)).ok_or(FI_EINVAL)?;
        let peer = match self.unaddressed.remove(&address.name()) {
            Some(peer) => peer,
            None => core.add_peer(&address).map_err(refuse)?,
        };
        self.known.insert(peer);
        self.handles.resize(self.handles.len().max(index as usize + 1), None);
        self.handles[index as usize] = Some((peer, serial));
        Ok(peer)
    }

    fn forget_removed(&mut self) {
        let Some(av) = self.av.as_ref().filter(|av| av.removals() != self.removals) else { return };
        self.removals = av.removals();
        self.indexes.clear();
        for (index, handle) in (0..).zip(&mut self.handles) {
            handle.take_if(|(_, serial)| av.serial(index) != Some(*serial));
        }
    }

    /// Where a message came from, for `fi_cq_readfrom`.
    #[inline(always)]
    pub fn source(&mut self, core: &Endpoint, peer: Peer) -> fi_addr_t {
        if self.last_source != Some(peer) {
            self.hear_from(core, peer);
        }
        if self.names_sources {
            self.find(core, peer).unwrap_or(FI_ADDR_NOTAVAIL)
        } else {
            FI_ADDR_NOTAVAIL
        }
    }

    #[inline(never)]
    fn hear_from(&mut self, core: &Endpoint, peer: Peer) {
        self.last_source = Some(peer);
        if self.known.insert(peer)
            && let Ok(address) = core.peer_address(peer)
        {
            self.unaddressed.insert(address.name(), peer);
        }
    }

    #[inline(never)]
    fn find(&mut self, core: &Endpoint, peer: Peer) -> Option<fi_addr_t> {
        self.forget_removed();
        if let Some(&index) = self.indexes.get(&peer) {
            return Some(index);
        }
        let index = self.av.as_ref()?.find(core.peer_address(peer).ok()?.name())?;
        self.indexes.insert(peer, index);
        Some(index)
    }
}
