//! `fi_atomic(3)`, for what MPIs ask of it: their operations on one number of 32 or 64 bits.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::LazyLock;

use verbline::{Atomic, Number, Operator};

use super::{Context, Desc, TX_FLAGS, transfer};
use crate::boundary::{Result, given, given_mut, list, only_flags};
use crate::engine::{Action, Earlier, Rma};
use crate::program;
use crate::sys::*;

pub static OPS: fi_ops_atomic = fi_ops_atomic {
    size: size_of::<fi_ops_atomic>(),
    write: Some(update),
    writev: Some(updatev),
    writemsg: Some(updatemsg),
    inject: Some(inject),
    readwrite: Some(fetch),
    readwritev: Some(fetchv),
    readwritemsg: Some(fetchmsg),
    compwrite: Some(compare),
    compwritev: Some(comparev),
    compwritemsg: Some(comparemsg),
    writevalid: Some(can_update),
    readwritevalid: Some(can_fetch),
    compwritevalid: Some(can_compare),
};

/// The three families of calls, with where their extra words are.
#[derive(Clone, Copy)]
enum Family {
    Update,
    Fetch { result: *mut c_void },
    Compare { expected: *const c_void, result: *mut c_void },
}

const FETCH: Family = Family::Fetch { result: ptr::null_mut() };
const COMPARE: Family = Family::Compare { expected: ptr::null(), result: ptr::null_mut() };

/// MPICH does an accumulate of several elements by itself, which is not atomic against ours. Unless a
/// window's hints rule some out, it uses ours only if it finds all operations. So it is refused one.
static LACKS_PRODUCT: LazyLock<bool> =
    LazyLock::new(|| program::is_mpi() && !program::is_open_mpi());

impl Family {
    fn translate(self, datatype: fi_datatype, op: fi_op) -> Result<(Number, Operator)> {
        let number = match datatype {
            FI_INT32 => Number::I32,
            FI_UINT32 => Number::U32,
            FI_FLOAT => Number::F32,
            FI_INT64 => Number::I64,
            FI_UINT64 => Number::U64,
            FI_DOUBLE => Number::F64,
            _ => return Err(FI_EOPNOTSUPP),
        };
        let is_integer = !matches!(number, Number::F32 | Number::F64);
        let operator = match (self, op) {
            (Self::Compare { .. }, FI_CSWAP) => Operator::SwapIfEqual(0),
            (Self::Compare { .. }, _) => return Err(FI_EOPNOTSUPP),
            (Self::Fetch { .. }, FI_ATOMIC_READ) => Operator::Read,
            (_, FI_ATOMIC_WRITE) => Operator::Swap,
            (_, FI_MIN) => Operator::Min,
            (_, FI_MAX) => Operator::Max,
            (_, FI_SUM) => Operator::Sum,
            (_, FI_PROD) if !*LACKS_PRODUCT => Operator::Product,
            (_, FI_LAND) => Operator::LogicalAnd,
            (_, FI_LOR) => Operator::LogicalOr,
            (_, FI_LXOR) => Operator::LogicalXor,
            (_, FI_BAND) if is_integer => Operator::And,
            (_, FI_BOR) if is_integer => Operator::Or,
            (_, FI_BXOR) if is_integer => Operator::Xor,
            _ => return Err(FI_EOPNOTSUPP),
        };
        Ok((number, operator))
    }

    /// How many elements one call can take.
    fn capacity(self, datatype: fi_datatype, op: fi_op) -> Result<usize> {
        self.translate(datatype, op).map(|_| 1)
    }

