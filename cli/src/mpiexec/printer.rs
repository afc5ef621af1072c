//! Writes the job's output, on a thread of its own so that a slow reader holds up nothing but the output.
//! Two ranks never share a line.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc::{self, Sender};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::news::News;
use super::protocol::Stream;

pub enum Text {
    /// A rank's output, to be acknowledged to `host`.
    Output { host: u32, rank: u32, stream: Stream, bytes: Vec<u8> },
    /// A message of `mpiexec` itself.
    Note(String),
    /// Answered by `News::AllPrinted`.
    End,
}

pub fn start(label: bool, news: Sender<News>) -> io::Result<Sender<Text>> {
    let (sender, texts) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let (stdout, stderr) = (io::stdout(), io::stderr());
        let identity = |file: BorrowedFd| rustix::fs::fstat(file).map(|status| (status.st_dev, status.st_ino));
        let merged = identity(stdout.as_fd()) == identity(stderr.as_fd());
        let mut pages = [Page::default(), Page::default()];
        let mut print = |author: Option<u32>, stream: Stream, bytes: &[u8]| {
            let page = &mut pages[usize::from(stream == Stream::Err && !merged)];
            let file = if stream == Stream::Out { stdout.as_fd() } else { stderr.as_fd() };
            write_all(file, &page.lay_out(author, label, bytes))
        };
        for text in texts {
            let _ = match text {
                Text::Output { host, rank, stream, bytes } => {
                    if let Err(cause) = print(Some(rank), stream, &bytes) {
                        let _ = news.send(News::Unprintable(stream, cause));
                    }
                    news.send(News::Printed(host))
                }
                Text::Note(note) => {
                    let _ = print(None, Stream::Err, format!("mpiexec: {note}\n").as_bytes());
                    Ok(())
                }
                Text::End => news.send(News::AllPrinted),
            };
        }
    })?;
    Ok(sender)
}

/// One file that ranks write to.
#[derive(Default)]
struct Page {
    /// The rank whose last line has no end yet.
    open_line: Option<u32>,
}

impl Page {
    fn lay_out(&mut self, author: Option<u32>, label: bool, bytes: &[u8]) -> Vec<u8> {
        let mut text = Vec::with_capacity(bytes.len() + 1);
        if self.open_line.take_if(|rank| Some(*rank) != author).is_some() {
            text.push(b'\n');
        }
        match author.filter(|_| label) {
            Some(rank) => {
                for line in bytes.split_inclusive(|&byte| byte == b'\n') {
                    if self.open_line.take().is_none() {
                        text.extend(format!("[{rank}] ").bytes());
                    }
                    text.extend(line);
                }
            }
            None => text.extend(bytes),
        }
        self.open_line = author.filter(|_| !bytes.ends_with(b"\n"));
        text
    }
}

/// Also waits on a file that another program made nonblocking.
fn write_all(file: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(file, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::AGAIN | Errno::INTR) => drop(poll(&mut [PollFd::new(&file, PollFlags::OUT)], None)),
            Err(cause) => return Err(cause.into()),
        }
    }
    Ok(())
}

/// Says a last thing if that needs no waiting, for when the output is stuck.
pub fn try_note(note: &str) {
    let stderr = io::stderr();
    if poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], Some(&Default::default())) == Ok(1) {
        let _ = rustix::io::write(&stderr, format!("mpiexec: {note:.1000}\n").as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_open_line_goes_on_for_its_rank_and_is_ended_for_another() {
        let mut page = Page::default();
        let pieces = [(0, "a"), (0, "b\nc"), (1, "d\n\n")];
        let text = pieces.map(|(rank, text)| page.lay_out(Some(rank), true, text.as_bytes())).concat();
        assert_eq!(String::from_utf8(text).unwrap(), "[0] ab\n[0] c\n[1] d\n[1] \n");
    }
}
