//! The person who is watching a run: they see its progress, and may end it with Ctrl-C.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::libc::c_int;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

const TICK: Duration = Duration::from_millis(250);
/// How long an interrupted run gets to end by itself. It needs its peer for that.
const GRACE: Duration = Duration::from_secs(3);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);
/// Messages sent in the present step.
static SENT: AtomicU64 = AtomicU64::new(0);
static PROGRESS: Mutex<Progress> = Mutex::new(Progress { step: None, shown: false });

pub struct Progress {
    /// What is being done, and when the first step began.
    step: Option<(String, Instant)>,
    shown: bool,
}

#[inline]
pub fn is_interrupted() -> bool {
    INTERRUPTED.load(Relaxed)
}

/// Starts to show progress and to take Ctrl-C. `give_up` ends the process, if an interrupted run does not.
pub fn attend(give_up: impl FnOnce() + Send + 'static) -> Result<()> {
    extern "C" fn note(_: c_int) {
        INTERRUPTED.store(true, Relaxed);
    }
    // A second Ctrl-C kills at once.
    let flags = SaFlags::SA_RESETHAND | SaFlags::SA_RESTART;
    let action = SigAction::new(SigHandler::Handler(note), flags, SigSet::empty());
    // SAFETY: the handler only stores to an atomic.
    unsafe { sigaction(Signal::SIGINT, &action) }.context("cannot handle Ctrl-C")?;
    let watch = || {
        let is_watched = io::stderr().is_terminal();
        while !is_interrupted() {
            thread::sleep(TICK);
            if is_watched {
                draw();
            }
        }
        thread::sleep(GRACE);
        give_up();
    };
    thread::Builder::new().spawn(watch).map(drop).context("cannot start a thread")
}

/// Shows at once what is being done, for work that comes in many short steps.
pub fn announce(step: &str) {
    if io::stderr().is_terminal() {
        let mut progress = clear();
        let _ = io::stderr().write_all(step.as_bytes());
        progress.shown = true;
    }
}

/// Names what is being done from now on.
pub fn begin(step: String) {
    SENT.store(0, Relaxed);
    let mut progress = clear();
    let since = progress.step.take().map_or_else(Instant::now, |(_, since)| since);
    progress.step = Some((step, since));
}

pub fn end() {
    clear().step = None;
}

pub fn count(messages: u64) {
    SENT.fetch_add(messages, Relaxed);
}

/// Takes the progress line away, and keeps it away while the result is held.
pub fn clear() -> MutexGuard<'static, Progress> {
    let mut progress = PROGRESS.lock().unwrap_or_else(PoisonError::into_inner);
    if std::mem::take(&mut progress.shown) {
        let _ = io::stderr().write_all(b"\r\x1b[K");
    }
    progress
}

fn draw() {
    let mut progress = PROGRESS.lock().unwrap_or_else(PoisonError::into_inner);
    let Some((step, since)) = &progress.step else { return };
    let seconds @ 1.. = since.elapsed().as_secs() else { return };
    let sent = match SENT.load(Relaxed) {
        0 => String::new(),
        count => format!(", {count} sent"),
    };
    let _ = io::stderr().write_all(format!("\r{step}: {seconds} s{sent}\x1b[K").as_bytes());
    progress.shown = true;
}
