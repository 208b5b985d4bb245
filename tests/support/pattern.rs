//! Message bytes that differ with the message and with the position in it.

// Each test binary uses its own part of this.
#![allow(dead_code)]

fn word(id: u64, index: usize) -> [u8; 8] {
    let mixed =
        (id.wrapping_mul(0x1_0000_01b3) + index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29).to_le_bytes()
}

/// The first `len` bytes of message `id`.
pub fn pattern(id: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len.next_multiple_of(8)];
    for (index, chunk) in bytes.chunks_exact_mut(8).enumerate() {
        chunk.copy_from_slice(&word(id, index));
    }
    bytes.truncate(len);
    bytes
}

/// Panics unless `bytes` are the first bytes of message `id`.
#[track_caller]
pub fn check(id: u64, bytes: &[u8]) {
    assert_same(bytes, &pattern(id, bytes.len()));
}

/// Like `assert_eq`, without printing megabytes.
#[track_caller]
pub fn assert_same(found: &[u8], expected: &[u8]) {
    assert_eq!(found.len(), expected.len(), "the lengths differ");
    if found != expected {
        let at = found.iter().zip(expected).position(|(a, b)| a != b).unwrap();
        panic!("byte {at} of {} is {:#x}, not {:#x}", found.len(), found[at], expected[at]);
    }
}

/// Cuts `bytes` into pieces whose lengths go round `lengths`.
pub fn cut(mut bytes: &[u8], lengths: &[usize]) -> Vec<Vec<u8>> {
    let mut pieces = Vec::new();
    for &len in lengths.iter().cycle() {
        let (piece, rest) = bytes.split_at(len.min(bytes.len()));
        pieces.push(piece.to_vec());
        bytes = rest;
        if bytes.is_empty() {
            break;
        }
    }
    pieces
}
