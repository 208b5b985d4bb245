//! What kind of program has loaded the provider. libfabric does not say.

use std::ffi::{CStr, CString, c_int, c_void};

/// What launchers give each rank. They show an MPI that is linked statically, and has no symbols.
const RANK_VARIABLES: [&str; 5] =
    ["PMI_FD", "PMI_PORT", "PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK"];

/// Whether the job ends when one of its processes dies. An MPI needs no launcher for that.
pub fn is_mpi() -> bool {
    RANK_VARIABLES.into_iter().any(is_set) || is_loaded(c"PMPI_Init")
}

pub fn is_open_mpi() -> bool {
    is_set("OMPI_COMM_WORLD_RANK") || is_loaded(c"ompi_mpi_comm_world")
}

/// Whether a launcher says that all of the job's ranks are on this host.
pub fn is_on_one_host() -> bool {
    let counts =
        [["MPI_LOCALNRANKS", "PMI_SIZE"], ["OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"]];
    let mut given = counts.iter().map(|names| names.map(std::env::var_os));
    match given.find(|[here, _]| here.is_some()) {
        Some([here, all]) => here == all,
        None => std::env::var_os("SLURM_STEP_NUM_NODES").is_some_and(|nodes| nodes == "1"),
    }
}

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some()
}

/// Each library is asked, since an interpreter keeps its modules' symbols out of the global scope.
fn is_loaded(symbol: &CStr) -> bool {
    // SAFETY: the strings are terminated, and `RTLD_NOLOAD` runs no library's code.
    loaded_files().iter().any(|file| unsafe {
        let name = if file.is_empty() { std::ptr::null() } else { file.as_ptr() };
        let library = libc::dlopen(name, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if library.is_null() {
            return false;
        }
        let found = !libc::dlsym(library, symbol.as_ptr()).is_null();
        libc::dlclose(library);
        found
    })
}

/// The program's own name is empty.
fn loaded_files() -> Vec<CString> {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, into: *mut c_void) -> c_int {
        // SAFETY: the loader describes one file, and `into` is the list below.
        unsafe { (*into.cast::<Vec<CString>>()).push(CStr::from_ptr((*info).dlpi_name).into()) };
        0
    }
    let mut files = Vec::new();
    // SAFETY: `note` is given the list that it expects, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut files).cast()) };
    files
}
