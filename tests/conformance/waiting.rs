//! Waiting from an event loop or an executor, and the cost of an idle wait.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::{fs, thread};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::resource::{UsageWho, getrusage};

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(the_event_descriptor_is_readable_only_after_news),
    case!(an_epoll_loop_carries_every_kind_of_transfer).large(),
    case!(requests_are_futures_on_tokio).large(),
    case!(requests_are_futures_on_an_executor_that_only_parks).large().real(),
    case!(wait_any_takes_the_requests_of_several_endpoints),
    case!(a_wait_set_wakes_each_sleeper_for_any_endpoint_and_when_told).real(),
    case!(an_idle_wait_sleeps_until_its_message_comes).real(),
];

struct EventLoop(Epoll);

impl EventLoop {
    fn new(endpoints: &[&Endpoint]) -> Self {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).unwrap();
        for endpoint in endpoints {
            epoll.add(endpoint.event_fd(), EpollEvent::new(EpollFlags::EPOLLIN, 0)).unwrap();
        }
        Self(epoll)
    }

    /// Whether a descriptor is readable within `milliseconds`. No endpoint is called meanwhile.
    fn sleep(&self, w: &World, milliseconds: u16) -> bool {
        let ready =
            |timeout: EpollTimeout| self.0.wait(&mut [EpollEvent::empty()], timeout) == Ok(1);
        match w.simulation() {
            Some(_) => (0..milliseconds).any(|_| {
                w.pass(ms(1));
                ready(EpollTimeout::ZERO)
            }),
            None => ready(milliseconds.into()),
        }
    }
}

fn the_event_descriptor_is_readable_only_after_news(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    let events = EventLoop::new(&[&b]);
    for _ in 0..2 {
        b.arm();
        assert!(!events.sleep(w, 250), "it is readable with nothing to do");
        a.send(a.peer(&b), 1, &pattern(1, 8)).unwrap();
        // The simulator's clock shows that the message woke the service, and not its next tick.
        assert!(events.sleep(w, w.scale(2, 45_000)) && events.sleep(w, 1));
        w.expect(b.irecv(1, vec![0; 8]), 1, 8);
    }
}

fn an_epoll_loop_carries_every_kind_of_transfer(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let (peer, (_region, key), events) =
        (a.peer(&b), filled(&b, 0, MIB), EventLoop::new(&[&a, &b]));
    b.set_handler(1, |message| message.reply(2, &[], message.payload()));
    let (replies, replied) = mpsc::channel();
    a.set_handler(2, move |message| replies.send(message.payload().to_vec()).unwrap());
    let run = |done: &mut dyn FnMut() -> bool| {
        loop {
            [&a, &b].iter().for_each(|node| node.arm());
            [&a, &b].iter().for_each(|node| while node.progress() {});
            if done() {
                return;
            }
            assert!(events.sleep(w, 45_000), "a wake-up was lost");
        }
    };
    for (id, len) in (0..).zip([8, 20 * KIB, MIB]) {
        let (receive, send) = (b.irecv(1, vec![0; len]), a.isend(peer, 1, pattern(id, len)));
        let put = a.iput(peer, key.at(0), pattern(id, len));
        drop(a.iflush(peer));
        let requests = [receive, send, put, a.iget(peer, key.at(0), vec![0; len])];
        run(&mut || requests.iter().all(Request::is_done));
        requests.into_iter().for_each(|request| _ = w.expect(request, id, len));
        drop(a.isend_active(peer, 1, Vec::<u8>::new(), pattern(id, len)));
        run(&mut || replied.try_recv().is_ok_and(|payload| payload == pattern(id, len)));
    }
    w.until(|| b.counters().messages_sent == 3);
}

const SIZES: [usize; 3] = [8, 20 * KIB, 300 * KIB];

async fn echo(endpoint: Arc<Endpoint>, tag: u64) {
    for len in SIZES {
        let (status, bytes) = endpoint.irecv(tag, vec![0u8; len]).await;
        endpoint.isend(status.unwrap().source, tag, bytes).await.0.unwrap();
    }
}

async fn ask(endpoint: Arc<Endpoint>, peer: Peer, tag: u64, key: RemoteKey) {
    for len in SIZES {
        endpoint.isend(peer, tag, pattern(tag, len)).await.0.unwrap();
        check(tag, &endpoint.irecv(tag, vec![0; len]).await.1);
        check(9, &endpoint.iget(peer, key.at(0), vec![0; len]).await.1);
    }
}

fn requests_are_futures_on_tokio(w: &World) {
    let [a, b] = [(); 2].map(|()| Arc::new(w.open(Endpoint::builder()).detach()));
    let (peer, (_region, key)) = (a.add_peer(&b.address()).unwrap(), filled(&b, 9, SIZES[2]));
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let abandoned = tokio::spawn(b.irecv(0, vec![0u8; 8]));
        tokio::task::yield_now().await;
        abandoned.abort();
        assert!(abandoned.await.unwrap_err().is_cancelled());

        let start = |tag| {
            [
                tokio::spawn(echo(b.clone(), tag)),
                tokio::spawn(ask(a.clone(), peer, tag, key.clone())),
            ]
        };
        let deadline = w.now() + ms(45_000);
        for task in (0..3).flat_map(start).collect::<Vec<_>>() {
            // Simulated time passes only when it is told to.
            while w.simulation().is_some() && !task.is_finished() {
                assert!(w.now() < deadline, "a wake-up was lost");
                w.pass(ms(1));
                tokio::task::yield_now().await;
            }
            task.await.unwrap();
        }
    });
    assert_eq!((a.counters().messages_received, a.counters().gets), (9, 9));
}

