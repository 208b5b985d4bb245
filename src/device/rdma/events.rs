//! The events that the protocol has yet to take, in order.

use std::collections::VecDeque;

use super::adapter::POLL_BATCH;
use crate::device::{Event, Frame, LinkId};

pub(super) struct Events {
    /// A frame that is ahead of all the rest. Most polls bring one and nothing else.
    first: Option<(LinkId, Frame)>,
    rest: VecDeque<Event>,
}

impl Events {
    pub fn new() -> Self {
        Self { first: None, rest: VecDeque::with_capacity(4 * POLL_BATCH) }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.first.is_none() && self.rest.is_empty()
    }

    pub fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.len()
    }

    pub fn push_back(&mut self, event: Event) {
        self.rest.push_back(event);
    }

    #[inline(always)]
    pub fn push_frame(&mut self, link: LinkId, frame: Frame) {
        if self.is_empty() {
            self.first = Some((link, frame));
        } else {
            self.push_back(Event::Frame { link, frame });
        }
    }

    pub fn pop_front(&mut self) -> Option<Event> {
        let first = self.first.take().map(|(link, frame)| Event::Frame { link, frame });
        first.or_else(|| self.rest.pop_front())
    }

    /// Takes the next event if it is a frame.
    #[inline(always)]
    pub fn pop_frame(&mut self) -> Option<(LinkId, Frame)> {
        if self.first.is_some() {
            return self.first.take();
        }
        matches!(self.rest.front()?, Event::Frame { .. }).then_some(())?;
        let Event::Frame { link, frame } = self.rest.pop_front()? else { return None };
        Some((link, frame))
    }
}
