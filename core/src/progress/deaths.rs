//! The thread that brings deaths to every VCI, in a job that survives them: from the launcher, and from one VCI to the
//! others. It sleeps until there is one, whatever the program does meanwhile.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex};

use super::Progress;
use super::sleep::readable;
use crate::sync::{Doorbell, lock};
use crate::system::Join;
use crate::{Result, error};

#[derive(Default)]
pub struct DeathThread {
    join: Mutex<Option<Join>>,
    /// Its id, or 0.
    pub id: AtomicU32,
    stop: AtomicBool,
}

impl Progress {
    pub fn start_death_thread(&self) -> Result<()> {
        if !self.job.survives() {
            return Ok(());
        }
        let failure = |cause| error!(NoMem, "cannot start the thread that listens for deaths: {cause}");
        let doorbell: Arc<dyn Doorbell> = self.job.system().doorbell().map_err(failure)?.into();
        self.job.deaths().set_doorbell(doorbell.clone());
        let progress = self.this.upgrade().expect("a rank that is called is alive");
        let started = self.job.system().spawn("weft-deaths", Box::new(move || progress.pass_on_deaths(&*doorbell)));
        *lock(&self.deaths.join) = Some(started.map_err(failure)?);
        Ok(())
    }

    pub(super) fn stop_death_thread(&self) {
        self.deaths.stop.store(true, SeqCst);
        self.job.deaths().ring();
        let join = lock(&self.deaths.join).take();
        join.into_iter().for_each(|join| join());
    }

    fn pass_on_deaths(&self, doorbell: &dyn Doorbell) {
        let (job, own) = (&self.job, self.job.own());
        self.deaths.id.store(job.system().thread(), SeqCst);
        let (mut notices, mut from_launcher, mut seen) = (job.launcher().death_notices(), Vec::new(), 0);
        job.deaths().set_arbiter(notices.as_ref().is_some_and(|notices| notices.arbitrates()));
        loop {
            doorbell.drain();
            if self.deaths.stop.load(SeqCst) {
                return;
            }
            let news = job.deaths().since(seen);
            seen += news.len();
            for vci in self.vcis().filter(|_| !news.is_empty()) {
                vci.lock().learn_of_deaths();
            }
            let lost = news.iter().map(|(peer, _)| *peer).chain(job.deaths().take_suspects());
            let accused = lost.filter(|peer| peer.is_sibling_of(own) && !from_launcher.contains(&peer.index()));
            accused.for_each(|peer| notices.iter_mut().for_each(|notices| notices.accuse(peer.index())));
            let mut lines = [doorbell.descriptor(), notices.as_ref().map_or(-1, |it| it.descriptor())].map(readable);
            job.system().poll(&mut lines, None);
            match notices.as_mut().filter(|_| lines[1].revents != 0).map(|notices| notices.read()) {
                Some(Some(ranks)) => {
                    for rank in ranks.into_iter().filter(|rank| *rank < job.size()) {
                        from_launcher.push(rank);
                        job.deaths().record(own.sibling(rank), "the launcher reports its end");
                    }
                }
                Some(None) => notices = None,
                None => {}
            }
        }
    }
}
