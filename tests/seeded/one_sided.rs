//! Random puts, gets, atomics and active messages among tagged ones, checked against a model.
//!
//! Each region has a word that everybody adds to, and then a lane for each peer. Only that peer
//! touches its lane, so it knows what every get must find.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use verbline::testing;
use verbline::{Atomic, Endpoint, Envelope, Filter, Peer, Permission, Region, Request};

use crate::cluster::Cluster;
use crate::pattern::{assert_same, pattern};
use crate::traffic::{Message, Pieces, random_len, random_pieces, settle};

const LANE: usize = 200_000;
const NOTICES: u32 = 9;

/// The sender, the number in the header, and the payload.
type Calls = Arc<Mutex<Vec<(Peer, u64, Vec<u8>)>>>;

struct Lane {
    bytes: Vec<u8>,
    /// Gets since the last flush, which a later put may overtake.
    gets: bool,
    /// The number and length of each active message, in sending order.
    active: Vec<(u64, usize)>,
}

struct Model {
    regions: Vec<Region>,
    /// By initiator and target.
    lanes: Vec<Vec<Lane>>,
    /// Each with the bytes that it must hand back.
    transfers: Vec<(Request<Pieces>, Vec<u8>)>,
    adds: Vec<(usize, Request<()>)>,
    /// The host that started each of those adds that went to another.
    remote_adders: Vec<usize>,
}

impl Model {
    fn flush(&mut self, cluster: &mut Cluster, from: usize, to: usize) {
        let flush = cluster.at(from).iflush(cluster.peers[from][to]);
        cluster.drive(&flush, &("a flush", from, to));
        flush.wait().0.unwrap();
        let mut found = vec![0; LANE];
        self.regions[to].read(8 + from * LANE, &mut found).unwrap();
        assert_same(&found, &self.lanes[from][to].bytes);
        self.lanes[from][to].gets = false;
    }

    fn act(&mut self, cluster: &mut Cluster, id: u64) {
        let (size, random) = (cluster.size(), &mut cluster.random);
        let (from, to, kind) = (random.usize(..size), random.usize(..size), random.u8(..20));
        let (len, key) = (random_len(random), self.regions[to].key());
        let (start, peer) = (random.usize(..=LANE - len), cluster.peers[from][to]);
        let (target, bytes) = (key.at(8 + from * LANE + start), pattern(id, len));
        match kind {
            0..7 => {
                if self.lanes[from][to].gets {
                    self.flush(cluster, from, to);
                }
                self.lanes[from][to].bytes[start..][..len].copy_from_slice(&bytes);
                let pieces = random_pieces(&mut cluster.random, bytes.clone());
                let mut target = target;
                if kind == 0 {
                    target = target.notify(Envelope::new(id).context(NOTICES));
                    let filter = Filter::new(id).context(NOTICES);
                    self.transfers.push((cluster.at(to).irecv(filter, Pieces::new()), Vec::new()));
                }
                self.transfers.push((cluster.at(from).iput(peer, target, pieces), bytes));
            }
            7..11 => {
                let (lane, pieces) =
                    (&mut self.lanes[from][to], random_pieces(&mut cluster.random, bytes));
                lane.gets = true;
                let get = cluster.at(from).iget(peer, target, pieces);
                self.transfers.push((get, lane.bytes[start..][..len].to_vec()));
            }
            11..14 => {
                let add = cluster.at(from).iatomic(peer, key.at(0), Atomic::FetchAdd(1));
                self.adds.push((to, add));
                self.remote_adders.extend((from != to).then_some(from));
            }
            14..17 => {
                self.lanes[from][to].active.push((id, len));
                drop(cluster.at(from).isend_active(peer, 0, id.to_le_bytes().to_vec(), bytes));
            }
            17..19 => {
                let message = Message::random(&mut cluster.random, id, from, to);
                let message = Message { context: 0, tag: id, len, ..message };
                self.transfers.push((message.send(cluster), bytes.clone()));
                self.transfers.push((message.receive(cluster, len), bytes));
            }
            _ => self.flush(cluster, from, to),
        }
    }
}

pub fn mixed(mut cluster: Cluster, count: u64) {
    let size = cluster.size();
    let expose = |at| cluster.at(at).expose(8 + size * LANE, Permission::ReadWrite).unwrap();
    let lane = |_| Lane { bytes: vec![0; LANE], gets: false, active: Vec::new() };
    let mut model = Model {
        regions: (0..size).map(expose).collect(),
        lanes: (0..size).map(|_| (0..size).map(lane).collect()).collect(),
        transfers: Vec::new(),
        adds: Vec::new(),
        remote_adders: Vec::new(),
    };
    let calls: Vec<_> = (0..size).map(|at| record_calls(cluster.at(at))).collect();
    for id in 0..count {
        model.act(&mut cluster, id);
        cluster.dawdle();
    }
    (0..size * size).for_each(|pair| model.flush(&mut cluster, pair / size, pair % size));
    for (request, expected) in model.transfers {
        cluster.drive(&request, &"a transfer");
        let (result, pieces) = request.wait();
        assert_eq!(result.map(|status| status.len), Ok(expected.len()));
        assert_same(&pieces.concat(), &expected);
    }
    let mut found = vec![Vec::new(); size];
    for (to, add) in model.adds {
        found[to].push(add.wait().0.unwrap().data.unwrap());
    }
    for (to, mut found) in found.into_iter().enumerate() {
        // Any further atomics were on its own region, for itself or for a peer whose adapter has none.
        let (now, sent) =
            (cluster.at(to).counters(), model.remote_adders.iter().filter(|&&from| from == to));
        if now.rdma_atomics + now.emulated_atomics > sent.count() as u64 {
            cluster.looped.push(to);
        }
        found.sort_unstable();
        assert!(found.iter().copied().eq(0..found.len() as u64), "{to} gave out {found:?}");
        check_calls(&mut cluster, to, &calls[to], &model.lanes);
    }
    drop(model.regions);
    settle(cluster);
}

