//! An event queue that stays empty. Every control call ends before it returns, but programs such
//! as `fi_pingpong` open one all the same.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;

use super::domain::Fabric;
use super::{Class, Object, base_ops, header, table};
use crate::boundary::{given, nosys, only_flags};
use crate::sys::*;

pub struct Eq {
    _fabric: Arc<Object<Fabric>>,
}

impl Class for Eq {
    type Face = fid_eq;
    const CLASS: u32 = FI_CLASS_EQ;
}

pub static BASE: fi_ops = base_ops::<Eq>();

static OPS: fi_ops_eq = fi_ops_eq {
    size: size_of::<fi_ops_eq>(),
    read: Some(read),
    readerr: Some(read_error),
    write: Some(nosys::of5),
    sread: Some(wait),
    strerror: Some(describe),
};

entry_points! {
    pub fn open(fabric: *mut fid_fabric, attr: *mut fi_eq_attr, out: *mut *mut fid_eq, context: *mut c_void) -> c_int {
        let attr = given(attr)?;
        only_flags(attr.flags, FI_AFFINITY)?;
        super::progress::may_block(attr.wait_obj)?;
        let face = fid_eq { fid: header::<Eq>(&BASE, context), ops: table(&OPS) };
        Object::publish(out, || Ok((face, Eq { _fabric: Object::share(fabric) })))
    }

    fn read(_eq: *mut fid_eq, _event: *mut u32, _buffer: *mut c_void, _len: usize, _flags: u64) -> isize {
        Err::<(), _>(FI_EAGAIN)
    }

    fn read_error(_eq: *mut fid_eq, _entry: *mut fi_eq_err_entry, _flags: u64) -> isize {
        Err::<(), _>(FI_EAGAIN)
    }

    fn wait(_eq: *mut fid_eq, _event: *mut u32, _buffer: *mut c_void, _len: usize, timeout: c_int, _flags: u64) -> isize {
        libc::poll(std::ptr::null_mut(), 0, timeout);
        Err::<(), _>(FI_EAGAIN)
    }

    fn describe(_eq: *mut fid_eq, code: c_int, _data: *const c_void, _buffer: *mut c_char, _len: usize) -> *const c_char {
        Ok(fi_strerror(code))
    }
}
