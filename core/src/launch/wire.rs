//! What a rank and its launcher must spell alike: PMI-1's lines of `key=value` words, its map from ranks to machines,
//! and the variables that Weft's `mpiexec` adds.

use std::os::unix::net::UnixStream;

use rustix::net::{SendFlags, send};

/// The variable with the id of the process that started the rank.
pub const LAUNCHER_PID: &str = "WEFT_JOB_LAUNCHER_PID";
/// The variable with the descriptor on which the deadlock detector questions the rank.
pub const WATCH_FD: &str = "WEFT_JOB_WATCH_FD";
/// The variable with the name of the port on which the job that spawned this one waits.
pub const PARENT: &str = "WEFT_JOB_PARENT";
/// The longest line that either end accepts.
pub const LINE_LIMIT: usize = 1 << 20;

/// Sends all of `line` and its end. A closed socket is an error, and raises no signal.
pub(crate) fn send_line(socket: &UnixStream, line: &str) -> rustix::io::Result<()> {
    let line = format!("{line}\n");
    let mut rest = line.as_bytes();
    while !rest.is_empty() {
        rest = &rest[rustix::io::retry_on_intr(|| send(socket, rest, SendFlags::NOSIGNAL))?..];
    }
    Ok(())
}

/// The value of `key` in a line such as `cmd=get_result rc=0 value=abc`.
pub fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_ascii_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
}

/// Writes `PMI_process_mapping`: blocks of (first machine, machines, ranks on each).
pub fn format_mapping(nodes: &[u32]) -> String {
    let mut blocks: Vec<(u32, u32, usize)> = Vec::new();
    for run in nodes.chunk_by(|a, b| a == b) {
        match blocks.last_mut() {
            Some((first, machines, each)) if *first + *machines == run[0] && *each == run.len() => *machines += 1,
            _ => blocks.push((run[0], 1, run.len())),
        }
    }
    let blocks: Vec<_> = blocks.iter().map(|(first, machines, each)| format!("({first},{machines},{each})")).collect();
    format!("(vector,{})", blocks.join(","))
}

/// Reads `PMI_process_mapping`, whose blocks repeat until all `size` ranks have a machine.
pub(super) fn parse_mapping(text: &str, size: u32) -> Option<Vec<u32>> {
    let blocks = text.strip_prefix("(vector,(")?.strip_suffix("))")?.split("),(").map(|block| {
        let numbers: Vec<u32> = block.split(',').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        let &[first, machines @ 1..=u32::MAX, each @ 1..=u32::MAX] = numbers.as_slice() else { return None };
        Some((first..first.checked_add(machines)?, each as usize))
    });
    let blocks: Vec<_> = blocks.collect::<Option<_>>()?;
    let nodes = blocks
        .into_iter()
        .cycle()
        .flat_map(|(nodes, each)| nodes.flat_map(move |node| std::iter::repeat_n(node, each)));
    Some(nodes.take(size as usize).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_short_mapping_repeats() {
        assert_eq!(parse_mapping("(vector,(0,2,2))", 6).unwrap(), [0, 0, 1, 1, 0, 0]);
    }

    #[test]
    fn a_field_is_found_by_its_whole_name() {
        assert_eq!(field("cmd=put keylen=3 key=a=b", "key"), Some("a=b"));
    }

    proptest! {
        #[test]
        fn a_mapping_reads_back_as_written(nodes in prop::collection::vec(0..4u32, 1..40)) {
            prop_assert_eq!(parse_mapping(&format_mapping(&nodes), nodes.len() as u32), Some(nodes));
        }

        #[test]
        fn fuzz_mapping(text in r"\(vector(,\(([0-9]{0,10},?){0,4}\)){0,3}\)", size in 0..50u32) {
            prop_assert!(parse_mapping(&text, size).is_none_or(|nodes| nodes.len() == size as usize));
        }
    }
}
