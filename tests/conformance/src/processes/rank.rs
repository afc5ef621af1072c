//! One rank's process: its launcher and its venue are the folder.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::{BorrowedFd, RawFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Signal, getpid, kill_process, set_parent_process_death_signal};
use weft_backend::registry::Plugin;
use weft_backend::settings::Settings;
use weft_core::error;
use weft_core::launch::Launcher;

use super::*;
use crate::case::Verdict;
use crate::stage::Stage;
use crate::{Rule, Venue, Violation, cases};

const NAP: Duration = Duration::from_micros(100);

#[derive(Clone)]
struct Seat {
    folder: PathBuf,
    rank: u32,
    size: u32,
    began: Instant,
    patience: Duration,
    fence: Arc<File>,
    fences_entered: Arc<AtomicU64>,
}

/// If a [`Suite`] started this process, plays its rank on the backend that `find` gives, and exits.
pub fn serve(find: impl FnOnce(&Settings) -> Result<Plugin, String>) {
    let (Some(folder), Ok(orders)) = (env::var_os(FOLDER).map(PathBuf::from), env::var(ORDERS)) else { return };
    let (name, numbers) = orders.split_once(' ').expect("the runner wrote the orders");
    let numbers: Vec<u64> = numbers.split(' ').flat_map(str::parse).collect();
    let [rank, seed, patience, features] = numbers[..].try_into().expect("the runner wrote the orders");
    let case = cases().into_iter().find(|case| case.name == name);
    let seat = Seat {
        fence: File::options().append(true).open(folder.join(FENCE)).expect("the runner made the file").into(),
        folder,
        rank: rank as u32,
        size: case.map_or(1, |case| case.ranks),
        began: Instant::now(),
        patience: Duration::from_millis(patience),
        fences_entered: Arc::default(),
    };
    let (witness, print) = (seat.clone(), std::panic::take_hook());
    std::panic::set_hook(Box::new(move |panic| {
        print(panic);
        witness.testify(&panic.into());
    }));
    let play = || -> Verdict {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        let found = Settings::from_environment().map_err(|cause| cause.to_string());
        let found = found.and_then(|settings| Ok((find(&settings)?, settings)));
        let (plugin, settings) = found.inspect_err(|cause| _ = fs::write(seat.folder.join(UNLOADABLE), cause))?;
        let Some(case) = case else {
            let stage = Stage::new(plugin, &seat, settings, &seat, seed)?;
            return Ok(fs::write(seat.folder.join(FEATURES), stage.join()?.can.features.to_string())?);
        };
        case.run((plugin, features as u32), Box::new(seat.clone()), settings, &seat, seed)
    };
    match play() {
        Ok(()) => seat.take_leave(),
        Err(violation) => seat.testify(&violation),
    }
    std::process::exit(0)
}

impl Seat {
    /// Records how the case ends, unless something else came first. The link makes the file appear whole.
    fn record(&self, heading: &str, text: &str) {
        let draft = self.folder.join(format!("{FAILURE}-{}", self.rank));
        if let Ok(mut file) = File::create_new(&draft) {
            let _ = write!(file, "{heading}\n{text}").and_then(|()| fs::hard_link(draft, self.folder.join(FAILURE)));
        }
    }

    fn testify(&self, Violation { rule, seen }: &Violation) {
        self.record(rule.map_or("", Rule::name), &format!("rank {}: {seen}", self.rank));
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
        self.patience
    }

    fn pause(&self, idle: bool) {
        // On a busy machine a yield costs a whole time slice, and the shortest sleep far less.
        thread::sleep(if idle { NAP } else { Duration::from_nanos(1) });
    }

    fn sleep_on(&self, descriptor: RawFd, limit: Duration) -> bool {
        assert!(descriptor >= 0, "`arm` gave the descriptor {descriptor}");
        // SAFETY: `poll` only looks at the descriptor, and says if it is not open.
        let mut watched = [PollFd::from_borrowed_fd(unsafe { BorrowedFd::borrow_raw(descriptor) }, PollFlags::IN)];
        let ready = rustix::io::retry_on_intr(|| poll(&mut watched, limit.try_into().ok().as_ref()));
        assert!(!watched[0].revents().contains(PollFlags::NVAL), "`arm` gave a descriptor that is not open");
        ready == Ok(1)
    }

    fn enter_fence(&self) {
        self.fences_entered.fetch_add(1, Relaxed);
        (&*self.fence).write_all(b".").expect("the folder is writable");
    }

    fn has_passed_fence(&self) -> bool {
        self.fence.metadata().is_ok_and(|file| file.len() >= self.fences_entered.load(Relaxed) * u64::from(self.size))
    }

    fn on_another_thread(&self, work: &mut (dyn FnMut() + Send)) {
        thread::scope(|scope| _ = scope.spawn(work));
    }

    fn skip(&self, why: &str) {
        self.record(SKIPPED, why);
    }

    fn die(&self) {
        self.take_leave();
        kill_process(getpid(), Signal::KILL).expect("a process may kill itself");
    }
}

impl Launcher for Seat {
    fn rank(&self) -> u32 {
        self.rank
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn job_name(&self) -> String {
        self.folder.display().to_string()
    }

    fn nodes(&self) -> weft_core::Result<Vec<u32>> {
        Ok(vec![0; self.size as usize])
    }

    fn put(&self, key: &str, value: &[u8]) -> weft_core::Result<()> {
        let written = fs::write(self.folder.join(format!("{}-{key}", self.rank)), value);
        written.map_err(|cause| error!(Other, "cannot publish `{key}`: {cause}"))
    }

    fn fence(&self) -> weft_core::Result<()> {
        self.enter_fence();
        while !self.has_passed_fence() {
            thread::sleep(3 * NAP);
        }
        Ok(())
    }

    fn get(&self, rank: u32, key: &str) -> weft_core::Result<Vec<u8>> {
        let value = fs::read(self.folder.join(format!("{rank}-{key}")));
        value.map_err(|cause| error!(Other, "cannot read the `{key}` of rank {rank}: {cause}"))
    }

    fn finalize(&self) -> weft_core::Result<()> {
        Ok(())
    }

    fn abort(&self, status: i32) -> ! {
        std::process::exit(status)
    }
}
