//! The bytes of messages, the shapes of the buffers that hold them, and requests on any of those.

use std::sync::LazyLock;

use fastrand::Rng;
use verbline::{Endpoint, Request, Result, Status, Stride, Strided};

use super::census::Op;
use crate::cluster::pick;
use crate::pattern::pattern;

pub const LONGEST: usize = 70_000;
pub const UNTOUCHED: u8 = 0xee;
const STARTS: usize = 4099;

/// Every message is a stretch of this, which is quicker than making each afresh.
pub static SOURCE: LazyLock<Vec<u8>> = LazyLock::new(|| pattern(0, STARTS + LONGEST));
pub static BLANK: [u8; LONGEST] = [UNTOUCHED; LONGEST];

pub fn bytes(id: usize, len: usize) -> &'static [u8] {
    &SOURCE[id * 131 % STARTS..][..len]
}

pub fn random_len(random: &mut Rng) -> usize {
    match random.u8(..32) {
        0 | 1 => 0,
        2..15 => random.usize(1..300),
        15..19 => random.usize(4000..4300),
        19..26 => random.usize(..10_000),
        26..31 => random.usize(..20_000),
        _ => random.usize(..LONGEST),
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Plain,
    /// Pieces whose lengths go round these.
    Pieces([usize; 3]),
    /// Blocks of this length, with `GAP` between them.
    Blocks(usize),
    Pooled,
    /// Memory that cannot be pinned for writing. A receive takes it for `Plain`.
    Constant,
    /// Memory that goes through the raw layer.
    Raw,
}

const GAP: usize = 3;

impl Shape {
    /// A shape, and the length near `len` that it can hold.
    pub fn random(random: &mut Rng, len: usize) -> (Self, usize) {
        let shape = match random.u8(..32) {
            0..5 => Self::Pieces([random.usize(..200), random.usize(..3), random.usize(600..9000)]),
            5..10 if len > 0 => Self::Blocks(pick(random, &[64, 700, 4500]).min(len)),
            10 => Self::Pooled,
            11..14 => Self::Constant,
            _ => Self::Plain,
        };
        (shape, if let Self::Blocks(block) = shape { len - len % block } else { len })
    }

    pub fn op(self) -> Option<Op> {
        match self {
            Self::Plain => None,
            Self::Raw => Some(Op::Raw),
            Self::Pieces(_) => Some(Op::Vectored),
            Self::Blocks(_) => Some(Op::Strided),
            Self::Pooled => Some(Op::Pooled),
            Self::Constant => Some(Op::ReadOnly),
        }
    }
}

pub fn spread(bytes: &[u8], block: usize) -> Strided<Vec<u8>> {
    let count = bytes.len() / block;
    let mut buffer = vec![UNTOUCHED; count * (block + GAP)];
    for (to, from) in buffer.chunks_mut(block + GAP).zip(bytes.chunks(block)) {
        to[..block].copy_from_slice(from);
    }
    Strided::new(buffer, Stride::new(block, block + GAP, count))
}

pub fn gather(buffer: Strided<Vec<u8>>, block: usize) -> Vec<u8> {
    let buffer = buffer.into_inner();
    let mut bytes = Vec::with_capacity(buffer.len());
    for piece in buffer.chunks(block + GAP) {
        assert_eq!(piece[block..], [UNTOUCHED; GAP], "a gap between blocks is written");
        bytes.extend_from_slice(&piece[..block]);
    }
    bytes
}

/// A request on a buffer of any shape.
pub trait Waiting {
    fn is_done(&self) -> bool;
    fn wait_briefly(&self);
    fn cancel(&self, at: &Endpoint) -> bool;
    /// The outcome, and the bytes that the buffer holds.
    fn finish(self: Box<Self>) -> (Result<Status>, Vec<u8>);
}

impl<B: Send + 'static, F: FnOnce(B) -> Vec<u8>> Waiting for (Request<B>, F) {
    fn is_done(&self) -> bool {
        self.0.is_done()
    }

    fn wait_briefly(&self) {
        self.0.wait_timeout(std::time::Duration::from_micros(200));
    }

    fn cancel(&self, _: &Endpoint) -> bool {
        self.0.cancel()
    }

    fn finish(self: Box<Self>) -> (Result<Status>, Vec<u8>) {
        let (outcome, buffer) = self.0.wait();
        (outcome, self.1(buffer))
    }
}

pub fn waiting<B: Send + 'static>(
    request: Request<B>,
    unpack: impl FnOnce(B) -> Vec<u8> + 'static,
) -> Box<dyn Waiting> {
    Box::new((request, unpack))
}

/// Puts `$bytes` in a buffer of `$shape`, and starts `$start` on it. `$part` finds that buffer in
/// the one that the request hands back.
macro_rules! start {
    (from $at:expr, $shape:expr, $bytes:expr, |$buffer:ident| $start:expr, $part:expr) => {
        if let Shape::Constant = $shape {
            let $buffer = $bytes;
            $crate::storm::buffers::waiting($start, |all| <[u8]>::to_vec($part(all)))
        } else {
            start!(into $at, $shape, $bytes, |$buffer| $start, $part)
        }
    };
    (into $at:expr, $shape:expr, $bytes:expr, |$buffer:ident| $start:expr, $part:expr) => {{
        use $crate::storm::buffers::{gather, spread, waiting};
        // Where no more can be pinned, a plain buffer stands in.
        let pool = matches!($shape, Shape::Pooled).then(|| $at.pool(1, $bytes.len()).ok());
        match ($shape, pool.flatten().and_then(|pool| pool.take())) {
            (Shape::Pieces(lengths), _) => {
                let $buffer = $crate::pattern::cut($bytes, &lengths);
                waiting($start, |all| <[Vec<u8>]>::concat(&$part(all)))
            }
            (Shape::Blocks(block), _) => {
                let $buffer = spread($bytes, block);
                waiting($start, move |all| gather($part(all), block))
            }
            (_, Some(mut $buffer)) => {
                $buffer.copy_from_slice($bytes);
                waiting($start, |all| <[u8]>::to_vec(&$part(all)))
            }
            _ => {
                let $buffer = $bytes.to_vec();
                waiting($start, |all| $part(all))
            }
        }
    }};
}
pub(super) use start;

pub fn whole<B>(buffer: B) -> B {
    buffer
}

pub fn payload<H, B>((_, payload): (H, B)) -> B {
    payload
}
