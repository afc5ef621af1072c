//! Collectives that are offloaded to a backend's team. One that does not end at once is an operation like any other.

use weft_backend::{Collective, Outcome, Peer};

use super::{Net, Transport};
use crate::datatype::Buffer;
use crate::op::{Link, Stage};
use crate::{Context, Error, Request, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TeamId(usize);

/// In the place of a team's collective: a fault has ended the team. It is busy for ever, and its backend has it no more.
const HALTED: Request = Request::DONE;

pub struct Team {
    link: Link,
    number: u64,
    context: Context,
    members: Box<[Peer]>,
    /// The collective under way, `NULL` or `HALTED`, and whether it has buffers, which other members may access.
    running: Request,
    has_buffers: bool,
}

/// A backend's answer to a collective.
pub enum Offloaded {
    Done,
    Started(Request),
    /// The team has another one under way, or its backend is busy.
    Busy,
    /// All members refuse it alike.
    Refused,
}

impl Net {
    /// Appends this member's set-up data. All members are connected through `link`.
    pub fn create_team(
        &mut self,
        transport: &mut Transport,
        (link, context): (Link, Context),
        members: Box<[Peer]>,
        setup: &mut Vec<u8>,
    ) -> Result<Option<TeamId>> {
        self.check()?;
        self.traffic.events += 1;
        let number = transport.backend(link).team_create(&members, setup)?;
        let team =
            number.map(|number| Team { link, number, context, members, running: Request::NULL, has_buffers: false });
        Ok(team.map(|team| TeamId(self.teams.insert(team))))
    }

    pub fn join_team(&mut self, transport: &mut Transport, TeamId(id): TeamId, setups: &[u8]) -> Result<bool> {
        self.check()?;
        self.traffic.events += 1;
        let Team { link, number, running, .. } = self.teams[id];
        Ok(running != HALTED && transport.backend(link).team_join(number, setups)? == Outcome::Done)
    }

    #[inline(always)]
    pub fn is_team_idle(&self, TeamId(id): TeamId) -> bool {
        self.teams[id].running == Request::NULL
    }

    /// # Safety
    /// What `call` points to has the sizes that it implies, and stays valid until its operation ends or the team is
    /// destroyed.
    #[inline(always)]
    pub unsafe fn offload(
        &mut self,
        transport: &mut Transport,
        id: TeamId,
        context: Context,
        call: &Collective,
    ) -> Result<Offloaded> {
        self.check()?;
        let Team { link, number, running: Request::NULL, .. } = self.teams[id.0] else { return Ok(Offloaded::Busy) };
        // SAFETY: the caller's promise.
        let outcome = unsafe { transport.backend(link).team_start(number, call) }?;
        self.traffic.events += u64::from(outcome != Outcome::Busy);
        Ok(match outcome {
            Outcome::Done => Offloaded::Done,
            Outcome::Started => Offloaded::Started(self.track(id, context, call.bytes > 0)?),
            Outcome::Busy => Offloaded::Busy,
            Outcome::Refused => Offloaded::Refused,
        })
    }

    #[inline(never)]
    fn track(&mut self, id: TeamId, context: Context, has_buffers: bool) -> Result<Request> {
        let request = self.ops.insert(context, Stage::Joint, &Buffer::empty(), 1).map(|op| op.id());
        // The backend has the buffers, and nothing could tell when it is done with them.
        let request = request.inspect_err(|error| self.fail(error.clone()))?;
        (self.teams[id.0].running, self.teams[id.0].has_buffers) = (request, has_buffers);
        self.running.push(id);
        Ok(request)
    }

    #[inline(always)]
    pub fn has_teams_running(&self) -> bool {
        !self.running.is_empty()
    }

    /// Takes every collective under way as far as it goes.
    #[inline(never)]
    pub fn test_teams(&mut self, transport: &mut Transport) -> Result<()> {
        let mut place = 0;
        while let Some(&TeamId(id)) = self.running.get(place) {
            let Team { link, number, .. } = self.teams[id];
            let tested = transport.backend(link).team_test(number).map_err(Error::from);
            if tested.inspect_err(|error| self.fail(error.clone()))? == Outcome::Done {
                self.running.swap_remove(place);
                self.ops.complete(std::mem::replace(&mut self.teams[id].running, Request::NULL));
            } else {
                place += 1;
            }
        }
        Ok(())
    }

    /// Gives a team back, with any collective that it has under way. The error is the backend's word of a mismatch.
    pub fn destroy_team(&mut self, transport: &mut Transport, id: TeamId) -> Result<(), String> {
        let Team { link, number, running, .. } = self.teams.remove(id.0);
        self.running.retain(|other| *other != id);
        self.traffic.events += 1;
        if !running.is_constant() {
            self.ops.complete(running);
        }
        if self.has_failed() || running == HALTED {
            return Ok(());
        }
        transport.backend(link).team_destroy(number).map_err(|failure| failure.cause().into())
    }

    /// Takes a communicator's teams from their backends. Returns each collective that was under way, which the caller
    /// must end, with the other members that may still use its buffers.
    pub fn halt_teams(&mut self, transport: &mut Transport, context: Context) -> Vec<(Request, Vec<Peer>)> {
        let (own, mut halted) = (self.job.own(), Vec::new());
        for (id, team) in self.teams.iter_mut().filter(|(_, team)| team.context == context && team.running != HALTED) {
            // Members that give up at different moments differ, and that is no mismatch.
            drop(transport.backend(team.link).team_destroy(team.number));
            self.running.retain(|other| other.0 != id);
            let others = team.members.iter().copied().filter(|member| team.has_buffers && *member != own);
            halted.push((std::mem::replace(&mut team.running, HALTED), others.collect()));
        }
        halted.retain(|(running, _)| *running != Request::NULL);
        halted
    }

    /// The peers that may be reading or writing the buffers of a collective under way.
    pub(super) fn members_with_access(&self) -> impl Iterator<Item = Peer> {
        let teams = self.running.iter().map(|id| &self.teams[id.0]);
        teams.filter(|team| team.has_buffers).flat_map(|team| team.members.iter().copied())
    }
}
