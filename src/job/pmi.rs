//! A client of the PMI-1 wire protocol, which hydra and Slurm's `pmi2` plugin both serve.
//!
//! One request is under way at a time, and each leaves in one write: Slurm takes whatever one read
//! gives it for one command.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recv, send};

use super::LauncherError;
use super::reply::{Reply, from_hex, to_hex};
use super::wait::Wait;
use crate::Endpoint;

type Result<T> = std::result::Result<T, LauncherError>;

/// Both launchers keep a value below 1024 bytes.
const LONGEST_LINE: usize = 4096;
/// As much of a bad answer as an error quotes.
const QUOTED: usize = 100;

pub struct Pmi {
    socket: OwnedFd,
    patience: Duration,
    /// The name of the job's key-value space.
    space: String,
    unread: Vec<u8>,
    /// Once an answer is missed, a later one could be taken for the answer to another request.
    broken: Option<LauncherError>,
}

/// Sends one line. A launcher that has gone raises no `SIGPIPE`.
pub(super) fn write_line(socket: BorrowedFd<'_>, line: &str) -> Result<()> {
    let mut rest = line.as_bytes();
    while !rest.is_empty() {
        match send(socket.as_raw_fd(), rest, MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT) {
            Ok(sent) => rest = &rest[sent..],
            Err(Errno::EINTR) => {}
            Err(errno) => return Err(gone(errno)),
        }
    }
    Ok(())
}

fn gone(errno: Errno) -> LauncherError {
    LauncherError::Gone(errno.desc().into())
}

fn nonsense(request: &'static str, answer: &[u8]) -> LauncherError {
    let answer = answer[..answer.len().min(QUOTED)].escape_ascii().to_string().into();
    LauncherError::Answer { request, answer }
}

impl Pmi {
    pub fn new(socket: OwnedFd, patience: Duration) -> Self {
        Self { socket, patience, space: String::new(), unread: Vec::new(), broken: None }
    }

    /// Says who has connected to the launcher's port, and learns the rank and the size.
    pub fn introduce(&mut self, id: u32) -> Result<(u32, u32)> {
        const REQUEST: &str = "initack";
        self.call(REQUEST, &format!(" pmiid={id}"), "initack", |_| Some(()))?;
        let mut setting = |key, below: u32| {
            let pick = |reply: &Reply| reply.get(key)?.parse().ok().filter(|&value| value < below);
            self.expect(REQUEST, "set", Wait::Briefly, pick)
        };
        let size = setting("size", u32::MAX)?;
        let rank = setting("rank", size)?;
        setting("debug", u32::MAX)?;
        Ok((rank, size))
    }

    /// Agrees on the version, and learns the name of the job's key-value space.
    pub fn init(&mut self) -> Result<()> {
        self.call("init", " pmi_version=1 pmi_subversion=1", "response_to_init", |reply| {
            (reply.get("pmi_version")? == "1").then_some(())
        })?;
        self.space = self.call("get_my_kvsname", "", "my_kvsname", |reply| {
            reply.get("kvsname").map(String::from)
        })?;
        Ok(())
    }

