//! Mapping a local peer's [regions](super::region_file), and using them with no help of its.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;

use memmap2::Advice;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::O_PATH;
use nix::unistd::Pid;
use rustc_hash::FxHashSet;

use super::region_file::{HEADER, Mapping, NAME, OWNER, Rights, SEATS, SEATS_TAKEN, seat_lock};
use crate::device::Visit;
use crate::error::AccessError;
use crate::key::RemoteKey;
use crate::memory::View;

struct Seated {
    mapping: Mapping,
    seat: usize,
}

/// What this process has mapped of one peer's.
pub(super) struct Visitor {
    pid: Pid,
    /// By the peer's descriptor.
    regions: Vec<Option<Box<Seated>>>,
    /// The numbers of the keys whose region could not be mapped lately.
    refused: FxHashSet<u64>,
}

impl Visitor {
    pub fn new(pid: Pid) -> Self {
        Self { pid, regions: Vec::new(), refused: FxHashSet::default() }
    }

    /// The gate says what the key allows, and not the key, which may have been altered.
    #[inline(always)]
    pub fn visit<T>(
        &mut self,
        key: &RemoteKey,
        visit: Visit,
        work: impl FnOnce(&View) -> Result<T, AccessError>,
    ) -> Option<Result<T, AccessError>> {
        let door = key.door?;
        let Seated { mapping, seat } = match self.regions.get(door.file as usize) {
            Some(Some(seated)) if seated.owner() == key.incarnation => seated,
            _ => self.map(door.file, key)?,
        };
        let ([number, terms @ ..], seat) = (mapping.gate(door.gate as usize)?, mapping.seat(*seat));
        let [start, len, rights] = terms.each_ref().map(|term| term.load(Relaxed) as usize);
        fence(Acquire);
        let fits = start.checked_add(len).is_some_and(|end| end <= mapping.raw().len() - HEADER);
        // A closed gate holds 0.
        if !fits || key.region == 0 || visit == Visit::Atomic && rights == Rights::Write as usize {
            return None;
        }
        let writes = visit != Visit::Read;
        if writes {
            seat.store(key.region, SeqCst);
        }
        let mut outcome = Err(AccessError::Revoked);
        if number.load(SeqCst) == key.region {
            let writable = writes && rights != Rights::Read as usize;
            // SAFETY: the bytes lie in our own mapping, into which no reference points. The owner
            // lends none to them while the gate allows writing, or our seat is filled.
            let view =
                unsafe { View::new(mapping.raw().as_mut_ptr().add(HEADER + start), len, writable) };
            outcome = work(&view);
        }
        if writes {
            seat.store(0, Release);
        } else if number.load(Acquire) != key.region {
            // Nobody waits for a reader, so these bytes may be of the memory's next use.
            outcome = Err(AccessError::Revoked);
        }
        Some(outcome)
    }

    #[cold]
    fn map(&mut self, file: u32, key: &RemoteKey) -> Option<&Seated> {
        if self.refused.contains(&key.region) {
            return None;
        }
        let seated = Seated::new(self.pid, file).filter(|it| it.owner() == key.incarnation);
        let Some(seated) = seated else {
            self.refused.insert(key.region);
            return None;
        };
        self.regions.resize_with(self.regions.len().max(file as usize + 1), || None);
        Some(self.regions[file as usize].insert(seated.into()))
    }

    /// Unmaps the regions that their owner has dropped.
    pub fn tidy(&mut self) {
        self.regions.iter_mut().for_each(|place| drop(place.take_if(|it| it.owner() == 0)));
        self.refused = FxHashSet::default();
    }
}

impl Seated {
    fn new(pid: Pid, descriptor: u32) -> Option<Self> {
        // The descriptor may stand for anything by now, so it is not opened until it has the name.
        let theirs = format!("/proc/{pid}/fd/{descriptor}");
        let found = File::options().read(true).custom_flags(O_PATH).open(theirs).ok()?;
        let ours = format!("/proc/thread-self/fd/{}", found.as_raw_fd());
        (fs::read_link(&ours).ok()?.as_os_str() == &*format!("/memfd:{NAME} (deleted)"))
            .then_some(())?;
        let file = File::options().read(true).write(true).open(ours).ok()?;
        let mapping = Mapping::new(&file)?;
        // A child would keep the seat after our death.
        mapping.raw().advise(Advice::DontFork).ok()?;
        let takes = |&seat: &usize| fcntl(&file, FcntlArg::F_OFD_SETLK(&seat_lock(seat))).is_ok();
        let seat = (0..SEATS).find(takes)?;
        mapping.seat(seat).store(0, Relaxed);
        mapping.header()[SEATS_TAKEN].fetch_max(seat as u64 + 1, SeqCst);
        Some(Self { mapping, seat })
    }

    /// The incarnation of its owner, or 0 once that has dropped it.
    #[inline(always)]
    fn owner(&self) -> u64 {
        self.mapping.header()[OWNER].load(Relaxed)
    }
}
