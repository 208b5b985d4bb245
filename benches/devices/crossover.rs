//! The block size from which a strided message is faster read in place than packed, which is what
//! `in_place_size` should be. It is measured on verbs.

use std::time::Instant;

use verbline::{Endpoint, Stride, Strided, Transport};

const MESSAGE: usize = 1 << 20;
const BLOCKS: [usize; 7] = [2 << 10, 4 << 10, 8 << 10, 16 << 10, 32 << 10, 64 << 10, 256 << 10];
/// Values of `in_place_size` that pack every block, and none.
const WAYS: [usize; 2] = [MESSAGE, 1];
const ROUNDS: usize = 7;

type Buffer = Strided<Vec<u8>>;

/// Sends one message, and returns the buffers and its MiB/s.
fn transfer(
    [sender, receiver]: &[Endpoint; 2],
    [from, into]: [Buffer; 2],
) -> verbline::Result<([Buffer; 2], f64)> {
    let peer = sender.add_peer(&receiver.address())?;
    let start = Instant::now();
    let (receive, send) = (receiver.irecv(0, into), sender.isend(peer, 0, from));
    while !(send.test() & receive.test()) {
        std::thread::yield_now();
    }
    let rate = (MESSAGE >> 20) as f64 / start.elapsed().as_secs_f64();
    let ((sent, from), (received, into)) = (send.wait(), receive.wait());
    sent.and(received).map(|_| ([from, into], rate))
}

fn main() -> verbline::Result<()> {
    let open =
        |size: usize| Endpoint::builder().transport(Transport::Verbs).in_place_size(size).open();
    let pairs = [[open(WAYS[0])?, open(WAYS[0])?], [open(WAYS[1])?, open(WAYS[1])?]];
    println!("{:>10} {:>15} {:>17}", "block (B)", "packed (MiB/s)", "in place (MiB/s)");
    for block in BLOCKS {
        let stride = Stride::new(block, 2 * block, MESSAGE / block);
        let mut buffers = [(); 2].map(|()| Strided::new(vec![1; 2 * MESSAGE], stride));
        let mut samples: [Vec<f64>; 2] = Default::default();
        // The first round connects and fills the registration cache.
        for _ in 0..=ROUNDS {
            for (pair, samples) in pairs.iter().zip(&mut samples) {
                let rate;
                (buffers, rate) = transfer(pair, buffers)?;
                samples.push(rate);
            }
        }
        let [packed, in_place] = samples
            .map(|mut samples| *samples[1..].select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1);
        println!("{block:>10} {packed:>15.1} {in_place:>17.1}");
    }
    Ok(())
}
