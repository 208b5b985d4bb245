//! An endpoint that stands between a real client and a real server and passes their messages on,
//! so that a test can delay or damage one.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use verbline::{Endpoint, Envelope, Filter, Peer};

use crate::process::{Device, Outcome, Server, run};

/// A message on its way.
pub struct Passing<'a> {
    pub from_client: bool,
    pub bytes: &'a mut Vec<u8>,
}

/// Runs a client with these arguments against `server`. `meddle` sees every message.
pub fn relayed(
    device: &Device,
    server: &Server,
    arguments: &str,
    mut meddle: impl FnMut(Passing) + Send,
) -> Outcome {
    relayed_in(device, server, device.tool(arguments), |message| {
        meddle(message);
        true
    })
}

/// The same for any command, where `meddle` also says whether the message goes on.
pub fn relayed_in(
    device: &Device,
    server: &Server,
    mut client: Command,
    meddle: impl FnMut(Passing) -> bool + Send,
) -> Outcome {
    // Its own thread keeps taking the client's messages while `meddle` holds one up.
    let endpoint = device.builder().progress_thread(true).open().unwrap();
    let server = endpoint.lookup(&server.hosts[0].to_string(), server.port).unwrap();
    client.arg(Device::host_of(&endpoint));
    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        let client = scope.spawn(|| run(&mut client));
        scope.spawn(|| relay(&endpoint, server, &stop, meddle));
        let outcome = client.join();
        stop.store(true, Ordering::Relaxed);
        outcome.unwrap()
    })
}

fn relay(
    endpoint: &Endpoint,
    server: Peer,
    stop: &AtomicBool,
    mut meddle: impl FnMut(Passing) -> bool,
) {
    let mut client = None;
    loop {
        let Some(claim) = endpoint.claim(Filter::any(), Some(Duration::from_millis(20))).unwrap()
        else {
            if stop.load(Ordering::Relaxed) {
                return;
            }
            // The client must see the server go, as it would with nothing between them.
            if endpoint.probe(Filter::any().source(server), Some(Duration::ZERO)).is_err() {
                return client.into_iter().for_each(|client| drop(endpoint.remove_peer(client)));
            }
            continue;
        };
        // Either end may leave with messages under way; the test judges by what they print.
        let Ok((status, mut bytes)) = claim.recv_vec() else { continue };
        let from_client = status.source != server;
        if from_client {
            client = Some(status.source);
        }
        if !meddle(Passing { from_client, bytes: &mut bytes }) {
            continue;
        }
        let envelope = status.data.into_iter().fold(Envelope::new(status.tag), Envelope::data);
        let _ = endpoint.send(if from_client { server } else { client.unwrap() }, envelope, &bytes);
    }
}
