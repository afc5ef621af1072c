//! A call that fails does not return while a peer may still touch its buffer.

use std::time::Duration;

use weft_backend::Level;

use super::Progress;
use super::sleep::readable;
use crate::Error;
use crate::vci::{Locked, Vci};

/// How long a failed rank waits for such a peer before it ends the job, since it can neither return nor go on.
const LONGEST: Duration = Duration::from_secs(30);
const NAP: Duration = Duration::from_millis(1);

impl Progress {
    /// Breaks every VCI, and returns once no peer can touch this rank's buffers.
    #[cold]
    pub fn settle(&self, error: Error) -> Error {
        let (system, launcher) = (self.job.system(), self.job.launcher());
        self.vcis().for_each(|vci| vci.lock().net().fail(error.clone()));
        self.thread.ring();
        let (began, mut is_orphan) = (system.now(), false);
        while let Some(peer) = self.vcis().filter_map(|vci| vci.lock().settle()).last() {
            if is_orphan || system.now() - began > LONGEST {
                let text = format_args!("{error}; and {peer} may still access this rank's buffers, so the job ends");
                self.job.log(Level::Warn, text);
                launcher.abort(1);
            }
            let mut lifeline =
                [libc::pollfd { events: libc::POLLRDHUP, ..readable(launcher.lifeline().unwrap_or(-1)) }];
            system.poll(&mut lifeline, Some(NAP));
            is_orphan = lifeline[0].revents != 0;
        }
        error
    }

    /// For any error of a call that has operations under way.
    #[cold]
    pub fn settle_if_failed(&self, home: &Vci, error: Error) -> Error {
        let failure = home.lock().net().check();
        drop(failure.map_err(|failure| self.settle(failure)));
        error
    }

    /// Breaks ranks that are threads of this process, all at once. None touches another's buffers afterwards.
    pub fn halt_together<'a>(ranks: impl Iterator<Item = &'a Self> + Clone, error: &Error) {
        // A rank frees its buffers once it sees the failure, so none may see it while another can still copy.
        let mut locked: Vec<Locked<'_>> = ranks.clone().flat_map(Self::vcis).map(Vci::lock).collect();
        locked.iter_mut().for_each(|vci| vci.net().halt(error.clone()));
        drop(locked);
        ranks.for_each(|rank| rank.thread.ring());
    }
}
