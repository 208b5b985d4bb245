//! The process's one endpoint, and its peers.

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::io::Write;
use std::sync::Mutex;

use verbline::{Address, Builder, Endpoint, Name, Peer, Result, Transport, WaitSet};

use crate::outcome::{self, Register, hold};

pub struct Open {
    pub endpoint: Endpoint,
    /// A longer message in one piece is read by a receiver on this host.
    pub local_eager_limit: usize,
    this: Peer,
    /// It only decides when an idle poll yields.
    waits: WaitSet,
    address: Vec<u8>,
}

struct Slot(UnsafeCell<Option<Open>>);

// SAFETY: Open MPI opens and closes the PML while no other thread is in it.
unsafe impl Sync for Slot {}

static OPEN: Slot = Slot(UnsafeCell::new(None));

/// Each is added once, since adding it again would forget that it has failed.
static PEERS: Mutex<BTreeMap<Name, Peer>> = Mutex::new(BTreeMap::new());

/// # Safety
/// The endpoint is open, and stays so while the result is used.
#[inline(always)]
pub unsafe fn get() -> &'static Open {
    // SAFETY: the caller's promise.
    unsafe { (*OPEN.0.get()).as_ref().unwrap_unchecked() }
}

impl Open {
    #[inline(always)]
    pub fn peer(&self, bits: u64) -> Peer {
        self.this.with_bits(bits)
    }
}

fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

/// A setting's `FI_` spelling counts too, so that the PML and the provider have the same settings.
fn provider_variable(name: &str) -> Option<String> {
    variable(&format!("FI_{name}"))
}

/// As under the provider, only the MPI hands out the address, and the launcher ends a job whose
/// rank dies.
fn open(name: Name) -> Result<Endpoint> {
    let mut builder = Endpoint::builder().name(name).private(true).supervised(true);
    for (name, _) in Builder::variables() {
        if let Some(value) = provider_variable(&name) {
            builder = builder.set(&name.trim_start_matches("VERBLINE_").to_lowercase(), &value)?;
        }
    }
    builder.open()
}

/// Above 16 KiB, a read and its round trip beat the three copies of an eager message. The library
/// cannot go by that, since its programs may count on a blocking send's return. An MPI's may not.
fn local_eager_limit() -> usize {
    let is_set = |name| variable(name).or_else(|| provider_variable(name)).is_some();
    match ["VERBLINE_EAGER_LIMIT", "VERBLINE_PROTOCOL"].into_iter().any(is_set) {
        true => usize::MAX,
        false => 16 << 10,
    }
}

/// Returns the address, or says why there is none and returns null.
#[unsafe(no_mangle)]
unsafe extern "C" fn vl_open(
    job: u32,
    rank: u32,
    register: Register,
    len: &mut usize,
) -> *const u8 {
    let name = Name::new(job.into(), rank);
    let Ok(endpoint) = open(name).inspect_err(|error| log::warn!("{error}")) else {
        return std::ptr::null();
    };
    outcome::start(register);
    let (this, address) = (endpoint.this(), endpoint.address().to_bytes());
    hold(&PEERS).insert(name, this);
    // SAFETY: no other thread is in the PML.
    let open = unsafe { &mut *OPEN.0.get() }.insert(Open {
        endpoint,
        local_eager_limit: local_eager_limit(),
        this,
        waits: WaitSet::default(),
        address,
    });
    *len = open.address.len();
    open.address.as_ptr()
}

/// Delivers what has been sent, and says goodbye to every peer.
#[unsafe(no_mangle)]
unsafe extern "C" fn vl_close() {
    hold(&PEERS).clear();
    // SAFETY: no other thread is in the PML.
    let Some(Open { endpoint, .. }) = unsafe { &mut *OPEN.0.get() }.take() else { return };
    // The provider has an endpoint too, for one-sided calls, and its counters look the same.
    if endpoint.settings().iter().any(|(name, value)| *name == "stats" && value == "1") {
        let (rank, counters) = (endpoint.address().name().rank(), endpoint.counters());
        let (sent, received) = (counters.messages_sent, counters.messages_received);
        let line =
            format!("verbline pml: rank {rank} sent {sent} messages and received {received}\n");
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
    if let Err(error) = endpoint.close() {
        log::warn!("closing: {error}");
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vl_has_shared_memory() -> bool {
    // SAFETY: the glue calls an open endpoint.
    unsafe { get() }.endpoint.transports().contains(&Transport::Shm)
}

/// For a poll that found nothing. A software device needs the processor, as do other ranks.
#[unsafe(no_mangle)]
unsafe extern "C" fn vl_pace(was_busy: bool) {
    // SAFETY: the glue calls an open endpoint.
    unsafe { get() }.waits.pace(was_busy);
}

/// The handle of a peer that has been added, or 0.
#[unsafe(no_mangle)]
extern "C" fn vl_find_peer(job: u32, rank: u32) -> u64 {
    hold(&PEERS).get(&Name::new(job.into(), rank)).map_or(0, |peer| peer.to_bits())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vl_add_peer(address: *const u8, len: usize) -> c_int {
    // SAFETY: the glue calls an open endpoint, with bytes that it can read.
    let (open, bytes) = unsafe { (get(), std::slice::from_raw_parts(address, len)) };
    let added = Address::from_bytes(bytes).and_then(|address| {
        let mut peers = hold(&PEERS);
        if let std::collections::btree_map::Entry::Vacant(entry) = peers.entry(address.name()) {
            entry.insert(open.endpoint.add_peer(&address)?);
        }
        Ok(())
    });
    added.map_or_else(|error| outcome::code(&error), |()| 0)
}
