//! First contact with a peer. Its card comes from the launcher, which takes a round trip, so it is read with the VCI
//! unlocked.
//!
//! A call that needs a route at once lets go of the lock meanwhile. Frames that are queued for the peer, such as a
//! handler's replies, wait as they do for a busy backend, and the card is read where tasks are polled.

use std::ptr;

use weft_backend::Peer;
use weft_backend::machine::rarely;

use super::{Locked, Vci};

impl Vci {
    /// A failure breaks the job, and is reported by whatever follows.
    #[cold]
    #[inline(never)]
    fn connect(&self, peer: Peer) {
        let job = self.lock().net().shared_job();
        let card = job.card(peer, self.number);
        let mut locked = self.lock();
        let (net, transport) = locked.network();
        // Another thread may have been quicker.
        if net.lacks_card(peer) {
            net.connect_with(peer, transport, card).unwrap_or_else(|error| net.fail(error));
        }
    }
}

impl Locked<'_> {
    /// Connects a peer of this job, unless it is connected. Other threads may use the VCI meanwhile.
    #[inline(always)]
    pub fn reach(&mut self, peer: Peer) {
        struct Relock<'a, 'v>(&'a mut Locked<'v>, &'v Vci);
        impl Drop for Relock<'_, '_> {
            #[inline(always)]
            fn drop(&mut self) {
                // SAFETY: the place is borrowed, and its old value has been dropped.
                unsafe { ptr::write(self.0, self.1.lock()) };
            }
        }
        if self.net().lacks_card(peer) {
            rarely();
            let vci = self.vci;
            let unlocked = Relock(self, vci);
            // SAFETY: the value is replaced before anything can see it, even in a panic.
            drop(unsafe { ptr::read(unlocked.0) });
            vci.connect(peer);
        }
    }

    /// Connects the peers that queued work waits for, and does that work.
    #[cold]
    pub(super) fn connect_wanted(&mut self) {
        self.net().take_wanted().into_iter().for_each(|peer| self.reach(peer));
        self.flush();
    }
}
