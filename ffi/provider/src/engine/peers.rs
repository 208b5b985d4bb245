//! One endpoint's copy of the address vector entries that it has used, as the core's handles.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use verbline::{Endpoint, Peer};

use crate::boundary::Result;
use crate::failure::refuse;
use crate::objects::Object;
use crate::objects::av::{Av, Key};
use crate::places;
use crate::sys::*;

#[derive(Default)]
pub struct Peers {
    av: Option<Arc<Object<Av>>>,
    /// The vector's count of removals when the copy was last checked.
    removals: u64,
    /// Each handle, with the serial number of the entry that it came from.
    handles: Vec<Option<(Peer, u64)>>,
    indexes: FxHashMap<Peer, fi_addr_t>,
    addressed: FxHashSet<Peer>,
    directed: bool,
    pub names_sources: bool,
}

impl Peers {
    pub fn new(caps: u64) -> Self {
        Self {
            directed: caps & FI_DIRECTED_RECV != 0,
            names_sources: caps & FI_SOURCE != 0,
            ..Self::default()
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
        if let Some(&Some((peer, _))) = self.handles.get(index as usize) {
            return Ok(peer);
        }
        let (address, serial) = self.av.as_ref().and_then(|av| av.get(index)).ok_or(FI_EINVAL)?;
        // Adding a peer makes the core forget that it has failed. Only inserting it again asks for that.
        let peer = match (places::place_of(&address), core.find_peer(address.name())) {
            (Some(place), _) => {
                core.lookup(&place.ip().to_string(), place.port()).map_err(refuse)?
            }
            (_, Some(peer)) if !self.addressed.contains(&peer) => peer,
            _ => core.add_peer(&address).map_err(refuse)?,
        };
        self.addressed.insert(peer);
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
    pub fn source(&mut self, core: &Endpoint, peer: Peer) -> fi_addr_t {
        self.names_sources.then(|| self.find(core, peer)).flatten().unwrap_or(FI_ADDR_NOTAVAIL)
    }

    fn find(&mut self, core: &Endpoint, peer: Peer) -> Option<fi_addr_t> {
        self.forget_removed();
        if let Some(&index) = self.indexes.get(&peer) {
            return Some(index);
        }
        let (av, address) = (self.av.as_ref()?, core.peer_address(peer).ok()?);
        let is_its = |handle: &Option<(Peer, u64)>| handle.is_some_and(|(its, _)| its == peer);
        let index = (av.find(Key::Name(address.name())))
            .or_else(|| self.handles.iter().position(is_its).map(|index| index as fi_addr_t))
            .or_else(|| address.sockets().iter().find_map(|&place| av.find(Key::Place(place))))?;
        self.indexes.insert(peer, index);
        Some(index)
    }
}
