//! What a rank and its launcher must spell alike: PMI-1's lines of `key=value` words, its map from ranks to machines,
//! and the variables that Weft's `mpiexec` adds.

use std::os::unix::net::UnixStream;

use rustix::net::{SendFlags, send};

pub use super::process_mapping::format_mapping;

/// The variable with the id of the process that started the rank.
pub const LAUNCHER_PID: &str = "WEFT_JOB_LAUNCHER_PID";
/// The variable with the descriptor on which the deadlock detector questions the rank.
pub const WATCH_FD: &str = "WEFT_JOB_WATCH_FD";
/// What a rank asks for, as it would for one of those variables, to get the socket on which it is told of deaths.
pub const DEATHS: &str = "deaths";
/// The variable with the name of the port on which the job that spawned this one waits.
pub const PARENT: &str = "WEFT_JOB_PARENT";
/// The variable with the standard's name, in lower case, of the error handler that the rank starts with.
pub const INITIAL_ERRHANDLER: &str = "WEFT_JOB_INITIAL_ERRHANDLER";
/// The variable with the kinds of memory that the user has asked for.
pub const MEMORY_ALLOC_KINDS: &str = "WEFT_JOB_MEMORY_ALLOC_KINDS";
/// The variable with the slots that the job leaves free for those it spawns, if the slots are on several hosts.
pub const FREE_SLOTS: &str = "WEFT_JOB_FREE_SLOTS";
/// The first argument of an `mpiexec` that a rank has started by `MPI_Comm_spawn`. Its standard input is then a socket
/// to that rank: a byte there says that the jobs have disconnected, and an end before that byte ends the spawned job.
pub const SPAWNED_FLAG: &str = "--spawned";
/// The variable that tells a rank how to ask for its sockets again. Its words are `address`, `secret`, `rank`,
/// `inodeN` for the socket at each descriptor N, and `fuse` for the descriptor and the inode of that pipe.
pub const REJOIN: &str = "WEFT_JOB_REJOIN";
/// The codes of an abort over a lost peer: `MPI_ERR_PROC_ABORTED`, in the standard ABI and in MPICH's.
pub const LOSS_CODES: [i32; 2] = [58, 76];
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

#[cfg(test)]
mod tests {
    #[test]
    fn a_field_is_found_by_its_whole_name() {
        assert_eq!(super::field("cmd=put keylen=3 key=a=b", "key"), Some("a=b"));
    }
}
