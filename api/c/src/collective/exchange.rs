//! The collectives in which all ranks send to all.

use super::blocks::{in_place_if_own_block, nth_even, nth_listed};
use super::prelude::*;
use crate::abi;

#[inline(always)]
fn ranks(comm: &Comm) -> usize {
    comm.targets().size() as usize
}

forms! {
pub fn MPI_Allgather();
pub fn MPI_Iallgather();
pub fn MPI_Allgather_init();
    fn allgather(
        send: Address, send_count: i64, send_type: Handle<Type>,
        receive: Address, count: i64, datatype: Handle<Type>; comm
    ) {
        let send = in_place_if_own_block(send, (receive, datatype), comm, nth_even(count));
        let send = own_block(send, send_count, send_type)?;
        Ok(Collective::Allgather { send, receive: even(receive, count, datatype, ranks(comm))? })
    }
}

forms! {
pub fn MPI_Allgatherv();
pub fn MPI_Iallgatherv();
pub fn MPI_Allgatherv_init();
    fn allgather_listed(
        send: Address, send_count: i64, send_type: Handle<Type>,
        receive: Address, counts: Numbers, places: Numbers, datatype: Handle<Type>; comm
    ) {
        let send = in_place_if_own_block(send, (receive, datatype), comm, nth_listed(places));
        let send = own_block(send, send_count, send_type)?;
        Ok(Collective::Allgather { send, receive: listed(receive, counts, places, datatype, ranks(comm))? })
    }
}

forms! {
pub fn MPI_Alltoall();
pub fn MPI_Ialltoall();
pub fn MPI_Alltoall_init();
    fn alltoall(
        send: Address, send_count: i64, send_type: Handle<Type>,
        receive: Address, count: i64, datatype: Handle<Type>; comm
    ) {
        let send = if send.is(abi::IN_PLACE) { None } else { Some(even(send, send_count, send_type, ranks(comm))?) };
        Ok(Collective::Alltoall { send, receive: even(receive, count, datatype, ranks(comm))? })
    }
}

forms! {
pub fn MPI_Alltoallv();
pub fn MPI_Ialltoallv();
pub fn MPI_Alltoallv_init();
    fn alltoall_listed(
        send: Address, send_counts: Numbers, send_places: Numbers, send_type: Handle<Type>,
        receive: Address, counts: Numbers, places: Numbers, datatype: Handle<Type>; comm
    ) {
        let send = if send.is(abi::IN_PLACE) { None } else { Some(listed(send, send_counts, send_places, send_type, ranks(comm))?) };
        Ok(Collective::Alltoall { send, receive: listed(receive, counts, places, datatype, ranks(comm))? })
    }
}

forms! {
pub fn MPI_Alltoallw();
pub fn MPI_Ialltoallw();
pub fn MPI_Alltoallw_init();
    fn alltoall_typed(
        send: Address, send_counts: Numbers, send_places: Numbers, send_types: Handles<Type>,
        receive: Address, counts: Numbers, places: Numbers, types: Handles<Type>; comm
    ) {
        let send = if send.is(abi::IN_PLACE) { None } else { Some(typed(send, send_counts, send_places, send_types, ranks(comm))?) };
        Ok(Collective::Alltoall { send, receive: typed(receive, counts, places, types, ranks(comm))? })
    }
}
