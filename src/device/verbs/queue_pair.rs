//! A connection-manager id with its reliable queue pair, from creation to release.

use std::mem;
use std::ptr::{self, NonNull};

use nix::errno::Errno;

use super::cm::Id;
use super::nic::{Nic, is_iwarp, query_port};
use super::release::must_release;
use super::sys::ibv_qp_attr_mask as Mask;
use super::{check, sys};
use crate::device::PrivateData;
use crate::device::adapter::QueueSizes;

pub(super) struct Link {
    pub id: Id,
    /// A peer's request that we have not accepted.
    unanswered: bool,
}

/// `rdma_connect` or `rdma_accept`.
type Greet = unsafe fn(*mut sys::rdma_cm_id, *mut sys::rdma_conn_param) -> i32;

impl Link {
    pub fn new(id: Id) -> Self {
        Self { id, unanswered: false }
    }

    pub fn requested(id: Id) -> Self {
        Self { id, unanswered: true }
    }

    pub fn create_queue_pair(
        &mut self,
        nic: &mut Nic,
        cq: NonNull<sys::ibv_cq>,
        sizes: QueueSizes,
    ) -> Result<u32, Errno> {
        let wished = sizes.inline.min(nic.inline_limit);
        let (asked, granted) = with_most_inline(wished, |inline| {
            let mut attributes = sys::ibv_qp_init_attr {
                qp_context: ptr::null_mut(),
                send_cq: cq.as_ptr(),
                recv_cq: cq.as_ptr(),
                srq: ptr::null_mut(),
                cap: sys::ibv_qp_cap {
                    max_send_wr: sizes.sends,
                    max_recv_wr: sizes.receives,
                    max_send_sge: 1,
                    max_recv_sge: 1,
                    max_inline_data: inline,
                },
                qp_type: sys::ibv_qp_type::IBV_QPT_RC,
                sq_sig_all: 0,
            };
            Errno::clear();
            // SAFETY: the id, the domain and the queue are live and on one device.
            check(unsafe { sys::rdma_create_qp(self.id.as_ptr(), nic.domain(), &mut attributes) })?;
            Ok(attributes.cap.max_inline_data)
        })?;
        if asked < wished {
            nic.inline_limit = asked;
        }
        Ok(asked.min(granted))
    }

    pub fn greet(
        &mut self,
        call: Greet,
        private_data: &PrivateData,
        reads: u8,
    ) -> Result<(), Errno> {
        // SAFETY: an id that has a queue pair has a live context.
        let has_room = unsafe { is_iwarp(self.id.fields().verbs) };
        let private_data = [private_data, &[reads][..has_room.into()]].concat();
        let mut offer = sys::rdma_conn_param {
            private_data: private_data.as_ptr().cast(),
            private_data_len: private_data.len() as u8,
            responder_resources: reads,
            initiator_depth: reads,
            flow_control: 0,
            retry_count: 7,
            // Credits guarantee a posted receive. A missing one must show in tests, but a driver's
            // slip should not cost a user the connection. 7 would be for ever.
            rnr_retry_count: if cfg!(feature = "__testing") { 0 } else { 6 },
            srq: 0,
            qp_num: 0,
        };
        // SAFETY: the id is live, and the call copies the data.
        check(unsafe { call(self.id.as_ptr(), &mut offer) })?;
        self.unanswered = false;
        Ok(())
    }

    pub fn reject(&mut self, private_data: &PrivateData) {
        if std::mem::take(&mut self.unanswered) {
            // SAFETY: the id is live, and the call copies the data. If the peer has given up, it fails.
            unsafe {
                sys::rdma_reject(
                    self.id.as_ptr(),
                    private_data.as_ptr().cast(),
                    private_data.len() as u8,
                )
            };
        }
    }

