//! What the atomics that no adapter has do to a number.

/// The type of the number that an [`Atomic::Apply`](crate::Atomic::Apply) changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Number {
    I32,
    U32,
    F32,
    I64,
    U64,
    F64,
}

/// What an [`Atomic::Apply`](crate::Atomic::Apply) makes of a number and its operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operator {
    /// The operand if it is less. So a NaN on either side changes nothing.
    Min,
    /// The operand if it is greater.
    Max,
    /// Integers wrap on overflow.
    Sum,
    /// Integers wrap on overflow.
    Product,
    /// Of their bits.
    And,
    /// Of their bits.
    Or,
    /// Of their bits.
    Xor,
    /// 1 if neither is zero, or else 0.
    LogicalAnd,
    /// 1 if either is not zero, or else 0.
    LogicalOr,
    /// 1 if exactly one is zero, or else 0.
    LogicalXor,
    /// The number as it is.
    Read,
    /// The operand.
    Swap,
    /// The operand if the number equals the one with these bits.
    SwapIfEqual(u64),
}

impl Number {
    /// In the order of their codes on the wire.
    pub(crate) const ALL: [Self; 6] =
        [Self::I32, Self::U32, Self::F32, Self::I64, Self::U64, Self::F64];

    /// Its size in bytes, which is also its alignment.
    pub fn size(self) -> usize {
        if matches!(self, Self::I32 | Self::U32 | Self::F32) { 4 } else { 8 }
    }
}

impl Operator {
    /// In the order of their codes on the wire.
    pub(crate) fn all(expected: u64) -> [Self; 13] {
        use Operator::*;
        let last = SwapIfEqual(expected);
        [Min, Max, Sum, Product, And, Or, Xor, LogicalAnd, LogicalOr, LogicalXor, Read, Swap, last]
    }

    /// Takes and returns bits. A number of 4 bytes is the low half, and the other is ignored.
    pub(crate) fn apply(self, number: Number, old: u64, operand: u64) -> u64 {
        macro_rules! on {
            ($type:ty, $bits:ty, $sum:expr, $product:expr) => {{
                let value = |bits: u64| <$type>::from_ne_bytes((bits as $bits).to_ne_bytes());
                let bits = |value: $type| u64::from(<$bits>::from_ne_bytes(value.to_ne_bytes()));
                let truth = |holds: bool| bits(u8::from(holds).into());
                let (a, b, zero) = (value(old), value(operand), value(0));
                match self {
                    Self::Min if b < a => operand,
                    Self::Max if b > a => operand,
                    Self::SwapIfEqual(expected) if a == value(expected) => operand,
                    Self::Min | Self::Max | Self::SwapIfEqual(_) | Self::Read => old,
                    Self::Swap => operand,
                    Self::Sum => bits($sum(a, b)),
                    Self::Product => bits($product(a, b)),
                    Self::And => old & operand,
                    Self::Or => old | operand,
                    Self::Xor => old ^ operand,
                    Self::LogicalAnd => truth(a != zero && b != zero),
                    Self::LogicalOr => truth(a != zero || b != zero),
                    Self::LogicalXor => truth((a != zero) != (b != zero)),
                }
            }};
        }
        use std::ops::{Add, Mul};
        match number {
            Number::I32 => on!(i32, u32, i32::wrapping_add, i32::wrapping_mul),
            Number::U32 => on!(u32, u32, u32::wrapping_add, u32::wrapping_mul),
            Number::F32 => on!(f32, u32, f32::add, f32::mul),
            Number::I64 => on!(i64, u64, i64::wrapping_add, i64::wrapping_mul),
            Number::U64 => on!(u64, u64, u64::wrapping_add, u64::wrapping_mul),
            Number::F64 => on!(f64, u64, f64::add, f64::mul),
        }
    }
}
