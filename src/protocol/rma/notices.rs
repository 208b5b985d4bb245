//! Keeping a put's notice from vouching for data that is not there.
//!
//! The puts to a peer come in *groups*, each of which ends with the first that has a notice. A put
//! can fail long after its call, so it remembers its group.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::peer::Peer;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd)]
pub(super) struct Group(u64);

#[derive(Default)]
struct Groups {
    open: Group,
    /// Those in which a put has failed.
    spoiled: SmallVec<[Group; 1]>,
}

#[derive(Default)]
pub(super) struct Notices(FxHashMap<Peer, Groups>);

impl Notices {
    /// The group of a new put.
    pub fn join(&mut self, peer: Peer, has_notice: bool) -> Group {
        let open = &mut self.0.entry(peer).or_default().open;
        std::mem::replace(open, Group(open.0 + u64::from(has_notice)))
    }

    pub fn on_failure(&mut self, peer: Peer, group: Group, has_notice: bool) {
        let spoiled = &mut self.0.entry(peer).or_default().spoiled;
        spoiled.retain(|spoiled| *spoiled != group);
        spoiled.extend((!has_notice).then_some(group));
    }

    /// Whether this group's notice may go. Notices take their turns in order.
    pub fn admits(&mut self, peer: Peer, group: Group) -> bool {
        let spoiled = &mut self.0.entry(peer).or_default().spoiled;
        let is_spoiled = spoiled.contains(&group);
        spoiled.retain(|spoiled| *spoiled > group);
        !is_spoiled
    }

    /// No put to the peer may be under way.
    pub fn forget(&mut self, peer: Peer) {
        self.0.remove(&peer);
    }
}
