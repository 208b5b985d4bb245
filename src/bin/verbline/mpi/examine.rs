//! For `verbline doctor`: whether libfabric and the MPI on the path can see the provider.

use std::ffi::{c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr;

use anyhow::{Result, anyhow, ensure};

use super::trial::{self, Loaded};
use super::variables::PROVIDER_PATH;
use super::{library, provider};

const ABSENT: &str = "cannot open shared object file";

/// For each of three things: what was found, nothing if it is absent, or what is wrong with it.
/// Call this only while there is one thread.
pub fn examine() -> [(&'static str, Result<Option<String>>); 3] {
    let (provider, mpi) = (provider::find(), library::on_path());
    // An MPI may bring its own.
    let linked = mpi.as_deref().and_then(library::libfabric_of);
    let libfabric = linked.unwrap_or_else(|| PathBuf::from("libfabric.so.1"));
    let seen = match &provider {
        Ok(directory) => offers_provider(&libfabric, directory),
        Err(_) => Err(anyhow!("it has no provider to load: cure the warning above")),
    };
    let usable = |mpi: PathBuf| {
        let version = library::check_one(&mpi)?;
        ensure!(
            matches!(seen, Ok(Some(_))),
            "{version} cannot see the provider: cure the warning above"
        );
        Ok(format!("{version} takes the provider under `verbline exec`"))
    };
    let mpi = mpi.map(usable).transpose();
    let provider = provider.map(|directory| Some(format!("it loads from {}", directory.display())));
    [("provider", provider), ("libfabric", seen), ("mpi", mpi)]
}

fn offers_provider(libfabric: &Path, directory: &Path) -> Result<Option<String>> {
    let search_path = provider::search_path(directory)?;
    let variables = [("FI_PROVIDER", "verbline"), (PROVIDER_PATH, &search_path.to_string_lossy())];
    let name = libfabric.display();
    match trial::ask(libfabric, &variables, version_with_provider) {
        Ok(version) => Ok(Some(format!("{name}, version {version}, offers the provider"))),
        Err(error) if error.to_string().starts_with(&format!("{name}: {ABSENT}")) => Ok(None),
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
