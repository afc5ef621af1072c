//! Finds a job in which no rank can ever go on, and says what each waits for.
//!
//! The launcher asks every rank for a [`Snapshot`] over a private socket, and a rank answers only from its sleep within
//! a wait. The [`Detector`] raises the alarm after two rounds, the second asked when the first is complete, in which
//! every rank was stuck, nothing about any rank changed, and as many messages had arrived as had left. Then there was
//! a moment at which all were stuck with nothing in flight, and nothing can end that. A rank that computes, polls or is
//! stopped does not answer, so no passing of time is ever taken as evidence.

mod detector;
mod dormancy;
mod picture;
mod snapshot;
pub(crate) mod threads;
mod witness;

pub use detector::{Detector, Finding, QUESTION};
use snapshot::{Snapshot, Wait};
pub use witness::Purpose;
pub(crate) use witness::Witness;
