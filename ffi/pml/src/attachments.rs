//! Lets peers see whether this process is attaching memory to a dynamic window, or has done so
//! meanwhile. `glue/windows.c` says why they ask.

use std::ffi::c_int;
use std::sync::Mutex;

use verbline::{Permission, Region, Result, Target};

use crate::endpoint;
use crate::outcome::{self, hold};

const ID: u64 = 1;

/// The word that peers read, and its value: the changes that have begun in its high half, and those
/// that are under way in its low half.
static CHANGES: Mutex<Option<(Region, u64)>> = Mutex::new(None);

fn code(result: Result<()>) -> c_int {
    result.map_or_else(|error| outcome::code(&error), |()| 0)
}

/// Adds to the word, which it first exposes if need be.
#[unsafe(no_mangle)]
unsafe extern "C" fn vl_note_changes(addend: u64) -> c_int {
    // SAFETY: the glue calls an open endpoint.
    let endpoint = &unsafe { endpoint::get() }.endpoint;
    let add = || {
        let mut changes = hold(&CHANGES);
        let (region, word) = match &mut *changes {
            Some(changes) => changes,
            none => {
                let region = endpoint.expose(size_of::<u64>(), Permission::ReadOnly)?;
                region.publish(ID)?;
                none.insert((region, 0))
            }
        };
        *word = word.wrapping_add(addend);
        region.write(0, &word.to_ne_bytes())
    };
    code(add())
}

/// The peer need make no call.
#[unsafe(no_mangle)]
unsafe extern "C" fn vl_read_changes(peer: u64, word: &mut [u8; 8]) -> c_int {
    // SAFETY: the glue calls an open endpoint.
    let open = unsafe { endpoint::get() };
    code(open.endpoint.get(open.peer(peer), Target::by_id(ID, 0), word))
}

#[unsafe(no_mangle)]
extern "C" fn vl_forget_changes() {
    *hold(&CHANGES) = None;
}