    /// Publishes `value`. Any rank can get it after the next fence.
    pub fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        let arguments = format!(" kvsname={} key={key} value={}", self.space, to_hex(value));
        self.call("put", &arguments, "put_result", |_| Some(()))
    }

    /// Fetches a value, which `decode` must accept.
    pub fn get<T>(&mut self, key: &str, decode: impl FnOnce(&[u8]) -> Option<T>) -> Result<T> {
        let arguments = format!(" kvsname={} key={key}", self.space);
        self.call("get", &arguments, "get_result", |reply| decode(&from_hex(reply.get("value")?)?))
    }

    /// Waits until every rank has called this, and keeps `endpoint` going meanwhile.
    pub fn fence(&mut self, endpoint: Option<&Endpoint>) -> Result<()> {
        self.request("barrier_in", "")?;
        self.expect("barrier_in", "barrier_out", Wait::ForOthers(endpoint), |_| Some(()))
    }

    /// Tells the launcher that this rank's exit will be no failure.
    pub fn finalize(&mut self) -> Result<()> {
        self.call("finalize", "", "finalize_ack", |_| Some(()))
    }

    fn call<T>(
        &mut self,
        request: &'static str,
        arguments: &str,
        answer: &str,
        pick: impl FnOnce(&Reply) -> Option<T>,
    ) -> Result<T> {
        self.request(request, arguments)?;
        self.expect(request, answer, Wait::Briefly, pick)
    }

    fn request(&mut self, request: &str, arguments: &str) -> Result<()> {
        if let Some(error) = &self.broken {
            return Err(error.clone());
        }
        write_line(self.socket.as_fd(), &format!("cmd={request}{arguments}\n"))
            .inspect_err(|error| self.broken = Some(error.clone()))
    }

    fn expect<T>(
        &mut self,
        request: &'static str,
        answer: &str,
        wait: Wait<'_>,
        pick: impl FnOnce(&Reply) -> Option<T>,
    ) -> Result<T> {
        let outcome = self.read_line(request, wait).and_then(|line| {
            let value = Reply::parse(&line, answer).and_then(|reply| pick(&reply));
            value.ok_or_else(|| nonsense(request, &line))
        });
        outcome.inspect_err(|error| self.broken = Some(error.clone()))
    }

    fn read_line(&mut self, request: &'static str, wait: Wait<'_>) -> Result<Vec<u8>> {
        let mut deadline = wait.deadline(self.patience);
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                let mut line: Vec<u8> = self.unread.drain(..=end).collect();
                line.pop();
                return Ok(line);
            }
            if self.unread.len() > LONGEST_LINE {
                return Err(nonsense(request, &self.unread));
            }
            // A reply that has begun waits for no other rank.
            if !self.unread.is_empty() {
                deadline.get_or_insert_with(|| Instant::now() + self.patience);
            }
            let mut bytes = [0; 1024];
            match recv(self.socket.as_raw_fd(), &mut bytes, MsgFlags::MSG_DONTWAIT) {
                Ok(0) => return Err(LauncherError::Gone("it closed the connection".into())),
                Ok(len) => self.unread.extend(&bytes[..len]),
                Err(Errno::EAGAIN | Errno::EINTR) => {
                    wait.sleep(self.socket.as_fd(), deadline, self.patience)?
                }
                Err(errno) => return Err(gone(errno)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;

    use super::*;

    /// A client whose launcher has said this already, and the launcher's end.
    fn client(said: &[u8]) -> (Pmi, UnixStream) {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        theirs.write_all(said).unwrap();
        (Pmi::new(ours.into(), Duration::from_millis(20)), theirs)
    }

    #[test]
    fn a_whole_session_sends_these_lines() {
        let (mut pmi, mut launcher) = client(
            b"cmd=initack\ncmd=set size=4\ncmd=set rank=3\ncmd=set debug=0\n\
              cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=2\n\
              cmd=my_kvsname rc=0 kvsname=7.0\ncmd=put_result rc=0\ncmd=barrier_out tag=0\n\
              cmd=get_result rc=0 value=00ff\ncmd=finalize_ack rc=0\n",
        );
        assert_eq!(pmi.introduce(3), Ok((3, 4)));
        assert_eq!(pmi.init(), Ok(()));
        assert_eq!((pmi.put("a", b" \n="), pmi.fence(None)), (Ok(()), Ok(())));
        assert_eq!(pmi.get("b", |bytes| Some(bytes.to_vec())), Ok(vec![0, 255]));
        assert_eq!(pmi.finalize(), Ok(()));
        drop(pmi);
        let mut heard = String::new();
        launcher.read_to_string(&mut heard).unwrap();
        assert_eq!(
            heard,
            "cmd=initack pmiid=3\ncmd=init pmi_version=1 pmi_subversion=1\ncmd=get_my_kvsname\n\
             cmd=put kvsname=7.0 key=a value=200a3d\ncmd=barrier_in\ncmd=get kvsname=7.0 key=b\n\
             cmd=finalize\n"
        );
    }

    #[test]
    fn a_late_answer_is_never_taken_for_the_next_one() {
        let (mut pmi, mut launcher) = client(b"");
        let silent = Err(LauncherError::Silent(pmi.patience));
        assert_eq!(pmi.get("a", |_| Some(())), silent);
        launcher.write_all(b"cmd=get_result rc=0 value=aa\n").unwrap();
        assert_eq!(pmi.get("b", |_| Some(())), silent);
    }

    #[test]
    fn a_fence_outwaits_the_patience_but_half_a_reply_does_not() {
        let (mut pmi, mut launcher) = client(b"");
        let patience = pmi.patience;
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(5 * patience);
                launcher.write_all(b"cmd=barrier_out\ncmd=barr").unwrap();
            });
            assert_eq!(pmi.fence(None), Ok(()));
        });
        assert_eq!(pmi.fence(None), Err(LauncherError::Silent(patience)));
    }

    #[test]
    fn a_line_with_no_end_is_refused_and_quoted_briefly() {
        let (mut pmi, _launcher) = client(&[b'x'; 2 * LONGEST_LINE]);
        let answer = "x".repeat(QUOTED).into();
        assert_eq!(pmi.fence(None), Err(LauncherError::Answer { request: "barrier_in", answer }));
    }

    #[test]
    fn a_rank_outside_the_job_or_another_version_is_refused() {
        let (mut pmi, _launcher) = client(b"cmd=initack\ncmd=set size=2\ncmd=set rank=2\n");
        assert_eq!(pmi.introduce(2), Err(nonsense("initack", b"cmd=set rank=2")));
        let (mut pmi, _launcher) = client(b"cmd=response_to_init rc=0 pmi_version=2\n");
        assert!(matches!(pmi.init(), Err(LauncherError::Answer { request: "init", .. })));
    }
}
