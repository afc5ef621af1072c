//! `--map-by`, in Open MPI's words, which existing job scripts use.

use super::options::count;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Mapping {
    /// Ranks go to the hosts in turn, one at a time.
    pub by_host: bool,
    /// A host's ranks lie evenly over its cores, and so over its sockets and memories.
    pub spread: bool,
    pub ppn: Option<u32>,
    pub cpus_per_rank: Option<u32>,
}

pub fn parse(text: &str) -> Result<Mapping, String> {
    let lower = text.to_ascii_lowercase();
    let words: Vec<&str> = lower.split([':', ',']).map(str::trim).collect();
    let plain = Mapping::default();
    let (mut mapping, modifiers) = match &words[..] {
        ["" | "slot" | "core" | "hwthread", rest @ ..] => (plain, rest),
        ["node", rest @ ..] => (Mapping { by_host: true, ..plain }, rest),
        ["socket" | "package" | "numa" | "l3cache", rest @ ..] => (Mapping { spread: true, ..plain }, rest),
        ["ppr", ranks, "node", rest @ ..] => (Mapping { ppn: Some(count(ranks)?), ..plain }, rest),
        _ => return Err("expected core, socket, numa, node or ppr:N:node".into()),
    };
    for modifier in modifiers {
        match modifier.strip_prefix("pe=") {
            Some(cores) => mapping.cpus_per_rank = Some(count(cores)?),
            None if *modifier == "oversubscribe" => {}
            None => return Err(format!("`{modifier}` is neither PE=N nor OVERSUBSCRIBE")),
        }
    }
    Ok(mapping)
}
