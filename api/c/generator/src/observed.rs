//! Which functions `WEFT_PROFILE` and `WEFT_TRACE` show, and how their bytes are known.

use crate::function::{Direction, Function};

/// Calls that may wait, though they have no buffer and no request and make nothing.
const SYNCHRONISING: &str = "Barrier Probe probe Buffer_flush File_sync Win_fence Win_start Win_complete Win_post Win_wait Win_test Win_lock \
     Win_unlock Win_flush";

/// The Rust expression for `observe`'s bytes, if the function communicates or waits.
pub fn bytes(function: &Function) -> Option<String> {
    let Function { stem, parameters, .. } = function;
    let has = |bases: &[&str]| parameters.iter().any(|parameter| bases.contains(&parameter.base));
    let named = |name: &str| parameters.iter().any(|parameter| parameter.name == name);
    let makes_or_frees = parameters.iter().any(|parameter| {
        ["MPI_Comm", "MPI_Win", "MPI_File"].contains(&parameter.base) && parameter.direction != Direction::In
    });
    let local = ["Pack", "Unpack", "_attach", "_detach", "get_parent"].iter().any(|word| stem.contains(word));
    let moves = has(&["choice"]) && has(&["MPI_Comm", "MPI_Win", "MPI_File", "MPI_Message"]) && !makes_or_frees;
    let synchronises = SYNCHRONISING.split(' ').any(|word| stem.contains(word));
    let waits = has(&["MPI_Request"]) || makes_or_frees || synchronises;
    if local || function.is("anytime") || function.is_cast() || function.returns.is_some() || !(moves || waits) {
        return None;
    }
    let stated = |count: &str, datatype: &str| format!("stated({count} as i64, r#{datatype} as usize)");
    Some(match () {
        () if !moves && !stem.starts_with("MPI_Start") => "Some(0)".into(),
        () if !has(&["MPI_Win", "MPI_File"]) => "None".into(),
        () if named("target_count") => stated("r#target_count", "target_datatype"),
        () if named("datatype") => stated(if named("count") { "r#count" } else { "1" }, "datatype"),
        () => "Some(0)".into(),
    })
}
