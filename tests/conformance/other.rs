//! A second process for a rule: the same test, run again in another role.

use std::io::Write;
use std::process::{Child, Command, Stdio};

use nix::libc;
use nix::sys::signal::Signal;
use nix::unistd::{Gid, Uid, setresgid, setresuid};

use crate::prelude::*;

const ROLE: &str = "RDMA_TEST_ROLE";
const HELLO: u64 = 0x4e110;
/// The tag of the messages that [`echo`] returns.
pub const ECHO: u64 = 0xec40;

/// What this process was started to do, if it is the second one.
pub fn role() -> Option<String> {
    std::env::var(ROLE).ok()
}

/// The first process's address. This waits for [`Other::tell`].
pub fn first_address() -> Address {
    std::io::stdin().lines().next().unwrap().unwrap().parse().unwrap()
}

/// Opens the second process's endpoint, and connects it to the first's.
pub fn join(w: &World, builder: Builder) -> (Node, Peer) {
    let node = w.open(builder);
    let first = node.add_peer(&first_address()).unwrap();
    node.send(first, HELLO, &[]).unwrap();
    (node, first)
}

/// Returns each message to its sender, until the process is killed.
pub fn echo(endpoint: &Endpoint) {
    loop {
        let (status, bytes) = endpoint.recv_vec(ECHO).unwrap();
        endpoint.send(status.source, ECHO, &bytes).unwrap();
    }
}

/// Makes no call to any endpoint until the first process is done with this one.
pub fn compute() {
    std::io::stdin().lines().for_each(drop);
}

/// Gives up root, whom the kernel lets read any process.
pub fn become_ordinary_user() {
    if Uid::effective().is_root() {
        let (user, group) = (Uid::from_raw(54321), Gid::from_raw(54321));
        setresgid(group, group, group).and_then(|()| setresuid(user, user, user)).unwrap();
        nix::sys::prctl::set_dumpable(true).unwrap();
    }
}

/// The second process, as the first sees it. Dropping it kills it.
pub struct Other(Child);

impl Other {
    pub fn start(w: &World, role: &str) -> Self {
        Self::start_with(w, role, |_| ())
    }

    pub fn start_with(w: &World, role: &str, prepare: impl FnOnce(&mut Command)) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", w.test(), "--test-threads", "1"]).env(ROLE, role);
        prepare(command.stdin(Stdio::piped()).stdout(Stdio::null()));
        let child = command.spawn().unwrap();
        // Under Yama a process may read its children, and its parent only if invited.
        // SAFETY: the call takes only numbers.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::c_ulong::from(child.id())) };
        Self(child)
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn tell(&self, address: &Address) {
        writeln!(self.0.stdin.as_ref().unwrap(), "{address}").unwrap();
    }

    /// Waits for the process to [`join`] `node`.
    pub fn meet(&self, node: &Node) -> Peer {
        self.tell(&node.address());
        Self::greet(node)
    }

    pub fn greet(node: &Node) -> Peer {
        let hello = node.irecv(HELLO, Vec::<u8>::new());
        assert!(hello.wait_timeout(ms(45_000)), "the other process did not join");
        hello.wait().0.unwrap().source
    }

    /// Sends `SIGKILL`, and leaves the process unreaped.
    pub fn kill(&self) {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.id() as i32), Signal::SIGKILL)
            .unwrap();
    }

    /// Waits for the process, whose part of the rule must hold.
    pub fn finish(mut self) {
        assert!(self.0.wait().unwrap().success(), "the other process failed");
    }
}

impl Drop for Other {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Has a process that runs [`echo`] return message `id`, by blocking calls.
#[track_caller]
pub fn ping(endpoint: &Endpoint, peer: Peer, id: u64, len: usize) {
    endpoint.send(peer, ECHO, &pattern(id, len)).unwrap();
    let (_, bytes) = endpoint.recv_vec(Filter::new(ECHO).source(peer)).unwrap();
    assert_same(&bytes, &pattern(id, len));
}
