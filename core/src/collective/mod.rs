//! Collective operations.
//!
//! A [`Collective`] describes one call. [`Comm::run`], [`Comm::start`] and [`Comm::persistent`] are its three forms,
//! and all run the same schedule:
//!
//! | Step | Module |
//! |---|---|
//! | the arguments are checked, and summed up in a check word | `description` |
//! | the call takes a sequence number, which is the tag of its messages | `sequence` |
//! | scattered data is staged, and the work is split by node or by group | `perform`, `by_node`, `inter` |
//! | a backend's team does it, if it has replaced that entry of the table | `hook`, `team` |
//! | or else the table chooses an algorithm | `table`, `algorithm` |
//!
//! Every choice depends only on what all ranks of a correct program see alike.

mod algorithm;
mod by_node;
mod check;
mod description;
mod hook;
mod inter;
mod layout;
mod memory;
mod overlap;
mod party;
mod perform;
mod sequence;
mod table;
mod team;

use std::pin::{Pin, pin};
use std::sync::{Arc, OnceLock};

use weft_backend::table::COLLECTIVE_ALLREDUCE;

pub use check::{Check, Operation};
pub use description::{Blocks, Collective, Reduction, Root};
pub(crate) use sequence::unreceived;

use crate::datatype::Buffer;
use crate::reduction::Reducer;
use crate::{Comm, Rank, Request, Result};
use hook::{Hook, Turn};
use layout::Layout;
use memory::{Parts, View};
use party::Party;
use sequence::{Form, Sequence, Ticket, Unfinished};
use team::Work;

/// A collective that has its place in line, and runs as it is polled.
pub type Schedule = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

/// A communicator's part in collectives. It allocates nothing until the first one.
#[derive(Default)]
pub struct State {
    /// One for each [`Form`].
    sequences: [Sequence; 3],
    layout: OnceLock<Box<Layout>>,
    blocking: Hook,
    nonblocking: Hook,
}

/// A persistent collective. Ranks may start theirs in any order, so each keeps its tag and has teams of its own.
struct Standing {
    comm: Comm,
    collective: Collective,
    ticket: Ticket,
    hook: Hook,
}

impl Comm {
    /// The blocking form.
    pub fn run(&self, collective: &Collective) -> Result<()> {
        let check = collective.check(self)?;
        if let Some(team) = self.collectives().blocking.idle_team()
            && let Some(work) = collective.as_work(self)
            && team.run_now(self, &work, check)?
        {
            return Ok(());
        }
        self.run_schedule(collective, check)
    }

    /// [`Comm::run`] for a barrier, in fewer instructions.
    #[inline(always)]
    pub fn barrier(&self) -> Result<()> {
        self.barrier_in(Operation::Barrier)
    }

    /// A barrier that is part of another call, and is reported under that call's name.
    #[inline(always)]
    pub(crate) fn barrier_in(&self, operation: Operation) -> Result<()> {
        let check = Check::new(operation, None, None, 0);
        match self.collectives().blocking.idle_team() {
            Some(team) if team.run_now(self, &Work::BARRIER, check)? => Ok(()),
            _ => self.run_schedule(&Collective::Barrier, check),
        }
    }

    /// Does a plain allreduce in fewer instructions. False leaves the whole call, its errors
    /// included, to [`Comm::run`].
    #[inline(always)]
    pub fn try_allreduce(&self, input: &Buffer, output: &Buffer, in_place: bool, reducer: &Reducer) -> Result<bool> {
        let (Some(send), Some(receive)) = (View::contiguous(input), View::contiguous(output)) else { return Ok(false) };
        let is_valid = if in_place {
            send.is(receive)
        } else {
            send.pointer().addr().abs_diff(receive.pointer().addr()) >= send.len()
        };
        if !is_valid || send.len() != receive.len() || !reducer.is_builtin() {
            return Ok(false);
        }
        let check = Check::new(Operation::Allreduce, None, Some(reducer), send.len());
        match self.collectives().blocking.idle_team() {
            Some(team) => team.run_now(self, &Work::reduction(COLLECTIVE_ALLREDUCE, send, receive, reducer, 0), check),
            None => self.allreduce_flat(send, receive, reducer, check),
        }
    }

    /// Goes straight to the algorithm, where there is nothing to stage or split and no team is to come.
    #[inline(never)]
    fn allreduce_flat(&self, send: View<'_>, receive: View<'_>, reducer: &Reducer, check: Check) -> Result<bool> {
        let layout = self.layout();
        let is_flat = layout.nodes.is_none() && self.remote_group().is_none();
        let is_teamless = layout.teams_from.is_none() || self.collectives().blocking.has_no_teams();
        if !is_flat || !is_teamless || self.process().is_recorded() {
            return Ok(false);
        }
        let ticket = Ticket::take(self, Form::Blocking, check);
        let party = Party::new(self, ticket, layout);
        let work = pin!(algorithm::allreduce::allreduce(&party, send, receive, reducer));
        self.process().block_in(&check.purpose(self), ticket.watch(self, work)).map(|()| true)
    }

    #[inline(never)]
    fn run_schedule(&self, collective: &Collective, check: Check) -> Result<()> {
        let hook = &self.collectives().blocking;
        let (ticket, turn) = (Ticket::take(self, Form::Blocking, check), hook.enter(self, collective, check));
        self.process().block_in(&check.purpose(self), self.carry_out(collective, ticket, hook, turn))
    }

