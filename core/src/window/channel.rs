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
use weft_backend::Transfer;
use weft_backend::instance::Instance;
use weft_backend::machine::{copy_data, prefetch_to_write};

use super::create::exchange;
use super::rail::{Path, Rail};
use super::remote::ORDERS;
use super::{Placement, Target, Window};
use crate::datatype::Buffer;
use crate::deadlock::Purpose;
use crate::protocol::{Engine, Order, verb};
use crate::request::table::Requests;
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
    rail: Rail,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Wish {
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
        let wish = Wish { destination: to, source: from, bytes: bytes as u64, names_nic: nic.is_some().into() };
        let wishes: Vec<Wish> = pod_collect_to_vec(&exchange(comm, bytes_of(&wish).into())?);
        check(&wishes)?;
        // An absurd size saturates, and then fails as an allocation does.
        let size = bytes
            .checked_next_multiple_of(ALIGNMENT)
            .map_or(usize::MAX, |room| room.saturating_mul(3).saturating_add(ALIGNMENT));
        let window = Window::allocate(comm, size, 1, Placement::default())?;
        let nic = wishes.iter().any(|wish| wish.names_nic != 0).then_some(nic);
        let rail = match Rail::new(&window, destination, bytes, nic) {
            Ok(rail) => rail,
            // SAFETY: nothing else knows of the window.
            Err(error) => return unsafe { window.free() }.and(Err(error)),
        };
        for rank in [destination, source].into_iter().flatten().filter(|rank| *rank != comm.rank()) {
            comm.process().link_to(comm.group().peer(rank))?;
        }
        let waker = comm.process().engine().transport.mapping_link();
        let ends = Arc::new(Ends { window, own: comm.rank(), destination, source, bytes, waker, rail });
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
        let mut ordered = false;
        // The release goes first, so that the source can prepare its next step while it waits in this one.
        if let Some(rank) = ends.source.filter(|_| step > 1) {
            ordered = ends.signal(rank, RELEASED, step - 1)?;
        }
        match ends.destination {
            None => {}
            Some(rank) if ends.rail.path.is_none() && ends.may_write(step) => ordered |= ends.write(rank, step)?,
            Some(rank) => self.write_later(rank, step)?,
        }
        ends.prepare(step + 1);
        if ordered { ends.window.process().engine().answer() } else { Ok(()) }
    }

    #[cold]
    fn write_later(&self, rank: Rank, step: u64) -> Result<()> {
        let (ends, window) = (self.ends.clone(), &self.ends.window);
        let writer = window.process().spawn(window.comm.context(), async move {
            poll_fn(|_| if ends.may_write(step) { Poll::Ready(()) } else { Poll::Pending }).await;
            match &ends.rail.path {
                Some(path) if ends.put(path, rank, step).await? => ends.signal(rank, ARRIVED, step)?,
                _ => ends.write(rank, step)?,
            };
            ends.window.process().engine().answer()
        })?;
        self.writer.store(writer.bits(), Relaxed);
        Ok(())
    }

    /// `MPIX_Channel_wait`: the data that came, valid until the next start. With no source it is all zeroes.
    #[inline]
    pub fn wait(&self) -> Result<*mut u8> {
        let window = &self.ends.window;
        window.process().wait_in(&Purpose::Call("MPIX_Channel_wait", window.comm.context()), || self.finished())
    }

    /// `MPIX_Channel_test`.
    pub fn test(&self) -> Result<Option<*mut u8>> {
        self.ends.window.process().test_for(|| self.finished())
    }

    /// A step is finished when its data has come, and no neighbour depends on this rank for it any more.
    #[inline]
    fn finished(&self) -> Result<Option<*mut u8>> {
        let (ends, step) = (&*self.ends, self.step.load(Relaxed));
        if !self.active.load(Relaxed) {
            return Err(error!(Request, "the channel has no step under way: call MPIX_Channel_start first"));
        } else if ends.source.is_some() && ends.counter(ARRIVED).load(Acquire) < step {
            return Ok(None);
        }
        let writer = Request::from_bits(self.writer.load(Relaxed));
        if writer != Request::DONE {
            let Some(completion) = ends.window.process().take(writer)? else { return Ok(None) };
            self.writer.store(Request::DONE.bits(), Relaxed);
            completion.into_result()?;
        }
        if [ends.destination, ends.source].into_iter().flatten().any(|rank| ends.window.pending_at(rank) > 0) {
            return Ok(None);
        }
        self.active.store(false, Relaxed);
        Ok(Some(ends.own(ends.receive_buffer(step))))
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
        unsafe { self.ends.window.free_after(|| self.ends.rail.close(self.ends.window.process())) }
    }
}

