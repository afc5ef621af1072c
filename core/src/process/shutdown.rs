//! The end of a rank: nothing that was sent is lost, and what was never received is reported.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use weft_backend::Level;

use super::{Process, lock};
use crate::collective::{self, Operation};
use crate::datatype::Buffer;
use crate::{Context, Envelope, Mode, Pattern, Rank, Result, Tag, error};

/// The lane of the reserved context that carries the last barrier.
pub const FAREWELL: Context = Context::RESERVED.lane(15);

impl Process {
    /// `MPI_Finalize`. Every rank of the job calls it; afterwards this rank can do nothing more.
    pub fn finalize(&self) -> Result<()> {
        let left = self.leave();
        if let Some(thread) = lock(&self.0.progress_thread).take() {
            thread.stop(self);
        }
        self.engine().mail.fail(error!(Other, "MPI has been finalized"));
        // These hold communicators, which hold the rank.
        self.tasks().clear();
        let starters = self.engine().mail.requests.take_starters();
        let predefined = lock(&self.0.predefined).take();
        drop((starters, predefined));
        self.release_unused_memory();
        let mut engine = self.engine();
        engine.close_backends();
        // The C API keeps the rank to the end, and valgrind takes a hash table that is kept for a leak.
        if engine.mail.requests.pending().next().is_none() {
            (engine.mail.matching, engine.witness) = Default::default();
            engine.mail.windows.release_tables();
        }
        drop(engine);
        left?;
        self.launcher().finalize()?;
        self.end_relations()
    }

    /// Ends the whole job with this status. The caller has said why.
    pub fn abort(&self, status: i32) -> ! {
        self.launcher().abort(status)
    }

    fn leave(&self) -> Result<()> {
        // A broken job fails here even if it has nothing left to wait for.
        self.engine().answer()?;
        let world = self.world();
        self.block_on(world.while_leaving(Operation::Finalize, self.barrier()))?;
        world.conclude(Operation::Finalize).and_then(|()| collective::unreceived(self))?;
        self.report_leftovers();
        self.publish_record()?;
        self.engine().mail.finalizing = true;
        self.engine().mail.say_farewell();
        self.drain()?;
        if !self.engine().transport.has_netmod() {
            return self.launcher().fence();
        }
        // On a network a peer's last message may need this rank to acknowledge it, so progress goes on to the end.
        if let Some(scheduler) = self.launcher().scheduler() {
            scheduler.enter_fence();
            return self.wait_for(|| Ok(scheduler.has_passed_fence()?.then_some(())));
        }
        let passed = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let fence = scope.spawn(|| {
                let fenced = self.launcher().fence();
                passed.store(true, Release);
                self.notify();
                fenced
            });
            let waited = self.wait_for(|| Ok(passed.load(Acquire).then_some(())));
            fence.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(waited)
        })
    }

    fn drain(&self) -> Result<()> {
        self.wait_for(|| Ok(self.engine().mail.outbox.is_drained().then_some(())))
    }

    /// Gathers up a binomial tree and releases down it, which connects fewer pairs than any faster barrier.
    async fn barrier(&self) -> Result<()> {
        let (own, size, nothing) = (self.own(), self.0.nodes.len() as u32, Buffer::empty());
        let rank = own.index();
        let send = |to: u32| {
            let envelope = Envelope { context: FAREWELL, source: Rank(rank), tag: Tag(0), check: 0 };
            self.post_send(own.sibling(to), envelope, &nothing, Mode::Standard)
        };
        let receive =
            |from: u32| self.post_receive(Pattern { context: FAREWELL, source: Some(Rank(from)), tag: None }, &nothing);
        let children = || (0..rank.trailing_zeros()).map(|bit| rank + (1 << bit)).take_while(|child| *child < size);
        for child in children() {
            receive(child).await.into_result()?;
        }
        if rank != 0 {
            send(rank & (rank - 1)).await.into_result()?;
            receive(rank & (rank - 1)).await.into_result()?;
        }
        for child in children() {
            send(child).await.into_result()?;
        }
        Ok(())
    }

    fn report_leftovers(&self) {
        let left = self.unreceived(None);
        let mut users = left.iter().filter(|(envelope, _)| envelope.context.lane_number() == 0);
        if let Some((Envelope { source, tag, .. }, length)) = users.next() {
            let others = users.count();
            let text = format_args!(
                "MPI_Finalize: a message of {length} bytes from rank {source}, tag {tag}, and {others} more, were never received"
            );
            self.log(Level::Warn, text);
        }
    }
}
