//! A second process of a case, which maps what the first shares and sends back what it finds there.

use std::env;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weft_backend::accelerator::Direction;
use weft_backend::accelerator::instance::Instance;

use super::cases::{Memory, block, copy};
use super::{NEIGHBOUR, PART};
use crate::case::Verdict;

#[derive(Serialize, Deserialize)]
pub enum Order {
    Map(Vec<u8>),
    /// So many bytes from the start of the mapping.
    Read(usize),
    Unmap,
}

/// The bytes that were read, or why the order failed.
type Answer = Result<Vec<u8>, String>;

fn send(line: &mut UnixStream, value: &impl Serialize) -> Verdict {
    let bytes = postcard::to_stdvec(value)?;
    Ok(line.write_all(&bytes.len().to_ne_bytes()).and_then(|()| line.write_all(&bytes))?)
}

fn receive<T: DeserializeOwned>(line: &mut UnixStream) -> Verdict<T> {
    let mut length = [0; size_of::<usize>()];
    line.read_exact(&mut length).map_err(|_| "the process that maps the memory has ended")?;
    let mut bytes = vec![0; usize::from_ne_bytes(length)];
    line.read_exact(&mut bytes)?;
    Ok(postcard::from_bytes(&bytes)?)
}

pub struct Neighbour {
    line: UnixStream,
    process: Child,
}

impl Neighbour {
    pub fn start() -> Verdict<Self> {
        let (line, theirs) = UnixStream::pair()?;
        let mut command = Command::new(env::current_exe()?);
        command.args(env::args_os().skip(1)).env(PART, format!("0 {NEIGHBOUR}")).stdin(OwnedFd::from(theirs));
        Ok(Self { line, process: command.spawn()? })
    }

    pub fn ask(&mut self, order: &Order) -> Verdict<Vec<u8>> {
        send(&mut self.line, order)?;
        Ok(receive::<Answer>(&mut self.line)?.map_err(|cause| format!("in the other process: {cause}"))?)
    }
}

impl Drop for Neighbour {
    fn drop(&mut self) {
        drop(self.process.kill().and(self.process.wait()));
    }
}

pub fn serve(accelerator: &Instance) -> Verdict {
    let (mut line, mut mapped) = (UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?), 0);
    let device = Memory::new(accelerator, vec![0])?.made.device;
    loop {
        let order = receive(&mut line)?;
        let obey = || -> Verdict<Vec<u8>> {
            match order {
                Order::Map(handle) => {
                    mapped = accelerator.map(device, &handle)?.ok_or("`map` refuses what `share` gave")?
                }
                // SAFETY: every copy from it has ended.
                Order::Unmap => unsafe { accelerator.unmap(device, mapped) }?,
                Order::Read(length) => {
                    let own = Memory::new(accelerator, vec![0; length])?;
                    copy(accelerator, device, Direction::WithinDevice, &[block(own.made.base, mapped, length)])?;
                    return own.read();
                }
            }
            Ok(Vec::new())
        };
        send(&mut line, &obey().map_err(|violation| violation.seen))?;
    }
}
