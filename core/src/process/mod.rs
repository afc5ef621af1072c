//! A rank, as a value: one process may hold many. It owns the engine behind its lock, and the facts of its job.

mod crew;
pub(crate) mod shutdown;
mod startup;

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use weft_backend::instance::Instance;
use weft_backend::settings::{self, Settings};
use weft_backend::{Level, Peer};

pub use crew::Crew;

use crate::communicator::{Attachment, Partitioned};
use crate::deadlock::threads;
use crate::dynamic::Relations;
use crate::launch::{self, Launcher};
use crate::memory::Heap;
use crate::progress::{Biased, Guard, Lock, ProgressThread, Sleepers, Tasks};
use crate::protocol::{Counts, Engine};
use crate::recording::Recorder;
use crate::transport::{Backends, Link, Transport};
use crate::{Comm, Context, Envelope, Group, Result, error};

/// How a rank is to start.
pub struct Config {
    pub launcher: Box<dyn Launcher>,
    pub settings: Settings,
    /// `None`: those that the settings name.
    pub backends: Option<Backends>,
}

impl Config {
    pub fn from_environment() -> Result<Self> {
        let settings = Settings::from_environment().map_err(|cause| error!(Arg, "{cause}"))?;
        Ok(Self { launcher: launch::from_environment()?, settings, backends: None })
    }
}

/// One rank. Any thread may use it, and clones are the same rank.
#[derive(Clone)]
pub struct Process(Arc<Shared>);

struct Shared {
    engine: Lock<Engine>,
    recorder: Option<Arc<Recorder>>,
    tasks: Tasks,
    launcher: Arc<dyn Launcher>,
    settings: Arc<Settings>,
    own: Peer,
    nodes: Arc<[u32]>,
    crowded: bool,
    patience: Duration,
    contexts_made: AtomicU64,
    attachment: Attachment,
    partitioned: Partitioned,
    heap: Heap,
    relations: Relations,
    /// The world and the rank alone, until the rank is finalized.
    predefined: Mutex<Option<[Comm; 2]>>,
    progress_thread: Mutex<Option<ProgressThread>>,
}

impl Process {
    /// `MPI_Init`. Every rank of the job calls it.
    pub fn start(Config { launcher, settings, backends }: Config) -> Result<Self> {
        let (launcher, settings) = (Arc::<dyn Launcher>::from(launcher), Arc::new(settings));
        let nodes: Arc<[u32]> = launcher.nodes()?.into();
        let (identity, wishes) = startup::identify(&*launcher, &nodes, settings.clone())?;
        let (own, crowded) = (identity.own, identity.crowded);
        if own.index() == 0 {
            settings.warnings().iter().for_each(|warning| settings.log(Level::Warn, own, format_args!("{warning}")));
        }
        // Before the exchange of addresses, so that no rank makes a call before rank 0's recorder has begun.
        let recorder = Recorder::new(own, wishes, &settings, &*launcher)?;
        // Threads that appear meanwhile are surely the backends' only if no other thread could have started them.
        let alone = launcher.watcher().is_some() && threads::all().is_some_and(|all| all.len() == 1);
        let transport = Transport::open(identity, backends.as_ref(), launcher.clone(), nodes.clone())?;
        let threaded = settings.is(&settings::PROGRESS, "thread");
        let mut engine = Engine::new(transport, Sleepers::new()?);
        engine.open(Context::RESERVED, Group::EMPTY);
        engine.mail.recorder = recorder.clone();
        if alone {
            engine.witness.library_threads = threads::all().unwrap_or_default();
            engine.witness.library_threads.retain(|thread| *thread != threads::own());
        }
        let process = Self(Arc::new(Shared {
            // The express paths need the bias, and have no hooks for a recorder.
            engine: Lock::new(engine, !threaded && recorder.is_none()),
            recorder,
            tasks: Tasks::default(),
            patience: Duration::from_micros(settings.number(&settings::SPIN_MICROSECONDS).unwrap_or(0) as u64),
            launcher,
            settings,
            own,
            nodes,
            crowded,
            contexts_made: AtomicU64::new(0),
            attachment: Attachment::default(),
            partitioned: Partitioned::default(),
            heap: Heap::default(),
            relations: Relations::default(),
            predefined: Mutex::default(),
            progress_thread: Mutex::default(),
        }));
        let world = Comm::new(&process, Context::WORLD, process.job(), None, None);
        let alone = Comm::new(&process, Context::ALONE, Group::from_iter([own]), None, None);
        *lock(&process.0.predefined) = Some([world, alone]);
        if threaded {
            *lock(&process.0.progress_thread) = Some(ProgressThread::start(&process)?);
        }
        Ok(process)
    }

