//! Open MPI's rank files, whose lines read `rank 0=HOST slot=CORES`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::cpus::Cpus;
use crate::mpiexec::hosts::{self, Entry};

/// One entry for each rank, in order. A host may be `+nN`, the Nth of `allocation`.
pub fn parse(text: &str, allocation: &[Entry]) -> Result<Vec<Entry>> {
    let mut ranks = BTreeMap::new();
    for (number, line) in hosts::lines(text) {
        let (rank, entry) = read_line(line, allocation).with_context(|| format!("line {number}"))?;
        ensure!(ranks.insert(rank, entry).is_none(), "line {number}: rank {rank} has an earlier line");
    }
    match (0..ranks.len().max(1)).find(|rank| !ranks.contains_key(rank)) {
        Some(rank) => bail!("rank {rank} has no line"),
        None => Ok(ranks.into_values().collect()),
    }
}

fn read_line(line: &str, allocation: &[Entry]) -> Result<(usize, Entry)> {
    let spaced = line.replace('=', " ");
    let words: Vec<&str> = spaced.split_whitespace().collect();
    let is = |word: &str, keyword: &str| word.eq_ignore_ascii_case(keyword);
    let (rank, host, cores) = match words[..] {
        [first, rank, host] if is(first, "rank") => (rank, host, None),
        [first, rank, host, slot, ref cores @ ..] if is(first, "rank") && (is(slot, "slot") || is(slot, "slots")) => {
            (rank, host, Some(cores.concat()))
        }
        _ => bail!("expected `rank N=HOST slot=CORES`"),
    };
    let name = match host.strip_prefix("+n").and_then(|place| place.parse::<usize>().ok()) {
        Some(place) => allocation
            .get(place)
            .with_context(|| format!("there is no host {host}: the job has {}", allocation.len()))?
            .name
            .clone(),
        None => hosts::entry(host)?.name,
    };
    let cpus = cores.map(|cores| Cpus::parse_cores(&cores)).transpose().map_err(|cause| anyhow!(cause))?;
    Ok((rank.parse().with_context(|| format!("`{rank:.80}` is no rank"))?, Entry { cpus, ..Entry::new(name, 1) }))
}
