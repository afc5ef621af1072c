//! The client of PMI-1, which Weft's `mpiexec`, Hydra and `srun --mpi=pmi2` serve on an inherited socket.
//!
//! Weft's `mpiexec` puts the job's description into its first reply and takes requests in batches, so a rank starts in
//! two round trips. Other servers get one request at a time.

use std::io::{BufRead, BufReader, IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::{Mutex, OnceLock};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

use super::process_mapping::parse_mapping;
use super::sockets::{self, Socket};
use super::wire::{LAUNCHER_PID, LINE_LIMIT, field, send_line};
use super::{DeathNotices, Launcher, deaths, number};
use crate::sync::lock;
use crate::{Error, Result, error};

/// Bytes in one value. In hexadecimal and with its mark, that is within the 1,024 characters of a whole line.
const PORTABLE_PIECE: usize = 400;
/// Bytes in one value under Weft's `mpiexec`.
const LARGE_PIECE: usize = 32 << 10;
/// The marks that open a piece of a value.
const MORE: &str = "m";
const LAST: &str = "z";

/// The process and the socket that owe another launcher their `finalize`. Those servers take no second `init`, so the
/// process stays in its job until it exits.
static FINALIZE_AT_EXIT: OnceLock<(u32, Socket)> = OnceLock::new();

extern "C" fn finalize_at_exit() {
    // A forked child inherits this handler, and is no rank.
    if let Some((_, socket)) = FINALIZE_AT_EXIT.get().filter(|(pid, _)| *pid == std::process::id())
        && send_line(socket, "cmd=finalize").is_ok()
    {
        let _ = BufReader::new(&**socket).read_line(&mut String::new());
    }
}

pub(super) struct Client {
    socket: Socket,
    /// Requests that leave with the next one whose reply is needed. The lock also spans each exchange.
    batch: Mutex<Vec<String>>,
    rank: u32,
    size: u32,
    program: u32,
    universe_size: u32,
    job: String,
    /// How often this process has joined the job before. The server keeps the values of those times.
    life: u32,
    /// The map of ranks to machines, if the server is Weft's and sent it unasked.
    mapping: Option<String>,
    watcher: Option<Socket>,
}

impl Client {
    pub(super) fn connect(descriptor: RawFd) -> Result<Self> {
        let place = number::<u32>("PMI_RANK")?.zip(number::<u32>("PMI_SIZE")?);
        let Some((rank, size)) = place.filter(|&(rank, size)| rank < size && size <= i32::MAX as u32) else {
            return Err(error!(Other, "the launcher set PMI_FD, but no PMI_RANK below a PMI_SIZE"));
        };
        let socket = sockets::pmi(descriptor)?;
        if deaths::foreign_launcher_spares_survivors() {
            deaths::catch_hydras_signal();
        }
        let mut client = Self {
            socket,
            batch: Mutex::default(),
            rank,
            size,
            program: 0,
            universe_size: size,
            job: String::new(),
            life: super::next_life(),
            mapping: None,
            watcher: None,
        };
        // Weft's `mpiexec` ends the job if a rank does not say so, since that runs on another MPI library.
        let mark = if std::env::var_os(LAUNCHER_PID).is_some() { " weft=1" } else { "" };
        let hello = match FINALIZE_AT_EXIT.get() {
            Some(_) => String::new(),
            None => client.call(format!("cmd=init pmi_version=1 pmi_subversion=1{mark}"))?,
        };
        client.mapping = field(&hello, "weft_mapping").map(str::to_owned);
        let is_wefts = client.mapping.is_some();
        client.watcher = is_wefts.then(sockets::watch).flatten();
        if is_wefts && client.life == 0 {
            super::fuse::arm_for_this_process();
        }
        super::crash::watch(rank, is_wefts.then(|| client.socket.as_raw_fd()));
        let ask = |request: &str, key: &str| match client.mapping {
            Some(_) => required(&hello, key),
            None => required(&client.call(request.into())?, key),
        };
        let (job, program) = (ask("cmd=get_my_kvsname", "kvsname")?, ask("cmd=get_appnum", "appnum")?);
        // A launcher that knows of no limit answers -1.
        let universe_size = ask("cmd=get_universe_size", "size")?.parse().unwrap_or(0);
        client.universe_size = size.max(universe_size);
        client.job = job;
        client.program = program.parse().unwrap_or(0); // Slurm answers -1 for a job of one program.
        Ok(client)
    }

    /// Sends the batch and `request`, and returns the last reply.
    fn call(&self, request: String) -> Result<String> {
        let mut batch = lock(&self.batch);
        let mut requests = std::mem::take(&mut *batch);
        requests.push(request);
        send_line(&self.socket, &requests.join("\n")).map_err(lost)?;
        let mut replies = BufReader::new(&*self.socket);
        let mut reply = String::new();
        for request in &requests {
            reply.clear();
            replies.by_ref().take(LINE_LIMIT as u64).read_line(&mut reply).map_err(lost)?;
            if !reply.ends_with('\n') {
                return Err(lost(if reply.is_empty() { "it has ended" } else { "its reply has no end" }));
            }
            if let Some(gone) = field(&reply, "weft_exited") {
                return Err(error!(Other, "rank {gone} has exited, and this rank needs it to start or end MPI"));
            }
            if field(&reply, "cmd").is_none() || field(&reply, "rc").is_some_and(|code| code != "0") {
                return Err(error!(Other, "the launcher answered `{request:.80}` with `{:.200}`", reply.trim_end()));
            }
        }
        Ok(reply)
    }

    /// The server's key for one piece of a rank's value.
    fn key(&self, key: &str, rank: u32, piece: usize) -> String {
        format!("{key}{}-{rank}-{piece}", self.life)
    }

    fn value(&self, key: &str) -> Result<String> {
        required(&self.call(format!("cmd=get kvsname={} key={key}", self.job))?, "value")
    }
}

fn required(reply: &str, key: &str) -> Result<String> {
    let value = field(reply, key).map(str::to_owned);
    value.ok_or_else(|| error!(Other, "the launcher's reply `{:.200}` has no {key}", reply.trim_end()))
}

fn lost(cause: impl std::fmt::Display) -> Error {
    error!(Other, "lost the launcher: {cause}")
}

impl Launcher for Client {
    fn rank(&self) -> u32 {
        self.rank
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn job_name(&self) -> String {
        format!("{}/{}", self.job, self.life)
    }

    fn program(&self) -> u32 {
        self.program
    }

    fn universe_size(&self) -> u32 {
        self.universe_size
    }

    fn node_map(&self) -> Result<super::NodeMap> {
        let mapping = self.mapping.clone().or_else(|| self.value("PMI_process_mapping").ok());
        if let Some(nodes) = mapping.and_then(|mapping| parse_mapping(&mapping, self.size)) {
            return Ok(nodes);
        }
        // Hydra gives no map if it would be longer than one value.
        self.put("host", rustix::system::uname().nodename().to_bytes())?;
        self.fence()?;
        super::number_machines((0..self.size).map(|rank| self.get(rank, "host")))
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let size = if self.mapping.is_some() { LARGE_PIECE } else { PORTABLE_PIECE };
        let last = value.len().saturating_sub(1) / size;
        for index in 0..=last {
            let piece = hex::encode(&value[index * size..value.len().min((index + 1) * size)]);
            let mark = if index == last { LAST } else { MORE };
            let key = self.key(key, self.rank, index);
            let request = format!("cmd=put kvsname={} key={key} value={mark}{piece}", self.job);
            if self.mapping.is_some() && index == last {
                lock(&self.batch).push(request);
            } else {
                self.call(request)?;
            }
        }
        Ok(())
    }

    fn fence(&self) -> Result<()> {
        self.call("cmd=barrier_in".into()).map(drop)
    }

    fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        let damaged = || error!(Other, "the launcher returned a damaged `{key}` of rank {rank}");
        let mut value = Vec::new();
        for index in 0..u16::MAX {
            let text = self.value(&self.key(key, rank, index.into()))?;
            let (mark @ (MORE | LAST), piece) = text.split_at_checked(1).ok_or_else(damaged)? else { break };
            value.extend(hex::decode(piece).map_err(|_| damaged())?);
            if mark == LAST {
                return Ok(value);
            }
        }
        Err(damaged())
    }

    fn lifeline(&self) -> Option<RawFd> {
        Some(self.socket.as_raw_fd())
    }

    fn watcher(&self) -> Option<&dyn super::Watcher> {
        Some(self.watcher.as_deref()?)
    }

    fn death_notices(&self) -> Option<Box<dyn DeathNotices + '_>> {
        if self.salvages_records() {
            return Some(Box::new(BufReader::new(sockets::deaths()?)));
        }
        // Slurm sends no signal, and does not set this variable.
        let signalled = std::env::var_os("MPI_LOCALNRANKS").and_then(|_| deaths::catch_hydras_signal())?;
        Some(Box::new(deaths::Hydra(signalled, || self.value("PMI_dead_processes").ok())))
    }

    fn salvages_records(&self) -> bool {
        self.mapping.is_some()
    }

    fn entrust_record(&self, file: BorrowedFd<'_>) -> Result<()> {
        let (mut space, files) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [file]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&files));
        let line = [IoSlice::new(b"cmd=weft_record\n")];
        rustix::io::retry_on_intr(|| sendmsg(&*self.socket, &line, &mut control, SendFlags::NOSIGNAL))
            .map(drop)
            .map_err(lost)
    }

    fn finalize(&self) -> Result<()> {
        if self.mapping.is_some() {
            return self.call("cmd=finalize".into()).map(drop);
        }
        let socket = sockets::pmi(self.socket.as_raw_fd())?;
        if FINALIZE_AT_EXIT.set((std::process::id(), socket)).is_ok() {
            // SAFETY: the library is linked so that it is never unloaded.
            unsafe { libc::atexit(finalize_at_exit) };
        }
        Ok(())
    }

    fn abort(&self, status: i32) -> ! {
        super::show_failing_call(status);
        // Weft's mpiexec leaves a moment for the output to arrive; others kill at once, so there it goes first.
        let tell = || send_line(&self.socket, &format!("cmd=abort exitcode={status}"));
        let told = self.mapping.is_some() && tell().is_ok();
        super::exit_now(status, || {
            if told || tell().is_ok() {
                // Wait to be killed with the rest, so that no peer reports this rank's death as a second failure.
                let patience = Timespec { tv_sec: 2, tv_nsec: 0 };
                let _ = poll(&mut [PollFd::new(&*self.socket, PollFlags::RDHUP)], Some(&patience));
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    /// As Hydra does when the map would be too long.
    #[test]
    fn without_a_map_the_ranks_compare_the_names_of_their_hosts() {
        let (socket, server) = std::os::unix::net::UnixStream::pair().unwrap();
        let other = |name: &[u8]| format!("{LAST}{}", hex::encode(name));
        let own_host = other(rustix::system::uname().nodename().to_bytes());
        let mut values =
            HashMap::from([("host0-1-0".to_owned(), other(b"elsewhere")), ("host0-2-0".to_owned(), own_host)]);
        std::thread::spawn(move || {
            for line in BufReader::new(&server).lines().map_while(Result::ok) {
                let key = field(&line, "key").unwrap_or_default();
                values.extend(field(&line, "value").map(|value| (key.to_owned(), value.to_owned())));
                let found = values.get(key).map_or("rc=-1".into(), |value| format!("rc=0 value={value}"));
                send_line(&server, &format!("cmd=reply {}", if key.is_empty() { "rc=0" } else { &found })).unwrap();
            }
        });
        let (socket, batch, job) = (Socket::new(socket), Mutex::default(), "job".into());
        let client = Client {
            socket,
            batch,
            rank: 0,
            size: 3,
            program: 0,
            universe_size: 3,
            job,
            life: 0,
            mapping: None,
            watcher: None,
        };
        assert_eq!(client.nodes().unwrap(), [0, 1, 0]);
    }
}
