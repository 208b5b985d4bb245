//! The variables that make MPICH and Open MPI take the provider, and leave them no other path.

use std::ffi::OsString;
use std::path::Path;

pub type Variable = (&'static str, OsString);

const SELECTION: &[(&str, &str)] = &[
    ("FI_PROVIDER", "verbline"),
    ("MPIR_CVAR_CH4_NETMOD", "ofi"),
    // Otherwise ranks on one host use MPICH's own shared memory.
    ("MPIR_CVAR_NOLOCAL", "1"),
    ("OMPI_MCA_pml", "cm"),
    ("OMPI_MCA_mtl", "ofi"),
    ("OMPI_MCA_mtl_ofi_provider_include", "verbline"),
];

/// Everything to set, where `directory` holds the provider.
pub fn choose(directory: &Path) -> Vec<Variable> {
    let selection = SELECTION.iter().map(|&(name, value)| (name, value.into()));
    selection.chain([("FI_PROVIDER_PATH", directory.into())]).collect()
}
