//! Buffered sends. The attached buffer is a budget: copies live on the heap, and count against its size.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use hashbrown::HashMap;
use weft_backend::Peer;

use super::Comm;
use crate::datatype::Buffer;
use crate::sync::lock;
use crate::{Envelope, Process, Result, error};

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
struct Copy {
    bytes: Vec<u8>,
    used: Arc<AtomicUsize>,
}

/// The buffers of the process, under 0, and of its sessions.
#[derive(Default)]
struct Attachments(Mutex<HashMap<u32, Arc<Attachment>>>);

impl Process {
    /// The buffer of `MPI_Buffer_attach`.
    pub fn attachment(&self) -> Arc<Attachment> {
        self.session_attachment(0)
    }

    /// The buffer of `MPI_Session_attach_buffer`.
    pub fn session_attachment(&self, session: u32) -> Arc<Attachment> {
        lock(&self.extension::<Attachments>().0).entry(session).or_default().clone()
    }

    /// Forgets a session's buffer, once the messages in it have left.
    pub fn end_session(&self, session: u32) -> Result<()> {
        let attachment = lock(&self.extension::<Attachments>().0).remove(&session);
        attachment.map_or(Ok(()), |attachment| self.block_on(attachment.flush()))
    }
}

impl Comm {
    /// A buffered send uses the communicator's buffer, or else its session's, or else the process's.
    #[cold]
    pub(super) fn send_copy(&self, peer: Peer, envelope: Envelope, buffer: &Buffer) -> Result<()> {
        let process = self.process();
        let of_session = lock(&process.extension::<Attachments>().0).get(&self.group().session()).cloned();
        let shared = of_session.filter(|it| it.is_attached()).unwrap_or_else(|| process.attachment());
        let attachment = if self.attachment().is_attached() { self.attachment() } else { &shared };
        // Progress may free room, and it moves earlier copies on in a program that only sends.
        if attachment.holds_copies() {
            process.vcis().progress(self.vci())?;
        }
        let mut copy = Box::new(attachment.copy(buffer)?);
        self.call(|vci| {
            // SAFETY: the operation owns the copy until the send is complete; moving it does not move its bytes.
            let send = vci.start_send(peer, envelope, &unsafe { Buffer::over(&mut copy.bytes) }, false)?;
            vci.net().ops.get(send).into_iter().zip([copy]).for_each(|(op, copy)| op.own(copy));
            vci.net().ops.abandon(send).map(drop)
        })
    }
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

    fn is_attached(&self) -> bool {
        lock(&self.0).is_some()
    }

    fn holds_copies(&self) -> bool {
        lock(&self.0).as_ref().is_some_and(|attached| attached.used.load(Relaxed) > 0)
    }

    fn copy(&self, buffer: &Buffer) -> Result<Copy> {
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

impl Drop for Copy {
    fn drop(&mut self) {
        self.used.fetch_sub(self.bytes.len(), Relaxed);
    }
}
