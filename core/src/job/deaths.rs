//! The deaths that a rank knows of. Whoever learns of one first records it here, and every VCI reads it from here.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

use weft_backend::Peer;

use crate::sync::{Doorbell, lock};

#[derive(Default)]
pub struct Deaths {
    /// Each with its cause, in the order of learning.
    known: Mutex<Vec<(Peer, String)>>,
    /// Peers that cannot be reached, and that the launcher is yet to be asked about.
    suspects: Mutex<Vec<Peer>>,
    /// The launcher answers every such question, with the end of that peer or of this rank.
    has_arbiter: AtomicBool,
    /// Of the thread that tells the VCIs.
    doorbell: OnceLock<Arc<dyn Doorbell>>,
    interruptions: AtomicU64,
}

impl Deaths {
    pub fn record(&self, peer: Peer, cause: &str) {
        let mut known = lock(&self.known);
        if known.iter().all(|(other, _)| *other != peer) {
            known.push((peer, cause.into()));
            self.ring();
        }
    }

    pub fn has_arbiter(&self) -> bool {
        self.has_arbiter.load(Relaxed)
    }

    pub fn set_arbiter(&self, is_there: bool) {
        self.has_arbiter.store(is_there, Relaxed);
    }

    pub fn suspect(&self, peer: Peer) {
        lock(&self.suspects).push(peer);
        self.ring();
    }

    pub fn take_suspects(&self) -> Vec<Peer> {
        std::mem::take(&mut lock(&self.suspects))
    }

    /// All but the first `seen`.
    pub fn since(&self, seen: usize) -> Vec<(Peer, String)> {
        lock(&self.known)[seen..].to_vec()
    }

    pub fn set_doorbell(&self, doorbell: Arc<dyn Doorbell>) {
        self.doorbell.get_or_init(|| doorbell);
    }

    pub fn ring(&self) {
        self.doorbell.get().inspect(|doorbell| doorbell.ring());
    }

    /// How many operations a death or a revocation has interrupted.
    pub fn interruptions(&self) -> u64 {
        self.interruptions.load(Relaxed)
    }

    pub fn count_interruption(&self) {
        self.interruptions.fetch_add(1, Relaxed);
    }
}
