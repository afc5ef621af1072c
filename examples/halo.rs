//! Heat spreads over a plate that is cut into tiles, one for each rank. The run ends with a checkpoint, and the next run
//! goes on from it, on any number of ranks.
//!
//! Usage: `mpiexec -n 4 halo CHECKPOINT STEPS`, or `halo threads CHECKPOINT STEPS`.

#![allow(clippy::reversed_empty_ranges, reason = "in `s!`, a negative index counts from the end")]

use ndarray::{Array2, Zip, s};
use weft::{Comm, ErrorKind, Grid, Result};

const PLATE: [usize; 2] = [48, 64];
/// The file holds the number of steps, and then the plate.
const HEADER: u64 = size_of::<u64>() as u64;

/// A rank's part of the plate, with a rim of one cell for its neighbours' edges.
struct Tile {
    grid: Grid<2>,
    start: [usize; 2],
    cells: Array2<f64>,
}

impl Tile {
    /// Cold, but for the rim above the plate.
    fn new(world: &Comm) -> Result<Self> {
        let grid = world.grid([0, 0], [false, false])?;
        let bound =
            |step: usize| [0, 1].map(|axis| (grid.coordinates()[axis] + step) * PLATE[axis] / grid.lengths()[axis]);
        let (start, end) = (bound(0), bound(1));
        if (0..2).any(|axis| start[axis] == end[axis]) {
            return Err("there are too many ranks for the plate".into());
        }
        let mut cells = Array2::zeros((end[0] - start[0] + 2, end[1] - start[1] + 2));
        cells.row_mut(0).fill(if start[0] == 0 { 100.0 } else { 0.0 });
        Ok(Self { grid, start, cells })
    }

    /// Rows and columns go straight from one array into another.
    fn exchange_edges(&mut self) -> Result<()> {
        for axis in 0..2 {
            let (before, after) = self.grid.shift(axis, 1)?;
            let mut cells = if axis == 0 { self.cells.view_mut() } else { self.cells.view_mut().reversed_axes() };
            let (edge, rim) = cells.multi_slice_mut((s![-2, ..], s![0, ..]));
            self.grid.exchange_array(edge.view(), after, rim, before, 0)?;
            let (edge, rim) = cells.multi_slice_mut((s![1, ..], s![-1, ..]));
            self.grid.exchange_array(edge.view(), before, rim, after, 0)?;
        }
        Ok(())
    }

    fn step(&mut self) -> Result<()> {
        self.exchange_edges()?;
        let next = Zip::from(self.cells.windows((3, 3)))
            .map_collect(|it| (it[[0, 1]] + it[[2, 1]] + it[[1, 0]] + it[[1, 2]]) / 4.0);
        self.cells.slice_mut(s![1..-1, 1..-1]).assign(&next);
        Ok(())
    }

    /// Returns the steps that the checkpoint has behind it, or 0 if there is none.
    fn restore(&mut self, path: &str) -> Result<u64> {
        let (mut file, mut steps) = match self.grid.open_file(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(0),
            opened => (opened?, [0]),
        };
        file.read_at_all(&mut steps, 0)?;
        file.read_array(self.cells.slice_mut(s![1..-1, 1..-1]), HEADER, &PLATE, &self.start)?;
        file.close().map(|()| steps[0])
    }

    /// The old checkpoint stays until the new one is whole.
    fn save(&self, path: &str, steps: u64) -> Result<()> {
        let (new, is_first) = (format!("{path}.new"), self.grid.rank() == 0);
        let mut file = self.grid.create_file(&new)?;
        file.write_at_all(&[steps][..usize::from(is_first)], 0)?;
        file.write_array(self.cells.slice(s![1..-1, 1..-1]), HEADER, &PLATE, &self.start)?;
        file.sync()?;
        file.close()?;
        if is_first { Ok(std::fs::rename(new, path)?) } else { Ok(()) }
    }
}

fn program(world: &Comm) -> Result<()> {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "threads").collect();
    let [path, steps] = &words[..] else { return Err("usage: halo [threads] CHECKPOINT STEPS".into()) };
    let (steps, mut tile): (u64, _) = (steps.parse()?, Tile::new(world)?);
    let done = tile.restore(path)?;
    (0..steps).try_for_each(|_| tile.step())?;
    tile.save(path, done + steps)?;
    let heat = world.allreduce_value(tile.cells.slice(s![1..-1, 1..-1]).sum(), weft::Sum)?;
    if world.rank() == 0 {
        println!("After {} steps the mean temperature is {:.6}.", done + steps, heat / (PLATE[0] * PLATE[1]) as f64);
    }
    Ok(())
}

fn main() -> Result<()> {
    if std::env::args().any(|word| word == "threads") {
        weft::threads(6, program).map(drop)
    } else {
        weft::run(program)
    }
}
