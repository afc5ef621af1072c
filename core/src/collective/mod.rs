//! Collective operations.

/// A communicator's part in collectives.
#[derive(Default)]
pub struct State {}
