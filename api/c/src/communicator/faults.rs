//! User Level Failure Mitigation.

use super::Communicator;
use super::duplicate::Promise;
use crate::{Attributes, Group, Handle, Out, Place, Request, Result, error};

pub fn MPIX_Comm_revoke(comm: &Communicator) -> Result {
    Ok(comm.comm.revoke()?)
}

pub fn MPIX_Comm_is_revoked(comm: &Communicator, flag: Out) -> Result {
    flag.set(comm.comm.is_revoked()?);
    Ok(())
}

pub fn MPIX_Comm_get_failed(comm: &Communicator, failed_group: Place<Group>) -> Result {
    failed_group.hold(comm.comm.failed()?)
}

pub fn MPIX_Comm_ack_failed(comm: &Communicator, num_to_ack: i32, num_acked: Out) -> Result {
    let negative = |_| error!(Arg, "num_to_ack is {num_to_ack}, and may not be negative");
    num_acked.set(comm.comm.acknowledge_failed(num_to_ack.try_into().map_err(negative)?)?);
    Ok(())
}

pub fn MPIX_Comm_failure_ack(comm: &Communicator) -> Result {
    Ok(comm.comm.acknowledge_failed(usize::MAX).map(drop)?)
}

pub fn MPIX_Comm_failure_get_acked(comm: &Communicator, failed_group: Place<Group>) -> Result {
    failed_group.hold(comm.comm.acknowledged()?)
}

pub fn MPIX_Comm_agree(comm: &Communicator, flag: Out) -> Result {
    let agreed = comm.comm.agree_on_flag(flag.get() as u32)?;
    flag.set(agreed.flag as i32);
    Ok(agreed.outcome?)
}

pub fn MPIX_Comm_iagree(comm: &Communicator, flag: Out, request: Place<Request>) -> Result {
    struct Lent(Out);
    // SAFETY: the program lends the variable to the request, whichever thread completes that.
    unsafe impl Send for Lent {}
    let lent = Lent(flag);
    request.start(comm.comm.start_agree(flag.get() as u32, move |agreed| { lent }.0.set(agreed as i32)))
}

pub fn MPIX_Comm_shrink(comm: &Communicator, newcomm: Place<Communicator>) -> Result {
    newcomm.set_null();
    comm.comm.shrink()?.map_or(Ok(()), |survivors| newcomm.create(comm.child(survivors)))
}

pub fn MPIX_Comm_ishrink(comm: Handle<Communicator>, newcomm: Place<Communicator>, request: Place<Request>) -> Result {
    let original = comm.get()?;
    let promise = Promise::new(original, Attributes::default(), None, newcomm)?;
    request.start(
        original
            .comm
            .start_shrink(move |survivors| survivors.into_iter().zip([promise]).for_each(|(comm, it)| it.keep(comm))),
    )
}