    /// The nonblocking form.
    pub fn start(&self, collective: Collective) -> Result<Request> {
        self.process().spawn(self.context(), self.schedule(collective)?)
    }

    /// The nonblocking form, as a step of a larger schedule. It must be polled to its end.
    pub fn schedule(&self, collective: Collective) -> Result<Schedule> {
        let check = collective.check(self)?;
        let (comm, ticket) = Unfinished::take(self, Form::Nonblocking, check);
        let turn = self.collectives().nonblocking.enter(self, &collective, check);
        Ok(Box::pin(async move { comm.carry_out(&collective, ticket, &comm.collectives().nonblocking, turn).await }))
    }

    /// The persistent form.
    pub fn persistent(&self, collective: Collective) -> Result<Request> {
        let ticket = Ticket::take(self, Form::Persistent, collective.check(self)?);
        let standing = Arc::new(Standing { comm: self.clone(), collective, ticket, hook: Hook::default() });
        let starter = move || {
            let round = standing.clone();
            let schedule: Schedule = Box::pin(async move {
                let Standing { comm, collective, ticket, hook } = &*round;
                let turn = hook.enter(comm, collective, ticket.check);
                comm.carry_out(collective, *ticket, hook, turn).await
            });
            standing.comm.process().spawn(standing.comm.context(), schedule)
        };
        self.process().persistent(self.context(), Box::new(starter))
    }

    async fn carry_out(&self, collective: &Collective, ticket: Ticket, hook: &Hook, turn: Option<Turn>) -> Result<()> {
        self.process().recorder().inspect(|recorder| recorder.collective(collective.own_bytes(self)));
        let party = Party::new(self, ticket, self.layout());
        let held = match turn {
            Some(turn) => Some(hook.wait_for(turn, self.process()).await),
            None => None,
        };
        let work = pin!(async {
            let teams = match &held {
                Some(held) => held.teams(&party).await?,
                None => &hook::NO_TEAMS,
            };
            perform::perform(&party.with_team(&teams.whole), teams, collective).await
        });
        ticket.watch(self, work).await
    }

    fn layout(&self) -> &Layout {
        self.collectives().layout.get_or_init(|| Box::new(Layout::of(self)))
    }

    /// The table of collectives that blocking calls use now, in words: `node`, or `node, replaced by shm`.
    pub fn collective_table(&self) -> String {
        format!("{}{}", self.layout().table.name, self.collectives().blocking.replacements())
    }

    /// The blocking form of [`Comm::broadcast_bytes`], in place.
    pub(crate) fn broadcast_now(&self, operation: Operation, root: Rank, bytes: &mut [u8]) -> Result<()> {
        let ticket = Ticket::take(self, Form::Blocking, Check::new(operation, Some(root), None, bytes.len()));
        let party = Party::new(self, ticket, &layout::PLAIN);
        let sharing = pin!(algorithm::broadcast::binomial(&party, View::of_bytes(bytes), root.0 as usize));
        self.process().block_in(&ticket.check.purpose(self), ticket.watch(self, sharing))
    }

    /// Gives the local group the root's bytes; all pass as many. It uses messages alone, and takes its place in line
    /// when it is called.
    pub(crate) fn broadcast_bytes(
        &self,
        operation: Operation,
        root: Rank,
        mut bytes: Vec<u8>,
    ) -> impl Future<Output = Result<Vec<u8>>> + Send + use<> {
        let (comm, ticket) =
            Unfinished::take(self, Form::of(operation), Check::new(operation, Some(root), None, bytes.len()));
        async move {
            let party = Party::new(&comm, ticket, &layout::PLAIN);
            let sharing = algorithm::broadcast::binomial(&party, View::of_bytes(&mut bytes), root.0 as usize);
            ticket.watch(&comm, pin!(sharing)).await?;
            Ok(bytes)
        }
    }

    /// Gives the local group all its members' bytes, end to end. Otherwise like [`Comm::broadcast_bytes`].
    pub(crate) fn allgather_bytes(
        &self,
        operation: Operation,
        bytes: Vec<u8>,
    ) -> impl Future<Output = Result<Vec<u8>>> + Send + use<> {
        let (comm, ticket) =
            Unfinished::take(self, Form::of(operation), Check::new(operation, None, None, bytes.len()));
        async move {
            let party = Party::new(&comm, ticket, &layout::PLAIN);
            ticket.watch(&comm, pin!(share(&party, &bytes))).await
        }
    }

    /// For the call that frees a communicator: reports a collective that this rank did not match, and releases teams.
    pub fn conclude(&self, operation: Operation) -> Result<()> {
        let State { blocking, nonblocking, .. } = self.collectives();
        sequence::conclude(self, operation).and(blocking.release()).and(nonblocking.release())
    }

    /// Runs `wait`, and fails if some rank calls a collective while this one is in `operation`, which is its last.
    pub(crate) async fn while_leaving(
        &self,
        operation: Operation,
        wait: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let ticket = Ticket::take(self, Form::Blocking, Check::new(operation, None, None, 0));
        ticket.watch(self, pin!(wait)).await
    }
}

/// All members' bytes, end to end.
async fn share(party: &Party<'_>, own: &[u8]) -> Result<Vec<u8>> {
    let mut all = own.repeat(party.size);
    algorithm::allgather::bruck(party, &Parts::even(View::of_bytes(&mut all), party.size)).await?;
    Ok(all)
}