    /// # Safety
    /// `operand` and the expected number are null or readable.
    unsafe fn action(
        self,
        (operand, count): (*const c_void, usize),
        datatype: fi_datatype,
        op: fi_op,
    ) -> Result<Action> {
        let (number, mut operator) = self.translate(datatype, op)?;
        if count != 1 {
            return Err(if count == 0 { FI_EINVAL } else { FI_EMSGSIZE });
        }
        // SAFETY: the caller's promise.
        let bits = |at: *const c_void| unsafe {
            match number.size() {
                4 => given(at.cast()).map(|bytes| u32::from_ne_bytes(*bytes).into()),
                _ => given(at.cast()).map(|bytes| u64::from_ne_bytes(*bytes)),
            }
        };
        let operand = if operator == Operator::Read { 0 } else { bits(operand)? };
        let place = match self {
            Self::Update => ptr::null_mut(),
            Self::Fetch { result } | Self::Compare { result, .. } if result.is_null() => {
                return Err(FI_EINVAL);
            }
            Self::Fetch { result } => result,
            Self::Compare { expected, result } => {
                operator = Operator::SwapIfEqual(bits(expected)?);
                result
            }
        };
        let atomic = match (number, operator) {
            (Number::I64 | Number::U64, Operator::Sum | Operator::Read) => {
                Atomic::FetchAdd(operand)
            }
            (Number::I64 | Number::U64, Operator::SwapIfEqual(expected)) => {
                Atomic::CompareSwap { expected, new: operand }
            }
            _ => Atomic::Apply { number, operator, operand },
        };
        Ok(Action::Atomic(atomic, Earlier { place, size: number.size() }))
    }
}

/// The first element of a list, and how many the list has.
///
/// # Safety
/// As for [`list`].
unsafe fn elements(pieces: *const fi_ioc, count: usize) -> Result<(*const c_void, usize)> {
    // SAFETY: the caller's promise.
    let pieces = unsafe { list(pieces, count) }?;
    let first = pieces
        .iter()
        .find(|piece| piece.count > 0)
        .map_or(ptr::null(), |piece| piece.addr.cast_const());
    Ok((first, pieces.iter().fold(0, |total, piece| piece.count.saturating_add(total))))
}

/// # Safety
/// As for `fi_atomicmsg`.
unsafe fn start_described(
    ep: *mut fid_ep,
    msg: *const fi_msg_atomic,
    family: Family,
    flags: u64,
) -> Result {
    only_flags(flags, TX_FLAGS & !FI_REMOTE_CQ_DATA)?;
    // SAFETY: the caller's promise.
    unsafe {
        let msg = given(msg)?;
        let [remote] = list(msg.rma_iov, msg.rma_iov_count)? else { return Err(FI_EINVAL) };
        let operands = if msg.op == FI_ATOMIC_READ {
            (ptr::null(), remote.count)
        } else {
            elements(msg.msg_iov, msg.iov_count)?
        };
        let action = family.action(operands, msg.datatype, msg.op)?;
        let op = Rma { action, to: msg.addr, address: remote.addr, key: remote.key };
        transfer(ep, |engine| engine.rma(op, &[], msg.context, Some(flags)))
    }
}

