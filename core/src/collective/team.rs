//! A backend's team: the entries of one communicator's table that the backend has replaced.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Poll;

use weft_backend::table::{self as entry, FEATURE_COLLECTIVES};
use weft_backend::{Level, Peer};

use super::check::{Check, Operation, Other};
use super::exchange::{combine_words, share};
use super::memory::View;
use super::sequence::SequenceNumber;
use super::subgroup::Subgroup;
use super::table::Table;
use crate::net::{Offloaded, TeamId};
use crate::reduction::{Kernel, Reducer};
use crate::vci::{Locked, Vci};
use crate::{Comm, Context, Error, Rank, Request, Result, accelerator, error};

/// No member has this place.
const NO_MISMATCH: u64 = u64::MAX;
/// The operations that have data, and combine none.
const ONLY_MOVE_DATA: u32 =
    1 << entry::COLLECTIVE_BROADCAST | 1 << entry::COLLECTIVE_ALLGATHER | 1 << entry::COLLECTIVE_ALLTOALL;

pub struct Team {
    pub backend: String,
    vci: Arc<Vci>,
    id: TeamId,
    /// A bit for each `COLLECTIVE_` operation that it does.
    operations: u32,
    /// Whether it may reduce floating-point numbers.
    takes_floating: bool,
    /// The communicator's rank for each place.
    members: Vec<Rank>,
    /// It changes under the VCI's lock.
    released: AtomicBool,
    /// Where the backend reports another member's place and check word. A team is of no use after that, so it stays.
    mismatch: Box<[AtomicU64; 2]>,
}

/// One collective on contiguous bytes, as [`weft_backend::Collective`] describes it.
#[derive(Clone, Copy)]
pub struct Work<'a> {
    pub operation: u32,
    root: usize,
    send: View<'a>,
    receive: View<'a>,
    bytes: usize,
    reducer: Option<&'a Reducer>,
}

impl<'a> Work<'a> {
    pub const BARRIER: Self = Self::blocks(entry::COLLECTIVE_BARRIER, View::EMPTY, View::EMPTY, 0);

    pub const fn blocks(operation: u32, send: View<'a>, receive: View<'a>, bytes: usize) -> Self {
        Self { operation, root: 0, send, receive, bytes, reducer: None }
    }

    #[inline]
    pub fn broadcast(data: View<'a>, root: usize) -> Self {
        Self { root, ..Self::blocks(entry::COLLECTIVE_BROADCAST, data, data, data.len()) }
    }

    #[inline]
    pub fn reduction(operation: u32, send: View<'a>, receive: View<'a>, reducer: &'a Reducer, root: usize) -> Self {
        Self { operation, root, send, receive, bytes: send.len(), reducer: Some(reducer) }
    }

    #[inline]
    pub fn reduce_scatter(send: View<'a>, receive: View<'a>, reducer: &'a Reducer) -> Self {
        Self { bytes: receive.len(), ..Self::reduction(entry::COLLECTIVE_REDUCE_SCATTER, send, receive, reducer, 0) }
    }
}

/// Combines with a built-in kernel, which is the context, so that a collective points to nothing but its buffers.
unsafe extern "C" fn combine(kernel: *const c_void, earlier: *const u8, later: *const u8, out: *mut u8, bytes: usize) {
    // SAFETY: `Team::start` has made the context from a kernel, and the backend promises what that asks for.
    unsafe { std::mem::transmute::<*const c_void, Kernel>(kernel)(earlier, later, out, bytes) }
}

/// Releases a team whose collective is given up half way, so that the backend forgets its buffers.
struct Running<'a>(&'a Team, Request);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        // The error that ended the collective is the one to report.
        let _ = self.0.release();
        let _ = self.0.vci.lock().net().ops.abandon(self.1);
    }
}

