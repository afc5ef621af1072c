//! Cartesian topologies. Ranks keep their order, whatever `reorder` says.

use weft_core::communicator::{Grid, balanced_dimensions};

use super::member;
use crate::{Communicator, Numbers, Out, Place, Result, abi, error};

fn dimensions(ndims: i32) -> Result<usize> {
    usize::try_from(ndims).map_err(|_| error!(Dims, "`ndims` is {ndims}, and must not be negative"))
}

fn grid(ndims: i32, dims: Numbers, periods: Numbers) -> Result<Grid> {
    let count = dimensions(ndims)?;
    Ok(Grid::new(dims.ints(count)?.into_iter().zip(flags(periods, count)?))?)
}

fn flags(logicals: Numbers, count: usize) -> Result<Vec<bool>> {
    Ok(logicals.elements(count)?.map(|flag| flag.get() != 0).collect())
}

pub fn MPI_Dims_create(nnodes: i32, ndims: i32, dims: Numbers) -> Result {
    let mut lengths = dims.ints(dimensions(ndims)?)?;
    balanced_dimensions(nnodes, &mut lengths)?;
    dims.write(lengths)
}

pub fn MPI_Cart_create(
    comm: &Communicator,
    ndims: i32,
    dims: Numbers,
    periods: Numbers,
    _reorder: bool,
    comm_cart: Place<Communicator>,
) -> Result {
    comm_cart.descend(comm, comm.comm.create_grid(grid(ndims, dims, periods)?)?)
}

pub fn MPI_Cart_map(comm: &Communicator, ndims: i32, dims: Numbers, periods: Numbers, newrank: Out) -> Result {
    newrank.set_or_undefined(comm.comm.place_in(grid(ndims, dims, periods)?.size())?.map(|rank| rank.0));
    Ok(())
}

pub fn MPI_Cart_sub(comm: &Communicator, remain_dims: Numbers, newcomm: Place<Communicator>) -> Result {
    let keep = flags(remain_dims, comm.comm.grid()?.lengths().len())?;
    newcomm.descend(comm, Some(comm.comm.slice_grid(&keep)?))
}

pub fn MPI_Cartdim_get(comm: &Communicator, ndims: Out) -> Result {
    ndims.set(comm.comm.grid()?.lengths().len());
    Ok(())
}

pub fn MPI_Cart_get(comm: &Communicator, maxdims: usize, dims: Numbers, periods: Numbers, coords: Numbers) -> Result {
    let grid = comm.comm.grid()?;
    dims.write(grid.lengths().iter().copied().take(maxdims))?;
    periods.write(grid.periodic().iter().copied().take(maxdims))?;
    coords.write(grid.coordinates(comm.comm.rank())?.into_iter().take(maxdims))
}

pub fn MPI_Cart_coords(comm: &Communicator, rank: i32, maxdims: usize, coords: Numbers) -> Result {
    coords.write(comm.comm.grid()?.coordinates(member(rank)?)?.into_iter().take(maxdims))
}

pub fn MPI_Cart_rank(comm: &Communicator, coords: Numbers, rank: Out) -> Result {
    let grid = comm.comm.grid()?;
    rank.set(grid.rank_at(&coords.ints(grid.lengths().len())?)?.0);
    Ok(())
}

pub fn MPI_Cart_shift(comm: &Communicator, direction: usize, disp: i32, rank_source: Out, rank_dest: Out) -> Result {
    for (out, rank) in
        [rank_source, rank_dest].into_iter().zip(comm.comm.grid()?.shift(comm.comm.rank(), direction, disp)?)
    {
        out.set(rank.map_or(abi::PROC_NULL.wide(), |rank| rank.0.into()));
    }
    Ok(())
}
