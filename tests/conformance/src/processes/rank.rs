//! One rank's process: its launcher and its venue are the folder.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::{BorrowedFd, RawFd};
use std::path::PathBuf;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::time::Instant;
use std::{env, thread};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{
    Resource, Rlimit, Signal, getpid, getrlimit, kill_process, set_parent_process_death_signal, setrlimit,
};
use weft_backend::registry::Plugin;
use weft_backend::settings::Settings;
use weft_core::error;
use weft_core::launch::Launcher;

use super::board::{Board, Row};
use super::*;
use crate::case::Verdict;
use crate::stage::Stage;
use crate::{Venue, Violation, cases};

struct Seat {
    folder: PathBuf,
    rank: u32,
    orders: Orders,
    board: Board,
    began: Instant,
}

/// If a [`Suite`] started this process, plays its rank on the backend that `find` gives, and never returns.
pub fn serve(find: impl FnOnce(&Settings) -> Result<Plugin, String>) {
    let (Some(folder), Ok(Ok(rank))) = (env::var_os(FOLDER).map(PathBuf::from), env::var(RANK).map(|it| it.parse()))
    else {
        return;
    };
    set_parent_process_death_signal(Some(Signal::KILL)).expect("that is a signal");
    let orders = fs::read(folder.join(ORDERS)).expect("the runner wrote the orders");
    let orders: Orders = postcard::from_bytes(&orders).expect("the runner wrote the orders");
    let board = Board::open(&folder.join(BOARD), orders.nodes.len()).expect("the runner made the board");
    let seat: &Seat = Box::leak(Box::new(Seat { folder, rank, orders, board, began: Instant::now() }));
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print(panic);
        seat.testify(&panic.into());
    }));
    prepare_process();
    let found = Settings::from_environment().map_err(|cause| cause.to_string());
    match found
        .and_then(|settings| Ok((find(&settings)?, settings)))
        .map(|(plugin, settings)| seat.play(plugin, settings))
    {
        Ok(Ok(())) => {
            seat.take_leave();
            std::process::exit(0)
        }
        Ok(Err(violation)) => seat.testify(&violation),
        Err(cause) => seat.record(&Trouble::Unloadable(cause)),
    }
    // The runner ends all ranks at once, so that none sees this one leave and reports that.
    loop {
        thread::park();
    }
}

/// Like a C program, it dies of SIGPIPE. It may have many peers, and its shortest pauses must be short.
fn prepare_process() {
    // SAFETY: the default action is valid for any signal.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    let _ = rustix::thread::set_current_timer_slack(std::num::NonZero::new(1000));
}

impl Seat {
    fn play(&'static self, plugin: Plugin, settings: Settings) -> Verdict {
        let Orders { seed, effort, features, .. } = self.orders;
        let checked = plugin.clone().checked(&self.row().journal);
        let result = match &self.orders.task {
            Task::Case(name) => {
                let case = cases().into_iter().find(|case| case.name == name).ok_or("there is no such case")?;
                return case.run((checked, features), Box::new(self), settings, self, (seed, effort));
            }
            Task::Probe => {
                let stage = Stage::new(checked, &self, settings, self, (seed, effort))?;
                postcard::to_stdvec(&stage.join()?.can.features)?
            }
            Task::Bench(request) => {
                postcard::to_stdvec(&request.run((plugin, features), Box::new(self), settings, self)?)?
            }
        };
        Ok(self.put(RESULT, &result)?)
    }

    fn row(&self) -> &Row {
        &self.board.rows()[self.rank as usize]
    }

    /// Records how the case ends, unless something else came first. The link makes the file appear whole.
    fn record(&self, trouble: &Trouble) {
        let draft = self.folder.join(format!("{FAILURE}-{}", self.rank));
        if let (Ok(mut file), Ok(bytes)) = (File::create_new(&draft), postcard::to_stdvec(trouble)) {
            let _ = file.write_all(&bytes).and_then(|()| fs::hard_link(draft, self.folder.join(FAILURE)));
        }
    }

    fn take_leave(&self) {
        File::create(self.folder.join(farewell(self.rank))).expect("the folder is writable");
    }
}

