//! Ways to stage what a device meets only on another host, or by a rare chance.

use crate::Address;
use crate::address::Local;
pub use crate::device::rdma::hooks::{insist_on_caching, stall_mapping_monitor};

/// The address that the same endpoint would have on a host whose memory we cannot share.
pub fn on_another_host(address: &Address) -> Address {
    let local = address.local().map(|local| Local { domain: !local.domain, ..local });
    address.clone().with_local(local)
}
