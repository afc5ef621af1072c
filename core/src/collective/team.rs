//! A backend's team: the entries of one communicator's table that the backend has replaced.

use std::cell::Cell;
use std::ffi::c_void;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use weft_backend::table::{self as entry, FEATURE_COLLECTIVES};
use weft_backend::{Level, Outcome, Peer};

use super::check::{Check, Operation, Other};
use super::memory::View;
use super::party::Party;
use super::sequence::{Form, Ticket};
use super::share;
use super::table::Table;
use crate::protocol::Engine;
use crate::reduction::Reducer;
use crate::{Comm, Error, Link, Process, Rank, Result, error};

/// No member has this place.
const NO_MISMATCH: [u64; 2] = [u64::MAX, 0];

pub struct Team {
    pub backend: String,
    process: Process,
    link: Link,
    number: u64,
    /// A bit for each `COLLECTIVE_` operation that it does.
    operations: u32,
    /// Whether it may reduce floating-point numbers.
    takes_floating: bool,
    /// The communicator's rank for each place.
    members: Vec<Rank>,
    released: AtomicBool,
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

    #[inline(always)]
    fn for_backend(&self, check: Check, mismatch: &Mismatch) -> Call {
        unsafe extern "C" fn combine(reducer: *const c_void, a: *const u8, b: *const u8, out: *mut u8, bytes: usize) {
            // SAFETY: the context is the work's reducer, and the backend promises what `combine` asks for.
            unsafe { (*reducer.cast::<Reducer>()).combine(a, b, out, bytes) }
        }
        Call(weft_backend::Collective {
            operation: self.operation,
            root: self.root as u32,
            send: self.send.pointer(),
            receive: self.receive.pointer(),
            bytes: self.bytes,
            element: self.reducer.map_or(1, Reducer::element_size),
            combine: self.reducer.map(|_| combine as entry::Combine),
            combine_context: self.reducer.map_or(std::ptr::null(), |reducer| std::ptr::from_ref(reducer).cast()),
            check: check.0,
            mismatch: mismatch.0.as_ptr(),
        })
    }
}

struct Call(weft_backend::Collective);

// SAFETY: it points only at memory of the schedule that holds it.
unsafe impl Send for Call {}
// SAFETY: as above.
unsafe impl Sync for Call {}

/// Where the backend reports another member's place and check word.
struct Mismatch(Cell<[u64; 2]>);

// SAFETY: it is written and read only by the thread that is polling the one schedule which owns it.
unsafe impl Sync for Mismatch {}

impl Mismatch {
    #[inline(always)]
    fn is_found(&self) -> bool {
        self.0.get()[0] != NO_MISMATCH[0]
    }
}

/// Releases a team whose collective is given up half way, so that the backend forgets its buffers.
struct Running<'a>(&'a Team);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        // The error that ended the collective is the one to report.
        let _ = self.0.release();
    }
}

impl Team {
    /// Asks the backend that joins a party for a team. All members get one, or none does.
    pub async fn set_up(party: &Party<'_>, table: &Table) -> Result<Option<Self>> {
        if party.size == 1 {
            return Ok(None);
        }
        let (process, context) = (party.comm.process(), party.comm.context().0);
        let passed_over = |error: &Error| {
            process.log(Level::Info, format_args!("communicator {context:#x} keeps its default collectives: {error}"));
        };
        let mut setup = Vec::new();
        let team = Self::create(party, table, &mut setup).inspect_err(passed_over).ok().flatten();
        let offer = team.as_ref().map_or([0; 2], |team| [team.operations, setup.len() as u32]);
        let offers = share(party, bytemuck::bytes_of(&offer)).await?;
        let Some(team) =
            team.filter(|_| offers.chunks(size_of_val(&offer)).all(|other| other == bytemuck::bytes_of(&offer)))
        else {
            return Ok(None);
        };
        let setups = share(party, &setup).await?;
        let joined = process.with_backend(team.link, |backend| backend.team_join(team.number, &setups));
        let joined = joined.inspect_err(passed_over).is_ok_and(|outcome| outcome == Outcome::Done);
        if share(party, &[joined.into()]).await?.contains(&0) {
            return Ok(None);
        }
        if party.rank == 0 {
            let (backend, table) = (&team.backend, table.name);
            process.log(Level::Info, format_args!("{backend} replaces the {table} table of communicator {context:#x}"));
        }
        Ok(Some(team))
    }

