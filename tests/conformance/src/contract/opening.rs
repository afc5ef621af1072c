//! How a backend begins.

use weft_backend::table::*;

use crate::case::{Verdict, ensure};
use crate::stage::Stage;
use crate::{Case, Rule};

pub const CASES: &[Case] = &[
    Case::contract("contract/open/limits-agree", Rule::Open, 2, limits_agree),
    Case::contract("contract/open/claims-are-kept", Rule::Claims, 2, claims_are_kept),
    Case::contract("contract/open/job-of-one", Rule::Answers, 1, job_of_one),
];

fn limits_agree(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let Capabilities { max_message, max_key, max_transfer, features, atomics, collectives, .. } = end.can;
    let atomics = u64::from(end.can.wide_atomics) << 32 | u64::from(atomics);
    let own = format!(
        "{max_message}, {max_key} and {max_transfer} bytes, bits {features:#x}, {atomics:#x} and {collectives:#x}"
    );
    for (rank, theirs) in end.exchange(&own)?.iter().enumerate() {
        ensure!(
            *theirs == own,
            "this rank's message, key, transfer and claims are {own}; those of rank {rank} are {theirs}"
        );
    }
    end.finish()
}

/// The checking layer has seen that the entries are there.
fn claims_are_kept(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let (can, members) = (end.can, [end.peer(0)?, end.peer(1)?]);
    if can.has(FEATURE_REMOTE_MEMORY) {
        let own = end.expose(4096, true)?;
        end.withdraw(own)?;
    }
    if can.has(FEATURE_MAPPED_MEMORY) {
        let (segment, _) = end.create_segment(4096)?;
        end.unmap(segment)?;
    }
    if can.has(FEATURE_COLLECTIVES) {
        let team = end.backend.team_create(&members, &mut Vec::new())?;
        end.backend.team_destroy(team.ok_or("`team_create` declined two ranks, though collectives are claimed")?)?;
    }
    end.finish()
}

/// Each call that needs no peer, and an instance that is closed unused.
fn job_of_one(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    for _ in 0..3 {
        end.backend.arm()?;
        end.poll()?;
    }
    end.finish()?;
    stage.open(stage.identity.clone()).map(|unused| unused.close())
}
