//! Closing. The core delivers the sends, but it has not seen the RMA that waits in a backlog, and
//! does not know which of the rest the program takes as complete.

use std::sync::Arc;
use std::time::{Duration, Instant};

use verbline::{Error, PeerError};

use super::Engine;
use crate::boundary::Result;
use crate::sys::*;

/// How long closing waits in silence for RMA that it may drop.
const DRAIN_TIME: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_micros(200);

impl Engine {
    /// Polls. While RMA must be waited for, returns how long to pause before the next call.
    /// A target's death or goodbye fails it, which ends the wait.
    pub fn drain(&mut self) -> Option<Duration> {
        let before = self.backlogs.under_way();
        let is_owed = self.drain.supervised || self.backlogs.has_injected();
        if before == 0 || !is_owed && !self.backlogs.has_unstarted() {
            return None;
        }
        let pause = if self.progress() { Duration::ZERO } else { PAUSE };
        let (left, drain) = (self.backlogs.under_way(), &mut self.drain);
        if left < before {
            drain.quiet_since = None;
        }
        let quiet = drain.quiet_since.get_or_insert_with(Instant::now).elapsed();
        if quiet < drain.timeout.unwrap_or(DRAIN_TIME) {
            return Some(pause);
        }
        const CURE: &str = "have their target read its completion queue";
        if drain.timeout.is_some() || !is_owed {
            log::warn!("closing with {left} one-sided operations that have not ended: {CURE}");
            drain.gave_up = true;
            return None;
        }
        if !std::mem::replace(&mut drain.warned, true) {
            log::warn!("closing still waits for {left} one-sided operations: {CURE}");
        }
        Some(pause)
    }

    /// Delivers what has been sent, and says goodbye to every peer. It fails only if the user's
    /// `close_timeout` has cut that short, and the endpoint is closed all the same.
    pub fn close(mut self) -> Result {
        self.claims.clear();
        self.domain.registry().release_endpoint(&self.core);
        let error = Arc::into_inner(self.core).and_then(|core| core.close().err());
        self.domain.registry().forget_endpoint(self.name);
        if let Some(error) = &error {
            log::warn!("closing: {error}");
        }
        let timed_out = matches!(
            error,
            Some(Error::Peer { cause: PeerError::CloseTimedOut(_) | PeerError::NoAnswer(_), .. })
        );
        if self.drain.timeout.is_some() && (timed_out || self.drain.gave_up) {
            return Err(FI_ETIMEDOUT);
        }
        Ok(())
    }
}
