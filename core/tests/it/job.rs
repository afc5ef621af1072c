//! Jobs of threads over real shared memory, and short ways to send and receive in them.

use std::sync::mpsc;
use std::time::Duration;

use weft_backend::registry::Plugin;
use weft_backend::settings::Settings;
use weft_core::datatype::Buffer;
use weft_core::{Backends, Comm, Config, Mode, Process, Rank, Source, Status, Tag, launch};

pub const PROGRESS_MODES: [(&str, &str); 2] = [("WEFT_PROGRESS", "caller"), ("WEFT_PROGRESS", "thread")];

/// Runs `body` on each rank of a new job, and fails if one panics or takes over a minute.
pub fn run(ranks: usize, settings: &[(&str, &str)], body: impl Fn(&Comm) + Copy + Send + 'static) {
    let (report, reports) = mpsc::channel();
    for launcher in launch::in_process(&vec![0; ranks]) {
        let settings = Settings::new(settings.iter().copied()).unwrap();
        let report = report.clone();
        std::thread::spawn(move || {
            let ended = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                let backends = Some(Backends { intranode: Some(Plugin::of::<weft_shm::Shm>()), internode: None });
                let process = Process::start(Config { launcher, settings, backends }).unwrap();
                body(&process.world());
                process.finalize().unwrap();
            }));
            report.send(ended.is_ok())
        });
    }
    for _ in 0..ranks {
        assert!(reports.recv_timeout(Duration::from_secs(60)).expect("a rank hangs"), "a rank failed");
    }
}

/// The test keeps the bytes alive and untouched until the operation is complete.
pub fn over(bytes: &mut [u8]) -> Buffer {
    // SAFETY: as said above.
    unsafe { Buffer::over(bytes) }
}

pub fn pattern(seed: usize, length: usize) -> Vec<u8> {
    let mut bytes = (0..251).map(|i| (i * 7 + seed) as u8).collect::<Vec<u8>>().repeat(length / 251 + 1);
    bytes.truncate(length);
    bytes
}

pub fn other(world: &Comm) -> Rank {
    Rank(1 - world.rank().0)
}

pub fn send(comm: &Comm, to: Rank, tag: i32, mut bytes: Vec<u8>) {
    comm.send(&over(&mut bytes), Some(to), Tag(tag), Mode::Standard).unwrap();
}

pub fn receive(comm: &Comm, from: Source, tag: Option<i32>, room: usize) -> (Vec<u8>, Status) {
    let mut bytes = vec![0; room];
    let status = comm.receive(&over(&mut bytes), from, tag.map(Tag)).into_result().unwrap();
    bytes.truncate(status.bytes);
    (bytes, status)
}

/// Two ranks meet, and each has then taken in all that the other sent before.
pub fn meet(world: &Comm) {
    send(world, other(world), 999, Vec::new());
    receive(world, Source::Rank(other(world)), Some(999), 0);
}
