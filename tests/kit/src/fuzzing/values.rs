//! Addresses and region keys, which programs pass to each other.

use verbline::testing::internals::{key_to, no_key, start_of, unscoped};
use verbline::{Address, RemoteKey};

use super::{Harness, check_refusal, texts};

const ADDRESSES: &[&str] = &[
    "ab/3@192.0.2.1:18515",
    " ffffffffffffffff/4294967295@[2001:db8::1]:1,192.0.2.7:65535,shm:5eed:40000\n",
    "1/0@[::1]:1,[::2]:2,[::3]:3,[::4]:4,192.0.2.5:5,192.0.2.6:6,192.0.2.7:7,192.0.2.8:8",
];

pub(super) const ADDRESS_BYTES: Harness = Harness {
    name: "address-bytes",
    run: |bytes| {
        Address::from_bytes(bytes).map_or_else(check_refusal, |address| {
            check_encoding(bytes, &address.to_bytes());
            check_address(&address)
        })
    },
    samples: || {
        let encode = |text: &&str| text.parse::<Address>().expect("a sample").to_bytes();
        ADDRESSES.iter().map(encode).collect()
    },
};

pub(super) const ADDRESS_TEXT: Harness = Harness {
    name: "address-text",
    run: |bytes| {
        let address = String::from_utf8_lossy(bytes).parse();
        address.map_or_else(check_refusal, |address| check_address(&address))
    },
    samples: || texts(ADDRESSES),
};

pub(super) const REGION_KEY: Harness = Harness {
    name: "region-key",
    run: |bytes| {
        RemoteKey::from_bytes(bytes).map_or_else(check_refusal, |key| {
            check_encoding(bytes, &key.to_bytes());
            assert!(start_of(&key).checked_add(key.len() as u64).is_some(), "a region that wraps");
            true
        })
    },
    samples: || {
        let key = key_to(1 << 40, 4096, &[(0, 7), (1, 9)]);
        vec![key.to_bytes(), [no_key().to_bytes(), vec![0; 9]].concat()]
    },
};

/// No byte of the input may be passed over, unless it is padding.
fn check_encoding(input: &[u8], again: &[u8]) {
    let padding = input.strip_prefix(again).expect("it encodes as it came");
    assert!(padding.iter().all(|&byte| byte == 0), "bytes were passed over");
}

/// An address is passed on as bytes or as text, and must arrive the same.
fn check_address(address: &Address) -> bool {
    assert_eq!(address.to_string().parse().as_ref(), Ok(address));
    // Bytes carry no IPv6 scope.
    let address = &unscoped(address);
    assert_eq!(Address::from_bytes(&address.to_bytes()).as_ref(), Ok(address));
    let short = address.to_bytes_within(43);
    let first = Address::from_bytes(&short).map(|short| short.sockets()[0]);
    assert!(short.len() <= 43 && first == Ok(address.sockets()[0]));
    true
}
