//! What a device hands to the protocol.

/// Small, since each execution makes its segments anew.
pub const LOCAL_FRAME_SIZE: usize = 256;
pub const HEADROOM: usize = 64;
/// So a chunk of the pipe is one of a segment's lines.
pub const PACKET: usize = 32;
pub const SHORT_READ: usize = 128;

#[derive(Debug)]
pub enum Busy {
    Link,
}

#[derive(Clone, Copy)]
pub struct Remote {
    pub address: u64,
    pub len: usize,
    pub key: u32,
}

slotmap::new_key_type! {
    pub struct LinkId;
}

pub struct Bounce(pub *mut u8);

impl Bounce {
    pub unsafe fn unregistered(start: *mut u8) -> Self {
        Self(start)
    }
}

pub struct Frame {
    pub link: LinkId,
    pub buffer: Bounce,
    pub len: usize,
}

#[derive(Debug, PartialEq)]
pub enum Event {
    Room { link: LinkId },
    Done { link: LinkId, token: u64 },
    Lost { link: LinkId, loss: Loss },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Loss {
    Corrupt,
    Disconnected,
}
