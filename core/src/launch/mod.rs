//! What a rank needs from whatever started it: its place in the job, and a way to exchange addresses.

use std::os::fd::RawFd;

use crate::Result;

/// One rank's connection to its launcher.
pub trait Launcher: Send + Sync {
    /// This process's rank in the job.
    fn rank(&self) -> u32;

    /// The number of ranks in the job.
    fn size(&self) -> u32;

    /// Which of the job's programs this rank runs (`MPI_APPNUM`).
    fn program(&self) -> u32 {
        0
    }

    /// For each rank, a number that it shares with exactly the ranks on its machine.
    fn nodes(&self) -> Result<Vec<u32>>;

    /// Publishes a value of any length under this rank and a short alphabetic `key`.
    fn put(&self, key: &str, value: &[u8]) -> Result<()>;

    /// Waits for every rank. What they put before is then visible.
    fn fence(&self) -> Result<()>;

    /// What `rank` put under `key` before the last fence.
    fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>>;

    /// A descriptor that hangs up when the launcher is gone.
    fn lifeline(&self) -> Option<RawFd> {
        None
    }

    /// Tells the launcher that this rank has finished with MPI.
    fn finalize(&self) -> Result<()>;

    /// Ends the whole job with this exit status. The caller has already printed why.
    fn abort(&self, status: i32) -> !;
}
