//! The ranks among which one algorithm runs, and their messages. Every message is checked as it is received.

use std::pin::Pin;
use std::task::{self, Poll};

use super::check::{Check, Other};
use super::layout::Layout;
use super::memory::View;
use super::sequence::{Form, SequenceNumber};
use super::table::{Algorithm, Family, Shape, Table};
use super::team::{Team, Work};
use crate::group::Runs;
use crate::reduction::Reducer;
use crate::vci::Locked;
use crate::{Comm, Completion, Context, Envelope, Error, Pattern, Pending, Rank, Request, Result, Status, error};

/// The local group, some of it, or the remote group, for the length of one call.
#[derive(Clone, Copy)]
pub struct Subgroup<'a> {
    pub comm: &'a Comm,
    pub layout: &'a Layout,
    /// This rank's place. Towards the remote group, its rank in the local one.
    pub rank: usize,
    pub size: usize,
    pub number: SequenceNumber,
    table: &'static Table,
    team: Option<&'a Team>,
    /// The communicator's rank for each place, unless they are the same.
    members: Option<&'a Runs>,
    remote: bool,
}

impl<'a> Subgroup<'a> {
    #[inline]
    pub fn new(comm: &'a Comm, number: SequenceNumber, layout: &'a Layout) -> Self {
        let (rank, size) = (comm.rank().0 as usize, comm.size() as usize);
        Self { comm, layout, rank, size, number, table: layout.table, team: None, members: None, remote: false }
    }

    /// Some of the local group, among which this rank has place `rank`.
    pub fn among(&self, members: &'a Runs, rank: usize, table: &'static Table) -> Self {
        Self { rank, size: members.len() as usize, table, team: None, members: Some(members), ..*self }
    }

    #[inline]
    pub fn with_team(&self, team: &'a Option<Team>) -> Self {
        Self { team: team.as_ref(), ..*self }
    }

    pub fn remote(&self) -> Self {
        Self { size: self.comm.targets().size() as usize, remote: true, ..*self }
    }

    #[inline]
    pub fn member(&self, place: usize) -> Rank {
        self.members.map_or(Rank(place as u32), |members| Rank(members.get(place as u32) as u32))
    }

    /// The place `distance` further on, round the ring; at most once round.
    #[inline]
    pub fn after(&self, distance: usize) -> usize {
        let place = self.rank + distance;
        if place < self.size { place } else { place - self.size }
    }

    #[inline]
    pub fn before(&self, distance: usize) -> usize {
        self.after(self.size - distance)
    }

    /// The algorithm that a setting forces, if it can do this call, and else the table's choice.
    #[inline]
    pub fn choose(&self, family: Family, bytes: usize, reducer: Option<&Reducer>) -> Algorithm {
        let shape = Shape {
            ranks: self.size,
            bytes,
            commutative: reducer.is_none_or(Reducer::is_commutative),
            floating: reducer.is_some_and(Reducer::is_floating),
            builtin: reducer.is_none_or(Reducer::is_builtin),
        };
        let forced = self.layout.forced(family).filter(|forced| shape.commutative || forced.keeps_order(family));
        forced.unwrap_or_else(|| (self.table.choose)(family, &shape))
    }

    /// Whether a team has replaced the table's entry for this `COLLECTIVE_` operation.
    #[inline]
    pub fn has_team_for(&self, operation: u32) -> bool {
        self.team.is_some_and(|team| team.replaces(operation))
    }

    /// Lets the team do the work. False if there is none, or it declines.
    pub async fn offer(&self, work: Work<'_>) -> Result<bool> {
        match self.team {
            Some(team) if team.takes(&work) => team.run(self.comm, &work, self.number).await,
            _ => Ok(false),
        }
    }

    #[inline]
    fn address(&self, bytes: usize) -> (Context, Check) {
        let check = self.number.check;
        let check = if self.remote || check.is_pairwise() { check.with_bytes(bytes) } else { check };
        (self.comm.context().with_offset(self.number.form.offset(self.remote)), check)
    }

    #[inline(always)]
    pub(super) fn start_send(&self, vci: &mut Locked<'_>, to: usize, data: View<'_>) -> Result<Request> {
        let (context, check) = self.address(data.len());
        let peer = if self.remote { self.comm.targets() } else { self.comm.group() }.peer(self.member(to));
        let envelope = Envelope { context, source: self.comm.rank(), tag: self.number.tag, check: check.0 };
        vci.send(peer, envelope, &data.buffer(), false)
    }

    pub fn send<'t>(&'t self, to: usize, data: View<'t>) -> Transfer<'t> {
        let started = self.start_send(&mut self.comm.vci().lock(), to, data);
        let is_done = matches!(started, Ok(Request::DONE));
        Transfer { pending: (!is_done).then(|| self.comm.process().pending(started)), expected: None }
    }

