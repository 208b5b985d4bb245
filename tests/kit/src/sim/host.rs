//! Machines, their addresses and their faults, and the processes that run on them.

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use slotmap::SlotMap;
use verbline::DeviceError;
use verbline::testing::internals::device::LinkId;
use verbline::testing::internals::device::adapter::{CmEvent, CqId, LocalAddress, NicId};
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

/// Networks from here on are parts of one subnet, so any adapter on them reaches any other.
pub const ONE_SUBNET: u8 = 16;

fn is_network(network: u8) -> bool {
    network < 10 || (ONE_SUBNET..ONE_SUBNET + 8).contains(&network)
}

impl Host {
    /// Its IPv4 and IPv6 address on a network.
    pub fn addresses(self, network: u8) -> [IpAddr; 2] {
        let [high, low] = (self.0 + 1).to_be_bytes();
        let v6 = Ipv6Addr::new(0x2001, 0xdb8, network.into(), 0, 0, 0, 0, self.0 + 1);
        let second = if network < ONE_SUBNET { 18 } else { 16 } + network;
        [Ipv4Addr::new(198, second, high, low).into(), v6.into()]
    }

    /// The host and the network that an address stands for.
    pub(crate) fn at(address: IpAddr) -> Option<(Host, u8)> {
        let (network, number) = match address {
            IpAddr::V4(v4) => {
                let second = v4.octets()[1];
                (second.checked_sub(if second < 32 { 18 } else { 16 })?, v4.to_bits() as u16)
            }
            IpAddr::V6(v6) => (v6.segments()[2] as u8, v6.segments()[7]),
        };
        let host = Host(number.checked_sub(1)?);
        (is_network(network) && host.addresses(network).contains(&address))
            .then_some((host, network))
    }
}

/// The one port of a simulated adapter.
#[derive(Clone, Copy, Debug)]
pub struct Port {
    /// From 0 to 9, or one of the eight from [`ONE_SUBNET`] on.
    pub network: u8,
    /// In Gb/s.
    pub rate: u32,
    /// Its NUMA node.
    pub node: usize,
    /// A connection through a port that is not takes two seconds to fail.
    pub is_active: bool,
}

impl Port {
    /// An active port of 10 Gb/s, on node 0.
    pub fn on(network: u8) -> Self {
        Self { network, rate: 10, node: 0, is_active: true }
    }

    pub(super) fn reaches(&self, network: u8) -> bool {
        self.network.min(ONE_SUBNET) == network.min(ONE_SUBNET)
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

/// What lies beyond a port, of which its host is told nothing.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cable {
    pub is_cut: bool,
    /// In Gb/s, in place of the port's.
    pub rate: Option<u32>,
    pub largest_packet: Option<usize>,
}

pub(crate) struct Machine {
    pub(super) abilities: Abilities,
    pub ports: Vec<Port>,
    pub cables: Vec<Cable>,
    /// When each has sent all that it was given.
    pub(super) busy_until: Vec<Time>,
    /// The NUMA node of the processes that start from now on, unless they may run on any.
    pub node: Option<usize>,
    /// By port, and by whether it is IPv6's.
    pub(super) listeners: BTreeMap<(u16, bool), ProcessId>,
    pub(super) seats: BTreeMap<(NicId, usize), ProcessId>,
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
    node: Option<usize>,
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
    /// Adds a machine with an adapter for each of `ports`.
    pub fn add_host(&mut self, profile: Profile, ports: &[Port]) -> Host {
        assert!(ports.iter().all(|port| is_network(port.network)), "there is no such network");
        self.machines.push(Machine {
            abilities: profile.abilities(),
            ports: ports.to_vec(),
            cables: vec![Cable::default(); ports.len()],
            busy_until: vec![Time(0); ports.len()],
            node: None,
            seats: BTreeMap::new(),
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
        let (abilities, node, all) = (machine.abilities, machine.node, 0..machine.ports.len());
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
            node,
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
        self.stop_listening(id);
        self.machine_of(id).seats.retain(|_, holder| *holder != id);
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

    /// What ConnectX would pin for the queues on `host`, by its driver's arithmetic.
    pub fn queue_memory(&self, host: Host) -> usize {
        let of_process = |process: &Process| {
            let pairs = process.links.values().filter_map(|link| link.queue_pair.as_ref());
            let entries =
                process.cqs.values().map(|cq| (cq.capacity as usize + 1).next_power_of_two());
            pairs.map(|pair| pair.memory()).sum::<usize>() + 64 * entries.sum::<usize>()
        };
        self.processes.values().filter(|process| process.host == host).map(of_process).sum()
    }

    /// The links on `host` that are connected to themselves.
    pub fn loopbacks(&self, host: Host) -> usize {
        let links =
            self.processes.values().filter(|p| p.host == host).flat_map(|p| p.links.values());
        links.filter(|link| link.role == Role::Loopback).count()
    }

    pub(super) fn addresses(&self, id: ProcessId) -> Vec<LocalAddress> {
        let Process { host, nics, node, .. } = &self.processes[id];
        let of_nic = |&nic: &NicId| {
            let port = self.machines[usize::from(host.0)].ports[nic];
            host.addresses(port.network).map(|ip| LocalAddress {
                ip,
                prefix: if ip.is_ipv4() { 16 } else { 48 }
                    - 3 * u32::from(port.network >= ONE_SUBNET),
                nic,
                is_active: port.is_active,
                rate: port.rate * 1000,
                is_near: node.is_none_or(|node| node == port.node),
            })
        };
        nics.iter().flat_map(of_nic).collect()
    }

    /// A listener takes one family, as on iWARP.
    pub(super) fn listen(&mut self, id: ProcessId, on: SocketAddr) -> Result<u16, DeviceError> {
        let wanted = |ip: &IpAddr| {
            *ip == on.ip() || on.ip().is_unspecified() && ip.is_ipv6() == on.is_ipv6()
        };
        let ips: Vec<_> = self.addresses(id).iter().map(|own| own.ip).filter(wanted).collect();
        if ips.is_empty() {
            return Err(DeviceError::ForeignAddress(on));
        }
        let process = &mut self.processes[id];
        let listeners = &mut self.machines[usize::from(process.host.0)].listeners;
        let mut port = on.port();
        if listeners.contains_key(&(port, on.is_ipv6())) {
            return Err(DeviceError::PortInUse(port));
        }
        while port == 0 || listeners.contains_key(&(port, on.is_ipv6())) {
            port = self.random.u16(32768..61000);
        }
        listeners.insert((port, on.is_ipv6()), id);
        process.listening.extend(ips.into_iter().map(|ip| SocketAddr::new(ip, port)));
        Ok(port)
    }

    pub(super) fn stop_listening(&mut self, id: ProcessId) {
        self.machine_of(id).listeners.retain(|_, listener| *listener != id);
        self.processes[id].listening.clear();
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