impl Team {
    /// Asks the backend that joins a subgroup for a team. All members get one, or none does.
    pub async fn set_up(subgroup: &Subgroup<'_>, table: &Table) -> Result<Option<Self>> {
        if subgroup.size == 1 {
            return Ok(None);
        }
        let (process, context) = (subgroup.comm.process(), subgroup.comm.context().0);
        let passed_over = |error: &Error| {
            process.log(Level::Info, format_args!("communicator {context:#x} keeps its default collectives: {error}"));
        };
        let mut setup = Vec::new();
        let team = Self::create(subgroup, table, &mut setup).inspect_err(passed_over).ok().flatten();
        let offer = team.as_ref().map_or(0, |team| u64::from(team.operations) << 32 | setup.len() as u64);
        // No bit is set in both words if all offer the same.
        let mut offers = [offer, !offer, accelerator::has_seen_device_memory().into()];
        combine_words(subgroup, &mut offers).await?;
        let Some(mut team) = team.filter(|_| offers[0] & offers[1] == 0) else { return Ok(None) };
        if offers[2] != 0 {
            // A team would take through the host what messages copy from device to device.
            team.operations &= !ONLY_MOVE_DATA;
        }
        let setups = share(subgroup, &setup).await?;
        let joined = {
            let mut vci = team.vci.lock();
            let (net, transport) = vci.network();
            net.join_team(transport, team.id, &setups).inspect_err(passed_over).unwrap_or(false)
        };
        if share(subgroup, &[joined.into()]).await?.contains(&0) {
            return Ok(None);
        }
        if subgroup.rank == 0 {
            let (backend, table) = (&team.backend, table.name);
            process.log(Level::Info, format_args!("{backend} replaces the {table} table of communicator {context:#x}"));
        }
        Ok(Some(team))
    }

    fn create(subgroup: &Subgroup<'_>, table: &Table, setup: &mut Vec<u8>) -> Result<Option<Self>> {
        let peer_of = |place: usize| subgroup.comm.group().peer(subgroup.member(place));
        let mut locked = subgroup.comm.vci().lock();
        locked.reach(peer_of(subgroup.after(1)));
        let (net, transport) = locked.network();
        net.check()?;
        let link = net.connected(peer_of(subgroup.after(1)), transport)?.route.link;
        let (backend, can) = (transport.backend(link).name().to_owned(), *transport.backend(link).capabilities());
        let operations = can.collectives & subgroup.layout.free_operations();
        if !can.has(FEATURE_COLLECTIVES) || operations == 0 {
            return Ok(None);
        }
        let members: Vec<Rank> = (0..subgroup.size).map(|place| subgroup.member(place)).collect();
        let peers: Box<[Peer]> = (0..subgroup.size).map(peer_of).collect();
        for peer in peers.iter().filter(|peer| **peer != subgroup.comm.process().own()) {
            locked.reach(*peer);
            let (net, transport) = locked.network();
            if net.connected(*peer, transport)?.route.link != link {
                return Ok(None);
            }
        }
        let (net, transport) = locked.network();
        Ok(net.create_team(transport, (link, subgroup.comm.context()), peers, setup)?.map(|id| Self {
            backend,
            vci: subgroup.comm.shared_vci(),
            id,
            operations,
            takes_floating: table.reduces_like_a_team(),
            members,
            released: AtomicBool::new(false),
            mismatch: Box::new([NO_MISMATCH.into(), 0.into()]),
        }))
    }

    #[inline(always)]
    pub fn replaces(&self, operation: u32) -> bool {
        self.operations & 1 << operation != 0
    }

    #[inline(always)]
    pub fn takes(&self, work: &Work<'_>) -> bool {
        self.replaces(work.operation) && (self.takes_floating || !matches!(work.reducer, Some(it) if it.is_floating()))
    }

