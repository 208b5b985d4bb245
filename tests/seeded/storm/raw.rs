//! Sends and receives through the raw layer, which has short ways of its own.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use verbline::raw::IoVec;
use verbline::{Endpoint, Result, Status};

use super::Storm;
use super::buffers::Waiting;

/// The outcome of each posted operation by its word, once a poll has brought it.
pub type Words = Rc<RefCell<BTreeMap<u64, Option<Result<Status>>>>>;

struct Posted {
    word: u64,
    words: Words,
    buffer: Vec<u8>,
}

impl Waiting for Posted {
    fn is_done(&self) -> bool {
        self.words.borrow()[&self.word].is_some()
    }

    fn wait_briefly(&self) {}

    fn cancel(&self, at: &Endpoint) -> bool {
        at.cancel(self.word)
    }

    fn finish(self: Box<Self>) -> (Result<Status>, Vec<u8>) {
        let outcome = self.words.borrow_mut().remove(&self.word);
        (outcome.flatten().expect("it has ended"), self.buffer)
    }
}

impl Storm<'_> {
    /// Has `post` start an operation on a copy of `bytes`. That stays in place for as long as the
    /// request, which must be kept until it is done or the endpoint has gone.
    pub(super) fn post_raw(
        &mut self,
        at: usize,
        bytes: &[u8],
        post: impl FnOnce(&Endpoint, &[IoVec], u64),
    ) -> Box<dyn Waiting> {
        let (mut buffer, words) = (bytes.to_vec(), self.ranks[at].words.clone());
        let word = words.borrow().last_key_value().map_or(0, |(last, _)| last + 1);
        words.borrow_mut().insert(word, None);
        let (base, len) = (buffer.as_mut_ptr(), buffer.len());
        let first = if self.random.u8(..4) == 0 { len / 3 } else { len };
        let rest = IoVec { base: base.wrapping_add(first), len: len - first };
        let iovs = [IoVec { base, len: first }, rest];
        post(self.at(at), &iovs[..if first == len { 1 } else { 2 }], word);
        Box::new(Posted { word, words, buffer })
    }

    /// Polls the rank once, and says whether anything happened.
    pub(super) fn poll(&self, rank: usize) -> bool {
        let (at, words) = (self.at(rank), &self.ranks[rank].words);
        let (busy, mut completions) = (at.progress(), Vec::new());
        while !words.borrow().is_empty() && at.poll(&mut completions, 3) > 0 {}
        for completion in &completions {
            let mut words = words.borrow_mut();
            let outcome = words.get_mut(&completion.user).expect("a word that was posted");
            assert!(outcome.replace(completion.result.clone()).is_none(), "it ends twice");
        }
        busy || !completions.is_empty()
    }
}
