//! The rank's side of `WEFT_PROFILE` and `WEFT_TRACE`: the APIs mark calls here, and the records meet on rank 0.

mod gather;

use crate::{Process, Span};

impl Process {
    /// Marks a call of the program, if the job is recorded and the call is not within another. `bytes` is what it
    /// moves, or `None` for a send, receive or collective, which the core measures.
    #[inline(always)]
    pub fn observe(&self, name: &'static str, bytes: Option<usize>) -> Option<Span<'_>> {
        self.recorder()?.enter(name, bytes)
    }

    /// `MPI_Pcontrol`: pauses this rank's profile and trace, or resumes them.
    pub fn set_recording(&self, on: bool) {
        self.recorder().inspect(|recorder| recorder.set_paused(!on));
    }

    #[inline]
    pub fn is_recorded(&self) -> bool {
        self.recorder().is_some()
    }
}
