//! Halo channels: each step writes one buffer into a neighbour's memory, with no matching and no round trip.
//!
//! A channel is a window of two counters, a send buffer and two receive buffers. Step `n` goes to the destination's
//! buffer `n % 2`, and its `ARRIVED` then becomes `n`. Starting step `n` gives up the data of step `n - 1`, so the source's
//! `RELEASED` becomes `n - 1`. Step `n` may be written once step `n - 2` is released; until then a task holds it back.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::task::Poll;

use bytemuck::{Pod, Zeroable, bytes_of, pod_collect_to_vec};
use weft_backend::machine::{Cores, claim_lines, prefetch_to_write};

use super::path::Path;
use super::{Placement, Target, Window};
use crate::collective::Operation;
use crate::datatype::Buffer;
use crate::deadlock::Purpose;
use crate::net::Access;
use crate::rma::opcode;
use crate::vci::{Runner, Urgency};
use crate::{Comm, Link, Rank, Request, Result, error};

/// The counters share a cache line: between two ranks that send to each other, one transfer of it brings both.
const ARRIVED: usize = 0;
const RELEASED: usize = 8;
const ALIGNMENT: usize = Channel::ALIGNMENT;
/// How many bytes of the next step's buffer are fetched ahead.
const PREPARED: usize = 4096;
const NOBODY: u32 = u32::MAX;

/// One rank's ends of a channel. One thread at a time may use it, as with a request.
pub struct Channel {
    ends: Arc<Ends>,
    /// The last step that was started; the first is 1.
    step: AtomicU64,
    active: AtomicBool,
    /// The task that makes this step's write, or `DONE`.
    writer: AtomicU32,
}

struct Ends {
    window: Window,
    own: Rank,
    destination: Option<Rank>,
    source: Option<Rank>,
    bytes: usize,
    /// The backend that wakes neighbours whose memory is mapped.
    waker: Option<Link>,
    path: Path,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct SetupRecord {
    destination: u32,
    source: u32,
    bytes: u64,
    names_nic: u64,
}

impl Channel {
    /// What every buffer is aligned to.
    pub const ALIGNMENT: usize = 4096;

    /// `MPIX_Channel_create`. `None` is `MPI_PROC_NULL`. Every rank gets the same error if the ranks' ends do not pair up.
    pub fn create(
        comm: &Comm,
        destination: Option<Rank>,
        source: Option<Rank>,
        bytes: usize,
        nic: Option<&str>,
    ) -> Result<Self> {
        comm.check_intra()?;
        let [to, from] = [destination, source].map(|rank| rank.map_or(NOBODY, |rank| rank.0));
        let record =
            SetupRecord { destination: to, source: from, bytes: bytes as u64, names_nic: nic.is_some().into() };
        let records: Vec<SetupRecord> =
            pod_collect_to_vec(&comm.allgather_bytes(Operation::WinCreate, bytes_of(&record))?);
        check(&records)?;
        // An absurd size saturates, and then fails as an allocation does.
        let size = bytes
            .checked_next_multiple_of(ALIGNMENT)
            .map_or(usize::MAX, |room| room.saturating_mul(3).saturating_add(ALIGNMENT));
        let window = Window::allocate(comm, size, 1, Placement::default())?;
        let nic = records.iter().any(|record| record.names_nic != 0).then_some(nic);
        let path = match Path::new(&window, destination, bytes, nic) {
            Ok(path) => path,
            // SAFETY: nothing else knows of the window.
            Err(error) => return unsafe { window.free() }.and(Err(error)),
        };
        for rank in [destination, source].into_iter().flatten().filter(|rank| *rank != comm.rank()) {
            window.route_to(rank)?;
            window.card_of(rank)?;
        }
        let waker = comm.vci().lock().view().2.mapping_link();
        let ends = Arc::new(Ends { window, own: comm.rank(), destination, source, bytes, waker, path });
        Ok(Self { ends, step: 0.into(), active: false.into(), writer: Request::DONE.bits().into() })
    }

    /// The bytes of each buffer.
    pub fn bytes(&self) -> usize {
        self.ends.bytes
    }

    /// It may be written at any time but between a start and the end of that step.
    #[inline]
    pub fn send_buffer(&self) -> *mut u8 {
        self.ends.own(ALIGNMENT)
    }

    /// `MPIX_Channel_start`.
    #[inline]
    pub fn start(&self) -> Result<()> {
        let (ends, step) = (&*self.ends, self.step.load(Relaxed) + 1);
        if self.active.load(Relaxed) {
            return Err(error!(
                Request,
                "step {} of the channel is not finished: call MPIX_Channel_wait first",
                step - 1
            ));
        }
        self.step.store(step, Relaxed);
        self.active.store(true, Relaxed);
        // The release goes first, so that the source can prepare its next step while it waits in this one.
        if let Some(rank) = ends.source.filter(|_| step > 1) {
            ends.give_up(rank, step - 1);
            ends.signal(rank, RELEASED, step - 1)?;
        }
        match ends.destination {
            None => {}
            Some(rank) if ends.path.remote.is_none() && ends.may_write(step) => ends.write(rank, step)?,
            Some(rank) => self.write_later(rank, step)?,
        }
        ends.prepare(step + 1);
        ends.send_queued();
        Ok(())
    }