impl Ends {
    #[inline]
    fn target(&self, rank: Rank) -> &Target {
        &self.window.targets[rank.0 as usize]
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

    /// Writes a step and says so. True if that has left orders to be sent.
    #[inline]
    fn write(&self, rank: Rank, step: u64) -> Result<bool> {
        let (target, offset) = (self.target(rank), self.receive_buffer(step));
        if target.mapped_size > 0 {
            // SAFETY: both buffers have `bytes` bytes, and the destination has released its own.
            unsafe { copy_data(self.own(ALIGNMENT), target.mapped.add(offset), self.bytes) };
        } else if self.bytes > 0 {
            self.order_write(rank, offset)?;
        }
        self.signal(rank, ARRIVED, step)
    }

    fn order(&self, verb: u8, rank: Rank, offset: usize, bytes: usize) -> Order {
        let mut order = Order { address: self.target(rank).base + offset as u64, ..self.window.order(verb) };
        order.terms.bytes = bytes as u64;
        order
    }

    /// A request that nobody holds, and that `finished` sees in the window's count.
    fn departure(&self, requests: &mut Requests, rank: Rank) -> Result<Request> {
        let request = self.window.track(requests, rank, Buffer::empty(), 1)?;
        requests.abandon(request).map(|_| request)
    }

    #[inline(never)]
    fn order_write(&self, rank: Rank, offset: usize) -> Result<()> {
        // SAFETY: the program leaves the send buffer alone until the step is finished.
        let (data, order) = (
            unsafe { Buffer::from_raw(self.own(ALIGNMENT), self.bytes) },
            self.order(verb::PUT, rank, offset, self.bytes),
        );
        let peer = self.target(rank).peer;
        self.window.process().engine().order(peer, &order, &[], &data, |requests| self.departure(requests, rank))
    }

    /// Sets a neighbour's counter, after all that was written to it before. True if that has left an order to be sent.
    #[inline]
    fn signal(&self, rank: Rank, counter: usize, value: u64) -> Result<bool> {
        let (target, process) = (self.target(rank), self.window.process());
        if target.mapped_size == 0 {
            return self.order_signal(&mut process.engine(), rank, counter, value).map(|()| true);
        }
        // SAFETY: as in `counter`.
        unsafe { AtomicU64::from_ptr(target.mapped.add(counter).cast()) }.store(value, Release);
        if let Some(link) = self.waker.filter(|_| rank != self.own) {
            process.with_backend(link, |backend| backend.wake(target.peer))?;
        }
        Ok(false)
    }

    #[inline(never)]
    fn order_signal(&self, engine: &mut Engine, rank: Rank, counter: usize, value: u64) -> Result<()> {
        let (target, departure) = (self.target(rank), self.departure(&mut engine.mail.requests, rank)?);
        self.window.mark(target, ORDERS);
        engine.order_word(target.peer, &self.order(verb::SIGNAL, rank, counter, size_of::<u64>()), value, departure);
        Ok(())
    }

    /// Writes a step with the backend's remote memory, until it is visible. False if the backend refuses.
    async fn put(&self, path: &Path, rank: Rank, step: u64) -> Result<bool> {
        let (target, process) = (self.target(rank), self.window.process());
        let request = self.window.track(&mut process.engine().mail.requests, rank, Buffer::empty(), 1)?;
        let token = request.bits().into();
        let call = async |call: &(dyn Fn(&mut Instance) -> super::remote::Called + Sync)| {
            poll_fn(|_| {
                self.window.try_backend(path.link, request, call).transpose().map_or(Poll::Pending, Poll::Ready)
            })
            .await
        };
        let mut accepted = true;
        for start in (0..self.bytes).step_by(path.longest) {
            let put = |backend: &mut Instance| {
                let transfer = Transfer {
                    peer: target.peer,
                    local: self.own(ALIGNMENT + start),
                    local_region: path.region,
                    remote: target.base + (self.receive_buffer(step) + start) as u64,
                    key: path.key.as_ptr(),
                    key_length: path.key.len(),
                    length: path.longest.min(self.bytes - start),
                    token,
                };
                // SAFETY: both buffers lie in regions that stay registered until the channel is freed.
                unsafe { backend.put(&transfer) }
            };
            accepted = accepted && call(&put).await?;
        }
        call(&|backend| backend.flush(target.peer, token)).await?;
        process.engine().mail.requests.settle(request, 1);
        process.pending(Ok(request)).await.into_result().map(|_| accepted)
    }
}

fn check(wishes: &[Wish]) -> Result<()> {
    let name = |rank: u32| if rank == NOBODY { "MPI_PROC_NULL".into() } else { format!("rank {rank}") };
    for (rank, wish) in (0..).zip(wishes) {
        let partner = |other: u32| {
            let missing =
                || error!(Rank, "rank {rank} names rank {other}, and the communicator has {} ranks", wishes.len());
            (other != NOBODY).then(|| wishes.get(other as usize).ok_or_else(missing)).transpose()
        };
        let (to, from) = (wish.destination, wish.source);
        if let Some(receiver) = partner(to)? {
            if receiver.source != rank {
                return Err(error!(Rank, "rank {rank} sends to rank {to}, whose source is {}", name(receiver.source)));
            } else if receiver.bytes != wish.bytes {
                return Err(error!(
                    Count,
                    "rank {rank} sends {} bytes to rank {to}, which expects {}", wish.bytes, receiver.bytes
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
