//! A region's memory, and the account of who may use which bytes of it. Its grants and parts share this.
//!
//! The account has a lock of its own, which is taken after the endpoint's.

use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use memmap2::{MmapMut, MmapRaw};
use slab::Slab;

use super::claims::{Claims, Use};
use super::shared::State;
use crate::device::{RegionFile, Rights};
use crate::error::{AccessError, DeviceError, Result};
use crate::key::RemoteKey;
use crate::sync::hold;

/// Between two looks at a peer that is finishing a write, which takes about as long.
const NAP: Duration = Duration::from_micros(100);

#[derive(Default)]
pub(super) struct Store {
    /// The memory is in one of these two, unless the caller owns it.
    file: Option<RegionFile>,
    anonymous: Option<MmapRaw>,
    account: Mutex<Account>,
}

#[derive(Default)]
struct Account {
    claims: Claims,
    /// The keys that are valid, by their gates, and the bytes of each.
    keys: Slab<(RemoteKey, Range<usize>)>,
    /// The numbers and the bytes of revoked keys with which a local peer was still writing.
    lingering: Vec<(u64, Range<usize>)>,
}

impl Store {
    /// Maps `len` zeros, in a file if it is `for_local_peers` and one can be had.
    pub fn allocate(len: usize, for_local_peers: bool) -> Result<Self> {
        // Only this kind is refused at once if it is more than the host has.
        let anonymous =
            MmapMut::map_anon(len).map_err(|error| DeviceError::io("map a region", &error))?;
        let file = for_local_peers.then(|| RegionFile::create(len)).flatten();
        Ok(Self { anonymous: file.is_none().then(|| anonymous.into()), file, ..Self::default() })
    }

    /// The first byte, unless the caller owns the memory.
    pub fn start(&self) -> Option<*mut u8> {
        self.file
            .as_ref()
            .map(RegionFile::start)
            .or(self.anonymous.as_ref().map(MmapRaw::as_mut_ptr))
    }

    fn check(
        &self,
        account: &mut Account,
        range: &Range<usize>,
        wanted: Option<Use>,
    ) -> Result<()> {
        account.lingering.retain(|&(number, _)| self.is_written(number));
        if account.lingering.iter().any(|(_, its)| its.start < range.end && range.start < its.end) {
            return Err(AccessError::StillWritten.into());
        }
        match wanted.is_none_or(|wanted| account.claims.allow(range, wanted)) {
            true => Ok(()),
            false => Err(AccessError::InUse.into()),
        }
    }

    fn is_written(&self, number: u64) -> bool {
        self.file.as_ref().is_some_and(|file| file.is_written(number))
    }

    pub fn borrow(&self, range: &Range<usize>, wanted: Use) -> Result<()> {
        let mut account = hold(&self.account);
        self.check(&mut account, range, Some(wanted))?;
        account.claims.add(range, wanted);
        Ok(())
    }

    pub fn give_back(&self, range: &Range<usize>) {
        hold(&self.account).claims.remove(range);
    }

    /// Runs `write` while nobody can borrow these bytes.
    pub fn write(&self, range: &Range<usize>, write: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut account = hold(&self.account);
        self.check(&mut account, range, Some(Use::Written))?;
        write()
    }

    /// Has `expose` make a key for these bytes, and returns that and its gate. If it `writes`, they
    /// cannot be borrowed until [`Store::close`]. Local peers leave its atomics alone if it is `by_adapter`.
    pub fn open(
        &self,
        range: Range<usize>,
        (writes, by_adapter): (bool, bool),
        expose: impl FnOnce() -> Result<RemoteKey>,
    ) -> Result<(RemoteKey, usize)> {
        let mut account = hold(&self.account);
        self.check(&mut account, &range, writes.then_some(Use::Written))?;
        let (mut key, gate) = (expose()?, account.keys.vacant_key());
        assert_eq!(key.writable, writes);
        let rights = match writes {
            false => Rights::Read,
            true if by_adapter || key.adapter_atomics => Rights::Write,
            true => Rights::All,
        };
        if writes {
            account.claims.add(&range, Use::Written);
        }
        key.door = self.file.as_ref().and_then(|file| file.open(gate, &key, &range, rights));
        account.keys.insert((key.clone(), range));
        Ok((key, gate))
    }

    /// Revokes the key with this gate and number, or else all of them.
    pub fn close(&self, state: &mut State, which: Option<(usize, u64)>) {
        let Account { claims, keys, lingering } = &mut *hold(&self.account);
        let gates: Vec<_> = match which {
            Some((gate, number)) => keys
                .get(gate)
                .filter(|it| it.0.region == number)
                .map(|_| gate)
                .into_iter()
                .collect(),
            None => keys.iter().map(|(gate, _)| gate).collect(),
        };
        for gate in gates {
            let (key, range) = keys.remove(gate);
            self.file.iter().for_each(|file| file.close(gate));
            // Closing the endpoint has revoked everything.
            if !state.stopped {
                state.core.revoke_region(&key);
            }
            if key.writable {
                claims.remove(&range);
                lingering.extend(self.is_written(key.region).then_some((key.region, range)));
            }
        }
    }

    /// Waits until no local peer writes with the revoked key of this `number`, or with any.
    pub fn await_writers(&self, number: Option<u64>) {
        loop {
            let mut account = hold(&self.account);
            account.lingering.retain(|&(its, _)| self.is_written(its));
            if !account.lingering.iter().any(|&(its, _)| number.is_none_or(|it| it == its)) {
                return;
            }
            drop(account);
            std::thread::sleep(NAP);
        }
    }
}
