//! Running the tool, with a deadline on every wait, and reading what it prints.

use std::io::{BufRead, BufReader, Read};
use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use serde_json::Value;
use verbline::{Builder, Endpoint, Transport};

pub const TOOL: &str = env!("CARGO_BIN_EXE_verbline");
/// Only a hang takes this long, even in a busy emulator.
pub const DEADLINE: Duration = Duration::from_secs(120);

pub fn is_root() -> bool {
    std::fs::metadata("/proc/self").unwrap().uid() == 0
}

/// The tool with these space-separated arguments.
pub fn tool(arguments: &str) -> Command {
    let mut command = Command::new(TOOL);
    command.args(arguments.split_whitespace()).env_remove("RUST_LOG");
    command.env_remove("VERBLINE_TRANSPORT").env_remove("VERBLINE_DEVICE");
    command
}

pub fn run(command: &mut Command) -> Outcome {
    Process::start(command).finish()
}

/// A directory that goes when this is dropped.
pub struct Scratch(pub PathBuf);

impl Scratch {
    pub fn new() -> Self {
        let path = std::env::temp_dir().join(format!("verbline-test-{:x}", fastrand::u64(..)));
        std::fs::create_dir(&path).unwrap();
        Self(path)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

/// The device under test.
#[derive(Clone, PartialEq)]
pub enum Device {
    Verbs(String),
    Shm,
}

impl Device {
    pub fn name(&self) -> &str {
        match self {
            Self::Verbs(name) => name,
            Self::Shm => "shm",
        }
    }

    pub fn transport(&self) -> &'static str {
        if *self == Self::Shm { "shm" } else { "verbs" }
    }

    /// The flags that leave the tool no other way.
    pub fn flags(&self) -> String {
        match self {
            Self::Verbs(name) => format!("--transport verbs -d {name}"),
            Self::Shm => "--transport shm".into(),
        }
    }

    pub fn tool(&self, arguments: &str) -> Command {
        tool(&format!("{arguments} {}", self.flags()))
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        run(&mut self.tool(arguments))
    }

    /// The document of a run that succeeds against the tool's own second process.
    pub fn measure(&self, arguments: &str) -> Value {
        self.run(&format!("{arguments} --loopback --json")).succeeded().json()
    }

    /// A server that is listening on a free port.
    pub fn serve(&self, arguments: &str) -> Server {
        Server::start(&mut self.tool(&format!("bw -p 0 {arguments}")), self)
    }

    pub fn builder(&self) -> Builder {
        match self {
            Self::Verbs(name) => Endpoint::builder().transport(Transport::Verbs).device(name),
            Self::Shm => Endpoint::builder().transport(Transport::Shm),
        }
    }

    /// The argument that makes a client connect to this endpoint.
    pub fn host_of(endpoint: &Endpoint) -> String {
        endpoint.address().sockets()[0].to_string()
    }
}

pub struct Server {
    pub process: Process,
    /// The line in which it said where it listens.
    pub greeting: String,
    pub hosts: Vec<IpAddr>,
    pub port: u16,
    device: Device,
}

impl Server {
    /// Runs `command`, whose clients will use `device`, until it listens.
    pub fn start(command: &mut Command, device: &Device) -> Self {
        let process = Process::start(command);
        let greeting = process.await_stderr("");
        let place = greeting
            .strip_prefix("verbline: listening on port ")
            .and_then(|rest| Some(rest.split_once(" over ")?.0))
            .unwrap_or_else(|| panic!("the server said: {greeting}"));
        let (port, hosts) = match place.split_once(" of ") {
            Some((port, hosts)) => {
                (port, hosts.split(", ").map(|host| host.parse().unwrap()).collect())
            }
            None => (place, vec![Ipv4Addr::LOCALHOST.into()]),
        };
        Self { process, hosts, port: port.parse().unwrap(), greeting, device: device.clone() }
    }

    pub fn client(&self, arguments: &str) -> Command {
        self.device.tool(&format!("{arguments} {} -p {}", self.hosts[0], self.port))
    }

