//! `fi_cq(3)`.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::Write;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::boundary::{Result, copy_text, given_mut, only_flags};
use crate::engine::Engine;
use crate::failure::Failure;
use crate::objects::cq::{self, ERROR_TEXT_SIZE, Entry};
use crate::objects::progress::Progress;
use crate::objects::{Object, base_ops, header, table};
use crate::sys::*;

pub type Cq = cq::Cq<Engine>;

impl Cq {
    fn is_signalled(&self, heard: u64) -> bool {
        let signals = self.signals.load(Ordering::Acquire);
        self.heard.fetch_max(signals, Ordering::AcqRel);
        signals > heard
    }

    pub fn try_wait(&self) -> Result {
        let heard = self.heard.load(Ordering::Acquire);
        self.progress.try_wait(|| !self.queue.borrow().is_empty() || self.is_signalled(heard))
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
        // SAFETY: the caller's promise is the same one.
        let ready = || match unsafe { self.take(into, count, sources) } {
            Err(FI_EAGAIN) if !self.is_signalled(heard) => None,
            taken => Some(taken),
        };
        self.progress.wait(timeout, ready)?.unwrap_or(Err(FI_EAGAIN))
    }
}

#[inline(always)]
fn has_entries(taken: &Result<usize>) -> bool {
    matches!(taken, Ok(1..))
}

pub static BASE: fi_ops = fi_ops { control: Some(control), ..base_ops::<Cq>() };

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
            progress: Progress::new(Object::share(domain), attr.wait_obj)?,
        };
        Object::publish(out, || Ok((fid_cq { fid: header::<Cq>(&BASE, context), ops: table(&OPS) }, cq)))
    }

    fn control(cq: *mut fid, command: c_int, argument: *mut c_void) -> c_int {
        Object::<Cq>::at(cq).progress.waits.control(command, argument)
    }

    fn read(cq: *mut fid_cq, into: *mut c_void, count: usize) -> isize {
        let cq = Object::<Cq>::at(cq);
        cq.progress.poll(#[inline(always)] || cq.take(into, count, ptr::null_mut()), has_entries)
    }

    fn read_from(cq: *mut fid_cq, into: *mut c_void, count: usize, sources: *mut fi_addr_t) -> isize {
        let cq = Object::<Cq>::at(cq);
        cq.progress.poll(|| cq.take(into, count, sources), has_entries)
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
        cq.progress.waits.wake();
        Ok(())
    }

    // The structure has grown twice, so only the fields of the program's version are touched.
    fn read_error(cq: *mut fid_cq, out: *mut fi_cq_err_entry, _flags: u64) -> isize {
        if out.is_null() {
            return Err(FI_EINVAL);
        }
        let cq = Object::<Cq>::at(cq);
        let _entered = cq.progress.domain.enter();
        let queue = &mut *cq.queue.borrow_mut();
        let (entry, source, Failure { code, error }, cut) = queue.pop_error().ok_or(FI_EAGAIN)?;
        cq.progress.waits.pace(true);
        out.cast::<Entry>().write(entry);
        ((*out).olen, (*out).err, (*out).prov_errno) = (cut, code, code);

        let text = &mut queue.text;
        text.clear();
        let _ = write!(text, "{error}");
        text.truncate(ERROR_TEXT_SIZE - 1);
        let has_size = cq.progress.domain.api >= version(1, 5);
        if has_size && (*out).err_data_size > 0 && !(*out).err_data.is_null() {
            (*out).err_data_size = copy_text(text, (*out).err_data.cast(), (*out).err_data_size);
        } else {
            // The size stays zero, or a program that reuses its entry would lend us our own text.
            text.push(0);
            (*out).err_data = text.as_mut_ptr().cast();
        }
        if cq.progress.domain.api >= version(1, 20) {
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
