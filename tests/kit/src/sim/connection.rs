//! The connection manager: requests, replies, refusals and disconnects, as letters that take time.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use nix::errno::Errno;
use verbline::testing::internals::Time;
use verbline::testing::internals::device::adapter::{CmEvent, NicId, ReadDepth};
use verbline::testing::internals::device::{LinkId, Loss, PrivateData};

use super::fabric::{Action, End, Fabric, Path, ProcessId};
use super::host::Host;
use super::queue::QueuePair;

const RESEND_AFTER: Duration = Duration::from_millis(250);
const RESENDS: u8 = 8;
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Resolving(SocketAddr),
    Resolved(SocketAddr),
    /// Our request has left.
    Connecting,
    /// Their request waits for an answer.
    Requested,
    /// The connector reaches this stage only when it takes its `Established` event.
    Ready,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Connector,
    Listener,
    Loopback,
}

pub(super) struct Link {
    pub nic: NicId,
    pub role: Role,
    pub stage: Stage,
    pub peer: Option<End>,
    pub peer_ip: Option<IpAddr>,
    /// Reads in flight: offered at first, then agreed.
    pub reads: u8,
    pub queue_pair: Option<QueuePair>,
    /// `Lost` is a link's last event.
    lost: bool,
    /// When its latest letter arrives. The next may not overtake it.
    last_letter: Time,
}

impl Link {
    fn new(nic: NicId, role: Role, stage: Stage) -> Self {
        let last_letter = Time(0);
        Self {
            nic,
            role,
            stage,
            peer: None,
            peer_ip: None,
            reads: 0,
            queue_pair: None,
            lost: false,
            last_letter,
        }
    }
}

pub(super) struct Letter {
    from: End,
    /// `None` if it needs none.
    path: Option<Path>,
    resends: u8,
    content: Content,
}

enum Content {
    /// From the local kernel, so it needs no path.
    Local(CmEvent),
    Request {
        to: SocketAddr,
        private_data: PrivateData,
        reads: u8,
    },
    Reply {
        to: End,
        private_data: PrivateData,
        reads: u8,
    },
    ReadyToUse {
        to: End,
    },
    Rejection {
        to: End,
        private_data: PrivateData,
    },
    Hangup {
        to: End,
        loss: Loss,
    },
}

impl Fabric {
    /// Without a source, the route takes the first adapter on the subnet.
    pub(super) fn resolve(
        &mut self,
        process: ProcessId,
        to: SocketAddr,
        from: Option<IpAddr>,
    ) -> LinkId {
        let target = Host::at(to.ip()).and_then(|(host, network)| {
            let ports = &self.machines.get(usize::from(host.0))?.ports;
            ports.iter().copied().find(|port| port.network == network)
        });
        let own = &mut self.processes[process];
        let (host, ports) = (own.host, &self.machines[usize::from(own.host.0)].ports);
        let nic = own.nics.iter().copied().find(|&nic| {
            target.is_some_and(|target| ports[nic].reaches(target.network))
                && from.is_none_or(|from| host.addresses(ports[nic].network).contains(&from))
        });
        let is_dead =
            nic.zip(target).is_some_and(|(nic, far)| !(ports[nic].is_active && far.is_active));
        let mut link = Link::new(nic.unwrap_or(0), Role::Connector, Stage::Resolving(to));
        link.peer_ip = Some(to.ip());
        if is_dead {
            link.last_letter = self.now + RESOLVE_TIMEOUT;
        }
        let link = own.links.insert(link);
        let event = match nic.filter(|_| !is_dead) {
            Some(nic) => CmEvent::Resolved { link, nic },
            None => CmEvent::Lost { link, loss: Loss::NoRoute },
        };
        self.mail(End { process, link }, Content::Local(event));
        link
    }

    /// How the events of `end` tell of the reads that its peer allows.
    fn read_depth(&self, end: End, reads: u8) -> ReadDepth {
        match self.processes.get(end.process).is_some_and(|process| process.abilities.iwarp) {
            true => ReadDepth { reported: 0, stated: Some(reads) },
            false => ReadDepth { reported: reads, stated: None },
        }
    }

    pub(super) fn connect(&mut self, end: End, private_data: PrivateData, reads: u8) {
        let link = self.ready_to_answer(end, reads);
        let Stage::Resolved(to) = link.stage else {
            panic!("connect on a link that is {:?}", link.stage)
        };
        (link.stage, link.reads) = (Stage::Connecting, reads);
        self.mail(end, Content::Request { to, private_data, reads });
    }

