//! Tags, wildcards, probes, synchronous sends and cancelling.

use std::time::Duration;

use verbline::{Endpoint, Envelope, Error, Filter};

fn main() -> verbline::Result<()> {
    let (sender, receiver) = (Endpoint::open()?, Endpoint::open()?);
    let peer = sender.add_peer(&receiver.address())?;

    // A wildcard takes messages in the order of sending. The data word takes no part in matching.
    sender.send(peer, Envelope::new(0x101).data(42), b"first")?;
    sender.send(peer, 0x102, b"second")?;
    let mut buffer = [0; 16];
    let status = receiver.recv(Filter::new(0x100).ignore(0xff), &mut buffer)?;
    assert_eq!((status.tag, status.data, &buffer[..status.len]), (0x101, Some(42), &b"first"[..]));

    // A probe leaves the message where it is. A claim takes it, so no other thread can.
    let probed = receiver.probe(Filter::any(), None)?.expect("the wait has no timeout");
    let claim = receiver.claim(probed.tag, Some(Duration::ZERO))?.expect("it is still there");
    assert_eq!(claim.recv_vec()?.1, b"second");

    // A synchronous send ends only once it is matched.
    let send = sender.isend(peer, Envelope::new(7).synchronous(), b"third".to_vec());
    assert!(!send.wait_timeout(Duration::from_millis(10)));

    // A short receive gets the first bytes and the true length.
    let Err(Error::Truncated { status, .. }) = receiver.recv(7, &mut buffer[..2]) else {
        panic!("five bytes do not fit in two");
    };
    assert_eq!((status.len, &buffer[..2]), (5, &b"th"[..]));
    send.wait().0?;

    let receive = receiver.irecv(8, vec![0; 16]);
    assert!(receive.cancel());
    assert_eq!(receive.wait().0, Err(Error::Cancelled));
    Ok(())
}
