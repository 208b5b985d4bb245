//! Keeping a put's notice from vouching for data that is not there.
//!
//! The puts to a peer come in *groups*, each of which ends with the first that has a notice. A put
//! can fail long after its call, so it remembers its group.

use smallvec::SmallVec;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd)]
pub(super) struct Group(u64);

#[derive(Default)]
pub(super) struct Notices {
    open: Group,
    /// The groups in which a put has failed.
    spoiled: SmallVec<[Group; 1]>,
}

impl Notices {
    /// The group of a new put.
    pub fn join(&mut self, has_notice: bool) -> Group {
        let group = self.open;
        self.open.0 += u64::from(has_notice);
        group
    }

    pub fn on_failure(&mut self, group: Group, has_notice: bool) {
        self.spoiled.retain(|spoiled| *spoiled != group);
        self.spoiled.extend((!has_notice).then_some(group));
    }

    /// Whether this group's notice may go. Notices take their turns in order.
    pub fn admits(&mut self, group: Group) -> bool {
        let is_spoiled = self.spoiled.contains(&group);
        self.spoiled.retain(|spoiled| *spoiled > group);
        !is_spoiled
    }

    /// The program has added the failed peer again, so it knows what was lost.
    pub fn forgive(&mut self) {
        self.spoiled.clear();
    }
}