impl Venue for Seat {
    fn now(&self) -> Duration {
        self.began.elapsed()
    }

    fn patience(&self) -> Duration {
        self.orders.patience
    }

    fn advance(&self) {
        // Of two threads' steps one may be lost, which does no harm.
        let progress = &self.row().progress;
        progress.store(progress.load(Relaxed) + 1, Relaxed);
    }

    fn progress(&self) -> u64 {
        self.board.progress()
    }

    fn confide(&self, wait: Option<&str>) {
        let _ = fs::write(self.folder.join(confidence(self.rank)), wait.unwrap_or_default());
    }

    fn pause(&self, time: Duration) {
        thread::sleep(time);
    }

    fn sleep_on(&self, descriptors: &[RawFd], limit: Duration) -> Vec<bool> {
        let watch = |descriptor: &RawFd| {
            assert!(*descriptor >= 0, "`arm` gave the descriptor {descriptor}");
            // SAFETY: `poll` only looks at the descriptor, and says if it is not open.
            PollFd::from_borrowed_fd(unsafe { BorrowedFd::borrow_raw(*descriptor) }, PollFlags::IN)
        };
        let mut watched: Vec<_> = descriptors.iter().map(watch).collect();
        let polled = rustix::io::retry_on_intr(|| poll(&mut watched, limit.try_into().ok().as_ref()));
        polled.expect("the descriptors can be watched");
        assert!(
            !watched.iter().any(|it| it.revents().contains(PollFlags::NVAL)),
            "`arm` gave a descriptor that is not open"
        );
        watched.iter().map(|it| !it.revents().is_empty()).collect()
    }

    fn enter_fence(&self) {
        self.advance();
        self.row().fences.fetch_add(1, AcqRel);
    }

    fn has_passed_fence(&self) -> bool {
        let own = self.row().fences.load(Acquire);
        self.board.rows().iter().all(|row| row.fences.load(Acquire) >= own)
    }

    fn on_another_thread(&self, work: &mut (dyn FnMut() + Send)) {
        thread::scope(|scope| _ = scope.spawn(work));
    }

    fn testify(&self, Violation { rule, seen }: &Violation) {
        self.record(&Trouble::Failed(rule.map(|rule| rule.name().into()), format!("rank {}: {seen}", self.rank)));
    }

    fn skip(&self, why: &str) {
        self.record(&Trouble::Skipped(why.into()));
    }

    fn die(&self) {
        self.take_leave();
        kill_process(getpid(), Signal::KILL).expect("a process may kill itself");
    }
}

impl Launcher for &'static Seat {
    fn rank(&self) -> u32 {
        self.rank
    }

    fn size(&self) -> u32 {
        self.orders.nodes.len() as u32
    }

    fn job_name(&self) -> String {
        self.orders.job_name.clone()
    }

    fn node_map(&self) -> weft_core::Result<weft_core::launch::NodeMap> {
        Ok(self.orders.nodes.iter().copied().collect())
    }

    fn put(&self, key: &str, value: &[u8]) -> weft_core::Result<()> {
        // A runner that copies it to the others must not see half of it.
        let draft = self.folder.join(format!("draft-{}", self.rank));
        let written =
            fs::write(&draft, value).and_then(|()| fs::rename(draft, self.folder.join(publication(self.rank, key))));
        written.map_err(|cause| error!(Other, "cannot publish `{key}`: {cause}"))
    }

    fn fence(&self) -> weft_core::Result<()> {
        self.enter_fence();
        let mut nap = Duration::from_micros(20);
        while !self.has_passed_fence() {
            thread::sleep(nap);
            nap = (nap + nap / 8).min(Duration::from_millis(1));
        }
        Ok(())
    }

    fn get(&self, rank: u32, key: &str) -> weft_core::Result<Vec<u8>> {
        let value = fs::read(self.folder.join(publication(rank, key)));
        value.map_err(|cause| error!(Other, "cannot read the `{key}` of rank {rank}: {cause}"))
    }

    fn finalize(&self) -> weft_core::Result<()> {
        Ok(())
    }

    fn abort(&self, status: i32) -> ! {
        std::process::exit(status)
    }
}
