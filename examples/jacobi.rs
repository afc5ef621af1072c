//! Solves Laplace's equation on a square by Jacobi sweeps, with the rows shared out among the ranks, and checks the
//! answer against one rank's.
//!
//! ```sh
//! cargo build --release -p weft-mpi --example jacobi
//! mpiexec -n 4 target/release/examples/jacobi
//! ```

use weft::{Comm, Error, Result};

const SIDE: usize = 128;
const SWEEPS: usize = 200;

/// One row, with the boundary at both ends.
type Row = [f64; SIDE + 2];

/// Returns this rank's rows, and the largest change in the last sweep.
fn solve(comm: &Comm) -> Result<(Vec<Row>, f64)> {
    let line = comm.grid([0], [false])?;
    let (above, below) = line.shift(0, 1)?;
    let rows = SIDE * (line.rank() + 1) / line.size() - SIDE * line.rank() / line.size();
    let mut field: Vec<Row> = vec![[0.0; SIDE + 2]; rows + 2];
    if above.is_none() {
        field[0].fill(100.0);
    }
    let (mut next, mut change) = (field.clone(), 0.0);
    for _ in 0..SWEEPS {
        let [top_halo, own @ .., bottom_halo] = &mut field[..] else { unreachable!("there are two halo rows") };
        line.scope(|scope| {
            scope.receive(top_halo, above, 0)?;
            scope.receive(bottom_halo, below, 0)?;
            scope.send(&own[0], above, 0)?;
            scope.send(&own[rows - 1], below, 0).map(drop)
        })?;
        change = 0.0;
        for (new, around) in next[1..].iter_mut().zip(field.windows(3)) {
            for x in 1..=SIDE {
                new[x] = (around[0][x] + around[2][x] + around[1][x - 1] + around[1][x + 1]) / 4.0;
                change = f64::max(change, (new[x] - around[1][x]).abs());
            }
        }
        std::mem::swap(&mut field, &mut next);
    }
    Ok((field[1..=rows].to_vec(), line.allreduce_value(change, weft::Max)?))
}

fn main() -> Result<()> {
    weft::run(|world| {
        if world.size() > SIDE {
            return Err(Error::other(format!("{SIDE} rows cannot be shared among {} ranks", world.size())));
        }
        let (own, change) = solve(world)?;
        let whole = world.gather_vec(&own, 0)?.concat();
        if let Some(alone) = world.subset(&[0])? {
            println!("{SIDE} x {SIDE} points, {SWEEPS} sweeps on {} ranks; last change {change:.6}", world.size());
            if solve(&alone)?.0 != whole {
                return Err(Error::other("the answer differs from one rank's"));
            }
            println!("The answer equals one rank's.");
        }
        Ok(())
    })
}
