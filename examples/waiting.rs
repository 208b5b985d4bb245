//! Ways to wait: on several requests, on another thread, in epoll, and in tokio.

use std::error::Error;
use std::thread;
use std::time::Duration;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use verbline::Endpoint;

fn main() -> Result<(), Box<dyn Error>> {
    let (sender, receiver) = (Endpoint::open()?, Endpoint::open()?);
    let peer = sender.add_peer(&receiver.address())?;

    let receives = [receiver.irecv(1, vec![0; 8]), receiver.irecv(2, vec![0; 8])];
    sender.send(peer, 2, b"two")?;
    assert_eq!(receiver.wait_any(&receives, None), Some(1));
    assert!(!receiver.wait_all(&receives, Some(Duration::from_millis(10))));

    // One thread waits on the endpoint while another sends on it.
    thread::scope(|scope| {
        let waiter = scope.spawn(|| receiver.recv_vec(3));
        receiver.send(receiver.this(), 3, b"three")?;
        assert_eq!(waiter.join().expect("the thread does not panic")?.1, b"three");
        verbline::Result::<()>::Ok(())
    })?;

    // Arm first and test second, so that nothing can slip in between.
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    epoll.add(receiver.event_fd(), EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
    sender.send(peer, 1, b"one")?;
    loop {
        receiver.arm();
        if receives[0].test() {
            break;
        }
        epoll.wait(&mut [EpollEvent::empty()], EpollTimeout::NONE)?;
    }

    // A request is a future that needs nothing from its executor.
    tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
        let receive = tokio::spawn(receiver.irecv(4, vec![0; 1 << 20]));
        let (sent, data) = sender.isend(peer, 4, vec![4; 1 << 20]).await;
        let (received, copy) = receive.await?;
        assert!(sent?.len == received?.len && copy == data);
        Ok(())
    })
}
