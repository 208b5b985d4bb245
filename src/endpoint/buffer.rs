//! The buffers that a non-blocking call can own. Each keeps its bytes in place when it is moved.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use self::sealed::{Contiguous, ContiguousMut, Plain, Sink, Source};
use crate::error::{Error, Result};
use crate::memory::Layout;

/// A buffer that [`Endpoint::isend`](super::Endpoint::isend) can take.
///
/// These are a [`StableBuffer`] of bytes, such as `Vec<u8>` or [`PoolBuffer`](super::PoolBuffer), a
/// [`Typed`] buffer, an `Arc` of either, a [`Strided`](super::Strided) or [`Paged`](super::Paged) one of
/// those, and a `Vec` of send buffers, which is sent as one message.
pub trait SendBuffer: Source + Send + 'static {}

/// A buffer that [`Endpoint::irecv`](super::Endpoint::irecv) can take.
///
/// These are a [`StableBuffer`] of bytes that has `DerefMut`, a [`Typed`] buffer that has, a
/// [`Strided`](super::Strided) or [`Paged`](super::Paged) one of those, and a `Vec` of receive buffers,
/// which are filled in turn.
pub trait RecvBuffer: Sink + Send + 'static {}

impl<B: Source + Send + 'static> SendBuffer for B {}
impl<B: Sink + Send + 'static> RecvBuffer for B {}

/// The owner of a slice that stays where it is when the owner moves.
///
/// One of `[u8]` is a [`SendBuffer`], and with `DerefMut` a [`RecvBuffer`]. One of another slice
/// becomes so inside [`Typed`]. The `bytes` feature adds `Bytes` and `BytesMut`.
///
/// The endpoint may be locked while it dereferences a buffer, and while it drops one whose request
/// was given up, which it does on any thread. If either calls the endpoint, it never returns.
///
/// # Safety
/// Every call of `deref` and `deref_mut` gives the same slice. That stays valid while the value is
/// moved or leaked, and changes only through `deref_mut`. All this ends when the value is dropped,
/// or borrowed mutably for anything else.
///
/// ```
/// use std::ops::{Deref, DerefMut};
///
/// struct Frame(Box<[u8; 4096]>);
///
/// impl Deref for Frame {
///     type Target = [u8];
///
///     fn deref(&self) -> &[u8] {
///         &*self.0
///     }
/// }
///
/// impl DerefMut for Frame {
///     fn deref_mut(&mut self) -> &mut [u8] {
///         &mut *self.0
///     }
/// }
///
/// // SAFETY: the bytes are on the heap, and the frame alone owns them.
/// unsafe impl verbline::StableBuffer for Frame {}
///
/// # fn f(endpoint: &verbline::Endpoint) {
/// let receive = endpoint.irecv(0, Frame(Box::new([0; 4096])));
/// # }
/// ```
pub unsafe trait StableBuffer<T: ?Sized = [u8]>: Deref<Target = T> {}

// SAFETY: the elements are on the heap, and only the owner changes them.
unsafe impl<T> StableBuffer<[T]> for Vec<T> {}
// SAFETY: likewise.
unsafe impl<T> StableBuffer<[T]> for Box<[T]> {}
// SAFETY: the value is on the heap, and nobody can borrow it mutably while this exists.
unsafe impl<T: ?Sized> StableBuffer<T> for Arc<T> {}
// SAFETY: the elements are borrowed for ever.
unsafe impl<T> StableBuffer<[T]> for &'static [T] {}
// SAFETY: likewise.
unsafe impl<T> StableBuffer<[T]> for &'static mut [T] {}
#[cfg(feature = "bytes")]
// SAFETY: it points to bytes that lie elsewhere, and that never change.
unsafe impl StableBuffer for bytes::Bytes {}
#[cfg(feature = "bytes")]
// SAFETY: it points to bytes on the heap, and no other handle has its range.
unsafe impl StableBuffer for bytes::BytesMut {}

/// A buffer of plain data, which is sent and received as its bytes, with no copy.
///
/// It holds a `Vec<T>`, `Box<[T]>`, `Arc<[T]>`, `Arc<Vec<T>>` or any other [`StableBuffer<[T]>`](StableBuffer).
/// `T` is a number, an array, or a type that derives [`zerocopy`]'s `IntoBytes` and `Immutable` to be
/// sent, and `IntoBytes` and `FromBytes` to be received.
///
/// [`Status::len`](crate::Status::len) is still in bytes. A message that ends inside an element
/// gives [`Error::PartialElement`]. Nothing converts the byte order.
///
/// ```
/// use verbline::{Endpoint, Typed};
///
/// let endpoint = Endpoint::open()?;
/// let send = endpoint.isend(endpoint.this(), 0, Typed(vec![1.5f32, 2.5]));
/// let (status, Typed(tensor)) = endpoint.irecv(0, Typed(vec![0f32; 8])).wait();
/// assert_eq!(tensor[..status?.len / size_of::<f32>()], [1.5, 2.5]);
/// send.wait().0?;
/// # Ok::<(), verbline::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Typed<B>(pub B);

