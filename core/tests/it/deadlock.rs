//! The deadlock detector in a job of threads.

use std::thread;
use std::time::Duration;

use weft_backend::registry::Plugin;
use weft_core::datatype::Buffer;
use weft_core::launch::{self, Launcher};
use weft_core::{Backends, Config, Process, Rank, Source, Tag};

use crate::job::{other, receive, send};

fn start(launcher: Box<dyn Launcher>) -> Process {
    let backends = Some(Backends { intranode: Some(Plugin::of::<weft_shm::Shm>()), internode: None });
    Process::start(Config { launcher, settings: Default::default(), backends }).unwrap()
}

/// It takes a process of its own: other tests' threads, and the harness's timer, keep the detector from being sure.
#[test]
fn waits_fail_with_the_report_but_not_while_a_thread_may_still_send() {
    const ALONE: &str = "--test-threads=1";
    if !std::env::args().any(|argument| argument == ALONE) {
        let mut alone = std::process::Command::new(std::env::current_exe().unwrap());
        let output = alone.args([ALONE, "--exact", thread::current().name().unwrap()]).output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        return assert!(printed.contains("ok. 1 passed"), "{printed}");
    }
    let [first, second] = <[_; 2]>::try_from(launch::in_process(&[0, 0])).ok().unwrap();
    let (report, reports) = std::sync::mpsc::channel();
    let wait_in_vain = move |process: Process| {
        let world = process.world();
        let ended = world.receive(&Buffer::empty(), Source::Rank(other(&world)), Some(Tag(5))).into_result();
        report.send(ended.unwrap_err().to_string()).unwrap();
    };
    let also_in_vain = wait_in_vain.clone();
    thread::spawn(move || {
        let process = start(second);
        receive(&process.world(), Source::Any, Some(1), 0);
        also_in_vain(process);
    });
    let process = start(first);
    let world = process.world();
    thread::spawn(move || wait_in_vain(process));
    thread::sleep(Duration::from_millis(1800));
    assert!(reports.try_recv().is_err(), "an alarm, though this thread was yet to send");
    send(&world, Rank(1), 1, Vec::new());

    let ended = world.receive(&Buffer::empty(), Source::Rank(Rank(1)), Some(Tag(5))).into_result();
    let others = [(); 2].map(|()| reports.recv_timeout(Duration::from_secs(60)).unwrap());
    for report in others.into_iter().chain([ended.unwrap_err().to_string()]) {
        assert!(report.starts_with("deadlock") && report.contains("cycle: rank 0 -> 1 -> 0"), "{report}");
    }
}
