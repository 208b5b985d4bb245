//! A KV-cache service on tokio. The server grants each client a block of its region, and clients
//! move the pages of their tensors to and from that. Neither program copies a page.
//!
//!     kv_cache              a server that restarts, and a client, in one process
//!     kv_cache PORT         a server
//!     kv_cache HOST PORT    a client that stores and fetches until it is stopped

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use verbline::{Endpoint, Filter, Paged, Peer, PeerEvent, Permission, RemoteKey, Typed};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const PAGE: usize = 32 << 10;
const SLOTS: usize = 64;
/// The pages of a client's tensor that hold one prompt.
const PAGES: [usize; 8] = [9, 2, 14, 5, 0, 11, 7, 12];
const BLOCK: usize = PAGES.len() * PAGE;
const FLOATS: usize = PAGE / size_of::<f32>();
const PATIENCE: Duration = Duration::from_secs(20);

/// A call's tag is its verb. Its answer has the same, and is the key of a grant or else empty.
const RESERVE: u64 = 0;
const COMMIT: u64 = 1;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Call {
    prompt: u64,
}

async fn serve(endpoint: &Endpoint) -> Result<()> {
    let (region, events) =
        (endpoint.expose(SLOTS * PAGE, Permission::ByGrant)?, endpoint.peer_events());
    let mut free: VecDeque<usize> = (0..region.len()).step_by(BLOCK).collect();
    let (mut grants, mut reserved, mut cached) = (HashMap::new(), HashMap::new(), HashMap::new());
    loop {
        // Whichever of the two loses is dropped, and has taken nothing.
        let (status, Typed(call)) = tokio::select! {
            call = endpoint.irecv(Filter::any(), Typed(vec![Call::new_zeroed()])) => call,
            event = events.wait_async() => {
                if let PeerEvent::Closed(client) | PeerEvent::Failed(client, _) = event? {
                    grants.remove(&client);
                    free.extend(reserved.remove(&client));
                    endpoint.abort_peer(client).ok();
                    println!("a client has left, and {} slots are in use", SLOTS - free.len() * PAGES.len());
                }
                continue;
            }
        };
        let (Ok(status), Call { prompt }) = (status, &call[0]) else { continue };
        let (client, verb) = (status.source, status.tag);
        // Dropping a grant revokes it, and no late write reaches the block's next user.
        grants.remove(&client);
        match reserved.remove(&client) {
            Some(block) if verb == COMMIT => {
                free.extend(cached.insert(*prompt, block));
                println!("prompt {prompt} is cached");
            }
            unused => free.extend(unused),
        }
        let (block, permission) = match verb {
            RESERVE => (free.pop_front(), Permission::ReadWrite),
            _ => (cached.get(prompt).copied(), Permission::ReadOnly),
        };
        // This fails if the call has outlasted its client.
        let grant = block.and_then(|at| region.grant(client, at..at + BLOCK, permission).ok());
        match (verb, &grant) {
            (RESERVE, Some(_)) => reserved.extend(block.map(|block| (client, block))),
            (RESERVE, None) => free.extend(block),
            _ => {}
        }
        drop(endpoint.isend(client, verb, grant.as_ref().map_or(vec![], |it| it.key().to_bytes())));
        grants.extend(grant.map(|grant| (client, grant)));
    }
}

struct Client {
    endpoint: Endpoint,
    place: (String, u16),
    server: Option<Peer>,
}

impl Client {
    fn new(host: String, port: u16) -> Result<Self> {
        Ok(Self { endpoint: Endpoint::open()?, place: (host, port), server: None })
    }

    /// Stores a prompt's pages and fetches them again. After any failure it starts afresh.
    async fn insist(&mut self, prompt: u64) -> Result<()> {
        for _ in 0..5 {
            let outcome = tokio::time::timeout(PATIENCE, self.round(prompt)).await;
            let Err(error) = outcome.unwrap_or_else(|late| Err(late.into())) else { return Ok(()) };
            println!("lost the server: {error}");
            self.server.take().map(|server| self.endpoint.abort_peer(server));
        }
        Err("the server does not come back".into())
    }

    async fn round(&mut self, prompt: u64) -> Result<()> {
        let (endpoint, (host, port), call) = (&self.endpoint, &self.place, Call { prompt });
        let server = match self.server {
            Some(server) => server,
            None => *self.server.insert(endpoint.lookup_async(host, *port).await?),
        };
        let granted = async |verb| -> Result<RemoteKey> {
            let (_, answer) = endpoint.recv_vec_async(Filter::new(verb).source(server)).await?;
            RemoteKey::from_bytes(&answer).map_err(|_| "it has no block".into())
        };
        drop(endpoint.isend(server, RESERVE, Typed(vec![Call { prompt }])));
        let block = granted(RESERVE).await?;

        // The commit is the put's notice, so it reaches the server only if every page has.
        println!("storing prompt {prompt}");
        let (seed, slots) = (fastrand::f32(), [3, 7, 0, 4, 1, 6, 2, 5]);
        let tensor: Vec<f32> = (0..16 * FLOATS).map(|index| seed + index as f32).collect();
        let target = block.at(0).pages(PAGE, &slots).notify(COMMIT).payload(call.as_bytes());
        let (put, tensor) =
            endpoint.iput(server, target, Paged::new(Typed(tensor), PAGE, PAGES)).await;
        put?;

        let (block, room) = (granted(COMMIT).await?, Typed(vec![0f32; PAGES.len() * FLOATS]));
        let (got, Typed(fetched)) =
            endpoint.iget(server, block.at(0).pages(PAGE, &slots), room).await;
        let (_, Typed(tensor)) = (got?, tensor.into_inner());
        assert!(fetched.chunks(FLOATS).eq(PAGES.map(|page| &tensor[page * FLOATS..][..FLOATS])));
        println!("fetched prompt {prompt} intact");
        Ok(())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let listen = |port| Endpoint::builder().port(port).open();
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [port] => serve(&listen(port.parse()?)?).await,
        [host, port] => {
            let mut client = Client::new(host.clone(), port.parse()?)?;
            loop {
                client.insist(1).await?;
            }
        }
        _ => {
            let mut server = listen(0)?;
            let socket = server.address().sockets()[0];
            let mut client = Client::new(socket.ip().to_string(), socket.port())?;
            for prompt in 1..=2 {
                tokio::select! { ended = serve(&server) => ended?, done = client.insist(prompt) => done? }
                server.close_async().await?;
                server = listen(socket.port())?;
            }
            Ok(client.endpoint.close_async().await?)
        }
    }
}
