//! A user's program. Its first argument says what it does; with none, an allreduce.

use std::time::Duration;

use futures::executor::block_on;
use weft::{Comm, Result};

fn main() -> Result<()> {
    let sum = |world: &Comm| world.allreduce_value(world.rank() + 1, weft::Sum);
    match std::env::args().nth(1).as_deref() {
        Some("threads") => println!("sums {:?}", weft::threads(4, sum)?),
        Some("panic") => weft::run(|world| {
            assert!(world.rank() != 2, "the mesh is torn");
            world.barrier()
        })?,
        Some(held @ ("send" | "allreduce")) => weft::run(|world| fail_while_holding(held, world))?,
        Some("spawn") => weft::run(spawn)?,
        Some("survive") => weft::run(survive)?,
        Some("overlap") => weft::run(overlap)?,
        Some("await") => weft::run(await_a_late_message)?,
        Some("deadlock") => weft::run(|world| block_on(world.start_receive_vec::<u8>(1 - world.rank(), 4)?).map(drop))?,
        _ => println!("sum {}", weft::run(sum)?),
    }
    Ok(())
}

fn fail_while_holding(operation: &str, world: &Comm) -> Result<()> {
    let failure = Err(weft::Error::other("no input file"));
    if world.rank() == 1 {
        world.receive_value::<u8>(0, 1).map(drop)
    } else if operation == "send" {
        let _halo = world.start_send(vec![0u8; 4 << 20], 1, 0)?;
        failure
    } else {
        let mut sum = [0u8];
        world.scope(|scope| scope.allreduce(&[1], &mut sum, weft::Sum).and(failure))
    }
}

fn spawn(world: &Comm) -> Result<()> {
    let other = match world.parent() {
        Some(parent) => parent,
        None => {
            let missing = world.spawn(&std::process::Command::new("./no such program"), 1, 0);
            assert!(missing.unwrap_err().to_string().contains("no such program"));
            let mut command = std::process::Command::new(std::env::current_exe()?);
            world.spawn(command.arg("spawn").env("ROLE", "a child's").current_dir("/"), 3, 0)?
        }
    };
    let is_child = world.parent().is_some();
    let theirs = other.allgather_object(&(std::env::var("ROLE").ok(), std::env::current_dir()?))?;
    let everyone = other.merge(is_child)?.allreduce_value(1, weft::Sum)?;
    if !is_child && world.rank() == 0 {
        println!("{everyone} ranks, of which {} say {:?}", other.remote_size(), theirs[2]);
    }
    other.disconnect()?;
    assert!(world.parent().is_none());
    Ok(())
}

fn survive(world: &Comm) -> Result<()> {
    world.agree(1)?;
    if world.rank() == 1 {
        std::process::exit(3);
    }
    assert_eq!(world.receive_vec::<u8>(1, 0).unwrap_err().kind(), weft::ErrorKind::RankFailed);
    assert_eq!(world.barrier().unwrap_err().kind(), weft::ErrorKind::RankFailed);
    assert_eq!(world.failed_ranks()?, [1]);
    assert_eq!(world.agree(5)?, weft::Agreed { flag: 5, has_new_deaths: true });
    println!("sum {}", world.shrink()?.allreduce_value(world.rank(), weft::Sum)?);
    Ok(())
}

/// Many accesses in one scope, and a long message of padded elements.
fn overlap(world: &Comm) -> Result<()> {
    let (other, mut window) = (1 - world.rank(), world.window::<u64>(100_000)?);
    let (data, mut seen) = (Vec::from_iter(0..100_000u64), vec![0; 100_000]);
    let puts = |target: &mut weft::Exclusive<u64>| {
        target.scope(|scope| data.chunks(2500).try_for_each(|chunk| scope.put(chunk, chunk[0] as usize)))
    };
    window.exclusive(other, puts)?;
    window.shared(|all| {
        all.scope(|scope| {
            scope.update(&data, other, 0, weft::Sum)?;
            seen.chunks_mut(2500).enumerate().try_for_each(|(place, room)| scope.get(room, other, 2500 * place))
        })
    })?;
    assert!(seen.iter().copied().eq((0..200_000).step_by(2)));
    let padded = Vec::from_iter(data.iter().map(|number| (number % 3 == 0, *number)));
    let receive = world.start_receive_vec::<(bool, u64)>(other, 0)?;
    world.send(&padded, other, 0)?;
    assert!(block_on(receive)?.0 == padded);
    window.free()
}

/// The processor's time shows whether anything spun meanwhile.
fn await_a_late_message(world: &Comm) -> Result<()> {
    let ticks = || -> Result<u64> {
        let stat = std::fs::read_to_string("/proc/self/stat")?;
        stat.split(' ').skip(13).take(2).map(|ticks| Ok(ticks.parse::<u64>()?)).sum()
    };
    world.barrier()?;
    if world.rank() == 1 {
        // Longer than the deadlock detector needs for an alarm.
        std::thread::sleep(Duration::from_secs(2));
        return world.send_object("late", 0, 0);
    }
    let before = ticks()?;
    let (word, _) = block_on(world.start_receive_object::<String>(1, 0)?)?;
    println!("{word}, and {}", if ticks()? - before < 20 { "slept" } else { "spun" });
    Ok(())
}
