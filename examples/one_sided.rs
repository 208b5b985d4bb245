//! Puts, gets and atomics on a region whose owner takes no part.

use verbline::{AccessError, Atomic, Endpoint, Error, Permission, RemoteKey};

fn main() -> verbline::Result<()> {
    let (owner, user) = (Endpoint::open()?, Endpoint::open()?);
    let region = owner.expose(4096, Permission::ReadWrite)?;
    owner.send(owner.add_peer(&user.address())?, 0, &region.key().to_bytes())?;
    let (status, bytes) = user.recv_vec(0)?;
    let (peer, key) = (status.source, RemoteKey::from_bytes(&bytes)?);

    // The notification arrives only once the data is in place.
    user.put(peer, key.at(8).notify(1), b"hello")?;
    owner.recv(1, &mut [])?;
    let mut text = [0; 5];
    region.read(8, &mut text)?;
    assert_eq!(&text, b"hello");

    // A counter stands in for many requests.
    let counter = user.counter();
    for index in 0..5 {
        user.iput(peer, key.at(8 + index), vec![b'a' + index as u8]).count_on(&counter);
    }
    counter.wait(5, None)?;
    user.flush(peer)?;
    user.get(peer, key.at(8), &mut text)?;
    assert_eq!(&text, b"abcde");

    assert_eq!(user.atomic(peer, key.at(0), Atomic::FetchAdd(5))?, 0);
    assert_eq!(user.atomic(peer, key.at(0), Atomic::CompareSwap { expected: 5, new: 9 })?, 5);
    assert_eq!(owner.atomic(owner.this(), key.at(0), Atomic::FetchAdd(0))?, 9);

    // A bad access costs nothing but itself.
    let refused = user.put(peer, key.at(4095), b"too long");
    assert!(matches!(refused, Err(Error::Access(AccessError::OutOfRange { .. }))));

    region.revoke();
    assert!(user.get(peer, key.at(8), &mut text).is_err());
    Ok(())
}
