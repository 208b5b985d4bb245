//! Copies into and out of frames.

use std::ptr;

/// Above this glibc copies with `rep movsb`. On lines that another core holds, that starts so slowly
/// that it wins only beyond twice as much.
const LONGEST_LOOP: usize = 2112;

/// A word or two are copied with no call, and about a page in halves.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
#[inline(always)]
pub(crate) unsafe fn copy_short(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: every copy stays within the first `len` bytes.
    unsafe {
        if (8..=16).contains(&len) {
            ptr::copy_nonoverlapping(from, to, 8);
            ptr::copy_nonoverlapping(from.add(len - 8), to.add(len - 8), 8);
        } else {
            copy_longer(from, to, len);
        }
    }
}

/// # Safety
/// The same.
#[inline(never)]
pub(crate) unsafe fn copy_longer(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: every copy stays within the first `len` bytes.
    unsafe {
        if (LONGEST_LOOP + 1..=2 * LONGEST_LOOP).contains(&len) {
            ptr::copy_nonoverlapping(from, to, LONGEST_LOOP);
            let (from, to) = (from.add(LONGEST_LOOP), to.add(LONGEST_LOOP));
            ptr::copy_nonoverlapping(from, to, len - LONGEST_LOOP);
        } else {
            ptr::copy_nonoverlapping(from, to, len);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn just_the_bytes_are_copied_on_each_side_of_each_limit() {
        let from: Vec<u8> = (0..3 * LONGEST_LOOP).map(|at| (1 + at % 251) as u8).collect();
        for len in [1, 8, 16, LONGEST_LOOP, 2 * LONGEST_LOOP].map(|it| it - 1..=it + 1) {
            for len in len {
                let mut to = vec![0; len + 1];
                // SAFETY: both are long enough.
                unsafe { copy_short(from.as_ptr(), to.as_mut_ptr(), len) };
                assert_eq!(to, [&from[..len], &[0]].concat());
            }
        }
    }
}
