//! The flags that `doctor` and `selftest` share.

use std::time::Duration;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use super::fabric::Fabric;
use super::values::{host_and_port, seconds};

#[derive(Args)]
pub struct Examination {
    /// A host where `verbline bw` is running, which `:PORT` may follow. Without it, only this host is checked
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub host: Option<String>,
    #[command(flatten)]
    pub fabric: Fabric,
    /// The server's port [default: 18515]
    #[arg(short, long, requires = "host")]
    pub port: Option<u16>,
    /// Give up on a peer that is silent this long, plus a second per MiB in flight
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "10")]
    pub timeout: Duration,
    /// Print one JSON document and no text
    #[arg(long)]
    pub json: bool,
}

impl Examination {
    pub(super) fn settle(&mut self) -> Result<(), &'static str> {
        (self.host, self.port) = host_and_port(self.host.take(), self.port)?;
        self.fabric.check()
    }
}
