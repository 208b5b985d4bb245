//! The few calls of the PMIx client library that a job needs, loaded at run time.
//!
//! The layouts and numbers are those of the PMIx standard's ABI, which `libpmix.so.2` has kept
//! since release 3. The calls block, and any thread may make them.

use std::ffi::{CStr, CString, c_char, c_int};
use std::path::Path;
use std::{env, ptr, slice};

use libloading::os::unix::{Library, RTLD_NOW};
use nix::libc::{RTLD_NOLOAD, free};

use super::LauncherError;

const SONAME: &str = "libpmix.so.2";
/// The rank that stands for the whole job.
const RANK_WILDCARD: u32 = u32::MAX - 1;
const SCOPE_GLOBAL: u8 = 3;
const TYPE_BOOL: u16 = 1;
const TYPE_UINT32: u16 = 14;
const TYPE_BYTE_OBJECT: u16 = 27;
/// `PMIX_ERR_UNREACH`, `PMIX_ERR_COMM_FAILURE` and `PMIX_ERR_LOST_CONNECTION`.
const SERVER_GONE: [c_int; 3] = [-25, -49, -61];

type Result<T> = std::result::Result<T, LauncherError>;

/// `pmix_proc_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Proc {
    namespace: [u8; 256],
    pub rank: u32,
}

/// `pmix_value_t`.
#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    uint32: u32,
    bytes: ByteObject,
    /// The size of the largest member, `pmix_envar_t`.
    whole: [usize; 3],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct ByteObject {
    start: *mut u8,
    len: usize,
}

/// `pmix_info_t`.
#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

const _: () = assert!(size_of::<Value>() == 32 && size_of::<Info>() == 552);

impl Value {
    fn empty(kind: u16) -> Self {
        Self { kind, data: Data { whole: [0; 3] } }
    }
}

