//! `MPI_Comm_disconnect`. When it returns on any rank, the jobs that it parts have all stopped watching each other, so
//! whatever that rank does next cannot end the other job.

use crate::collective::Operation;
use crate::datatype::Buffer;
use crate::{Comm, Group, Mode, Peer, Result, Source, Tag};

impl Comm {
    /// Once all members have come, the jobs share no fate unless another communicator joins them.
    pub fn disconnect(&self) -> Result<()> {
        // A barrier on an intercommunicator waits only for the other group, so the second one waits for the own.
        self.barrier().and_then(|()| self.barrier())?;
        let (process, members) = (self.process(), self.group().union(self.targets()));
        if members.is_of_one_job() {
            return self.conclude(Operation::CommFree);
        }
        let mut jobs: Vec<Peer> = members.peers().map(|peer| peer.sibling(0)).collect();
        jobs.sort_unstable_by_key(|job| job.0);
        jobs.dedup();
        let still_used = jobs.iter().map(|job| self.is_joined_elsewhere_to(*job).into()).collect();
        let everyone = if self.remote_group().is_some() { self.merge(false)? } else { self.dup()? };
        let parted = everyone.as_part_of(self, || everyone.agree_on_parted(&jobs, still_used))?;
        self.conclude(Operation::CommFree)?;
        // No death ends this job, so its ranks need not wait until their leaders have stopped watching.
        if process.survives() {
            let is_parted = |peer: Peer| parted.contains(&peer.sibling(0));
            process.first_vci().survival(|survival, net| survival.endings.forget(net, is_parted));
            process.relations().release_spawned(&parted);
            return everyone.stop_watching(&parted);
        }

        // From here on, only the leaders wait for another job, and they survive its death.
        let own_job: Group = everyone.group().peers().filter(|peer| peer.is_sibling_of(process.own())).collect();
        let own_job = Self::from_group(process, &own_job, everyone.context().0)?.expect("this rank is in its own job");
        own_job.barrier()?;
        process.relations().release_spawned(&parted);
        everyone.stop_watching(&parted)?;
        own_job.barrier()
    }

    /// Whether another communicator of this rank has a member in `job`.
    fn is_joined_elsewhere_to(&self, job: Peer) -> bool {
        // Only the first VCI has communicators of several jobs.
        let first = self.process().first_vci();
        let mut others = first.view().0.communicators().filter(|(context, _)| *context != self.context());
        others.any(|(_, group)| group.peers().any(|peer| peer.is_sibling_of(job)))
    }

    /// Those of `jobs` that no member of this rank's job still uses, and none of whose members still uses this one.
    fn agree_on_parted(&self, jobs: &[Peer], still_used: Vec<u8>) -> Result<Vec<Peer>> {
        let all = self.allgather_bytes(Operation::CommFree, &still_used)?;
        let uses = |user: Peer, used: Peer| {
            let column = jobs.iter().position(|job| job.is_sibling_of(used)).expect("it is the job of a member");
            self.group()
                .peers()
                .zip(all.chunks(jobs.len()))
                .any(|(peer, row)| peer.is_sibling_of(user) && row[column] != 0)
        };
        let own = self.process().own();
        Ok(jobs.iter().copied().filter(|job| !job.is_sibling_of(own) && !uses(own, *job) && !uses(*job, own)).collect())
    }

    /// Tells each leader of `jobs` that this rank watches no more, and waits until it says the same or is gone.
    fn stop_watching(&self, jobs: &[Peer]) -> Result<()> {
        let (process, nothing) = (self.process(), Buffer::empty());
        let watched: Vec<Peer> = process.first_vci().net().leaders.watched().copied().collect();
        let parted = watched.into_iter().filter(|leader| jobs.contains(&leader.sibling(0)));
        let leaders: Vec<_> = parted.filter_map(|leader| Some((leader, self.group().rank_of(leader)?))).collect();
        for &(leader, rank) in &leaders {
            process.first_vci().net().leaders.ignore(leader);
            // It fails only if that leader has died, which no longer matters.
            let _ = self.send(&nothing, Some(rank), Tag(0), Mode::Standard);
        }
        for (leader, rank) in leaders {
            // After a fault, that leader may have given up before it came here.
            let is_gone = || !self.is_sound() || !process.first_vci().net().leaders.contains(leader);
            let has_answered = process.wait_for(|| {
                let answered = matches!(self.look(Source::Rank(rank), Some(Tag(0))), Ok(Some(_)));
                Ok((answered || is_gone()).then_some(answered))
            })?;
            if has_answered {
                self.receive(&nothing, Source::Rank(rank), Some(Tag(0))).into_result()?;
            }
            process.first_vci().net().leaders.remove(leader);
        }
        Ok(())
    }
}
