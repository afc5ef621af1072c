//! The collectives that move data from or to a root.

use super::blocks::{in_place_if_own_block, nth_even, nth_listed};
use super::prelude::*;

forms! {
pub fn MPI_Bcast();
pub fn MPI_Ibcast();
pub fn MPI_Bcast_init();
    fn broadcast(buffer: Address, count: i64, datatype: Handle<Type>, from: i32; _comm) {
        let Some(root) = root(from)? else { return Ok(Collective::Aside) };
        Ok(Collective::Broadcast { data: one(buffer, count, datatype)?, root })
    }
}

forms! {
pub fn MPI_Gather();
pub fn MPI_Igather();
pub fn MPI_Gather_init();
    fn gather(
        send: Address, send_count: i64, send_type: Handle<Type>,
        receive: Address, count: i64, datatype: Handle<Type>, to: i32; comm
    ) {
        let send = at_root(send, (receive, datatype), to, comm, nth_even(count));
        let all = |ranks| even(receive, count, datatype, ranks);
        let sides = sides(comm, to, (send, send_count, send_type), Blocks::Even(Buffer::empty()), &all)?;
        Ok(sides.map_or(Collective::Aside, gathering))
    }
}

forms! {
pub fn MPI_Gatherv();
pub fn MPI_Igatherv();
pub fn MPI_Gatherv_init();
    fn gather_listed(
        send: Address, send_count: i64, send_type: Handle<Type>,
        receive: Address, counts: Numbers, places: Numbers, datatype: Handle<Type>, to: i32; comm
    ) {
        let send = at_root(send, (receive, datatype), to, comm, nth_listed(places));
        let all = |ranks| listed(receive, counts, places, datatype, ranks);
        let sides = sides(comm, to, (send, send_count, send_type), Blocks::Listed(Default::default()), &all)?;
        Ok(sides.map_or(Collective::Aside, gathering))
    }
}

forms! {
pub fn MPI_Scatter();
pub fn MPI_Iscatter();
pub fn MPI_Scatter_init();
    fn scatter(
        send: Address, count: i64, datatype: Handle<Type>,
        receive: Address, own_count: i64, own_type: Handle<Type>, from: i32; comm
    ) {
        let receive = at_root(receive, (send, datatype), from, comm, nth_even(count));
        let all = |ranks| even(send, count, datatype, ranks);
        let sides = sides(comm, from, (receive, own_count, own_type), Blocks::Even(Buffer::empty()), &all)?;
        Ok(sides.map_or(Collective::Aside, scattering))
    }
}

forms! {
pub fn MPI_Scatterv();
pub fn MPI_Iscatterv();
pub fn MPI_Scatterv_init();
    fn scatter_listed(
        send: Address, counts: Numbers, places: Numbers, datatype: Handle<Type>,
        receive: Address, own_count: i64, own_type: Handle<Type>, from: i32; comm
    ) {
        let receive = at_root(receive, (send, datatype), from, comm, nth_listed(places));
        let all = |ranks| listed(send, counts, places, datatype, ranks);
        let sides = sides(comm, from, (receive, own_count, own_type), Blocks::Listed(Default::default()), &all)?;
        Ok(sides.map_or(Collective::Aside, scattering))
    }
}

/// A rank's own block. Only the root may look at the arguments for `all` the blocks.
#[inline(always)]
fn at_root(
    own: Address,
    all: (Address, Handle<Type>),
    root: i32,
    comm: &Comm,
    start: impl FnOnce(usize) -> Option<i64>,
) -> Address {
    if root == comm.rank().0 as i32 { in_place_if_own_block(own, all, comm, start) } else { own }
}

/// A rank's own block, all the blocks at the root, and the root.
type Sides = (Option<Buffer>, Blocks, Root);

/// Ranks other than the root have `none` in place of `all` the blocks.
fn sides(
    comm: &Comm,
    rank: i32,
    (address, count, datatype): (Address, i64, Handle<Type>),
    none: Blocks,
    all: &dyn Fn(usize) -> Result<Blocks>,
) -> Result<Option<Sides>> {
    let Some(root) = root(rank)? else { return Ok(None) };
    let own = if root == Root::Here { None } else { unless_in_place(address, || one(address, count, datatype))? };
    Ok(Some((own, if root.is_own(comm) { all(comm.targets().size() as usize)? } else { none }, root)))
}

fn gathering((send, receive, root): Sides) -> Collective {
    Collective::Gather { send, receive, root }
}

fn scattering((receive, send, root): Sides) -> Collective {
    Collective::Scatter { send, receive, root }
}
