//! Runs each case as a job of real processes, so that a crash or a hang of the backend fails only that case.
//!
//! A runner and its ranks share a private folder. It holds the orders, a board of counters and journals that all map,
//! what ranks publish, all their output, and the first failure. Under a launcher there is a runner for each of its ranks.
//! They deal a case's ranks out among them, and copy to each other what those publish and count.

mod board;
mod interruption;
mod job;
mod rank;
mod runners;
mod suite;

use std::time::Duration;

pub use rank::serve;
pub use runners::Runners;
use serde::{Deserialize, Serialize};
pub use suite::Suite;

use crate::{Effort, bench};

/// What a rank's environment tells it.
const FOLDER: &str = "WEFT_JOB_CONFORM_FOLDER";
const RANK: &str = "WEFT_JOB_CONFORM_RANK";

/// The files of the folder.
const ORDERS: &str = "orders";
const BOARD: &str = "board";
const PUBLISHED: &str = "published";
const OUTPUT: &str = "output";
const FAILURE: &str = "failure";

/// The key under which rank 0 publishes what a probe or a measurement has found.
const RESULT: &str = "result";

#[derive(Serialize, Deserialize)]
enum Task {
    /// Only load and open the backend, and give its features.
    Probe,
    Case(String),
    Bench(bench::Request),
}

#[derive(Serialize, Deserialize)]
struct Orders {
    task: Task,
    job_name: String,
    seed: u64,
    effort: Effort,
    patience: Duration,
    features: u32,
    /// The machine of each rank.
    nodes: Vec<u32>,
}

/// Why a rank could not play its part to the end.
#[derive(Clone, Serialize, Deserialize)]
enum Trouble {
    /// With the name of the rule, unless it is the case's own.
    Failed(Option<String>, String),
    /// Through no fault of the backend.
    Skipped(String),
    Unloadable(String),
}

/// The file that a rank leaves when it has played its part, or is about to die as the case demands.
fn farewell(rank: u32) -> String {
    format!("ended-{rank}")
}

/// The file in which a rank says what it has long been waiting for.
fn confidence(rank: u32) -> String {
    format!("waiting-{rank}")
}

fn publication(rank: u32, key: &str) -> String {
    format!("{PUBLISHED}/{rank}-{key}")
}
