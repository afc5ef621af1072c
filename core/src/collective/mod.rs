//! Collective operations.
//!
//! A [`Collective`] describes one call. [`Comm::run`], [`Comm::start`] and [`Comm::persistent`] are its three forms,
//! and all take the same steps:
//!
//! | Step | Module |
//! |---|---|
//! | the arguments are checked, and summed up in a check word | `description` |
//! | the call takes a sequence number, which is the tag of its messages | `sequence` |
//! | if a backend's team is idle and can take the buffers as they are, it starts at once, and may be done | here, `team` |
//! | so does a call that is one round of messages, such as a linear gather | `round` |
//! | otherwise a schedule stages noncontiguous data, and splits the work by node or by group | `perform`, `by_node`, `inter` |
//! | a team does each part, if it has replaced that entry of the table | `offload`, `team` |
//! | or else the table chooses an algorithm | `table`, `algorithm` |
//!
//! Every choice depends only on what all ranks of a correct program see alike.

mod algorithm;
mod brief;
mod by_node;
mod check;
mod description;
mod exchange;
mod inter;
mod layout;
mod memory;
mod nodes;
mod offload;
mod overlap;
mod perform;
mod round;
mod sequence;
mod subgroup;
mod table;
mod team;

use std::pin::{Pin, pin};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

pub use check::{Check, Operation};
pub use description::{BlockList, Blocks, Collective, Reduction, Root};
pub(crate) use exchange::Exchange;
pub(crate) use sequence::unreceived;

use weft_backend::machine::rarely;

use crate::datatype::Buffer;
use crate::net::Offloaded;
use crate::reduction::Reducer;
use crate::vci::{Locked, Runner};
use crate::{Comm, Completion, Request, Result};
use brief::{Description, PlainAllreduce};
use layout::Layout;
use offload::{OffloadContext, QueuePosition};
use round::{Outstanding, Round};
use sequence::{Form, Sequence, SequenceNumber, Unfinished};
use subgroup::Subgroup;

/// A nonblocking collective of this many bytes goes on while the program computes.
const OVERLAPS_FROM: usize = 64 << 10;

/// A collective that has its place in line, and runs as it is polled.
pub type Schedule = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

/// A communicator's part in collectives.
#[derive(Default)]
struct State {
    /// One for each [`Form`].
    sequences: [Sequence; 3],
    /// A thread is in a blocking collective. It is set under the VCI's lock.
    in_call: AtomicBool,
    layout: OnceLock<Box<Layout>>,
    blocking: OffloadContext,
    nonblocking: OffloadContext,
}

/// A persistent collective, checked once. Ranks may start theirs in any order, so each keeps its tag and has teams of
/// its own.
struct Persistent {
    comm: Comm,
    collective: Collective,
    offload: OffloadContext,
}

/// What is left of a collective that has started.
enum Rest {
    Started(Started),
    /// All of it, after this turn at the teams if it has one.
    Scheduled(Option<QueuePosition>),
}

/// A collective that has only to be awaited.
enum Started {
    /// The whole communicator's team has it, as this operation.
    Offloaded(Request),
    Round(Outstanding),
    /// It has ended, and has yet to look for messages that show a mismatch.
    Ended,
}

/// A nonblocking collective that its call has not finished.
struct Begun {
    comm: Unfinished,
    number: SequenceNumber,
    /// The copy that it reads a short input from.
    _input: Vec<u8>,
}

impl Begun {
    async fn carry_out(self, collective: Collective, turn: Option<QueuePosition>) -> Result<()> {
        self.comm.carry_out(&collective, self.number, &self.comm.collectives().nonblocking, turn).await
    }

    /// This future is far smaller than a schedule's, and so quicker to make.
    async fn finish(self, started: Started) -> Result<()> {
        self.comm.finish(self.number, &self.comm.collectives().nonblocking, started).await
    }
}

impl Comm {
    /// The blocking form.
    #[inline(always)]
    pub fn run(&self, collective: &Collective) -> Result<()> {
        self.run_checked(collective, collective.check(self)?)
    }

