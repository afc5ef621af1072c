//! Puts a job's snapshots into a few lines: like ranks together, a cycle of waits, and near misses.

use std::collections::{BTreeMap, BTreeSet};

use super::Snapshot;
use super::snapshot::PEER;
use crate::group::name_ranks;

const MOST_GROUPS: usize = 24;
const MOST_NEAR_MISSES: usize = 8;
const MOST_STEPS: usize = 12;

pub fn draw(answers: &[Option<Snapshot>], ended: &BTreeSet<u32>) -> String {
    let size = answers.len() as i64;
    let by_number = |_: u32, peer: u32| format!("rank {peer}");
    let by_distance = |rank: u32, peer: u32| match (i64::from(peer) - i64::from(rank)).rem_euclid(size) {
        ahead if 2 * ahead <= size => format!("own rank + {ahead}"),
        ahead => format!("own rank - {}", size - ahead),
    };
    // Ranks are alike if they wait for the same peer, as on a manager, or else for the same neighbour, as in a ring.
    let mut groups = Vec::from_iter((!ended.is_empty()).then(|| (Vec::from_iter(ended.clone()), "ended".to_owned())));
    let mut left: Vec<u32> = (0..size as u32).filter(|rank| !ended.contains(rank)).collect();
    for (name, least) in [(&by_number as &dyn Fn(u32, u32) -> String, 2), (&by_distance, 3), (&by_number, 1)] {
        let mut alike: BTreeMap<String, Vec<u32>> = BTreeMap::new();
        left.sort_unstable();
        for rank in left.drain(..) {
            alike.entry(describe(answers[rank as usize].as_ref(), |peer| name(rank, peer))).or_default().push(rank);
        }
        for (text, ranks) in alike {
            if ranks.len() >= least { groups.push((ranks, text)) } else { left.extend(ranks) }
        }
    }
    groups.sort();

    let mut lines: Vec<String> =
        groups.iter().take(MOST_GROUPS).map(|(ranks, text)| format!("{}: {text}", name_ranks(ranks.clone()))).collect();
    if let Some(rest @ [_, ..]) = groups.get(MOST_GROUPS..) {
        lines.push(format!("and {} more ranks", rest.iter().map(|(ranks, _)| ranks.len()).sum::<usize>()));
    }
    if let Some(cycle) = find_cycle(answers) {
        let mut steps: Vec<String> = cycle.iter().chain(&cycle[..1]).map(u32::to_string).collect();
        if steps.len() > MOST_STEPS {
            steps.splice(MOST_STEPS - 3..steps.len() - 2, ["...".into()]);
        }
        lines.push(format!("cycle: rank {}", steps.join(" -> ")));
    }
    let misses = (0..).zip(answers).flat_map(|(rank, answer): (u32, _)| {
        answer.iter().flat_map(|answer| &answer.near_misses).map(move |text| format!("near miss: rank {rank} {text}"))
    });
    lines.extend(misses.take(MOST_NEAR_MISSES));
    format!("  {}", lines.join("\n  "))
}

fn describe(answer: Option<&Snapshot>, name: impl Fn(u32) -> String) -> String {
    let Some(snapshot) = answer.filter(|snapshot| !snapshot.waits.is_empty()) else {
        return "not asleep in MPI (computing, communicating, polling or stopped)".into();
    };
    let told = snapshot.waits.iter().filter(|wait| !wait.text.is_empty());
    let mut texts: Vec<_> =
        told.map(|wait| wait.text.replace(PEER, &wait.peer.map_or("any rank".into(), &name))).collect();
    texts.dedup();
    let threads = if snapshot.other_threads.is_empty() { "" } else { " (other threads may still call MPI)" };
    format!("waiting {}{threads}", texts.join("; "))
}

/// Ranks that each wait for the next, and the last for the first. Depth first, without recursion.
fn find_cycle(answers: &[Option<Snapshot>]) -> Option<Vec<u32>> {
    let awaited =
        |rank: u32| answers[rank as usize].iter().flat_map(|answer| &answer.waits).filter_map(|wait| wait.peer);
    let (mut seen, mut on_path) = (vec![false; answers.len()], vec![false; answers.len()]);
    let mut path: Vec<u32> = Vec::new();
    let mut roots = 0..answers.len() as u32;
    loop {
        let next = match path.last() {
            Some(&rank) => awaited(rank).find(|&peer| on_path[peer as usize] || !seen[peer as usize]),
            None => Some(roots.find(|&root| !seen[root as usize])?),
        };
        match next {
            Some(rank) if on_path[rank as usize] => {
                return Some(path.into_iter().skip_while(|&on| on != rank).collect());
            }
            Some(rank) => {
                (seen[rank as usize], on_path[rank as usize]) = (true, true);
                path.push(rank);
            }
            None => on_path[path.pop()? as usize] = false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(awaited: impl IntoIterator<Item = u32>) -> String {
        let answer = |peer| Snapshot::from_line(&format!("0 0 0 1\tw{peer} for @"), 1000);
        draw(&awaited.into_iter().map(answer).collect::<Vec<_>>(), &BTreeSet::new())
    }

    #[test]
    fn a_long_ring_takes_two_lines() {
        let expected = "  ranks 0-99: waiting for own rank + 1\n  cycle: rank 0 -> 1 -> 2 -> 3 -> 4 -> 5 -> 6 -> 7 -> 8 -> ... -> 99 -> 0";
        assert_eq!(drawn((1..100).chain([0])), expected);
    }

    #[test]
    fn ranks_that_only_lead_to_a_cycle_are_not_in_it() {
        let expected = "  ranks 0-1, 3: waiting for rank 2\n  rank 2: waiting for rank 3\n  cycle: rank 2 -> 3 -> 2";
        assert_eq!(drawn([2, 2, 3, 2]), expected);
    }
}
