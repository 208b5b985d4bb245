//! The fabric, which only opens domains and event queues.

use std::ffi::{c_int, c_void};

use super::{Class, Object, base_ops, domain, eq, header, table};
use crate::boundary::nosys;
use crate::sys::*;

pub struct Fabric;

impl Class for Fabric {
    type Face = fid_fabric;
    const CLASS: u32 = FI_CLASS_FABRIC;
}

static BASE: fi_ops = base_ops::<Fabric>();

static OPS: fi_ops_fabric = fi_ops_fabric {
    size: size_of::<fi_ops_fabric>(),
    domain: Some(domain::open),
    passive_ep: Some(nosys::of4),
    eq_open: Some(eq::open),
    wait_open: Some(nosys::of3),
    trywait: Some(nosys::of3),
    domain2: Some(nosys::of5),
};

entry_points! {
    pub fn open(_attr: *mut fi_fabric_attr, out: *mut *mut fid_fabric, context: *mut c_void) -> c_int {
        // libfabric fills in the version.
        let face = fid_fabric { fid: header::<Fabric>(&BASE, context), ops: table(&OPS), api_version: 0 };
        Object::publish(out, || Ok((face, Fabric)))
    }
}
