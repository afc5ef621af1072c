//! Files on the simulator, where messages take every legal order and sends may wait for their receives.

use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::mpsc;
use std::time::Duration;

use weft_core::datatype::{Basic, Datatype};
use weft_core::file::{Data, Direction, File, Mode, Position, Representation, View};
use weft_core::{Comm, Result};
use weft_sim::{Job, seeds};

use crate::job::over;

const BYTE: &Datatype = Datatype::basic(Basic::Byte);
const BLOCKS: usize = 6;
/// Each rank's blocks share their last byte with the next rank's.
const BLOCK: usize = 5;
/// The distance between tiles. An access spans two, so it ends only if its rounds skip the hole.
const TILE: usize = 1 << 36;

fn content(offset: usize) -> u8 {
    (offset % 251 + 1) as u8
}

/// Where a byte of a rank's view lies. The last place in each cycle belongs to nobody.
fn offset(rank: usize, ranks: usize, position: usize) -> usize {
    let (tile, block) = (position / (BLOCKS * BLOCK), position / BLOCK % BLOCKS);
    tile * TILE + (block * (ranks + 1) + rank) * (BLOCK - 1) + position % BLOCK
}

fn data(bytes: &mut [u8]) -> Data {
    Data { buffer: over(bytes), datatype: BYTE.clone(), address: 0 }
}

/// Two writes under way at once, then one read.
fn write_and_read(world: &Comm, path: &std::path::Path, seed: u64) -> Result<()> {
    let (rank, ranks) = (world.rank().0 as usize, world.size() as usize);
    let hints = |key: &str| match key {
        "cb_buffer_size" => Some((7 + seed * 13 % 90).to_string()),
        "cb_nodes" => Some((1 + seed % 5).to_string()),
        _ => None,
    };
    let file = File::open(world, path, Mode { read: true, write: true, create: true, ..Mode::default() }, &hints)?;
    let tile =
        Datatype::vector(BLOCKS, BLOCK, ((ranks + 1) * (BLOCK - 1)) as isize, BYTE)?.resized(0, TILE as isize)?;
    file.set_view(View::new(offset(rank, ranks, 0) as u64, BYTE, &tile, Representation::Native), false, &|_| None)?;

    let mut mine: Vec<u8> = (0..2 * BLOCKS * BLOCK).map(|position| content(offset(rank, ranks, position))).collect();
    let (first, second) = mine.split_at_mut((seed as usize + 11 * rank) % (2 * BLOCKS * BLOCK));
    let start = |part| file.start_all(Direction::Write, Position::Individual, data(part));
    for request in [start(first)?, start(second)?].into_iter().rev() {
        world.process().wait(request)?.into_result()?;
    }
    file.set_atomic(false)?;

    let mut back = vec![0; mine.len() + 3];
    assert_eq!(file.access_all(Direction::Read, Position::At(0), data(&mut back))?, mine.len());
    assert_eq!(back[..mine.len()], mine);
    file.close()
}

#[test]
fn gathered_accesses_that_overlap_and_leave_holes_reach_their_places() {
    for seed in seeds(24) {
        let ranks = [2, 3, 4, 7, 8, 17][seed as usize % 6];
        let file = tempfile::NamedTempFile::new().unwrap();
        Job::random(seed, ranks as u32).run(|world| write_and_read(world, file.path(), seed));

        for tile in 0..2 {
            let mut expected = vec![0; offset(ranks - 1, ranks, BLOCKS * BLOCK - 1) + 1];
            for (rank, position) in (0..ranks).flat_map(|rank| (0..BLOCKS * BLOCK).map(move |at| (rank, at))) {
                let at = offset(rank, ranks, position);
                expected[at] = content(tile * TILE + at);
            }
            let mut actual = vec![0; expected.len()];
            file.as_file().read_exact_at(&mut actual, (tile * TILE) as u64).unwrap();
            assert_eq!(actual, expected, "seed {seed}, tile {tile}");
        }
    }
}

/// Whether rank 0's contiguous write waits for a lock like that of a sieved write, after `earlier` writes of its own. The
/// lock is taken before those if `locked_first`, and else after them. Rank 1 sets views with these extents for one byte.
fn write_waits_for_a_sieve(extents: &[isize], earlier: usize, locked_first: bool, patience: Duration) -> bool {
    let (sieve, path) = tempfile::NamedTempFile::new_in("/dev/shm").unwrap().into_parts();
    let set_lock = |kind: i32| {
        let range = libc::flock { l_type: kind as i16, l_whence: 0, l_start: 0, l_len: 100, l_pid: 0 };
        // SAFETY: the descriptor is open, and the command takes a `flock`.
        assert_eq!(unsafe { libc::fcntl(sieve.as_raw_fd(), libc::F_OFD_SETLK, &range) }, 0);
    };
    set_lock(if locked_first { libc::F_WRLCK } else { libc::F_UNLCK });
    let (report, reports) = mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            Job::plain(0, vec![0, 0]).run(|world| {
                let file = File::open(world, &path, Mode { write: true, ..Mode::default() }, &|_| None)?;
                for extent in extents {
                    let tile = BYTE.resized(0, if world.rank().0 == 1 { *extent } else { 1 })?;
                    file.set_view(View::new(0, BYTE, &tile, Representation::Native), false, &|_| None)?;
                }
                if world.rank().0 == 0 {
                    for _ in 0..earlier {
                        file.access(Direction::Write, Position::At(1000), data(&mut [7; 64]))?;
                    }
                    set_lock(libc::F_WRLCK);
                    report.send(()).unwrap();
                    file.access(Direction::Write, Position::At(0), data(&mut [7; 64]))?;
                    report.send(()).unwrap();
                }
                file.close()
            })
        });
        reports.recv_timeout(Duration::from_secs(60)).expect("the write begins");
        let waited = reports.recv_timeout(patience).is_err();
        set_lock(libc::F_UNLCK);
        waited
    })
}

#[test]
fn a_contiguous_write_takes_a_lock_only_if_another_handle_may_sieve() {
    let (briefly, long) = (Duration::from_millis(100), Duration::from_secs(60));
    assert!(write_waits_for_a_sieve(&[2], 10, false, briefly), "rank 1's view has gaps");
    assert!(write_waits_for_a_sieve(&[], 0, false, briefly), "no notice is up yet");
    assert!(write_waits_for_a_sieve(&[], 10, true, briefly), "the sieve began before the notice");
    assert!(!write_waits_for_a_sieve(&[], 10, false, long), "no view was set");
    assert!(!write_waits_for_a_sieve(&[2, 1], 10, false, long), "no view has gaps any more");
}