    /// Takes charge of a transfer that has started. A receive has the rank and the size that are `due`.
    pub(super) fn awaiting(&self, request: Result<Request>, due: Option<(Rank, usize)>) -> Transfer<'_> {
        let expected = due.map(|(source, bytes)| (self, source, bytes));
        Transfer { pending: Some(self.comm.process().pending(request)), expected }
    }

    #[inline]
    pub(super) fn pattern(&self, source: Rank) -> Pattern {
        Pattern { context: self.address(0).0, source: Some(source), tag: Some(self.number.tag) }
    }

    pub fn receive<'t>(&'t self, from: usize, data: View<'t>) -> Transfer<'t> {
        let source = self.member(from);
        let pending = self.comm.pending(|vci| vci.post(self.pattern(source), &data.buffer()));
        Transfer { pending: Some(pending), expected: Some((self, source, data.len())) }
    }

    /// Like `receive`, where nothing else has to be started first. In a blocking call it is a blocking receive's spin.
    pub fn take<'t>(&'t self, from: usize, data: View<'t>) -> Transfer<'t> {
        if self.number.form != Form::Blocking {
            return self.receive(from, data);
        }
        let source = self.member(from);
        let mut ended = None;
        let request =
            self.comm.vci().lock().receive(self.pattern(source), &data.buffer(), |status| ended = Some(status));
        let request = match ended {
            Some(status) if self.expects(&status, data.len()) => return Transfer { pending: None, expected: None },
            Some(status) => Err(self.complain(source, data.len(), status.into())),
            None => request,
        };
        Transfer { pending: Some(self.comm.process().pending(request)), expected: Some((self, source, data.len())) }
    }

    #[inline]
    pub(super) fn expects(&self, status: &Status, bytes: usize) -> bool {
        (status.bytes, status.check) == (bytes, self.address(bytes).1.0)
    }

    /// Sends and receives at once.
    pub async fn exchange(&self, to: usize, out: View<'_>, from: usize, into: View<'_>) -> Result<()> {
        let sending = self.send(to, out);
        self.take(from, into).await?;
        sending.await
    }

    #[cold]
    pub(super) fn complain(&self, source: Rank, bytes: usize, Completion { status, error, .. }: Completion) -> Error {
        let (own, other, ours) = (self.comm.rank(), Other { rank: source, remote: self.remote }, self.address(bytes).1);
        match error {
            Some(error) if status.tag.is_none() => error,
            _ if status.check != ours.0 => ours.mismatch(own, other, Check(status.check)),
            Some(error) if error.class() != crate::Class::Truncate => error,
            _ => error!(
                Truncate,
                "mismatched collectives: {other} and rank {own} both called {ours}, but their counts or their choices \
                 of algorithm differ: {} came where {bytes} bytes were due",
                if error.is_some() { "more".into() } else { format!("{} bytes", status.bytes) }
            ),
        }
    }
}

/// A send or a receive that has started. Dropping it unfinished cancels it.
#[must_use]
pub struct Transfer<'a> {
    /// `None` if it was complete at once.
    pending: Option<Pending<'a>>,
    expected: Option<(&'a Subgroup<'a>, Rank, usize)>,
}

impl Future for Transfer<'_> {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Result<()>> {
        let Some(pending) = &mut self.pending else { return Poll::Ready(Ok(())) };
        Pin::new(pending).poll(context).map(|completion| match self.expected {
            Some((subgroup, source, bytes))
                if completion.error.is_some() || !subgroup.expects(&completion.status, bytes) =>
            {
                Err(subgroup.complain(source, bytes, completion))
            }
            _ => completion.into_result().map(drop),
        })
    }
}

/// Transfers that are under way together.
#[derive(Default)]
pub struct Transfers<'a>(smallvec::SmallVec<[Transfer<'a>; 4]>);

impl<'a> Transfers<'a> {
    /// Keeps those that are not complete already.
    #[inline]
    pub fn extend(&mut self, transfers: impl IntoIterator<Item = Transfer<'a>>) {
        transfers.into_iter().filter(|transfer| transfer.pending.is_some()).for_each(|transfer| self.0.push(transfer));
    }
}

impl<'a> FromIterator<Transfer<'a>> for Transfers<'a> {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Transfer<'a>>>(transfers: I) -> Self {
        let mut all = Self::default();
        all.extend(transfers);
        all
    }
}

/// Waits for all, and leaves the list empty.
pub async fn finish(Transfers(transfers): &mut Transfers<'_>) -> Result<()> {
    for transfer in transfers.iter_mut() {
        transfer.await?;
    }
    transfers.clear();
    Ok(())
}
