//! One side's view of the other, on which no wait is endless.

mod message;
mod watch;

use std::time::Duration;

use anyhow::{Error, Result, anyhow, bail, ensure};
use verbline::{
    Claim, Endpoint, Envelope, Filter, Peer, Protocol, Request, Route, Status, Transport,
};

pub use self::message::{CUT_SHORT, Message, Place, Server, Settings, settings, tag};
pub use self::watch::Watch;
use crate::plan::Side;
use crate::station::Station;

/// The rate in bytes per second below which a transfer cannot be told from a silent peer.
const SLOWEST_RATE: u64 = 1 << 20;
/// How long a wait goes without a look at its [`Watch`].
const SLICE: Duration = Duration::from_millis(250);

pub fn is_shared_memory(route: &Route) -> bool {
    route.transport == Transport::Shm
}

#[derive(Clone, Copy)]
pub struct Connection<'a> {
    pub station: &'a Station,
    pub peer: Peer,
    /// Which side this process is.
    pub side: Side,
    /// How long the peer may be silent.
    pub patience: Duration,
    pub watch: &'a Watch,
}

impl<'a> Connection<'a> {
    #[inline]
    pub fn endpoint(&self) -> &'a Endpoint {
        &self.station.endpoint
    }

    /// The same connection, with time for this many bytes to move unseen.
    pub fn allowing_for(self, bytes: usize) -> Self {
        Self { patience: self.patience + Duration::from_secs(bytes as u64 / SLOWEST_RATE), ..self }
    }

    /// A directed filter, so that the receive fails when the peer goes.
    pub fn filter(&self, tag: u64) -> Filter {
        Filter::new(tag).source(self.peer)
    }

    pub fn send(&self, message: &Message) -> Result<()> {
        let envelope = Envelope::new(tag::CONTROL).protocol(Protocol::Eager);
        self.complete(self.endpoint().isend(self.peer, envelope, message.encode())).map(drop)
    }

    /// The peer's next message, unless that says that it failed.
    pub fn receive(&self) -> Result<Message> {
        self.watch.check()?;
        match self.read()? {
            Message::Failed(reason) => Err(self.peer_failed(&reason)),
            message => Ok(message),
        }
    }

    fn read(&self) -> Result<Message> {
        self.decode(self.endpoint().irecv(self.filter(tag::CONTROL), vec![0; Message::MAX_LEN]))
    }

    /// A peer's first message, which may be anything.
    pub fn read_claimed(&self, hello: Claim) -> Result<Message> {
        let Status { tag, len, .. } = hello.status();
        ensure!(tag == tag::CONTROL && len <= Message::MAX_LEN, self.confused());
        self.decode(hello.irecv(vec![0; len]))
    }

    fn decode(&self, request: Request<Vec<u8>>) -> Result<Message> {
        self.await_done(&request)?;
        match request.wait() {
            (Ok(status), text) => {
                Message::decode(&text[..status.len]).ok_or_else(|| self.confused())
            }
            (Err(verbline::Error::Truncated { .. }), _) => Err(self.confused()),
            (Err(error), _) => Err(error.into()),
        }
    }

    /// Sends a bare tag, which is cheap enough to do while the clock runs.
    pub fn signal(&self, tag: u64) -> Request<&'static [u8]> {
        self.endpoint().isend(self.peer, Envelope::new(tag).protocol(Protocol::Eager), &[][..])
    }

    /// Posts the receive for a [`Connection::signal`].
    pub fn expect_signal(&self, tag: u64) -> Request<Vec<u8>> {
        self.endpoint().irecv(self.filter(tag), Vec::new())
    }

    #[inline]
    pub fn await_done<B: Send>(&self, request: &Request<B>) -> Result<()> {
        self.persist(|slice| request.wait_timeout(slice))
    }

    /// Repeats a wait, which says whether it is over, for as long as the peer may be silent.
    #[inline]
    pub fn persist(&self, mut wait: impl FnMut(Duration) -> bool) -> Result<()> {
        let mut left = self.patience;
        while !wait(left.min(SLICE)) {
            self.watch.check()?;
            left = left.saturating_sub(SLICE);
            ensure!(!left.is_zero(), self.silent());
        }
        Ok(())
    }

    pub fn complete<B: Send>(&self, request: Request<B>) -> Result<Status> {
        Ok(self.reclaim(request)?.0)
    }

    pub fn reclaim<B: Send>(&self, request: Request<B>) -> Result<(Status, B)> {
        self.await_done(&request)?;
        let (result, buffer) = request.wait();
        Ok((result?, buffer))
    }

    #[cold]
    pub fn silent(&self) -> Error {
        let cause = match self.side {
            Side::Client => "stopped, or serving its one client",
            Side::Server => "stopped",
        };
        anyhow!(
            "the {} was silent for {:.1?}: check whether it is {cause}, or raise --timeout",
            self.side.other(),
            self.patience
        )
    }

    pub fn confused(&self) -> Error {
        anyhow!(
            "the {} sent a message that this tool does not expect: run the same `verbline` release on both sides",
            self.side.other()
        )
    }

    fn peer_failed(&self, reason: &str) -> Error {
        anyhow!("the {} stopped: {reason}", self.side.other())
    }

    /// Ends a conversation that went wrong, and returns the best account of why. If the peer gave
    /// up first, its reason is the cause and `error` only the effect. If not, it is told.
    pub fn abandon(&self, error: Error) -> Error {
        let (patience, watch) = (self.patience.min(Duration::from_secs(1)), &Watch::new(None));
        let brief = Connection { patience, watch, ..*self };
        if let Ok(reason) = brief.parting_reason() {
            return self.peer_failed(&reason);
        }
        // A peer that has gone cannot be told.
        let _ = brief.send(&Message::failed(&format!("{error:#}")));
        error
    }

    fn parting_reason(&self) -> Result<String> {
        if self.endpoint().probe(self.filter(tag::CONTROL), Some(Duration::ZERO))?.is_some()
            && let Message::Failed(reason) = self.read()?
        {
            return Ok(reason);
        }
        bail!("the peer gave no reason")
    }

    /// Says goodbye. The outcome is settled by now, so a peer that leaves untidily changes nothing.
    pub fn part(&self) {
        if let Err(error) = self.endpoint().remove_peer(self.peer) {
            log::debug!("parting from the {}: {error}", self.side.other());
        }
    }

    /// The peer's first address and port, for people to read.
    pub fn peer_label(&self) -> String {
        match self.endpoint().peer_address(self.peer) {
            Ok(address) => address.sockets()[0].to_string(),
            Err(_) => "an unknown address".into(),
        }
    }
}