/// Nobody else may implement these, since soundness rests on the bytes staying put.
#[doc(hidden)]
pub(super) mod sealed {
    use super::{Layout, Result};

    pub trait Source {
        /// # Safety
        /// The buffer is kept, and not otherwise used, for as long as `layout` is.
        unsafe fn describe(&self, layout: &mut Layout) -> Result<()>;

        /// The message, if it is one piece.
        fn whole(&self) -> Option<&[u8]> {
            None
        }
    }

    pub trait Sink {
        /// # Safety
        /// The buffer is kept, and not otherwise used, for as long as `layout` is.
        unsafe fn describe_mut(&mut self, layout: &mut Layout) -> Result<()>;

        /// The room for the message, if it is one piece that takes any length.
        fn whole_mut(&mut self) -> Option<&mut [u8]> {
            None
        }
    }

    /// Elements that may be read as bytes.
    pub trait Plain {
        fn as_bytes(&self) -> &[u8];
    }

    pub trait Contiguous {
        fn bytes(&self) -> &[u8];
    }

    pub trait ContiguousMut {
        /// The size of an element, inside which no message may end.
        const ELEMENT: usize;

        fn bytes_mut(&mut self) -> &mut [u8];
    }
}

impl<B: StableBuffer> Contiguous for B {
    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        self
    }
}

impl<B: StableBuffer + DerefMut> ContiguousMut for B {
    const ELEMENT: usize = 1;

    #[inline(always)]
    fn bytes_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl<B: Contiguous> Contiguous for Arc<B> {
    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        B::bytes(self)
    }
}

impl<T: IntoBytes + Immutable> Plain for [T] {
    fn as_bytes(&self) -> &[u8] {
        IntoBytes::as_bytes(self)
    }
}

impl<T: IntoBytes + Immutable> Plain for Vec<T> {
    fn as_bytes(&self) -> &[u8] {
        IntoBytes::as_bytes(self.as_slice())
    }
}

impl<T, B> Contiguous for Typed<B>
where
    T: Plain + ?Sized + 'static,
    B: StableBuffer<T> + Deref<Target = T>,
{
    fn bytes(&self) -> &[u8] {
        T::as_bytes(&self.0)
    }
}

impl<T, B> ContiguousMut for Typed<B>
where
    T: IntoBytes + FromBytes + 'static,
    B: StableBuffer<[T]> + DerefMut<Target = [T]>,
{
    const ELEMENT: usize = size_of::<T>();

    fn bytes_mut(&mut self) -> &mut [u8] {
        <[T]>::as_mut_bytes(&mut self.0)
    }
}

impl<B: Contiguous> Source for B {
    #[inline]
    unsafe fn describe(&self, layout: &mut Layout) -> Result<()> {
        let bytes = self.bytes();
        // SAFETY: the bytes stay put and unchanged while the caller keeps the buffer.
        unsafe { layout.push(bytes.as_ptr(), bytes.len()) }
    }

    #[inline(always)]
    fn whole(&self) -> Option<&[u8]> {
        Some(self.bytes())
    }
}

impl<B: ContiguousMut> Sink for B {
    #[inline]
    unsafe fn describe_mut(&mut self, layout: &mut Layout) -> Result<()> {
        let bytes = &raw mut *self.bytes_mut();
        // SAFETY: the buffer alone owns the bytes, which stay put while the caller keeps it.
        layout.push_elements(B::ELEMENT, |layout| unsafe { layout.push(bytes.cast(), bytes.len()) })
    }

    #[inline(always)]
    fn whole_mut(&mut self) -> Option<&mut [u8]> {
        (B::ELEMENT == 1).then(|| self.bytes_mut())
    }
}

impl<B: Source> Source for Vec<B> {
    unsafe fn describe(&self, layout: &mut Layout) -> Result<()> {
        // SAFETY: keeping the list keeps its buffers.
        self.iter().try_for_each(|buffer| unsafe { buffer.describe(layout) })
    }
}

impl<B: Sink> Sink for Vec<B> {
    unsafe fn describe_mut(&mut self, layout: &mut Layout) -> Result<()> {
        // SAFETY: keeping the list keeps its buffers.
        self.iter_mut().try_for_each(|buffer| unsafe { buffer.describe_mut(layout) })
    }
}

/// `len`, if a buffer of this capacity can be set to it.
pub(super) fn fitting(len: usize, capacity: usize) -> Result<usize> {
    const TOO_LONG: &str = "this length is above the buffer's capacity: use a larger buffer";
    if len <= capacity { Ok(len) } else { Err(Error::Argument(TOO_LONG)) }
}
