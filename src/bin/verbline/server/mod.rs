//! The server: takes each client at its listener, and outlives those that fail.
//!
//! Each client gets a thread and endpoints of its own, so that clients share no lock and no counter.
//! A server for one client only measures on the listener.

pub mod mirror;
mod seats;
mod visit;

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};
use std::thread;

use anyhow::{Context, Result};
use verbline::{Claim, Endpoint, Filter, Transport};

use self::seats::Seats;
use self::visit::{Host, Visit};
use crate::flags::{Bounds, DEFAULT_PORT, Invocation, Terms};
use crate::output::{list, say};
use crate::station::Station;

/// Threads for peers that are being heard, refused or seen off. Past that, the listener waits.
const SPARE_THREADS: usize = 64;

pub fn run(invocation: &Invocation, once: bool, bounds: Bounds) -> Result<()> {
    invocation.cpus.check()?;
    let listener =
        Station::open(invocation.fabric.builder()?.port(invocation.port.unwrap_or(DEFAULT_PORT)))?;
    say(listening(&listener.endpoint));
    if invocation.has_client_flags() {
        say(
            "the client chooses what to measure and prints the results, so those flags are ignored here",
        );
    }
    let terms = &invocation.terms(bounds);
    if once {
        serve_one(&listener, terms, |line| say(line))?;
        return listener.close();
    }
    let (listener, seats) = (&listener, Seats::new(bounds));
    serve_all(&Host { listener, terms, seats, on_listener: false, log: |line| say(line) })
}

/// Says where clients can reach the endpoint, and over what.
fn listening(endpoint: &Endpoint) -> String {
    let (address, transports) = (endpoint.address(), endpoint.transports());
    let port = address.sockets()[0].port();
    if !transports.contains(&Transport::Verbs) {
        return format!(
            "listening on port {port} over shared memory only: no other host or user can connect"
        );
    }
    let hosts = list(address.sockets().iter().map(|socket| socket.ip()));
    let local = if transports.contains(&Transport::Shm) { ", and over shared memory" } else { "" };
    format!("listening on port {port} of {hosts} over verbs{local}")
}

/// Sleeps until a peer speaks.
fn next_hello(listener: &Endpoint) -> Result<Claim> {
    loop {
        let hello =
            listener.claim(Filter::any(), None)?.context("an endless wait for a client ended")?;
        // What a peer said before it was seen off is of no use.
        if listener.peer_address(hello.status().source).is_ok() {
            return Ok(hello);
        }
    }
}

/// Returns the outcome of the first client.
pub fn serve_one(listener: &Station, terms: &Terms, log: fn(&str)) -> Result<()> {
    let host = Host { listener, terms, seats: Seats::new(terms.bounds), on_listener: true, log };
    loop {
        match host.receive(next_hello(&listener.endpoint)?) {
            Visit::Client(outcome) => return outcome,
            Visit::Stranger(error) => log(&format!("{error:#}")),
        }
    }
}

/// Returns only if the listener fails.
fn serve_all(host: &Host) -> Result<()> {
    let listener = &host.listener.endpoint;
    let visitors = Mutex::new(HashSet::new());
    let visitors = || visitors.lock().unwrap_or_else(PoisonError::into_inner);
    let serve = &|hello: Claim| {
        let peer = hello.status().source;
        if let Visit::Client(Err(error)) | Visit::Stranger(error) = host.receive(hello) {
            say(format_args!("{error:#}"));
        }
        visitors().remove(&peer);
    };
    thread::scope(|scope| {
        loop {
            let hello = next_hello(listener)?;
            let peer = hello.status().source;
            // A client sends the listener one message.
            if !visitors().insert(peer) {
                continue;
            }
            // Those that connected and left without a message would be remembered for ever.
            for (gone, _) in listener.failed_peers() {
                if !visitors().contains(&gone) {
                    let _ = listener.remove_peer(gone);
                }
            }
            if visitors().len() > host.seats.bounds.clients + SPARE_THREADS {
                host.turn_away(hello);
                visitors().remove(&peer);
            } else if let Err(error) =
                thread::Builder::new().spawn_scoped(scope, move || serve(hello))
            {
                say(format_args!(
                    "cannot start a thread for a client ({error}): check `ulimit -u`"
                ));
                let _ = listener.remove_peer(peer);
                visitors().remove(&peer);
            }
        }
    })
}
