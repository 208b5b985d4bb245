//! Completion queues. They grow as needed, so none overruns. Errors keep their place in line.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::Write;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::domain::Domain;
use super::progress::Progress;
use super::{Class, Object, base_ops, header, table};
use crate::boundary::{Result, copy_text, given_mut, only_flags};
use crate::burst::{BURST, is_spent};
use crate::failure::Failure;
use crate::sys::*;

/// The longest text that an error entry carries.
pub const ERROR_TEXT_SIZE: usize = 512;
/// Marks an entry that is an error. libfabric leaves this flag to providers.
const FAILED: u64 = 1 << 63;

/// Every other format is a prefix of this one.
pub type Entry = fi_cq_tagged_entry;

pub struct Cq {
    queue: RefCell<Queue>,
    format: fi_cq_format,
    /// Calls of `fi_cq_signal`, and how many of them have ended a wait.
    signals: AtomicU64,
    heard: AtomicU64,
    pub progress: Progress,
    pub domain: Arc<Object<Domain>>,
}

#[derive(Default)]
struct Queue {
    line: Line,
    /// For each failed entry, why, and how many bytes were cut off.
    failures: VecDeque<(Failure, usize)>,
    /// The text of the last error that was read.
    text: Vec<u8>,
}

/// The entries in order. It is nearly always read to its end, so it need not be a ring.
#[derive(Default)]
struct Line {
    entries: Vec<(Entry, fi_addr_t)>,
    read: usize,
}

impl Line {
    #[inline(always)]
    fn unread(&self) -> &[(Entry, fi_addr_t)] {
        &self.entries[self.read..]
    }

    #[inline(always)]
    fn advance(&mut self, count: usize) {
        self.read += count;
        if self.read == self.entries.len() {
            self.entries.clear();
            self.read = 0;
            if self.entries.capacity() >= BURST {
                self.shrink();
            }
        } else if self.read > self.entries.len() / 2 {
            self.move_up();
        }
    }

    #[inline(never)]
    fn move_up(&mut self) {
        self.entries.drain(..std::mem::take(&mut self.read));
        self.shrink();
    }

    #[cold]
    fn shrink(&mut self) {
        if is_spent(self.entries.len(), self.entries.capacity()) {
            self.entries.shrink_to_fit();
        }
    }
}

impl Class for Cq {
    type Face = fid_cq;
    const CLASS: u32 = FI_CLASS_CQ;
}

impl Cq {
    #[inline(always)]
    pub fn push(&self, entry: Entry, source: fi_addr_t) {
        self.queue.borrow_mut().line.entries.push((entry, source));
        self.progress.wake();
    }

    pub fn push_error(&self, entry: Entry, source: fi_addr_t, failure: Failure, cut: usize) {
        self.queue.borrow_mut().failures.push_back((failure, cut));
        self.push(Entry { flags: entry.flags | FAILED, ..entry }, source);
    }

    /// # Safety
    /// `into` has room for `count` entries of the queue's format. `sources` is null, or has room for as many.
    #[inline(always)]
    unsafe fn take(
        &self,
        into: *mut c_void,
        count: usize,
        sources: *mut fi_addr_t,
    ) -> Result<usize> {
        let line = &mut self.queue.borrow_mut().line;
        let entries = line.unread();
        match entries.first() {
            None => return Err(FI_EAGAIN),
            Some((entry, _)) if entry.flags & FAILED != 0 => return Err(FI_EAVAIL as c_int),
            Some(_) if into.is_null() && count > 0 => return Err(FI_EINVAL),
            Some(_) => {}
        }
        // SAFETY: the caller's promise.
        let taken = unsafe {
            match self.format {
                FI_CQ_FORMAT_TAGGED => copy::<Entry>(entries, into.cast(), count, sources),
                FI_CQ_FORMAT_DATA => copy::<fi_cq_data_entry>(entries, into.cast(), count, sources),
                FI_CQ_FORMAT_MSG => copy::<fi_cq_msg_entry>(entries, into.cast(), count, sources),
                _ => copy::<fi_cq_entry>(entries, into.cast(), count, sources),
            }
        };
        line.advance(taken);
        Ok(taken)
    }

    /// # Safety
    /// As for [`Cq::take`].
    #[inline(always)]
    unsafe fn read(
        &self,
        into: *mut c_void,
        count: usize,
        sources: *mut fi_addr_t,
    ) -> Result<usize> {
        let entered = self.domain.enter();
        let should_yield = self.progress.drive();
        // SAFETY: the caller's promise is the same one.
        let taken = unsafe { self.take(into, count, sources) };
        drop(entered);
        if should_yield && taken.is_err() {
            std::thread::yield_now();
        }
        taken
    }

    /// # Safety
    /// As for [`Cq::take`].
    unsafe fn wait(
        &self,
        into: *mut c_void,
        count: usize,
        sources: *mut fi_addr_t,
        timeout: c_int,
    ) -> Result<usize> {
        // A signal ends every wait that is under way, or else the next.
        let heard = self.heard.load(Ordering::Acquire);
        let is_signalled = || {
            let signals = self.signals.load(Ordering::Acquire);
            self.heard.fetch_max(signals, Ordering::AcqRel);
            signals > heard
        };
        // SAFETY: the caller's promise is the same one.
        let ready = || match unsafe { self.take(into, count, sources) } {
            Err(FI_EAGAIN) if !is_signalled() => None,
            taken => Some(taken),
        };
        self.progress.wait(&self.domain, timeout, ready)?.unwrap_or(Err(FI_EAGAIN))
    }
}

