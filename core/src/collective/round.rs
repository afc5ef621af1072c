//! Sends and receives that all start at once, under one hold of the lock.
//!
//! The linear gather, scatter and exchanges are one such round. A call that is nothing more starts it at once, and needs a
//! schedule only for what is still under way after that.

use smallvec::SmallVec;

use super::memory::View;
use super::sequence::Form;
use super::subgroup::{Subgroup, Transfers, finish};
use crate::vci::Locked;
use crate::{Error, Rank, Request, Result, Status};

/// A transfer that was started, or has failed. A receive has the rank and the size that are due.
type Started = (Result<Request>, Option<(Rank, usize)>);

pub struct Round<'r, 'l, 'v> {
    pub subgroup: &'r Subgroup<'r>,
    vci: &'l mut Locked<'v>,
    started: SmallVec<[Started; 8]>,
    /// The latest receive. If no other follows, a blocking call takes its message without posting it.
    last: Option<(Rank, View<'r>)>,
}

/// What a round has left under way. [`Outstanding::finish`] must follow before the round's buffers go.
#[must_use]
pub struct Outstanding(Vec<Started>);

impl<'r, 'l, 'v> Round<'r, 'l, 'v> {
    #[inline(always)]
    pub fn new(subgroup: &'r Subgroup<'r>, vci: &'l mut Locked<'v>) -> Self {
        Self { subgroup, vci, started: SmallVec::new(), last: None }
    }

    #[inline(never)]
    pub fn send(&mut self, to: usize, data: View<'r>) {
        match self.subgroup.start_send(self.vci, to, data) {
            Ok(Request::DONE) => {}
            started => self.started.push((started, None)),
        }
    }

    #[inline(always)]
    pub fn receive(&mut self, from: usize, data: View<'r>) {
        if let Some((source, data)) = self.last {
            self.post(source, data);
        }
        self.last = Some((self.subgroup.member(from), data));
    }

    #[inline(never)]
    fn post(&mut self, source: Rank, data: View<'r>) {
        let posted = self.vci.post(self.subgroup.pattern(source), &data.buffer());
        self.started.push((posted, Some((source, data.len()))));
    }

    #[inline(never)]
    fn take(&mut self, source: Rank, data: View<'r>) {
        let mut status = Status::EMPTY;
        let request = self.vci.receive(self.subgroup.pattern(source), &data.buffer(), |ended| status = ended);
        match request {
            Ok(Request::DONE) if self.subgroup.expects(&status, data.len()) => {}
            Ok(Request::DONE) => {
                self.started.push((Err(self.subgroup.complain(source, data.len(), status.into())), None))
            }
            request => self.started.push((request, Some((source, data.len())))),
        }
    }

    /// Takes the round as far as it goes at once, or in a blocking call within a spin. `None` if that was all.
    #[inline(always)]
    pub fn end(&mut self) -> Option<Outstanding> {
        match self.last {
            Some((source, data)) if self.subgroup.number.form == Form::Blocking => self.take(source, data),
            Some((source, data)) => self.post(source, data),
            None => {}
        }
        if self.started.is_empty() { None } else { self.collect() }
    }

    #[inline(never)]
    fn collect(&mut self) -> Option<Outstanding> {
        let Self { subgroup, vci, started, .. } = self;
        while let Some(&(Ok(request), due)) = started.last() {
            match subgroup.number.form {
                _ if !vci.net().ops.is_pending(request) => {}
                Form::Blocking => _ = vci.spin_for(request),
                // Its message has often come, and to look costs less than the task that would await it.
                _ if due.is_some() => vci.glance_for(request),
                _ => {}
            }
            let mut status = Status::EMPTY;
            if !vci.net().ops.take_success(request, |success, _| status = *success) {
                break;
            }
            started.pop();
            if let Some((source, bytes)) = due.filter(|(_, bytes)| !subgroup.expects(&status, *bytes)) {
                started.insert(0, (Err(subgroup.complain(source, bytes, status.into())), None));
                break;
            }
        }
        // A failure is awaited first, since the others may never end.
        started.sort_by_key(|(request, due)| (request.is_ok(), due.is_none()));
        (!started.is_empty()).then(|| Outstanding(started.drain(..).collect()))
    }
}

impl Outstanding {
    /// A round that could not start. A nonblocking call reports that only when it is completed.
    pub fn failed(error: Error) -> Self {
        Self(vec![(Err(error), None)])
    }

    pub async fn finish(self, subgroup: &Subgroup<'_>) -> Result<()> {
        let mut transfers: Transfers =
            self.0.into_iter().map(|(request, due)| subgroup.awaiting(request, due)).collect();
        finish(&mut transfers).await
    }
}

impl Subgroup<'_> {
    /// Runs the round that `start` fills, as a step of a schedule.
    pub async fn round<'r>(&'r self, start: impl FnOnce(&mut Round<'r, '_, '_>)) -> Result<()> {
        let outstanding = {
            let mut vci = self.comm.vci().lock();
            let mut round = Round::new(self, &mut vci);
            start(&mut round);
            round.end()
        };
        match outstanding {
            Some(outstanding) => outstanding.finish(self).await,
            None => Ok(()),
        }
    }
}
