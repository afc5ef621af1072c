//! `WEFT_PROGRESS=thread`: a thread that makes progress while the program does not.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::Duration;

use super::Idle;
use crate::deadlock::Purpose;
use crate::{Process, Result, error};

/// How long the thread keeps out of the way once it has seen the program use the rank.
const COURTESY: Duration = Duration::from_micros(500);

pub struct ProgressThread {
    stop: Arc<AtomicBool>,
    handle: JoinHandle<()>,
}

impl ProgressThread {
    pub fn start(process: &Process) -> Result<Self> {
        let stop = Arc::new(AtomicBool::new(false));
        let (process, stopped) = (process.clone(), stop.clone());
        let handle = std::thread::Builder::new().name("weft-progress".into()).spawn(move || run(&process, &stopped));
        Ok(Self { stop, handle: handle.map_err(|cause| error!(Other, "cannot start the progress thread: {cause}"))? })
    }

    pub fn stop(self, process: &Process) {
        self.stop.store(true, Relaxed);
        process.notify();
        // A panic there has already been printed.
        let _ = self.handle.join();
    }
}

fn run(process: &Process, stop: &AtomicBool) {
    let mut idle = Idle::in_background();
    while !stop.load(Relaxed) {
        let turns = process.engine().turns;
        // The program's next call reports a broken job.
        if process.turn(&mut idle, &Purpose::Background).is_err() {
            return;
        }
        let mut expected = turns + 1;
        loop {
            let turns = process.engine().turns;
            if turns <= expected || stop.load(Relaxed) {
                break;
            }
            expected = turns;
            std::thread::sleep(COURTESY);
        }
    }
}
