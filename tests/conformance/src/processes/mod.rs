//! Runs each case as a job of real processes, so that a crash or a hang of the backend fails only that case.
//!
//! The runner and its ranks share a private folder. It holds what ranks publish, a file that grows by a byte for each
//! rank that enters a fence, all their output, and the first failure.

mod rank;
mod runner;

pub use rank::serve;
pub use runner::Suite;

/// What a rank is told: the folder, and then the case, its rank, the seed, its patience and the backend's features.
const FOLDER: &str = "WEFT_JOB_CONFORM_FOLDER";
const ORDERS: &str = "WEFT_JOB_CONFORM_ORDERS";
/// In place of a case: only load and open the backend.
const PROBE: &str = "probe";

/// The files of the folder.
const FENCE: &str = "fence";
const OUTPUT: &str = "output";
const FAILURE: &str = "failure";
const FEATURES: &str = "features";
const UNLOADABLE: &str = "unloadable";

/// The first line of a failure names its rule, or is this: the case could not be run to its end, through no fault.
const SKIPPED: &str = "skipped";

/// The file that a rank leaves when it has played its part, or is about to die as the case demands.
fn farewell(rank: u32) -> String {
    format!("ended-{rank}")
}
