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
        let Some(root) = root(to)? else { return Ok(Collective::Aside) };
        let send = if root == Root::Here { None } else { own_block(send, send_count, send_type)? };
        let receive = match root.is_own(comm) {
            true => even(receive, count, datatype, comm.targets().size() as usize)?,
            false => Blocks::Even(Buffer::empty()),
        };
        Ok(Collective::Gather { send, receive, root })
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
        let Some(root) = root(to)? else { return Ok(Collective::Aside) };
        let send = if root == Root::Here { None } else { own_block(send, send_count, send_type)? };
        let receive = match root.is_own(comm) {
            true => listed(receive, counts, places, datatype, comm.targets().size() as usize)?,
            false => Blocks::Listed(Default::default()),
        };
        Ok(Collective::Gather { send, receive, root })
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
        let Some(root) = root(from)? else { return Ok(Collective::Aside) };
        let receive = if root == Root::Here { None } else { own_block(receive, own_count, own_type)? };
        let send = match root.is_own(comm) {
            true => even(send, count, datatype, comm.targets().size() as usize)?,
            false => Blocks::Even(Buffer::empty()),
        };
        Ok(Collective::Scatter { send, receive, root })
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
        let Some(root) = root(from)? else { return Ok(Collective::Aside) };
        let receive = if root == Root::Here { None } else { own_block(receive, own_count, own_type)? };
        let send = match root.is_own(comm) {
            true => listed(send, counts, places, datatype, comm.targets().size() as usize)?,
            false => Blocks::Listed(Default::default()),
        };
        Ok(Collective::Scatter { send, receive, root })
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
