//! The program's own code, as the endpoint calls it: handlers under an executor, and the logger.

use std::sync::{Arc, Mutex, OnceLock};

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(a_program_that_only_awaits_runs_its_handlers).large(),
    case!(a_future_that_is_woken_and_never_polled_holds_up_no_handler),
    case!(headers_and_payloads_are_aligned).large().seeds(1),
    case!(the_logger_may_use_the_endpoint).local(),
];

fn a_program_that_only_awaits_runs_its_handlers(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    if w.simulation().is_none() {
        testing::stop_ticks(&b);
    }
    b.set_handler(1, |message| check(1, message.payload()));
    let mut task = Task::pending(b.irecv(1, Vec::<u8>::new()));
    // The last are more than one poll handles.
    for lens in [vec![8], vec![MIB], vec![100; 300]] {
        let total = b.counters().active_messages + lens.len() as u64;
        let send = |len| a.isend_active(a.peer(&b), 1, vec![0u8; 6], pattern(1, len));
        let sends: Vec<_> = lens.into_iter().map(send).collect();
        w.only(&a, || {
            assert!(task.run().is_none());
            b.counters().active_messages == total && sends.iter().all(Request::is_done)
        });
    }
}

fn a_future_that_is_woken_and_never_polled_holds_up_no_handler(w: &World) {
    let (a, b) = w.connected(Endpoint::builder());
    b.set_handler(1, |_| ());
    let mut tasks = [(); 4].map(|()| Task::pending(b.irecv(1, Vec::<u8>::new())));
    a.send_active(a.peer(&b), 1, &[], &[]).unwrap();
    w.only(&a, || tasks.iter().all(Task::is_woken));
    assert!(tasks[0].run().is_none());
    assert_eq!(b.counters().active_messages, 1);
}

fn headers_and_payloads_are_aligned(w: &World) {
    let (a, b) = w.pair(Endpoint::builder());
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    b.set_handler(1, move |message| {
        check(1, message.header());
        check(2, message.payload());
        let parts = [message.header(), message.payload()];
        log.lock().unwrap().push(parts.map(|part| (part.len(), part.as_ptr().addr() % 16)));
    });
    for (header, payload) in [(6, 8), (0, 1), (1, 0), (17, 5000), (6, 400_000), (70_001, 70_001)] {
        w.finish([a.isend_active(a.peer(&b), 1, pattern(1, header), pattern(2, payload))]);
        w.until(|| !seen.lock().unwrap().is_empty());
        assert_eq!(seen.lock().unwrap().pop(), Some([(header, 0), (payload, 0)]));
    }
}

/// `eprintln!("{endpoint:?}")` holds standard error and waits for the endpoint. It would wait for
/// ever if the logger were called the other way round.
fn the_logger_may_use_the_endpoint(w: &World) {
    struct Logger(OnceLock<Counter>, Mutex<Vec<String>>);
    impl log::Log for Logger {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }

        fn log(&self, record: &log::Record<'_>) {
            let line = format!("{} beside {:?}", record.args(), self.0.get());
            self.1.lock().unwrap().push(line);
        }

        fn flush(&self) {}
    }
    static LOGGER: Logger = Logger(OnceLock::new(), Mutex::new(Vec::new()));
    let (a, b) = w.pair(Endpoint::builder());
    w.forget(());
    LOGGER.0.set(b.counter()).unwrap();
    log::set_logger(&LOGGER).ok().unwrap();
    log::set_max_level(log::LevelFilter::Debug);
    w.finish([a.isend_active(a.peer(&b), 9, Vec::<u8>::new(), Vec::<u8>::new())]);
    w.finish([a.isend(a.peer(&b), 1, pattern(1, 8))]);
    let has_logged = |text| LOGGER.1.lock().unwrap().iter().any(|line| line.contains(text));
    w.until(|| has_logged("connected to") && has_logged("waits for handler 9"));
    b.detach().close().unwrap();
    assert!(has_logged("closed with 2 messages that were never received"));
}
