//! What Open MPI loads. It offers the PML only if there is glue for this very Open MPI.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr;

use log::{Level, LevelFilter, Log, Metadata, Record};

const NAME: &CStr = c"verbline";
const REBUILD: &str = "run `scripts/install --prefix DIR` with this Open MPI on the path";
/// Above that of `ob1`, which is the fallback.
const PRIORITY: c_int = 100;
/// Changes with `glue/verbline.h`, so that glue from an earlier installation is refused.
const GLUE_VERSION: c_int = 2;

/// A PML's component in version 2.1 of the Modular Component Architecture, which Open MPI checks.
#[repr(C)]
struct Component {
    architecture: [c_int; 3],
    project: Versioned<16>,
    framework: Versioned<32>,
    component: Versioned<64>,
    open: extern "C" fn() -> c_int,
    unused_calls: [usize; 3],
    flags_and_metadata: [u32; 17],
    init: unsafe extern "C" fn(*mut c_int, bool, bool) -> *mut c_void,
    finalize: extern "C" fn() -> c_int,
}

#[repr(C)]
struct Versioned<const ROOM: usize>([u8; ROOM], [c_int; 3]);

const fn versioned<const ROOM: usize>(name: &CStr, version: [c_int; 3]) -> Versioned<ROOM> {
    let mut room = [0; ROOM];
    room.split_at_mut(name.count_bytes()).0.copy_from_slice(name.to_bytes());
    Versioned(room, version)
}

/// Open MPI may write to a component.
#[unsafe(export_name = "mca_pml_verbline_component")]
static mut COMPONENT: Component = Component {
    architecture: [2, 1, 0],
    project: versioned(c"ompi", [0; 3]),
    framework: versioned(c"pml", [2, 1, 0]),
    component: versioned(NAME, [0, 1, 0]),
    open,
    unused_calls: [0; 3],
    flags_and_metadata: [0; 17],
    init,
    finalize,
};

/// `struct verbline_glue`. Each text is a static one.
#[repr(C)]
struct Glue {
    version: c_int,
    /// Names what differs between the glue's headers and the library, or returns null.
    mismatch: extern "C" fn() -> *const c_char,
    /// Says what this job needs that only the fallback has, or returns null.
    objection: extern "C" fn() -> *const c_char,
    init: extern "C" fn() -> *mut c_void,
    finalize: extern "C" fn(),
}

/// Of a list such as `ob1,verbline`, Open MPI opens all and considers only the first. So the
/// fallback comes first, and we add ourselves if we can run.
extern "C" fn open() -> c_int {
    type Add = unsafe extern "C" fn(*mut c_void, *mut c_char) -> c_int;
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(LevelFilter::Warn);
    }
    match (symbol(c"opal_pointer_array_add"), symbol(c"mca_pml_base_pml"), glue()) {
        // SAFETY: the glue vouches for the release, in which this is a list that frees its names.
        (Some(add), Some(list), Ok(_)) => unsafe {
            std::mem::transmute::<*mut c_void, Add>(add)(list, libc::strdup(NAME.as_ptr()));
        },
        (.., Err(reason)) => fall_back(&reason),
        _ => fall_back("this Open MPI hides its list of PMLs"),
    }
    0
}

/// # Safety
/// `priority` is writable.
unsafe extern "C" fn init(priority: *mut c_int, _: bool, _: bool) -> *mut c_void {
    let Ok(glue) = glue() else { return ptr::null_mut() };
    if let Some(objection) = text((glue.objection)()) {
        fall_back(&objection);
        return ptr::null_mut();
    }
    // SAFETY: the caller's promise.
    unsafe { priority.write(PRIORITY) };
    (glue.init)()
}

extern "C" fn finalize() -> c_int {
    glue().into_iter().for_each(|glue| (glue.finalize)());
    0
}

