//! Estimates π on one rank for each core, with no launcher: `cargo run -p weft-mpi --example threads`.

const STEPS: usize = 1_000_000;

fn main() -> weft::Result<()> {
    let estimates = weft::threads(0, |world| {
        let height = |step: usize| 4.0 / (1.0 + ((step as f64 + 0.5) / STEPS as f64).powi(2));
        let own: f64 = (world.rank()..STEPS).step_by(world.size()).map(height).sum();
        world.allreduce_value(own / STEPS as f64, weft::Sum)
    })?;
    println!("{} ranks agree that π is {:.10}", estimates.len(), estimates[0]);
    Ok(())
}
