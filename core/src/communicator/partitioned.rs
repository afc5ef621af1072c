//! Partitioned communication. Each partition leaves as a message of its own as soon as it is ready.
//!
//! The two sides are matched once, in the order of their initialisation, by a greeting that names a stream. The
//! partitions then travel with that stream as their tag, and their number as their check word.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::task::Poll;

use weft_backend::Peer;

use super::{Comm, offset};
use crate::datatype::Buffer;
use crate::sync::lock;
use crate::vci::Runner;
use crate::{Envelope, Pattern, Process, Rank, Request, Result, Source, State, Status, Tag, error};

/// A rank's partitioned requests.
#[derive(Default)]
struct Partitioned {
    sides: Mutex<HashMap<Request, Weak<Side>>>,
    streams: AtomicU32,
}

struct Side {
    comm: Comm,
    buffer: Buffer,
    partitions: usize,
    role: Role,
    round: Mutex<Round>,
}

enum Role {
    /// `None` sends to `MPI_PROC_NULL`.
    Sender(Option<(Peer, Envelope)>),
    /// The greeting's status, once it has come: its check word holds the stream and the sender's partitions.
    Receiver { greeting: Request, greeted: OnceLock<Result<Status>> },
}

#[derive(Default)]
struct Round {
    /// Which of the sender's partitions are ready, or have arrived. Empty between a sender's rounds.
    marked: Vec<bool>,
    /// Each with its packed copy, if it needs one.
    sends: Vec<(Request, Vec<u8>)>,
}

impl Comm {
    /// `MPI_Psend_init`, for a buffer of `partitions` equal parts.
    pub fn partitioned_send(&self, buffer: &Buffer, partitions: usize, to: Option<Rank>, tag: Tag) -> Result<Request> {
        let (process, count) = (self.process(), u32::try_from(partitions));
        let count =
            count.map_err(|_| error!(Arg, "{partitions} partitions are too many: the limit is {}", u32::MAX))?;
        let stream = process.extension::<Partitioned>().streams.fetch_add(1, Relaxed) & i32::MAX as u32;
        let address = self.address(to, tag)?;
        if let Some((peer, envelope)) = address {
            let check = u64::from(stream) << 32 | u64::from(count);
            let greeting = Envelope { context: self.context().with_offset(offset::GREETINGS), check, ..envelope };
            let send = self.call(|vci| vci.start_send(peer, greeting, &Buffer::empty(), false))?;
            process.free(send)?;
        }
        let (context, tag) = (self.context().with_offset(offset::PARTITIONS), Tag(stream as i32));
        self.partition(
            buffer,
            partitions,
            Role::Sender(address.map(|(peer, envelope)| (peer, Envelope { context, tag, ..envelope }))),
        )
    }

    /// `MPI_Precv_init`. The sender may cut the same bytes into other partitions.
    pub fn partitioned_receive(
        &self,
        buffer: &Buffer,
        partitions: usize,
        from: Source,
        tag: Option<Tag>,
    ) -> Result<Request> {
        let greeting = match self.pattern(from, tag)? {
            None => Request::FROM_NOBODY,
            Some(Pattern { source: None, .. }) => {
                return Err(error!(Rank, "a partitioned receive takes no MPI_ANY_SOURCE"));
            }
            Some(Pattern { tag: None, .. }) => return Err(error!(Tag, "a partitioned receive takes no MPI_ANY_TAG")),
            Some(pattern) => {
                let pattern = Pattern { context: self.context().with_offset(offset::GREETINGS), ..pattern };
                self.call(|vci| vci.post(pattern, &Buffer::empty()))?
            }
        };
        self.partition(buffer, partitions, Role::Receiver { greeting, greeted: OnceLock::new() })
    }

    fn partition(&self, buffer: &Buffer, partitions: usize, role: Role) -> Result<Request> {
        let side =
            Arc::new(Side { comm: self.clone(), buffer: buffer.clone(), partitions, role, round: Mutex::default() });
        let found = Arc::downgrade(&side);
        let request = self.plan_call(Box::new(move || side.clone().start()))?;
        let partitioned = self.process().extension::<Partitioned>();
        let mut sides = lock(&partitioned.sides);
        if sides.len() == sides.capacity() {
            sides.retain(|_, side| side.strong_count() > 0);
        }
        sides.insert(request, found);
        Ok(request)
    }
}

impl Process {
    /// `MPI_Pready` and its kin.
    pub fn mark_ready(&self, request: Request, partitions: impl IntoIterator<Item = usize>) -> Result<()> {
        let side = self.side(request)?;
        let Role::Sender(address) = side.role else { return Err(error!(Request, "the request is a receive")) };
        for partition in partitions {
            let (bytes, mut round) = (side.bytes_of(side.checked(partition)?, side.partitions), lock(&side.round));
            match round.marked.get_mut(partition) {
                None => return Err(error!(Request, "the request has not been started")),
                Some(true) => return Err(error!(Arg, "partition {partition} is already marked ready")),
                Some(marked) => *marked = true,
            }
            // SAFETY: the round keeps the copy until the send is complete.
            let (buffer, mut copy) = unsafe { side.part(&bytes) };
            side.buffer.pack(bytes.start, &mut copy);
            let send = address.map_or(Ok(Request::DONE), |(peer, envelope)| {
                side.comm.vci().lock().start_send(
                    peer,
                    Envelope { check: partition as u64, ..envelope },
                    &buffer,
                    false,
                )
            });
            round.sends.push((send?, copy));
        }
        side.comm.call(|vci| vci.notify());
        Ok(())
    }

