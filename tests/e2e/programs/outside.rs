//! A user's program: an allreduce as threads or as processes, or a rank that fails.

fn main() -> weft::Result<()> {
    let sum = |world: &weft::Comm| world.allreduce_value(world.rank() + 1, weft::Sum);
    match std::env::args().nth(1).as_deref() {
        Some("threads") => println!("sums {:?}", weft::threads(4, sum)?),
        Some("panic") => weft::run(|world| {
            assert!(world.rank() != 2, "the mesh is torn");
            world.barrier()
        })?,
        Some(held @ ("send" | "allreduce")) => weft::run(|world| fail_while_holding(held, world))?,
        _ => println!("sum {}", weft::run(sum)?),
    }
    Ok(())
}

fn fail_while_holding(operation: &str, world: &weft::Comm) -> weft::Result<()> {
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