    pub(super) fn accept(
        &mut self,
        end: End,
        private_data: PrivateData,
        reads: u8,
    ) -> Result<(), Errno> {
        let link = self.ready_to_answer(end, reads);
        assert_eq!(link.stage, Stage::Requested, "accept without a request");
        assert!(reads <= link.reads, "accept allows more reads than the request offered");
        if link.lost {
            return Err(Errno::EINVAL);
        }
        (link.stage, link.reads) = (Stage::Ready, reads);
        self.mail_peer(end, |to| Content::Reply { to, private_data, reads });
        Ok(())
    }

    pub(super) fn reject(&mut self, end: End, private_data: PrivateData) {
        assert_eq!(self.link(end).stage, Stage::Requested, "reject without a request");
        self.mail_peer(end, |to| Content::Rejection { to, private_data });
    }

    fn ready_to_answer(&mut self, end: End, reads: u8) -> &mut Link {
        let most = self.processes[end.process].abilities.max_reads;
        assert!(reads <= most, "{reads} reads are offered by an adapter that has {most}");
        let link = self.link(end);
        assert!(link.queue_pair.is_some(), "a link connects without a queue pair");
        link
    }

    pub(super) fn loopback(&mut self, process: ProcessId, nic: NicId) -> End {
        let link =
            self.processes[process].links.insert(Link::new(nic, Role::Loopback, Stage::Ready));
        let end = End { process, link };
        (self.link(end).peer, self.link(end).reads) = (Some(end), 1);
        end
    }

    /// Keeps the peer of an established link from hearing of its end.
    pub(super) fn mute(&mut self, end: End) {
        let link = self.link(end);
        link.peer = link.peer.filter(|_| link.stage != Stage::Ready);
    }

    pub(super) fn destroy_link(&mut self, end: End) {
        let link = self.link(end);
        let loss = if link.stage == Stage::Ready { Loss::Disconnected } else { Loss::Refused };
        // Even if this letter cannot pass, it ends the connector's wait, as its own timer would.
        let is_awaited = link.stage == Stage::Requested;
        if link.role != Role::Loopback && (is_awaited || !self.machine_of(end.process).down) {
            self.mail_peer(end, |to| Content::Hangup { to, loss });
        }
        let process = &mut self.processes[end.process];
        process.memory.check_no_window_needs(end.link);
        process.events.retain(|event| link_of(event) != end.link);
        if let Some(queue_pair) = process.links.remove(end.link).and_then(|link| link.queue_pair) {
            queue_pair.destroy(&mut process.memory);
        }
    }

    pub(super) fn next_event(&mut self, process: ProcessId) -> Option<CmEvent> {
        let event = self.processes[process].events.pop_front()?;
        let end = End { process, link: link_of(&event) };
        let link = self.link(end);
        match (&event, link.stage) {
            (CmEvent::Resolved { .. }, Stage::Resolving(to)) => link.stage = Stage::Resolved(to),
            (&CmEvent::Established { reads, .. }, Stage::Connecting) => {
                (link.stage, link.reads) = (Stage::Ready, reads.get());
                self.mail_peer(end, |to| Content::ReadyToUse { to });
            }
            _ => {}
        }
        Some(event)
    }

    /// Refuses the requests that a process never took, as its kernel does when it exits.
    pub(super) fn refuse_waiting_requests(&mut self, process: ProcessId) {
        while let Some(event) = self.processes[process].events.pop_front() {
            if let CmEvent::Request { link, .. } = event {
                self.destroy_link(End { process, link });
            }
        }
    }

    fn mail_peer(&mut self, from: End, content: impl FnOnce(End) -> Content) {
        let Some(to) = self.link(from).peer else { return };
        if self.processes.contains_key(to.process) {
            self.mail(from, content(to));
        }
    }

    fn mail(&mut self, from: End, content: Content) {
        let host = self.processes[from.process].host;
        // Now and then a letter is as quick as a frame, so either may overtake the other.
        let typical = if self.random.u8(..8) == 0 { 1_000 } else { 40_000 };
        let mut at = self.now + self.delay(typical);
        let mut path = None;
        if !matches!(content, Content::Local(_)) {
            (at, path) = (at + self.machine(host).connection_delay, self.path(from));
        }
        let link = self.link(from);
        link.last_letter = link.last_letter.max(at);
        let at = link.last_letter;
        self.schedule(at, Action::Deliver(Box::new(Letter { from, path, resends: 0, content })));
    }

