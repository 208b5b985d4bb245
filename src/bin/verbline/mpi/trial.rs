//! Loads a shared library in a child process, to learn something that only its code can say.
//! Whatever the library does to signals, files or memory then stays out of the job.

use std::ffi::{CStr, CString, c_void};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use nix::libc;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, dup2_stderr, dup2_stdout, fork};

/// Far longer than any library takes, even from a busy network file system.
const PATIENCE_SECONDS: u32 = 120;

pub struct Loaded(*mut c_void);

impl Loaded {
    pub fn open(path: &Path) -> Result<Self> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: the path is a C string, and the library's initialisers run in a process of their own.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL) };
        // An MPI with its own libibverbs cannot load beside the system's, if this tool has it. A new
        // namespace is only the second choice, as Open MPI cannot load its plug-ins into one.
        #[cfg(target_env = "gnu")]
        let handle = match handle.is_null() {
            // SAFETY: as above.
            true => unsafe { libc::dlmopen(libc::LM_ID_NEWLM, path.as_ptr(), libc::RTLD_NOW) },
            false => handle,
        };
        if handle.is_null() {
            // SAFETY: after a failure, `dlerror` returns a C string.
            bail!("{}", unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy());
        }
        Ok(Self(handle))
    }

    /// # Safety
    /// `F` is a pointer to a function of this name's signature.
    pub unsafe fn function<F: Copy>(&self, name: &CStr) -> Result<F> {
        const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
        // SAFETY: the handle is never closed, and the name is a C string.
        let address = unsafe { libc::dlsym(self.0, name.as_ptr()) };
        if address.is_null() {
            bail!("it has no {}", name.to_string_lossy());
        }
        // SAFETY: the caller vouches for the type.
        Ok(unsafe { std::mem::transmute_copy(&address) })
    }
}

/// What `question` makes of the library at `path`, loaded with these variables set. Call this only
/// while there is one thread.
pub fn ask(
    path: &Path,
    variables: &[(&str, &str)],
    question: impl FnOnce(&Loaded) -> Result<String>,
) -> Result<String> {
    let (mut reader, mut writer) = io::pipe().context("cannot make a pipe")?;
    debug_assert!(crate::sysfs::entries::<u32>("/proc/self/task").len() <= 1);
    // SAFETY: no other thread exists, so the child inherits no held lock.
    let ForkResult::Parent { child } = unsafe { fork() }.context("cannot start a process")? else {
        if let Ok(null) = File::options().write(true).open("/dev/null") {
            let _ = (dup2_stdout(&null), dup2_stderr(&null));
        }
        // SAFETY: the child has one thread.
        variables.iter().for_each(|(name, value)| unsafe { std::env::set_var(name, value) });
        let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
        nix::unistd::alarm::set(PATIENCE_SECONDS);
        let _ = match Loaded::open(path).and_then(|library| question(&library)) {
            Ok(answer) => writer.write_all(format!("+{answer}").as_bytes()),
            Err(error) => writer.write_all(format!("-{error}").as_bytes()),
        };
        // SAFETY: this ends the child, without the library's exit handlers.
        unsafe { libc::_exit(0) }
    };
    drop(writer);
    let mut reply = String::new();
    reader.read_to_string(&mut reply)?;
    let _ = waitpid(child, None);
    match reply.split_at_checked(1) {
        Some(("+", answer)) => Ok(answer.into()),
        Some((_, reason)) => Err(anyhow!("{reason}")),
        None => Err(anyhow!("it crashes or hangs")),
    }
}
