//! The one model of output: what begins each line, and which files it goes to. Open MPI's directives and MPICH's
//! patterns both come to this.

use std::time::{Duration, SystemTime};

use crate::mpiexec::protocol::Stream;

/// The letters that may follow `%` in a pattern.
const FIELDS: &str = "rRhpgtT%";

#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub label: bool,
    pub timestamp: bool,
    /// What follows those two.
    pub prefix: String,
    /// For standard output and error, the pattern of the files that get them.
    pub files: [Option<String>; 2],
    /// What goes to a file goes nowhere else.
    pub only_files: bool,
    /// Standard error counts as standard output.
    pub merge: bool,
}

/// What a pattern can say of a rank.
pub struct Author {
    pub rank: u32,
    /// The digits of the job's highest rank.
    pub digits: usize,
    pub host: String,
    pub host_number: u32,
}

impl Layout {
    /// Reads Open MPI's `tag,timestamp,dir=FOLDER:nocopy`.
    pub fn read_directives(&mut self, text: &str) -> Result<(), String> {
        for directive in text.split(',') {
            let mut directive = directive.trim();
            while let Some((rest, qualifier)) = directive.rsplit_once(':')
                && ["nocopy", "copy", "nojobid"].iter().any(|known| qualifier.eq_ignore_ascii_case(known))
            {
                self.only_files |= qualifier.eq_ignore_ascii_case("nocopy");
                directive = rest;
            }
            let (key, value) = directive.split_once('=').unwrap_or((directive, ""));
            let path = value.replace('%', "%%");
            match (key.to_ascii_lowercase().as_str(), value.is_empty()) {
                ("tag" | "rank", true) => self.label = true,
                ("tag-detailed" | "tag-fullname", true) => self.prefix = "[%h:%r] ".into(),
                ("timestamp", true) => self.timestamp = true,
                ("merge" | "merge-stderr-to-stdout", true) => self.merge = true,
                ("nocopy", true) => self.only_files = true,
                ("dir" | "directory", false) => {
                    self.files = ["stdout", "stderr"].map(|name| Some(format!("{path}/1/rank.%R/{name}")))
                }
                ("file" | "filename", false) => {
                    self.files = ["out", "err"].map(|name| Some(format!("{path}.%R.{name}")))
                }
                _ => return Err(format!("Weft cannot honour `{directive}`")),
            }
        }
        Ok(())
    }

    /// Takes MPICH's patterns.
    pub fn set_patterns(&mut self, prefix: &Option<String>, files: [&Option<String>; 2]) -> Result<(), String> {
        for pattern in [prefix].into_iter().chain(files).flatten() {
            if let Some(field) =
                pattern.replace("%%", "").split('%').skip(1).find(|rest| !rest.starts_with(|it| FIELDS.contains(it)))
            {
                return Err(format!("the pattern `{pattern}` has %{field:.1}: expected %r, %h, %p, %g, %t or %%"));
            }
        }
        self.prefix = prefix.clone().unwrap_or(std::mem::take(&mut self.prefix));
        for (file, pattern) in self.files.iter_mut().zip(files).filter(|(_, pattern)| pattern.is_some()) {
            (*file, self.only_files) = (pattern.clone(), true);
        }
        Ok(())
    }

    /// The pattern of what begins each line.
    pub fn line_pattern(&self) -> String {
        [if self.timestamp { "[%T] " } else { "" }, if self.label { "[%r] " } else { "" }, &self.prefix].concat()
    }

    /// The stream that a rank's `stream` is treated as.
    pub fn route(&self, stream: Stream) -> Stream {
        if self.merge { Stream::Out } else { stream }
    }
}

impl Author {
    /// `elapsed` is the time since the job began.
    pub fn expand(&self, pattern: &str, elapsed: Duration) -> String {
        let (mut text, mut letters) = (String::new(), pattern.chars());
        while let Some(letter) = letters.next() {
            match (letter == '%').then(|| letters.next()).flatten() {
                Some('r') => text += &self.rank.to_string(),
                Some('R') => text += &format!("{:01$}", self.rank, self.digits),
                Some('h') => text += &self.host,
                Some('p') => text += &self.host_number.to_string(),
                // Hydra's number of the process group; a spawned job has an `mpiexec` of its own.
                Some('g') => text.push('0'),
                Some('t') => text += &format!("{:.6}", elapsed.as_secs_f64()),
                Some('T') => text += &local_time(),
                _ => text.push(letter),
            }
        }
        text
    }
}

/// As in `2026-01-31 23:59:59.999`.
fn local_time() -> String {
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let mut text = [0u8; 32];
    // SAFETY: `tm` is plain data, and `strftime` writes at most the length that it is given.
    let length = unsafe {
        let mut parts: libc::tm = std::mem::zeroed();
        libc::localtime_r(&(now.as_secs() as libc::time_t), &mut parts);
        libc::strftime(text.as_mut_ptr().cast(), text.len(), c"%F %T".as_ptr(), &parts)
    };
    format!("{}.{:03}", String::from_utf8_lossy(&text[..length]), now.subsec_millis())
}