    /// `MPI_COMM_WORLD`. Panics after [`Process::finalize`].
    pub fn world(&self) -> Comm {
        lock(&self.0.predefined).as_ref().expect("the rank is not finalized")[0].clone()
    }

    /// `MPI_COMM_SELF`. Panics after [`Process::finalize`].
    pub fn alone(&self) -> Comm {
        lock(&self.0.predefined).as_ref().expect("the rank is not finalized")[1].clone()
    }

    /// This process.
    #[inline]
    pub fn own(&self) -> Peer {
        self.0.own
    }

    /// The processes that were started with this one.
    pub fn job(&self) -> Group {
        Group::of_job(self.own(), self.0.nodes.len() as u32)
    }

    pub fn launcher(&self) -> &dyn Launcher {
        &*self.0.launcher
    }

    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub fn log(&self, level: Level, text: fmt::Arguments<'_>) {
        self.0.settings.log(level, self.own(), text);
    }

    /// Whether the job has failed or ended, so that every wait fails at once.
    pub fn is_broken(&self) -> bool {
        self.engine().mail.broken.is_some()
    }

    /// Whether this machine's ranks outnumber its cores.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.0.crowded
    }

    /// A number that is the same for the processes of one machine. Every member of a group sees the same partition of
    /// it, provided that all its members are of one job; processes of other jobs each count as alone.
    pub fn node_of(&self, peer: Peer) -> u64 {
        if peer.is_sibling_of(self.own()) {
            self.own().sibling(self.0.nodes[peer.index() as usize] % Peer::MAX_RANKS).0
        } else {
            peer.0
        }
    }

    /// The backend that serves a peer, connected.
    pub fn link_to(&self, peer: Peer) -> Result<Link> {
        self.engine().link_to(peer)
    }

    /// Calls a backend under the rank's lock. `call` must not use the rank. A call that gives the backend work for
    /// `poll`, or that may end another thread's wait, must be followed by [`Process::notify`].
    #[inline]
    pub fn with_backend<T, E: Into<crate::Error>>(
        &self,
        link: Link,
        call: impl FnOnce(&mut Instance) -> Result<T, E>,
    ) -> Result<T> {
        let mut engine = self.engine();
        match &engine.mail.broken {
            None => call(engine.transport.backend(link)).map_err(Into::into),
            Some(error) => Err(error.clone()),
        }
    }

    /// The buffer of `MPI_Buffer_attach`.
    pub fn attachment(&self) -> &Attachment {
        &self.0.attachment
    }

    pub fn counts(&self) -> Counts {
        self.engine().mail.counts
    }

    /// The envelopes and lengths of the messages that wait for a receive, in one communicator or in all.
    pub fn unreceived(&self, context: Option<Context>) -> Vec<(Envelope, usize)> {
        let matching = &mut self.engine().mail.matching;
        let brief = |(envelope, message): &(Envelope, crate::protocol::Message)| (*envelope, message.length());
        match context {
            Some(context) => matching.messages_in(context).map(brief).collect(),
            None => matching.messages().map(brief).collect(),
        }
    }

    /// A context that no other call, here or on any other process, returns.
    ///
    /// Each process counts through its own 2^36 contexts. Those of one job lie end to end from a random start, so two
    /// jobs collide only if their starts are closer than the number of contexts that one process makes.
    pub fn new_context(&self) -> Context {
        let first = (self.own().sibling(0).0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24 | 1 << 35)
            + (u64::from(self.own().index()) << 36);
        Context((first + self.0.contexts_made.fetch_add(1, Relaxed)).wrapping_mul(Context::LANES))
    }

    #[inline(always)]
    pub(crate) fn engine(&self) -> Guard<'_, Engine> {
        self.0.engine.lock()
    }

    /// The engine, if no other thread has ever used this rank.
    #[inline(always)]
    pub(crate) fn own_engine(&self) -> Option<Biased<'_, Engine>> {
        self.0.engine.lock_by_bias()
    }

    #[inline]
    pub(crate) fn tasks(&self) -> &Tasks {
        &self.0.tasks
    }

    pub(crate) fn heap(&self) -> &Heap {
        &self.0.heap
    }

    pub(crate) fn partitioned(&self) -> &Partitioned {
        &self.0.partitioned
    }

    pub(crate) fn relations(&self) -> &Relations {
        &self.0.relations
    }

    #[inline(always)]
    pub(crate) fn recorder(&self) -> Option<&Recorder> {
        self.0.recorder.as_deref()
    }

    /// How long a wait keeps its core.
    pub(crate) fn patience(&self) -> Duration {
        self.0.patience
    }
}

/// Locks a mutex whose contents no panic can leave half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
