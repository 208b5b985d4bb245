//! `--loopback`: a server in a second process on this host, which lives no longer than its client.
//!
//! The child takes any free port and prints one line: its address, or why it has none.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::{getpid, getppid};
use verbline::{Address, Builder};

use crate::flags::{Bounds, Invocation, LOOPBACK_SERVER};
use crate::server;
use crate::station::Station;

/// How long the child gets to close its endpoint by itself.
const GRACE: Duration = Duration::from_secs(2);

pub struct LocalServer {
    pub address: Address,
    _process: Process,
}

impl LocalServer {
    /// Call this on the main thread: the kernel kills the child when the calling thread ends.
    pub fn start(invocation: &Invocation) -> Result<Self> {
        let mut command = Command::new(
            std::env::current_exe().context("cannot find this program, to start a server")?,
        );
        command.arg(LOOPBACK_SERVER).stdin(Stdio::null()).stdout(Stdio::piped());
        command.arg(format!("--timeout={}", invocation.timeout.as_secs_f64()));
        command.args(invocation.fabric.arguments());
        if !invocation.cpus.list().is_empty() {
            command.arg(format!("--cpus={}", invocation.cpus.after(invocation.threads())));
        }
        command.args(invocation.port.map(|port| format!("--port={port}")));
        let parent = getpid();
        let die_with_parent = move || {
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            // SAFETY: no handler is installed. Ctrl-C reaches both processes, and the client needs
            // its server to end the row.
            unsafe { signal(Signal::SIGINT, SigHandler::SigIgn) }?;
            // The parent may have died before the signal was asked for.
            if getppid() == parent { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
        };
        // SAFETY: the closure makes three system calls and neither allocates nor locks, so it is safe
        // between fork and exec.
        unsafe { command.pre_exec(die_with_parent) };

        let mut process =
            Process(command.spawn().context("cannot start a second process as the server")?);
        let mut line = String::new();
        BufReader::new(process.0.stdout.take().expect("stdout is piped")).read_line(&mut line)?;
        let address = line.parse().map_err(|_| match line.trim() {
            "" => {
                anyhow!("the second process died as it started: run `verbline bw` alone to see why")
            }
            reason => anyhow!("{reason}"),
        })?;
        Ok(Self { address, _process: process })
    }
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let start = Instant::now();
        while matches!(self.0.try_wait(), Ok(None)) && start.elapsed() < GRACE {
            thread::sleep(Duration::from_millis(2));
        }
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The child's part. Its parent hears of every failure and reports it, so the child says nothing.
pub fn serve(invocation: &Invocation) -> Result<()> {
    let open = |builder: Builder| Station::open(builder.port(invocation.port.unwrap_or(0)));
    let listener = match invocation.fabric.builder().and_then(open) {
        Ok(listener) => listener,
        Err(error) => return Ok(writeln!(io::stdout(), "{error}")?),
    };
    writeln!(io::stdout(), "{}", listener.endpoint.address())?;
    let _ = server::serve_one(&listener, &invocation.terms(Bounds::NONE), |_| ());
    Ok(())
}
