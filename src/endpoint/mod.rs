//! The public API. An endpoint owns the protocol core and its device, and drives them.

mod active;
mod alarm;
mod blocks;
mod buffer;
mod claims;
mod closing;
mod counter;
mod grant;
mod lock;
mod lookup;
mod messages;
mod one_sided;
mod part;
mod peer_events;
mod peers;
mod pool;
mod probe;
pub mod raw;
mod region;
mod registered;
mod request;
mod service;
mod shared;
#[cfg(feature = "__testing")]
mod simulated;
mod store;
mod takers;
mod wait;
mod wait_set;
mod waiters;
mod yield_policy;

use std::sync::Arc;
use std::thread::JoinHandle;

pub use self::active::ActiveMessage;
pub use self::blocks::{Paged, Stride, Strided};
pub use self::buffer::{RecvBuffer, SendBuffer, StableBuffer, Typed};
pub use self::counter::Counter;
pub use self::grant::Grant;
pub use self::part::{Part, PartMut};
pub use self::peer_events::PeerEvents;
pub use self::pool::{Pool, PoolBuffer};
pub use self::probe::Claim;
pub use self::region::Region;
pub use self::registered::{Registered, Registration};
pub use self::request::Request;
use self::service::Runner;
#[cfg(feature = "__testing")]
pub use self::service::Scheduler;
pub(crate) use self::shared::Shared;
#[cfg(feature = "__testing")]
pub use self::simulated::{Service, open_simulated};
pub use self::wait_set::WaitSet;
use crate::address::{Address, Secret};
use crate::counters::Counters;
use crate::device::{Listening, Paths};
use crate::error::{DeviceError, Result};
use crate::peer::Name;
use crate::protocol::Core;
use crate::settings::{Builder, Settings, Transport};

/// One process's door to the fabric. It listens from the start, and connects when it has to.
///
/// Data moves while a thread is inside a call that waits or polls. A service thread answers
/// connection requests meanwhile. Threads may share an endpoint, and one that waits does not hold
/// up the others.
///
/// Dropping an endpoint is [`Endpoint::close`] without its result.
pub struct Endpoint {
    pub(crate) shared: Arc<Shared>,
    service: Option<JoinHandle<()>>,
    closed: bool,
}

#[cfg(doctest)]
#[doc = include_str!("misuse.md")]
struct Misuse;

impl Builder {
    /// Checks the settings, finds the devices and starts to listen.
    pub fn open(self) -> Result<Endpoint> {
        let mut settings = self.settings()?;
        let opened = Paths::open(self.listen, &mut settings);
        crate::notes::flush();
        let (device, listening) = opened?;
        let wake_fds = device.wake_fds()?;
        let mut endpoint =
            self.assemble(device, listening, settings, crate::random()?, Runner::thread()?)?;
        endpoint.service = Some(service::spawn(endpoint.shared.clone(), wake_fds)?);
        Ok(endpoint)
    }

    fn assemble(
        self,
        device: Paths,
        Listening { sockets, local }: Listening,
        settings: Settings,
        seed: u64,
        runner: Runner,
    ) -> Result<Endpoint> {
        let mut random = fastrand::Rng::with_seed(seed);
        let name = self.name.unwrap_or_else(|| Name::new(random.u64(..), 0));
        let secret = Secret::new(u128::from(crate::random()?) << 64 | u128::from(crate::random()?));
        let address = Address::with_sockets(name, sockets).ok_or(DeviceError::NoAddress)?;
        let address = address.with_local(local).with_secret(self.private.then_some(secret));
        let shared = Shared::new(Core::new(device, settings, address, random), runner)?;
        Ok(Endpoint { shared: Arc::new(shared), service: None, closed: false })
    }
}

impl Endpoint {
    /// Starts to choose an endpoint's settings.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// Opens an endpoint with the default settings, on any free port.
    pub fn open() -> Result<Self> {
        Self::builder().open()
    }

    /// What a peer needs to reach this endpoint.
    pub fn address(&self) -> Address {
        self.shared.lock().core.address().clone()
    }

    /// The transports that it has open: [`Transport::Verbs`], [`Transport::Shm`] or both.
    pub fn transports(&self) -> Vec<Transport> {
        self.shared.lock().core.device().transports()
    }

    /// What the endpoint has done so far.
    pub fn counters(&self) -> Counters {
        self.shared.lock().core.counters()
    }

    /// Explains a wait. For each peer in use it gives the state, credits, queued sends, transfers
    /// in flight, and the oldest unmatched messages and receives. The text is for people, and may
    /// change.
    pub fn report(&self) -> String {
        self.shared.lock().core.report()
    }

    /// The name and value of each setting in force.
    pub fn settings(&self) -> Vec<(&'static str, String)> {
        self.shared.lock().core.settings().describe()
    }
}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Endpoint").field(&self.address()).finish()
    }
}
