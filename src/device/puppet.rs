//! A device with no world behind it: a test says what arrives, and sees what the protocol did.
//!
//! The models and the fuzzing harnesses run the real protocol on it. It panics if the protocol
//! uses a closed link, or memory that no operation has borrowed.

use std::collections::VecDeque;

use slotmap::SlotMap;

use super::{
    Bounce, Busy, Capabilities, Device, Door, Doors, Event, ExposureId, FIRST_RECEIVES, FRAME_SIZE,
    Frame, Greeting, Lane, LinkId, Loss, Remote,
};
use crate::address::Address;
use crate::counters::Counters;
use crate::memory::Span;
use crate::route::Route;
use crate::time::Time;

/// A link's number: the lowest that was free, so that it says nothing of earlier links.
pub(crate) type Port = u8;

/// What travels on a link.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Packet {
    Request(Greeting),
    Answer(Greeting),
    Denial(Greeting),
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

struct Link {
    port: Port,
    /// Receive buffers that a frame can land in, and those that wait for a flush.
    posted: u16,
    reposted: u16,
    staged: Vec<Packet>,
    /// Whether our request awaits its answer, and whether a frame awaits its confirmation.
    dialing: bool,
    confirming: bool,
}

pub(crate) struct Puppet {
    pub now: Time,
    pub capabilities: Capabilities,
    /// Whether windows and reads are refused, as if no memory could be pinned.
    pub cannot_pin: bool,
    pub deeds: Vec<(Port, Deed)>,
    links: SlotMap<LinkId, Link>,
    events: VecDeque<Event>,
    open: Vec<u8>,
    /// The bytes of the frames among `events`.
    landed: Vec<Vec<u8>>,
    borrowed: Vec<Span>,
    exposed: SlotMap<ExposureId, (LinkId, Span)>,
    /// Reads and revocations, each with the memory that it can reach until [`Puppet::finish_work`].
    working: VecDeque<(LinkId, Span, Event)>,
}

