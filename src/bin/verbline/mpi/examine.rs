//! For `verbline doctor`: whether libfabric and the MPI on the path can see the provider, and which
//! path that MPI's jobs take.

use std::ffi::{c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr;

use anyhow::{Result, anyhow, ensure};

use super::trial::{self, Loaded};
use super::variables::PROVIDER_PATH;
use super::{NO_FALLBACK, SLOWER_PATH, library, pml, provider};

const ABSENT: &str = "cannot open shared object file";

/// How one part of the path from an MPI program to Verbline is, if it is not broken.
pub enum Part {
    Works(String),
    Untried(&'static str),
}

const NONE: Part = Part::Untried("none was found, and only MPI programs need one");

/// Call this only while there is one thread.
pub fn examine() -> [(&'static str, Result<Part>); 3] {
    let (provider, mpi) = (provider::find(), library::on_path());
    // An MPI may bring its own.
    let linked = mpi.as_deref().and_then(library::libfabric_of);
    let libfabric = linked.unwrap_or_else(|| PathBuf::from("libfabric.so.1"));
    let seen = match &provider {
        Ok(directory) => offers_provider(&libfabric, directory),
        Err(_) => Ok(Part::Untried("it needs the provider")),
    };
    let mpi = mpi.map_or(Ok(NONE), |mpi| {
        let version = library::check_one(&mpi)?;
        Ok(match seen {
            Ok(Part::Works(_)) if version.starts_with(library::OPEN_MPI) => {
                pml::check(&mpi).map_err(|why| match pml::has_fallback(&version) {
                    true => anyhow!("{version} takes {SLOWER_PATH}, since {why}"),
                    false => anyhow!("{NO_FALLBACK}, but {why}"),
                })?;
                Part::Works(format!("{version} takes the PML, under `verbline exec`"))
            }
            Ok(Part::Works(_)) => {
                Part::Works(format!("{version} takes the provider, under `verbline exec`"))
            }
            _ => Part::Untried("it needs a libfabric that offers the provider"),
        })
    });
    let provider =
        provider.map(|directory| Part::Works(format!("it loads from {}", directory.display())));
    [("provider", provider), ("libfabric", seen), ("mpi", mpi)]
}

fn offers_provider(libfabric: &Path, directory: &Path) -> Result<Part> {
    let search_path = provider::search_path(directory)?;
    let variables = [("FI_PROVIDER", "verbline"), (PROVIDER_PATH, &search_path.to_string_lossy())];
    let name = libfabric.display();
    match trial::ask(libfabric, &variables, version_with_provider) {
        Ok(version) => Ok(Part::Works(format!("{name}, version {version}, offers the provider"))),
        Err(error) if error.to_string().starts_with(&format!("{name}: {ABSENT}")) => Ok(NONE),
        Err(error) => Err(anyhow!(
            "{name} does not offer the provider ({error}): see why with `FI_LOG_LEVEL=info verbline exec -- fi_info`"
        )),
    }
}

fn version_with_provider(libfabric: &Loaded) -> Result<String> {
    type Version = unsafe extern "C" fn() -> u32;
    type Text = *const c_char;
    type GetInfo =
        unsafe extern "C" fn(u32, Text, Text, u64, *const c_void, *mut *mut c_void) -> c_int;

    // SAFETY: the signatures are libfabric's, and all but the result may be null.
    let (version, code) = unsafe {
        let version = libfabric.function::<Version>(c"fi_version")?();
        let get_info = libfabric.function::<GetInfo>(c"fi_getinfo")?;
        (version, get_info(version, ptr::null(), ptr::null(), 0, ptr::null(), &mut ptr::null_mut()))
    };
    ensure!(code == 0, "fi_getinfo returns {code}");
    Ok(format!("{}.{}", version >> 16, version & 0xffff))
}
