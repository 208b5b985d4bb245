//! The choices that a connector makes about its path: source address, traffic class and service
//! level. The listener takes the last two from the request.

use std::net::{IpAddr, SocketAddr};

use nix::errno::Errno;
use nix::sys::socket::{SockaddrLike, SockaddrStorage};
use slotmap::SecondaryMap;

use super::cm::{Id, IdOption, RESOLVE_TIMEOUT_MS};
use super::sys::{RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS};
use super::{Verbs, check, sys};
use crate::device::{LinkId, ip_of};
use crate::settings::Settings;

const TYPE_OF_SERVICE: IdOption = (RDMA_OPTION_ID, RDMA_OPTION_ID_TOS);
const PATH: IdOption = (RDMA_OPTION_IB, RDMA_OPTION_IB_PATH);

#[derive(Default)]
pub(super) struct Steering {
    traffic_class: u8,
    service_level: u8,
    has_device: bool,
    source: Option<IpAddr>,
    /// For links whose route is being resolved for the second time, as `struct ibv_path_data`.
    paths: SecondaryMap<LinkId, Vec<u8>>,
}

impl Steering {
    pub fn listens_on(&mut self, ip: IpAddr) {
        self.source = (self.has_device && !ip.is_unspecified()).then_some(ip);
    }

    pub fn source(&self, to: SocketAddr) -> Option<IpAddr> {
        self.source.filter(|ip| ip.is_ipv4() == to.is_ipv4())
    }
}

impl Verbs {
    pub fn steered_by(mut self, settings: &Settings) -> Self {
        self.steering.traffic_class = settings.traffic_class as u8;
        self.steering.service_level = settings.service_level as u8;
        self.steering.has_device = !settings.device.is_empty();
        self
    }

    /// Acts on an event of a link that is finding its route, and says whether that used it up.
    ///
    /// The connection manager has no option for a service level, and takes a whole path only in
    /// place of resolving one. So one id resolves the path, and a second is given an altered copy.
    pub(super) fn steer(
        &mut self,
        kind: sys::rdma_cm_event_type::Type,
        link: LinkId,
    ) -> Result<bool, Errno> {
        use sys::rdma_cm_event_type::*;
        let Steering { traffic_class, service_level, .. } = self.steering;
        let Some(id) = self.links.get_mut(link).map(|link| &mut link.id) else { return Ok(false) };
        if kind == RDMA_CM_EVENT_ADDR_RESOLVED {
            if traffic_class != 0 {
                id.set_option(TYPE_OF_SERVICE, &[traffic_class])?;
            }
            let path = self.steering.paths.get(link);
            return path.map_or(Ok(false), |path| id.set_option(PATH, path).map(|()| true));
        }
        if kind != RDMA_CM_EVENT_ROUTE_RESOLVED
            || service_level == 0
            || self.steering.paths.remove(link).is_some()
        {
            return Ok(false);
        }
        let (old, new) = (id.as_ptr(), Id::new(&self.channel)?);
        // SAFETY: both ids are live. The old one has both addresses, and any path that it points to.
        let path = unsafe {
            // iWARP has no path.
            let path =
                encode((*old).route.path_rec.as_ref().ok_or(Errno::EOPNOTSUPP)?, service_level);
            let from = SockaddrStorage::from_raw((&raw const (*old).route.addr).cast(), None);
            let from = from.as_ref().and_then(ip_of).ok_or(Errno::EADDRNOTAVAIL)?;
            let from = SockaddrStorage::from(SocketAddr::new(from, 0));
            let to = &raw mut (*old).route.addr.__bindgen_anon_2.dst_addr;
            (*new.as_ptr()).context = (*old).context;
            check(sys::rdma_resolve_addr(
                new.as_ptr(),
                from.as_ptr().cast_mut(),
                to,
                RESOLVE_TIMEOUT_MS,
            ))?;
            path
        };
        *id = new;
        self.steering.paths.insert(link, path);
        Ok(true)
    }
}

/// A primary path for both directions, as the subnet administrator would send it.
fn encode(path: &sys::ibv_sa_path_rec, service_level: u8) -> Vec<u8> {
    const FLAGS: u32 = 0b10_1011;
    /// "Exactly this", for the MTU, the rate and the packet lifetime.
    const EXACT: u8 = 2 << 6;
    // SAFETY: any bytes are valid for a GID.
    let (to, from) = unsafe { (path.dgid.raw, path.sgid.raw) };
    let flow = u32::from_be(path.flow_label) << 8 | u32::from(path.hop_limit);
    [
        &FLAGS.to_ne_bytes()[..],
        &[0; 12],
        &to,
        &from,
        &path.dlid.to_ne_bytes(),
        &path.slid.to_ne_bytes(),
        &flow.to_be_bytes(),
        &[path.traffic_class, u8::from(path.reversible != 0) << 7 | 1],
        &path.pkey.to_ne_bytes(),
        &[0, service_level, EXACT | path.mtu, EXACT | path.rate, EXACT | path.packet_life_time],
        &[path.preference, 0, 0, 0, 0, 0, 0],
    ]
    .concat()
}