    /// Offers the backend a collective, whose reduction is a built-in one. If it starts, [`Team::finish`] must follow
    /// before its buffers go.
    #[inline(always)]
    pub fn start(&self, vci: &mut Locked<'_>, context: Context, work: &Work<'_>, check: Check) -> Result<Offloaded> {
        #[cold]
        fn released() -> Error {
            error!(Other, "the communicator cannot be used for this: an earlier collective on it failed")
        }
        if self.released.load(Relaxed) {
            return Err(released());
        }
        let kernel = work.reducer.and_then(Reducer::kernel);
        let call = weft_backend::Collective {
            operation: work.operation,
            root: work.root as u32,
            send: work.send.pointer(),
            receive: work.receive.pointer(),
            bytes: work.bytes,
            element: work.reducer.map_or(1, Reducer::element_size),
            combine: kernel.map(|_| combine as entry::Combine),
            combine_context: kernel.map_or(std::ptr::null(), |kernel| kernel as *const c_void),
            check: check.0,
            mismatch: self.mismatch.as_ptr().cast_mut().cast(),
        };
        vci.flush();
        let (net, transport) = vci.network();
        // SAFETY: the work's views have the sizes that it implies, and `finish` ends it or releases the team.
        unsafe { net.offload(transport, self.id, context, &call) }
    }

    /// False if the backend declines, which it does on every member alike.
    pub async fn run(&self, comm: &Comm, work: &Work<'_>, number: SequenceNumber) -> Result<bool> {
        let started = std::future::poll_fn(|_| -> Poll<Result<_>> {
            // The lock is left before the check, which may take it.
            let started = self.start(&mut self.vci.lock(), comm.context(), work, number.check)?;
            match started {
                Offloaded::Busy => comm.check_collectives().map(|()| Poll::Pending)?,
                started => Poll::Ready(Ok(started)),
            }
        });
        match started.await? {
            Offloaded::Started(request) => self.finish(comm, number, request).await?,
            Offloaded::Done => self.verdict(comm, number)?,
            Offloaded::Refused | Offloaded::Busy => return Ok(false),
        }
        Ok(true)
    }

    /// Awaits a collective that has started.
    pub async fn finish(&self, comm: &Comm, number: SequenceNumber, request: Request) -> Result<()> {
        let running = Running(self, request);
        let completion = comm.process().vcis().completion_of(request).await;
        std::mem::forget(running);
        completion.into_result().and_then(|_| self.verdict(comm, number))
    }

    #[inline(always)]
    pub fn has_mismatch(&self) -> bool {
        self.mismatch[0].load(Relaxed) != NO_MISMATCH
    }

    /// For a collective that has ended: fails if the members were found to differ.
    #[inline]
    pub fn verdict(&self, comm: &Comm, number: SequenceNumber) -> Result<()> {
        let [place, theirs] = [0, 1].map(|word| self.mismatch[word].load(Relaxed));
        let Some(&rank) = self.members.get(place as usize) else { return Ok(()) };
        let error = number.check.mismatch(comm.rank(), Other { rank, remote: false }, Check(theirs));
        // A member can leave these before it has heard from the others, so the difference may lie that far back.
        let may_leave_early = |before: &Check| {
            [Operation::Broadcast, Operation::Reduce, Operation::Scan, Operation::Exscan]
                .into_iter()
                .any(|it| before.is(it))
        };
        Err(match number.previous(comm).filter(may_leave_early) {
            Some(before) if before.0 != theirs => {
                Error::new(error.class(), format!("{error}, and before that {before}"))
            }
            _ => error,
        })
    }

    /// Gives the team back to its backend, which fails if it knows of a mismatch that no call has reported.
    fn release(&self) -> Result<()> {
        let mut vci = self.vci.lock();
        let (net, transport) = vci.network();
        if self.released.swap(true, Relaxed) {
            return Ok(());
        }
        net.destroy_team(transport, self.id).map_err(|cause| error!(NotSame, "{cause}"))
    }

    /// The same, unless a nonblocking call still needs it.
    pub fn release_if_idle(&self) -> Result<()> {
        let is_idle = !self.released.load(Relaxed) && self.vci.lock().net().is_team_idle(self.id);
        if is_idle { self.release() } else { Ok(()) }
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        if let Err(error) = self.release() {
            self.vci.lock().net().job().log(Level::Warn, format_args!("{error}"));
        }
    }
}
