//! Nonblocking receives of unknown length. Each is a schedule of the core's that probes, allocates and receives, so it
//! moves on within any call of its rank. A message that several would accept goes to the oldest.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use weft_core::deadlock::Purpose;
use weft_core::{Comm, Envelope, Pattern, Request as Id, Source, Status, Tag};

use crate::data::{Allocation, Data, Room, blank_vec, packed, writing};
use crate::job::lock;

/// What a rank's receives of unknown length ask for, until they are matched or cancelled.
#[derive(Default)]
pub(crate) struct Probes {
    /// Oldest first.
    unmatched: Mutex<BTreeMap<u64, Pattern>>,
    next: AtomicU64,
}

/// One such receive, as its request and its schedule share it.
pub(crate) struct Probing {
    probes: Arc<Probes>,
    number: u64,
    /// The message's elements, once all have arrived and are valid.
    pub arrived: Mutex<Option<Allocation>>,
}

impl Probes {
    /// What a report of deadlock says of a wait that may be for one of these.
    pub fn purpose(&self) -> Purpose {
        lock(&self.unmatched).values().next().map_or(Purpose::Requests, |pattern| Purpose::Probe(*pattern))
    }

    pub fn start<T: Data<K>, K>(
        self: &Arc<Self>,
        comm: &Comm,
        from: Source,
        tag: Option<Tag>,
    ) -> weft_core::Result<(Id, Arc<Probing>)> {
        fn allocate<T: Data<K>, K>(bytes: usize) -> (Allocation, Room) {
            let mut elements = blank_vec::<T, K>(bytes.div_ceil(packed::<T, K>().max(1)));
            // SAFETY: the schedule keeps the allocation until the receive and the check are over.
            let room = unsafe { writing(&mut elements) };
            (elements.into(), room)
        }
        self.start_with(comm, from, tag, allocate::<T, K>)
    }

    fn start_with(
        self: &Arc<Self>,
        comm: &Comm,
        from: Source,
        tag: Option<Tag>,
        allocate: fn(usize) -> (Allocation, Room),
    ) -> weft_core::Result<(Id, Arc<Probing>)> {
        // A bad argument is the call's error, and not the request's.
        comm.look(from, tag)?;
        let probing =
            Arc::new(Probing { probes: self.clone(), number: self.next.fetch_add(1, Relaxed), arrived: None.into() });
        let source = if let Source::Rank(rank) = from { Some(rank) } else { None };
        if from == Source::Nobody {
            return Ok((Id::FROM_NOBODY, probing));
        }
        lock(&self.unmatched).insert(probing.number, Pattern { context: comm.context(), source, tag });
        let (own, shared) = (comm.clone(), probing.clone());
        let schedule = async move {
            let Some((message, status)) = poll_fn(|_| shared.claim(&own, from, tag)).await? else {
                return Ok(Status { cancelled: true, ..Status::EMPTY });
            };
            // Should the schedule be dropped, the receive ends first, then the check, and the memory last.
            let (elements, room) = allocate(status.bytes);
            let receive = own.process().pending(own.process().start_receive_matched(message, &room.buffer));
            let status = receive.await.into_result()?;
            room.check.finish()?;
            *lock(&shared.arrived) = Some(elements);
            weft_core::Result::Ok(status)
        };
        let id = comm.process().spawn(comm.context(), schedule).inspect_err(|_| probing.cancel())?;
        Ok((id, probing))
    }
}

impl Probing {
    /// Takes the receive out of line, unless it has its message. Its schedule ends when it is next polled.
    pub fn cancel(&self) {
        lock(&self.probes.unmatched).remove(&self.number);
    }

    /// The matched message, or `None` if the receive was cancelled.
    fn claim(&self, comm: &Comm, from: Source, tag: Option<Tag>) -> Poll<weft_core::Result<Option<(Id, Status)>>> {
        let mut unmatched = lock(&self.probes.unmatched);
        if !unmatched.contains_key(&self.number) {
            return Poll::Ready(Ok(None));
        }
        let Some(Status { source: Source::Rank(source), tag: Some(tag), .. }) = comm.look(from, tag)? else {
            return Poll::Pending;
        };
        let envelope = Envelope { context: comm.context(), source, tag, check: 0 };
        if unmatched.range(..self.number).any(|(_, older)| older.accepts(&envelope)) {
            // The message came after the older receive was last polled, so both need another turn.
            comm.process().notify();
            return Poll::Pending;
        }
        let Some(claimed) = comm.claim(Source::Rank(source), Some(tag))? else {
            // Another thread has taken that message, and there may be more.
            comm.process().notify();
            return Poll::Pending;
        };
        unmatched.remove(&self.number);
        Poll::Ready(Ok(Some(claimed)))
    }
}
