//! Tests with a second process: this program again, running the same test, with a socket for its standard input.

use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};

use weft_backend::Outcome;
use weft_backend::table::*;

use crate::job::*;
use crate::teams::{Call, expected};

struct Side {
    rank: Rank,
    own: usize,
    line: UnixStream,
    child: Option<Child>,
}

impl Side {
    fn new(variables: Variables) -> Self {
        let (line, child) = if std::env::var_os("SHM_TEST_CHILD").is_some() {
            (UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned().unwrap()), None)
        } else {
            let (line, far) = UnixStream::pair().unwrap();
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]).env("SHM_TEST_CHILD", "1");
            (line, Some(command.stdin(OwnedFd::from(far)).stdout(Stdio::null()).spawn().unwrap()))
        };
        line.set_read_timeout(Some(LIMIT)).unwrap();
        let own = usize::from(child.is_none());
        let mut side = Self { rank: Rank::open(peer(own), 2, variables), own, line, child };
        let address = side.rank.backend.address().unwrap();
        let address = side.exchange(&address);
        side.rank.backend.connect(peer(1 - own), &address, KEY).unwrap();
        side.exchange(b"connected");
        side
    }

    fn exchange(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.line.write_all(bytes).unwrap();
        let mut answer = vec![0; bytes.len()];
        self.line.read_exact(&mut answer).unwrap();
        answer
    }
}

impl Drop for Side {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }
}

fn last_words_come_before_the_notice(variables: Variables) {
    let mut side = Side::new(variables);
    if side.own == 1 {
        side.rank.until(|rank| !rank.seen.messages.is_empty());
        (0..200).for_each(|number| side.rank.send(peer(0), &[number]));
        std::process::exit(3);
    }
    side.rank.send(peer(1), b"go");
    side.rank.until(|rank| !rank.seen.lost.is_empty());
    let (who, cause, before) = &side.rank.seen.lost[0];
    assert_eq!((*who, *before), (peer(1), 200));
    assert!(cause.contains("has died"), "{cause}");
}

#[test]
fn a_death_wakes_a_sleeper_and_is_reported_after_the_last_message() {
    last_words_come_before_the_notice(&[]);
}

#[test]
fn a_death_is_noticed_without_a_process_descriptor() {
    last_words_come_before_the_notice(&[("WEFT_SHM_ATTACH", "socket")]);
}

#[test]
fn a_writer_that_dies_in_a_shared_ring_holds_up_no_other() {
    let variables = &[("WEFT_SHM_RINGS", "0")];
    let mut side = Side::new(variables);
    if side.own == 1 {
        side.rank.backend.reserve(peer(0), 30_000).unwrap().unwrap();
        side.exchange(b"holding");
        std::process::exit(3);
    }
    side.exchange(b"holding");
    side.rank.until(|rank| !rank.seen.lost.is_empty());
    let mut third = Rank::open(peer(2), 3, variables);
    third.backend.connect(peer(0), &side.rank.backend.address().unwrap(), KEY).unwrap();
    for number in 0..50 {
        third.send(peer(0), &pattern(number, 20_000));
        side.rank.until(|rank| rank.seen.messages.len() > number);
    }
    assert!(side.rank.seen.messages.iter().enumerate().all(|(number, it)| *it == (peer(2), pattern(number, 20_000))));
}

#[test]
fn processes_read_and_write_each_others_buffers() {
    let mut side = Side::new(&[]);
    let mut buffer = pattern(side.own, 300_001);
    let there = u64::from_ne_bytes(side.exchange(&(buffer.as_mut_ptr() as u64).to_ne_bytes()).try_into().unwrap());
    // Under Yama, only the parent may.
    if side.own == 0 {
        let mut read = vec![0; buffer.len()];
        // SAFETY: all three buffers live until the next exchange, and the kernel checks the null address.
        unsafe {
            assert_eq!(side.rank.backend.get(&transfer(peer(1), &mut read, 0)).unwrap(), Outcome::Refused);
            assert_eq!(side.rank.backend.get(&transfer(peer(1), &mut read, there)).unwrap(), Outcome::Done);
            assert_eq!(side.rank.backend.put(&transfer(peer(1), &mut buffer, there)).unwrap(), Outcome::Done);
        }
        assert!(read == pattern(1, 300_001));
    }
    side.exchange(b"copied");
    assert!(std::hint::black_box(buffer) == pattern(0, 300_001));
    side.exchange(b"passed");
}

/// Makes one-copy calls fail for this thread, as a container's filter does.
fn deny_one_copy() {
    let rule = |code: u32, k: u32, jt| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let mut rules = [
        rule(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        rule(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_process_vm_readv as u32, 2),
        rule(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_process_vm_writev as u32, 1),
        rule(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        rule(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
    ];
    let program = libc::sock_fprog { len: rules.len() as u16, filter: rules.as_mut_ptr() };
    // SAFETY: the program outlives the calls.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program), 0);
    }
}

#[test]
fn collectives_of_processes_are_right_before_and_after_the_kernel_denies_one_member_its_copies() {
    let mut side = Side::new(&[]);
    let mut setup = Vec::new();
    let team = side.rank.backend.team_create(&[peer(0), peer(1)], &mut setup).unwrap().unwrap();
    let mut setups = [side.exchange(&setup), setup];
    setups.swap(side.own, 1);
    assert_eq!(side.rank.backend.team_join(team, &setups.concat()).unwrap(), Outcome::Done);
    for denied in [false, true] {
        if denied && side.own == 1 {
            deny_one_copy();
        }
        for operation in COLLECTIVE_BARRIER..=COLLECTIVE_ALLTOALL {
            let mut call = Call::new(operation, 1, 600_000, false, side.own, 2);
            let mut done = call.start(&mut side.rank, team);
            side.rank.until(|rank| {
                done = done || rank.backend.team_test(team).unwrap() == Outcome::Done;
                done
            });
            assert!(expected(&call, side.own, 2).is_none_or(|bytes| bytes == call.receive), "operation {operation}");
        }
    }
    side.exchange(b"passed");
}
