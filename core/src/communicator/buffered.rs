//! Buffered sends. The attached buffer is a budget: copies live on the heap, and count against its size.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use crate::datatype::Buffer;
use crate::process::lock;
use crate::{Result, error};

/// Where a process, a communicator or a session keeps its attached buffer.
#[derive(Default)]
pub struct Attachment(Mutex<Option<Attached>>);

#[derive(Clone)]
struct Attached {
    /// Only handed back on detaching.
    address: usize,
    /// `None` is `MPI_BUFFER_AUTOMATIC`.
    size: Option<usize>,
    /// The bytes of the copies in flight. Each copy holds a clone.
    used: Arc<AtomicUsize>,
}

/// A message's copy, which gives its share of the budget back when it is dropped.
pub(super) struct Copy {
    bytes: Vec<u8>,
    used: Arc<AtomicUsize>,
}

impl Attachment {
    /// A size of `None` sets no limit.
    pub fn attach(&self, address: usize, size: Option<usize>) -> Result<()> {
        match &mut *lock(&self.0) {
            Some(_) => Err(error!(Buffer, "a buffer is already attached")),
            vacant => {
                *vacant = Some(Attached { address, size, used: Arc::default() });
                Ok(())
            }
        }
    }

    /// Returns the address and size that were attached, once the messages in the buffer have left.
    pub async fn detach(&self) -> Result<Option<(usize, Option<usize>)>> {
        self.flush().await?;
        Ok(lock(&self.0).take().map(|attached| (attached.address, attached.size)))
    }

    /// Ends when no message is in the buffer.
    pub fn flush(&self) -> impl Future<Output = Result<()>> + use<> {
        let used = lock(&self.0).as_ref().map(|attached| attached.used.clone()).unwrap_or_default();
        std::future::poll_fn(move |_| if used.load(Relaxed) == 0 { Poll::Ready(Ok(())) } else { Poll::Pending })
    }

    pub(super) fn is_attached(&self) -> bool {
        lock(&self.0).is_some()
    }

    pub(super) fn copy(&self, buffer: &Buffer) -> Result<Copy> {
        let (attached, length) = (lock(&self.0), buffer.len());
        let Some(Attached { size, used, .. }) = &*attached else {
            return Err(error!(Buffer, "a buffered send needs a buffer, and none is attached"));
        };
        let taken = used.load(Relaxed);
        if let Some(size) = size.filter(|size| taken + length > *size) {
            return Err(error!(
                Buffer,
                "{length} more bytes do not fit the attached buffer of {size}, which holds {taken}"
            ));
        }
        used.fetch_add(length, Relaxed);
        Ok(Copy { bytes: buffer.to_vec(), used: used.clone() })
    }
}

impl Copy {
    /// # Safety
    /// The copy must outlive every use of the buffer, which only reads it.
    pub(super) unsafe fn buffer(&self) -> Buffer {
        // SAFETY: the caller's promise; moving the copy does not move its bytes.
        unsafe { Buffer::from_raw(self.bytes.as_ptr().cast_mut(), self.bytes.len()) }
    }
}

impl Drop for Copy {
    fn drop(&mut self) {
        self.used.fetch_sub(self.bytes.len(), Relaxed);
    }
}
