//! The link of each connected peer, in a table that is quicker to ask than the peers themselves.

use slotmap::Key;

use super::Core;
use crate::address::{Peer, PeerKey};
use crate::device::{Device, LinkId};

/// An entry is made at the first use of a connection, and emptied when that starts to end.
#[derive(Default)]
pub(super) struct Shortcuts(Vec<Shortcut>);

#[derive(Clone, Copy, Default)]
#[repr(align(16))]
struct Shortcut {
    /// The peer's [`stamp`], or zero.
    stamp: u64,
    link: LinkId,
}

/// What tells a handle from others of the same place. It is never zero, since versions are odd.
#[inline(always)]
fn stamp(peer: Peer) -> u64 {
    peer.key().data().as_ffi() >> 32 | u64::from(peer.owner()) << 32
}

#[inline(always)]
fn place(key: PeerKey) -> usize {
    key.data().as_ffi() as u32 as usize
}

impl Shortcuts {
    pub fn forget(&mut self, key: PeerKey) {
        self.0.get_mut(place(key)).into_iter().for_each(|entry| entry.stamp = 0);
    }
}

impl<D: Device> Core<D> {
    /// [`Core::active_link`], for the data path.
    #[inline(always)]
    pub(super) fn link(&mut self, peer: Peer) -> Option<LinkId> {
        match self.shortcuts.0.get(place(peer.key())) {
            Some(&Shortcut { stamp: known, link }) if known == stamp(peer) => {
                debug_assert_eq!(self.active_link(peer), Some(link));
                Some(link)
            }
            _ => self.add_shortcut(peer),
        }
    }

    /// Whether [`Core::link`] would give one.
    #[inline(always)]
    pub(super) fn has_link(&mut self, peer: Peer) -> bool {
        let entry = self.shortcuts.0.get(place(peer.key()));
        entry.is_some_and(|entry| entry.stamp == stamp(peer)) || self.add_shortcut(peer).is_some()
    }

    #[cold]
    fn add_shortcut(&mut self, peer: Peer) -> Option<LinkId> {
        let (link, place) = (self.active_link(peer)?, place(peer.key()));
        let table = &mut self.shortcuts.0;
        table.resize(table.len().max(place + 1), Shortcut::default());
        table[place] = Shortcut { stamp: stamp(peer), link };
        Some(link)
    }
}
