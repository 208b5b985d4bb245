//! libibverbs and librdmacm, behind one table of functions.
//!
//! The table is filled when verbs is first wanted, so a program builds and starts without rdma-core.
//! With the `linked` feature the same table is filled from `rdma-sys`, which links the libraries.

use std::sync::OnceLock;

use crate::error::DeviceError;

/// Makes the table, and for each of its entries a function of the same name.
macro_rules! functions {
    ($(pub fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $output:ty)?;)*) => {
        pub(super) struct Table {
            $($name: unsafe extern "C" fn($($type),*) $(-> $output)?,)*
        }

        impl Table {
            pub(super) fn fill() -> Result<Self, crate::error::DeviceError> {
                #[cfg(not(feature = "linked"))]
                let library = super::Library::open()?;
                Ok(Self {$($name: {
                    #[cfg(not(feature = "linked"))]
                    let address = library.find(concat!(stringify!($name), "\0"))?;
                    #[cfg(feature = "linked")]
                    let address = rdma_sys::$name as *const c_void;
                    // SAFETY: this is the function that the header declares under that name.
                    unsafe { std::mem::transmute::<*const c_void, unsafe extern "C" fn($($type),*) $(-> $output)?>(address) }
                },)*})
            }
        }

        $(pub unsafe fn $name($($argument: $type),*) $(-> $output)? {
            // SAFETY: the caller keeps the C function's contract.
            unsafe { (super::table().$name)($($argument),*) }
        })*
    };
}

#[allow(dead_code, non_camel_case_types, non_snake_case, non_upper_case_globals)]
#[allow(clippy::missing_safety_doc, clippy::too_many_arguments)]
mod generated;
mod inline;

pub use self::generated::*;
pub use self::inline::*;

static TABLE: OnceLock<Table> = OnceLock::new();

/// Call this before any other function here. A failure is not remembered, so a program that runs on
/// finds libraries that are installed later.
pub fn load() -> Result<(), DeviceError> {
    if TABLE.get().is_none() {
        let _ = TABLE.set(Table::fill()?);
    }
    Ok(())
}

fn table() -> &'static Table {
    TABLE.get().expect("the libraries are loaded")
}

/// librdmacm, and through it the libibverbs that it needs. They stay for good, as contexts do.
#[cfg(not(feature = "linked"))]
struct Library(*mut std::ffi::c_void);

#[cfg(not(feature = "linked"))]
impl Library {
    fn open() -> Result<Self, DeviceError> {
        use nix::libc::{RTLD_LOCAL, RTLD_NOW, dlopen};
        // SAFETY: the name is a C string, and the libraries' initialisers ask nothing of us.
        let handle = unsafe { dlopen(c"librdmacm.so.1".as_ptr(), RTLD_NOW | RTLD_LOCAL) };
        if handle.is_null() { Err(Self::failure()) } else { Ok(Self(handle)) }
    }

    /// `name` ends in a NUL.
    fn find(&self, name: &str) -> Result<*const std::ffi::c_void, DeviceError> {
        // SAFETY: the handle is never closed, and the name is a C string.
        let address = unsafe { nix::libc::dlsym(self.0, name.as_ptr().cast()) };
        if address.is_null() { Err(Self::failure()) } else { Ok(address) }
    }

    fn failure() -> DeviceError {
        use std::ffi::CStr;
        // SAFETY: the call returns null, or a C string that lasts until this thread's next such call.
        let reason = unsafe { nix::libc::dlerror().as_ref().map(|text| CStr::from_ptr(text)) };
        DeviceError::NoLibrary(reason.unwrap_or(c"no reason given").to_string_lossy().into())
    }
}
