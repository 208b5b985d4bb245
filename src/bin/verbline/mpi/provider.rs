//! Finds the libfabric provider that was built or installed with this tool.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

/// libfabric loads only files named `lib*-fi.so`, and cargo cannot put a hyphen there.
const INSTALLED: &str = "libverbline-fi.so";
const BUILT: &str = "libverbline_fi.so";

/// The directory in which libfabric will find the provider.
pub fn find() -> Result<PathBuf> {
    let tool = std::env::current_exe().context("cannot tell where this tool is installed")?;
    let bin = tool.parent().unwrap_or(&tool);
    if bin.join(BUILT).exists() {
        let directory = bin.join("libfabric");
        let link = directory.join(INSTALLED);
        if !link.exists() {
            fs::create_dir_all(&directory)
                .and_then(|()| symlink(format!("../{BUILT}"), &link))
                .or_else(
                    |error| {
                        if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) }
                    },
                )
                .with_context(|| {
                    format!(
                        "use `scripts/install --prefix DIR`, since {} cannot be made",
                        link.display()
                    )
                })?;
        }
        return Ok(directory);
    }
    let directory = bin.parent().unwrap_or(bin).join("lib/libfabric");
    if !directory.join(INSTALLED).exists() {
        bail!(
            "the provider {} is missing: install it with `scripts/install --prefix DIR`, and run DIR/bin/verbline",
            directory.join(INSTALLED).display()
        );
    }
    Ok(directory)
}
