//! A rank's teams, and the bound on the memory that their buffers keep.
//!
//! A team's buffers get pages as collectives touch them. Once those of all teams exceed a budget, the rank lets go of
//! the buffers that it used longest ago. Their pages go back to the system when every member has done so.

use slab::Slab;
use weft_backend::{Collective, Outcome, Result};

use super::Team;
use crate::endpoint::Endpoint;

/// The most teams of one rank. Each takes one of the 65,530 mappings that Linux allows a process by default.
const MAX_TEAMS: usize = 1024;
/// This rank's share of all buffers: enough for 16 teams that take turns with long vectors.
const BUDGET: usize = 24 << 20;
const NO_TEAM: &str = "there is no team of that number";

#[derive(Default)]
pub struct Teams {
    teams: Slab<Team>,
    /// The sum of the teams' footprints.
    footprint: usize,
    /// Counts collectives, to tell which team was used longest ago.
    clock: u64,
}

impl Teams {
    /// Adds the team that `create` makes, unless there are too many.
    pub fn add(&mut self, create: impl FnOnce() -> Option<Team>) -> Option<u64> {
        let team = (self.teams.len() < MAX_TEAMS).then(create)??;
        Some(self.teams.insert(team) as u64)
    }

    #[inline(always)]
    pub fn get(&mut self, number: u64) -> Result<&mut Team> {
        Ok(self.teams.get_mut(number as usize).ok_or(NO_TEAM)?)
    }

    /// # Safety
    /// As for [`weft_backend::Backend::team_start`].
    #[inline(always)]
    pub unsafe fn start(&mut self, number: u64, endpoint: &Endpoint, call: &Collective) -> Result<Outcome> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.get(number)?.start_short(endpoint, call) {
                Some(outcome) => Ok(outcome),
                None => self.start_in_general(number, endpoint, call),
            }
        }
    }

    /// # Safety
    /// As for `start`.
    #[inline(never)]
    unsafe fn start_in_general(&mut self, number: u64, endpoint: &Endpoint, call: &Collective) -> Result<Outcome> {
        let team = self.teams.get_mut(number as usize).ok_or(NO_TEAM)?;
        self.clock += 1;
        let before = team.footprint;
        // SAFETY: the caller's promise.
        let outcome = unsafe { team.start(endpoint, call, self.clock) };
        if team.footprint != before {
            self.footprint += team.footprint - before;
            self.keep_budget(endpoint);
        }
        outcome
    }

    #[cold]
    fn keep_budget(&mut self, endpoint: &Endpoint) {
        while self.footprint > BUDGET {
            let idle = self.teams.iter_mut().map(|(_, team)| team).filter(|team| team.footprint > 0 && team.is_idle());
            let Some(oldest) = idle.min_by_key(|team| team.last_use) else { return };
            self.footprint -= oldest.footprint;
            oldest.release_buffers(endpoint);
        }
    }

    pub fn arm(&mut self) {
        self.teams.iter_mut().for_each(|(_, team)| team.arm());
    }

    pub fn destroy(&mut self, number: u64) -> Result<()> {
        let team = self.teams.try_remove(number as usize).ok_or(NO_TEAM)?;
        self.footprint -= team.footprint;
        team.destroy()
    }
}
