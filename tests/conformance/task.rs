//! A future as an executor runs it: polled at first, and then only when it has been woken.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use crate::prelude::*;

pub struct Task<'a, T> {
    /// An executor with several threads takes only such futures.
    future: Pin<Box<dyn Future<Output = T> + Send + 'a>>,
    woken: Arc<Woken>,
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

impl<'a, T> Task<'a, T> {
    pub fn new(future: impl Future<Output = T> + Send + 'a) -> Self {
        Self { future: Box::pin(future), woken: Woken(true.into()).into() }
    }

    /// One that its first poll leaves pending.
    #[track_caller]
    pub fn pending(future: impl Future<Output = T> + Send + 'a) -> Self {
        let mut task = Self::new(future);
        assert!(task.run().is_none(), "the future did not wait");
        task
    }

    pub fn is_woken(&self) -> bool {
        self.woken.0.load(SeqCst)
    }

    pub fn run(&mut self) -> Option<T> {
        self.woken.0.swap(false, SeqCst).then_some(())?;
        let waker = Waker::from(self.woken.clone());
        match self.future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => Some(value),
            Poll::Pending => None,
        }
    }

    /// Runs it to its end while only `other` is polled, so its own endpoint has only the future.
    #[track_caller]
    pub fn finish(mut self, w: &World, other: &Endpoint) -> T {
        let mut value = None;
        w.only(other, || {
            value = value.take().or_else(|| self.run());
            value.is_some()
        });
        value.unwrap()
    }
}
