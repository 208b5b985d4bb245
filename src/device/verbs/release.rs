//! Taking memory away from an adapter. If that fails, the adapter can still reach memory that is
//! about to be reused, and no safe way to go on is left.

use std::ptr::NonNull;
use std::time::Duration;

use nix::errno::Errno;

use super::{check, events, sys};

/// The kernel refuses every command once it starts to remove a device, and has released all its
/// objects when it closes their events. That may take this many naps.
const NAPS: u32 = 30_000;
const NAP: Duration = Duration::from_millis(1);

/// Aborts unless the call that returned `code` has released its object, or the kernel has.
///
/// # Safety
/// The context is live, and its event descriptor does not block.
pub(super) unsafe fn must_release(what: &str, context: *mut sys::ibv_context, code: i32) {
    // SAFETY: the caller's promise.
    let is_removed = || NonNull::new(context).is_some_and(|it| unsafe { events::collect(it) });
    if let Err(errno) = judge(check(code), NAPS, is_removed) {
        crate::say(format_args!(
            "verbline: the driver cannot release a {what} ({errno}), so memory would stay exposed: aborting"
        ));
        std::process::abort();
    }
}

/// A removed device gives `EIO`, but so does a command that failed in the firmware.
fn judge(
    outcome: Result<(), Errno>,
    naps: u32,
    mut is_removed: impl FnMut() -> bool,
) -> Result<(), Errno> {
    if matches!(outcome, Err(Errno::EIO | Errno::ENODEV)) {
        for _ in 0..naps {
            if is_removed() {
                return Ok(());
            }
            std::thread::sleep(NAP);
        }
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eio_counts_as_a_release_only_once_the_device_is_gone() {
        assert_eq!(judge(Err(Errno::EIO), 3, || false), Err(Errno::EIO));
        let mut answers = [false, false, true].into_iter();
        assert_eq!(judge(Err(Errno::EIO), 3, || answers.next().unwrap()), Ok(()));
        assert_eq!(judge(Err(Errno::EBUSY), 3, || true), Err(Errno::EBUSY));
    }
}
