//! Address vectors. Maps and tables are one thing: an `fi_addr_t` is an index.
//!
//! Any thread may change one at any time, so endpoints keep their own copies of what they use.

use std::collections::BTreeSet;
use std::ffi::{c_char, c_int, c_void};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use verbline::{Address, Name};

use super::domain::{Domain, lock};
use super::{Class, Object, base_ops, header, table};
use crate::boundary::{
    Result, copy_out, copy_text, given, given_mut, list, nosys, only_flags, outcome,
};
use crate::places::{self, RawName, encode};
use crate::sys::*;

/// Programs print this, so it has the name and the sockets and leaves out the secret.
fn public_text(address: &Address) -> String {
    let sockets: Vec<_> = address.sockets().iter().map(ToString::to_string).collect();
    format!("verbline://{}@{}", address.name(), sockets.join(","))
}

pub struct Av {
    table: Mutex<Table>,
    removals: AtomicU64,
    pub domain: Arc<Object<Domain>>,
}

#[derive(Default)]
struct Table {
    entries: Vec<Option<Entry>>,
    free: BTreeSet<usize>,
    names: FxHashMap<Key, usize>,
    insertions: u64,
}

/// Who an entry stands for, or else where.
#[derive(PartialEq, Eq, Hash)]
pub enum Key {
    Name(Name),
    Place(SocketAddr),
}

fn key(address: &Address) -> Key {
    places::place_of(address).map_or(Key::Name(address.name()), Key::Place)
}

struct Entry {
    address: Address,
    /// Tells it from earlier entries at its index.
    serial: u64,
    /// How often it has been inserted and not removed.
    uses: usize,
}

impl Class for Av {
    type Face = fid_av;
    const CLASS: u32 = FI_CLASS_AV;
}

impl Table {
    fn insert(&mut self, address: Address) -> fi_addr_t {
        let index = *self.names.entry(key(&address)).or_insert_with(|| {
            self.free.pop_first().unwrap_or_else(|| {
                self.entries.push(None);
                self.entries.len() - 1
            })
        });
        self.insertions += 1;
        self.entries[index]
            .get_or_insert(Entry { address, serial: self.insertions, uses: 0 })
            .uses += 1;
        index as fi_addr_t
    }

    fn remove(&mut self, index: usize) -> Result {
        let entry = self.entries.get_mut(index).and_then(Option::as_mut).ok_or(FI_EINVAL)?;
        entry.uses -= 1;
        if entry.uses == 0 {
            self.names.remove(&key(&entry.address));
            self.entries[index] = None;
            self.free.insert(index);
        }
        Ok(())
    }

    fn get(&self, index: fi_addr_t) -> Option<&Entry> {
        self.entries.get(index as usize)?.as_ref()
    }
}

impl Av {
    /// Changes whenever a copy of an entry may have gone stale. A program that removes an address
    /// on one thread and reuses its index on another has ordered the two itself.
    #[inline(always)]
    pub fn removals(&self) -> u64 {
        self.removals.load(Ordering::Relaxed)
    }

    /// The address at `index`, and its serial number.
    pub fn get(&self, index: fi_addr_t) -> Option<(Address, u64)> {
        lock(&self.table).get(index).map(|entry| (entry.address.clone(), entry.serial))
    }

    pub fn serial(&self, index: fi_addr_t) -> Option<u64> {
        lock(&self.table).get(index).map(|entry| entry.serial)
    }

    pub fn find(&self, key: Key) -> Option<fi_addr_t> {
        lock(&self.table).names.get(&key).map(|&index| index as fi_addr_t)
    }
}

pub static BASE: fi_ops = base_ops::<Av>();

#[allow(clippy::needless_update)]
static OPS: fi_ops_av = fi_ops_av {
    size: size_of::<fi_ops_av>(),
    insert: Some(insert),
    insertsvc: Some(insert_place),
    insertsym: Some(nosys::of8),
    remove: Some(remove),
    lookup: Some(lookup),
    straddr: Some(describe),
    av_set: Some(nosys::of4),
    // SAFETY: later headers add function pointers, which libfabric checks for null.
    ..unsafe { std::mem::zeroed() }
};

entry_points! {
    pub fn open(domain: *mut fid_domain, attr: *mut fi_av_attr, out: *mut *mut fid_av, context: *mut c_void) -> c_int {
        let attr = given_mut(attr)?;
        if !attr.name.is_null() || attr.flags & !FI_SYMMETRIC != 0 {
            return Err(FI_ENOSYS);
        }
        if attr.type_ == FI_AV_UNSPEC {
            attr.type_ = FI_AV_TABLE;
        }
        let av = Av { table: Mutex::default(), removals: AtomicU64::new(0), domain: Object::share(domain) };
        Object::publish(out, || Ok((fid_av { fid: header::<Av>(&BASE, context), ops: table(&OPS) }, av)))
    }

    fn insert(av: *mut fid_av, names: *const c_void, count: usize, out: *mut fi_addr_t, flags: u64, context: *mut c_void) -> c_int {
        only_flags(flags, FI_MORE | FI_SYNC_ERR)?;
        let errors = if flags & FI_SYNC_ERR == 0 { std::ptr::null_mut() } else { context.cast::<c_int>() };
        let (mut table, mut inserted) = (lock(&Object::<Av>::at(av).table), 0);
        for (place, name) in list(names.cast::<RawName>(), count)?.iter().enumerate() {
            let index = Address::from_bytes(name).map(|address| table.insert(address)).map_err(crate::failure::refuse);
            inserted += usize::from(index.is_ok());
            if !out.is_null() {
                out.add(place).write(index.unwrap_or(FI_ADDR_NOTAVAIL));
            }
            if !errors.is_null() {
                errors.add(place).write(index.err().unwrap_or(0));
            }
        }
        Ok(inserted)
    }

    fn insert_place(av: *mut fid_av, host: *const c_char, port: *const c_char, out: *mut fi_addr_t, flags: u64, context: *mut c_void) -> c_int {
        let name = encode(&places::address_of(places::resolve(host, port, 0)?));
        outcome(insert(av, name.as_ptr().cast(), 1, out, flags, context))
    }

    fn remove(av: *mut fid_av, indexes: *mut fi_addr_t, count: usize, flags: u64) -> c_int {
        only_flags(flags, 0)?;
        let av = Object::<Av>::at(av);
        let mut table = lock(&av.table);
        av.removals.fetch_add(1, Ordering::Relaxed);
        list(indexes, count)?.iter().try_for_each(|&index| table.remove(index as usize))
    }

    fn lookup(av: *mut fid_av, index: fi_addr_t, name: *mut c_void, len: *mut usize) -> c_int {
        let (address, _) = Object::<Av>::at(av).get(index).ok_or(FI_EINVAL)?;
        copy_out(&encode(&address), name.cast(), len).map(drop)
    }

    fn describe(_av: *mut fid_av, name: *const c_void, buffer: *mut c_char, len: *mut usize) -> *const c_char {
        let text = Address::from_bytes(given(name.cast::<RawName>())?)
            .map_or("(not a Verbline address)".into(), |address| public_text(&address));
        copy_text(text.as_bytes(), buffer.cast(), std::mem::replace(given_mut(len)?, text.len() + 1));
        Ok(buffer.cast_const())
    }
}
