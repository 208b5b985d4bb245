//! Closing. The core delivers the sends, but it has not seen the accesses that wait in a line, and
//! does not know which of the others the program takes as complete.

use std::sync::Arc;
use std::time::{Duration, Instant};

use verbline::{Endpoint, Error, PeerError};

use super::Engine;
use crate::boundary::Result;
use crate::settings;
use crate::sys::*;

/// How long closing waits in silence for accesses that it may drop.
const DRAIN_TIME: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_micros(200);

pub struct Drain {
    supervised: bool,
    /// The user's limit, which holds for every access.
    timeout: Option<Duration>,
    quiet_since: Option<Instant>,
    warned: bool,
    gave_up: bool,
}

impl Drain {
    pub fn new(core: &Endpoint, supervised: bool) -> Self {
        let timeout = settings::chosen_close_timeout(core);
        Self { supervised, timeout, quiet_since: None, warned: false, gave_up: false }
    }
}

impl Engine {
    /// Polls. While accesses must be waited for, returns how long to pause before the next call.
    /// A target's death or goodbye fails them, which ends the wait.
    pub fn drain(&mut self) -> Option<Duration> {
        let before = self.accesses.under_way();
        let is_owed = self.drain.supervised || self.accesses.has_injected();
        if before == 0 || !is_owed && !self.accesses.has_unstarted() {
            return None;
        }
        let pause = if self.progress() { Duration::ZERO } else { PAUSE };
        let (left, drain) = (self.accesses.under_way(), &mut self.drain);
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
