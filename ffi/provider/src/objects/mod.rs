//! The objects that lie below an endpoint, and how a C handle holds an object.

pub mod av;
pub mod counter;
pub mod cq;
pub mod domain;
pub mod eq;
pub mod mr;
pub mod progress;

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::ops::Deref;
use std::sync::Arc;

use crate::boundary::{Result, given, given_mut, nosys};
use crate::sys::*;

/// A kind of object.
pub trait Class {
    /// The structure that C sees, which starts with a `fid`.
    type Face;
    const CLASS: u32;
}

/// What a C handle points to. The handle owns one count of its `Arc`, and each object that
/// depends on it owns another.
#[repr(C)]
pub struct Object<T: Class> {
    /// The program and libfabric both write to it.
    face: UnsafeCell<T::Face>,
    inner: T,
}

// SAFETY: what is not behind a mutex is used only inside `Domain::enter`, one thread at a time.
unsafe impl<T: Class> Send for Object<T> {}
// SAFETY: as above.
unsafe impl<T: Class> Sync for Object<T> {}

impl<T: Class> Deref for Object<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<T: Class> Object<T> {
    /// Makes an object with `make`, and stores its handle in `out`.
    ///
    /// # Safety
    /// `out` is null or writable.
    pub unsafe fn publish(
        out: *mut *mut T::Face,
        make: impl FnOnce() -> Result<(T::Face, T)>,
    ) -> Result {
        // SAFETY: the caller's promise.
        let out = unsafe { given_mut(out) }?;
        let (face, inner) = make()?;
        *out = Arc::into_raw(Arc::new(Self { face: face.into(), inner })).cast_mut().cast();
        Ok(())
    }

    /// The object that a function of its own tables was called on.
    ///
    /// # Safety
    /// `handle` came from [`Object::publish`] for this class, and stays open for `'a`.
    #[inline(always)]
    pub unsafe fn at<'a, H>(handle: *mut H) -> &'a Self {
        // SAFETY: the caller's promise.
        unsafe { &*handle.cast() }
    }

    /// Keeps the object from being closed.
    ///
    /// # Safety
    /// As for [`Object::at`].
    pub unsafe fn share<H>(handle: *mut H) -> Arc<Self> {
        // SAFETY: the handle holds a count, and this adds one.
        unsafe {
            Arc::increment_strong_count(handle.cast::<Self>());
            Arc::from_raw(handle.cast())
        }
    }

    /// [`Object::share`] for a handle that may be of any class, or another provider's.
    ///
    /// # Safety
    /// `handle` is null or an open libfabric object. Only this class has the table `ops`.
    pub unsafe fn recognise(handle: *mut fid, ops: &'static fi_ops) -> Option<Arc<Self>> {
        // SAFETY: the caller's promise.
        unsafe { std::ptr::eq(given(handle).ok()?.ops, ops).then(|| Self::share(handle)) }
    }

    /// Takes the object back from the program, unless another depends on it.
    ///
    /// # Safety
    /// As for [`Object::at`]. On success the handle is not used again.
    pub unsafe fn take(handle: *mut fid) -> Result<T> {
        // SAFETY: the handle holds a count, which it gets back on failure.
        Arc::try_unwrap(unsafe { Arc::from_raw(handle.cast::<Self>()) })
            .map(|object| object.inner)
            .map_err(|object| {
                std::mem::forget(object);
                FI_EBUSY
            })
    }
}

pub fn header<T: Class>(ops: &'static fi_ops, context: *mut c_void) -> fid {
    fid { fclass: T::CLASS as usize, context, ops: table(ops) }
}

/// libfabric declares its tables writable, and never writes them.
pub const fn table<T>(ops: &'static T) -> *mut T {
    std::ptr::from_ref(ops).cast_mut()
}

unsafe extern "C" fn close<T: Class>(handle: *mut fid) -> c_int {
    // SAFETY: only this class's table has this function.
    crate::boundary::guard(|| unsafe { Object::<T>::take(handle) }.map(drop))
}

/// The table of an object that can only be closed.
pub const fn base_ops<T: Class>() -> fi_ops {
    fi_ops {
        size: size_of::<fi_ops>(),
        close: Some(close::<T>),
        bind: Some(nosys::of3),
        control: Some(nosys::of3),
        ops_open: Some(nosys::of5),
        tostr: Some(nosys::of3),
        ops_set: Some(nosys::of5),
    }
}