#[derive(Clone, Copy)]
pub(super) struct LibPmix {
    init: unsafe extern "C" fn(*mut Proc, *mut Info, usize) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, *mut Value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(*const Proc, usize, *const Info, usize) -> c_int,
    get: unsafe extern "C" fn(
        *const Proc,
        *const c_char,
        *const Info,
        usize,
        *mut *mut Value,
    ) -> c_int,
    finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
    abort: unsafe extern "C" fn(c_int, *const c_char, *mut Proc, usize) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl LibPmix {
    /// Takes the copy that an MPI in this process has loaded, since a rank has one connection to its
    /// server. Next comes Open MPI's own, which is often not on the loader's path.
    pub fn load() -> Result<Self> {
        let open = |path: &Path, flags| {
            // SAFETY: the library's initialisers ask nothing of us.
            unsafe { Library::open(Some(path), RTLD_NOW | flags) }
        };
        let beside_mpirun = env::var_os("OMPI_LIBDIR_LOC").map(|it| Path::new(&it).join(SONAME));
        let path = beside_mpirun.filter(|path| path.exists()).unwrap_or(SONAME.into());
        open(SONAME.as_ref(), RTLD_NOLOAD)
            .or_else(|_| open(&path, 0))
            .and_then(Self::find)
            .map_err(|error| LauncherError::NoLibrary(error.to_string().into()))
    }

    fn find(library: Library) -> std::result::Result<Self, libloading::Error> {
        // SAFETY: each field has the type that the standard gives the function of that name. The
        // library is never closed, so the pointers stay good.
        let found = unsafe {
            Self {
                init: *library.get(b"PMIx_Init")?,
                put: *library.get(b"PMIx_Put")?,
                commit: *library.get(b"PMIx_Commit")?,
                fence: *library.get(b"PMIx_Fence")?,
                get: *library.get(b"PMIx_Get")?,
                finalize: *library.get(b"PMIx_Finalize")?,
                abort: *library.get(b"PMIx_Abort")?,
                error_string: *library.get(b"PMIx_Error_string")?,
            }
        };
        library.into_raw();
        Ok(found)
    }

    fn check(&self, request: &'static str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it gives a static C string for any number.
        let answer = unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy();
        Err(match SERVER_GONE.contains(&status) {
            true => LauncherError::Gone(format!("{request} gave {answer}").into()),
            false => LauncherError::Answer { request, answer: answer.into() },
        })
    }

    /// Connects to the server that the environment names, and gives this process's name.
    pub fn init(&self) -> Result<Proc> {
        let mut this = Proc { namespace: [0; 256], rank: 0 };
        // SAFETY: it writes one `Proc`, and the list of directives is empty.
        self.check("PMIx_Init", unsafe { (self.init)(&mut this, ptr::null_mut(), 0) })?;
        Ok(this)
    }

    /// Hands a value to the local server, which has it ready for the next fence.
    pub fn publish(&self, key: &str, bytes: &mut [u8]) -> Result<()> {
        let (key, mut value) = (c_key(key), Value::empty(TYPE_BYTE_OBJECT));
        value.data.bytes = ByteObject { start: bytes.as_mut_ptr(), len: bytes.len() };
        // SAFETY: the key and the bytes outlive the call, which copies them.
        self.check("PMIx_Put", unsafe { (self.put)(SCOPE_GLOBAL, key.as_ptr(), &mut value) })?;
        // SAFETY: it takes no arguments.
        self.check("PMIx_Commit", unsafe { (self.commit)() })
    }

    /// Waits for the whole job. It collects what was published, since a server that has fetched a
    /// rank's values on demand need not fetch that rank's later ones.
    pub fn fence(&self) -> Result<()> {
        const COLLECT: &[u8] = b"pmix.collect";
        let mut info = Info { key: [0; 512], flags: 0, value: Value::empty(TYPE_BOOL) };
        info.key[..COLLECT.len()].copy_from_slice(COLLECT);
        info.value.data.flag = true;
        // SAFETY: no list of processes stands for all of them, and the one directive outlives the call.
        self.check("PMIx_Fence", unsafe { (self.fence)(ptr::null(), 0, &info, 1) })
    }

    pub fn job_size(&self, this: Proc) -> Result<u32> {
        let data =
            self.fetch(Proc { rank: RANK_WILDCARD, ..this }, "pmix.job.size", TYPE_UINT32)?;
        // SAFETY: `fetch` has checked the type.
        Ok(unsafe { data.uint32 })
    }

    /// What `rank` of this process's job has published.
    pub fn bytes(&self, this: Proc, rank: u32, key: &str) -> Result<Vec<u8>> {
        let data = self.fetch(Proc { rank, ..this }, key, TYPE_BYTE_OBJECT)?;
        // SAFETY: `fetch` has checked the type. The bytes are ours, from `malloc`, or null if empty.
        unsafe {
            let ByteObject { start, len } = data.bytes;
            let bytes =
                if start.is_null() { &[] } else { slice::from_raw_parts(start, len) }.into();
            free(start.cast());
            Ok(bytes)
        }
    }

    fn fetch(&self, owner: Proc, key: &str, kind: u16) -> Result<Data> {
        const REQUEST: &str = "PMIx_Get";
        let (key, mut found) = (c_key(key), ptr::null_mut());
        // SAFETY: the name and the key outlive the call, which writes one pointer.
        self.check(REQUEST, unsafe {
            (self.get)(&owner, key.as_ptr(), ptr::null(), 0, &mut found)
        })?;
        // SAFETY: it is null, or a value from `malloc` that is now ours.
        let value = unsafe {
            let value = (!found.is_null()).then(|| found.read());
            free(found.cast());
            value
        };
        let wrong = || LauncherError::Answer { request: REQUEST, answer: "another type".into() };
        value.filter(|value| value.kind == kind).map(|value| value.data).ok_or_else(wrong)
    }

    pub fn finalize(&self) -> Result<()> {
        // SAFETY: the list of directives is empty.
        self.check("PMIx_Finalize", unsafe { (self.finalize)(ptr::null(), 0) })
    }

    /// Has the launcher kill every rank.
    pub fn abort(&self) -> Result<()> {
        let reason = c"a rank left the job early".as_ptr();
        // SAFETY: the reason is a static C string, and no list of processes stands for all of them.
        self.check("PMIx_Abort", unsafe { (self.abort)(1, reason, ptr::null_mut(), 0) })
    }
}

fn c_key(key: &str) -> CString {
    CString::new(key).expect("our keys have no NUL")
}