impl Puppet {
    pub fn new() -> Self {
        Self {
            now: Time(1),
            capabilities: Capabilities {
                readable: false,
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
            borrowed: Vec::new(),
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

    pub fn link(&self, port: Port) -> Option<LinkId> {
        self.links.iter().find(|(_, link)| link.port == port).map(|(id, _)| id)
    }

    fn add_link(&mut self, posted: u16, deed: Deed) -> LinkId {
        let port = (0..=Port::MAX).find(|&port| self.link(port).is_none()).expect("a free port");
        let (dialing, staged) = (deed != Deed::Called, Vec::new());
        self.deeds.push((port, deed));
        self.links.insert(Link { port, posted, reposted: 0, staged, dialing, confirming: false })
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
            (&Packet::Request(greeting), _) => {
                Event::Request { link: self.add_link(0, Deed::Called), greeting }
            }
            (&Packet::Answer(greeting), Some(link)) => {
                self.links[link].dialing = false;
                Event::Accepted { link, greeting }
            }
            (&Packet::Denial(greeting), Some(link)) => Event::Denied { link, greeting },
            (Packet::Frame { bytes, .. }, Some(link)) if self.links[link].posted > 0 => {
                self.links[link].posted -= 1;
                let (mut landing, len) = (Vec::with_capacity(FRAME_SIZE), bytes.len());
                assert!(len <= FRAME_SIZE);
                landing.extend_from_slice(bytes);
                // SAFETY: `landed` keeps the bytes, untouched, until a later call finds no event
                // left, and the protocol keeps no frame between calls.
                let buffer = unsafe { Bounce::unregistered(landing.as_mut_ptr()) };
                self.landed.push(landing);
                Event::Frame { link, frame: Frame { nic: 0, buffer, len } }
            }
            _ => return,
        };
        self.events.push_back(event);
    }

    pub fn confirm(&mut self, port: Port) {
        let link = self.link(port).filter(|&link| std::mem::take(&mut self.links[link].confirming));
        self.events.extend(link.map(|link| Event::Confirmed { link }));
    }

    pub fn lose(&mut self, port: Port) {
        let loss = Loss::Disconnected;
        self.events.extend(self.link(port).map(|link| Event::Lost { link, loss }));
    }

    /// Ends the oldest read or revocation, and says whether there was one.
    pub fn finish_work(&mut self) -> bool {
        self.working.pop_front().map(|(_, _, event)| self.events.push_back(event)).is_some()
    }

    fn check_use(&self, link: LinkId, span: Span) -> Result<(), Busy> {
        assert!(self.links.contains_key(link), "work on a closed link");
        assert!(self.borrowed.iter().any(|loan| loan.contains(span)), "memory that was not lent");
        if self.cannot_pin { Err(Busy::Shared) } else { Ok(()) }
    }
}

impl Device for Puppet {
    fn now(&self) -> Time {
        self.now
    }

    fn route(&self, _: LinkId) -> Option<Route> {
        None
    }

    fn rail(&self, _: LinkId) -> u8 {
        0
    }

    fn capabilities(&self, _: LinkId) -> Capabilities {
        self.capabilities
    }

    fn add_counters(&self, _: &mut Counters) {}

    fn doors(&self, to: &Address) -> Result<Doors, Loss> {
        Ok(Doors::from_iter([Door::Verbs(to.sockets()[0])]))
    }

    fn connect(&mut self, _: Door, greeting: &Greeting) -> Result<LinkId, Loss> {
        Ok(self.add_link(FIRST_RECEIVES, Deed::Sent(Packet::Request(*greeting))))
    }

    fn accept(&mut self, link: LinkId, greeting: &Greeting) -> Result<(), Loss> {
        self.links[link].posted = FIRST_RECEIVES;
        self.deeds.push((self.links[link].port, Deed::Sent(Packet::Answer(*greeting))));
        Ok(())
    }

    fn deny(&mut self, link: LinkId, greeting: &Greeting) {
        self.deeds.push((self.links[link].port, Deed::Sent(Packet::Denial(*greeting))));
        self.close(link);
    }

    fn close(&mut self, link: LinkId) {
        self.deeds.extend(self.links.remove(link).map(|link| (link.port, Deed::Closed)));
        self.events.retain_mut(|event| *event.link_mut() != link);
        self.exposed.retain(|_, (its, _)| *its != link);
        self.working.retain(|(its, ..)| *its != link);
    }

    fn open_frame(&mut self, link: LinkId, _: Lane) -> Result<(), Busy> {
        assert!(self.links.contains_key(link), "a frame for a closed link");
        Ok(())
    }

    fn frame(&mut self) -> &mut [u8] {
        &mut self.open
    }

    fn send_frame(&mut self, link: LinkId, len: usize, confirm: bool) {
        self.links[link].confirming |= confirm;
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

    fn repost(&mut self, link: LinkId, _: Frame) -> bool {
        self.links[link].reposted += 1;
        true
    }

    fn retire(&mut self, _: LinkId, _: Frame) {}

    fn expose(&mut self, link: LinkId, span: Span) -> Result<(ExposureId, Remote), Busy> {
        self.check_use(link, span)?;
        Ok((self.exposed.insert((link, span)), Remote { address: 0, len: span.len, key: 0 }))
    }

    fn revoke(&mut self, link: LinkId, exposure: ExposureId, token: u64) {
        let (_, span) = self.exposed.remove(exposure).expect("a window is revoked once");
        self.working.push_back((link, span, Event::Revoked { link, token }));
    }

    /// Moves no bytes.
    fn read(&mut self, link: LinkId, into: Span, from: Remote, token: u64) -> Result<usize, Busy> {
        let into = into.first(from.len);
        assert!(into.len > 0, "a read of nothing");
        self.check_use(link, into)?;
        self.working.push_back((link, into, Event::Done { link, token }));
        Ok(into.len)
    }

    fn poll(&mut self) -> bool {
        self.has_events()
    }

    fn service(&mut self) {}

    fn next_frame(&mut self) -> Option<(LinkId, Frame)> {
        matches!(self.events.front()?, Event::Frame { .. }).then_some(())?;
        let Event::Frame { link, frame } = self.events.pop_front()? else { return None };
        Some((link, frame))
    }

    fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    fn arm(&mut self) {}

    fn audit(&mut self, span: Span, borrowed: bool) {
        if borrowed {
            return self.borrowed.push(span);
        }
        self.borrowed.retain(|&loan| loan != span);
        let exposed = self.exposed.values().map(|&(_, span)| span);
        let mut reachable = exposed.chain(self.working.iter().map(|&(_, span, _)| span));
        assert!(!reachable.any(|used| span.contains(used)), "memory handed back while in use");
    }
}
