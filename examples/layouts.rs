//! Typed, strided, vectored, pooled and reused buffers.

use verbline::{Endpoint, Stride, Strided, Typed};
use zerocopy::IntoBytes;

const MIB: usize = 1 << 20;

fn main() -> verbline::Result<()> {
    let sender = Endpoint::open()?;
    // One thread plays both parts here, so the receiver needs its own to answer blocking sends.
    let receiver = Endpoint::builder().progress_thread(true).open()?;
    let peer = sender.add_peer(&receiver.address())?;

    // A request owns a tensor as it is, and a blocking call borrows its bytes.
    let (weights, mut copy) = (vec![0.5f32; 100], [0f32; 100]);
    sender.send(peer, 0, weights.as_bytes())?;
    receiver.recv(0, copy.as_mut_bytes())?;
    let receive = receiver.irecv(0, Typed(vec![0f32; 100]));
    sender.isend(peer, 0, Typed(weights)).wait().0?;
    let (result, Typed(received)) = receive.wait();
    assert_eq!((result?.len, &received[..]), (400, &copy[..]));

    // Column 3 of one 100 × 10 matrix goes into column 0 of another.
    let matrix: Vec<u8> = (0..1000).map(|index| (index % 10) as u8).collect();
    let column = Stride::new(1, 10, 100);
    let receive = receiver.irecv(0, Strided::new(vec![0; 1000], column));
    sender.send_strided(peer, 0, &matrix, column.offset(3))?;
    let (result, received) = receive.wait();
    assert_eq!(result?.len, 100);
    assert!(received.into_inner().chunks(10).all(|row| row[..2] == [3, 0]));

    // A header and a body arrive as one piece, in a pre-registered buffer.
    let pool = receiver.pool(1, 4 + MIB)?;
    let receive = receiver.irecv(1, pool.take().expect("the pool has one buffer"));
    sender.isend(peer, 1, vec![b"head".to_vec(), vec![7; MIB]]).wait().0?;
    let (result, buffer) = receive.wait();
    assert_eq!((result?.len, &buffer[..5]), (4 + MIB, &b"head\x07"[..]));
    drop(buffer);

    // An ordinary buffer is registered at its first large transfer, and cached from then on.
    let data = vec![9; MIB];
    for _ in 0..3 {
        let receive = receiver.irecv(2, pool.take().expect("the buffer has come back"));
        sender.send(peer, 2, &data)?;
        receive.wait().0?;
        let counters = sender.counters();
        println!("{} registrations, {} saved", counters.registrations, counters.cache_hits);
    }
    Ok(())
}