/// Accesses while one endpoint meets a fault. Every put writes what its region holds already, so
/// whatever a get reports as fetched is known.
pub fn survive_a_fault(mut cluster: Cluster) {
    const VICTIM: usize = 0;
    let (size, content, when) = (cluster.size(), pattern(0, LANE), cluster.random.u64(..60));
    let expose = |at| cluster.at(at).expose(8 + LANE, Permission::ReadWrite).unwrap();
    let regions: Vec<_> = (0..size).map(expose).collect();
    regions.iter().for_each(|region| region.write(8, &content).unwrap());
    let _calls: Vec<_> = (0..size).map(|at| record_calls(cluster.at(at))).collect();
    let (mut transfers, mut others) = (Vec::new(), Vec::new());
    for id in 0..100 {
        let (victim, host) = (&mut cluster.endpoints[VICTIM], cluster.hosts[VICTIM]);
        match (id == when).then(|| cluster.random.u8(..10)) {
            None => {}
            Some(0) => cluster.sim.kill(victim.take().unwrap()),
            Some(1) => testing::crash(victim.take().unwrap()),
            Some(2) => drop(victim.take()),
            Some(3) => cluster.sim.partition(host, cluster.hosts[1]),
            Some(4) => cluster.sim.limit_locked_memory(host, cluster.sim.resources(host).pinned),
            Some(5) => drop(cluster.at(VICTIM).remove_peer(cluster.peers[VICTIM][1])),
            Some(6) => regions[VICTIM].revoke(),
            Some(_) => cluster.sim.fail_call(host, cluster.random.u64(..30)),
        }
        let random = &mut cluster.random;
        let (from, to, len) = (random.usize(..size), random.usize(..size), random_len(random));
        let Some(at) = &cluster.endpoints[from] else { continue };
        let (peer, key) = (cluster.peers[from][to], regions[to].key());
        let safe = from != VICTIM && to != VICTIM;
        let mut pieces = |bytes: &[u8]| random_pieces(random, bytes.to_vec());
        let (source, target) = (pieces(&content[..len]), pieces(&vec![0; len]));
        match random.u8(..8) {
            0 | 1 => transfers.push((safe, at.iput(peer, key.at(8), source))),
            2 => {
                drop(at.iput(peer, key.at(8).notify(id), source));
                cluster.endpoints[to].iter().for_each(|at| {
                    at.irecv(id, Pieces::new()).count_on(&at.counter());
                });
            }
            3 | 4 => transfers.push((safe, at.iget(peer, key.at(8), target))),
            5 => others.push((safe, at.iatomic(peer, key.at(0), Atomic::FetchAdd(1)))),
            6 => others.push((safe, at.iflush(peer))),
            _ => drop(at.isend_active(peer, 0, vec![0u8; 8], source)),
        }
        cluster.dawdle();
    }
    transfers.iter().filter(|each| each.0).for_each(|(_, r)| cluster.drive(r, &"a transfer"));
    others.iter().filter(|each| each.0).for_each(|(_, r)| cluster.drive(r, &"an atomic or flush"));
    cluster.sim.run_for(Duration::from_secs(40));
    cluster.close();
    for (safe, request) in transfers {
        assert!(request.is_done(), "a transfer outlives its endpoint");
        match request.wait() {
            (Ok(status), pieces) => assert_same(&pieces.concat(), &content[..status.len]),
            (Err(error), _) => assert!(!safe, "{error}"),
        }
    }
    for (safe, request) in others {
        assert!(request.is_done(), "an atomic or a flush outlives its endpoint");
        let error = request.wait().0.err();
        assert!(!safe || error.is_none(), "{error:?}");
    }
}

fn record_calls(endpoint: &Endpoint) -> Calls {
    let calls = Calls::default();
    let record = calls.clone();
    endpoint.set_handler(0, move |message| {
        let id = u64::from_le_bytes(message.header().try_into().unwrap());
        record.lock().unwrap().push((message.source(), id, message.payload().to_vec()));
    });
    calls
}

fn check_calls(cluster: &mut Cluster, to: usize, calls: &Calls, lanes: &[Vec<Lane>]) {
    let total: usize = lanes.iter().map(|lanes| lanes[to].active.len()).sum();
    while calls.lock().unwrap().len() < total {
        let ran = cluster.at(to).run_handlers(Some(Duration::from_secs(100)));
        assert!(ran > 0, "an active message never reaches {to}");
    }
    let calls = calls.lock().unwrap();
    for (lanes, &peer) in lanes.iter().zip(&cluster.peers[to]) {
        let calls = || calls.iter().filter(|call| call.0 == peer);
        let found: Vec<_> = calls().map(|(_, id, payload)| (*id, payload.len())).collect();
        assert_eq!(found, lanes[to].active);
        calls().for_each(|(_, id, payload)| assert_same(payload, &pattern(*id, payload.len())));
    }
}
