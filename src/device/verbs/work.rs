//! The data path: posting chains of work and polling completions.

use std::ffi::CStr;
use std::mem::{self, MaybeUninit};
use std::ptr::{self, NonNull};

use nix::errno::Errno;
use rdma_sys as sys;
use rdma_sys::{ibv_send_flags as Flags, ibv_wr_opcode as Opcode};
use slotmap::SlotMap;

use super::check;
use crate::device::adapter::{
    ACCESS_REFUSED, Completion, POLL_BATCH, QueueSizes, RegionId, Segment, Verb, WindowId, Work,
    next_key,
};
use crate::memory::Span;
use crate::message::Atomic;

/// Room to build chains in, kept so that posting does not allocate.
#[derive(Default)]
pub(super) struct Chains {
    sends: Vec<(sys::ibv_send_wr, sys::ibv_sge)>,
    receives: Vec<(sys::ibv_recv_wr, sys::ibv_sge)>,
}

fn entry(segment: Segment) -> sys::ibv_sge {
    sys::ibv_sge {
        addr: segment.span.start as u64,
        length: segment.span.len as u32,
        lkey: segment.local_key,
    }
}

/// A send of one segment, which other kinds of work start from too.
#[inline(always)]
fn send_request(id: u64, signalled: bool, inline: bool) -> sys::ibv_send_wr {
    // SAFETY: the structure holds only integers and pointers.
    let mut request: sys::ibv_send_wr = unsafe { mem::zeroed() };
    (request.wr_id, request.opcode, request.num_sge) = (id, Opcode::IBV_WR_SEND, 1);
    request.send_flags = u32::from(signalled) * Flags::IBV_SEND_SIGNALED.0
        + u32::from(inline) * Flags::IBV_SEND_INLINE.0;
    request
}

fn bind_info(mr: NonNull<sys::ibv_mr>, span: Span) -> sys::ibv_mw_bind_info {
    let mw_access_flags = sys::ibv_access_flags::IBV_ACCESS_REMOTE_READ.0;
    sys::ibv_mw_bind_info {
        mr: mr.as_ptr(),
        addr: span.start as u64,
        length: span.len as u64,
        mw_access_flags,
    }
}

impl Chains {
    /// Makes room for the longest chains that a queue pair of these sizes takes.
    pub fn reserve(&mut self, sizes: QueueSizes) {
        self.sends.reserve(sizes.sends as usize);
        self.receives.clear();
        self.receives.reserve(sizes.receives as usize);
    }

    /// # Safety
    /// The queue pair and the objects in both tables are live, and the memory that `work` names
    /// is kept as [`Adapter::post`](crate::device::adapter::Adapter::post) requires.
    #[inline(always)]
    pub unsafe fn post(
        &mut self,
        qp: NonNull<sys::ibv_qp>,
        work: &[Work],
        regions: &SlotMap<RegionId, NonNull<sys::ibv_mr>>,
        windows: &SlotMap<WindowId, NonNull<sys::ibv_mw>>,
    ) -> Result<(), Errno> {
        // A lone frame is the common case, and needs no chain.
        if let &[Work { id, signalled, verb: Verb::Send { from, inline } }] = work {
            let (mut request, mut sge) = (send_request(id, signalled, inline), entry(from));
            request.sg_list = &mut sge;
            // SAFETY: the request does not move during the call, and the caller keeps the rest.
            return check(unsafe {
                sys::ibv_post_send(qp.as_ptr(), &mut request, &mut ptr::null_mut())
            });
        }
        // SAFETY: the caller's promises are the same ones.
        unsafe { self.post_chain(qp, work, regions, windows) }
    }

