//! Finds the Open MPI component that was installed with this tool. The component itself decides, in
//! each job, whether it fits that job's Open MPI.

use std::env;
use std::ffi::{CStr, OsString, c_char};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::trial::{self, Loaded};
use super::variables::COMPONENT_PATH;

const FILE: &str = "mca_pml_verbline.so";
/// Open MPI's words for the directories that it searches unless it is given others.
const DEFAULT_PATH: &str = "SYSTEM_DEFAULT:USER_DEFAULT";

/// The directory that holds the component.
pub fn find() -> Result<PathBuf> {
    let tool = env::current_exe().context("cannot tell where this tool is installed")?;
    let directory = tool.ancestors().nth(2).unwrap_or(&tool).join("lib/verbline");
    ensure!(
        directory.join(FILE).exists(),
        "the PML {} is missing: install it with `scripts/install --prefix DIR`",
        directory.join(FILE).display()
    );
    Ok(directory)
}

/// Whether the Open MPI of this description has a way through the provider that is right.
pub fn has_fallback(open_mpi: &str) -> bool {
    !open_mpi.starts_with("Open MPI v4.")
}

/// The user's search path or else the default one, with `directory` first.
pub fn search_path(directory: &Path) -> Result<OsString> {
    let names = [COMPONENT_PATH, "OMPI_MCA_mca_base_component_path"];
    let theirs = names.into_iter().filter_map(env::var_os).find(|path| !path.is_empty());
    let theirs = theirs.unwrap_or(DEFAULT_PATH.into());
    let others = env::split_paths(&theirs).filter(|other| other != directory);
    env::join_paths([directory.to_owned()].into_iter().chain(others)).with_context(|| {
        format!("{COMPONENT_PATH} cannot name {}: install Verbline elsewhere", directory.display())
    })
}

/// Fails, with the reason and the cure, if the component would not run in this Open MPI.
pub fn check(open_mpi: &Path) -> Result<()> {
    let file = find()?.join(FILE);
    let ask = |_: &Loaded| {
        type Refusal = unsafe extern "C" fn() -> *const c_char;
        // SAFETY: that is its signature, and it returns null or a C string that it never frees.
        unsafe {
            let refusal = Loaded::open(&file)?.function::<Refusal>(c"verbline_pml_refusal")?();
            if !refusal.is_null() {
                bail!("{}", CStr::from_ptr(refusal).to_string_lossy());
            }
        }
        Ok(String::new())
    };
    trial::ask(open_mpi, &[], ask).map(drop)
}
