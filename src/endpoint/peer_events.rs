//! Hearing of peers as they come and go.

use std::sync::Arc;
use std::time::Duration;

use super::Endpoint;
use super::shared::{Shared, State};
use super::wait::Interest;
use super::waiters::Wish;
use crate::error::{Error, Result};
use crate::operations::{PeerEvent, Subscription};

/// What has happened to an endpoint's peers since [`Endpoint::peer_events`], in order.
///
/// Events are kept until they are taken or this is dropped. Once the endpoint has closed and none is
/// left, waiting gives [`Error::Closed`].
pub struct PeerEvents {
    shared: Arc<Shared>,
    subscription: Subscription,
}

impl Endpoint {
    /// Starts to collect events. Each such value gets them all.
    pub fn peer_events(&self) -> PeerEvents {
        let subscription = self.shared.lock().core.ops_mut().peer_events_mut().subscribe();
        PeerEvents { shared: self.shared.clone(), subscription }
    }
}

impl PeerEvents {
    /// Takes the next event, or returns `None` once `timeout` has passed.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<Option<PeerEvent>> {
        let state = self.shared.lock();
        self.shared.wait(state, timeout, Interest::Anything, |state| self.take(state)).transpose()
    }

    /// [`PeerEvents::wait`] as a future.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, it has taken no event.
    pub async fn wait_async(&self) -> Result<PeerEvent> {
        self.shared.until(Wish::PeerEvent(self.subscription), |state| self.take(state)).await
    }

    fn take(&self, state: &mut State) -> Option<Result<PeerEvent>> {
        let event = state.core.ops_mut().peer_events_mut().take(self.subscription);
        event.map(Ok).or(state.stopped.then_some(Err(Error::Closed)))
    }
}

impl Drop for PeerEvents {
    fn drop(&mut self) {
        if !self.shared.origin.is_inherited() {
            self.shared.lock().core.ops_mut().peer_events_mut().unsubscribe(self.subscription);
        }
    }
}

impl std::fmt::Debug for PeerEvents {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PeerEvents").finish_non_exhaustive()
    }
}