    /// `MPI_Parrived`.
    pub fn has_arrived(&self, request: Request, partition: usize) -> Result<bool> {
        if request == Request::NULL {
            return Ok(true);
        }
        let side = self.side(request)?;
        let Role::Receiver { .. } = side.role else { return Err(error!(Request, "the request is a send")) };
        let wanted = side.bytes_of(side.checked(partition)?, side.partitions);
        let arrived = || {
            let marked = &lock(&side.round).marked;
            let each = side.buffer.len().checked_div(marked.len()).filter(|each| *each > 0)?;
            marked.get(wanted.start / each..wanted.end.div_ceil(each))?.iter().all(|arrived| *arrived).then_some(())
        };
        Ok(side
            .comm
            .test_for(|| Ok(if self.state(request)? == State::Pending { arrived() } else { Some(()) }))?
            .is_some())
    }

    fn side(&self, request: Request) -> Result<Arc<Side>> {
        let side = lock(&self.extension::<Partitioned>().sides).get(&request).and_then(Weak::upgrade);
        side.ok_or_else(|| error!(Request, "the request is not a partitioned one"))
    }
}

impl Side {
    fn checked(&self, partition: usize) -> Result<usize> {
        let missing = || error!(Arg, "partition {partition} does not exist: there are {}", self.partitions);
        (partition < self.partitions).then_some(partition).ok_or_else(missing)
    }

    fn bytes_of(&self, partition: usize, partitions: usize) -> Range<usize> {
        let each = self.buffer.len() / partitions;
        partition * each..(partition + 1) * each
    }

    /// Those bytes of the buffer in place, or, if it is noncontiguous, room for a packed copy of them.
    ///
    /// # Safety
    /// The copy must outlive every use of the buffer returned.
    unsafe fn part(&self, bytes: &Range<usize>) -> (Buffer, Vec<u8>) {
        if self.buffer.contiguous().is_some() || self.buffer.is_device_block() {
            return (self.buffer.part(bytes.clone()), Vec::new());
        }
        let mut copy = vec![0; bytes.len()];
        // SAFETY: the caller keeps the copy.
        (unsafe { Buffer::over(&mut copy) }, copy)
    }

    fn start(self: Arc<Self>) -> Result<Request> {
        let (comm, sends) = (self.comm.clone(), matches!(self.role, Role::Sender(_)));
        lock(&self.round).marked = vec![false; if sends { self.partitions } else { 0 }];
        let overlaps = !sends;
        comm.spawn_on(Runner::Background, overlaps, async move {
            if sends { self.sending().await } else { self.receiving().await }
        })
    }

    async fn sending(&self) -> Result<Status> {
        let all_ready = || lock(&self.round).sends.len() == self.partitions;
        std::future::poll_fn(|_| if all_ready() { Poll::Ready(()) } else { Poll::Pending }).await;
        let (round, mut sent) = (std::mem::take(&mut *lock(&self.round)), Ok(Status::EMPTY));
        for (send, _) in &round.sends {
            sent = sent.and(self.comm.process().pending(Ok(*send)).await.into_result());
        }
        self.comm.check_rank(None).and(sent)
    }

    async fn receiving(&self) -> Result<Status> {
        let (process, length) = (self.comm.process(), self.buffer.len());
        let Role::Receiver { greeting, greeted } = &self.role else { unreachable!("only a receiver receives") };
        if greeted.get().is_none() {
            let status = process.pending(Ok(*greeting)).await.into_result();
            greeted.get_or_init(|| status);
        }
        let greeting = greeted.wait().clone()?;
        let Source::Rank(source) = greeting.source else { return Ok(greeting) };
        let (stream, partitions) = (Tag((greeting.check >> 32) as i32), greeting.check as u32 as usize);
        let pattern = Pattern {
            context: self.comm.context().with_offset(offset::PARTITIONS),
            source: Some(source),
            tag: Some(stream),
        };
        lock(&self.round).marked = vec![false; partitions];
        let mut sent = 0;
        for _ in 0..partitions {
            let next = |_: &mut std::task::Context<'_>| {
                self.comm.vci().lock().probe_matched(&pattern).transpose().map_or(Poll::Pending, Poll::Ready)
            };
            let (message, status) = std::future::poll_fn(next).await?;
            let partition = status.check as usize % partitions;
            let bytes = self.bytes_of(partition, partitions);
            // SAFETY: the receive is awaited, or ended by being dropped, before the copy is dropped.
            let (buffer, copy) = unsafe { self.part(&bytes) };
            // Partitions of the wrong size are taken in all the same, so that the sender completes.
            let failure = process.pending(process.start_receive_matched(message, &buffer)).await.error;
            failure.filter(|error| error.class().is_fault()).map_or(Ok(()), Err)?;
            self.buffer.unpack(bytes.start, &copy);
            lock(&self.round).marked[partition] = status.bytes == bytes.len();
            sent += status.bytes;
        }
        if sent != length {
            return Err(error!(
                Truncate,
                "rank {source} sent {sent} bytes in partitions, and the receive is for {length}"
            ));
        }
        Ok(Status { bytes: length, check: 0, ..greeting })
    }
}

impl Drop for Side {
    fn drop(&mut self) {
        if let Role::Receiver { greeting, greeted } = &self.role
            && greeted.get().is_none()
        {
            // It stays posted, so that later receives still match the sends that they should.
            let _ = self.comm.process().free(*greeting);
        }
    }
}
