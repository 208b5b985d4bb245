//! The kernel's small files in /sys and /proc, any of which a host may lack.

use std::fs;
use std::path::{Path, PathBuf};

/// A file's text, unless it is empty or cannot be read.
pub fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
}

pub fn host_name() -> String {
    read("/proc/sys/kernel/hostname").unwrap_or_default()
}

/// The entries of a directory whose names can be read as a `T`, in order.
pub fn entries<T: std::str::FromStr + Ord>(directory: impl AsRef<Path>) -> Vec<(T, PathBuf)> {
    let named =
        |entry: fs::DirEntry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path()));
    let mut found: Vec<_> =
        fs::read_dir(directory).into_iter().flatten().flatten().filter_map(named).collect();
    found.sort();
    found
}
