//! Event queues. Every control call ends before it returns, so they hold only what the program writes.

use std::collections::VecDeque;
use std::ffi::{c_char, c_int, c_void};
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use super::domain::{Fabric, lock};
use super::progress::Waits;
use super::{Class, Object, base_ops, header, table};
use crate::boundary::{Result, given, given_mut, list, only_flags};
use crate::sys::*;

pub struct Eq {
    events: Mutex<VecDeque<(u32, Box<[u8]>)>>,
    waits: Waits,
    _fabric: Arc<Object<Fabric>>,
}

impl Class for Eq {
    type Face = fid_eq;
    const CLASS: u32 = FI_CLASS_EQ;
}

impl Eq {
    /// An event that does not fit stays in the queue.
    ///
    /// # Safety
    /// `kind` is null or writable, and `into` is null or has room for `room` bytes.
    unsafe fn take(
        &self,
        kind: *mut u32,
        into: *mut c_void,
        room: usize,
        flags: u64,
    ) -> Result<usize> {
        only_flags(flags, FI_PEEK)?;
        let mut events = lock(&self.events);
        let (its_kind, bytes) = events.front().ok_or(FI_EAGAIN)?;
        let len = bytes.len();
        if len > room || len > 0 && into.is_null() {
            return Err(if len > room { FI_ETOOSMALL as c_int } else { FI_EINVAL });
        }
        // SAFETY: the caller's promise.
        unsafe {
            *given_mut(kind)? = *its_kind;
            into.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), len);
        }
        if flags & FI_PEEK == 0 {
            events.pop_front();
            shrink!(events);
        }
        Ok(len)
    }

    pub fn try_wait(&self) -> Result {
        self.waits.arm()?;
        lock(&self.events).is_empty().then_some(()).ok_or(FI_EAGAIN)
    }
}

pub static BASE: fi_ops = fi_ops { control: Some(control), ..base_ops::<Eq>() };

static OPS: fi_ops_eq = fi_ops_eq {
    size: size_of::<fi_ops_eq>(),
    read: Some(read),
    readerr: Some(read_error),
    write: Some(write),
    sread: Some(wait),
    strerror: Some(describe),
};

entry_points! {
    pub fn open(fabric: *mut fid_fabric, attr: *mut fi_eq_attr, out: *mut *mut fid_eq, context: *mut c_void) -> c_int {
        let attr = given(attr)?;
        only_flags(attr.flags, FI_AFFINITY | FI_WRITE)?;
        let eq = Eq { events: Mutex::default(), waits: Waits::new(attr.wait_obj)?, _fabric: Object::share(fabric) };
        Object::publish(out, || Ok((fid_eq { fid: header::<Eq>(&BASE, context), ops: table(&OPS) }, eq)))
    }

    fn control(eq: *mut fid, command: c_int, argument: *mut c_void) -> c_int {
        Object::<Eq>::at(eq).waits.control(command, argument)
    }

    fn write(eq: *mut fid_eq, kind: u32, bytes: *const c_void, len: usize, flags: u64) -> isize {
        only_flags(flags, 0)?;
        let eq = Object::<Eq>::at(eq);
        lock(&eq.events).push_back((kind, list(bytes.cast::<u8>(), len)?.into()));
        eq.waits.wake();
        Ok(len)
    }

    fn read(eq: *mut fid_eq, kind: *mut u32, into: *mut c_void, room: usize, flags: u64) -> isize {
        Object::<Eq>::at(eq).take(kind, into, room, flags)
    }

    fn read_error(_eq: *mut fid_eq, _entry: *mut fi_eq_err_entry, _flags: u64) -> isize {
        Err::<(), _>(FI_EAGAIN)
    }

    fn wait(eq: *mut fid_eq, kind: *mut u32, into: *mut c_void, room: usize, timeout: c_int, flags: u64) -> isize {
        let eq = Object::<Eq>::at(eq);
        let taken = eq.waits.wait(timeout, || match eq.take(kind, into, room, flags) {
            Err(FI_EAGAIN) => ControlFlow::Continue(false),
            taken => ControlFlow::Break(taken),
        });
        taken?.unwrap_or(Err(FI_EAGAIN))
    }

    fn describe(_eq: *mut fid_eq, code: c_int, _data: *const c_void, _buffer: *mut c_char, _len: usize) -> *const c_char {
        Ok(fi_strerror(code))
    }
}
