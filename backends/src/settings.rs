//! Every `WEFT_` setting, declared once. `weft info` and the manual's table come from here.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::fmt;
use std::io::Write;

use crate::contract::c_text;
use crate::{Level, Peer};

macro_rules! settings {
    ($($name:ident: $kind:expr, $default:literal, $help:literal;)*) => {
        $(#[doc = $help]
        pub const $name: Setting =
            Setting { name: concat!("WEFT_", stringify!($name)), kind: $kind, default: $default, help: $help };)*
        pub const ALL: &[Setting] = &[$($name),*];
    };
}

settings! {
    NETMOD: Kind::Text, "auto",
        "The network backend: `auto`, `none`, a name, the path of a plugin, or a list of them with commas, best first. \
         `auto` takes the best, and none while shared memory reaches every rank. If all that are named fail, that is an error.";
    NIC: Kind::Text, "", "The network card that the netmod uses, such as `mlx5_1` or `eth0`. The default is the nearest.";
    RAILS: Kind::Number, "4", "Over how many equally near cards of one network a long transfer is striped, up to 4.";
    OFFLOAD: Kind::Switch, "on",
        "Whether windows leave short accesses, locks and integer accumulates to a card that can serve them. `off`: the target does.";
    SHM: Kind::Switch, "on", "Whether ranks on one machine talk through shared memory. `off` sends all through the netmod.";
    ACCELERATOR: Kind::Text, "auto",
        "The plugin for device memory: `auto`, `none`, a name such as `cuda`, or a path. `auto` loads none until the program \
         has loaded its driver. One that is named is opened at the start, and if it fails, that is an error.";
    ACCELERATOR_MAPPINGS: Kind::Number, "64",
        "How many device allocations of other ranks stay mapped, and of its own stay open to a card. 0: none, which is slow.";
    BACKEND_PATH: Kind::Text, "", "More folders with plugins, separated by colons, searched first.";
    CHECK_BACKEND: Kind::Switch, "off",
        "Whether a checking layer stands before each backend, and names the rule that it breaks. Slow. Set it on every rank.";
    TUNING: Kind::Tuning, "",
        "Replaces a backend's `eager_limit`, `piece`, `pack_limit` or `remote_from`. `weft bench` finds the best, and prints this.";
    LOG: Kind::Keyword(&["off", "warn", "info", "debug"]), "warn",
        "What is written to standard error. `info` says which backend serves which peers, and why each other one lost.";
    PROGRESS: Kind::Keyword(&["auto", "caller", "thread"]), "auto",
        "Who serves peers while the program computes. `auto` starts a thread once a peer may need one. `caller`: nobody. \
         `thread`: a thread from the start, which also runs the program's own reductions.";
    VCIS: Kind::Number, "9",
        "How many VCIs a rank may open, up to 9. Under `MPI_THREAD_MULTIPLE` communicators are spread over them.";
    SPIN_MICROSECONDS: Kind::Number, "2000",
        "How long a wait keeps its core before it sleeps. It does not spin where ranks outnumber cores.";
    EAGER_LIMIT: Kind::Size, "", "The longest message that leaves before its receive is posted. Each backend has its own default.";
    EAGER_MEMORY: Kind::Size, "32M",
        "The memory that a rank spends on messages whose receives are not posted. Peers borrow it as they need it.";
    WINDOW_EXCHANGE: Kind::Number, "64",
        "Up to this many ranks, all exchange the addresses of a new window. In a larger one, an origin asks a target on \
         another node when it first accesses it.";
    NAME_FOLDER: Kind::Text, "", "Where `MPI_Publish_name` keeps its names. The default is `~/.cache/weft/names`.";
    CONNECT_TIMEOUT: Kind::Number, "180",
        "The seconds that `MPI_Comm_connect` waits to be accepted, unless its hint `timeout` says otherwise. 0: no limit.";
    NET_TIMEOUT: Kind::Number, "30",
        "Over TCP or UDP: the seconds after which a peer whose host does not answer is lost. 0: never.";
    SHM_ONE_COPY: Kind::Switch, "on",
        "Whether long data is copied straight between ranks' buffers. `off` behaves as if the kernel denied that.";
    SHM_ONE_COPY_FROM: Kind::Size, "",
        "Below this size, a message always goes through a ring. The default follows from the kind of core and its L2 cache.";
    SHM_CORES: Kind::Keyword(&["auto", "zen", "zen5", "other"]), "auto",
        "The kind of core that shared memory is tuned for. `auto` asks the processor; `zen` is AMD's up to Zen 4, and `zen5` the later ones.";
    SHM_ATTACH: Kind::Keyword(&["auto", "socket"]), "auto",
        "How a rank gets a peer's shared memory. `auto` opens it through /proc, and asks over a socket where that fails.";
    SHM_RINGS: Kind::Number, "16", "How many senders get a ring of their own at each rank, up to 1024. The rest share one.";
    SHM_PIECE: Kind::Size, "", "A longer message goes through a ring in pieces. The default follows from the kind of core and its L1 cache.";
    SHM_SPLIT_FROM: Kind::Size, "",
        "From this size on, sender and receiver each copy half of a message. 0: never. The default follows from the L1 cache.";
    SHM_STREAM_LIMIT: Kind::Size, "",
        "Up to this size, a buffer that the program rewrites between sends goes through a ring. The default follows from the kind of core and its L2 cache.";
    SHM_COLLECTIVE_PIECE: Kind::Size, "",
        "The largest piece in which a collective goes through shared memory. The default follows from the kind of core and its caches.";
    SHM_SLICE_FROM: Kind::Size, "",
        "A reduction on one machine is shared out when all ranks' vectors add up to this. The default follows from the L1 cache.";
    SHM_DIRECT_FROM: Kind::Size, "",
        "From this size on, a collective may copy straight between ranks' buffers. The default follows from the caches.";
    SHM_BYPASS_FROM: Kind::Size, "",
        "From this size on, a broadcast to far cores bypasses the caches. The default follows from the kind of core.";
    SHM_FAR_NANOSECONDS: Kind::Number, "100", "A core is far if a cache line takes at least this long to come from it.";
    TEAMS: Kind::Keyword(&["auto", "always", "off"]), "auto",
        "When a backend may replace a communicator's collectives. `auto` waits until they are used enough to repay the set-up.";
    BARRIER: Kind::Keyword(&["auto", "dissemination", "binomial"]), "auto", "Forces the algorithm of `MPI_Barrier`.";
    BCAST: Kind::Keyword(&["auto", "binomial", "linear", "ring", "chain"]), "auto", "Forces the algorithm of `MPI_Bcast`.";
    REDUCE: Kind::Keyword(&["auto", "binomial", "halving", "linear", "pairwise"]), "auto", "Forces the algorithm of `MPI_Reduce`.";
    ALLREDUCE: Kind::Keyword(&["auto", "doubling", "halving", "ring", "binomial", "linear", "pairwise"]), "auto",
        "Forces the algorithm of `MPI_Allreduce`.";
    ALLGATHER: Kind::Keyword(&["auto", "bruck", "ring", "linear"]), "auto",
        "Forces the algorithm of `MPI_Allgather` and `MPI_Allgatherv`.";
    ALLTOALL: Kind::Keyword(&["auto", "bruck", "linear", "pairwise"]), "auto",
        "Forces the algorithm of `MPI_Alltoall`, and except for `bruck` that of its v and w forms.";
    GATHER: Kind::Keyword(&["auto", "binomial", "linear"]), "auto", "Forces the algorithm of `MPI_Gather`.";
    SCATTER: Kind::Keyword(&["auto", "binomial", "linear"]), "auto", "Forces the algorithm of `MPI_Scatter`.";
    REDUCE_SCATTER: Kind::Keyword(&["auto", "halving", "pairwise"]), "auto",
        "Forces the algorithm of `MPI_Reduce_scatter` and `MPI_Reduce_scatter_block`.";
    SCAN: Kind::Keyword(&["auto", "doubling", "chain"]), "auto", "Forces the algorithm of `MPI_Scan` and `MPI_Exscan`.";
    PROFILE: Kind::Switch, "off", "Whether a table of the job's calls, bytes and waits is printed at its end.";
    TRACE: Kind::Text, "", "A file to write the job's timeline to, in the Trace Event JSON format that Perfetto opens.";
    TRACE_EVENTS: Kind::Number, "500000", "How many events each rank keeps for the timeline, at 64 bytes each.";
    FT: Kind::Switch, "off",
        "Whether the job survives the death of a rank. `mpiexec --with-ft ulfm` sets it; under `srun`, set it yourself.";
    DEADLOCK: Kind::Switch, "on",
        "Whether a job in which every rank waits in vain is ended with a report. Needs Weft's `mpiexec`, or ranks as threads.";
    CC: Kind::Text, "cc", "The compiler that `mpicc` runs.";
    CXX: Kind::Text, "c++", "The compiler that `mpicxx` runs.";
}

