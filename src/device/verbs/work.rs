//! The data path: posting chains of work and polling completions.

use std::ffi::CStr;
use std::mem::{self, MaybeUninit};
use std::ptr::{self, NonNull};

use nix::errno::Errno;
use slotmap::SlotMap;

use super::sys::ibv_send_flags as Flags;
use super::sys::ibv_wr_opcode as Opcode;
use super::{check, sys, words};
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

fn receive_request(wr_id: u64) -> sys::ibv_recv_wr {
    sys::ibv_recv_wr { wr_id, next: ptr::null_mut(), sg_list: ptr::null_mut(), num_sge: 1 }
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
    request.send_flags = u32::from(signalled) * Flags::IBV_SEND_SIGNALED
        + u32::from(inline) * Flags::IBV_SEND_INLINE;
    request
}

fn bind_info(mr: NonNull<sys::ibv_mr>, span: Span, write: bool) -> sys::ibv_mw_bind_info {
    let mw_access_flags = sys::ibv_access_flags::IBV_ACCESS_REMOTE_READ
        | if write { sys::ibv_access_flags::IBV_ACCESS_REMOTE_WRITE } else { 0 };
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
            return check(unsafe { sys::ibv_post_send(qp.as_ptr(), &mut request) });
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
                Verb::Send { inline: true, .. }
                    | Verb::SolicitedSend { inline: true, .. }
                    | Verb::Write { inline: true, .. }
            );
            let mut request = send_request(work.id, work.signalled, inline);
            let mut sge = sys::ibv_sge { addr: 0, length: 0, lkey: 0 };
            match work.verb {
                Verb::Send { from, .. } => sge = entry(from),
                Verb::SolicitedSend { from, .. } => {
                    request.send_flags |= Flags::IBV_SEND_SOLICITED;
                    sge = entry(from);
                }
                Verb::Read { into, address, key } => {
                    (request.opcode, sge) = (Opcode::IBV_WR_RDMA_READ, entry(into));
                    (request.wr.rdma.remote_addr, request.wr.rdma.rkey) = (address, key);
                }
                Verb::Write { from, address, key, .. } => {
                    (request.opcode, sge) = (Opcode::IBV_WR_RDMA_WRITE, entry(from));
                    (request.wr.rdma.remote_addr, request.wr.rdma.rkey) = (address, key);
                }
                Verb::Probe { read } => {
                    // siw and erdma want exactly one segment in a read, and some iWARP adapters
                    // refuse the key 0 even for no bytes.
                    (request.num_sge, sge.lkey, request.wr.rdma.rkey) = (read.into(), 1, 1);
                    request.opcode =
                        if read { Opcode::IBV_WR_RDMA_READ } else { Opcode::IBV_WR_RDMA_WRITE };
                }
                Verb::Atomic { into, address, key, atomic } => {
                    let (opcode, compare_add, swap) = match atomic {
                        Atomic::FetchAdd(value) => (Opcode::IBV_WR_ATOMIC_FETCH_AND_ADD, value, 0),
                        Atomic::CompareSwap { expected, new } => {
                            (Opcode::IBV_WR_ATOMIC_CMP_AND_SWP, expected, new)
                        }
                        Atomic::Apply { .. } => unreachable!("the region's endpoint does these"),
                    };
                    (request.opcode, sge) = (opcode, entry(into));
                    (request.wr.atomic.remote_addr, request.wr.atomic.rkey) = (address, key);
                    (request.wr.atomic.compare_add, request.wr.atomic.swap) = (compare_add, swap);
                }
                Verb::Bind { window, region, key, .. }
                | Verb::Invalidate { window, region, key } => {
                    request.num_sge = 0;
                    let mw = windows[window].as_ptr();
                    let (span, write) = match work.verb {
                        Verb::Bind { span, write, .. } => (span, write),
                        _ => (Span { start: 0, len: 0 }, false),
                    };
                    let bind_info = bind_info(regions[region], span, write);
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
                        request.__bindgen_anon_1.invalidate_rkey = key;
                    } else {
                        request.opcode = Opcode::IBV_WR_BIND_MW;
                        request.__bindgen_anon_2.bind_mw.mw = mw;
                        request.__bindgen_anon_2.bind_mw.rkey = key;
                        request.__bindgen_anon_2.bind_mw.bind_info = bind_info;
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
        let code = unsafe { sys::ibv_post_send(qp.as_ptr(), first) };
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
        if let &[(id, segment)] = receives {
            let (mut request, mut sge) = (receive_request(id), entry(segment));
            request.sg_list = &mut sge;
            // SAFETY: the request does not move during the call, and the caller keeps the rest.
            return check(unsafe { sys::ibv_post_recv(qp.as_ptr(), &mut request) });
        }
        // SAFETY: the caller's promises are the same ones.
        unsafe { self.post_receive_chain(qp, receives) }
    }

    /// # Safety
    /// As for [`Chains::post_receives`].
    #[inline(never)]
    unsafe fn post_receive_chain(
        &mut self,
        qp: NonNull<sys::ibv_qp>,
        receives: &[(u64, Segment)],
    ) -> Result<(), Errno> {
        self.receives.clear();
        self.receives.extend(receives.iter().map(|&(id, it)| (receive_request(id), entry(it))));
        let mut first: *mut sys::ibv_recv_wr = ptr::null_mut();
        for (request, sge) in self.receives.iter_mut().rev() {
            (request.next, request.sg_list) = (first, sge);
            first = request;
        }
        // SAFETY: the chain does not move during the call, and the caller keeps the rest.
        check(unsafe { sys::ibv_post_recv(qp.as_ptr(), first) })
    }
}

/// Fails with the driver's code.
///
/// # Safety
/// The queue is live.
#[inline(always)]
pub(super) unsafe fn poll(cq: NonNull<sys::ibv_cq>, into: &mut Vec<Completion>) -> Result<(), i32> {
    let mut batch = MaybeUninit::<[sys::ibv_wc; POLL_BATCH]>::uninit();
    let batch: *mut sys::ibv_wc = batch.as_mut_ptr().cast();
    // SAFETY: the call fills as many entries as it returns. It sets `wr_id` and `status` in each,
    // the length in a receive that succeeded, and `vendor_err` in a failure.
    unsafe {
        let count = sys::ibv_poll_cq(cq.as_ptr(), POLL_BATCH as i32, batch);
        for index in 0..usize::try_from(count).map_err(|_| count)? {
            let entry = batch.add(index);
            let outcome = match (*entry).status {
                sys::ibv_wc_status::IBV_WC_SUCCESS
                    if (*entry).opcode & sys::ibv_wc_opcode::IBV_WC_RECV != 0 =>
                {
                    Ok((*entry).byte_len)
                }
                sys::ibv_wc_status::IBV_WC_SUCCESS => Ok(0),
                status => Err(describe(status, (*entry).vendor_err)),
            };
            into.push(Completion { id: (*entry).wr_id, outcome });
        }
    }
    Ok(())
}

#[cold]
fn describe(status: sys::ibv_wc_status::Type, vendor_err: u32) -> &'static str {
    // SAFETY: the call returns a string constant for any number.
    let name =
        unsafe { CStr::from_ptr(sys::ibv_wc_status_str(status)) }.to_str().unwrap_or("unknown");
    match status {
        sys::ibv_wc_status::IBV_WC_REM_ACCESS_ERR => {
            note!(Info, "{}", words::with_code(name, "vendor_err", vendor_err.into()));
            ACCESS_REFUSED
        }
        _ => words::with_code(name, "vendor_err", vendor_err.into()),
    }
}
