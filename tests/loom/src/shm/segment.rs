//! A segment in ordinary memory, whose every access loom sees.
//!
//! Loom cannot see a copy through a pointer. So asking for the pointer counts as the access: a
//! write by the segment's creator, and a read by its peer.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::rc::Rc;

use loom::cell::UnsafeCell;

use crate::error::DeviceError;
use crate::sync::atomic::AtomicU64;

/// Each cell and each buffer of a ring starts a line of its own.
const LINE: usize = 128;
/// The words that lie closer together than that come before this.
const HEAD: usize = 2 * LINE;

struct Memory {
    /// A line starts with the address of its atomic, for `AtomicU64::from_ptr`.
    bytes: Vec<Cell<usize>>,
    head: Vec<AtomicU64>,
    lines: Vec<(AtomicU64, UnsafeCell<()>)>,
}

thread_local! {
    /// All the threads of a model run on one of the system's.
    static OFFERED: RefCell<HashMap<RawFd, Rc<Memory>>> = RefCell::default();
}

pub struct Segment<const LEN: usize> {
    memory: Rc<Memory>,
    is_creator: bool,
}

pub enum Writers {
    Creator,
    Everyone,
}

impl<const LEN: usize> Segment<LEN> {
    pub fn create(_: Writers) -> Result<(Self, OwnedFd), DeviceError> {
        let memory = Rc::new(Memory {
            bytes: vec![Cell::new(0); LEN / size_of::<usize>()],
            head: (0..HEAD / 8).map(|_| AtomicU64::default()).collect(),
            lines: (0..LEN / LINE).map(|_| Default::default()).collect(),
        });
        for (start, (word, _)) in
            memory.bytes.iter().step_by(LINE / size_of::<usize>()).zip(&memory.lines)
        {
            start.set(std::ptr::from_ref(word).expose_provenance());
        }
        let file = OwnedFd::from(File::open("/dev/null").unwrap());
        OFFERED.with_borrow_mut(|offered| offered.insert(file.as_raw_fd(), memory.clone()));
        Ok((Self { memory, is_creator: true }, file))
    }

    pub fn attach(file: OwnedFd, _: Writers) -> Result<Option<Self>, DeviceError> {
        let memory = OFFERED.with_borrow_mut(|offered| offered.remove(&file.as_raw_fd()));
        Ok(memory.map(|memory| Self { memory, is_creator: false }))
    }

    pub fn bytes(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset + len <= LEN);
        let (_, line) = &self.memory.lines[offset / LINE];
        if self.is_creator {
            line.with_mut(|_| ())
        } else {
            line.with(|_| ())
        }
        self.memory.bytes.as_ptr().cast::<u8>().cast_mut().wrapping_add(offset)
    }

    pub fn prefetch(&self, _: usize) {}

    pub fn prefetch_for_writing(&self, _: usize) {}

    pub fn word(&self, offset: usize) -> &AtomicU64 {
        self.memory.head.get(offset / 8).unwrap_or_else(|| {
            assert!(offset.is_multiple_of(LINE));
            &self.memory.lines[offset / LINE].0
        })
    }
}
