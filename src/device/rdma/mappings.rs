//! Learning from userfaultfd when watched memory is unmapped, moved or discarded.
//!
//! A range can belong to one userfaultfd only, so the process has one monitor. The kernel holds a
//! thread that changes a watched range until the event is read, perhaps inside `free`. So the
//! monitor's thread never allocates, frees or takes a lock: it only copies events into a ring.
//!
//! Watching a part of a mapping splits it, and `mremap` refuses a range with a split. So mappings
//! are watched whole, with their neighbours, until they go or the process has no cache left.

use std::fs::File;
use std::mem;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use linux_raw_sys::{general as uapi, ioctl};
use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::SigSet;
use nix::unistd::{SysconfVar, sysconf};

use super::address_space::{self, Anonymous};
use crate::fork::Origin;
use crate::memory::Span;
use crate::sync::hold;

const RING: usize = 1024;
/// `UFFDIO_REGISTER_MODE_WP`. No page is ever write-protected, so no fault is reported.
const MODE: u64 = 2;
/// How long a lookup waits for changes under way before it does without the cache. The endpoint is
/// locked meanwhile, and a registration costs about as much.
const PATIENCE: Duration = Duration::from_micros(100);
/// Reading `/proc` takes one part in this many of the time at most, taken over a second. A program
/// that maps a new buffer for each transfer gains nothing by it.
const SURVEY_SHARE: u32 = 20;
/// Passes over the mappings, which other threads may change between a reading and its use.
const PASSES: usize = 3;

struct Monitor {
    fd: OwnedFd,
    pagemap: File,
    page: usize,
    /// A forked child has the descriptor but not the thread or the watches.
    origin: Origin,
    /// Whether the thread may have an event that is not in the ring yet.
    busy: AtomicBool,
    ring: [[AtomicUsize; 2]; RING],
    published: AtomicUsize,
    /// Held while mappings are added or given up.
    users: Mutex<Users>,
}

struct Users {
    caches: usize,
    next_survey: Instant,
}

fn a_second_before(time: Instant) -> Instant {
    time.checked_sub(Duration::from_secs(1)).unwrap_or(time)
}