    /// A client in the middle of a run that would outlast the test.
    pub fn busy_client(&self, arguments: &str) -> Process {
        let client = Process::start(&mut self.client(&format!("{arguments} -D 600")));
        client.await_stdout("size (B)");
        // Any moment must do. This one is most likely inside the stream.
        thread::sleep(Duration::from_millis(300));
        client
    }

    pub fn assert_serves(&self) {
        let document = run(&mut self.client("bw -n 10 --verify --json")).succeeded().json();
        assert_eq!(document["verified"], true);
    }
}

/// A running program, which is killed when dropped.
pub struct Process {
    child: Child,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        Self::start_with(command, Stdio::piped())
    }

    pub fn start_with(command: &mut Command, stdout: Stdio) -> Self {
        Self::start_between(command, Stdio::null(), stdout)
    }

    pub fn start_between(command: &mut Command, stdin: Stdio, stdout: Stdio) -> Self {
        let mut child = command.stdin(stdin).stdout(stdout).stderr(Stdio::piped()).spawn().unwrap();
        Self { stdout: lines_of(child.stdout.take()), stderr: lines_of(child.stderr.take()), child }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// A stop takes effect only once a thread has had a processor, so this waits for it.
    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_raw(self.id() as i32);
        kill(pid, signal).unwrap();
        if signal == Signal::SIGSTOP {
            let changes = WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
            waitid(Id::Pid(pid), changes).unwrap();
        }
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Skips to the next line that contains `text`.
    pub fn await_stdout(&self, text: &str) -> String {
        await_line(&self.stdout, text).unwrap_or_else(|| {
            panic!(
                "no `{text}` on stdout; stderr: {:?}",
                self.stderr.try_iter().collect::<Vec<_>>()
            )
        })
    }

    pub fn await_stderr(&self, text: &str) -> String {
        await_line(&self.stderr, text).unwrap_or_else(|| panic!("no `{text}` on stderr"))
    }

    /// Waits for the end, and returns the lines not yet read. Any process that inherited the pipes
    /// must have ended too.
    pub fn finish(mut self) -> Outcome {
        let deadline = Instant::now() + DEADLINE;
        let rest = |lines: &Receiver<String>| {
            let mut rest = Vec::new();
            loop {
                match lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                    Ok(line) => rest.push(line),
                    Err(RecvTimeoutError::Disconnected) => return rest,
                    Err(RecvTimeoutError::Timeout) => panic!("the tool hangs, after {rest:?}"),
                }
            }
        };
        let (stderr, stdout) = (rest(&self.stderr), rest(&self.stdout));
        Outcome { code: self.child.wait().unwrap().code(), stdout, stderr }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn lines_of(pipe: Option<impl Read + Send + 'static>) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    if let Some(pipe) = pipe {
        thread::spawn(move || {
            BufReader::new(pipe)
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
    }
    receiver
}

fn await_line(lines: &Receiver<String>, text: &str) -> Option<String> {
    std::iter::from_fn(|| lines.recv_timeout(DEADLINE).ok()).find(|line| line.contains(text))
}

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: Vec<String>,
    pub stderr: Vec<String>,
}

impl Outcome {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self
    }

    /// Asserts the exit code, and that standard error is one line with all of these phrases.
    #[track_caller]
    pub fn failed(self, code: i32, phrases: &[&str]) -> Self {
        assert_eq!((self.code, self.stderr.len()), (Some(code), 1), "{self:#?}");
        for phrase in phrases {
            assert!(self.stderr[0].contains(phrase), "no `{phrase}` in {self:#?}");
        }
        self
    }

    /// All of standard output, as one document.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout.join("\n"))
            .unwrap_or_else(|error| panic!("{error} in {self:#?}"))
    }

    /// The lines of a table that hold only numbers.
    pub fn rows(&self) -> Vec<Vec<f64>> {
        let numbers = |line: &String| {
            line.split_whitespace().map(|cell| cell.parse().ok()).collect::<Option<Vec<f64>>>()
        };
        self.stdout.iter().filter_map(numbers).filter(|row| !row.is_empty()).collect()
    }
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

#[track_caller]
pub fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found / expected - 1.0).abs() <= tolerance, "{found} is not {expected}");
}