    /// Makes the queue pair of an id that is bound to a local address its own peer.
    pub fn connect_to_itself(&mut self, atomics: bool) -> Result<(), Errno> {
        let id = self.id.fields();
        let qp = self.id.queue_pair().ok_or(Errno::ENOTCONN)?.as_ptr();
        let context = NonNull::new(id.verbs).ok_or(Errno::ENODEV)?;
        let port = query_port(context, id.port_num)?;
        // SAFETY: the id, its context and its queue pair are live. Zeros are valid for both
        // structures, and any bytes are valid for a GID.
        unsafe {
            let gid = id.route.addr.addr.ibaddr.sgid;
            let is_ours = |&index: &i32| {
                let mut entry: sys::ibv_gid = mem::zeroed();
                sys::ibv_query_gid(id.verbs, id.port_num, index, &mut entry) == 0
                    && entry.raw == gid.raw
            };
            let mut attributes: sys::ibv_qp_attr = mem::zeroed();
            attributes.qp_state = sys::ibv_qp_state::IBV_QPS_RTR;
            attributes.path_mtu = port.active_mtu;
            attributes.dest_qp_num = (*qp).qp_num;
            attributes.ah_attr.dlid = port.lid;
            attributes.ah_attr.port_num = id.port_num;
            attributes.ah_attr.is_global = 1;
            attributes.ah_attr.grh.dgid = gid;
            attributes.ah_attr.grh.hop_limit = 1;
            attributes.ah_attr.grh.sgid_index =
                (0..port.gid_tbl_len.min(256)).find(is_ours).ok_or(Errno::EADDRNOTAVAIL)? as u8;
            (attributes.max_dest_rd_atomic, attributes.max_rd_atomic) = (1, 1);
            attributes.qp_access_flags = sys::ibv_access_flags::IBV_ACCESS_REMOTE_READ
                | if atomics { sys::ibv_access_flags::IBV_ACCESS_REMOTE_ATOMIC } else { 0 };
            let path = Mask::IBV_QP_AV
                | Mask::IBV_QP_PATH_MTU
                | Mask::IBV_QP_DEST_QPN
                | Mask::IBV_QP_RQ_PSN;
            let responder = Mask::IBV_QP_MAX_DEST_RD_ATOMIC
                | Mask::IBV_QP_MIN_RNR_TIMER
                | Mask::IBV_QP_ACCESS_FLAGS;
            check(sys::ibv_modify_qp(
                qp,
                &mut attributes,
                (Mask::IBV_QP_STATE | path | responder) as i32,
            ))?;

            attributes.qp_state = sys::ibv_qp_state::IBV_QPS_RTS;
            let retries = Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
            let requester = Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC;
            check(sys::ibv_modify_qp(
                qp,
                &mut attributes,
                (Mask::IBV_QP_STATE | retries | requester) as i32,
            ))
        }
    }

    pub fn halt(&mut self) {
        let Some(qp) = self.id.queue_pair() else { return };
        // SAFETY: the queue pair is live, and zeros are valid attributes. A failure leaves it to
        // the queue pair's destruction to stop its work.
        unsafe {
            let mut attributes: sys::ibv_qp_attr = mem::zeroed();
            attributes.qp_state = sys::ibv_qp_state::IBV_QPS_ERR;
            sys::ibv_modify_qp(qp.as_ptr(), &mut attributes, Mask::IBV_QP_STATE as i32);
        }
    }
}

/// Calls `create` with ever smaller inline sizes while it refuses them, and returns the size that it
/// took and its result. mthca refuses without setting `errno`.
fn with_most_inline<T>(
    mut inline: u32,
    mut create: impl FnMut(u32) -> Result<T, Errno>,
) -> Result<(u32, T), Errno> {
    loop {
        match create(inline) {
            Err(Errno::EINVAL | Errno::UnknownErrno) if inline > 0 => {
                inline = inline.saturating_sub(32)
            }
            outcome => return outcome.map(|created| (inline, created)),
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let id = self.id.as_ptr();
        // SAFETY: the id and its queue pair are ours. Refusing and disconnecting fail harmlessly
        // in a state that does not allow them.
        unsafe {
            if self.unanswered {
                // On iWARP only this byte tells a listener's refusal from a closed port.
                sys::rdma_reject(id, [0u8].as_ptr().cast(), 1);
            } else if !(*id).qp.is_null() {
                sys::rdma_disconnect(id);
            }
            // `rdma_destroy_qp` would hide a failure.
            if let Some(qp) = NonNull::new(ptr::replace(&raw mut (*id).qp, ptr::null_mut())) {
                must_release("queue pair", (*id).verbs, sys::ibv_destroy_qp(qp.as_ptr()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refusal_of_the_inline_size_lowers_it() {
        let at_most_101 = |errno| move |inline| if inline > 101 { Err(errno) } else { Ok(()) };
        assert_eq!(with_most_inline(220, at_most_101(Errno::EINVAL)), Ok((92, ())));
        assert_eq!(with_most_inline(220, at_most_101(Errno::from_raw(0))), Ok((92, ())));
        assert_eq!(with_most_inline(220, at_most_101(Errno::ENOMEM)), Err(Errno::ENOMEM));
    }
}
