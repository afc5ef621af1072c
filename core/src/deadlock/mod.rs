//! Finds a job in which no rank can ever go on, and says what each waits for.
//!
//! The launcher asks every rank for a [`Snapshot`] over a private socket, and a rank answers only from its sleep within
//! a wait. The [`Detector`] raises the alarm after two rounds, the second asked when the first is complete, in which
//! every rank was stuck, nothing about any rank changed, and as many messages had arrived as had left. Then there was
//! a moment at which all were stuck with nothing in flight, and nothing can end that. A rank that computes, polls or is
//! stopped does not answer, so no passing of time is ever taken as evidence.

mod detector;
pub(crate) mod dormancy;
mod picture;
mod purpose;
mod snapshot;

pub use detector::{Detector, Finding, QUESTION};
pub use purpose::Purpose;
pub(crate) use snapshot::{PEER, Snapshot, Wait};