    pub(super) fn deliver(&mut self, mut letter: Box<Letter>) {
        let from = letter.from;
        if letter.path.is_some_and(|path| !self.passes(path, 0)) {
            if letter.resends < RESENDS {
                letter.resends += 1;
                return self.schedule(self.now + RESEND_AFTER, Action::Deliver(letter));
            }
            return match letter.content {
                Content::Request { .. } => self.lose(from, Loss::NoAnswer),
                Content::Reply { to, .. } => {
                    self.lose(from, Loss::NoAnswer);
                    self.lose(to, Loss::NoAnswer);
                }
                Content::ReadyToUse { to }
                | Content::Rejection { to, .. }
                | Content::Hangup { to, loss: Loss::Refused } => {
                    self.lose(to, Loss::NoAnswer);
                }
                Content::Hangup { .. } | Content::Local(_) => {}
            };
        }
        match letter.content {
            Content::Local(event) => self.raise(from, event),
            Content::Request { to, private_data, reads } => {
                self.request(from, to, private_data, reads)
            }
            Content::Reply { to, private_data, reads } => {
                let reads = self.read_depth(to, reads);
                self.raise(to, CmEvent::Established { link: to.link, private_data, reads });
            }
            Content::ReadyToUse { to } => {
                self.raise(
                    to,
                    CmEvent::Established {
                        link: to.link,
                        private_data: [0; 56],
                        reads: ReadDepth::default(),
                    },
                );
            }
            Content::Rejection { to, private_data } => {
                self.raise(to, CmEvent::Rejected { link: to.link, private_data });
            }
            Content::Hangup { to, loss } => self.lose(to, loss),
        }
    }

    fn request(&mut self, from: End, to: SocketAddr, private_data: PrivateData, reads: u8) {
        let (host, network) = Host::at(to.ip()).expect("it was resolved");
        let machine = &self.machines[usize::from(host.0)];
        let nic =
            machine.ports.iter().position(|port| port.network == network).expect("it was resolved");
        let listens = |&listener: &ProcessId| self.processes[listener].listening.contains(&to);
        let Some(process) =
            machine.listeners.get(&(to.port(), to.is_ipv6())).copied().filter(listens)
        else {
            return self.lose_later(from, Loss::Vacant);
        };
        let events = &self.processes[process].events;
        let waiting = events.iter().filter(|event| matches!(event, CmEvent::Request { .. }));
        if events.len() >= machine.backlog && waiting.count() >= machine.backlog {
            return self.lose_later(from, Loss::Refused);
        }
        let peer_ip = self.find(from).map(|link| link.nic).map(|nic| {
            let host = self.processes[from.process].host;
            host.addresses(self.machine(host).ports[nic].network)[usize::from(to.is_ipv6())]
        });
        let link = Link {
            peer: Some(from),
            peer_ip,
            reads,
            ..Link::new(nic, Role::Listener, Stage::Requested)
        };
        let end = End { process, link: self.processes[process].links.insert(link) };
        let reads = self.read_depth(end, reads);
        self.raise(end, CmEvent::Request { link: end.link, nic, private_data, reads });
        match self.find(from) {
            Some(connector) => connector.peer = Some(end),
            // The connector gave up meanwhile, and its refusal is right behind its request.
            None => self.lose_later(end, Loss::Refused),
        }
    }

    fn lose_later(&mut self, end: End, loss: Loss) {
        if self.find(end).is_some() {
            self.mail(end, Content::Local(CmEvent::Lost { link: end.link, loss }));
        }
    }

    fn lose(&mut self, end: End, loss: Loss) {
        self.raise(end, CmEvent::Lost { link: end.link, loss });
        // An iWARP queue pair ends with its TCP connection. Others carry on until they are halted.
        if self.find(end).is_some() && self.processes[end.process].abilities.iwarp {
            self.fail(end, None);
        }
    }

    fn raise(&mut self, end: End, event: CmEvent) {
        let Some(link) = self.find(end).filter(|link| !link.lost) else { return };
        link.lost = matches!(event, CmEvent::Lost { .. } | CmEvent::Rejected { .. });
        self.processes[end.process].events.push_back(event);
        self.wake(end.process);
    }
}

fn link_of(event: &CmEvent) -> LinkId {
    let (CmEvent::Resolved { link, .. }
    | CmEvent::Request { link, .. }
    | CmEvent::Established { link, .. }
    | CmEvent::Rejected { link, .. }
    | CmEvent::Lost { link, .. }) = event;
    *link
}