    /// The same for an allreduce of contiguous buffers with a built-in operation. `None`, with nothing done, for a call
    /// that must be described in full.
    #[inline(always)]
    pub fn try_allreduce(
        &self,
        input: &Buffer,
        output: &Buffer,
        in_place: bool,
        reducer: &Reducer,
    ) -> Option<Result<()>> {
        let allreduce = PlainAllreduce::new(self, input, output, in_place, reducer)?;
        Some(self.run_checked(&allreduce, Check::new(Operation::Allreduce, None, Some(reducer), output.len())))
    }

    pub fn barrier(&self) -> Result<()> {
        self.barrier_in(Operation::Barrier)
    }

    /// A barrier that is part of another call, and is reported under that call's name.
    pub(crate) fn barrier_in(&self, operation: Operation) -> Result<()> {
        self.run_checked(&Collective::Barrier, Check::new(operation, None, None, 0))
    }

    /// A barrier in which each rank hears from each other directly, and so after all the frames that it was sent before.
    /// True if any rank says so.
    pub(crate) fn ask_everyone_in(&self, operation: Operation, says: bool) -> Result<bool> {
        let (mut own, mut heard) = (u8::from(says), smallvec::SmallVec::<[u8; 8]>::from_elem(0, self.size() as usize));
        // SAFETY: the bytes outlast the collective, and are not touched meanwhile.
        let byte = |place: *mut u8| unsafe { Buffer::from_raw(place, 1) };
        let (own, first) = (&raw mut own, heard.as_mut_ptr());
        let send = Some(Blocks::Listed((0..heard.len()).map(|_| byte(own)).collect()));
        let receive = Blocks::Listed((0..heard.len()).map(|rank| byte(first.wrapping_add(rank))).collect());
        self.run_checked(&Collective::Alltoall { send, receive }, Check::new(operation, None, None, 0))?;
        Ok(heard.contains(&1))
    }

    #[inline(always)]
    fn run_checked(&self, collective: &impl Description, check: Check) -> Result<()> {
        #[inline(never)]
        fn finish(comm: &Comm, collective: &Collective, number: SequenceNumber, rest: Rest) -> Result<()> {
            let _in_call = sequence::InCall(comm.collectives());
            let (offload, purpose) = (&comm.collectives().blocking, number.check.purpose(comm));
            match rest {
                // Most end within one spin, and then need no future.
                Rest::Started(Started::Offloaded(request))
                    if comm.vci().lock().wait(request)?.map(Completion::into_result).transpose()?.is_some() =>
                {
                    offload.whole_team().verdict(comm, number).and_then(|()| number.inspect_after(comm))
                }
                Rest::Started(Started::Ended) => number.inspect_after(comm),
                Rest::Started(started) => comm.block_in(&purpose, comm.finish(number, offload, started)),
                Rest::Scheduled(turn) => comm.block_in(&purpose, comm.carry_out(collective, number, offload, turn)),
            }
        }
        let state = self.collectives();
        let begun: Result<_> = self.call(
            #[inline(always)]
            |vci| {
                state.check_not_in_call()?;
                let number = SequenceNumber::take(state, Form::Blocking, check);
                let rest = self.begin(vci, &state.blocking, collective, number)?;
                Ok(rest.map(|rest| (number, rest)).inspect(|_| state.enter_call()))
            },
        );
        match begun? {
            None => Ok(()),
            Some((number, rest)) => finish(self, &collective.in_full(), number, rest),
        }
    }

    /// The nonblocking form.
    #[inline(always)]
    pub fn start(&self, mut collective: Collective) -> Result<Request> {
        #[inline(never)]
        fn spawn((begun, rest): (Begun, Rest), collective: Collective) -> Result<Request> {
            let comm = Comm::clone(&begun.comm);
            let (runner, overlaps) = (collective.runner(), collective.own_bytes(&comm) >= OVERLAPS_FROM);
            match rest {
                Rest::Started(started) => comm.spawn_on(runner, overlaps, begun.finish(started)),
                Rest::Scheduled(turn) => comm.spawn_on(runner, overlaps, begun.carry_out(collective, turn)),
            }
        }
        self.begin_nonblocking(&mut collective)?.map_or(Ok(Request::DONE), |begun| spawn(begun, collective))
    }

