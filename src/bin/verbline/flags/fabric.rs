//! The flags that choose a path through the fabric, and the endpoints that follow from them.

use std::time::Duration;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum};
use verbline::{Builder, Endpoint};

use crate::plan::spelling;

#[derive(Args, Clone)]
pub struct Fabric {
    /// What carries the traffic [default: auto, which is shared memory on one host and else verbs]
    #[arg(long)]
    pub transport: Option<Transport>,
    /// The RDMA device to use [default: the route decides]
    #[arg(short = 'd', long = "ib-dev", visible_alias = "device", value_parser = NonEmptyStringValueParser::new())]
    pub device: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Transport {
    Auto,
    Verbs,
    Shm,
}

impl From<Transport> for verbline::Transport {
    fn from(transport: Transport) -> Self {
        match transport {
            Transport::Auto => Self::Auto,
            Transport::Verbs => Self::Verbs,
            Transport::Shm => Self::Shm,
        }
    }
}

impl Fabric {
    pub fn check(&self) -> Result<(), &'static str> {
        if self.transport == Some(Transport::Shm) && self.device.is_some() {
            return Err("--transport shm uses no RDMA device: drop -d, or use --transport verbs");
        }
        Ok(())
    }

    /// The same choices, for a second process.
    pub fn arguments(&self) -> Vec<String> {
        let transport = self.transport.map(|choice| format!("--transport={}", spelling(choice)));
        let device = self.device.as_ref().map(|device| format!("--ib-dev={device}"));
        [transport, device].into_iter().flatten().collect()
    }

    pub fn builder(&self) -> Result<Builder> {
        let mut builder = Endpoint::builder();
        if let Some(transport) = self.transport {
            builder = builder.transport(transport.into());
        }
        if let Some(device) = &self.device {
            builder = builder.device(device);
        }
        // The library's deadlines suit a large job. Here a person is waiting.
        if is_unset("VERBLINE_CONNECT_TIMEOUT") {
            builder = builder.connect_timeout(Duration::from_secs(8));
        }
        if is_unset("VERBLINE_CLOSE_TIMEOUT") {
            builder = builder.close_timeout(Duration::from_secs(3));
        }
        Ok(builder)
    }

    /// For each of several endpoints that together hold no more unexpected payload than one would.
    pub fn builder_for(&self, connections: usize) -> Result<Builder> {
        let builder = self.builder()?;
        let shares = connections > 1 && is_unset("VERBLINE_UNEXPECTED_BUDGET");
        Ok(if shares { builder.unexpected_budget((64 << 20) / connections) } else { builder })
    }
}

fn is_unset(variable: &str) -> bool {
    std::env::var_os(variable).is_none_or(|value| value.is_empty())
}
