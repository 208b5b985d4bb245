//! The flags that choose a path through the fabric, and the endpoints that follow from them.

use std::time::Duration;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum};
use verbline::{Builder, Endpoint};

use crate::adapters;
use crate::plan::spelling;

#[derive(Args, Clone)]
pub struct Fabric {
    /// What carries the traffic [default: VERBLINE_TRANSPORT, or auto, which is shared memory on one host and else verbs]
    #[arg(long)]
    pub transport: Option<Transport>,
    /// Use only this RDMA device, if the run uses verbs [default: the best that reaches the server, and all for large transfers]
    #[arg(short = 'd', long = "ib-dev", visible_alias = "device", value_parser = NonEmptyStringValueParser::new())]
    pub device: Option<String>,
    /// Use only this port of the device. With -i or -x, the device defaults to the first and the port to 1 [default: the route decides]
    #[arg(short = 'i', long, value_name = "NUMBER")]
    pub ib_port: Option<u8>,
    /// Use only the address that has this GID index, which must be neither link-local nor RoCE v1 [default: the route decides]
    #[arg(short = 'x', long, value_name = "INDEX")]
    gid_index: Option<u16>,
    /// The service level of the connections that this end starts, in both directions, from 0 to 15 [default: the route decides]
    #[arg(short = 'S', long = "sl", value_name = "LEVEL", value_parser = clap::value_parser!(u8).range(..=15))]
    service_level: Option<u8>,
    /// Their traffic class, from 0 to 255: four times the DSCP on RoCE [default: 0]
    #[arg(short = 'T', long = "tclass", visible_alias = "tos", value_name = "CLASS")]
    traffic_class: Option<u8>,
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
        if self.transport == Some(Transport::Shm) && self.has_verbs_flags() {
            return Err(
                "--transport shm uses no RDMA device: drop -d, -i, -x, -S and -T, or use --transport verbs",
            );
        }
        Ok(())
    }

    pub fn has_verbs_flags(&self) -> bool {
        !Self { transport: None, ..self.clone() }.arguments().is_empty()
    }

    /// Whether the flag, or else the environment, says so.
    pub fn forces_shared_memory(&self) -> bool {
        let variable =
            || Transport::from_str(std::env::var("VERBLINE_TRANSPORT").ok()?.trim(), true).ok();
        self.transport.or_else(variable) == Some(Transport::Shm)
    }

    /// The class that the flag, or else the environment, names.
    pub fn traffic_class(&self) -> Option<u8> {
        self.traffic_class
            .or_else(|| std::env::var("VERBLINE_TRAFFIC_CLASS").ok()?.trim().parse().ok())
    }

    /// The device that the flag, or else the environment, names.
    pub fn device_name(&self) -> Option<String> {
        let variable = || Some(std::env::var("VERBLINE_DEVICE").ok()?.trim().to_owned());
        self.device.clone().or_else(variable).filter(|name| !name.is_empty())
    }

    pub fn on(&self, device: &str) -> Self {
        Self { device: Some(device.into()), ..self.clone() }
    }

    pub fn on_verbs(&self) -> Self {
        Self { transport: Some(Transport::Verbs), ..self.clone() }
    }

    /// The same choices, for a second process.
    pub fn arguments(&self) -> Vec<String> {
        let transport = self.transport.map(|choice| format!("--transport={}", spelling(choice)));
        let device = self.device.as_ref().map(|device| format!("--ib-dev={device}"));
        let numbers = [
            self.ib_port.map(|number| format!("--ib-port={number}")),
            self.gid_index.map(|index| format!("--gid-index={index}")),
            self.service_level.map(|level| format!("--sl={level}")),
            self.traffic_class.map(|class| format!("--tclass={class}")),
        ];
        [transport, device].into_iter().chain(numbers).flatten().collect()
    }

    pub fn builder(&self) -> Result<Builder> {
        let mut builder = Endpoint::builder();
        if let Some(transport) = self.transport {
            builder = builder.transport(transport.into());
        }
        if let Some(device) = &self.device {
            builder = builder.device(device);
        }
        // The connection manager knows a port and a GID by their IP address.
        if self.ib_port.is_some() || self.gid_index.is_some() {
            let (device, address) =
                adapters::source(self.device_name().as_deref(), self.ib_port, self.gid_index)?;
            builder = builder.device(&device).listen((address, 0).into());
        }
        for (name, value) in
            [("service_level", self.service_level), ("traffic_class", self.traffic_class)]
        {
            if let Some(value) = value {
                builder = builder.set(name, &value.to_string())?;
            }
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