    /// # Safety
    /// As for [`Chains::post`].
    #[inline(never)]
    unsafe fn post_chain(
        &mut self,
        qp: NonNull<sys::ibv_qp>,
        work: &[Work],
        regions: &SlotMap<RegionId, NonNull<sys::ibv_mr>>,
        windows: &SlotMap<WindowId, NonNull<sys::ibv_mw>>,
    ) -> Result<(), Errno> {
        self.sends.clear();
        for work in work {
            let inline = matches!(
                work.verb,
                Verb::Send { inline: true, .. } | Verb::Write { inline: true, .. }
            );
            let mut request = send_request(work.id, work.signalled, inline);
            let mut sge = sys::ibv_sge { addr: 0, length: 0, lkey: 0 };
            match work.verb {
                Verb::Send { from, .. } => sge = entry(from),
                Verb::Read { into, address, key } => {
                    (request.opcode, sge) = (Opcode::IBV_WR_RDMA_READ, entry(into));
                    request.wr.rdma = sys::rdma_t { remote_addr: address, rkey: key };
                }
                Verb::Write { from, address, key, .. } => {
                    (request.opcode, sge) = (Opcode::IBV_WR_RDMA_WRITE, entry(from));
                    request.wr.rdma = sys::rdma_t { remote_addr: address, rkey: key };
                }
                Verb::Probe { read } => {
                    request.num_sge = 0;
                    request.opcode =
                        if read { Opcode::IBV_WR_RDMA_READ } else { Opcode::IBV_WR_RDMA_WRITE };
                }
                Verb::Atomic { into, address, key, atomic } => {
                    let (opcode, compare_add, swap) = match atomic {
                        Atomic::FetchAdd(value) => (Opcode::IBV_WR_ATOMIC_FETCH_AND_ADD, value, 0),
                        Atomic::CompareSwap { expected, new } => {
                            (Opcode::IBV_WR_ATOMIC_CMP_AND_SWP, expected, new)
                        }
                    };
                    (request.opcode, sge) = (opcode, entry(into));
                    request.wr.atomic =
                        sys::atomic_t { remote_addr: address, compare_add, swap, rkey: key };
                }
                Verb::Bind { window, region, key, .. }
                | Verb::Invalidate { window, region, key } => {
                    request.num_sge = 0;
                    let mw = windows[window].as_ptr();
                    let span = if let Verb::Bind { span, .. } = work.verb {
                        span
                    } else {
                        Span { start: 0, len: 0 }
                    };
                    let bind_info = bind_info(regions[region], span);
                    // SAFETY: the window is live, and the caller keeps the rest.
                    unsafe {
                        if (*mw).type_ == sys::ibv_mw_type::IBV_MW_TYPE_1 {
                            // It has a call of its own, which cuts the chain.
                            self.ring(qp)?;
                            let mut bind = sys::ibv_mw_bind {
                                wr_id: work.id,
                                send_flags: request.send_flags,
                                bind_info,
                            };
                            check(sys::ibv_bind_mw(qp.as_ptr(), mw, &mut bind))?;
                            // The driver picks this key, but the peer is told the one we expect.
                            if (*mw).rkey != if span.len == 0 { next_key(key) } else { key } {
                                return Err(Errno::EKEYREJECTED);
                            }
                            continue;
                        }
                        // The driver would name the window by its key from before this chain.
                        if span.len > 0 && next_key((*mw).rkey) != key {
                            self.ring(qp)?;
                            (*mw).rkey = key & !0xff | key.wrapping_sub(1) & 0xff;
                        }
                    }
                    if span.len == 0 {
                        request.opcode = Opcode::IBV_WR_LOCAL_INV;
                        request.imm_data_invalidated_rkey_union.invalidated_rkey = key;
                    } else {
                        request.opcode = Opcode::IBV_WR_BIND_MW;
                        request.bind_mw_tso_union.bind_mw =
                            sys::bind_mw_t { mw, rkey: key, bind_info };
                    }
                }
            }
            self.sends.push((request, sge));
        }
        // SAFETY: the caller's promises are the same ones.
        unsafe { self.ring(qp) }?;
        for work in work {
            if let Verb::Bind { window, key, .. } = work.verb {
                let mw = windows[window].as_ptr();
                // SAFETY: the window is live. A driver names a type 2 window by this field when it
                // posts the next bind, and leaves it to us to keep current.
                unsafe {
                    if (*mw).type_ == sys::ibv_mw_type::IBV_MW_TYPE_2 {
                        (*mw).rkey = key;
                    }
                }
            }
        }
        Ok(())
    }