    /// The nonblocking form, as a step of a larger schedule. It must be polled to its end.
    pub fn schedule(&self, mut collective: Collective) -> Result<Schedule> {
        Ok(match self.begin_nonblocking(&mut collective)? {
            Some((begun, Rest::Started(started))) => Box::pin(begun.finish(started)),
            Some((begun, Rest::Scheduled(turn))) => Box::pin(begun.carry_out(collective, turn)),
            None => Box::pin(std::future::ready(Ok(()))),
        })
    }

    /// `None` if that was all that it took.
    #[inline(never)]
    fn begin_nonblocking(&self, collective: &mut Collective) -> Result<Option<(Begun, Rest)>> {
        let (state, check) = (self.collectives(), collective.check(self)?);
        self.call(
            #[inline(always)]
            |vci| {
                let is_copied = collective.copy_short_input(vci.spare_bytes());
                let number = SequenceNumber::take(state, Form::Nonblocking, check);
                Ok(self.begin(vci, &state.nonblocking, &*collective, number)?.map(|rest| {
                    let input = if is_copied { std::mem::take(vci.spare_bytes()) } else { Vec::new() };
                    (Begun { comm: Unfinished::new(self, Form::Nonblocking), number, _input: input }, rest)
                }))
            },
        )
    }

    /// The persistent form.
    pub fn persistent(&self, collective: Collective) -> Result<Request> {
        let check = collective.check(self)?;
        let number = self.call(|_| SequenceNumber::take(self.collectives(), Form::Persistent, check));
        let (runner, overlaps) = (collective.runner(), collective.own_bytes(self) >= OVERLAPS_FROM);
        let plan = Arc::new(Persistent { comm: self.clone(), collective, offload: OffloadContext::default() });
        self.plan_call(Box::new(move || {
            let Persistent { comm, collective, offload, .. } = &*plan;
            let Some(rest) = comm.call(|vci| comm.begin(vci, offload, collective, number))? else {
                return Ok(Request::DONE);
            };
            let plan = plan.clone();
            match rest {
                Rest::Started(started) => comm
                    .spawn_on(runner, overlaps, async move { plan.comm.finish(number, &plan.offload, started).await }),
                Rest::Scheduled(turn) => comm.spawn_on(runner, overlaps, async move {
                    plan.comm.carry_out(&plan.collective, number, &plan.offload, turn).await
                }),
            }
        }))
    }

    /// Starts a collective of any form that has its sequence number. `None` if that was all that it took.
    #[inline(always)]
    fn begin(
        &self,
        vci: &mut Locked<'_>,
        offload: &OffloadContext,
        collective: &impl Description,
        number: SequenceNumber,
    ) -> Result<Option<Rest>> {
        let check = number.check;
        if let Some(recorder) = &vci.net().recorder {
            rarely();
            recorder.collective(collective.own_bytes(self));
        }
        if let Some(team) = offload.idle_team()
            && let Some(work) = collective.as_work(self)
            && team.takes(&work)
        {
            match team.start(vci, self.context(), &work, check)? {
                Offloaded::Done if !team.has_mismatch() && !vci.view().0.holds_messages() => return Ok(None),
                Offloaded::Done => return Ok(Some(Rest::Started(Started::Offloaded(Request::DONE)))),
                Offloaded::Started(request) => return Ok(Some(Rest::Started(Started::Offloaded(request)))),
                Offloaded::Busy | Offloaded::Refused => {}
            }
        }
        if let Some(collective) = collective.as_round().filter(|_| self.remote_group().is_none()) {
            return self.begin_round(vci, offload, collective, number);
        }
        rarely();
        Ok(Some(self.enqueue(offload, collective, check)))
    }