/// Prefixes that are not settings: what a launcher tells its ranks, and what backends outside Weft define.
const FREE_PREFIXES: [&str; 2] = ["WEFT_JOB_", "WEFT_X_"];

pub struct Setting {
    pub name: &'static str,
    pub kind: Kind,
    /// Empty if it has none.
    pub default: &'static str,
    pub help: &'static str,
}

pub enum Kind {
    Text,
    /// `on` or `off`, and their usual synonyms.
    Switch,
    Keyword(&'static [&'static str]),
    Number,
    /// Bytes, with an optional K, M or G, in powers of 1,024.
    Size,
    /// Backends' names, each with sizes for some of its capabilities.
    Tuning,
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&match self {
            Self::Text => "text".into(),
            Self::Switch => "on, off".into(),
            Self::Keyword(words) => words.join(", "),
            Self::Number => "a whole number".into(),
            Self::Size => "a size such as 4096, 64K or 2M".into(),
            Self::Tuning => "a list such as ofi:eager_limit=16K,piece=8K,pack_limit=0,ucx:remote_from=1M".into(),
        })
    }
}

impl Kind {
    pub(crate) fn canonical(&self, typed: &str) -> Option<String> {
        let lower = typed.to_ascii_lowercase();
        match self {
            Self::Text => Some(typed.into()),
            Self::Tuning => crate::tuning::parse(typed).map(|_| typed.into()),
            Self::Switch => match lower.as_str() {
                "on" | "1" | "yes" | "true" => Some("on".into()),
                "off" | "0" | "no" | "false" => Some("off".into()),
                _ => None,
            },
            Self::Keyword(words) => words.contains(&lower.as_str()).then_some(lower),
            Self::Number => Some(lower.parse::<usize>().ok()?.to_string()),
            Self::Size => {
                let (digits, unit) = lower.split_at(lower.find(|c: char| !c.is_ascii_digit()).unwrap_or(lower.len()));
                let shift = match unit.trim_start() {
                    "" | "b" => 0,
                    "k" | "kb" | "kib" => 10,
                    "m" | "mb" | "mib" => 20,
                    "g" | "gb" | "gib" => 30,
                    _ => return None,
                };
                Some(digits.parse::<usize>().ok()?.checked_mul(1 << shift)?.to_string())
            }
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{name}={typed:?} is not valid; it takes: {good}")]
pub struct BadValue {
    name: &'static str,
    typed: String,
    good: String,
}

/// Checked values, with the defaults filled in.
#[derive(Clone, Debug)]
pub struct Settings {
    values: BTreeMap<String, CString>,
    warnings: Vec<String>,
}

impl Settings {
    pub fn from_environment() -> Result<Self, BadValue> {
        let ours = std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"WEFT_"));
        Self::new(ours.map(|(name, value)| (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned())))
    }

    pub fn new<S: AsRef<str>>(variables: impl IntoIterator<Item = (S, S)>) -> Result<Self, BadValue> {
        let mut settings = Self { values: BTreeMap::new(), warnings: Vec::new() };
        ALL.iter().try_for_each(|setting| settings.set(setting.name, setting.default))?;
        variables.into_iter().try_for_each(|(name, typed)| settings.set(name.as_ref(), typed.as_ref()))?;
        Ok(settings)
    }

    /// Changes one setting. An empty value leaves it as it is.
    pub fn set(&mut self, name: &str, typed: &str) -> Result<(), BadValue> {
        let typed = typed.trim();
        let value = match ALL.iter().find(|setting| setting.name == name) {
            _ if typed.is_empty() => return Ok(()),
            Some(Setting { name, kind, .. }) => {
                kind.canonical(typed).ok_or_else(|| BadValue { name, typed: typed.into(), good: kind.to_string() })?
            }
            None if FREE_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) => typed.into(),
            None => {
                let upper = name.to_ascii_uppercase();
                let nearest = ALL.iter().min_by_key(|setting| strsim::damerau_levenshtein(setting.name, &upper));
                let nearest = nearest.map_or("", |setting| setting.name);
                self.warnings.push(format!("{name} is not a setting and has no effect; the nearest is {nearest}"));
                return Ok(());
            }
        };
        self.values.insert(name.into(), c_text(&value));
        Ok(())
    }

