//! The program's own memory, registered once for all the transfers that use it.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Weak};

use nix::errno::Errno;

use super::buffer::{StableBuffer, fitting};
use super::{Endpoint, Shared};
use crate::device::Tenure;
use crate::error::{DeviceError, Error, Result};
use crate::memory::Span;

/// Keeps memory registered with an endpoint until it is dropped, or the endpoint closes.
#[derive(Debug)]
#[must_use]
pub struct Registration {
    _tenure: Tenure,
    /// It is dropped after the tenure, so that the service finds the device to be the last holder.
    unpinning: Unpinning,
}

/// Wakes the service when dropped, since that ticks seldom while there is no connection.
#[derive(Debug)]
struct Unpinning(Weak<Shared>);

impl Drop for Unpinning {
    fn drop(&mut self) {
        if let Some(shared) = self.0.upgrade().filter(|shared| !shared.origin.is_inherited()) {
            shared.runner.kick();
        }
    }
}

/// A buffer that [`Endpoint::register`] can keep registered. It is a slice of bytes, and any
/// non-blocking call can own it.
///
/// ```
/// let endpoint = verbline::Endpoint::open()?;
/// let mut buffer = verbline::Registered::new(vec![0; 1 << 20]);
/// endpoint.register(&mut buffer)?;
/// # Ok::<(), verbline::Error>(())
/// ```
pub struct Registered {
    /// They are dropped before the bytes are.
    registrations: Vec<Registration>,
    bytes: Vec<u8>,
    len: usize,
}

impl Endpoint {
    /// Pins `buffer` until it is dropped. Where the adapter has memory windows, a transfer to or
    /// from any part of it then makes no system call. Peers get no access by this.
    ///
    /// If it cannot be pinned and the endpoint has shared memory, it works as ordinary memory.
    pub fn register(&self, buffer: &mut Registered) -> Result<()> {
        let is_ours = |it: &Registration| it.unpinning.0.as_ptr() == Arc::as_ptr(&self.shared);
        if !buffer.registrations.iter().any(is_ours) {
            // SAFETY: the buffer never moves its bytes, and drops its registrations before them.
            let registration =
                unsafe { self.register_raw(buffer.bytes.as_mut_ptr(), buffer.bytes.len()) }?;
            buffer.registrations.push(registration);
        }
        Ok(())
    }

    /// Does what [`Endpoint::register`] does, for `len` writable bytes of any origin.
    ///
    /// # Safety
    /// Until the result is dropped, the memory is not freed, unmapped, moved or discarded. A later
    /// transfer at its address would use the old pages.
    pub unsafe fn register_raw(&self, start: *mut u8, len: usize) -> Result<Registration> {
        const UNFIT: Error = Error::Argument(
            "this memory cannot be registered: give a range that is mapped and writable",
        );
        start.addr().checked_add(len).ok_or(UNFIT)?;
        // SAFETY: the caller's promise is the same one.
        let tenure = unsafe { Tenure::new(Span::new(start, len), false) };
        let kept = if len == 0 {
            Ok(self.shared.hold(tenure))
        } else {
            self.shared.keep_registered(tenure)
        };
        kept.map_err(|error| match error {
            DeviceError::System { errno, .. } if errno == Errno::EFAULT as i32 => UNFIT,
            error => error.into(),
        })
    }
}

impl Shared {
    pub(super) fn keep_registered(
        self: &Arc<Self>,
        tenure: Tenure,
    ) -> Result<Registration, DeviceError> {
        self.lock().core.device_mut().keep_registered(&tenure)?;
        Ok(self.hold(tenure))
    }

    fn hold(self: &Arc<Self>, tenure: Tenure) -> Registration {
        Registration { _tenure: tenure, unpinning: Unpinning(Arc::downgrade(self)) }
    }
}

impl Registered {
    /// Takes the bytes where they are. No endpoint has registered them yet.
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        let bytes = bytes.into();
        Self { registrations: Vec::new(), len: bytes.len(), bytes }
    }

    /// The length that it was made with.
    pub fn capacity(&self) -> usize {
        self.bytes.len()
    }

    /// Sets how many bytes are sent, or may be received. It starts as the capacity.
    pub fn set_len(&mut self, len: usize) -> Result<()> {
        self.len = fitting(len, self.capacity())?;
        Ok(())
    }

    /// Ends its registrations, and gives all the bytes back.
    pub fn into_vec(self) -> Vec<u8> {
        self.bytes
    }
}

// SAFETY: the bytes are those of its `Vec`.
unsafe impl StableBuffer for Registered {}

impl Deref for Registered {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

impl DerefMut for Registered {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.len]
    }
}

impl std::fmt::Debug for Registered {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Registered")
            .field("len", &self.len)
            .field("capacity", &self.capacity())
            .finish()
    }
}
