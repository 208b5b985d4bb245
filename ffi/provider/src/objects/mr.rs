//! Memory regions, as objects that a program opens and closes.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use verbline::raw::IoVec;

use super::domain::Domain;
use super::{Class, Object, base_ops, header};
use crate::boundary::{given, list, only_flags, outcome};
use crate::sys::*;

struct Mr {
    domain: Arc<Object<Domain>>,
    key: u64,
}

impl Class for Mr {
    type Face = fid_mr;
    const CLASS: u32 = FI_CLASS_MR;
}

impl Drop for Mr {
    fn drop(&mut self) {
        self.domain.registry().remove(self.key);
    }
}

static BASE: fi_ops = base_ops::<Mr>();

pub static OPS: fi_ops_mr = fi_ops_mr {
    size: size_of::<fi_ops_mr>(),
    reg: Some(register),
    regv: Some(register_list),
    regattr: Some(register_described),
};

entry_points! {
    fn register(domain: *mut fid, start: *const c_void, len: usize, access: u64, offset: u64, _key: u64, flags: u64, out: *mut *mut fid_mr, context: *mut c_void) -> c_int {
        only_flags(flags, FI_HMEM_HOST_ALLOC)?;
        if offset != 0 || start.is_null() && len > 0 || start.addr().checked_add(len).is_none() {
            return Err(FI_EINVAL);
        }
        Object::publish(out, || {
            let domain = Object::<Domain>::share(domain);
            let base = if domain.virtual_addresses { start.addr() as u64 } else { 0 };
            let memory = IoVec { base: start.cast_mut().cast(), len };
            let key = domain.registry().register(memory, base, access, domain.mends_keys)?;
            let face = fid_mr { fid: header::<Mr>(&BASE, context), mem_desc: std::ptr::null_mut(), key };
            Ok((face, Mr { domain, key }))
        })
    }

    fn register_list(domain: *mut fid, iovs: *const iovec, count: usize, access: u64, offset: u64, key: u64, flags: u64, out: *mut *mut fid_mr, context: *mut c_void) -> c_int {
        let [iov] = list(iovs, count)? else { return Err(FI_EINVAL) };
        outcome(register(domain, iov.iov_base, iov.iov_len, access, offset, key, flags, out, context))
    }

    fn register_described(domain: *mut fid, attr: *const fi_mr_attr, flags: u64, out: *mut *mut fid_mr) -> c_int {
        // Its later fields mean nothing without `FI_HMEM` or an authorization key.
        let attr = given(attr)?;
        outcome(register_list(domain, attr.mr_iov, attr.iov_count, attr.access, attr.offset, attr.requested_key, flags, out, attr.context))
    }
}
