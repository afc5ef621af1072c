//! Windows of many simulated ranks.

use std::cell::Cell;

use weft_core::datatype::{Basic, Buffer, Datatype};
use weft_core::launch::Launcher;
use weft_core::window::{Place, Placement, Window};
use weft_core::{Comm, Rank, Result};
use weft_sim::Job;

use super::read_heap;

/// Makes a window, and puts to the same place on the next node.
fn used_window(world: &Comm) -> Result<Window> {
    let (window, mut cell) = (Window::allocate(world, 8, 8, Placement::default())?, [i64::from(world.rank().0)]);
    let rank = Some(Rank((world.rank().0 + 4) % world.size()));
    window.lock_all(true)?;
    // SAFETY: the cell outlasts the epoch.
    let data = unsafe { Buffer::over(&mut cell) };
    window.put(&data, Place { rank, displacement: 0, count: 1, datatype: Datatype::basic(Basic::Long) })?;
    window.unlock_all().map(|()| window)
}

/// The heap that a window adds to each rank, and the most that it adds on the way. A duplicate has made the
/// connections of collectives before. The exchange that small windows make is off, so that both sizes do the same.
fn bytes_of_a_window(ranks: u32) -> [isize; 2] {
    let job = Job::plain(0, (0..ranks).map(|rank| rank / 4).collect());
    let job = Job { preemption: 0, ..job }.set("WEFT_WINDOW_EXCHANGE", "0").set("WEFT_TEAMS", "off");
    let (arrived, readings) = (Cell::new(0), Cell::new(Vec::new()));
    // The last rank to come reads the count, while all others stand still.
    let read = || {
        arrived.set(arrived.get() + 1);
        if arrived.get() % ranks == 0 {
            readings.set([readings.take(), vec![read_heap()]].concat());
        }
        weft_sim::rank::launcher().fence()
    };
    job.run(|world| {
        drop(world.dup()?);
        read()?;
        let window = used_window(world)?;
        read()?;
        // SAFETY: the window has one cell, no access is under way, and nothing uses it afterwards.
        let arrived = unsafe { (window.own_part().base.cast::<i64>().read(), window.abandon()).0 };
        assert_eq!(arrived, i64::from((world.rank().0 + ranks - 4) % ranks));
        Ok(())
    });
    let [(before, _), (after, most)] = readings.take()[..] else { panic!("two readings") };
    [after, most].map(|bytes| (bytes - before) / ranks as isize)
}

#[test]
fn a_window_of_1024_ranks_costs_each_under_twice_what_one_of_64_does() {
    let (small, large) = (bytes_of_a_window(64), bytes_of_a_window(1024));
    println!("bytes for each rank, kept and at most: {small:?} at 64 ranks, {large:?} at 1,024");
    assert!(large[0] < 2 * small[0] && large[1] < 2 * small[1], "{large:?} bytes, and {small:?} at 64 ranks");
}
