//! Once warm, an eager message allocates nothing, on either side and by any form of the API. Nor
//! does a small put, get or atomic.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::{IoSlice, IoSliceMut};

use libtest_mimic::{Arguments, Completion, Trial};
use verbline::{Atomic, Endpoint, Peer, Permission, RemoteKey, Request, Transport};
use verbline_kit::{Profile, Simulation};

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise is the same one.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise is the same one.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const SIZES: [usize; 5] = [0, 8, 1000, 4096, 20_000];
const BURST: usize = 40;
const ROUNDS: usize = 20;

struct Traffic {
    sender: Endpoint,
    receiver: Endpoint,
    peer: Peer,
    key: RemoteKey,
    /// Lets the fabric move when neither endpoint has anything to do.
    idle: Box<dyn Fn()>,
    buffers: Vec<Vec<u8>>,
    requests: Vec<Request<Vec<u8>>>,
}

impl Traffic {
    fn finish_requests(&mut self) {
        while let Some(request) = self.requests.pop() {
            while !request.is_done() {
                if !self.sender.progress() & !self.receiver.progress() {
                    (self.idle)();
                }
            }
            let (result, buffer) = request.wait();
            result.unwrap();
            self.buffers.push(buffer);
        }
    }

    fn burst(&mut self, size: usize, sends: bool) {
        for _ in 0..BURST {
            let mut buffer = self.buffers.pop().unwrap();
            buffer.resize(size, 1);
            self.requests.push(if sends {
                self.sender.isend(self.peer, 0, buffer)
            } else {
                self.receiver.irecv(0, buffer)
            });
        }
    }

    fn accesses(&mut self) {
        let (peer, target) = (self.peer, self.key.at(0));
        for index in 0..BURST {
            let mut buffer = self.buffers.pop().unwrap();
            buffer.resize(SIZES[index % 4], 1);
            self.requests.push(self.sender.iput(peer, target, buffer));
        }
        let mut word = [0; 8];
        self.sender.put(peer, target, &5u64.to_ne_bytes()).unwrap();
        self.sender.flush(peer).unwrap();
        self.sender.atomic(peer, target, Atomic::FetchAdd(1)).unwrap();
        self.sender.get(peer, target, &mut word).unwrap();
        assert_eq!(u64::from_ne_bytes(word), 6);
        self.finish_requests();
    }

    fn round(&mut self) {
        self.accesses();
        for size in SIZES {
            self.burst(size, false);
            self.burst(size, true);
            self.finish_requests();

            // The marker comes behind the burst, so all of that is unexpected.
            self.burst(size, true);
            self.requests.push(self.sender.isend(self.peer, 1, Vec::new()));
            self.requests.push(self.receiver.irecv(1, Vec::new()));
            self.finish_requests();
            self.buffers.retain(|buffer| buffer.capacity() > 0);
            self.burst(size, false);
            self.finish_requests();
        }
        let (mut head, mut tail) = ([0; 5], [0; 4]);
        self.sender
            .send_vectored(self.peer, 2, &[b"one", b"two", b"six"].map(|part| IoSlice::new(part)))
            .unwrap();
        self.receiver
            .recv_vectored(2, &mut [IoSliceMut::new(&mut head), IoSliceMut::new(&mut tail)])
            .unwrap();
        assert_eq!((&head, &tail), (b"onetw", b"osix"));
    }
}

fn eager_messages_allocate_nothing(sender: Endpoint, receiver: Endpoint, idle: Box<dyn Fn()>) {
    let peer = sender.add_peer(&receiver.address()).unwrap();
    let buffers = (0..2 * BURST + 2).map(|_| Vec::with_capacity(SIZES[4])).collect();
    let region = receiver.expose(SIZES[3], Permission::ReadWrite).unwrap();
    let mut traffic =
        Traffic { sender, receiver, peer, key: region.key(), idle, buffers, requests: Vec::new() };
    let mut count = |rounds| {
        let before = ALLOCATIONS.get();
        (0..rounds).for_each(|_| traffic.round());
        ALLOCATIONS.get() - before
    };
    assert!(count(ROUNDS) > 0, "warming up allocates, and the allocator counts it");
    assert_eq!(count(ROUNDS), 0);
}

fn main() {
    let simulated = Trial::test("sim::eager_messages_allocate_nothing", || {
        let simulation = Simulation::new(1);
        let open = || simulation.open(Profile::Mlx5, Endpoint::builder());
        eager_messages_allocate_nothing(
            open()?,
            open()?,
            Box::new(move || assert!(simulation.step())),
        );
        Ok(())
    });
    let local = Trial::test("shm::eager_messages_allocate_nothing", || {
        let open = || Endpoint::builder().transport(Transport::Shm).open();
        eager_messages_allocate_nothing(open()?, open()?, Box::new(std::thread::yield_now));
        Ok(())
    });
    let real = Trial::ignorable_test("verbs::eager_messages_allocate_nothing", || {
        let Some(device) = std::env::var("RDMA_TEST_DEVICE").ok().filter(|name| !name.is_empty())
        else {
            return Ok(Completion::ignored_with("RDMA_TEST_DEVICE names no device"));
        };
        let open = || Endpoint::builder().transport(Transport::Verbs).device(&device).open();
        eager_messages_allocate_nothing(open()?, open()?, Box::new(std::thread::yield_now));
        Ok(Completion::Completed)
    });
    libtest_mimic::run(&Arguments::from_args(), vec![simulated, local, real]).exit();
}
