//! Machines, their addresses and their faults, and the processes that run on them.

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use slotmap::SlotMap;
use verbline::DeviceError;
use verbline::testing::internals::device::LinkId;
use verbline::testing::internals::device::adapter::{CmEvent, CqId, NicId};
use verbline::testing::internals::{Time, unknown_device};

use super::connection::{Link, Role};
use super::fabric::{Fabric, ProcessId};
use super::faults::Faults;
use super::memory::Memory;
use super::profile::{Abilities, Profile};
use super::queue::Cq;

/// A simulated machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Host(pub(super) u16);

impl Host {
    /// Its IPv4 and IPv6 address on network 0 or 1.
    pub fn addresses(self, network: u8) -> [IpAddr; 2] {
        let [high, low] = (self.0 + 1).to_be_bytes();
        let v6 = Ipv6Addr::new(0x2001, 0xdb8, network.into(), 0, 0, 0, 0, self.0 + 1);
        [Ipv4Addr::new(198, 18 + network, high, low).into(), v6.into()]
    }

    /// The host and the network that an address stands for.
    pub(crate) fn at(address: IpAddr) -> Option<(Host, u8)> {
        let (network, number) = match address {
            IpAddr::V4(v4) => (v4.octets()[1].checked_sub(18)?, v4.to_bits() as u16),
            IpAddr::V6(v6) => (v6.segments()[2] as u8, v6.segments()[7]),
        };
        let host = Host(number.checked_sub(1)?);
        (network < 2 && host.addresses(network).contains(&address)).then_some((host, network))
    }
}

/// What the processes of a host hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    /// Connections in any state.
    pub links: usize,
    /// Completion queues.
    pub completion_queues: usize,
    /// Registered regions.
    pub regions: usize,
    /// Windows, bound or not.
    pub windows: usize,
    /// Bytes pinned, in whole pages.
    pub pinned: usize,
    /// Pieces of the caller's memory that operations have borrowed.
    pub loans: usize,
}

pub(crate) struct Machine {
    pub(super) abilities: Abilities,
    /// The network of each adapter.
    pub(super) networks: Vec<u8>,
    pub(super) listeners: BTreeMap<u16, ProcessId>,
    /// Nothing enters or leaves a machine that is down.
    pub down: bool,
    /// Requests that may wait for a listener. Further ones are refused.
    pub backlog: usize,
    pub locked_memory_limit: Option<usize>,
    /// Device calls that succeed before one fails.
    pub calls_until_failure: Option<u64>,
    pub faults: Faults,
    /// Added to the journey of each connection message that leaves this machine.
    pub connection_delay: std::time::Duration,
}

/// What one endpoint's adapter owns.
pub(super) struct Process {
    pub host: Host,
    pub abilities: Abilities,
    pub nics: Vec<NicId>,
    pub opened: Vec<NicId>,
    pub listening: Vec<SocketAddr>,
    pub links: SlotMap<LinkId, Link>,
    pub cqs: SlotMap<CqId, Cq>,
    pub memory: Memory,
    pub events: VecDeque<CmEvent>,
    /// When its service runs next.
    pub wake_at: Time,
}

pub(super) fn nic_name(nic: NicId) -> String {
    format!("sim{nic}")
}

impl Fabric {
    /// Adds a machine with one adapter on each of `networks`.
    pub fn add_host(&mut self, profile: Profile, networks: &[u8]) -> Host {
        assert!(networks.iter().all(|&network| network < 2), "the networks are 0 and 1");
        self.machines.push(Machine {
            abilities: profile.abilities(),
            networks: networks.to_vec(),
            listeners: BTreeMap::new(),
            down: false,
            backlog: usize::MAX,
            locked_memory_limit: None,
            calls_until_failure: None,
            faults: Faults::default(),
            connection_delay: std::time::Duration::ZERO,
        });
        Host(u16::try_from(self.machines.len() - 1).expect("too many hosts"))
    }

    pub fn machine(&mut self, host: Host) -> &mut Machine {
        &mut self.machines[usize::from(host.0)]
    }

    pub(super) fn machine_of(&mut self, process: ProcessId) -> &mut Machine {
        self.machine(self.processes[process].host)
    }

    /// Starts a process that may use the adapter named `device`, or all if that is empty.
    pub(super) fn spawn(&mut self, host: Host, device: &str) -> Result<ProcessId, DeviceError> {
        let machine = self.machine(host);
        let (abilities, all) = (machine.abilities, 0..machine.networks.len());
        if all.is_empty() {
            return Err(DeviceError::NoDevice);
        }
        let nics: Vec<_> =
            all.clone().filter(|&nic| device.is_empty() || nic_name(nic) == device).collect();
        if nics.is_empty() {
            let present = all.map(nic_name).collect::<Vec<_>>().join(", ").into();
            return Err(unknown_device(device, present));
        }
        Ok(self.processes.insert(Process {
            host,
            abilities,
            nics,
            opened: Vec::new(),
            listening: Vec::new(),
            links: SlotMap::with_key(),
            cqs: SlotMap::with_key(),
            memory: Memory::default(),
            events: VecDeque::new(),
            wake_at: Time::NEVER,
        }))
    }

    /// Ends a process, and returns what it still held.
    pub(super) fn exit(&mut self, id: ProcessId) -> Resources {
        self.machine_of(id).listeners.retain(|_, listener| *listener != id);
        let process = self.processes.remove(id).expect("a process exits once");
        self.wakes.remove(&(process.wake_at, id));
        let mut left = Resources::default();
        process.count(&mut left);
        left
    }

    pub fn resources(&self, host: Host) -> Resources {
        let mut sum = Resources::default();
        self.processes.values().filter(|p| p.host == host).for_each(|p| p.count(&mut sum));
        sum
    }

    /// The links on `host` that are connected to themselves.
    pub fn loopbacks(&self, host: Host) -> usize {
        let links =
            self.processes.values().filter(|p| p.host == host).flat_map(|p| p.links.values());
        links.filter(|link| link.role == Role::Loopback).count()
    }

    pub(super) fn listen(
        &mut self,
        id: ProcessId,
        on: SocketAddr,
    ) -> Result<Vec<SocketAddr>, DeviceError> {
        let process = &mut self.processes[id];
        let machine = &mut self.machines[usize::from(process.host.0)];
        let wanted = |ip: &IpAddr| match on.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => ip.is_ipv4(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => true,
            one => one == *ip,
        };
        let own =
            process.nics.iter().flat_map(|&nic| process.host.addresses(machine.networks[nic]));
        let ips: Vec<_> = own.filter(wanted).collect();
        if ips.is_empty() {
            return Err(DeviceError::ForeignAddress(on));
        }
        let mut port = on.port();
        if machine.listeners.contains_key(&port) {
            return Err(DeviceError::PortInUse(port));
        }
        while port == 0 || machine.listeners.contains_key(&port) {
            port = self.random.u16(32768..61000);
        }
        machine.listeners.insert(port, id);
        process.listening = ips.into_iter().map(|ip| SocketAddr::new(ip, port)).collect();
        Ok(process.listening.clone())
    }
}

impl Process {
    fn count(&self, sum: &mut Resources) {
        sum.links += self.links.len();
        sum.completion_queues += self.cqs.len();
        self.memory.count(sum);
    }

    pub fn check_open(&self, nic: NicId) {
        assert!(self.opened.contains(&nic), "adapter {nic} is used before it is opened");
    }
}