entry_points! {
    fn update(ep: *mut fid_ep, operand: *const c_void, count: usize, _: Desc, to: fi_addr_t, address: u64, key: u64, datatype: fi_datatype, op: fi_op, context: Context) -> isize {
        let action = Family::Update.action((operand, count), datatype, op)?;
        transfer(ep, |engine| engine.rma(Rma { action, to, address, key }, &[], context, None))
    }

    fn updatev(ep: *mut fid_ep, operands: *const fi_ioc, _: *mut Desc, count: usize, to: fi_addr_t, address: u64, key: u64, datatype: fi_datatype, op: fi_op, context: Context) -> isize {
        let action = Family::Update.action(elements(operands, count)?, datatype, op)?;
        transfer(ep, |engine| engine.rma(Rma { action, to, address, key }, &[], context, None))
    }

    fn updatemsg(ep: *mut fid_ep, msg: *const fi_msg_atomic, flags: u64) -> isize {
        start_described(ep, msg, Family::Update, flags)
    }

    fn inject(ep: *mut fid_ep, operand: *const c_void, count: usize, to: fi_addr_t, address: u64, key: u64, datatype: fi_datatype, op: fi_op) -> isize {
        let action = Family::Update.action((operand, count), datatype, op)?;
        transfer(ep, |engine| engine.start_rma(Rma { action, to, address, key }, &[], ptr::null_mut(), FI_INJECT))
    }

    fn fetch(ep: *mut fid_ep, operand: *const c_void, count: usize, _: Desc, result: *mut c_void, _: Desc, to: fi_addr_t, address: u64, key: u64, datatype: fi_datatype, op: fi_op, context: Context) -> isize {
        let action = Family::Fetch { result }.action((operand, count), datatype, op)?;
        transfer(ep, |engine| engine.rma(Rma { action, to, address, key }, &[], context, None))
    }

    fn fetchv(ep: *mut fid_ep, operands: *const fi_ioc, _: *mut Desc, count: usize, results: *mut fi_ioc, _: *mut Desc, result_count: usize, to: fi_addr_t, address: u64, key: u64, datatype: fi_datatype, op: fi_op, context: Context) -> isize {
        let results = elements(results, result_count)?;
        let operands = if op == FI_ATOMIC_READ { results } else { elements(operands, count)? };
        let action = Family::Fetch { result: results.0.cast_mut() }.action(operands, datatype, op)?;
        transfer(ep, |engine| engine.rma(Rma { action, to, address, key }, &[], context, None))
    }

    fn fetchmsg(ep: *mut fid_ep, msg: *const fi_msg_atomic, results: *mut fi_ioc, _: *mut Desc, result_count: usize, flags: u64) -> isize {
        start_described(ep, msg, Family::Fetch { result: elements(results, result_count)?.0.cast_mut() }, flags)
    }

    fn compare(ep: *mut fid_ep, operand: *const c_void, count: usize, _: Desc, expected: *const c_void, _: Desc, result: *mut c_void, _: Desc, to: fi_addr_t, address: u64, key: u64, datatype: fi_datatype, op: fi_op, context: Context) -> isize {
        let action = Family::Compare { expected, result }.action((operand, count), datatype, op)?;
        transfer(ep, |engine| engine.rma(Rma { action, to, address, key }, &[], context, None))
    }

    fn comparev(ep: *mut fid_ep, operands: *const fi_ioc, _: *mut Desc, count: usize, expected: *const fi_ioc, _: *mut Desc, expected_count: usize, results: *mut fi_ioc, _: *mut Desc, result_count: usize, to: fi_addr_t, address: u64, key: u64, datatype: fi_datatype, op: fi_op, context: Context) -> isize {
        let family = Family::Compare { expected: elements(expected, expected_count)?.0, result: elements(results, result_count)?.0.cast_mut() };
        let action = family.action(elements(operands, count)?, datatype, op)?;
        transfer(ep, |engine| engine.rma(Rma { action, to, address, key }, &[], context, None))
    }

    fn comparemsg(ep: *mut fid_ep, msg: *const fi_msg_atomic, expected: *const fi_ioc, _: *mut Desc, expected_count: usize, results: *mut fi_ioc, _: *mut Desc, result_count: usize, flags: u64) -> isize {
        let family = Family::Compare { expected: elements(expected, expected_count)?.0, result: elements(results, result_count)?.0.cast_mut() };
        start_described(ep, msg, family, flags)
    }

    fn can_update(_: *mut fid_ep, datatype: fi_datatype, op: fi_op, count: *mut usize) -> c_int {
        *given_mut(count)? = Family::Update.capacity(datatype, op)?;
        Ok(())
    }

    fn can_fetch(_: *mut fid_ep, datatype: fi_datatype, op: fi_op, count: *mut usize) -> c_int {
        *given_mut(count)? = FETCH.capacity(datatype, op)?;
        Ok(())
    }

    fn can_compare(_: *mut fid_ep, datatype: fi_datatype, op: fi_op, count: *mut usize) -> c_int {
        *given_mut(count)? = COMPARE.capacity(datatype, op)?;
        Ok(())
    }

    pub fn query(_: *mut fid_domain, datatype: fi_datatype, op: fi_op, attr: *mut fi_atomic_attr, flags: u64) -> c_int {
        let family = match flags {
            0 => Family::Update,
            FI_FETCH_ATOMIC => FETCH,
            FI_COMPARE_ATOMIC => COMPARE,
            _ if flags & FI_TAGGED != 0 => return Err(FI_EOPNOTSUPP),
            _ => return Err(FI_EBADFLAGS as c_int),
        };
        *given_mut(attr)? = fi_atomic_attr { count: 1, size: family.translate(datatype, op)?.0.size() };
        Ok(())
    }
}