    fn create(party: &Party<'_>, table: &Table, setup: &mut Vec<u8>) -> Result<Option<Self>> {
        let process = party.comm.process();
        let members: Vec<Rank> = (0..party.size).map(|place| party.member(place)).collect();
        let peers: Vec<Peer> = members.iter().map(|rank| party.comm.group().peer(*rank)).collect();
        let link = process.link_to(peers[party.after(1)])?;
        let (backend, can) = process
            .with_backend(link, |backend| Ok::<_, Error>((backend.name().to_owned(), *backend.capabilities())))?;
        let operations = can.collectives & party.layout.free_operations();
        if !can.has(FEATURE_COLLECTIVES) || operations == 0 {
            return Ok(None);
        }
        for peer in peers.iter().filter(|peer| **peer != process.own()) {
            if process.link_to(*peer)? != link {
                return Ok(None);
            }
        }
        let number = process.with_backend(link, |backend| backend.team_create(&peers, setup))?;
        let (takes_floating, released) = (table.reduces_like_a_team(), AtomicBool::new(false));
        Ok(number.map(|number| Self {
            backend,
            process: process.clone(),
            link,
            number,
            operations,
            takes_floating,
            members,
            released,
        }))
    }

    #[inline(always)]
    pub fn replaces(&self, operation: u32) -> bool {
        self.operations & 1 << operation != 0
    }

    #[inline(always)]
    pub fn takes(&self, work: &Work<'_>) -> bool {
        self.replaces(work.operation) && (self.takes_floating || !work.reducer.is_some_and(Reducer::is_floating))
    }

    /// Does a blocking call whole, without a schedule. False if it has not taken its place in line, and is still to do.
    #[inline(always)]
    pub fn run_now(&self, comm: &Comm, work: &Work<'_>, check: Check) -> Result<bool> {
        if !self.takes(work) || self.released.load(Relaxed) {
            return Ok(false);
        }
        let mismatch = Mismatch(Cell::new(NO_MISMATCH));
        let call = work.for_backend(check, &mismatch);
        let started = match self.process.own_engine() {
            Some(mut engine) if !engine.mail.has_work() => {
                // SAFETY: the work's views have the sizes that it implies. It ends below, or the team is released.
                let started = unsafe { engine.transport.backend(self.link).team_start(self.number, &call.0) };
                if matches!(started, Ok(Outcome::Done)) && engine.mail.matching.is_empty() && !mismatch.is_found() {
                    Ticket::take(comm, Form::Blocking, check);
                    return Ok(true);
                }
                Some(started?)
            }
            _ => None,
        };
        self.go_on(comm, check, &call, started, &mismatch)
    }

    /// The rest of `run_now`, which may have `started` the call.
    #[inline(never)]
    fn go_on(
        &self,
        comm: &Comm,
        check: Check,
        call: &Call,
        started: Option<Outcome>,
        mismatch: &Mismatch,
    ) -> Result<bool> {
        let outcome = match started {
            Some(outcome) => outcome,
            None if self.process.is_recorded() => return Ok(false),
            None => {
                let mut engine = self.process.engine();
                engine.answer()?;
                // SAFETY: as in `run_now`.
                unsafe { engine.transport.backend(self.link).team_start(self.number, &call.0) }?
            }
        };
        if matches!(outcome, Outcome::Refused | Outcome::Busy) {
            return Ok(false);
        }
        let ticket = Ticket::take(comm, Form::Blocking, check);
        if outcome != Outcome::Done {
            let running = Running(self);
            if self.process.spin_while_busy(|engine| self.test(engine))?.is_none() {
                let finishing = pin!(self.finish(running, comm, ticket, mismatch));
                return self.process.block_in(&check.purpose(comm), ticket.watch(comm, finishing)).map(|()| true);
            }
            std::mem::forget(running);
        }
        self.verdict(comm, ticket, mismatch).and_then(|()| ticket.inspect_after(comm)).map(|()| true)
    }