/// For `verbline doctor`, which has loaded an Open MPI: why the PML cannot run in it, or null.
#[unsafe(no_mangle)]
extern "C" fn verbline_pml_refusal() -> *mut c_char {
    glue()
        .err()
        .and_then(|reason| CString::new(reason).ok())
        .map_or(ptr::null_mut(), CString::into_raw)
}

/// Open MPI 4 has no way through libfabric that is right, so there the job ends. Whichever rank is
/// first takes the others with it, so each says why.
fn fall_back(reason: &str) {
    if version().is_some_and(|version| version.starts_with("4.")) {
        log::error!("Open MPI 4 needs the PML, but {reason}");
        std::process::exit(1);
    }
    if std::env::var_os("PMIX_RANK").is_none_or(|rank| rank == "0") {
        log::warn!("this job takes the slower path through the libfabric provider, since {reason}");
    }
}

/// Loads the glue, which then stays, or says why not and what to do.
fn glue() -> Result<&'static Glue, String> {
    let version = version().ok_or("this is no Open MPI that the PML knows")?;
    let unfit = |problem: &str| format!("the PML for Open MPI {version} {problem}: {REBUILD}");
    let file = directory().join(format!("glue/openmpi-{version}.so"));
    if !file.exists() {
        return Err(unfit("is not built"));
    }
    let file = CString::new(file.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
    // SAFETY: the strings are terminated. The glue has no initialisers, and is never unloaded.
    let glue = unsafe {
        let library = libc::dlopen(file.as_ptr(), libc::RTLD_NOW);
        if library.is_null() {
            let error = text(libc::dlerror()).unwrap_or_default();
            return Err(unfit(&format!("will not load ({error})")));
        }
        let glue = libc::dlsym(library, c"verbline_glue".as_ptr()).cast::<Glue>();
        (!glue.is_null() && glue.cast::<c_int>().read() == GLUE_VERSION).then(|| &*glue)
    };
    let glue = glue.ok_or_else(|| unfit("is of another Verbline"))?;
    match text((glue.mismatch)()) {
        Some(what) => Err(unfit(&format!("was built with headers in which {what} differs"))
            + ", and with `--open-mpi-source DIR` if that does not help"),
        None => Ok(glue),
    }
}

/// Such as `5.0.11`.
fn version() -> Option<String> {
    type Version = unsafe extern "C" fn(*mut u8, *mut c_int) -> c_int;
    let (function, mut text) = (symbol(c"PMPI_Get_library_version")?, [0; 8193]);
    // SAFETY: the signature is the standard's, which allows the call at any time, and no MPI asks for more room.
    unsafe { std::mem::transmute::<*mut c_void, Version>(function)(text.as_mut_ptr(), &mut 0) };
    let text = CStr::from_bytes_until_nul(&text).ok()?.to_str().ok()?;
    Some(text.strip_prefix("Open MPI v")?.split([',', ' ', '/']).next()?.into())
}

/// An interpreter keeps its MPI's symbols out of the global scope.
fn symbol(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the strings are terminated, and `RTLD_NOLOAD` runs no code. A null handle is the global scope.
    let address = unsafe {
        let mpi = libc::dlopen(c"libmpi.so.40".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        libc::dlsym(mpi, name.as_ptr())
    };
    (!address.is_null()).then_some(address)
}

/// Where this library is.
fn directory() -> PathBuf {
    // SAFETY: the record is plain data. The address is in this library, so it gets the file's name.
    let file = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(NAME.as_ptr().cast(), &mut info);
        std::ffi::OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes())
    };
    Path::new(file).parent().map(Path::to_owned).unwrap_or_default()
}

fn text(string: *const c_char) -> Option<String> {
    // SAFETY: the glue and the loader give terminated strings.
    (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned())
}

/// Warnings go to standard error.
struct Logger;

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() <= Level::Warn
    }

    fn log(&self, record: &Record<'_>) {
        let _ = std::io::stderr().write_all(format!("verbline: {}\n", record.args()).as_bytes());
    }

    fn flush(&self) {}
}
