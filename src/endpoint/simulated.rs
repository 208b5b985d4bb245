//! An endpoint on an adapter of the caller's, whose service a simulator runs in place of a thread.

use std::sync::{Arc, Weak};

use super::Endpoint;
use super::service::{Runner, Scheduler};
use super::shared::Shared;
use crate::device::adapter::Adapter;
use crate::device::rdma::Rdma;
use crate::device::{Listening, Paths};
use crate::error::Result;
use crate::settings::Builder;
use crate::time::Time;

/// An endpoint's service, which runs only when it is told to.
#[derive(Clone)]
pub struct Service(Weak<Shared>);

impl Service {
    /// Runs one turn and returns when the next is due, or `None` once the endpoint is closed.
    pub fn turn(&self) -> Option<Time> {
        let shared = self.0.upgrade()?;
        let mut state = shared.lock();
        (!state.stopped).then(|| state.serve(false).unwrap_or(Time::NEVER))
    }
}

/// `equip` is given the `device` setting. It returns the adapter, the seed of the endpoint's
/// choices, and who runs the service.
pub fn open_simulated(
    builder: Builder,
    equip: impl FnOnce(&str) -> Result<(Box<dyn Adapter>, u64, Arc<dyn Scheduler>)>,
) -> Result<(Endpoint, Service)> {
    let mut settings = builder.simulated_settings()?;
    let (adapter, seed, scheduler) = equip(&settings.device)?;
    let (device, sockets) = Rdma::open(adapter, builder.listen, &mut settings)?;
    let (device, listening) = (Paths::simulated(device), Listening { sockets, local: None });
    let endpoint =
        builder.assemble(device, listening, settings, seed, Runner::Simulated(scheduler))?;
    let service = Service(Arc::downgrade(&endpoint.shared));
    Ok((endpoint, service))
}