    /// Links the requests built so far and posts them.
    ///
    /// # Safety
    /// As for [`Chains::post`].
    #[inline]
    unsafe fn ring(&mut self, qp: NonNull<sys::ibv_qp>) -> Result<(), Errno> {
        let mut first: *mut sys::ibv_send_wr = ptr::null_mut();
        for (request, sge) in self.sends.iter_mut().rev() {
            (request.next, request.sg_list) = (first, sge);
            first = request;
        }
        if first.is_null() {
            return Ok(());
        }
        // SAFETY: the chain does not move during the call, and the caller keeps the rest.
        let code = unsafe { sys::ibv_post_send(qp.as_ptr(), first, &mut ptr::null_mut()) };
        self.sends.clear();
        check(code)
    }

    /// # Safety
    /// The queue pair is live, and nobody touches a segment until its receive completes or the
    /// queue pair is destroyed.
    #[inline(always)]
    pub unsafe fn post_receives(
        &mut self,
        qp: NonNull<sys::ibv_qp>,
        receives: &[(u64, Segment)],
    ) -> Result<(), Errno> {
        let unlinked = |wr_id: u64| sys::ibv_recv_wr {
            wr_id,
            next: ptr::null_mut(),
            sg_list: ptr::null_mut(),
            num_sge: 1,
        };
        if let &[(id, segment)] = receives {
            let (mut request, mut sge) = (unlinked(id), entry(segment));
            request.sg_list = &mut sge;
            // SAFETY: the request does not move during the call, and the caller keeps the rest.
            return check(unsafe {
                sys::ibv_post_recv(qp.as_ptr(), &mut request, &mut ptr::null_mut())
            });
        }
        self.receives.clear();
        self.receives.extend(receives.iter().map(|&(id, segment)| (unlinked(id), entry(segment))));
        let mut first: *mut sys::ibv_recv_wr = ptr::null_mut();
        for (request, sge) in self.receives.iter_mut().rev() {
            (request.next, request.sg_list) = (first, sge);
            first = request;
        }
        // SAFETY: the chain does not move during the call, and the caller keeps the rest.
        check(unsafe { sys::ibv_post_recv(qp.as_ptr(), first, &mut ptr::null_mut()) })
    }
}

/// # Safety
/// The queue is live.
#[inline(always)]
pub(super) unsafe fn poll(cq: NonNull<sys::ibv_cq>, into: &mut Vec<Completion>) {
    let mut batch = MaybeUninit::<[sys::ibv_wc; POLL_BATCH]>::uninit();
    let batch: *mut sys::ibv_wc = batch.as_mut_ptr().cast();
    // SAFETY: the call fills as many entries as it returns. It sets `wr_id` and `status` in each,
    // and the length in a receive that succeeded.
    unsafe {
        for index in 0..sys::ibv_poll_cq(cq.as_ptr(), POLL_BATCH as i32, batch).max(0) as usize {
            let entry = batch.add(index);
            let outcome = match (*entry).status {
                sys::ibv_wc_status::IBV_WC_SUCCESS
                    if (*entry).opcode & sys::ibv_wc_opcode::IBV_WC_RECV != 0 =>
                {
                    Ok((*entry).byte_len)
                }
                sys::ibv_wc_status::IBV_WC_SUCCESS => Ok(0),
                sys::ibv_wc_status::IBV_WC_REM_ACCESS_ERR => Err(ACCESS_REFUSED),
                status => Err(describe(status)),
            };
            into.push(Completion { id: (*entry).wr_id, outcome });
        }
    }
}

#[cold]
fn describe(status: sys::ibv_wc_status::Type) -> &'static str {
    // SAFETY: the call returns a string constant for any number.
    unsafe { CStr::from_ptr(sys::ibv_wc_status_str(status)) }.to_str().unwrap_or("unknown")
}
