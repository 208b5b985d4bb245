//! What a device hands to the protocol.

/// Small, since each execution makes its segments anew.
pub const FRAME_SIZE: usize = 256;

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
    Lost { link: LinkId, loss: Loss },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Loss {
    Corrupt,
}
