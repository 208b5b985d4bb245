//! Making a frame of ours fit to be sent again, on another link.

use super::Header;
use super::record::{OPTION, PREFIX, kind};

/// The frame's records, less the one that opened its link. Its windows went with that link, and are
/// marked void.
pub fn for_repeating(mut frame: Vec<u8>) -> Vec<u8> {
    let (mut first, mut at) = (Header::SIZE.min(frame.len()), Header::SIZE);
    while let Some([kind, flags, low, high]) = frame.get_mut(at..at + PREFIX) {
        let (kind, len) = (*kind, usize::from(u16::from_le_bytes([*low, *high])));
        if matches!(kind, kind::WINDOW | kind::STRIPE) {
            *flags |= OPTION;
        }
        at = frame.len().min(at + PREFIX + len);
        if matches!(kind, kind::CACK | kind::RESUME | kind::RESUMED) {
            first = at;
        }
    }
    frame.drain(..first);
    frame
}
