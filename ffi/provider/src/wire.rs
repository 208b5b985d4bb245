//! What one provider sends another, beside the program's messages.
//!
//! A control message is empty, and the low byte of its tag is its kind.

use verbline::{Envelope, RemoteKey};

/// The core's contexts, which keep the kinds of message apart.
pub const TAGGED: u32 = 0;
pub const UNTAGGED: u32 = 1;
pub const CONTROL: u32 = 2;
pub const GRANTS: u32 = 3;

const CONFIRMATION: u64 = 0;
const LOOKUP: u64 = 1;
const WRITTEN: u64 = 2;
const SEARCH: u64 = 3;

/// Sent behind a message, so that its end shows the message to have arrived.
pub fn confirmation() -> Envelope {
    Envelope::new(CONFIRMATION).context(CONTROL).synchronous()
}

/// Asks what a key stands for. The answer is a [`Grant`], with the key as its tag.
pub fn lookup(key: u64) -> Envelope {
    Envelope::new(LOOKUP).context(CONTROL).data(key)
}

/// Asks which region holds these bytes. The answer is a [`Grant`], with the address as its tag.
pub fn search(address: u64, len: usize) -> Envelope {
    Envelope::new((len as u64) << 8 | SEARCH).context(CONTROL).data(address)
}

/// Follows a write, with its length and its remote CQ data.
pub fn written(len: usize, data: u64) -> Envelope {
    Envelope::new((len as u64) << 8 | WRITTEN).context(CONTROL).data(data)
}

/// A control message that its receiver must act on.
#[derive(Debug, PartialEq)]
pub enum Control {
    Lookup { key: u64 },
    Search { address: u64, len: usize },
    Written { len: usize },
}

impl Control {
    /// `None` for a confirmation, which need only be received, and for a later release's kinds.
    pub fn decode(tag: u64, data: Option<u64>) -> Option<Self> {
        match (tag & 0xff, data?) {
            (LOOKUP, key) => Some(Self::Lookup { key }),
            (SEARCH, address) => Some(Self::Search { address, len: (tag >> 8) as usize }),
            (WRITTEN, _) => Some(Self::Written { len: (tag >> 8) as usize }),
            _ => None,
        }
    }
}

/// What a key stands for. Its 64 bits are too few for a `RemoteKey`, so a peer asks for that.
#[derive(Debug, PartialEq)]
pub struct Grant {
    /// The number by which a peer names the region's first byte.
    pub base: u64,
    pub access: u64,
    pub key: RemoteKey,
}

impl Grant {
    /// More than any encoded one needs.
    pub const ROOM: usize = 2048;

    pub fn covers(&self, address: u64, len: usize) -> bool {
        let room = address
            .checked_sub(self.base)
            .and_then(|offset| (self.key.len() as u64).checked_sub(offset));
        room.is_some_and(|room| len as u64 <= room)
    }

    pub fn encode(&self, into: &mut Vec<u8>) {
        into.extend([self.base, self.access].map(u64::to_le_bytes).as_flattened());
        into.extend(self.key.to_bytes());
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (base, bytes) = bytes.split_first_chunk()?;
        let (access, bytes) = bytes.split_first_chunk()?;
        let key = RemoteKey::from_bytes(bytes).ok()?;
        Some(Self { base: u64::from_le_bytes(*base), access: u64::from_le_bytes(*access), key })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;
    use verbline::{Endpoint, Filter, Permission, Transport};

    use super::*;

    fn endpoint() -> Endpoint {
        Endpoint::builder().transport(Transport::Shm).open().unwrap()
    }

    fn seeded() -> ProptestConfig {
        ProptestConfig {
            cases: 4096,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        }
    }

    fn real_key() -> RemoteKey {
        endpoint().expose(4096, Permission::ReadWrite).unwrap().key()
    }

    fn encoded(grant: &Grant) -> Vec<u8> {
        let mut bytes = Vec::new();
        grant.encode(&mut bytes);
        bytes
    }

    #[test]
    fn a_grant_reads_back_whole_and_never_in_part() {
        let key = real_key();
        proptest!(seeded(), |(base: u64, access: u64, cut: Index)| {
            let grant = Grant { base, access, key: key.clone() };
            let bytes = encoded(&grant);
            prop_assert_eq!(Grant::decode(&bytes), Some(grant));
            prop_assert_eq!(Grant::decode(&bytes[..cut.index(bytes.len())]), None);
        });
    }

    #[test]
    fn a_damaged_grant_is_refused_or_is_exactly_what_its_bytes_say() {
        let good = encoded(&Grant { base: 1 << 40, access: 3 << 12, key: real_key() });
        let damage = vec((any::<Index>(), prop_oneof![0..4_u8, any::<u8>()]), 0..4);
        let tail = vec(prop_oneof![4 => Just(0), 1 => any::<u8>()], 0..16);
        proptest!(seeded(), |(damage in damage, tail in tail)| {
            let mut bytes = [good.clone(), tail].concat();
            for (place, byte) in damage {
                *place.get_mut(&mut bytes) = byte;
            }
            if let Some(grant) = Grant::decode(&bytes) {
                let again = encoded(&grant);
                let padding = bytes.strip_prefix(&again[..]);
                prop_assert!(padding.is_some_and(|rest| rest.iter().all(|&byte| byte == 0)));
            }
        });
    }

    #[test]
    fn a_key_for_the_most_adapters_fits_an_answer() {
        let mut bytes = encoded(&Grant { base: 0, access: 0, key: real_key() });
        // The key's third byte counts its adapters, each of which takes five more.
        bytes[16 + 2] = u8::MAX;
        bytes.resize(Grant::ROOM, 0);
        assert!(Grant::decode(&bytes).is_some());
    }

    #[test]
    fn each_control_message_arrives_as_what_was_sent() {
        let endpoint = endpoint();
        let carried = |envelope: Envelope| {
            let receive = endpoint.irecv(Filter::any().context(CONTROL), Vec::<u8>::new());
            let _send = endpoint.isend(endpoint.this(), envelope, Vec::<u8>::new());
            assert!(receive.wait_timeout(Duration::from_secs(60)));
            let status = receive.wait().0.unwrap();
            (Control::decode(status.tag, status.data), status.data)
        };
        assert_eq!(carried(confirmation()), (None, None));
        proptest!(seeded(), |(key: u64, len in 0..1_usize << 56)| {
            prop_assert_eq!(carried(lookup(key)).0, Some(Control::Lookup { key }));
            prop_assert_eq!(carried(search(key, len)).0, Some(Control::Search { address: key, len }));
            prop_assert_eq!(carried(written(len, key)), (Some(Control::Written { len }), Some(key)));
        });
    }

    #[test]
    fn a_control_message_of_an_unknown_kind_or_with_no_word_is_ignored() {
        proptest!(seeded(), |(tag: u64, kind in 4..=0xff_u64, data: u64)| {
            prop_assert_eq!(Control::decode(tag << 8 | kind, Some(data)), None);
            prop_assert_eq!(Control::decode(tag, None), None);
        });
    }
}
