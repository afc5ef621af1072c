//! A proxy as a process of its own, which hears on standard input and speaks on standard output.
//! When the supervisor goes or falls silent, it kills its ranks and ends.

use std::ffi::OsStr;
use std::io::{self, BufReader, Write};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::Proxy;
use crate::mpiexec::protocol::{FromProxy, GREETING, Impatient, ToProxy, read_frame, write_frames};
use crate::mpiexec::{options, signals};

enum Event {
    Heard(ToProxy),
    Signal(i32),
    ToSay(FromProxy),
    HungUp,
}

pub fn serve(patience: &OsStr) -> Result<u8> {
    let patience = options::seconds(&patience.to_string_lossy()).map_err(|cause| anyhow!(cause))?;
    let (events, inbox) = mpsc::channel();
    let sender = events.clone();
    signals::listen(move |signal| drop(sender.send(Event::Signal(signal))))?;
    writeln!(io::stdout(), "\n{GREETING}")?;

    let (outbox, queue) = mpsc::channel();
    thread::Builder::new().spawn(move || write_frames(io::stdout(), &queue, patience))?;
    let sender = events.clone();
    thread::Builder::new().spawn(move || {
        let mut input = BufReader::new(Impatient { pipe: io::stdin(), patience: Some(patience) });
        while let Ok(message) = read_frame(&mut input) {
            // After Ctrl-Z, or in a debugger, the supervisor is stopped for as long as the user likes.
            match message {
                ToProxy::Signal(libc::SIGTSTP) | ToProxy::AwaitWithoutLimit => input.get_mut().patience = None,
                _ => input.get_mut().patience = Some(patience),
            }
            let _ = sender.send(Event::Heard(message));
        }
        let _ = sender.send(Event::HungUp);
    })?;

    let mut proxy = Proxy::new(Arc::new(move |message| drop(events.send(Event::ToSay(message)))));
    let (mut has_finished, mut is_stopped) = (false, false);
    for event in &inbox {
        match event {
            Event::Heard(message) => proxy.handle(message),
            Event::Signal(libc::SIGCHLD) => proxy.reap(),
            // The supervisor then ends the job in good order, with its profile. A second signal does not wait for that.
            Event::Signal(libc::SIGINT | libc::SIGTERM | libc::SIGHUP) if !std::mem::replace(&mut is_stopped, true) => {
                let cause = "its proxy was told to stop by a signal".into();
                drop(outbox.send(FromProxy::Failed { cause, status: 1 }));
            }
            Event::Signal(libc::SIGINT | libc::SIGTERM | libc::SIGHUP) | Event::HungUp => break,
            Event::Signal(_) => {}
            Event::ToSay(message) => {
                has_finished |= matches!(message, FromProxy::Finished { .. });
                drop(outbox.send(message));
            }
        }
    }
    if has_finished {
        return Ok(0);
    }
    // No one reads the output now, so it is dropped.
    (0..super::OUTPUT_WINDOW).for_each(|_| proxy.handle(ToProxy::Printed));
    proxy.handle(ToProxy::EndSpawned);
    proxy.handle(ToProxy::Finish { patience: Duration::ZERO });
    for _ in inbox.iter().take_while(|event| !matches!(event, Event::ToSay(FromProxy::Finished { .. }))) {
        proxy.handle(ToProxy::Printed);
    }
    Ok(1)
}
