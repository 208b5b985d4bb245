//! A window of 8 B messages, or a lone one, through each form of the API.
//!
//! A count runs from the post to the completion, and includes the loop that makes the calls.

use std::collections::VecDeque;
use std::fmt;
use std::hint::black_box;

use verbline::raw::{Completion, IoVec};
use verbline::{Endpoint, Filter, Peer, Request, Result};

use crate::{Settle, count_in};

pub const WINDOW: usize = 64;
const TAG: u64 = 7;
const SIZE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Api {
    Raw,
    Requests,
    Blocking,
    Inject,
}

/// The end of a message that is counted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Nothing,
    Send,
    Receive,
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Part {
    pub fn only(self, part: Self) -> Self {
        if self == part { self } else { Self::Nothing }
    }

    /// Does `work`, which belongs to `part`. Counted or not, it is the same machine code.
    pub fn run(self, part: Self, work: &mut dyn FnMut()) {
        let work = black_box(work);
        if self == part { count_in(work) } else { work() }
    }
}

pub struct End<'a> {
    endpoint: &'a Endpoint,
    peer: Peer,
    /// All that are not lent to a request.
    buffers: Vec<Vec<u8>>,
    requests: VecDeque<Request<Vec<u8>>>,
    completions: Vec<Completion>,
    /// Fills every message of a round, so that the receiver can tell it from the last.
    stamp: u8,
}

impl<'a> End<'a> {
    pub fn new(endpoint: &'a Endpoint, other: &Endpoint) -> Result<Self> {
        Ok(Self {
            endpoint,
            peer: endpoint.add_peer(&other.address())?,
            buffers: vec![vec![0; SIZE]; WINDOW],
            requests: VecDeque::with_capacity(WINDOW),
            completions: Vec::with_capacity(WINDOW),
            stamp: 0,
        })
    }

    /// Moves `count` messages. A blocking or injecting sender moves one only.
    pub fn transfer(&mut self, to: &mut Self, count: usize, api: Api, part: Part, settle: Settle) {
        self.stamp = self.stamp % u8::MAX + 1;
        self.buffers.iter_mut().for_each(|buffer| buffer.fill(self.stamp));
        to.buffers.iter_mut().for_each(|buffer| buffer.fill(0));
        let (send, receive) = (Part::Send, Part::Receive);
        match api {
            Api::Raw => {
                part.run(receive, &mut || to.post_receives(count));
                part.run(send, &mut || self.post_sends(count));
                self.collect(count, part, send, settle);
                to.collect(count, part, receive, settle);
            }
            Api::Inject => {
                to.post_receives(1);
                let Self { endpoint, peer, buffers, .. } = self;
                let data = &buffers[0][..];
                part.run(send, &mut || assert!(endpoint.inject(*peer, TAG, data).unwrap()));
                to.collect(1, part, receive, settle);
            }
            Api::Requests => {
                part.run(receive, &mut || to.start_receives(count));
                part.run(send, &mut || self.start_sends(count));
                settle();
                part.run(send, &mut || self.finish_requests());
                settle();
                part.run(receive, &mut || to.finish_requests());
            }
            Api::Blocking => {
                let data = &self.buffers[0][..];
                part.run(send, &mut || self.endpoint.send(self.peer, TAG, data).unwrap());
                settle();
                let (filter, room) = (to.filter(), &mut to.buffers[0][..]);
                part.run(receive, &mut || _ = to.endpoint.recv(filter, room).unwrap());
            }
        }
        let arrived = to.buffers.iter().filter(|buffer| buffer[..] == [self.stamp; SIZE]).count();
        assert_eq!(arrived, count, "messages that arrived whole");
    }

    /// Sends until the peer's credit window has grown to what a long stream finds.
    pub fn widen_window(&self, to: &Self, settle: Settle) {
        let room = || vec![0; 4000];
        let mut requests: Vec<_> = (0..256).map(|_| to.endpoint.irecv(TAG, room())).collect();
        requests.extend((0..256).map(|_| self.endpoint.isend(self.peer, TAG, room())));
        loop {
            let busy = [self, to].map(|end| {
                settle();
                end.endpoint.progress()
            });
            if busy == [false; 2] && requests.iter().all(Request::is_done) {
                return requests.into_iter().for_each(|request| _ = request.wait().0.unwrap());
            }
        }
    }

    fn filter(&self) -> Filter {
        Filter::new(TAG).source(self.peer)
    }

    fn post_sends(&mut self, count: usize) {
        for buffer in &mut self.buffers[..count] {
            let iov = IoVec { base: buffer.as_mut_ptr(), len: buffer.len() };
            // SAFETY: `transfer` leaves the buffer alone until it has collected the completion.
            unsafe { self.endpoint.post_send(self.peer, TAG, &[iov], 0) };
        }
    }

    fn post_receives(&mut self, count: usize) {
        let filter = self.filter();
        for buffer in &mut self.buffers[..count] {
            let iov = IoVec { base: buffer.as_mut_ptr(), len: buffer.len() };
            // SAFETY: as in `post_sends`.
            unsafe { self.endpoint.post_recv(filter, &[iov], 0) };
        }
    }

    fn collect(&mut self, count: usize, counting: Part, part: Part, settle: Settle) {
        let Self { endpoint, completions, .. } = self;
        while completions.len() < count {
            settle();
            counting.run(part, &mut || {
                assert!(endpoint.poll(completions, WINDOW) > 0, "a poll was made in vain");
            });
        }
        completions.drain(..).for_each(|completion| _ = completion.result.unwrap());
    }

    fn start_sends(&mut self, count: usize) {
        for _ in 0..count {
            self.requests.push_back(self.endpoint.isend(
                self.peer,
                TAG,
                self.buffers.pop().unwrap(),
            ));
        }
    }

    fn start_receives(&mut self, count: usize) {
        let filter = self.filter();
        for _ in 0..count {
            self.requests.push_back(self.endpoint.irecv(filter, self.buffers.pop().unwrap()));
        }
    }

    fn finish_requests(&mut self) {
        while let Some(request) = self.requests.pop_front() {
            let (result, buffer) = request.wait();
            result.unwrap();
            self.buffers.push(buffer);
        }
    }
}
