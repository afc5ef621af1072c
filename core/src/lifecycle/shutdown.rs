//! The end of a rank: nothing that was sent is lost, and what was never received is reported, once for the job.

use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable};
use weft_backend::Level;

use crate::collective::{self, Operation};
use crate::datatype::Buffer;
use crate::pt2pt::Unreceived;
use crate::sync::lock;
use crate::{Context, Envelope, Mode, Pattern, Process, Rank, Result, Tag, error};

/// The messages that no receive took, among some ranks, and one of them.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
struct Leftovers {
    count: u64,
    length: u64,
    receiver: u32,
    source: u32,
    tag: i32,
    /// 1 if its communicator was freed.
    dropped: u32,
}

impl Process {
    /// `MPI_Finalize`. Every rank of the job calls it; afterwards this rank can do nothing more.
    pub fn finalize(&self) -> Result<()> {
        // A rank that never met the others, because some never began MPI, has nothing to finish with them.
        let left = if self.await_job().is_ok() || self.is_broken() { self.leave() } else { Ok(()) };
        self.vcis().stop_thread();
        self.release_unused_memory();
        for vci in self.vcis().vcis() {
            let communicators = vci.lock().close();
            drop(communicators);
        }
        self.close_predefined();
        left?;
        self.launcher().finalize()?;
        self.end_relations()
    }

    fn leave(&self) -> Result<()> {
        // A broken job fails here even if it has nothing left to wait for.
        self.progress()?;
        let world = self.world();
        let report = || {
            world.conclude(Operation::Finalize).and_then(|()| collective::unreceived(self))?;
            self.report_leftovers()?;
            self.publish_record()
        };
        if self.survives() {
            return self.leave_survivors(report);
        }
        let barrier = async {
            self.gather_up(Leftovers::default()).await?;
            self.release_down().await
        };
        self.block_on(world.while_leaving(Operation::Finalize, barrier))?;
        report()?;
        let vcis = || self.vcis().vcis();
        vcis().for_each(|vci| vci.lock().net().begin_finalizing());
        self.wait_for(|| Ok(vcis().all(|vci| vci.lock().net().is_drained()).then_some(())))?;
        if self.first_vci().view().2.links()[1].is_none() {
            return self.launcher().fence();
        }
        // On a network a peer's last message may need this rank to acknowledge it, so progress goes on to the end.
        let (process, fenced) = (self.clone(), Arc::new(Mutex::new(None)));
        let outcome = fenced.clone();
        let fence = Box::new(move || {
            let passed = process.launcher().fence();
            *lock(&outcome) = Some(passed);
            process.notify();
        });
        let join = self.vcis().job().system().spawn("weft-fence", fence);
        let join = join.map_err(|cause| error!(NoMem, "cannot start the thread of the last fence: {cause}"))?;
        let waited = self.wait_for(|| Ok(lock(&fenced).is_some().then_some(())));
        join();
        lock(&fenced).take().unwrap_or(Ok(())).and(waited)
    }

    /// This rank's children in a binomial tree, which connects fewer pairs than any faster pattern.
    fn children(&self) -> impl Iterator<Item = u32> {
        let (rank, size) = (self.own().index(), self.job().size());
        (0..rank.trailing_zeros()).map(move |bit| rank + (1 << bit)).take_while(move |child| *child < size)
    }

    fn parent(&self) -> Option<u32> {
        let rank = self.own().index();
        rank.checked_sub(1).map(|before| rank & before)
    }

    async fn tell_at_end(&self, to: u32, buffer: &Buffer) -> Result<()> {
        let envelope = Envelope { context: Context::FAREWELL, source: Rank(self.own().index()), tag: Tag(0), check: 0 };
        self.post_send(self.own().sibling(to), envelope, buffer, Mode::Standard).await.into_result().map(drop)
    }

    async fn hear_at_end(&self, from: u32, buffer: &Buffer) -> Result<()> {
        let pattern = Pattern { context: Context::FAREWELL, source: Some(Rank(from)), tag: Some(Tag(0)) };
        self.post_receive(pattern, buffer).await.into_result().map(drop)
    }

    /// Adds up this rank's subtree, and tells its parent.
    async fn gather_up(&self, mut sum: Leftovers) -> Result<Leftovers> {
        for child in self.children() {
            let mut theirs = [Leftovers::default()];
            // SAFETY: the receive is awaited, or ended by being dropped, before the array is used.
            self.hear_at_end(child, &unsafe { Buffer::over(&mut theirs) }).await?;
            sum = Leftovers { count: sum.count + theirs[0].count, ..if sum.count > 0 { sum } else { theirs[0] } };
        }
        if let Some(parent) = self.parent() {
            // SAFETY: as above, for the send.
            self.tell_at_end(parent, &unsafe { Buffer::over(std::slice::from_mut(&mut sum)) }).await?;
        }
        Ok(sum)
    }

    async fn release_down(&self) -> Result<()> {
        if let Some(parent) = self.parent() {
            self.hear_at_end(parent, &Buffer::empty()).await?;
        }
        for child in self.children() {
            self.tell_at_end(child, &Buffer::empty()).await?;
        }
        Ok(())
    }

    fn report_leftovers(&self) -> Result<()> {
        let mut all = Unreceived::default();
        self.vcis().vcis().for_each(|vci| all.add(vci.lock().view().0.dropped()));
        let dropped = (all.count > 0).into();
        let held = self.unreceived(None).into_iter().filter(|(envelope, _)| envelope.context.offset() == 0);
        held.for_each(|message| all.add(Unreceived { count: 1, example: Some(message) }));
        let (Envelope { source, tag, .. }, length) = all.example.unwrap_or_default();
        let (count, length, receiver) = (all.count, length as u64, self.own().index());
        let sum = self.block_on(self.gather_up(Leftovers {
            count,
            length,
            receiver,
            source: source.0,
            tag: tag.0,
            dropped,
        }))?;
        if let (None, Leftovers { count: count @ 1.., length, receiver, source, tag, dropped }) = (self.parent(), sum) {
            let others = if count > 1 { format!(", nor were {} more in the job", count - 1) } else { String::new() };
            let why = if dropped == 1 { " (its communicator was freed)" } else { "" };
            let text = format_args!(
                "MPI_Finalize: a message of {length} bytes from rank {source}, tag {tag}, was never received by rank \
                 {receiver}{why}{others}"
            );
            self.log(Level::Warn, text);
        }
        Ok(())
    }
}
