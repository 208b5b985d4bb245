//! `fi_fabric(3)` and `fi_domain(3)`: the tables that open every other object.

use std::ffi::{c_int, c_void};

use super::{atomic, counter, cq, endpoint};
use crate::boundary::{given, list, nosys};
use crate::objects::domain::{Domain, Fabric};
use crate::objects::{Object, av, base_ops, eq, header, mr, table};
use crate::sys::*;

static BASE: fi_ops = base_ops::<Fabric>();

static OPS: fi_ops_fabric = fi_ops_fabric {
    size: size_of::<fi_ops_fabric>(),
    domain: Some(open_domain),
    passive_ep: Some(nosys::of4),
    eq_open: Some(eq::open),
    wait_open: Some(nosys::of3),
    trywait: Some(try_wait),
    domain2: Some(nosys::of5),
};

static DOMAIN_BASE: fi_ops = base_ops::<Domain>();

static DOMAIN_OPS: fi_ops_domain = fi_ops_domain {
    size: size_of::<fi_ops_domain>(),
    av_open: Some(av::open),
    cq_open: Some(cq::open),
    endpoint: Some(endpoint::open),
    scalable_ep: Some(nosys::of4),
    cntr_open: Some(counter::open),
    poll_open: Some(nosys::of3),
    stx_ctx: Some(nosys::of4),
    srx_ctx: Some(nosys::of4),
    query_atomic: Some(atomic::query),
    query_collective: Some(nosys::of4),
    endpoint2: Some(nosys::of5),
};

entry_points! {
    pub fn open(_attr: *mut fi_fabric_attr, out: *mut *mut fid_fabric, context: *mut c_void) -> c_int {
        // libfabric fills in the version.
        let face = fid_fabric { fid: header::<Fabric>(&BASE, context), ops: table(&OPS), api_version: 0 };
        Object::publish(out, || Ok((face, Fabric)))
    }

    fn try_wait(_fabric: *mut fid_fabric, handles: *mut *mut fid, count: c_int) -> c_int {
        list(handles, count as usize)?.iter().try_for_each(|&handle| {
            (Object::<cq::Cq>::recognise(handle, &cq::BASE).map(|cq| cq.try_wait()))
                .or_else(|| Object::<counter::Counter>::recognise(handle, &counter::BASE).map(|it| it.try_wait()))
                .or_else(|| Object::<eq::Eq>::recognise(handle, &eq::BASE).map(|eq| eq.try_wait()))
                .unwrap_or(Err(FI_EINVAL))
        })
    }

    fn open_domain(fabric: *mut fid_fabric, info: *mut fi_info, out: *mut *mut fid_domain, context: *mut c_void) -> c_int {
        let attr = given(given(info)?.domain_attr)?;
        let domain = Domain::new(Object::share(fabric), (*fabric).api_version, attr);
        let face = fid_domain { fid: header::<Domain>(&DOMAIN_BASE, context), ops: table(&DOMAIN_OPS), mr: table(&mr::OPS) };
        Object::publish(out, || Ok((face, domain)))
    }
}