    #[cold]
    fn write_later(&self, rank: Rank, step: u64) -> Result<()> {
        let (ends, window) = (self.ends.clone(), &self.ends.window);
        let writer = window.comm.spawn_on(Runner::Background, ends.path.remote.is_some(), async move {
            poll_fn(|_| match ends.window.comm.check_collectives() {
                Ok(()) if !ends.may_write(step) => Poll::Pending,
                checked => Poll::Ready(checked),
            })
            .await?;
            match ends.put(rank, step)? {
                Some(put) => {
                    ends.window.process().pending(Ok(put)).await.into_result()?;
                    ends.signal(rank, ARRIVED, step)?;
                }
                None => ends.write(rank, step)?,
            }
            ends.window.comm.vci().lock().flush();
            Ok(())
        })?;
        self.writer.store(writer.bits(), Relaxed);
        Ok(())
    }

    /// `MPIX_Channel_wait`: the data that came, valid until the next start. With no source it is all zeroes.
    #[inline]
    pub fn wait(&self) -> Result<*mut u8> {
        let window = &self.ends.window;
        window.comm.wait_in(&Purpose::Call("MPIX_Channel_wait", window.comm.context()), || self.finished())
    }

    /// `MPIX_Channel_test`.
    pub fn test(&self) -> Result<Option<*mut u8>> {
        self.ends.window.comm.test_for(|| self.finished())
    }

    /// A step is finished when its data has come, and no neighbour depends on this rank for it any more.
    #[inline]
    fn finished(&self) -> Result<Option<*mut u8>> {
        let (ends, step) = (&*self.ends, self.step.load(Relaxed));
        if !self.active.load(Relaxed) {
            return Err(error!(Request, "the channel has no step under way: call MPIX_Channel_start first"));
        }
        // Each step depends on the neighbours' earlier ones, so the death of any member ends them all.
        let fault = ends.window.comm.check_collectives();
        if fault.is_ok() && ends.source.is_some() && ends.counter(ARRIVED).load(Acquire) < step {
            return Ok(None);
        }
        let writer = Request::from_bits(self.writer.load(Relaxed));
        if writer != Request::DONE {
            let Some(completion) = ends.window.process().take(writer)? else { return Ok(None) };
            self.writer.store(Request::DONE.bits(), Relaxed);
            completion.into_result().inspect_err(|_| self.active.store(false, Relaxed))?;
        }
        let mut neighbours = [ends.destination, ends.source].into_iter().flatten();
        if ends.window.has_traffic.load(Relaxed)
            && ends.window.with_origin(|it| neighbours.any(|rank| it.pending_at(rank) > 0))
        {
            return Ok(None);
        }
        self.active.store(false, Relaxed);
        fault.map(|()| Some(ends.own(ends.receive_buffer(step))))
    }

    /// See [`Window::abandon`].
    ///
    /// # Safety
    /// Neither the channel nor its buffers are used again.
    pub unsafe fn abandon(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.ends.window.abandon() }
    }

    /// `MPIX_Channel_free`, which is collective. It fails, and leaves the channel as it is, while a step is under way.
    ///
    /// # Safety
    /// Once this has succeeded, neither the channel nor its buffers are used.
    pub unsafe fn free(&self) -> Result<()> {
        if self.active.load(Relaxed) {
            return Err(error!(Request, "a step of the channel is under way: call MPIX_Channel_wait first"));
        }
        // SAFETY: the caller's promise.
        unsafe { self.ends.window.free_after(|| self.ends.path.close(&self.ends.window)) }
    }
}

impl Ends {
    #[inline]
    fn target(&self, rank: Rank) -> &Target {
        self.window.targets.at(rank)
    }

    /// In a neighbour's address space. Its card has been known since the channel was made.
    #[inline]
    fn address(&self, rank: Rank, offset: usize) -> Result<u64> {
        Ok(self.window.card_of(rank)?.region.base + offset as u64)
    }

    #[inline]
    fn own(&self, offset: usize) -> *mut u8 {
        self.target(self.own).mapped.wrapping_add(offset)
    }

    #[inline]
    fn receive_buffer(&self, step: u64) -> usize {
        ALIGNMENT + self.bytes.next_multiple_of(ALIGNMENT) * (1 + step as usize % 2)
    }

    #[inline]
    fn counter(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the counters are aligned, lie in the window, and are only ever accessed atomically.
        unsafe { AtomicU64::from_ptr(self.own(offset).cast()) }
    }

    #[inline]
    fn may_write(&self, step: u64) -> bool {
        step <= self.counter(RELEASED).load(Acquire) + 2
    }

