//! A ping-pong through the C API, in the shared library that users get.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use libc::iovec;

use crate::traffic::Part;
use crate::{Outcome, Settle};

type Handle = *mut c_void;
/// The header's structs, as words. An envelope and a filter start with these fields.
type Envelope = [u64; 3];
type Filter = [u64; 4];
type Completion = [u64; 8];
const TAG: u64 = 7;

#[derive(Clone, Copy)]
pub struct Library {
    open: unsafe extern "C" fn(*const *const c_char, *mut Handle) -> c_int,
    lookup: unsafe extern "C" fn(Handle, *const c_char, c_int, *mut u64) -> c_int,
    send: unsafe extern "C" fn(Handle, u64, &Envelope, &iovec, usize, Handle) -> c_int,
    recv: unsafe extern "C" fn(Handle, &Filter, &iovec, usize, Handle) -> c_int,
    poll: unsafe extern "C" fn(Handle, *mut Completion, c_int, c_int) -> c_int,
}

pub struct End {
    library: Library,
    endpoint: Handle,
    peer: u64,
    word: u64,
}

/// # Safety
/// `T` is the type of the function with this name.
unsafe fn function<T>(library: Handle, name: &CStr) -> T {
    // SAFETY: the caller's promise.
    unsafe {
        let address = libc::dlsym(library, name.as_ptr());
        assert!(!address.is_null(), "the library lacks {name:?}");
        std::mem::transmute_copy(&address)
    }
}

/// Two endpoints on shared memory, which have talked.
pub fn connect() -> Outcome<[End; 2]> {
    let path = std::env::current_exe()?.with_file_name("libverbline_c.so");
    let path = CString::new(path.into_os_string().into_encoded_bytes())?;
    // SAFETY: the types are the header's, and each pointer is valid for its call.
    let mut ends = unsafe {
        let file = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        assert!(!file.is_null(), "cannot load {path:?}");
        let library = Library {
            open: function(file, c"verbline_open"),
            lookup: function(file, c"verbline_lookup"),
            send: function(file, c"verbline_post_send"),
            recv: function(file, c"verbline_post_recv"),
            poll: function(file, c"verbline_poll"),
        };
        let mut ends = [(); 2].map(|()| End { library, endpoint: null_mut(), peer: 0, word: 0 });
        let ports = ends.each_mut().map(|end| {
            let is_open = |&port: &c_int| {
                let port = CString::new(format!("port={port}")).unwrap_or_default();
                let settings = [c"transport=shm".as_ptr(), port.as_ptr(), null()];
                (library.open)(settings.as_ptr(), &mut end.endpoint) == 0
            };
            (20_000..21_000).find(is_open).expect("a free port")
        });
        for (end, port) in ends.iter_mut().zip([ports[1], ports[0]]) {
            assert_eq!(
                (library.lookup)(end.endpoint, c"127.0.0.1".as_ptr(), port, &mut end.peer),
                0
            );
        }
        ends
    };
    let [ours, theirs] = &mut ends;
    ours.transfer(theirs, Part::Nothing, -1, &|| ());
    theirs.transfer(ours, Part::Nothing, -1, &|| ());
    Ok(ends)
}

impl End {
    /// Moves one word. Each poll waits for `timeout_ms`.
    pub fn transfer(&mut self, to: &mut Self, part: Part, timeout_ms: c_int, settle: Settle) {
        (self.word, to.word) = (self.word + 1, 0);
        let piece = |end: &mut Self| iovec { iov_base: (&raw mut end.word).cast(), iov_len: 8 };
        let (Library { send, recv, poll, .. }, from, into) = (self.library, piece(self), piece(to));
        let (envelope, filter, mut completion) = ([TAG, 0, 0], [to.peer, TAG, 0, 0], [0; 8]);
        // SAFETY: both words are left alone until their completions have been polled.
        unsafe {
            part.run(Part::Receive, &mut || _ = recv(to.endpoint, &filter, &into, 1, null_mut()));
            part.run(Part::Send, &mut || {
                send(self.endpoint, self.peer, &envelope, &from, 1, null_mut());
                assert_eq!(poll(self.endpoint, &mut completion, 1, timeout_ms), 1);
            });
            settle();
            part.run(Part::Receive, &mut || {
                assert_eq!(poll(to.endpoint, &mut completion, 1, timeout_ms), 1)
            });
        }
        assert_eq!(self.word, to.word);
    }
}
