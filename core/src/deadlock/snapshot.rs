//! What a sleeping rank says of itself, and the one line in which it says it.

/// Stands for the awaited rank in a wait's text.
pub const PEER: &str = "@";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// Changes whenever the rank does anything, or is woken by a backend.
    pub activity: u64,
    /// Messages and transfers that it started, with one more if any has yet to leave, and those that ended here.
    pub started: u64,
    pub ended: u64,
    /// Only a rank of this job can end its waits.
    pub stuck: bool,
    /// Its threads that wait in MPI or belong to the library, and the process's others that might still call MPI.
    pub own_threads: Vec<u32>,
    pub other_threads: Vec<u32>,
    pub waits: Vec<Wait>,
    /// Messages that it holds and that a receive of its own nearly matches.
    pub near_misses: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait {
    /// Such as `for a message from @, tag 3`, or empty for one of the library's own messages.
    pub text: String,
    /// The rank of the job that it waits for, if it is a single one.
    pub peer: Option<u32>,
}

impl Snapshot {
    /// Items between tabs, each behind a letter for its kind.
    pub fn to_line(&self) -> String {
        let Self { activity, started, ended, stuck, .. } = self;
        let mut items = vec![format!("{activity} {started} {ended} {}", u8::from(*stuck))];
        items.extend(self.own_threads.iter().map(|thread| format!("t{thread}")));
        items.extend(self.other_threads.iter().map(|thread| format!("o{thread}")));
        let peer = |wait: &Wait| wait.peer.map(|peer| peer.to_string()).unwrap_or_default();
        items.extend(self.waits.iter().map(|wait| format!("w{} {}", peer(wait), wait.text)));
        items.extend(self.near_misses.iter().map(|text| format!("n{text}")));
        items.join("\t")
    }

    /// Reads the line of a rank in a job of `size`.
    pub fn from_line(line: &str, size: usize) -> Option<Self> {
        let mut items = line.split('\t');
        let numbers: Vec<u64> = items.next()?.split(' ').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        let &[activity, started, ended, stuck] = &numbers[..] else { return None };
        let mut snapshot = Self { activity, started, ended, stuck: stuck == 1, ..Self::default() };
        for item in items {
            match item.split_at_checked(1).filter(|_| !item.contains(char::is_control))? {
                ("t", thread) => snapshot.own_threads.push(thread.parse().ok()?),
                ("o", thread) => snapshot.other_threads.push(thread.parse().ok()?),
                ("w", wait) => {
                    let (peer, text) = wait.split_once(' ')?;
                    let peer = peer.parse().ok().filter(|&peer: &u32| (peer as usize) < size);
                    snapshot.waits.push(Wait { text: text.into(), peer });
                }
                ("n", text) => snapshot.near_misses.push(text.into()),
                _ => return None,
            }
        }
        Some(snapshot)
    }
}
