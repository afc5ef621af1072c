//! Notified access.

use weft_core::window::{Action, Form};
use weft_core::{Rank, Source, Tag};
use weft_sim::{Job, seeds};

use super::{Cells, LONG, MEMORIES, over};

/// Each rank overwrites its cells as soon as it is told that they were read, and reads them as soon as it is told of a put.
#[test]
fn a_notice_follows_its_data_without_any_flush() {
    for seed in seeds(15) {
        Job::random(seed, 3).run(|world| {
            let (process, own, cells) =
                (world.process(), world.rank().0, Cells::new(world, MEMORIES[seed as usize % 5], 1000)?);
            let (window, right, left) = (&cells.window, (own + 1) % 3, (own + 2) % 3);
            let [put, read] = [1, 2].map(|tag| window.notifications(Source::Any, Some(Tag(tag)), 1).unwrap());
            let told = |request| process.start_persistent(request).and_then(|()| process.wait(request)?.into_result());
            let form = |tag| Form { request: true, notification: Some(Tag(tag)) };
            window.lock_all(true)?;
            for (round, count) in (1..).zip([1, 0, 1000, 30, 2]) {
                let (mut out, mut back) = (vec![round * 10 + i64::from(own); count], vec![0; count]);
                let sent = window.access(Action::Put(&over(&mut out)), cells.place(right, 0, count, LONG), form(1))?;
                assert_eq!(told(put)?.source, Source::Rank(Rank(left)));
                assert_eq!(cells.own()[..count], vec![round * 10 + i64::from(left); count]);
                process.wait(sent)?.into_result()?;
                world.barrier()?;
                let got = window.access(Action::Get(&over(&mut back)), cells.place(right, 0, count, LONG), form(2))?;
                told(read)?;
                // SAFETY: these are this rank's own cells, which nobody reads any more.
                unsafe { cells.base.write_bytes(0, count) };
                process.wait(got)?.into_result()?;
                assert_eq!(back, out);
                world.barrier()?;
            }
            [put, read].into_iter().try_for_each(|request| process.free(request))?;
            window.unlock_all()?;
            cells.free()
        });
    }
}

#[test]
fn requests_count_matching_notices_oldest_first_and_a_cancelled_one_takes_no_more() {
    for seed in seeds(5) {
        Job::random(seed, 2).run(|world| {
            let (process, cells) = (world.process(), Cells::new(world, MEMORIES[seed as usize % 5], 1)?);
            let (window, other) = (&cells.window, Rank(1 - world.rank().0));
            let started = |tag: Option<i32>, count| {
                let request = window.notifications(Source::Rank(other), tag.map(Tag), count)?;
                process.start_persistent(request).map(|()| request)
            };
            let (cancelled, first, second) = (started(None, 3)?, started(Some(7), 2)?, started(None, 3)?);
            process.cancel(cancelled)?;
            assert!(process.wait(cancelled)?.status.cancelled);
            window.lock_all(true)?;
            world.barrier()?;
            // More than the credit allows, and more than anybody asks for.
            for tag in [1, 7, 2, 7, 7, 3, 4].into_iter().chain(100..1100) {
                let form = Form { request: false, notification: Some(Tag(tag)) };
                window.access(Action::Put(&over(&mut [])), cells.place(other.0, 0, 0, LONG), form)?;
            }
            window.unlock_all()?;
            for (request, tag) in [(first, 7), (second, 7), (started(Some(1099), 1)?, 1099), (started(None, 2)?, 4)] {
                assert_eq!(process.wait(request)?.into_result()?.tag, Some(Tag(tag)));
            }
            cells.free()
        });
    }
}
