//! Learning from userfaultfd when watched memory is unmapped, moved or discarded.
//!
//! A range can belong to one userfaultfd only, so the process has one monitor. The kernel holds a
//! thread that changes a watched range until the event is read, perhaps inside `free`. So the
//! monitor's thread never allocates, frees or takes a lock: it only copies events into a ring.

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

use crate::fork::Origin;
use crate::memory::Span;
use crate::sync::hold;

const RING: usize = 1024;
/// `UFFDIO_REGISTER_MODE_WP`. No page is ever write-protected, so no fault is reported.
const MODE: u64 = 2;
/// How long a lookup waits for changes under way before it does without the cache. They take
/// microseconds, unless the threads that make and read them are short of a processor.
const PATIENCE: Duration = Duration::from_secs(1);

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
    /// One entry for each [`Watch`]. They may overlap.
    watched: Mutex<Vec<Range<usize>>>,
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
            watched: Mutex::default(),
        };
        let features = uapi::UFFD_FEATURE_EVENT_UNMAP
            | uapi::UFFD_FEATURE_EVENT_REMOVE
            | uapi::UFFD_FEATURE_EVENT_REMAP;
        monitor.control(ioctl::UFFDIO_API, [uapi::UFFD_API.into(), features.into(), 0, 0])?;

        let monitor: &'static Self = Box::leak(Box::new(monitor));
        thread::Builder::new()
            .name("verbline-maps".into())
            .stack_size(256 << 10)
            .spawn(|| monitor.run())?;
        // A thread allocates as it starts, so nothing may be watched before it has.
        while monitor.busy.load(SeqCst) {
            thread::yield_now();
        }
        Ok(monitor)
    }

    /// Each request used here takes a structure of at most four words.
    fn control(&self, request: u32, mut words: [u64; 4]) -> Result<(), Errno> {
        // SAFETY: the kernel touches only `words`. None of these requests changes what a page holds.
        Errno::result(unsafe { libc::ioctl(self.fd.as_raw_fd(), request as _, words.as_mut_ptr()) })
            .map(drop)
    }

    /// Whether no file is behind these watched, present pages. Written pages of a private mapping
    /// look anonymous, yet truncating its file takes them away.
    ///
    /// The request maps absent pages from a file, so here it does nothing. It is invalid for
    /// anonymous memory alone, and takes one mapping at a time.
    fn has_no_file(&self, pages: Range<usize>) -> bool {
        match self.control(ioctl::UFFDIO_CONTINUE, [pages.start as u64, pages.len() as u64, 0, 0]) {
            Err(Errno::ENOENT) if pages.len() > self.page => {
                let middle = pages.start + pages.len() / self.page / 2 * self.page;
                self.has_no_file(pages.start..middle) && self.has_no_file(middle..pages.end)
            }
            outcome => outcome == Err(Errno::EINVAL),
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
        // A change from before now would otherwise cost the first registration at its address.
        Self { monitor, taken: 0 }.settle();
        Some(Self { monitor, taken: monitor.published.load(SeqCst) })
    }

    /// Waits until every change that has begun can be taken, and says whether that came about.
    ///
    /// `munmap` frees its addresses before it raises its event, so another thread can map and send
    /// from them first. Only the kernel knows of that gap: during it, it answers `EAGAIN` to a
    /// request that it would otherwise call invalid.
    pub fn settle(&self) -> bool {
        let mut started = None;
        while self.monitor.control(ioctl::UFFDIO_ZEROPAGE, [0; 4]) == Err(Errno::EAGAIN)
            || self.monitor.busy.load(SeqCst)
        {
            if started.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                return false;
            }
            thread::yield_now();
        }
        true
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
        let monitor = self.monitor;
        let pages =
            span.start / monitor.page * monitor.page..span.end().next_multiple_of(monitor.page);
        let mut watched = hold(&monitor.watched);
        monitor
            .control(ioctl::UFFDIO_REGISTER, [pages.start as u64, pages.len() as u64, MODE, 0])
            .ok()?;
        watched.push(pages.clone());
        Some(Watch { monitor, pages })
    }
}

/// Keeps some pages watched.
pub(super) struct Watch {
    monitor: &'static Monitor,
    pages: Range<usize>,
}

impl Watch {
    /// Whether the pages, which must be present, are all private and anonymous. Others can be
    /// replaced through their file or by another process, with no event.
    pub fn is_private(&self) -> bool {
        const FILE_OR_SHARED: u64 = 1 << 61;
        let page = self.monitor.page;
        let mut entries = [[0; 8]; 512];
        self.monitor.has_no_file(self.pages.clone())
            && (self.pages.start / page..self.pages.end / page).step_by(entries.len()).all(
                |first| {
                    let entries = &mut entries[..(self.pages.end / page - first).min(512)];
                    self.monitor
                        .pagemap
                        .read_exact_at(entries.as_flattened_mut(), first as u64 * 8)
                        .is_ok()
                        && entries
                            .iter()
                            .all(|&entry| u64::from_ne_bytes(entry) & FILE_OR_SHARED == 0)
                },
            )
    }
}

impl Drop for Watch {
    /// Stops watching the pages that no other watch covers, so that the kernel can merge their
    /// mapping with its neighbours again.
    fn drop(&mut self) {
        let mut watched = hold(&self.monitor.watched);
        if let Some(own) = watched.iter().position(|pages| *pages == self.pages) {
            watched.swap_remove(own);
        }
        let Range { mut start, end } = self.pages;
        let mut others: Vec<Range<usize>> = watched
            .iter()
            .filter(|other| other.start < end && start < other.end)
            .cloned()
            .collect();
        others.sort_unstable_by_key(|other| other.start);
        for other in others.into_iter().chain(std::iter::once(end..end)) {
            if start < other.start {
                // It fails if the pages are gone, and then nothing is left to do.
                let _ = self.monitor.control(
                    ioctl::UFFDIO_UNREGISTER,
                    [start as u64, (other.start - start) as u64, 0, 0],
                );
            }
            start = start.max(other.end);
        }
    }
}