/// # Safety
/// As for [`Cq::take`]. `T` is a prefix of [`Entry`].
#[inline(always)]
unsafe fn copy<T>(
    entries: &[(Entry, fi_addr_t)],
    into: *mut T,
    count: usize,
    sources: *mut fi_addr_t,
) -> usize {
    let mut taken = 0;
    for (entry, source) in entries.iter().take(count) {
        if entry.flags & FAILED != 0 {
            break;
        }
        // SAFETY: the caller's promise.
        unsafe {
            into.add(taken).copy_from_nonoverlapping(ptr::from_ref(entry).cast(), 1);
            if !sources.is_null() {
                sources.add(taken).write(*source);
            }
        }
        taken += 1;
    }
    taken
}

pub static BASE: fi_ops = base_ops::<Cq>();

static OPS: fi_ops_cq = fi_ops_cq {
    size: size_of::<fi_ops_cq>(),
    read: Some(read),
    readfrom: Some(read_from),
    readerr: Some(read_error),
    sread: Some(wait),
    sreadfrom: Some(wait_from),
    signal: Some(signal),
    strerror: Some(describe),
};

entry_points! {
    pub fn open(domain: *mut fid_domain, attr: *mut fi_cq_attr, out: *mut *mut fid_cq, context: *mut c_void) -> c_int {
        let attr = given_mut(attr)?;
        only_flags(attr.flags, FI_AFFINITY)?;
        match attr.format {
            FI_CQ_FORMAT_UNSPEC => attr.format = FI_CQ_FORMAT_CONTEXT,
            FI_CQ_FORMAT_CONTEXT..=FI_CQ_FORMAT_TAGGED => {}
            _ => return Err(FI_EINVAL),
        }
        let cq = Cq {
            queue: RefCell::default(),
            format: attr.format,
            signals: AtomicU64::new(0),
            heard: AtomicU64::new(0),
            progress: Progress::new(attr.wait_obj)?,
            domain: Object::share(domain),
        };
        Object::publish(out, || Ok((fid_cq { fid: header::<Cq>(&BASE, context), ops: table(&OPS) }, cq)))
    }

    fn read(cq: *mut fid_cq, into: *mut c_void, count: usize) -> isize {
        Object::<Cq>::at(cq).read(into, count, ptr::null_mut())
    }

    fn read_from(cq: *mut fid_cq, into: *mut c_void, count: usize, sources: *mut fi_addr_t) -> isize {
        Object::<Cq>::at(cq).read(into, count, sources)
    }

    // A threshold is a hint, which the manual lets a provider ignore.
    fn wait(cq: *mut fid_cq, into: *mut c_void, count: usize, _threshold: *const c_void, timeout: c_int) -> isize {
        Object::<Cq>::at(cq).wait(into, count, ptr::null_mut(), timeout)
    }

    fn wait_from(cq: *mut fid_cq, into: *mut c_void, count: usize, sources: *mut fi_addr_t, _threshold: *const c_void, timeout: c_int) -> isize {
        Object::<Cq>::at(cq).wait(into, count, sources, timeout)
    }

    fn signal(cq: *mut fid_cq) -> c_int {
        let cq = Object::<Cq>::at(cq);
        cq.signals.fetch_add(1, Ordering::Release);
        cq.progress.ring();
        Ok(())
    }

    // The structure has grown twice, so only the fields of the program's version are touched.
    fn read_error(cq: *mut fid_cq, out: *mut fi_cq_err_entry, _flags: u64) -> isize {
        if out.is_null() {
            return Err(FI_EINVAL);
        }
        let cq = Object::<Cq>::at(cq);
        let _entered = cq.domain.enter();
        let Queue { line, failures, text } = &mut *cq.queue.borrow_mut();
        let &(entry, source) = line.unread().first().filter(|(entry, _)| entry.flags & FAILED != 0).ok_or(FI_EAGAIN)?;
        let (Failure { code, error }, cut) = failures.pop_front().ok_or(FI_EAGAIN)?;
        if is_spent(failures.len(), failures.capacity()) {
            failures.shrink_to_fit();
        }
        line.advance(1);
        out.cast::<Entry>().write(Entry { flags: entry.flags & !FAILED, ..entry });
        ((*out).olen, (*out).err, (*out).prov_errno) = (cut, code, code);

        text.clear();
        let _ = write!(text, "{error}");
        text.truncate(ERROR_TEXT_SIZE - 1);
        let has_size = cq.domain.api >= version(1, 5);
        if has_size && (*out).err_data_size > 0 && !(*out).err_data.is_null() {
            (*out).err_data_size = copy_text(text, (*out).err_data.cast(), (*out).err_data_size);
        } else {
            // The size stays zero, or a program that reuses its entry would lend us our own text.
            text.push(0);
            (*out).err_data = text.as_mut_ptr().cast();
        }
        if cq.domain.api >= version(1, 20) {
            (&raw mut (*out).err_data_size).add(1).cast::<fi_addr_t>().write(source);
        }
        Ok(1)
    }

    fn describe(_cq: *mut fid_cq, code: c_int, data: *const c_void, buffer: *mut c_char, len: usize) -> *const c_char {
        let text = if data.is_null() { fi_strerror(code) } else { data.cast() };
        let copied = copy_text(CStr::from_ptr(text).to_bytes(), buffer.cast(), len);
        Ok(if copied > 0 { buffer.cast_const() } else { text })
    }
}
