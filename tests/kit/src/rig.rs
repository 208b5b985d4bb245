//! One protocol core on a mock device, with the memory that its operations borrow.

use std::net::Ipv4Addr;

use verbline::testing::internals::protocol::Core;
use verbline::testing::internals::settings::Settings;
use verbline::testing::internals::{Layout, OpId, Reports, SharedMemory, tag_of};
use verbline::{Address, Envelope, Filter, Name, Peer, RemoteKey, Result, Status};

use crate::mock::Mock;

/// Fills the bytes around and between a buffer's blocks.
const GUARD: u8 = 0xa5;
const MARGIN: usize = 16;

/// `count` blocks of `block` bytes, with a margin around each.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub block: usize,
    pub count: usize,
}

impl Shape {
    pub fn plain(len: usize) -> Self {
        Self { block: len, count: 1 }
    }

    fn stride(self) -> usize {
        self.block + MARGIN
    }

    fn allocate(self, fill: u8) -> Vec<u8> {
        let mut memory = vec![GUARD; MARGIN + self.count * self.stride()];
        memory[MARGIN..].chunks_mut(self.stride()).for_each(|part| part[..self.block].fill(fill));
        memory
    }

    /// The blocks' bytes. It panics if any others have changed.
    fn contents(self, memory: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        assert_eq!(memory[..MARGIN], [GUARD; MARGIN], "a write before a buffer");
        for part in memory[MARGIN..].chunks(self.stride()) {
            bytes.extend_from_slice(&part[..self.block]);
            assert_eq!(part[self.block..], [GUARD; MARGIN], "a write past a block");
        }
        bytes
    }
}

pub(crate) struct Rig {
    /// It comes first, so that it is dropped before the memory.
    pub core: Core<Mock>,
    loans: Vec<(OpId, Shape, Vec<u8>)>,
    /// Each says whether peers may write it.
    regions: Vec<(RemoteKey, bool, Shape, Vec<u8>)>,
}

pub(crate) fn address(rank: u32) -> Address {
    Address::new(Name::new(1, rank), (Ipv4Addr::new(192, 0, 2, 1), 1 + rank as u16).into())
}

impl Rig {
    /// The incarnation follows from `seed`.
    pub fn new(rank: u32, seed: u64, settings: Settings) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        let mut core = Core::new(Mock::new(), settings, address(rank), random);
        core.service(false);
        Self { core, loans: Vec::new(), regions: Vec::new() }
    }

    /// Lets the protocol deal with all that has arrived.
    pub fn settle(&mut self) {
        assert!((0..1000).any(|_| !self.core.progress()), "progress never ends");
    }

    /// Starts an operation on new memory that is filled with `fill`.
    pub fn begin(
        &mut self,
        shape: Shape,
        fill: u8,
        start: impl FnOnce(&mut Core<Mock>, OpId),
    ) -> OpId {
        let mut memory = shape.allocate(fill);
        let first = memory.as_mut_ptr().wrapping_add(MARGIN);
        // SAFETY: the blocks lie in `memory`, which `loans` keeps untouched until the operation ends.
        let describe = |layout: &mut Layout| unsafe {
            match shape.count {
                1 => layout.push(first, shape.block),
                count => layout.push_strided(first, shape.block, shape.stride(), count),
            }
        };
        let op = self.core.begin(true, Reports::Nobody, describe, start);
        self.loans.push((op, shape, memory));
        op
    }

    /// Sends bytes that all equal the tag's lowest.
    pub fn send(&mut self, to: Peer, envelope: Envelope, shape: Shape) -> OpId {
        let fill = tag_of(&envelope) as u8;
        self.begin(shape, fill, |core, op| core.send(op, to, &envelope, false))
    }

    pub fn receive(&mut self, filter: Filter, shape: Shape) -> OpId {
        self.begin(shape, 0, |core, op| {
            let receive = core.ops_mut().post(op);
            core.receive(&filter, receive)
        })
    }

    /// The outcome of an operation that has ended, and the bytes of its buffer.
    pub fn collect(&mut self, op: OpId) -> Option<(Result<Status>, Vec<u8>)> {
        let outcome = self.core.ops_mut().collect(op)?;
        let place = self.loans.iter().position(|loan| loan.0 == op).expect("it began here");
        let (_, shape, memory) = self.loans.swap_remove(place);
        Some((outcome, shape.contents(&memory)))
    }

    /// Opens `len` zeros to the peers.
    pub fn expose(&mut self, len: usize, writable: bool) -> RemoteKey {
        let mut memory = Shape::plain(len).allocate(0);
        // SAFETY: the bytes lie in `memory`, which `regions` keeps untouched until they are revoked.
        let shared = unsafe { SharedMemory::new(memory.as_mut_ptr().add(MARGIN), len, writable) };
        let key = self.core.expose_region(shared).expect("the mock shares anything");
        self.regions.push((key.clone(), writable, Shape::plain(len), memory));
        key
    }

    /// Revokes every region, and checks that peers wrote only where they may.
    pub fn revoke_regions(&mut self) {
        for (key, writable, shape, memory) in self.regions.drain(..) {
            self.core.revoke_region(&key);
            let is_untouched = shape.contents(&memory).iter().all(|&byte| byte == 0);
            assert!(writable || is_untouched, "a write to a read-only region");
        }
    }
}
