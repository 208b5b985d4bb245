//! Finding a peer by its host and port.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use super::Endpoint;
use super::shared::State;
use super::wait::Interest;
use super::waiters::Wish;
use crate::address::Address;
use crate::device::{Connect, Device, TransportAddress};
use crate::error::{DeviceError, Error, Result};
use crate::peer::{Name, Peer};
use crate::protocol::{Unreached, back_off};

/// How a search waits between its steps.
#[derive(Clone, Copy)]
enum Manner {
    /// In the thread, so that it is never pending.
    Block,
    Await,
}

impl Endpoint {
    /// Asks who listens at `host` and `port`, and adds that peer.
    ///
    /// This blocks, and keeps trying for [`connect_timeout`](crate::Builder::connect_timeout), so
    /// the peer may start later.
    pub fn lookup(&self, host: &str, port: u16) -> Result<Peer> {
        let search = pin!(self.search(resolve(host, port)?, Manner::Block));
        match search.poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(found) => found,
            Poll::Pending => unreachable!("each step has blocked"),
        }
    }

    /// [`Endpoint::lookup`] as a future. A host's name is resolved on a thread of its own.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, no peer has been added.
    pub async fn lookup_async(&self, host: &str, port: u16) -> Result<Peer> {
        let sockets = match bare(host).parse::<IpAddr>() {
            Ok(ip) => vec![SocketAddr::new(ip, port)],
            Err(_) => self.resolve_aside(host.into(), port).await?,
        };
        self.search(sockets, Manner::Await).await
    }

    /// The system's resolver can only block.
    async fn resolve_aside(&self, host: String, port: u16) -> Result<Vec<SocketAddr>> {
        let answer = Arc::new(OnceLock::new());
        let (slot, shared) = (answer.clone(), Arc::downgrade(&self.shared));
        let resolver = move || {
            slot.get_or_init(|| resolve(&host, port));
            shared.upgrade().map(|shared| shared.lock().core.ops_mut().signal())
        };
        let spawned = thread::Builder::new().spawn(resolver);
        spawned.map_err(|error| DeviceError::io("start a thread to resolve a name", &error))?;
        self.shared.until(Wish::Anything, |_| answer.get().cloned()).await
    }

    async fn search(&self, sockets: Vec<SocketAddr>, manner: Manner) -> Result<Peer> {
        let (addresses, mut last) = self.shared.with(|state| ways_to(state, &sockets));
        let (started, timeout) =
            (self.shared.now(), self.shared.with(|state| state.core.settings().connect_timeout));
        let left = || (started + timeout).since(self.shared.now());
        let mut random = fastrand::Rng::with_seed(started.0);
        for round in 0.. {
            for &address in &addresses {
                let limit = left().min(timeout / addresses.len() as u32);
                match self.ask(address, limit, manner).await {
                    Ok(name) => return self.add_peer(&Address::new(name, address.socket())),
                    Err(why) => last = Some(why.or(last)),
                }
            }
            let left = left();
            if left.is_zero() || last.as_ref().is_some_and(Unreached::is_final) {
                break;
            }
            self.rest(left.min(back_off(round, &mut random)), manner).await;
        }
        Err(last.expect("there is a socket to try").into_error(None, sockets[0], timeout))
    }

    async fn ask(
        &self,
        address: TransportAddress,
        limit: Duration,
        manner: Manner,
    ) -> Result<Name, Unreached> {
        let lookup = self.shared.lock().core.start_lookup(address, limit);
        let answer = move |state: &mut State| state.core.collect_lookup(lookup);
        match manner {
            Manner::Block => self.shared.wait_for(self.shared.lock(), Interest::Anything, answer),
            Manner::Await => self.shared.see_through(answer, drop).await,
        }
    }

    async fn rest(&self, span: Duration, manner: Manner) {
        let end = self.shared.now() + span;
        let is_over = |state: &mut State| (state.core.device().now() >= end).then_some(());
        match manner {
            Manner::Block => {
                self.shared.wait(self.shared.lock(), Some(span), Interest::Ops(&|_| ()), is_over);
            }
            Manner::Await => self.shared.until(Wish::Time(end), is_over).await,
        }
    }
}

/// The addresses to try, best first, or else why there is none.
fn ways_to(state: &State, sockets: &[SocketAddr]) -> (Vec<TransportAddress>, Option<Unreached>) {
    let (mut addresses, mut last) = (Vec::new(), None);
    for &socket in sockets {
        match state.core.device().addresses(&Address::new(Name::new(0, 0), socket)) {
            Ok(found) => addresses.extend(found),
            Err(loss) => last = Some(Unreached::Lost(loss)),
        }
    }
    // Of a host's several addresses, one that leads to shared memory is the best.
    addresses.sort_by_key(|address| matches!(address, TransportAddress::Verbs(_)));
    let last = last.filter(|_| addresses.is_empty());
    (addresses, last)
}

/// An IPv6 address may come in brackets.
fn bare(host: &str) -> &str {
    host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host)
}

/// At least one socket address for `host`.
fn resolve(host: &str, port: u16) -> Result<Vec<SocketAddr>> {
    let unknown = |reason: &str| Error::UnknownHost {
        host: host.into(),
        reason: reason.trim_start_matches("failed to lookup address information: ").into(),
    };
    let found = (bare(host), port).to_socket_addrs();
    let sockets: Vec<SocketAddr> = found.map_err(|error| unknown(&error.to_string()))?.collect();
    if sockets.is_empty() { Err(unknown("it has no address")) } else { Ok(sockets) }
}
