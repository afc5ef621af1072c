//! Relays standard input to a rank 0 that cannot read it itself: one on another host, or one whose process group does
//! not own the terminal. One piece is under way at a time, so a rank that does not read costs no memory.

use std::io;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use rustix::io::Errno;

use super::news::News;

/// Sends `News::Input`, and each further one after a word on the returned channel.
pub fn relay(news: Sender<News>) -> io::Result<Sender<()>> {
    let (sender, taken) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let terminal = io::IsTerminal::is_terminal(&io::stdin());
        let mut buffer = vec![0; 1 << 18];
        loop {
            let length = match rustix::io::read(io::stdin(), &mut buffer) {
                Ok(length) => length,
                // A terminal answers EIO while the job is in the background.
                Err(cause) if [Errno::AGAIN, Errno::INTR].contains(&cause) || cause == Errno::IO && terminal => {
                    std::thread::sleep(Duration::from_millis(if cause == Errno::IO { 200 } else { 1 }));
                    continue;
                }
                // nohup leaves an input that cannot be read.
                Err(Errno::BADF) => 0,
                Err(cause) => return drop(news.send(News::Unreadable(cause.into()))),
            };
            if news.send(News::Input(buffer[..length].to_vec())).is_err() || length == 0 || taken.recv().is_err() {
                return;
            }
        }
    })?;
    Ok(sender)
}
