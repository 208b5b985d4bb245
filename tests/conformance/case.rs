//! Turns each rule into tests: `sim::<profile>::<rule>`, `shm::<rule>`, `shm-double::<rule>` and
//! `verbs::<rule>`.

use std::process::ExitCode;
use std::sync::Mutex;

use libtest_mimic::{Arguments, Completion, Trial};
use verbline_kit::{Profile, Simulation};

use crate::kernel::{self, Baseline};
use crate::world::{Medium, World};
use crate::{child, guest, heap, leaks};

/// Marks the process that a rule on shared memory has to itself.
const ALONE: &str = "RDMA_TEST_ALONE";

/// A rule, and where it can be tested.
#[derive(Clone, Copy)]
pub struct Case {
    name: &'static str,
    rule: fn(&World),
    profiles: &'static [Profile],
    seeds: u64,
    verbs: Verbs,
    shm: bool,
    large: bool,
    as_root: bool,
    pins_much: bool,
    alone: bool,
    not_on_iwarp: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
enum Verbs {
    Never,
    Always,
    InGuest,
    WhenLong,
}

macro_rules! case {
    ($rule:ident) => {
        Case::new(stringify!($rule), $rule)
    };
}
pub(crate) use case;

impl Case {
    pub const fn new(name: &'static str, rule: fn(&World)) -> Self {
        Self {
            name,
            rule,
            profiles: &Profile::ALL,
            seeds: 3,
            verbs: Verbs::Always,
            shm: true,
            large: false,
            as_root: false,
            pins_much: false,
            alone: false,
            not_on_iwarp: None,
        }
    }

    /// Needs a fault or a clock that only the simulator has.
    pub const fn simulated(self) -> Self {
        Self { verbs: Verbs::Never, shm: false, ..self }
    }

    /// Makes too many operations for an emulated device.
    pub const fn in_memory(self) -> Self {
        Self { verbs: Verbs::Never, ..self }
    }

    /// Is about what only an adapter has: queues, windows, pinned memory or the registration cache.
    pub const fn hardware(self) -> Self {
        Self { shm: false, ..self }
    }

    /// Is about shared memory alone.
    pub const fn local(self) -> Self {
        Self { verbs: Verbs::Never, ..self.real() }
    }

    /// Is about shared memory, and runs its own processes as two users.
    pub const fn as_root(self) -> Self {
        Self { as_root: true, ..self.local() }
    }

    /// Moves large messages or uses regions, so on shared memory it runs again with the double copy.
    pub const fn large(self) -> Self {
        Self { large: true, ..self }
    }

    /// Its endpoints, which share one process, pin more than an ordinary user may.
    pub const fn pins_much(self) -> Self {
        Self { pins_much: true, ..self }
    }

    /// Is disturbed by other tests' threads, so on the simulator too it gets a process of its own.
    pub const fn alone(self) -> Self {
        Self { alone: true, ..self }
    }

    /// Cannot hold on an iWARP device, for this reason.
    pub const fn not_on_iwarp(self, reason: &'static str) -> Self {
        Self { not_on_iwarp: Some(reason), ..self }
    }

    /// Needs real threads or real system limits.
    pub const fn real(self) -> Self {
        self.on(&[])
    }

    /// Changes the network when it runs on a device.
    pub const fn in_guest(self) -> Self {
        Self { verbs: Verbs::InGuest, shm: false, ..self }
    }

    /// Takes minutes on SoftRoCE, and seconds on shared memory.
    pub const fn long(self) -> Self {
        Self { verbs: Verbs::WhenLong, ..self }
    }

    pub const fn on(self, profiles: &'static [Profile]) -> Self {
        Self { profiles, ..self }
    }

    /// More seeds for a race, and one for a rule that moves much data.
    pub const fn seeds(self, seeds: u64) -> Self {
        Self { seeds, ..self }
    }

    fn simulator_trial(self, profile: Profile) -> Trial {
        let name = format!("sim::{}::{}", profile.name(), self.name);
        Trial::test(name.clone(), move || {
            if self.alone && std::env::var_os(ALONE).is_none() {
                return Ok(child::run_again(&name, &[], ALONE).map(drop)?);
            }
            Simulation::seeds(self.seeds)
                .for_each(|seed| (self.rule)(&World::simulated(profile, seed)));
            Ok(())
        })
    }

