//! Runs cases with this test program as their ranks.

use std::path::Path;
use std::time::Duration;

use weft_backend::registry::Plugin;
use weft_conformance::{Case, Effort, Ending, Runners, Suite, cases};

use crate::flawed::Flawed;

/// The test that a rank runs. It calls [`serve`] first.
const RANK: &str = "broken::the_same_backend_without_a_flaw_passes";
/// The time limit of a case that must fail by waiting, and of any other.
pub const SHORT: u64 = 6;
pub const LONG: u64 = 60;

/// The last argument is the path of a plugin, or the name of a flaw.
pub fn serve() {
    let last = std::env::args().next_back().unwrap();
    weft_conformance::serve(|_| match last.ends_with(".so") {
        true => Plugin::load(Path::new(&last)).map_err(|cause| cause.to_string()),
        false => Ok(Plugin::of::<Flawed>()),
    });
}

pub fn case(name: &str) -> Case {
    cases().into_iter().find(|case| case.name.ends_with(name)).expect(name)
}

pub fn with_suite<T>(backend: &str, effort: Effort, time_limit: Duration, work: impl FnOnce(&Suite<'_>) -> T) -> T {
    // The test harness takes the backend for one more filter, which matches nothing.
    let (program, arguments) = (std::env::current_exe().unwrap(), ["--exact", "--nocapture", RANK, backend]);
    let (arguments, runners) = (arguments.map(Into::into).into(), &Runners::alone());
    work(&Suite { program, arguments, runners, seed: 1, effort, time_limit, tick: &|| () })
}

/// Runs one case, with this time limit however slow it is said to be.
pub fn run(backend: &str, case: &Case, effort: Effort, seconds: u64) -> (Ending, String) {
    let limit = Duration::from_secs(seconds) / case.slowness;
    with_suite(backend, effort, limit, |suite| suite.run(case, None).unwrap())
}

/// The failure, as `rule: seen`, must hold each part of `words` between stars.
pub fn catch(backend: &str, name: &str, words: &str, (effort, seconds): (Effort, u64)) {
    match run(backend, &case(name), effort, seconds) {
        (Ending::Failed { rule, seen }, _)
            if words.split('*').all(|part| format!("{}: {seen}", rule.name()).contains(part)) => {}
        ending => panic!("{backend}, in {name}: {ending:?}"),
    }
}
