//! How the two sides keep in step while their network is broken: notes in a shared directory.
//!
//! A note is a symbolic link, which appears together with its text.

use std::fmt::Display;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::PATIENCE;

pub struct Board {
    directory: PathBuf,
    test: usize,
    side: u32,
}

impl Board {
    pub fn new(directory: PathBuf, test: usize, side: u32) -> Self {
        Self { directory, test, side }
    }

    fn path(&self, side: u32, topic: &str) -> PathBuf {
        self.directory.join(format!("{}.{side}.{topic}", self.test))
    }

    /// Each topic takes one note from each side.
    pub fn post(&self, topic: &str, text: impl Display) {
        std::os::unix::fs::symlink(format!("={text}"), self.path(self.side, topic)).unwrap();
    }

    /// The other side's note, if it has been posted.
    pub fn read(&self, topic: &str) -> Option<String> {
        let text = fs::read_link(self.path(3 - self.side, topic)).ok()?;
        Some(text.to_str()?[1..].into())
    }

    #[track_caller]
    pub fn wait(&self, topic: &str) -> String {
        let deadline = Instant::now() + 2 * PATIENCE;
        loop {
            if let Some(text) = self.read(topic) {
                return text;
            }
            assert!(self.read("failed").is_none(), "the other side failed before `{topic}`");
            assert!(Instant::now() < deadline, "the other side did not reach `{topic}`");
            thread::sleep(Duration::from_millis(20));
        }
    }

    /// Posts a note, and waits for the other side's.
    #[track_caller]
    pub fn swap(&self, topic: &str, text: impl Display) -> String {
        self.post(topic, text);
        self.wait(topic)
    }

    #[track_caller]
    pub fn meet(&self, topic: &str) {
        self.swap(topic, "");
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        if thread::panicking() {
            let _ = std::os::unix::fs::symlink("=", self.path(self.side, "failed"));
        }
    }
}
