//! Names the build tools that the machine lacks, with their packages.
//!
//! Only here is that sure to come before the build script of `rdma-sys`, which blames libibverbs
//! for a missing pkg-config and panics without libclang. The target's libraries are left to that
//! script, since this one is built for the host.

use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed=LIBCLANG_PATH");
    println!("cargo::rerun-if-env-changed=PKG_CONFIG");
    if !has_pkg_config() {
        return lack("pkg-config", "pkg-config", "pkgconf-pkg-config");
    }
    if let Err(cause) = clang_sys::load() {
        eprintln!("{cause}");
        return lack("libclang", "libclang-dev", "clang-devel");
    }
    ExitCode::SUCCESS
}

/// Tries the same programs as the `pkg-config` crate.
fn has_pkg_config() -> bool {
    let runs = |program: &str| Command::new(program).arg("--version").output().is_ok();
    match std::env::var("PKG_CONFIG") {
        Ok(program) => runs(&program),
        Err(_) => runs("pkg-config") || runs("pkgconf"),
    }
}

fn lack(what: &str, debian: &str, fedora: &str) -> ExitCode {
    eprintln!(
        "Verbline needs {what}: install {debian} (Debian, Ubuntu) or {fedora} (Fedora, RHEL)"
    );
    ExitCode::FAILURE
}
