//! Regions, the one-sided calls on them, and what each region must hold.
//!
//! A region has a word for atomics, a part that never changes, and a part in which every put gets
//! bytes of its own. So what a get must find is known, even when the fate of some puts is not.

use verbline::{Atomic, Error, Permission, Region, RemoteKey, Result, Status, raw::IoVec};

use super::buffers::{BLANK, Shape, bytes, random_len, start, waiting, whole};
use super::census::Op;
use super::ledger::NOTICES;
use super::rounds::Work;
use super::{MOST_RANKS, Storm};
use crate::pattern::assert_same;

const WORD: usize = 8;
/// Where puts begin, and the region's end.
const PUTS: usize = WORD + 28_000;
const SIZE: usize = 68_000;

pub struct Area {
    owner: usize,
    region: Region,
    /// The memory, unless the region has its own. It must be dropped after the region.
    _memory: Vec<u64>,
    key: RemoteKey,
    puts: Vec<Put>,
    /// The ranks that have used it.
    users: [bool; MOST_RANKS],
    /// The values that the atomics that added one have found, and how many more may have.
    found: Vec<u64>,
    unsure: u64,
    /// What it held when it was revoked or its owner went.
    last: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Debug)]
struct Put {
    from: usize,
    offset: usize,
    len: usize,
    notice: Option<usize>,
    failed: bool,
    /// Whether it could be lost with its link and show no error of its own.
    is_blind: bool,
    /// Whether a flush behind it has failed, so that no later one speaks for it.
    is_disowned: bool,
    /// Whether it is known to be in place.
    landed: bool,
}

impl Put {
    fn bytes(&self) -> &'static [u8] {
        bytes(self.offset, self.len)
    }
}

#[derive(Debug)]
pub enum Access {
    Put {
        area: usize,
        put: usize,
    },
    /// `too_late` says that the region was closed before the call.
    Get {
        expected: Expected,
        too_late: bool,
    },
    Atomic {
        area: usize,
        atomic: Atomic,
        too_late: bool,
    },
    /// With the number of puts that each region had at the call.
    Flush(Vec<usize>),
}

