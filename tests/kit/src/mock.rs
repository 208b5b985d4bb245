//! A device with no world behind it: a test says what arrives, and sees what the protocol did.
//!
//! The models and the fuzzing harnesses run the real protocol on it. It panics if the protocol
//! uses a closed link, and keeps each loan as long as a real device would.

use std::collections::VecDeque;

use slotmap::SlotMap;
use verbline::testing::internals::device::{
    Busy, Capabilities, Connect, Device, Event, ExposureId, FIRST_RECEIVES, FRAME_SIZE, Frame,
    Frames, Lane, LinkId, Loss, PACKET, PrivateData, Remains, Remote, RemoteMemory,
    TransportAddress, TransportAddresses,
};
use verbline::testing::internals::{Loan, Time};
use verbline::{Address, Counters, Route};

/// A link's number: the lowest that was free, so that it says nothing of earlier links.
pub(crate) type Port = u8;

#[cfg(test)]
pub(crate) type Alarm = verbline::testing::internals::protocol::inspection::Alarm<Port>;

/// What travels on a link.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Packet {
    Request(PrivateData),
    Answer(PrivateData),
    Denial(PrivateData),
    Frame { bytes: Vec<u8>, confirm: bool },
}

/// What happened at a port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Deed {
    /// A request that arrived has opened it.
    Called,
    Sent(Packet),
    Closed,
}

enum Arrived {
    Frame(Frame),
    Event(Event),
}

struct Link {
    port: Port,
    /// Receive buffers that a frame can land in, and those that wait for a flush.
    posted: u16,
    reposted: u16,
    staged: Vec<Packet>,
    /// The frames that the peer has not acknowledged, and how many it has.
    kept: VecDeque<Vec<u8>>,
    acknowledged: u16,
    /// Whether our request awaits its answer, and how many frames await their confirmation.
    dialing: bool,
    confirming: u8,
}

pub(crate) struct Mock {
    pub now: Time,
    pub capabilities: Capabilities,
    /// Whether windows and reads are refused, as if no memory could be pinned.
    pub cannot_pin: bool,
    pub deeds: Vec<(Port, Deed)>,
    links: SlotMap<LinkId, Link>,
    events: VecDeque<Arrived>,
    open: Vec<u8>,
    /// The bytes of the frames among `events`.
    landed: Vec<Vec<u8>>,
    exposed: SlotMap<ExposureId, (LinkId, Loan)>,
    /// Reads and revocations, each with the memory that it can reach until [`Mock::finish_work`].
    working: VecDeque<(LinkId, Loan, Event)>,
}

impl Mock {
    pub fn new() -> Self {
        Self {
            now: Time(1),
            capabilities: Capabilities {
                frame_size: PACKET,
                rail: 0,
                free_credits: 0,
                limits: None,
                one_sided: false,
                fetches: false,
                atomics: false,
                confirms_writes: true,
            },
            cannot_pin: false,
            deeds: Vec::new(),
            links: SlotMap::with_key(),
            events: VecDeque::new(),
            open: vec![0; FRAME_SIZE],
            landed: Vec::new(),
            exposed: SlotMap::with_key(),
            working: VecDeque::new(),
        }
    }

    /// The open ports in order, each with its link and its receive buffers.
    pub fn ports(&self) -> Vec<(Port, LinkId, u16)> {
        let mut ports: Vec<_> =
            self.links.iter().map(|(id, link)| (link.port, id, link.posted)).collect();
        ports.sort_unstable();
        ports
    }

    /// Each port with its link.
    #[cfg(test)]
    pub fn links(&self) -> Vec<(Port, LinkId)> {
        self.ports().into_iter().map(|(port, link, _)| (port, link)).collect()
    }

    /// The frames that each port would leave to its successor.
    #[cfg(test)]
    pub fn kept(&self) -> Vec<&VecDeque<Vec<u8>>> {
        self.ports().into_iter().map(|(_, link, _)| &self.links[link].kept).collect()
    }

    pub fn link(&self, port: Port) -> Option<LinkId> {
        self.links.iter().find(|(_, link)| link.port == port).map(|(id, _)| id)
    }