    /// One line for each variable that looks like a setting and is none.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub(crate) fn by_name(&self, name: &str) -> Option<&CStr> {
        self.values.get(name).map(CString::as_c_str)
    }

    /// A keyword comes in lower case, and a size as a plain number.
    pub fn text(&self, setting: &Setting) -> Option<&str> {
        self.by_name(setting.name)?.to_str().ok()
    }

    pub fn is(&self, setting: &Setting, keyword: &str) -> bool {
        self.text(setting) == Some(keyword)
    }

    pub fn number(&self, setting: &Setting) -> Option<usize> {
        self.text(setting)?.parse().ok()
    }

    pub fn logs(&self, level: Level) -> bool {
        match self.text(&LOG) {
            Some("off") => false,
            Some("info") => level <= Level::Info,
            Some("debug") => true,
            _ => level <= Level::Warn,
        }
    }

    /// Writes one line to standard error, if `WEFT_LOG` asks for this level.
    pub fn log(&self, level: Level, own: Peer, text: fmt::Arguments<'_>) {
        if self.logs(level) {
            let warning = if level == Level::Warn { "warning: " } else { "" };
            // A closed standard error must not end the program.
            let _ = std::io::stderr().write_all(format!("weft: {own}: {warning}{text}\n").as_bytes());
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::new::<&str>([]).expect("the defaults are valid")
    }
}