impl Monitor {
    fn get() -> Option<&'static Self> {
        static MONITOR: OnceLock<Option<&'static Monitor>> = OnceLock::new();
        let start = || {
            Self::start()
                .inspect_err(|error| {
                    note!(Info, "no registration cache, for lack of userfaultfd: {error}")
                })
                .ok()
        };
        MONITOR.get_or_init(start).filter(|monitor| !monitor.origin.is_inherited())
    }

    fn start() -> std::io::Result<&'static Self> {
        let flags = libc::O_CLOEXEC | libc::O_NONBLOCK;
        // SAFETY: the call takes only flags.
        let open =
            |flags: i32| Errno::result(unsafe { libc::syscall(libc::SYS_userfaultfd, flags) });
        // Kernels before 5.11 do not know the flag that lets ordinary users in.
        let fd = open(flags | uapi::UFFD_USER_MODE_ONLY as i32).or_else(|_| open(flags))?;
        let monitor = Self {
            // SAFETY: the descriptor is new and ours.
            fd: unsafe { OwnedFd::from_raw_fd(fd as i32) },
            pagemap: File::open("/proc/self/pagemap")?,
            page: sysconf(SysconfVar::PAGE_SIZE)?.unwrap_or(4096) as usize,
            origin: Origin::here(),
            busy: AtomicBool::new(true),
            ring: [const { [const { AtomicUsize::new(0) }; 2] }; RING],
            published: AtomicUsize::new(0),
            users: Mutex::new(Users { caches: 0, next_survey: a_second_before(Instant::now()) }),
        };
        let features = uapi::UFFD_FEATURE_EVENT_UNMAP
            | uapi::UFFD_FEATURE_EVENT_REMOVE
            | uapi::UFFD_FEATURE_EVENT_REMAP;
        monitor.control(ioctl::UFFDIO_API, [uapi::UFFD_API.into(), features.into(), 0, 0])?;
        // Nothing is watched yet, but kernels before 5.13 give every page the same answer.
        let any_page = monitor.pages(Span::new((&raw const monitor).cast(), 1));
        if monitor.is_watched(any_page) != Some(false) {
            return Err(Errno::EOPNOTSUPP.into());
        }

        let monitor: &'static Self = Box::leak(Box::new(monitor));
        thread::Builder::new()
            .name("verbline-maps".into())
            .stack_size(256 << 10)
            .spawn(|| monitor.run())?;
        // A thread allocates as it starts, so nothing may be watched before it has.
        while monitor.busy.load(SeqCst) {
            thread::sleep(PATIENCE);
        }
        Ok(monitor)
    }

    /// Each request used here takes a structure of at most four words.
    fn control(&self, request: u32, mut words: [u64; 4]) -> Result<(), Errno> {
        // SAFETY: the kernel touches only `words`. None of these requests changes what a page holds.
        Errno::result(unsafe { libc::ioctl(self.fd.as_raw_fd(), request as _, words.as_mut_ptr()) })
            .map(drop)
    }

    fn pages(&self, span: Span) -> Range<usize> {
        span.start / self.page * self.page..span.end().next_multiple_of(self.page)
    }

    fn register(&self, pages: &Range<usize>) -> Result<(), Errno> {
        self.control(ioctl::UFFDIO_REGISTER, [pages.start as u64, pages.len() as u64, MODE, 0])
    }

    /// Whether a userfaultfd watches all these pages, and no file is behind them. Written pages of
    /// a private mapping look anonymous, yet truncating its file takes them away.
    ///
    /// It is `None` while a change is under way. `munmap` frees its addresses before it raises its
    /// event, so another thread can map and send from them first. Only the kernel knows of that gap.
    ///
    /// The request maps absent pages from a file, so here it does nothing. It is invalid for
    /// anonymous memory alone, and takes one watched mapping at a time.
    fn is_watched(&self, pages: Range<usize>) -> Option<bool> {
        match self.control(ioctl::UFFDIO_CONTINUE, [pages.start as u64, pages.len() as u64, 0, 0]) {
            Err(Errno::EAGAIN) => None,
            Err(Errno::ENOENT) if pages.len() > self.page => {
                let middle = pages.start + pages.len() / self.page / 2 * self.page;
                Some(self.is_watched(pages.start..middle)? && self.is_watched(middle..pages.end)?)
            }
            outcome => Some(outcome == Err(Errno::EINVAL)),
        }
    }

    /// Starts to watch the mappings of `pages`, and those that could join them.
    fn watch_around(&self, pages: &Range<usize>) -> Option<()> {
        if address_space::userfaultfds().ok()? > 1 {
            // A mapping can have one only, and the program's must not be refused.
            return None;
        }
        let mut done = 0..0;
        for _ in 0..PASSES {
            let mappings = Anonymous::read().ok()?;
            let run = mappings.run_around(pages)?;
            let whole = run[0].start..run[run.len() - 1].end;
            if done.start <= whole.start && whole.end <= done.end {
                break;
            }
            if self.register(&whole).is_err() {
                // The kernel refuses some kinds of mapping, which merge with no other either.
                for mapping in run {
                    let is_needed = mapping.start < pages.end && pages.start < mapping.end;
                    self.register(mapping).ok().or((!is_needed).then_some(()))?;
                }
            }
            done = whole;
        }
        Some(())
    }

    /// Gives every mapping up.
    fn unwatch_all(&self) {
        for _ in 0..PASSES {
            let Ok(Anonymous(mut mappings)) = Anonymous::read() else { return };
            // Registering again changes nothing, and fails if the watch is another's.
            mappings.retain(|mapping| {
                self.is_watched(mapping.start..mapping.start + self.page) != Some(false)
                    && self.register(mapping).is_ok()
            });
            if mappings.is_empty() {
                return;
            }
            for mapping in mappings {
                let range = [mapping.start as u64, mapping.len() as u64, 0, 0];
                // It fails if the pages are gone, and then nothing is left to do.
                let _ = self.control(ioctl::UFFDIO_UNREGISTER, range);
            }
        }
    }

    fn run(&self) -> ! {
        let _ = SigSet::all().thread_block();
        loop {
            self.busy.store(false, SeqCst);
            let _ = poll(&mut [PollFd::new(self.fd.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
            self.busy.store(true, SeqCst);
            let mut message = [0; mem::size_of::<uapi::uffd_msg>()];
            while nix::unistd::read(&self.fd, &mut message) == Ok(message.len()) {
                // The kind of event, and then its arguments.
                let [_, first, second, third]: [usize; 4] = zerocopy::transmute!(message);
                let end = if u32::from(message[0]) == uapi::UFFD_EVENT_REMAP {
                    first + third
                } else {
                    second
                };
                let [start_slot, end_slot] = &self.ring[self.published.load(SeqCst) % RING];
                start_slot.store(first, SeqCst);
                end_slot.store(end, SeqCst);
                self.published.fetch_add(1, SeqCst);
            }
        }
    }
}

/// One reader of the changes.
pub(super) struct Changes {
    monitor: &'static Monitor,
    taken: usize,
}

impl Changes {
    /// `None` where userfaultfd is missing or forbidden.
    pub fn subscribe() -> Option<Self> {
        let monitor = Monitor::get()?;
        hold(&monitor.users).caches += 1;
        let mut changes = Self { monitor, taken: 0 };
        // A change from before now would otherwise cost the first registration at its address.
        changes.settle(Span::new((&raw const *monitor).cast(), 1));
        changes.taken = monitor.published.load(SeqCst);
        Some(changes)
    }

    /// Waits until every change that has begun can be taken, or briefly and returns `None`. Says
    /// whether `span` is watched: `shmat` can replace a mapping with no event.
    pub fn settle(&self, span: Span) -> Option<bool> {
        let mut started = None;
        loop {
            let watched = self.monitor.is_watched(self.monitor.pages(span));
            if watched.is_some() && !self.monitor.busy.load(SeqCst) && !hooks::is_stalled() {
                return watched;
            }
            if started.get_or_insert_with(Instant::now).elapsed() > PATIENCE && !hooks::insists() {
                return None;
            }
            thread::yield_now();
        }
    }

    /// The next range that has changed. A reader that fell too far behind gets all memory.
    pub fn take(&mut self) -> Option<Range<usize>> {
        let Monitor { ring, published, .. } = self.monitor;
        if self.taken == published.load(SeqCst) {
            return None;
        }
        let [start, end] = ring[self.taken % RING].each_ref().map(|word| word.load(SeqCst));
        let published = published.load(SeqCst);
        if published - self.taken >= RING {
            self.taken = published;
            return Some(0..usize::MAX);
        }
        self.taken += 1;
        Some(start..end)
    }

    pub fn watch(&self, span: Span) -> Option<Watch> {
        let (monitor, pages) = (self.monitor, self.monitor.pages(span));
        if self.settle(span)? {
            // This splits nothing if the watch is ours, and fails if it is another's.
            monitor.register(&pages).ok()?;
        } else {
            // Another endpoint's survey is no reason to hold this one up.
            let (mut users, started) = (monitor.users.try_lock().ok()?, Instant::now());
            if started < users.next_survey && !hooks::insists() {
                return None;
            }
            let watched = monitor.watch_around(&pages);
            let earliest = a_second_before(started);
            users.next_survey = users.next_survey.max(earliest) + started.elapsed() * SURVEY_SHARE;
            watched?;
        }
        Some(Watch { monitor, pages })
    }
}

impl Drop for Changes {
    fn drop(&mut self) {
        if !self.monitor.origin.is_inherited() {
            let mut users = hold(&self.monitor.users);
            users.caches -= 1;
            if users.caches == 0 {
                self.monitor.unwatch_all();
            }
        }
    }
}

/// Pages that are watched.
pub(super) struct Watch {
    monitor: &'static Monitor,
    pages: Range<usize>,
}

impl Watch {
    /// Whether the pages, which must be present, are all private and anonymous. Others can be
    /// replaced through their file or by another process, with no event. One that is absent though
    /// it was just pinned is a GPU's, behind a `PROT_NONE` mapping, and is freed with none either.
    pub fn is_private(&self) -> bool {
        const PRESENT: u64 = 1 << 63;
        const FILE_OR_SHARED: u64 = 1 << 61;
        let page = self.monitor.page;
        let mut entries = [[0; 8]; 512];
        (self.pages.start / page..self.pages.end / page).step_by(entries.len()).all(|first| {
            let entries = &mut entries[..(self.pages.end / page - first).min(512)];
            self.monitor.pagemap.read_exact_at(entries.as_flattened_mut(), first as u64 * 8).is_ok()
                && entries
                    .iter()
                    .all(|&entry| u64::from_ne_bytes(entry) & (PRESENT | FILE_OR_SHARED) == PRESENT)
        })
    }
}

/// Ways to take the scheduler out of a test. Other builds never set them.
pub(crate) mod hooks {
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::Relaxed;

    static INSISTS: AtomicBool = AtomicBool::new(false);
    static STALLED: AtomicBool = AtomicBool::new(false);

    /// Has the registration cache take whatever time it needs, and overlook page faults, so that its
    /// counters are exact.
    #[cfg(feature = "__testing")]
    pub fn insist_on_caching(insists: bool) {
        INSISTS.store(insists, Relaxed);
    }

    /// Acts as if the thread that reads the changes of mappings got no processor.
    #[cfg(feature = "__testing")]
    pub fn stall_mapping_monitor(stalled: bool) {
        STALLED.store(stalled, Relaxed);
    }

    pub(crate) fn insists() -> bool {
        INSISTS.load(Relaxed)
    }

    pub(super) fn is_stalled() -> bool {
        STALLED.load(Relaxed)
    }
}