    fn add_link(&mut self, posted: u16, deed: Deed) -> LinkId {
        let port = (0..=Port::MAX).find(|&port| self.link(port).is_none()).expect("a free port");
        let (dialing, staged) = (deed != Deed::Called, Vec::new());
        self.deeds.push((port, deed));
        self.links.insert(Link {
            port,
            posted,
            reposted: 0,
            staged,
            kept: VecDeque::new(),
            acknowledged: 0,
            dialing,
            confirming: 0,
        })
    }

    /// A request opens a port of its own. Any other packet is lost if no device would report it:
    /// on a closed port, out of turn, or for lack of a buffer.
    pub fn arrive(&mut self, port: Port, packet: &Packet) {
        if self.events.is_empty() {
            self.landed.clear();
        }
        let is_frame = matches!(packet, Packet::Frame { .. });
        let link = self.link(port).filter(|&link| self.links[link].dialing != is_frame);
        let event = match (packet, link) {
            (&Packet::Request(private_data), _) => {
                Event::Request { link: self.add_link(0, Deed::Called), rail: 0, private_data }
            }
            (&Packet::Answer(private_data), Some(link)) => {
                self.links[link].dialing = false;
                Event::Accepted { link, private_data }
            }
            (&Packet::Denial(private_data), Some(link)) => Event::Denied { link, private_data },
            (Packet::Frame { bytes, .. }, Some(link)) if self.links[link].posted > 0 => {
                self.links[link].posted -= 1;
                let (mut landing, len) = (Vec::with_capacity(FRAME_SIZE), bytes.len());
                assert!(len <= FRAME_SIZE);
                landing.extend_from_slice(bytes);
                // SAFETY: `landed` keeps the bytes, untouched, until a later call finds no event
                // left, and the protocol keeps no frame between calls.
                let frame = unsafe { Frame::in_place(link, landing.as_mut_ptr(), len) };
                self.landed.push(landing);
                return self.events.push_back(Arrived::Frame(frame));
            }
            _ => return,
        };
        self.events.push_back(Arrived::Event(event));
    }

    pub fn confirm(&mut self, port: Port) {
        let link = self.link(port).filter(|&link| self.links[link].confirming > 0);
        link.into_iter().for_each(|link| self.links[link].confirming -= 1);
        self.events.extend(link.map(|link| Arrived::Event(Event::Confirmed { link })));
    }

    pub fn lose(&mut self, port: Port) {
        self.lose_with(port, Loss::Disconnected);
    }

    /// The peer's process has gone, so a request finds nobody.
    #[cfg(test)]
    pub fn lose_for_good(&mut self, port: Port) {
        let is_request = self.link(port).is_some_and(|link| self.links[link].dialing);
        self.lose_with(port, if is_request { Loss::Vacant } else { Loss::Disconnected });
    }

    fn lose_with(&mut self, port: Port, loss: Loss) {
        self.events.extend(self.link(port).map(|link| Arrived::Event(Event::Lost { link, loss })));
    }

    /// Ends the oldest read or revocation, and says whether there was one.
    pub fn finish_work(&mut self) -> bool {
        self.working
            .pop_front()
            .map(|(_, _, event)| self.events.push_back(Arrived::Event(event)))
            .is_some()
    }

    fn check_use(&self, link: LinkId) -> Result<(), Busy> {
        assert!(self.links.contains_key(link), "work on a closed link");
        if self.cannot_pin { Err(Busy::Shared) } else { Ok(()) }
    }
}

impl Connect for Mock {
    fn addresses(&self, to: &Address) -> Result<TransportAddresses, Loss> {
        Ok(TransportAddresses::from_iter([TransportAddress::Verbs(to.sockets()[0])]))
    }

    fn connect(&mut self, _: TransportAddress, private_data: &PrivateData) -> Result<LinkId, Loss> {
        Ok(self.add_link(FIRST_RECEIVES, Deed::Sent(Packet::Request(*private_data))))
    }

    fn accept(&mut self, link: LinkId, private_data: &PrivateData) -> Result<(), Loss> {
        self.links[link].posted = FIRST_RECEIVES;
        self.deeds.push((self.links[link].port, Deed::Sent(Packet::Answer(*private_data))));
        Ok(())
    }

    fn deny(&mut self, link: LinkId, private_data: &PrivateData) {
        self.deeds.push((self.links[link].port, Deed::Sent(Packet::Denial(*private_data))));
        self.close(link);
    }

