//! An agent as a process of its own, with orders on standard input and events on standard output.
//! When the supervisor goes or falls silent, it kills its ranks and ends.

use std::ffi::OsStr;
use std::io::{self, BufReader, Write};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::Agent;
use crate::mpiexec::protocol::{Event, GREETING, Impatient, Order, read_frame, write_frames};
use crate::mpiexec::{options, signals};

enum News {
    Order(Order),
    Signal(i32),
    Event(Event),
    Abandoned,
}

pub fn serve(patience: &OsStr) -> Result<u8> {
    let patience = options::seconds(&patience.to_string_lossy()).map_err(|cause| anyhow!(cause))?;
    let (news, inbox) = mpsc::channel();
    let sender = news.clone();
    signals::listen(move |signal| drop(sender.send(News::Signal(signal))))?;
    writeln!(io::stdout(), "\n{GREETING}")?;

    let (events, queue) = mpsc::channel();
    let writer = thread::Builder::new().spawn(move || write_frames(io::stdout(), &queue, patience))?;
    let sender = news.clone();
    thread::Builder::new().spawn(move || {
        let mut orders = BufReader::new(Impatient { pipe: io::stdin(), patience: Some(patience) });
        while let Ok(order) = read_frame(&mut orders) {
            // After Ctrl-Z the supervisor is stopped as well, for as long as the user likes.
            if let Order::Signal(signal) = order {
                orders.get_mut().patience = (signal != libc::SIGSTOP).then_some(patience);
            }
            let _ = sender.send(News::Order(order));
        }
        let _ = sender.send(News::Abandoned);
    })?;

    let mut agent = Agent::new(Arc::new(move |event| drop(news.send(News::Event(event)))));
    for news in &inbox {
        match news {
            News::Order(order) => agent.obey(order),
            News::Signal(libc::SIGCHLD) => agent.reap(),
            News::Signal(libc::SIGINT | libc::SIGTERM | libc::SIGHUP) | News::Abandoned => break,
            News::Signal(_) => {}
            News::Event(Event::Finished) => {
                let _ = events.send(Event::Finished);
                drop(events);
                return Ok(u8::from(!matches!(writer.join(), Ok(Ok(())))));
            }
            News::Event(event) => drop(events.send(event)),
        }
    }
    // No one reads the output now, so it is dropped.
    (0..super::OUTPUT_WINDOW).for_each(|_| agent.obey(Order::Printed));
    agent.obey(Order::Finish { patience: Duration::ZERO });
    for _ in inbox.iter().take_while(|news| !matches!(news, News::Event(Event::Finished))) {
        agent.obey(Order::Printed);
    }
    Ok(1)
}
