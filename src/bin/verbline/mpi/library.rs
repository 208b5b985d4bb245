//! Finds the MPI library that a command will run, and asks it whether it can use libfabric.
//!
//! The variables alone make MPICH's ch4 device and Open MPI fail rather than take another path.
//! They do it with a page of text from each rank, and ch3 ignores them, so we look first.

use std::collections::BTreeSet;
use std::ffi::{CStr, OsStr, OsString, c_char, c_int};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, iter};

use anyhow::{Result, anyhow, bail, ensure};

use super::trial::{self, Loaded};
use crate::output::say;

const LIBRARIES: &[&str] = &["libmpi.so", "libmpich.so", "libmpi_abi.so"];

/// For each launcher, a program beside it that is linked to its MPI.
const WITNESSES: &[(&str, &str)] = &[
    ("mpiexec.hydra", "mpichversion"),
    ("mpiexec.gforker", "mpichversion"),
    ("orterun", "ompi_info"),
    ("mpirun", "ompi_info"),
];

/// MPICH's `MPI_MAX_LIBRARY_VERSION_STRING`. Open MPI's is shorter.
const VERSION_ROOM: usize = 8192;
pub const OPEN_MPI: &str = "Open MPI";
const NO_OFI: &str = "without btl ofi";

pub struct Checked {
    /// Whether the program's own MPI was checked, and not only guessed.
    pub is_known: bool,
    /// Its description, if it is an Open MPI.
    pub open_mpi: Option<String>,
}

/// Fails if the command has an MPI that cannot use the provider.
pub fn check(command: &[OsString]) -> Result<Checked> {
    let programs: Vec<_> = command.iter().filter_map(|word| find_program(word)).collect();
    let mut libraries = linked(&programs, LIBRARIES);
    let mut is_known = !libraries.is_empty();
    // An interpreter loads its MPI later, so the launcher's is the best guess.
    if !is_known {
        let witnesses: Vec<_> = programs.iter().filter_map(|program| witness(program)).collect();
        libraries = linked(&witnesses, LIBRARIES);
    }
    let mut open_mpi = None;
    for library in libraries {
        match description(&library) {
            Ok(description) => {
                judge(&library, &description)?;
                open_mpi = description.starts_with(OPEN_MPI).then_some(description).or(open_mpi);
            }
            // It may load only with its program's search path.
            Err(_) => is_known = false,
        }
    }
    Ok(Checked { is_known, open_mpi })
}

/// The library of the `mpiexec` on the path.
pub fn on_path() -> Option<PathBuf> {
    linked(&[witness(&find_program("mpiexec".as_ref())?)?], LIBRARIES).pop_first()
}

pub fn libfabric_of(library: &Path) -> Option<PathBuf> {
    linked(&[library.into()], &["libfabric.so"]).pop_first()
}

/// The library's name and version, if it can use the provider.
pub fn check_one(library: &Path) -> Result<String> {
    let description = description(library).map_err(|error| {
        anyhow!("{} will not load ({error}): see what it lacks with `ldd`", library.display())
    })?;
    judge(library, &description)?;
    let first = description.split(['\n', ',']).next().unwrap_or_default();
    Ok(first.split_whitespace().filter(|&word| word != "Version:").collect::<Vec<_>>().join(" "))
}

fn description(library: &Path) -> Result<String> {
    // Debian's configuration file excludes the component, and the job will overrule that too.
    trial::ask(library, &[("OMPI_MCA_btl", "ofi")], describe)
}

/// The compiled program that a launcher would run for this word.
fn find_program(word: &OsStr) -> Option<PathBuf> {
    let is_executable = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let path = env::var_os("PATH").filter(|_| !word.as_bytes().contains(&b'/')).unwrap_or_default();
    let directories = env::split_paths(&path).chain(iter::once(".".into()));
    let program = directories.map(|directory| directory.join(word)).find(is_executable)?;
    let mut magic = [0; 4];
    File::open(&program).ok()?.read_exact(&mut magic).ok()?;
    program.canonicalize().ok().filter(|_| magic == *b"\x7fELF")
}

fn witness(launcher: &Path) -> Option<PathBuf> {
    let (_, name) = WITNESSES.iter().find(|(name, _)| launcher.ends_with(name))?;
    find_program(launcher.with_file_name(name).as_os_str())
}

/// The libraries with one of these names that the programs load.
fn linked(programs: &[PathBuf], names: &[&str]) -> BTreeSet<PathBuf> {
    if programs.is_empty() {
        return BTreeSet::new();
    }
    let listing = Command::new("ldd").args(programs).stdin(Stdio::null()).output();
    let listing = listing.map(|output| output.stdout).unwrap_or_default();
    let wanted = |line: &str| {
        let (name, place) = line.trim().split_once(" => ")?;
        let (path, _address) = place.rsplit_once(" (")?;
        names.iter().find(|library| name.starts_with(*library))?;
        Path::new(path).canonicalize().ok()
    };
    String::from_utf8_lossy(&listing).lines().filter_map(wanted).collect()
}

/// The library's version text, which for Open MPI ends with [`NO_OFI`] if that is so. The standard
/// allows all these calls before `MPI_Init`.
fn describe(library: &Loaded) -> Result<String> {
    type Version = unsafe extern "C" fn(*mut u8, *mut c_int) -> c_int;
    type StartTools = unsafe extern "C" fn(c_int, *mut c_int) -> c_int;
    type FindVariable = unsafe extern "C" fn(*const c_char, *mut c_int) -> c_int;

    let (mut text, mut number) = ([0; VERSION_ROOM + 1], 0);
    // SAFETY: the signature is the standard's, and the buffer is as long as it asks.
    unsafe {
        library.function::<Version>(c"MPI_Get_library_version")?(text.as_mut_ptr(), &mut number)
    };
    let mut text = CStr::from_bytes_until_nul(&text)?.to_string_lossy().into_owned();
    if text.starts_with(OPEN_MPI) {
        // SAFETY: the signatures are the standard's.
        let found = unsafe {
            ensure!(library.function::<StartTools>(c"MPI_T_init_thread")?(0, &mut number) == 0);
            let find = library.function::<FindVariable>(c"MPI_T_cvar_get_index")?;
            find(c"btl_ofi_mode".as_ptr(), &mut number) == 0
        };
        if !found {
            text.push_str(NO_OFI);
        }
    }
    Ok(text)
}

fn judge(library: &Path, description: &str) -> Result<()> {
    let library = library.display();
    let device = description.lines().find_map(|line| Some(line.split_once(" Device:")?.1.trim()));
    match device {
        Some(device) if device.starts_with("ch4") && device.contains("ofi") => {}
        Some(device) => bail!(
            "{library} is built for {device}, which cannot load a libfabric provider: use an MPICH built with `--with-device=ch4:ofi`, such as conda-forge's, or Open MPI"
        ),
        None if description.ends_with(NO_OFI) => bail!(
            "{library} is an Open MPI {NO_OFI}, which cannot load a libfabric provider: use one built with `--with-ofi`, such as Debian's or conda-forge's"
        ),
        None if description.starts_with(OPEN_MPI) => {}
        None => say(format_args!(
            "warning: {library} is neither MPICH nor Open MPI, and may not take the provider: set VERBLINE_STATS=1, and see that each rank prints its counters"
        )),
    }
    Ok(())
}