fn requests_are_futures_on_an_executor_that_only_parks(w: &World) {
    let [a, b] = [(); 2].map(|()| Arc::new(w.open(Endpoint::builder()).detach()));
    let (peer, (_region, key)) = (a.add_peer(&b.address()).unwrap(), filled(&b, 9, SIZES[2]));
    thread::scope(|scope| {
        scope.spawn(|| block_on(echo(b.clone(), 1)));
        block_on(ask(a.clone(), peer, 1, key));
    });
    assert_eq!((a.counters().messages_received, a.counters().gets), (3, 3));
}

fn wait_any_takes_the_requests_of_several_endpoints(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    assert_eq!((a.wait_any::<Vec<u8>>(&[], None), a.wait_all::<Vec<u8>>(&[], None)), (None, true));
    let (receives, start) = ([&a, &b].map(|node| node.irecv(1, vec![0; 8])), w.now());
    assert_eq!(a.wait_any(&receives, Some(ms(20))), None);
    assert!(w.now() - start >= ms(20));
    a.send(a.peer(&b), 1, &pattern(1, 8)).unwrap();
    assert_eq!(a.wait_any(&receives, None), Some(1));
    assert!(!a.wait_all(&receives, Some(ms(20))));
    b.send(b.peer(&a), 1, &pattern(1, 8)).unwrap();
    assert!(a.wait_all(&receives, None));
}

/// With no time to spin, a poll that finds nothing is followed by a sleep. The news comes between the two.
fn a_wait_set_wakes_each_sleeper_for_any_endpoint_and_when_told(w: &World) {
    let (a, b) = w.connected(Endpoint::builder().spin_time(Duration::ZERO));
    let (set, told) = (verbline::WaitSet::default(), AtomicUsize::new(0));
    [&a, &b].iter().for_each(|node| set.add(node));
    assert_eq!(set.wait(Some(ms(20)), || ControlFlow::<(), _>::Continue(false)), None);
    let receives = [&a, &b].map(|node| node.irecv(1, vec![0u8; 8]));
    let news = || receives.iter().filter(|it| it.is_done()).count() + told.load(SeqCst);
    let causes: [&dyn Fn(); 3] =
        [&|| a.send(a.peer(&b), 1, &[]).unwrap(), &|| b.send(b.peer(&a), 1, &[]).unwrap(), &|| {
            (_ = told.fetch_add(1, SeqCst), set.wake()).1
        }];
    for (earlier, cause) in causes.into_iter().enumerate() {
        let wait = |before_sleep: &dyn Fn()| {
            let mut before_sleep = Some(before_sleep);
            set.wait(None, || {
                if news() > earlier {
                    return ControlFlow::Break(());
                }
                before_sleep.take().inspect(|act| act());
                ControlFlow::Continue(false)
            });
        };
        // The inner wait stands for another thread's, which begins and ends meanwhile.
        wait(&|| wait(cause));
    }
}

/// Whether a thread is asleep, and how often it has left the processor.
fn activity(task: &str) -> (bool, u64) {
    let status = fs::read_to_string(format!("/proc/self/task/{task}/status")).unwrap();
    let switches = status.lines().filter_map(|line| line.split_once("ctxt_switches:"));
    (status.contains("State:\tS"), switches.map(|(_, n)| n.trim().parse::<u64>().unwrap()).sum())
}

fn an_idle_wait_sleeps_until_its_message_comes(w: &World) {
    const TICK: u128 = 100;
    let (a, b) = w.connected(Endpoint::builder());
    let (receive, (tell, told)) = (b.irecv(1, vec![0u8; 8]), mpsc::channel());
    let wake_ups = || getrusage(UsageWho::RUSAGE_SELF).unwrap().voluntary_context_switches();
    thread::scope(|scope| {
        let waiter = scope.spawn(|| {
            tell.send(nix::unistd::gettid().to_string()).unwrap();
            receive.wait_timeout(ms(60_000))
        });
        let (task, mut last) = (told.recv().unwrap(), (false, 0));
        while !last.0 || activity(&task) != last {
            assert!(!waiter.is_finished(), "the waiter never fell asleep");
            last = activity(&task);
            w.pass(ms(200));
        }
        let (start, before) = (w.now(), wake_ups());
        w.pass(ms(1500));
        let (woken, ticks) = (wake_ups() - before, (w.now() - start).as_millis() / TICK + 1);
        let now = activity(&task);
        a.send(a.peer(&b), 1, &[1]).unwrap();
        assert_eq!(now, last, "the waiter was woken for nothing");
        // Each of the two service threads wakes once a tick.
        assert!(woken as u128 <= 3 * ticks, "{woken} wake-ups in {ticks} ticks");
        assert!(waiter.join().unwrap());
    });
}