    /// False if the backend declines, which it does on every member alike.
    pub async fn run(&self, comm: &Comm, work: &Work<'_>, ticket: Ticket) -> Result<bool> {
        if self.released.load(Relaxed) {
            return Err(error!(Other, "the communicator cannot be used for this: an earlier collective on it failed"));
        }
        let mismatch = Mismatch(Cell::new(NO_MISMATCH));
        let call = work.for_backend(ticket.check, &mismatch);
        let started = std::future::poll_fn(|_| {
            let call = &call;
            // SAFETY: the work's views have the sizes that it implies. It ends below, or the team is released.
            match self.process.with_backend(self.link, |backend| unsafe { backend.team_start(self.number, &call.0) }) {
                Ok(Outcome::Busy) => Poll::Pending,
                started => Poll::Ready(started),
            }
        });
        match started.await? {
            Outcome::Refused => return Ok(false),
            Outcome::Done => self.verdict(comm, ticket, &mismatch)?,
            _ => self.finish(Running(self), comm, ticket, &mismatch).await?,
        }
        Ok(true)
    }

    async fn finish(&self, running: Running<'_>, comm: &Comm, ticket: Ticket, mismatch: &Mismatch) -> Result<()> {
        let mut seen = None;
        let mut look = || {
            let mut engine = self.process.engine();
            engine.mail.broken.clone().map_or(Ok(()), Err)?;
            let (ended, activity) = (self.test(&mut engine)?, engine.activity());
            drop(engine);
            // Others have work for this rank, such as their accesses to its windows, and a spin answers soonest.
            let is_busy = seen.replace(activity).is_some_and(|before| before != activity);
            match ended {
                None if is_busy && ticket.form == Form::Blocking => {
                    self.process.spin_while_busy(|engine| self.test(engine))
                }
                _ => Ok(ended),
            }
        };
        std::future::poll_fn(|_| look().transpose().map_or(Poll::Pending, Poll::Ready)).await?;
        std::mem::forget(running);
        self.verdict(comm, ticket, mismatch)
    }

    #[inline(always)]
    fn test(&self, engine: &mut Engine) -> Result<Option<()>> {
        Ok((engine.transport.backend(self.link).team_test(self.number)? == Outcome::Done).then_some(()))
    }

    #[inline]
    fn verdict(&self, comm: &Comm, ticket: Ticket, mismatch: &Mismatch) -> Result<()> {
        let [place, theirs] = mismatch.0.get();
        let Some(&rank) = self.members.get(place as usize) else { return Ok(()) };
        let error = ticket.check.mismatch(comm.rank(), Other { rank, remote: false }, Check(theirs));
        // A member can leave these two before it has heard from the others, so the difference may lie that far back.
        let may_leave_early = |before: &Check| before.is(Operation::Broadcast) || before.is(Operation::Reduce);
        Err(match ticket.previous(comm).filter(may_leave_early) {
            Some(before) if before.0 != theirs => {
                Error::new(error.class(), format!("{error}, and before that {before}"))
            }
            _ => error,
        })
    }

    /// Gives the team back to its backend, which fails if it knows of a mismatch that no call has reported.
    pub fn release(&self) -> Result<()> {
        let mut engine = self.process.engine();
        if self.released.swap(true, Relaxed) || engine.mail.broken.is_some() {
            return Ok(());
        }
        engine
            .transport
            .backend(self.link)
            .team_destroy(self.number)
            .map_err(|failure| error!(NotSame, "{}", failure.cause()))
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        if let Err(error) = self.release() {
            self.process.log(Level::Warn, format_args!("{error}"));
        }
    }
}
