//! Communicators whose ranks know their neighbours.

use std::ops::Deref;

use weft_core::collective::{Blocks, Collective};
use weft_core::communicator::{self, DistributedGraph, balanced_dimensions};
use weft_core::{Rank, error};

use crate::comm::rank;
use crate::data::{reading, sized, writing};
use crate::kind::{KindOf, With};
use crate::{Comm, Result};

/// A communicator whose ranks each have sources and destinations: a [`Grid`], or the result of [`Comm::graph`].
///
/// ```
/// weft::threads(2, |world| {
///     let pair = world.graph(&[1 - world.rank()], &[1 - world.rank()])?;
///     assert_eq!((pair.size(), pair.sources().len()), (2, 1));
///     Ok(())
/// })?;
/// # Ok::<(), weft::Error>(())
/// ```
#[derive(Debug)]
pub struct Neighbours(Comm);

/// A communicator whose ranks form a grid of `D` dimensions, numbered with the last dimension fastest.
///
/// Its neighbours are, for each dimension, the one below and the one above.
///
/// ```
/// weft::threads(4, |world| {
///     let grid = world.grid([2, 2], [false, true])?;
///     assert_eq!(grid.rank(), 2 * grid.coordinates()[0] + grid.coordinates()[1]);
///     Ok(())
/// })?;
/// # Ok::<(), weft::Error>(())
/// ```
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
            Ok(Grid(Neighbours(self.joined(self.core.create_grid(grid)?)?)))
        })
    }

    /// Gives each rank the neighbours that it names. Both ends of an edge must name it. Collective.
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     let star = if world.rank() == 0 { world.graph(&[1, 2], &[])? } else { world.graph(&[], &[0])? };
    ///     assert_eq!(star.sources().len(), [2, 0, 0][world.rank()]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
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
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     let line = world.grid([3], [false])?;
    ///     assert_eq!(line.sources()[0], world.rank().checked_sub(1));
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn sources(&self) -> Vec<Option<usize>> {
        self.lists().sources.iter().copied().map(wide).collect()
    }

    /// Whom this rank sends to. `None` lies beyond the edge of a grid.
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     let line = world.grid([3], [false])?;
    ///     assert_eq!(line.destinations()[1], [Some(1), Some(2), None][world.rank()]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn destinations(&self) -> Vec<Option<usize>> {
        self.lists().destinations.iter().copied().map(wide).collect()
    }

    /// Sends `data` to every destination, and puts what each source sent end to end in `all`. Collective.
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     let mut around = [9; 2];
    ///     world.grid([3], [false])?.neighbour_allgather(&[world.rank()], &mut around)?;
    ///     assert_eq!(around, [[9, 1], [0, 2], [1, 9]][world.rank()]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn neighbour_allgather<T>(self: &With<Self, T, impl KindOf<T>>, data: &[T], all: &mut [T]) -> Result<()> {
        // SAFETY: the collective and its check are over when this returns.
        let (send, room) = unsafe { (reading(data), writing(all)) };
        self.run("neighbour_allgather", room, |all| {
            let receive = Blocks::Even(sized(all, send.len() * self.lists().sources.len())?);
            Ok(Collective::NeighbourAllgather { send, receive })
        })
    }

    /// Sends each destination its equal block of `data`; each source's block lands in `result`. Collective.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     let mut got = ['-'; 2];
    ///     world.grid([2], [false])?.neighbour_alltoall(&['<', '>'], &mut got)?;
    ///     assert_eq!(got, [['-', '<'], ['>', '-']][world.rank()]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn neighbour_alltoall<T>(self: &With<Self, T, impl KindOf<T>>, data: &[T], result: &mut [T]) -> Result<()> {
        let lists = self.lists();
        let whole =
            data.len().is_multiple_of(lists.destinations.len()) && result.len().is_multiple_of(lists.sources.len());
        // SAFETY: the collective and its check are over when this returns.
        let (send, room) = unsafe { (Blocks::Even(reading(data)), writing(result)) };
        self.run("neighbour_alltoall", room, |result| match whole {
            true => Ok(Collective::NeighbourAlltoall { send, receive: Blocks::Even(result) }),
            false => Err(error!(Count, "a slice does not divide into one equal block for each neighbour")),
        })
    }
}

impl<const D: usize> Grid<D> {
    fn shape(&self) -> &communicator::Grid {
        self.core.grid().expect("it was made with a grid")
    }

    /// How many ranks lie along each dimension.
    ///
    /// ```
    /// weft::threads(4, |world| {
    ///     assert_eq!(world.grid([0, 1], [false; 2])?.lengths(), [4, 1]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn lengths(&self) -> [usize; D] {
        std::array::from_fn(|dimension| self.shape().lengths()[dimension] as usize)
    }

    /// Where this rank lies.
    ///
    /// ```
    /// weft::threads(4, |world| {
    ///     let grid = world.grid([2, 2], [false, true])?;
    ///     assert_eq!(grid.coordinates(), [world.rank() / 2, world.rank() % 2]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn coordinates(&self) -> [usize; D] {
        let own = self.shape().coordinates(self.core.rank()).expect("a member lies in its grid");
        std::array::from_fn(|dimension| own[dimension] as usize)
    }

    /// The rank at some coordinates, which wrap around in periodic dimensions.
    ///
    /// ```
    /// weft::threads(4, |world| {
    ///     let grid = world.grid([2, 2], [false, true])?;
    ///     assert_eq!(grid.rank_at([1, -1])?, 3);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn rank_at(&self, coordinates: [i32; D]) -> Result<usize> {
        self.call("rank_at", || Ok(self.shape().rank_at(&coordinates)?.0 as usize))
    }

    /// The source and the destination when all data moves `steps` along a dimension. `None` lies beyond an edge.
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     let line = world.grid([3], [false])?;
    ///     assert_eq!(line.shift(0, 2)?, [(None, Some(2)), (None, None), (Some(0), None)][world.rank()]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn shift(&self, dimension: usize, steps: i32) -> Result<(Option<usize>, Option<usize>)> {
        self.call("shift", || Ok(self.shape().shift(self.core.rank(), dimension, steps)?.map(wide).into()))
    }

    /// The ranks that differ from this one only along one dimension. Collective.
    ///
    /// ```
    /// weft::threads(4, |world| {
    ///     let grid = world.grid([2, 2], [false, true])?;
    ///     assert_eq!(grid.line(1)?.allreduce_value(world.rank(), weft::Sum)?, [1, 5][world.rank() / 2]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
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