    /// Descriptors, threads and the heap are the whole process's, so each rule gets a process.
    fn shm_trial(self, prefix: &str, medium: Medium) -> Trial {
        let name = format!("{prefix}::{}", self.name);
        Trial::ignorable_test(name.clone(), move || {
            if self.as_root && !nix::unistd::geteuid().is_root() {
                return Ok(Completion::ignored_with("only root can run a process as another user"));
            }
            if self.verbs == Verbs::WhenLong && !is_long_run() {
                return Ok(Completion::ignored_with("takes seconds: set RDMA_TEST_LONG=1"));
            }
            if std::env::var_os(ALONE).is_some() {
                self.run_on_shm(&World::real(medium, name));
            } else {
                child::run_again(&name, &[], ALONE)?;
            }
            Ok(Completion::Completed)
        })
    }

    fn run_on_shm(self, world: &World) {
        // A blocking call that hangs has no deadline of its own.
        nix::unistd::alarm::set(if is_long_run() { 1800 } else { 120 });
        heap::count_all_threads();
        let before = leaks::held();
        (self.rule)(world);
        let mut left = leaks::held();
        // A request that is never dropped keeps its endpoint's means of waking it, and a region its file.
        let is_kept =
            |held: &str| held == "anon_inode:[eventfd]" || held.contains("verbline-region");
        left.retain(|held| !(world.has_forgotten() && is_kept(held)));
        assert_eq!(left, before, "a descriptor or a shared mapping is left");
    }

    fn verbs_trial(self) -> Trial {
        let name = format!("verbs::{}", self.name);
        Trial::ignorable_test(name.clone(), move || {
            let Some(device) = device() else {
                return Ok(Completion::ignored_with("RDMA_TEST_DEVICE names no device"));
            };
            if !kernel::has_device(&device) {
                return Err(format!("RDMA_TEST_DEVICE names {device}, which does not exist").into());
            }
            if let Some(reason) = self.not_on_iwarp.filter(|_| kernel::is_iwarp(&device)) {
                return Ok(Completion::ignored_with(reason));
            }
            match self.verbs {
                Verbs::InGuest if !guest::is_guest() => {
                    Ok(Completion::ignored_with(guest::NOT_A_GUEST))
                }
                Verbs::WhenLong if !is_long_run() => {
                    Ok(Completion::ignored_with("takes minutes on SoftRoCE: set RDMA_TEST_LONG=1"))
                }
                _ if self.pins_much && !kernel::can_pin(64 << 20) => {
                    Ok(Completion::ignored_with("needs `ulimit -l` of 64 MiB"))
                }
                _ => {
                    self.run_on(World::real(Medium::Verbs(device), name));
                    Ok(Completion::Completed)
                }
            }
        })
    }

    fn run_on(self, world: World) {
        // A test that fails drops the baseline, so that its leaks are not blamed on the next.
        static BASELINE: Mutex<Option<Baseline>> = Mutex::new(None);
        heap::count_all_threads();
        if world.is_child() {
            return (self.rule)(&world);
        }
        let kept = BASELINE.lock().unwrap().take();
        let baseline = kept.unwrap_or_else(|| {
            // librdmacm keeps each device open from its first use on.
            drop(world.connected(verbline::Endpoint::builder()));
            Baseline::take(world.device())
        });
        (self.rule)(&world);
        baseline.assert_clean();
        *BASELINE.lock().unwrap() = Some(baseline);
    }
}

fn device() -> Option<String> {
    std::env::var("RDMA_TEST_DEVICE").ok().filter(|name| !name.is_empty())
}

pub fn is_long_run() -> bool {
    std::env::var("RDMA_TEST_LONG").is_ok_and(|value| value == "1")
}

pub fn run(files: &[&[Case]]) -> ExitCode {
    let mut arguments = Arguments::from_args();
    if device().is_some() {
        // The kernel's accounts are the whole process's.
        arguments.test_threads = Some(1);
        // The rules count on the usual limit, which an adapter with no windows would raise.
        // SAFETY: no other thread has started.
        unsafe { std::env::set_var("VERBLINE_EAGER_LIMIT", "32k") };
    }
    let cases = files.concat();
    let simulated =
        cases.iter().flat_map(|case| case.profiles.iter().map(|&p| case.simulator_trial(p)));
    let local = cases.iter().filter(|case| case.shm);
    let single = local.clone().map(|case| case.shm_trial("shm", Medium::Shm));
    let double =
        local.filter(|case| case.large).map(|case| case.shm_trial("shm-double", Medium::ShmDouble));
    let real =
        cases.iter().filter(|case| case.verbs != Verbs::Never).map(|case| case.verbs_trial());
    libtest_mimic::run(&arguments, simulated.chain(single).chain(double).chain(real).collect())
        .exit_code()
}
