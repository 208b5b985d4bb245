//! The flags that say in which forms results are given.

use std::path::PathBuf;

use clap::Args;

#[derive(Args, Clone, Default, PartialEq)]
pub struct Output {
    /// Show bandwidth in Gbit/s (10^9 bits) and not MiB/s (2^20 bytes)
    #[arg(long = "report_gbits")]
    pub gigabits: bool,
    /// Print one JSON document and no table
    #[arg(long)]
    pub json: bool,
    /// Print CSV and no table
    #[arg(long, conflicts_with = "json")]
    pub csv: bool,
    /// Also draw the results in this file
    #[arg(long, value_name = "FILE.svg", value_parser = svg_path)]
    pub plot: Option<PathBuf>,
    /// A name for this run, which goes into the JSON, the CSV and the plot
    #[arg(long, value_name = "TEXT")]
    pub label: Option<String>,
}

impl Output {
    pub fn is_table(&self) -> bool {
        !self.json && !self.csv
    }

    pub fn unit(&self) -> &'static str {
        if self.gigabits { "Gbit/s" } else { "MiB/s" }
    }

    /// A bandwidth in [`Output::unit`].
    pub fn bandwidth(&self, mib_per_s: f64) -> f64 {
        if self.gigabits { mib_per_s * f64::from(8 << 20) / 1e9 } else { mib_per_s }
    }
}

fn svg_path(text: &str) -> Result<PathBuf, &'static str> {
    let is_svg = text.to_ascii_lowercase().ends_with(".svg");
    is_svg.then(|| text.into()).ok_or("a plot is SVG, so use a name that ends in .svg")
}
