//! A remote procedure: a handler sums a payload and replies.

use std::sync::mpsc;

use verbline::Endpoint;

const SUM: u32 = 1;
const ANSWER: u32 = 2;

fn main() -> verbline::Result<()> {
    let (client, server) = (Endpoint::open()?, Endpoint::open()?);
    server.set_handler(SUM, |message| {
        let sum: u64 = message.payload().iter().map(|&byte| u64::from(byte)).sum();
        message.reply(ANSWER, message.header(), &sum.to_le_bytes());
    });
    let (answers, answered) = mpsc::channel();
    client.set_handler(ANSWER, move |message| {
        let _ = answers.send((message.header().to_vec(), message.payload().to_vec()));
    });

    let peer = client.add_peer(&server.address())?;
    let call = client.isend_active(peer, SUM, &b"call 1"[..], vec![2; 100_000]);
    server.run_handlers(None);
    client.run_handlers(None);
    assert_eq!(answered.try_recv(), Ok((b"call 1".to_vec(), 200_000u64.to_le_bytes().to_vec())));
    call.wait().0.map(drop)
}
