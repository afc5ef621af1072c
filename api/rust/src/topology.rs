//! Communicators whose ranks know their neighbours.

use std::ops::Deref;

use bytemuck::Pod;
use weft_core::collective::{Blocks, Collective};
use weft_core::communicator::{self, DistributedGraph, balanced_dimensions};
use weft_core::{Rank, error};

use crate::buffer::{reading, sized, writing};
use crate::comm::rank;
use crate::{Comm, Result};

/// A communicator whose ranks each have sources and destinations: a [`Grid`], or the result of [`Comm::graph`].
#[derive(Debug)]
pub struct Neighbours(Comm);

/// A communicator whose ranks form a grid of `D` dimensions, numbered with the last dimension fastest.
///
/// Its neighbours are, for each dimension, the one below and the one above.
#[derive(Debug)]
pub struct Grid<const D: usize>(Neighbours);

/// # Topologies
impl Comm {
    /// Arranges all ranks in a grid. A length of 0 is chosen so that the grid is as even as can be. Collective.
    ///
    /// ```
    /// weft::threads(6, |world| {
    ///     let grid = world.grid([0, 0], [false, true])?;
    ///     assert_eq!(grid.lengths(), [3, 2]);
    ///     if grid.coordinates() == [0, 1] {
    ///         assert_eq!(grid.shift(0, 1)?, (None, Some(3)));
    ///     }
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn grid<const D: usize>(&self, lengths: [usize; D], periodic: [bool; D]) -> Result<Grid<D>> {
        self.call("grid", || {
            let mut lengths = lengths.map(narrow);
            balanced_dimensions(self.size() as i32, &mut lengths)?;
            let grid = communicator::Grid::new(lengths.into_iter().zip(periodic))?;
            Ok(Grid(Neighbours(self.joined(self.core.create_grid(grid)?))))
        })
    }

    /// Gives each rank the neighbours that it names. Both ends of an edge must name it. Collective.
    pub fn graph(&self, sources: &[usize], destinations: &[usize]) -> Result<Neighbours> {
        let edges = |ranks: &[usize]| ranks.iter().map(|other| (rank(*other), 1)).collect();
        let graph = DistributedGraph { sources: edges(sources), destinations: edges(destinations), weighted: false };
        self.call("graph", || Ok(Neighbours(self.child(self.core.create_adjacent_graph(graph)?))))
    }
}

fn narrow(number: usize) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}

fn wide(rank: Option<Rank>) -> Option<usize> {
    rank.map(|rank| rank.0 as usize)
}

impl Neighbours {
    fn lists(&self) -> &communicator::Neighbours {
        self.core.neighbours().expect("it was made with a topology")
    }

    /// Whom this rank receives from. `None` lies beyond the edge of a grid.
    pub fn sources(&self) -> Vec<Option<usize>> {
        self.lists().sources.iter().copied().map(wide).collect()
    }

    /// Whom this rank sends to. `None` lies beyond the edge of a grid.
    pub fn destinations(&self) -> Vec<Option<usize>> {
        self.lists().destinations.iter().copied().map(wide).collect()
    }

    /// Sends `data` to every destination, and puts what each source sent end to end in `all`. Collective.
    pub fn neighbour_allgather<T: Pod>(&self, data: &[T], all: &mut [T]) -> Result<()> {
        // SAFETY: the collective is over when this returns.
        let (send, all) = unsafe { (reading(data), writing(all)) };
        self.call("neighbour_allgather", || {
            let receive = Blocks::Even(sized(all, send.len() * self.lists().sources.len())?);
            self.core.run(&Collective::NeighbourAllgather { send, receive })
        })
    }

    /// Sends each destination its equal block of `data`; each source's block lands in `result`. Collective.
    pub fn neighbour_alltoall<T: Pod>(&self, data: &[T], result: &mut [T]) -> Result<()> {
        let lists = self.lists();
        let whole =
            data.len().is_multiple_of(lists.destinations.len()) && result.len().is_multiple_of(lists.sources.len());
        // SAFETY: the collective is over when this returns.
        let (send, receive) = unsafe { (Blocks::Even(reading(data)), Blocks::Even(writing(result))) };
        self.call("neighbour_alltoall", || match whole {
            true => self.core.run(&Collective::NeighbourAlltoall { send, receive }),
            false => Err(error!(Count, "a slice does not divide into one equal block for each neighbour")),
        })
    }
}

impl<const D: usize> Grid<D> {
    fn shape(&self) -> &communicator::Grid {
        self.core.grid().expect("it was made with a grid")
    }

    /// How many ranks lie along each dimension.
    pub fn lengths(&self) -> [usize; D] {
        std::array::from_fn(|dimension| self.shape().lengths()[dimension] as usize)
    }

    /// Where this rank lies.
    pub fn coordinates(&self) -> [usize; D] {
        let own = self.shape().coordinates(self.core.rank()).expect("a member lies in its grid");
        std::array::from_fn(|dimension| own[dimension] as usize)
    }

    /// The rank at some coordinates, which wrap around in periodic dimensions.
    pub fn rank_at(&self, coordinates: [i32; D]) -> Result<usize> {
        self.call("rank_at", || Ok(self.shape().rank_at(&coordinates)?.0 as usize))
    }

    /// The source and the destination when all data moves `steps` along a dimension. `None` lies beyond an edge.
    pub fn shift(&self, dimension: usize, steps: i32) -> Result<(Option<usize>, Option<usize>)> {
        self.call("shift", || Ok(self.shape().shift(self.core.rank(), dimension, steps)?.map(wide).into()))
    }

    /// The ranks that differ from this one only along one dimension. Collective.
    pub fn line(&self, dimension: usize) -> Result<Grid<1>> {
        let keep: [bool; D] = std::array::from_fn(|other| other == dimension);
        self.call("line", || {
            // This refuses a dimension that the grid does not have.
            self.shape().shift(self.core.rank(), dimension, 0)?;
            Ok(Grid(Neighbours(self.child(self.core.slice_grid(&keep)?))))
        })
    }
}

impl Deref for Neighbours {
    type Target = Comm;

    fn deref(&self) -> &Comm {
        &self.0
    }
}

impl<const D: usize> Deref for Grid<D> {
    type Target = Neighbours;

    fn deref(&self) -> &Neighbours {
        &self.0
    }
}
