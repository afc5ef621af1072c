//! First contact with a peer, on the simulator.

use std::os::fd::RawFd;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use weft_core::datatype::{Basic, Datatype};
use weft_core::launch::{Launcher, NodeMap};
use weft_core::system::System;
use weft_core::window::{LockKind, Place, Placement, Window};
use weft_core::{Comm, Config, Mode, Process, Rank, Result, Source, Tag};
use weft_sim::{Job, rank, seeds};

use crate::job::{over, pattern};

static ASKED: AtomicU32 = AtomicU32::new(0);

/// A launcher that takes its time to answer, and has the rank's VCIs locked meanwhile.
struct Slow {
    inner: Box<dyn Launcher>,
    process: Arc<Mutex<Option<Process>>>,
}

impl Launcher for Slow {
    fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        let process = self.process.lock().unwrap().clone();
        if let Some(process) = process {
            ASKED.fetch_add(1, Relaxed);
            // Counting locks every VCI, which panics if the rank holds one.
            process.counts();
            rank::pause();
        }
        self.inner.get(rank, key)
    }

    fn rank(&self) -> u32 {
        self.inner.rank()
    }

    fn size(&self) -> u32 {
        self.inner.size()
    }

    fn job_name(&self) -> String {
        self.inner.job_name()
    }

    fn node_map(&self) -> Result<NodeMap> {
        self.inner.node_map()
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        self.inner.put(key, value)
    }

    fn fence(&self) -> Result<()> {
        self.inner.fence()
    }

    fn lifeline(&self) -> Option<RawFd> {
        self.inner.lifeline()
    }

    fn system(&self) -> Arc<dyn System> {
        self.inner.system()
    }

    fn finalize(&self) -> Result<()> {
        self.inner.finalize()
    }

    fn abort(&self, status: i32) -> ! {
        self.inner.abort(status)
    }
}

/// Two threads send round the ring, each in a way that makes the receiver answer. Then a window is read across it.
fn meet_peers(world: &Comm) -> Result<()> {
    let (own, size) = (world.rank().0, world.size());
    let ring = |thread: usize| {
        let (length, tag, distance) = ([8, 20_000][thread], Tag(thread as i32), 1 + thread as u32 % 2);
        let (to, from) = ((own + distance) % size, (own + size - distance) % size);
        let (mut sent, mut received) = (pattern(own as usize, length), vec![0; length]);
        let send = world.start_send(&over(&mut sent), Some(Rank(to)), tag, Mode::Synchronous)?;
        world.receive(&over(&mut received), Source::Rank(Rank(from)), Some(tag)).into_result()?;
        assert_eq!(received, pattern(from as usize, length));
        world.process().wait(send)?.into_result().map(drop)
    };
    rank::threads(2, ring).into_iter().collect::<Result<()>>()?;
    let window = Window::allocate(world, 8, 1, Placement::default())?;
    let (far, datatype, mut cell) = (Rank((own + 5) % size), Datatype::basic(Basic::Byte), [1; 8]);
    window.lock(far, LockKind::Shared, false)?;
    window.get(&over(&mut cell), Place { rank: Some(far), displacement: 0, count: 8, datatype })?;
    window.unlock(far)?;
    assert_eq!(cell, [0; 8]);
    // SAFETY: nothing uses it any more.
    unsafe { window.free() }
}

#[test]
fn no_vci_is_locked_while_the_launcher_is_asked_for_an_address() {
    let rank = |config: Config| {
        let shared = Arc::new(Mutex::new(None));
        let launcher = Box::new(Slow { inner: config.launcher, process: shared.clone() });
        let process = Process::start(Config { launcher, ..config })?;
        *shared.lock().unwrap() = Some(process.clone());
        let met = meet_peers(&process.world()).and_then(|()| process.finalize());
        shared.lock().unwrap().take();
        met
    };
    seeds(12).for_each(|seed| _ = Job::random(seed, 8).launch(rank).results());
    assert!(ASKED.load(Relaxed) > 0);
}
