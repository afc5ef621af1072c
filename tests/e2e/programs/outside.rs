//! A user's program: an allreduce as threads or as processes, or a rank that panics.

fn main() -> weft::Result<()> {
    let sum = |world: &weft::Comm| world.allreduce_value(world.rank() + 1, weft::Sum);
    match std::env::args().nth(1).as_deref() {
        Some("threads") => println!("sums {:?}", weft::threads(4, sum)?),
        Some("panic") => weft::run(|world| {
            assert!(world.rank() != 2, "the mesh is torn");
            world.barrier()
        })?,
        _ => println!("sum {}", weft::run(sum)?),
    }
    Ok(())
}