    #[inline(always)]
    fn enqueue(&self, offload: &OffloadContext, collective: &impl Description, check: Check) -> Rest {
        Rest::Scheduled(if collective.suits_a_team(self) { offload.enter(self, check) } else { None })
    }

    #[inline(never)]
    fn begin_round(
        &self,
        vci: &mut Locked<'_>,
        offload: &OffloadContext,
        collective: &Collective,
        number: SequenceNumber,
    ) -> Result<Option<Rest>> {
        if !self.is_sound()
            && let Err(fault) = vci.view().0.check_open(self.context().with_offset(1))
        {
            return Ok(Some(Rest::Started(Started::Round(Outstanding::failed(fault)))));
        }
        let subgroup = Subgroup::new(self, number, self.layout());
        let outstanding = {
            let mut round = Round::new(&subgroup, vci);
            if !perform::start_as_round(&mut round, collective) {
                return Ok(Some(self.enqueue(offload, collective, number.check)));
            }
            round.end().map(Started::Round)
        };
        Ok(outstanding.or_else(|| vci.view().0.holds_messages().then_some(Started::Ended)).map(Rest::Started))
    }

    async fn finish(&self, number: SequenceNumber, offload: &OffloadContext, started: Started) -> Result<()> {
        let subgroup = Subgroup::new(self, number, self.layout());
        let work = pin!(async {
            match started {
                Started::Offloaded(request) => offload.whole_team().finish(self, number, request).await,
                Started::Round(outstanding) => outstanding.finish(&subgroup).await,
                Started::Ended => Ok(()),
            }
        });
        number.watch(self, work).await
    }

    async fn carry_out(
        &self,
        collective: &Collective,
        number: SequenceNumber,
        offload: &OffloadContext,
        turn: Option<QueuePosition>,
    ) -> Result<()> {
        self.check_collectives()?;
        let subgroup = Subgroup::new(self, number, self.layout());
        let held = match turn {
            Some(turn) => Some(offload.wait_for(turn, self).await),
            None => None,
        };
        let work = pin!(async {
            let teams = match &held {
                Some(held) => held.teams(&subgroup).await?,
                None => &offload::NO_TEAMS,
            };
            perform::perform(&subgroup.with_team(&teams.whole), teams, collective).await
        });
        number.watch(self, work).await
    }

    #[inline(always)]
    fn collectives(&self) -> &State {
        // SAFETY: this is its only caller.
        unsafe { self.collective_state() }
    }

    #[inline]
    fn layout(&self) -> &Layout {
        self.collectives().layout.get_or_init(|| Box::new(Layout::of(self)))
    }

    /// The table of collectives that blocking calls use now, in words: `node`, or `node, replaced by shm`.
    pub fn collective_table(&self) -> String {
        format!("{}{}", self.layout().table.name, self.collectives().blocking.replacements())
    }

    /// For the call that frees a communicator: reports a collective that this rank did not match, and releases teams.
    pub fn conclude(&self, operation: Operation) -> Result<()> {
        let State { blocking, nonblocking, .. } = self.collectives();
        let concluded = sequence::conclude(self, operation).and(blocking.release()).and(nonblocking.release());
        // After a fault, ranks give up collectives at different points.
        if concluded.is_err() && self.vci().lock().view().0.has_seen_faults() { Ok(()) } else { concluded }
    }

    /// Runs `wait`, and fails if some rank calls a collective while this one is in `operation`, which is its last.
    pub(crate) async fn while_leaving(
        &self,
        operation: Operation,
        wait: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let (_in_call, number) = Unfinished::take(self, Form::Blocking, Check::new(operation, None, None, 0))?;
        number.watch(self, pin!(wait)).await
    }
}

impl Collective {
    /// Only the program's threads may call its operations.
    fn runner(&self) -> Runner {
        if self.reduction().is_none_or(|it| it.reducer.is_builtin()) { Runner::Background } else { Runner::Program }
    }
}