pub struct Expected(&'static [u8]);

impl std::fmt::Debug for Expected {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

fn first_bytes(offset: usize, len: usize) -> &'static [u8] {
    &bytes(0, SIZE)[offset..][..len]
}

impl Area {
    fn read(&self, offset: usize, len: usize) -> Vec<u8> {
        let mut found = vec![0; len];
        self.region.read(offset, &mut found).unwrap();
        found
    }

    fn check_landed(&mut self, put: usize) {
        let Put { offset, len, .. } = self.puts[put];
        assert!(
            self.read(offset, len) == self.puts[put].bytes(),
            "{:?} is not in place",
            self.puts[put]
        );
        self.puts[put].landed = true;
    }
}

impl Storm<'_> {
    /// A region of `owner`'s: mostly a live one, and now and then one that has gone.
    fn area_of(&mut self, owner: usize) -> Option<usize> {
        let latest = self.areas.iter().rposition(|area| area.owner == owner);
        let serves = |&area: &usize| self.areas[area].last.is_none() || self.random.u8(..3) == 0;
        let latest = latest.filter(serves);
        if latest.is_some() || !self.is_up(owner) {
            return latest;
        }
        let mut memory = Vec::new();
        let exposed = if self.random.u8(..16) == 0 {
            self.at(owner).expose(SIZE, Permission::ReadWrite)
        } else {
            memory.resize(SIZE / 8, 0_u64);
            let raw = IoVec { base: memory.as_mut_ptr().cast(), len: SIZE };
            // SAFETY: the area keeps the memory for as long as the region, and never borrows it.
            unsafe { self.at(owner).expose_raw(raw, Permission::ReadWrite) }
        };
        self.note_strikes();
        let region = match exposed {
            Ok(region) => region,
            Err(Error::Device(_)) if self.blame.squeezed[owner] || self.blame.broken[owner] => {
                return None;
            }
            Err(error) => panic!("{owner} cannot expose a region: {error}"),
        };
        region.write(WORD, first_bytes(WORD, SIZE - WORD)).unwrap();
        self.census.ran(Op::Expose);
        self.areas.push(Area {
            owner,
            key: region.key(),
            region,
            _memory: memory,
            puts: Vec::new(),
            users: [false; MOST_RANKS],
            found: Vec::new(),
            unsure: 0,
            last: None,
        });
        Some(self.areas.len() - 1)
    }

    pub(super) fn access(&mut self, from: usize, to: usize) {
        let Some(area) = self.area_of(to) else { return };
        self.areas[area].users[from] = true;
        if self.areas[area].last.is_some() {
            self.blame.shake(from, to);
        }
        let (access, shape, request) = match self.random.u8(..10) {
            0..4 => self.put(from, to, area),
            4..7 => self.get(from, to, area),
            _ => self.atomic(from, to, area),
        };
        self.trace(format_args!("{from} accesses region {area} of {to}: {access:?}"));
        // What a put with no notice has done shows in the region.
        let shows = matches!(access, Access::Put { put, .. } if self.areas[area].puts[put].notice.is_none());
        if (shows || matches!(access, Access::Get { .. })) && self.random.u8(..8) == 0 {
            self.blame.put_failed[from][to] |= shows;
            self.areas[area].puts.last_mut().into_iter().for_each(|put| put.is_blind |= shows);
            return self.census.ran(Op::DroppedAccess);
        }
        self.watch(from, Some(to), Work::Access(access), shape, request);
    }

    fn put(&mut self, from: usize, to: usize, area: usize) -> Started {
        let puts = &self.areas[area].puts;
        let (put, offset) = (puts.len(), puts.last().map_or(PUTS, |last| last.offset + last.len));
        let len = random_len(&mut self.random).min(SIZE - offset);
        let (shape, len) = Shape::random(&mut self.random, len);
        let notice =
            (self.random.u8(..3) == 0).then(|| self.enter(from, to, NOTICES, 0, Op::Notify));
        let is_blind = self.ranks[from].is_iwarp || self.ranks[to].is_iwarp;
        self.blame.put_failed[from][to] |= is_blind;
        let [failed, is_disowned, landed] = [false; 3];
        let entry = Put { from, offset, len, notice, failed, is_blind, is_disowned, landed };
        self.areas[area].puts.push(entry);
        let ((at, peer), target) = (self.route(from, to), self.areas[area].key.at(offset));
        let target = notice.map_or(target, |id| target.notify(self.ledger.messages[id].envelope()));
        let request =
            start!(from at, shape, entry.bytes(), |data| at.iput(peer, target, data), whole);
        (Access::Put { area, put }, shape, request)
    }

    fn get(&mut self, from: usize, to: usize, area: usize) -> Started {
        let (random, area) = (&mut self.random, &self.areas[area]);
        let (offset, expected) = match area.puts.iter().rfind(|put| put.landed) {
            Some(put) if random.bool() => (put.offset, put.bytes()),
            _ => {
                let len = random_len(random).min(PUTS - WORD);
                let offset = random.usize(WORD..=PUTS - len);
                (offset, first_bytes(offset, len))
            }
        };
        let (shape, len) = Shape::random(random, expected.len());
        let ((at, peer), target) = (self.route(from, to), area.key.at(offset));
        let request =
            start!(into at, shape, &BLANK[..len], |room| at.iget(peer, target, room), whole);
        let too_late = area.last.is_some() && len > 0;
        (Access::Get { expected: Expected(&expected[..len]), too_late }, shape, request)
    }

    fn atomic(&mut self, from: usize, to: usize, area: usize) -> Started {
        let expected = self.areas[area].found.len() as u64;
        let swap = Atomic::CompareSwap { expected, new: expected + 1 };
        let atomic = if self.random.u8(..3) == 0 { swap } else { Atomic::FetchAdd(1) };
        self.areas[area].unsure += 1;
        let (at, peer) = self.route(from, to);
        let request = at.iatomic(peer, self.areas[area].key.at(0), atomic);
        let too_late = self.areas[area].last.is_some();
        (Access::Atomic { area, atomic, too_late }, Shape::Plain, waiting(request, |()| Vec::new()))
    }

    pub(super) fn flush(&mut self, from: usize, to: usize) {
        self.trace(format_args!("{from} flushes {to}"));
        let counts = self.areas.iter().map(|area| area.puts.len()).collect();
        let blocks = self.random.u8(..4) == 0;
        let (at, peer) = self.route(from, to);
        if blocks {
            let outcome = at.flush(peer);
            self.collect();
            return self.flushed(from, to, counts, outcome);
        }
        let request = waiting(at.iflush(peer), |()| Vec::new());
        self.watch(from, Some(to), Work::Access(Access::Flush(counts)), Shape::Plain, request);
    }

    fn flushed(&mut self, from: usize, to: usize, counts: Vec<usize>, outcome: Result<()>) {
        if let Err(error) = outcome {
            for (area, count) in self.areas.iter_mut().zip(counts).filter(|(it, _)| it.owner == to)
            {
                area.puts[..count].iter_mut().for_each(|put| put.is_disowned |= put.from == from);
            }
            return self.excuse(from, Some(to), &error);
        }
        self.note_strikes();
        self.census.ran(Op::Flush);
        // A flush on a new connection says nothing of the old one's puts.
        let areas = self.areas.iter_mut().zip(counts).filter(|_| !self.blame.parted[from][to]);
        for (area, count) in areas.filter(|(area, _)| area.owner == to && area.last.is_none()) {
            for put in 0..count {
                let Put { from: its, landed, is_disowned, .. } = area.puts[put];
                if its == from && !landed && !is_disowned {
                    area.check_landed(put);
                }
            }
        }
    }

    pub(super) fn accessed(
        &mut self,
        (from, to): (usize, usize),
        access: Access,
        outcome: Result<Status>,
        buffer: &[u8],
    ) {
        match (access, outcome) {
            (Access::Flush(counts), outcome) => self.flushed(from, to, counts, outcome.map(drop)),
            (Access::Put { area, put }, outcome) => {
                let put = &mut self.areas[area].puts[put];
                assert_same(buffer, put.bytes());
                put.failed = outcome.is_err();
                self.blame.put_failed[from][to] |= put.failed;
                match (put.notice, outcome) {
                    (Some(id), outcome) => self.sent(id, outcome.map(drop)),
                    (None, Ok(_)) => self.census.ran(Op::Put),
                    (None, Err(error)) => self.excuse(from, Some(to), &error),
                }
            }
            (_, Err(error)) => self.excuse(from, Some(to), &error),
            (Access::Get { expected, too_late }, Ok(_)) => {
                assert!(!too_late, "a get reads a region that was closed");
                assert_same(buffer, expected.0);
                self.census.ran(Op::Get);
            }
            (Access::Atomic { area, atomic, too_late }, Ok(status)) => {
                assert!(!too_late, "an atomic works on a region that was closed");
                let (area, found) = (&mut self.areas[area], status.data.unwrap());
                area.unsure -= 1;
                match atomic {
                    Atomic::CompareSwap { expected, .. } if expected != found => return,
                    Atomic::CompareSwap { .. } => self.census.ran(Op::CompareSwap),
                    _ => self.census.ran(Op::FetchAdd),
                }
                assert!(!area.found.contains(&found), "two atomics both found {found}");
                area.found.push(found);
            }
        }
    }

    /// Whoever has a put's notice finds its bytes in place, and those of the puts since the last notice.
    pub(super) fn check_notice(&mut self, id: usize) {
        let owners: Vec<_> = self.areas.iter().map(|area| area.owner).collect();
        for area in &mut self.areas {
            let Some(last) = area.puts.iter().position(|put| put.notice == Some(id)) else {
                continue;
            };
            area.check_landed(last);
            let (from, is_only) =
                (area.puts[last].from, owners.iter().filter(|&&it| it == area.owner).count() == 1);
            let vouches = is_only && !self.blame.parted[from][area.owner];
            for put in (0..last).rev().filter(|_| vouches) {
                match area.puts[put] {
                    Put { from: other, .. } if other != from => {}
                    Put { notice: Some(_), .. } => break,
                    _ => area.check_landed(put),
                }
            }
        }
    }

    /// Revokes the rank's region. Those who use it may lose their links.
    pub(super) fn revoke(&mut self, owner: usize) {
        for area in self.areas.iter().filter(|area| area.owner == owner && area.last.is_none()) {
            area.region.revoke();
            let users = (0..MOST_RANKS).filter(|&user| area.users[user]);
            users.for_each(|user| self.blame.shake(user, owner));
        }
        self.freeze_areas(owner);
    }

    /// From now on nothing may change the rank's regions.
    pub(super) fn freeze_areas(&mut self, owner: usize) {
        for area in self.areas.iter_mut().filter(|area| area.owner == owner && area.last.is_none())
        {
            area.last = Some(area.read(0, SIZE));
        }
    }

    /// Once all is quiet, every byte of every region must be accounted for.
    pub(super) fn check_areas(&mut self) {
        for area in std::mem::take(&mut self.areas) {
            let now = area.read(0, SIZE);
            assert!(area.last.is_none_or(|last| last == now), "a closed region has changed");
            let (word, sure) =
                (u64::from_ne_bytes(*now.first_chunk().unwrap()), area.found.len() as u64);
            assert!((sure..=sure + area.unsure).contains(&word), "{sure} atomics left {word}");
            assert!(area.found.iter().all(|&found| found < word), "{:?} left {word}", area.found);
            let end = area.puts.last().map_or(PUTS, |last| last.offset + last.len);
            assert_same(&now[WORD..PUTS], first_bytes(WORD, PUTS - WORD));
            assert_same(&now[end..], first_bytes(end, SIZE - end));
            for put in area.puts {
                let found = &now[put.offset..][..put.len];
                if found != put.bytes() {
                    let may_be_lost = put.failed
                        || self.blame.lossy[put.from][area.owner]
                        || put.is_blind && self.blame.shaken[put.from][area.owner];
                    assert!(may_be_lost && !put.landed, "{put:?} is not in place");
                    let before = first_bytes(put.offset, put.len);
                    let is_mix = found == before
                        || (0..put.len)
                            .all(|at| [before[at], put.bytes()[at]].contains(&found[at]));
                    assert!(is_mix, "{put:?} has left bytes that nobody sent");
                }
            }
        }
    }
}

type Started = (Access, Shape, Box<dyn super::buffers::Waiting>);