    fn close(&mut self, link: LinkId) {
        self.deeds.extend(self.links.remove(link).map(|link| (link.port, Deed::Closed)));
        self.events.retain_mut(|arrived| match arrived {
            Arrived::Frame(frame) => frame.link() != link,
            Arrived::Event(event) => *event.link_mut() != link,
        });
        self.exposed.retain(|_, (its, _)| *its != link);
        self.working.retain(|(its, ..)| *its != link);
    }

    fn remains(&self, _: LinkId) -> Option<Remains> {
        Some(Remains { silence: Default::default(), peer_ip: None })
    }

    fn unacknowledged(&self, link: LinkId) -> Vec<Vec<u8>> {
        self.links[link].kept.clone().into()
    }

    fn route(&self, _: LinkId) -> Option<Route> {
        None
    }

    fn capabilities(&self, _: LinkId) -> Capabilities {
        self.capabilities
    }
}

impl Frames for Mock {
    fn open_frame(&mut self, link: LinkId, _: Lane) -> Result<(), Busy> {
        assert!(self.links.contains_key(link), "a frame for a closed link");
        Ok(())
    }

    fn frame(&mut self) -> &mut [u8] {
        &mut self.open
    }

    fn send_frame(&mut self, link: LinkId, len: usize, confirm: bool) {
        self.links[link].confirming += u8::from(confirm);
        self.links[link].kept.push_back(self.open[..len].into());
        self.links[link].staged.push(Packet::Frame { bytes: self.open[..len].into(), confirm });
    }

    fn flush(&mut self, link: LinkId) {
        let Link { port, posted, reposted, staged, .. } = &mut self.links[link];
        *posted += std::mem::take(reposted);
        self.deeds.extend(staged.drain(..).map(|packet| (*port, Deed::Sent(packet))));
    }

    fn add_receives(&mut self, link: LinkId, count: u16) -> u16 {
        self.links[link].reposted += count;
        count
    }

    fn repost(&mut self, frame: Frame, count: u16) {
        self.links[frame.link()].posted += 1;
        self.retire(frame, count);
    }

    fn retire(&mut self, frame: Frame, count: u16) {
        let Some(Link { kept, acknowledged, .. }) = self.links.get_mut(frame.link()) else {
            return;
        };
        while *acknowledged < count && kept.pop_front().is_some() {
            *acknowledged += 1;
        }
    }
}

impl RemoteMemory for Mock {
    fn expose(&mut self, link: LinkId, memory: Loan) -> Result<(ExposureId, Remote), Busy> {
        self.check_use(link)?;
        let remote = Remote { address: 0, len: memory.span().len, key: 0 };
        Ok((self.exposed.insert((link, memory)), remote))
    }

    fn revoke(&mut self, link: LinkId, exposure: ExposureId, token: u64) {
        let (_, span) = self.exposed.remove(exposure).expect("a window is revoked once");
        self.working.push_back((link, span, Event::Revoked { link, token }));
    }

    /// Moves no bytes.
    fn read(
        &mut self,
        link: LinkId,
        into: Loan,
        from: Remote,
        token: u64,
        _: bool,
    ) -> Result<usize, Busy> {
        let len = into.span().len.min(from.len);
        assert!(
            len > 0 && into.is_writable(),
            "a read of nothing, or into memory that is not for that"
        );
        self.check_use(link)?;
        self.working.push_back((link, into, Event::Done { link, token }));
        Ok(len)
    }
}

impl Device for Mock {
    fn now(&self) -> Time {
        self.now
    }

    fn add_counters(&self, _: &mut Counters) {}

    fn poll(&mut self) -> bool {
        self.has_events()
    }

    fn service(&mut self) {}

    fn each_frame<O>(
        owner: &mut O,
        device: impl Fn(&mut O) -> &mut Self,
        mut take: impl FnMut(&mut O, Frame),
    ) {
        while matches!(device(owner).events.front(), Some(Arrived::Frame(_)))
            && let Some(Arrived::Frame(frame)) = device(owner).events.pop_front()
        {
            take(owner, frame);
        }
    }

    fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    fn next_event(&mut self) -> Option<Event> {
        matches!(self.events.front()?, Arrived::Event(_)).then_some(())?;
        let Arrived::Event(event) = self.events.pop_front()? else { return None };
        Some(event)
    }

    fn arm(&mut self) {}
}
