//! Why a thread waits, where its requests do not tell.

use crate::{Context, Pattern};

#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    /// Its pending requests tell.
    Requests,
    /// The same, for a wait that may also end with a store to shared memory.
    Condition,
    Probe(Pattern),
    /// Within this MPI function, on the communicator or window of this context.
    Call(&'static str, Context),
    /// Within the collective that `describe` makes of `word`, on the communicator of `context`.
    Collective {
        word: u64,
        describe: fn(u64) -> String,
        context: Context,
    },
    /// For something that is no rank of this job, such as a client or a time. This is never a deadlock.
    Outside(&'static str),
}

impl Purpose {
    /// Whether the wait can end only when something happens in a VCI.
    pub(crate) fn follows_traffic(&self) -> bool {
        matches!(self, Self::Requests | Self::Probe(_) | Self::Collective { .. })
    }
}
