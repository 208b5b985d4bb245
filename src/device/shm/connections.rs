//! Making links, noticing that a peer has gone, and releasing them.

use std::net::{Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::epoll::{EpollEvent, EpollFlags, EpollTimeout};
use nix::unistd::Pid;
use slotmap::{Key, KeyData};

use super::bell::Bell;
use super::ring::{Inbound, Outbound};
use super::single_copy::Process;
use super::socket::{Offer, Socket};
use super::{Link, Shm, host};
use crate::device::{Connect, Device, Event, LinkId, Loss, PrivateData};
use crate::error::DeviceError;
use crate::time::Time;

/// What epoll reports for the descriptors that are no link's.
pub(super) const LISTENER: u64 = 0;
pub(super) const ALARM: u64 = 1;

/// How often every link is looked at.
const INSPECTION: Duration = Duration::from_millis(400);
/// Processes that one inspection asks the kernel about. The endpoint is locked meanwhile.
const PROCESSES_PER_INSPECTION: usize = 32;
/// How long a connector may take to make its request.
const REQUEST_TIME: Duration = Duration::from_secs(10);

/// A link's socket, and how far its handshake has come.
pub(super) struct Channel {
    pub socket: Socket,
    pid: Pid,
    /// Inspections to go before the next looks at that process.
    respite: usize,
    stage: Stage,
    /// Why it has ended. That is reported once its frames have been.
    pub loss: Option<Loss>,
}

enum Stage {
    Dialing(Outbound),
    /// Accepted by the kernel at this time, with no request yet.
    Silent(Time),
    /// `None` if the peer's memory is not laid out like ours, as that of another version may be.
    Requested(Option<Attached>),
    Open,
}

/// What a peer's offer has given us.
struct Attached {
    inbound: Inbound,
    bell: Bell,
    number: usize,
    process: Process,
}

/// Every refusal is worth another try. The rest are this host's limits.
fn socket_failure(errno: Errno) -> Loss {
    match errno {
        Errno::ECONNREFUSED => Loss::Vacant,
        Errno::ECONNRESET | Errno::EPIPE | Errno::EAGAIN | Errno::ETOOMANYREFS => Loss::Refused,
        _ => Loss::Local(DeviceError::system("connect to a local peer", errno)),
    }
}

fn number(id: LinkId) -> usize {
    id.data().as_ffi() as u32 as usize
}

impl Shm {
    pub(super) fn dial(
        &mut self,
        to: SocketAddr,
        private_data: &PrivateData,
    ) -> Result<LinkId, Loss> {
        let socket = Socket::connect(to)
            .or_else(|errno| match errno {
                Errno::ECONNREFUSED => Socket::connect((Ipv6Addr::UNSPECIFIED, to.port()).into()),
                _ => Err(errno),
            })
            .map_err(socket_failure)?;
        let id = self.add_channel(socket)?;
        let offered = self.offer(id, private_data, false).inspect_err(|_| self.close(id))?;
        self.channels[id].stage = Stage::Dialing(offered);
        Ok(id)
    }

    fn add_channel(&mut self, socket: Socket) -> Result<LinkId, Loss> {
        let Some(pid) = socket.same_user_peer() else {
            note!(Warn, "refused to share memory with a process of another user");
            self.counters.protocol_errors += 1;
            return Err(Loss::Refused);
        };
        let stage = Stage::Silent(self.now());
        let id = self.channels.insert(Channel { socket, pid, respite: 0, stage, loss: None });
        self.numbered.resize(self.numbered.len().max(number(id) + 1), LinkId::null());
        self.numbered[number(id)] = id;
        let event = EpollEvent::new(EpollFlags::EPOLLIN, id.data().as_ffi());
        let watched = self.epoll.add(&self.channels[id].socket, event);
        watched.map(|()| id).map_err(socket_failure).inspect_err(|_| self.close(id))
    }

    /// Makes our segment and sends it.
    fn offer(
        &mut self,
        id: LinkId,
        private_data: &PrivateData,
        reads: bool,
    ) -> Result<Outbound, Loss> {
        let (outbound, file) =
            crate::random().and_then(|random| Outbound::create(random | 1)).map_err(Loss::Local)?;
        outbound.set_reads(reads);
        let offer = Offer {
            private_data: *private_data,
            number: number(id) as u64,
            generation_address: outbound.generation_address(),
        };
        let socket = &self.channels[id].socket;
        socket.send_offer(&offer, [&file, &self.bell_file]).map_err(socket_failure)?;
        Ok(outbound)
    }

    fn attach(
        &self,
        id: LinkId,
        offer: &Offer,
        files: Vec<OwnedFd>,
    ) -> Result<Option<Attached>, DeviceError> {
        let Ok([segment, bell]) = <[OwnedFd; 2]>::try_from(files) else { return Ok(None) };
        Ok(Inbound::attach(segment)?.zip(Bell::attach(bell)?).map(|(inbound, bell)| {
            let pid = self.channels[id].pid;
            let process = Process::probe(pid, offer.generation_address, &inbound, self.single_copy);
            Attached { inbound, bell, number: offer.number as usize, process }
        }))
    }

    pub(super) fn answer(&mut self, id: LinkId, private_data: &PrivateData) -> Result<(), Loss> {
        let channel = self.channels.get_mut(id).ok_or(Loss::Disconnected)?;
        let Stage::Requested(attached) = std::mem::replace(&mut channel.stage, Stage::Open) else {
            return Err(Loss::Disconnected);
        };
        let reads = attached.as_ref().is_some_and(|attached| attached.process.is_readable());
        let outbound = self.offer(id, private_data, reads)?;
        self.open_link(id, outbound, attached.ok_or(Loss::Refused)?);
        Ok(())
    }

    fn open_link(&mut self, id: LinkId, outbound: Outbound, attached: Attached) {
        let Attached { inbound, bell, number, process } = attached;
        outbound.set_reads(process.is_readable());
        self.links.insert(id, Link::new(outbound, inbound, bell, number, process).into());
        // Polls add links to this list, and must not allocate.
        self.listed.reserve(self.channels.len().saturating_sub(self.listed.len()));
    }

    /// Turns what the sockets have to say into events.
    pub(super) fn read_sockets(&mut self) {
        let mut ready = [EpollEvent::empty(); 64];
        let count = self.epoll.wait(&mut ready, EpollTimeout::ZERO).unwrap_or(0);
        for event in &ready[..count] {
            match event.data() {
                LISTENER => self.accept_sockets(),
                ALARM => drop(self.alarm.read()),
                link => self.read_socket(KeyData::from_ffi(link).into()),
            }
        }
    }

    /// The listener is edge-triggered, so that a lack of descriptors does not spin the service.
    fn accept_sockets(&mut self) {
        loop {
            match self.listener.accept() {
                Ok(socket) => {
                    self.add_channel(socket).into_iter().for_each(|id| self.read_socket(id))
                }
                Err(Errno::ECONNABORTED | Errno::EINTR) => {}
                Err(Errno::EAGAIN) => return,
                Err(errno) => {
                    note!(Warn, "{}", DeviceError::system("accept a local peer", errno));
                    return self.listener.refuse_waiting();
                }
            }
        }
    }

    fn read_socket(&mut self, id: LinkId) {
        let Some(channel) = self.channels.get(id) else { return };
        if matches!(channel.stage, Stage::Requested(_) | Stage::Open) {
            if !channel.socket.answer_knocks() {
                self.lose(id, Loss::Disconnected);
            }
            return;
        }
        let offered = match channel.socket.receive_offer() {
            Err(Errno::EAGAIN) => return,
            Err(errno) => Err(socket_failure(errno)),
            Ok((offer, files)) => (self.attach(id, &offer, files).map_err(Loss::Local))
                .map(|attached| (offer.private_data, attached)),
        };
        match (std::mem::replace(&mut self.channels[id].stage, Stage::Open), offered) {
            (Stage::Dialing(outbound), Ok((private_data, Some(attached)))) => {
                self.open_link(id, outbound, attached);
                self.push_event(Event::Accepted { link: id, private_data });
            }
            (Stage::Dialing(_), Ok((private_data, None))) => {
                self.push_event(Event::Denied { link: id, private_data })
            }
            (Stage::Dialing(_), Err(loss)) => self.lose(id, loss),
            (_, Ok((private_data, attached))) => {
                self.channels[id].stage = Stage::Requested(attached);
                self.push_event(Event::Request { link: id, rail: 0, private_data });
            }
            (_, Err(loss)) => {
                if let Loss::Local(error) = loss {
                    note!(Warn, "refused a connection: {error}");
                }
                self.close(id);
            }
        }
    }

    /// Finds what no socket and no bell would tell: a dead process whose forked child holds its
    /// socket, a ring that was written over, and a bell that another peer has cleared.
    pub(super) fn inspect(&mut self) {
        let now = self.now();
        if now < self.next_inspection {
            return;
        }
        self.next_inspection = now + INSPECTION;
        let (respite, mut asked) = (self.channels.len() / PROCESSES_PER_INSPECTION, 0);
        for number in 0..self.numbered.len() {
            let id = self.numbered[number];
            let Some(channel) = self.channels.get_mut(id) else { continue };
            self.links.get_mut(id).into_iter().for_each(|link| link.visitor.tidy());
            let link = self.links.get(id);
            if link.is_some_and(|link| link.is_asked()) {
                self.reads.join(id);
                self.next_attention = 0;
            }
            if matches!(channel.stage, Stage::Silent(since) if now.since(since) > REQUEST_TIME) {
                self.close(id);
            } else if link.is_some_and(|link| link.inbound.check().is_err()) {
                self.lose(id, Loss::Corrupt);
            } else if link.is_some_and(|link| link.inbound.peek().is_some()) {
                self.list(id);
            } else if channel.respite > 0 {
                channel.respite -= 1;
            } else if (link.is_some() || matches!(channel.stage, Stage::Dialing(_)))
                && asked < PROCESSES_PER_INSPECTION
            {
                (channel.respite, asked) = (respite, asked + 1);
                if host::has_ended(channel.pid) {
                    self.lose(id, Loss::Disconnected);
                }
            }
        }
    }

    /// Notes a link's first failure.
    #[cold]
    pub(super) fn lose(&mut self, id: LinkId, loss: Loss) {
        let channel = &mut self.channels[id];
        if channel.loss.is_some() {
            return;
        }
        let _ = self.epoll.delete(&channel.socket);
        channel.loss = Some(loss.clone());
        match self.links.get_mut(id) {
            // A goodbye may still be in the ring.
            Some(link) => {
                (link.lost, self.next_attention) = (true, 0);
                self.list(id);
                self.sound_alarm();
            }
            None => self.raise(Event::Lost { link: id, loss }),
        }
    }

    pub(super) fn release_link(&mut self, id: LinkId) {
        self.events.retain_mut(|event| *event.link_mut() != id);
        if self.links.remove(id).is_some_and(|link| link.listed) {
            self.unlist(id);
        }
        self.exposed.retain(|_, (link, _)| *link != id);
        if let Some(channel) = self.channels.remove(id) {
            let _ = self.epoll.delete(&channel.socket);
        }
    }
}
