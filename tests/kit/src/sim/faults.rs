//! Faults that strike at a chosen device call.

use nix::errno::Errno;
use verbline::testing::internals::device::adapter::CqId;

use super::connection::{Link, Role, Stage};
use super::fabric::{End, Fabric, ProcessId};
use super::host::Host;

macro_rules! calls {
    (failing: $($failing:ident)*; silent: $($silent:ident)*;) => {
        /// A method of the adapter that does something. Those that only report a fact are left out.
        ///
        /// A fault at one that returns a result is an error. The others cannot say that they
        /// failed. `Poll` finds a queue pair broken, the peer never hears the words of `Reject` or
        /// anything of `DestroyLink`, and at the rest the host drops off the network.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[allow(missing_docs)]
        pub enum Call {
            $($failing,)*
            $($silent,)*
        }

        impl Call {
            /// Every call.
            pub const ALL: &[Self] = &[$(Self::$failing,)* $(Self::$silent,)*];

            fn returns_a_result(self) -> bool {
                matches!(self, $(Self::$failing)|*)
            }
        }
    };
}

calls! {
    failing: Open Listen Resolve CreateQueuePair Connect Accept Loopback CreateCq Register
        CreateWindow Post PostReceives;
    silent: Reject Halt DestroyLink NextEvent DestroyCq Poll Arm Deregister DestroyWindow;
}

/// One machine's faults.
#[derive(Default)]
pub(crate) struct Faults {
    /// Each with the calls of its kind that succeed first.
    pub planned: Vec<(Call, u64)>,
    /// Those that have struck.
    pub struck: Vec<Call>,
    /// The calls of each kind so far.
    pub calls: [u64; Call::ALL.len()],
}

impl Fabric {
    /// Counts a device call, and says whether a fault strikes it.
    pub(super) fn strikes(&mut self, process: ProcessId, call: Call) -> bool {
        let machine = self.machine_of(process);
        let mut strikes = false;
        if call.returns_a_result() {
            let left = &mut machine.calls_until_failure;
            strikes = *left == Some(0);
            *left = left.and_then(|left| left.checked_sub(1));
        }
        let faults = &mut machine.faults;
        faults.calls[call as usize] += 1;
        faults.planned.retain_mut(|(planned, left)| {
            let due = *planned == call && *left == 0;
            *left -= u64::from(*planned == call && !due);
            strikes |= due;
            !due
        });
        if strikes {
            faults.struck.push(call);
        }
        strikes
    }

    /// Counts a call that returns a result.
    pub(super) fn call(&mut self, process: ProcessId, call: Call) -> Result<(), Errno> {
        if self.strikes(process, call) { Err(Errno::EIO) } else { Ok(()) }
    }

    /// Counts a call at which the host may drop off the network.
    pub(super) fn pass(&mut self, process: ProcessId, call: Call) {
        if self.strikes(process, call) {
            self.machine_of(process).down = true;
        }
    }

    pub(crate) fn break_queue_pairs(&mut self, host: Host) {
        let processes = self.processes.iter().filter(|(_, process)| process.host == host);
        let ends = processes.flat_map(|(process, its)| {
            let is_connected =
                |link: &Link| link.stage == Stage::Ready && link.role != Role::Loopback;
            let links = its.links.iter().filter(move |(_, link)| is_connected(link));
            links.map(move |(link, _)| End { process, link })
        });
        for end in ends.collect::<Vec<_>>() {
            if self.working(end).is_some() {
                self.fail(end, Some("general error"));
            }
        }
    }

    /// Fails one of the working queue pairs on `cq`, if there is any.
    pub(super) fn break_a_queue_pair(&mut self, process: ProcessId, cq: CqId) {
        let working = self.processes[process].links.iter().filter(|(_, link)| {
            link.queue_pair.as_ref().is_some_and(|queue| queue.cq == cq && !queue.failed)
        });
        let links: Vec<_> = working.map(|(link, _)| link).collect();
        if let Some(link) = self.random.choice(links) {
            self.fail(End { process, link }, Some("general error"));
        }
    }
}
