//! Finds the libfabric provider that was built or installed with this tool, and sees that it loads.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail};

use super::trial;
use super::variables::PROVIDER_PATH;

/// libfabric loads only files named `lib*-fi.so`, and cargo cannot put a hyphen there.
const INSTALLED: &str = "libverbline-fi.so";
const BUILT: &str = "libverbline_fi.so";

/// The directory in which libfabric will find a provider that loads.
pub fn find() -> Result<PathBuf> {
    let directory = locate()?;
    let file = directory.join(INSTALLED);
    // SAFETY: the function is not called.
    let entry = |library: &trial::Loaded| unsafe { library.function::<fn()>(c"fi_prov_ini") };
    if let Err(error) = trial::ask(&file, &[], |library| entry(library).map(|_| String::new())) {
        let (file, reason) = (file.display(), error.to_string());
        let reason = reason.trim_start_matches(&format!("{file}: "));
        bail!(
            "the provider {file} will not load ({reason}): install it again with `scripts/install --prefix DIR`"
        );
    }
    Ok(directory)
}

fn locate() -> Result<PathBuf> {
    let tool = env::current_exe().context("cannot tell where this tool is installed")?;
    let bin = tool.parent().unwrap_or(&tool);
    if bin.join(BUILT).exists() {
        let directory = bin.join("libfabric");
        link_built(&directory).map_err(|error| {
            anyhow!(
                "cannot link the provider into {} ({error}): install it with `scripts/install --prefix DIR`",
                directory.display()
            )
        })?;
        return Ok(directory);
    }
    let installed = bin.parent().unwrap_or(bin).join("lib/libfabric");
    let mut places = [installed.clone()].into_iter().chain(users_directories());
    if let Some(directory) = places.find(|directory| directory.join(INSTALLED).exists()) {
        return Ok(std::path::absolute(directory)?);
    }
    if bin.join(".cargo-lock").exists() {
        let flag = if bin.ends_with("release") { " --release" } else { "" };
        bail!("the provider is not built: run `cargo build{flag} --package verbline-fi`");
    }
    bail!(
        "the provider {} is missing: install it with `scripts/install --prefix DIR`, or name its directory in {PROVIDER_PATH}",
        installed.join(INSTALLED).display()
    )
}

fn link_built(directory: &Path) -> io::Result<()> {
    let link = directory.join(INSTALLED);
    if link.exists() {
        return Ok(());
    }
    fs::create_dir_all(directory)?;
    match symlink(Path::new("..").join(BUILT), link) {
        // Another job was quicker.
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        outcome => outcome,
    }
}

fn users_directories() -> Vec<PathBuf> {
    let path = env::var_os(PROVIDER_PATH).unwrap_or_default();
    env::split_paths(&path).filter(|directory| !directory.as_os_str().is_empty()).collect()
}

/// The user's search path, with `directory` first.
pub fn search_path(directory: &Path) -> Result<OsString> {
    let others = users_directories().into_iter().filter(|other| other != directory);
    env::join_paths([directory.to_owned()].into_iter().chain(others)).map_err(|_| {
        anyhow!(
            "{PROVIDER_PATH} cannot name {}, which has a colon: install Verbline elsewhere",
            directory.display()
        )
    })
}