    /// Takes the first cache lines of a later step's buffer from the destination, if that has released it, so that the
    /// write will not have to wait for them.
    #[inline]
    fn prepare(&self, step: u64) {
        let Some(target) = self.destination.map(|rank| self.target(rank)) else { return };
        if target.mapped_size > 0 && self.may_write(step) {
            let buffer = target.mapped.wrapping_add(self.receive_buffer(step));
            (0..self.bytes.min(PREPARED))
                .step_by(64)
                .for_each(|line| prefetch_to_write::<0>(buffer.wrapping_add(line)));
        }
    }

    /// Before a step's buffer is released: a Zen core hands lines that it has written back to their next writer far faster
    /// than those that it has only read. The source's `prepare` sees to the first few.
    #[inline]
    fn give_up(&self, source: Rank, step: u64) {
        if self.bytes > PREPARED && self.target(source).mapped_size > 0 && Cores::here() == Cores::Zen {
            // SAFETY: the program has given the buffer up, and the source does not have it yet.
            unsafe { claim_lines(self.own(self.receive_buffer(step)), self.bytes) };
        }
    }

    /// The send buffer, which the program leaves alone until the step is finished.
    #[inline]
    fn data(&self) -> Buffer {
        // SAFETY: it lies in this rank's part of the window.
        unsafe { Buffer::from_raw(self.own(ALIGNMENT), self.bytes) }
    }

    /// Writes a step and says so. That may leave active messages queued.
    #[inline]
    fn write(&self, rank: Rank, step: u64) -> Result<()> {
        let (target, offset) = (self.target(rank), self.receive_buffer(step));
        if target.mapped_size > 0 {
            // SAFETY: the buffer lies in the destination's part of the window, and has been released.
            unsafe { Buffer::from_raw(target.mapped.add(offset), self.bytes) }.copy_from(&self.data());
        } else if self.bytes > 0 {
            self.window.note_traffic(rank);
            let address = self.address(rank, offset)?;
            let departure = self.window.with_origin(|origin| {
                let message = origin.message(opcode::PUT).at(address, self.bytes);
                origin.send(rank, message, (&[], &self.data()), None)
            });
            self.window.process().free(departure?)?;
        }
        self.signal(rank, ARRIVED, step)
    }

    /// Sets a neighbour's counter, after all that was written to it before. That may leave an active message queued.
    #[inline]
    fn signal(&self, rank: Rank, counter: usize, value: u64) -> Result<()> {
        let target = self.target(rank);
        if target.mapped_size == 0 {
            self.window.note_traffic(rank);
            let address = self.address(rank, counter)?;
            return self.window.with_origin(|origin| origin.signal(rank, address, value));
        }
        // SAFETY: as in `counter`.
        unsafe { AtomicU64::from_ptr(target.mapped.add(counter).cast()) }.store(value, Release);
        let Some(link) = self.waker.filter(|_| rank != self.own) else { return Ok(()) };
        let mut vci = self.window.comm.vci().lock();
        vci.notify();
        let (net, transport) = vci.network();
        net.check()?;
        Ok(transport.backend(link).wake(target.peer)?)
    }

    #[inline]
    fn send_queued(&self) {
        self.window.comm.call(|vci| {
            vci.flush();
            (!vci.net().is_drained()).then(|| vci.want_progress_thread(Urgency::Eventually));
        });
    }

    /// Starts to write a step with the backend's remote memory, until it is visible. `None` if the path has none.
    fn put(&self, rank: Rank, step: u64) -> Result<Option<Request>> {
        let Some((region, key)) = self.path.remote.clone() else { return Ok(None) };
        let remote = (region.link, self.address(rank, self.receive_buffer(step))?, key);
        self.window
            .send_to(rank, |origin| origin.transfer(rank, Access::PutAndFlush, (&self.data(), Some(region)), remote))
    }
}

fn check(records: &[SetupRecord]) -> Result<()> {
    let name = |rank: u32| if rank == NOBODY { "MPI_PROC_NULL".into() } else { format!("rank {rank}") };
    for (rank, record) in (0..).zip(records) {
        let partner = |other: u32| {
            let missing =
                || error!(Rank, "rank {rank} names rank {other}, and the communicator has {} ranks", records.len());
            (other != NOBODY).then(|| records.get(other as usize).ok_or_else(missing)).transpose()
        };
        let (to, from) = (record.destination, record.source);
        if let Some(receiver) = partner(to)? {
            if receiver.source != rank {
                return Err(error!(Rank, "rank {rank} sends to rank {to}, whose source is {}", name(receiver.source)));
            } else if receiver.bytes != record.bytes {
                return Err(error!(
                    Count,
                    "rank {rank} sends {} bytes to rank {to}, which expects {}", record.bytes, receiver.bytes
                ));
            }
        }
        if let Some(sender) = partner(from)?.filter(|sender| sender.destination != rank) {
            return Err(error!(
                Rank,
                "rank {rank} receives from rank {from}, whose destination is {}",
                name(sender.destination)
            ));
        }
    }
    Ok(())
}
