//! Running a job to its end, or failing the test if it has none.

use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// The status of a rank whose part returned an error.
pub const FAILED: u8 = 3;
const PATIENCE: Duration = Duration::from_secs(45);

pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Starts a rank that plays `part`, behind the launcher's words if there are any.
pub fn command(launcher: &[&str], part: &str) -> Command {
    let this = env::current_exe().unwrap();
    let mut words = launcher.iter().copied().chain([this.to_str().unwrap(), "--rank", part]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    // The tests may themselves be running inside a job.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if ["PMI", "OMPI_", "SLURM_STEP_"].iter().any(|prefix| text.starts_with(prefix)) {
            command.env_remove(&name);
        }
    }
    command
}

fn collect(mut stream: impl Read + Send + 'static) -> thread::JoinHandle<String> {
    thread::spawn(move || {
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    })
}

pub fn finish(mut child: Child) -> Outcome {
    let streams = [collect(child.stdout.take().unwrap()), collect(child.stderr.take().unwrap())];
    let deadline = Instant::now() + PATIENCE;
    while child.try_wait().unwrap().is_none() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(5));
    }
    let hung = child.try_wait().unwrap().is_none();
    if hung {
        // A launcher passes this signal on to its ranks.
        kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM).unwrap();
    }
    let code = child.wait().unwrap().code();
    let [stdout, stderr] = streams.map(|stream| stream.join().unwrap());
    assert!(!hung, "the job hung:\n{stdout}{stderr}");
    Outcome { code, stdout, stderr }
}

pub fn run(command: &mut Command) -> Outcome {
    finish(command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")))
}

impl Outcome {
    /// The job succeeded, and printed these lines in some order.
    #[track_caller]
    pub fn assert_printed(&self, lines: impl IntoIterator<Item = String>) {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        assert!(!self.stderr.contains("verbline:"), "{}", self.stderr);
        let (mut found, mut lines) = (Vec::from_iter(self.stdout.lines()), Vec::from_iter(lines));
        found.sort_unstable();
        lines.sort_unstable();
        assert_eq!(found, lines);
    }

    /// The job failed, and said this.
    #[track_caller]
    pub fn assert_failed(&self, words: &str) {
        assert_ne!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        assert!(self.stderr.contains(words), "`{words}` is not in:\n{}", self.stderr);
    }
}
