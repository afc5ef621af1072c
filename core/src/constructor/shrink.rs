//! A communicator of the survivors. One agreement gives both its members and its context.

use crate::deadlock::Purpose;
use crate::{Comm, Group, Request, Result};

impl Comm {
    /// `MPIX_Comm_shrink`. `None` for an intercommunicator whose other group is all dead.
    pub fn shrink(&self) -> Result<Option<Self>> {
        self.block_in(&Purpose::Call("MPIX_Comm_shrink", self.context()), self.shrinking()?)
    }

    /// `MPIX_Comm_ishrink`. The result is handed to `made` before the request completes.
    pub fn start_shrink(&self, made: impl FnOnce(Option<Self>) + Send + 'static) -> Result<Request> {
        let shrinking = self.shrinking()?;
        self.spawn_task(async move { shrinking.await.map(made) })
    }

    fn shrinking(&self) -> Result<impl Future<Output = Result<Option<Self>>> + Send + use<>> {
        let (comm, vote) = (self.clone(), self.vote(0)?);
        Ok(async move {
            let (_, decision) = vote.await?;
            let survivors =
                |group: &Group| group.exclude(decision.failed().filter_map(|dead| Some(group.rank_of(dead)?.0.into())));
            let (group, remote) = (survivors(comm.group())?, comm.remote_group().map(survivors).transpose()?);
            let has_other_side = remote.as_ref().is_none_or(|remote| remote.size() > 0);
            Ok(has_other_side
                .then(|| Self::new(comm.process(), comm.bequeath(decision.context()), group, remote, None)))
        })
    }
}
