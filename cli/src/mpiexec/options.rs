//! Weft's own options. `command_line` brings every launcher's words into these.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::anyhow;
use clap::{Args, Command, ValueEnum, ValueHint};
use weft_backend::settings::{FT, Settings};

use super::foreign::Abi;
use super::output::Layout;
use super::placement::Placement;
use super::placement::cpus::Cpus;
use super::state::OnDeath;
use crate::topology::parse_list;

/// The most ranks in one job. Beyond it a count is surely a slip, and would exhaust memory before anything started.
pub const MOST_RANKS: u32 = 1 << 20;

const PLACEMENT: &str = "Placement";
const STREAMS: &str = "Input and output";
const HOSTS: &str = "Hosts";
const ENDING: &str = "Ending";

/// A whole command line.
pub struct Options {
    pub job: JobOptions,
    pub programs: Vec<ProgramOptions>,
    pub placement: Placement,
    pub layout: Layout,
}

// Options for the whole job. (A doc comment here would replace the command's description.)
#[derive(Args, Debug)]
pub struct JobOptions {
    /// Set a variable in every rank; also `-genv NAME VALUE`
    #[arg(short = 'x', long, value_name = "NAME[=VALUE]")]
    pub genv: Vec<OsString>,
    /// Pass on only these of mpiexec's variables, with commas
    #[arg(long, value_name = "NAMES")]
    pub genvlist: Vec<String>,
    /// Pass on all of mpiexec's variables but these
    #[arg(long, value_name = "NAMES")]
    pub genvexcl: Vec<String>,
    /// The folder that programs run in, unless they name their own
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    pub gwdir: Option<PathBuf>,
    /// A file with the options and words of one program on each line
    #[arg(long, value_name = "FILE", alias = "app")]
    configfile: Option<PathBuf>,
    /// Run on Weft a program that was linked with another MPI library of this ABI
    #[arg(long, value_name = "ABI", ignore_case = true)]
    pub abi: Option<Abi>,
    /// MPI_UNIVERSE_SIZE [default: MPIEXEC_UNIVERSE_SIZE, or the hosts' slots, or this machine's cores]
    #[arg(long, value_name = "N", value_parser = universe)]
    usize: Option<Universe>,
    /// The kinds of memory that the program asks MPI to take
    #[arg(long, value_name = "KINDS")]
    pub memory_alloc_kinds: Option<String>,

    /// `core` packs ranks, `socket` or `numa` spreads them, `node` deals them to the hosts in turn, and `ppr:N:PART` puts
    /// N in each such part; `:pe=M` gives each M cores
    #[arg(long, value_name = "POLICY", help_heading = PLACEMENT)]
    map_by: Vec<String>,
    /// What each rank is bound to: `none`, a part such as `core` or `socket`, `PART:N` or `user:0+1,2+3` [default: cores,
    /// if the ranks fit]
    #[arg(long, value_name = "PART", help_heading = PLACEMENT)]
    bind_to: Option<String>,
    /// The order of the ranks' numbers: `fill`, `slot`, `node`, or a part to take in turn
    #[arg(long, value_name = "ORDER", help_heading = PLACEMENT)]
    rank_by: Option<String>,
    /// How many cores each rank is bound to [default: the scheduler's for a task, OMP_NUM_THREADS, or 1]
    #[arg(long, value_name = "N", alias = "cpus-per-proc", value_parser = count, help_heading = PLACEMENT)]
    cpus_per_rank: Option<u32>,
    /// Ranks on each host, in place of the hosts' own counts
    #[arg(short = 'N', long, value_name = "N", aliases = ["npernode", "perhost", "grr"], value_parser = count, help_heading = PLACEMENT)]
    ppn: Option<u32>,
    /// Use only these cores of each host, as in `0-3,8`
    #[arg(long, value_name = "CORES", aliases = ["cpu-set", "slot-list"], value_parser = Cpus::parse_cores, help_heading = PLACEMENT)]
    cpu_list: Option<Cpus>,
    /// A file with a line `rank N=HOST slot=CORES` for each rank
    #[arg(long, value_name = "FILE", alias = "rf", help_heading = PLACEMENT)]
    rankfile: Option<PathBuf>,
    /// Print each rank's processors to standard error
    #[arg(long, help_heading = PLACEMENT)]
    pub report_bindings: bool,
    /// Print this before the job starts
    #[arg(long, value_name = "WHAT", value_delimiter = ',', ignore_case = true, help_heading = PLACEMENT)]
    pub display: Vec<Display>,
    /// Place the ranks, print the map, and start nothing
    #[arg(long, help_heading = PLACEMENT)]
    pub do_not_launch: bool,

    /// Start each line of output with its rank
    #[arg(short, long, aliases = ["prepend-rank", "tag-output"], help_heading = STREAMS)]
    label: bool,
    /// Start each line with this, in which %r is the rank, %h its host and %t the seconds since the start
    #[arg(long, value_name = "PATTERN", help_heading = STREAMS)]
    prepend_pattern: Option<String>,
    /// Write standard output to files of this name, with %r and %h as above
    #[arg(long, value_name = "PATTERN", help_heading = STREAMS)]
    outfile_pattern: Option<String>,
    /// The same for standard error
    #[arg(long, value_name = "PATTERN", help_heading = STREAMS)]
    errfile_pattern: Option<String>,
    /// Any of `tag`, `timestamp`, `merge`, `dir=FOLDER` and `file=NAME`, with commas; `:nocopy` writes only the files
    #[arg(long, value_name = "LIST", help_heading = STREAMS)]
    output: Vec<String>,
    /// Who reads standard input: `all`, `none`, or ranks such as `0,2-3`
    #[arg(short = 's', long, value_name = "RANKS", default_value = "0", value_parser = readers, help_heading = STREAMS)]
    pub stdin: Readers,

    /// What starts a shell on a host, as `COMMAND HOST sh`; `fork` stays on this machine [default: the scheduler's, or ssh]
    #[arg(long, value_name = "COMMAND", aliases = ["launcher-exec", "bootstrap", "bootstrap-exec"], help_heading = HOSTS)]
    pub launcher: Vec<String>,
    /// The network interface that ranks use
    #[arg(long, value_name = "NAME", help_heading = HOSTS)]
    pub iface: Option<String>,
    /// Where Weft is installed on the other hosts [default: as on this one]
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath, help_heading = HOSTS)]
    pub prefix: Option<PathBuf>,
    /// Give up on a host that is silent for this long
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds, help_heading = HOSTS)]
    pub host_timeout: Duration,

    /// End the job after this long, with status 124 [default: MPIEXEC_TIMEOUT, or never]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = ENDING)]
    timeout: Option<Duration>,
    /// How long ranks have to end after Ctrl-C or SIGTERM, before they are killed
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = seconds, help_heading = ENDING)]
    pub kill_after: Duration,
    /// With `ulfm`, the job survives the death of a rank or a host, and its status is that of the survivors [default: by
    /// WEFT_FT]
    #[arg(long, value_name = "MODE", ignore_case = true, help_heading = ENDING)]
    with_ft: Option<FaultTolerance>,
    /// Like `--with-ft ulfm`, but a death gives the job its status
    #[arg(long, help_heading = ENDING)]
    disable_auto_cleanup: bool,
    /// Print how each rank ended
    #[arg(long, help_heading = ENDING)]
    pub print_all_exitcodes: bool,

    /// A running job spawns this one. Each word of a program then begins with a backslash that is no part of it, so that
    /// a lone colon can be one.
    #[arg(long, hide = true)]
    pub spawned: bool,
    /// Open MPI's own settings, which draw a warning.
    #[arg(long, hide = true, num_args = 2, aliases = ["gmca", "prtemca", "pmixmca", "omca"], allow_hyphen_values = true)]
    pub mca: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Display {
    /// Each rank's host, program and processors
    #[value(aliases = ["map-devel", "bind", "bindings"])]
    Map,
    /// The hosts and their slots
    #[value(alias = "alloc")]
    Allocation,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum FaultTolerance {
    /// User Level Failure Mitigation
    #[value(aliases = ["mpi", "yes", "true"])]
    Ulfm,
    /// A death ends the job
    #[value(alias = "false")]
    No,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Readers {
    All,
    Ranks(Vec<u32>),
}

/// `None` leaves it to the slots.
#[derive(Clone, Copy, Debug)]
struct Universe(Option<u32>);

impl JobOptions {
    pub fn on_death(&self) -> OnDeath {
        let is_set = || Settings::from_environment().is_ok_and(|settings| settings.is(&FT, "on"));
        match self.with_ft {
            Some(FaultTolerance::Ulfm) => OnDeath::Forgive,
            None if self.disable_auto_cleanup => OnDeath::GoOn,
            None if is_set() => OnDeath::Forgive,
            None | Some(FaultTolerance::No) => OnDeath::End,
        }
    }

    /// The value of `WEFT_FT` for the ranks, if the command line decides it.
    pub fn ft_setting(&self) -> Option<&'static str> {
        (self.on_death() != OnDeath::End).then_some("on").or(self.with_ft.map(|_| "off"))
    }

    /// `--timeout`, or else `MPIEXEC_TIMEOUT`.
    pub fn time_limit(&self) -> anyhow::Result<Option<Duration>> {
        self.timeout.map(Ok).or_else(|| inherited("MPIEXEC_TIMEOUT", seconds)).transpose()
    }

    pub fn universe_size(&self) -> anyhow::Result<Option<u32>> {
        let name = if self.spawned { super::environment::UNIVERSE_SIZE } else { "MPIEXEC_UNIVERSE_SIZE" };
        Ok(self.usize.map(Ok).or_else(|| inherited(name, universe)).transpose()?.and_then(|size| size.0))
    }

    pub fn placement(&self) -> Result<Placement, String> {
        let mut placement = Placement::default();
        let named = |option: &str, text: &str, cause| format!("--{option} {text}: {cause}");
        self.map_by.iter().try_for_each(|text| placement.map_by(text).map_err(|cause| named("map-by", text, cause)))?;
        self.bind_to
            .iter()
            .try_for_each(|text| placement.bind_to(text).map_err(|cause| named("bind-to", text, cause)))?;
        self.rank_by
            .iter()
            .try_for_each(|text| placement.rank_by(text).map_err(|cause| named("rank-by", text, cause)))?;
        Ok(Placement {
            ranks_per_host: self.ppn.or(placement.ranks_per_host),
            cpus_per_rank: self.cpus_per_rank.or(placement.cpus_per_rank),
            cpu_list: self.cpu_list.clone().or(placement.cpu_list),
            rank_file: self.rankfile.clone().or(placement.rank_file),
            ..placement
        })
    }

    pub fn layout(&self) -> Result<Layout, String> {
        let mut layout = Layout { label: self.label, ..Layout::default() };
        self.output
            .iter()
            .try_for_each(|text| layout.read_directives(text).map_err(|cause| format!("--output {text}: {cause}")))?;
        layout.set_patterns(&self.prepend_pattern, [&self.outfile_pattern, &self.errfile_pattern])?;
        Ok(layout)
    }
}

fn inherited<T>(name: &str, parse: fn(&str) -> Result<T, String>) -> Option<anyhow::Result<T>> {
    let text = env::var(name).ok().filter(|text| !text.trim().is_empty())?;
    Some(parse(&text).map_err(|cause| anyhow!("{name}: {cause}")))
}

// Options for one program of the job.
#[derive(Args, Debug)]
pub struct ProgramOptions {
    /// How many ranks run the program [default: one for each slot of the hosts, or 1]
    #[arg(short, long, value_name = "N", alias = "c", value_parser = count)]
    pub np: Option<u32>,
    /// The folder that the program runs in
    #[arg(long, value_name = "FOLDER", alias = "wd", value_hint = ValueHint::DirPath)]
    pub wdir: Option<PathBuf>,
    /// Folders, with colons, to search for the program first
    #[arg(long, value_name = "FOLDERS", alias = "gpath")]
    pub path: Option<OsString>,
    /// Set a variable in this program's ranks; also `-env NAME VALUE`
    #[arg(long, value_name = "NAME=VALUE")]
    pub env: Vec<OsString>,
    /// Pass on to this program only these of mpiexec's variables
    #[arg(long, value_name = "NAMES")]
    pub envlist: Vec<String>,
    /// The error handler that the ranks start with
    #[arg(long, value_name = "NAME", ignore_case = true)]
    #[arg(value_parser = ["mpi_errors_are_fatal", "mpi_errors_abort", "mpi_errors_return"])]
    pub initial_errhandler: Option<String>,
    /// The hosts to run on, as in `a,b:2`; later programs go on using them [default: the scheduler's, or this machine]
    #[arg(short = 'H', long, value_name = "LIST", alias = "host", value_hint = ValueHint::Hostname, help_heading = HOSTS)]
    pub hosts: Vec<String>,
    /// A file with one host a line, as `a`, `a:2` or `a slots=2`
    #[arg(short = 'f', long, value_name = "FILE", aliases = ["machinefile", "machine", "default-hostfile"], help_heading = HOSTS)]
    pub hostfile: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, value_name = "PROGRAM", trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

pub fn count(text: &str) -> Result<u32, String> {
    let count = text.trim().parse().ok().filter(|count| (1..=MOST_RANKS).contains(count));
    count.ok_or_else(|| format!("expected a whole number from 1 to {MOST_RANKS}"))
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.trim().parse().ok().filter(|seconds| (0.001..=1e9).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| "expected a number of seconds above 0".into())
}

fn universe(text: &str) -> Result<Universe, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "system" => Ok(Universe(None)),
        // The job's own size, which promises no further room.
        "infinite" => Ok(Universe(Some(1))),
        number => count(number).map(Some).map(Universe),
    }
}

fn readers(text: &str) -> Result<Readers, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "all" => Ok(Readers::All),
        "none" => Ok(Readers::Ranks(Vec::new())),
        list => {
            let ranks = parse_list(list).ok_or("expected all, none, or ranks such as 0,2-3")?;
            Ok(Readers::Ranks(ranks.into_iter().map(|rank| rank as u32).collect()))
        }
    }
}

pub fn definition() -> Command {
    let command = Command::new("mpiexec")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Run an MPI job")
        .override_usage("mpiexec [OPTIONS] PROGRAM [ARGUMENT]... [: [OPTIONS] PROGRAM [ARGUMENT]...]...")
        .args_override_self(true)
        .after_help(
            "Long options also work with one dash, as in -np 4, and most of Open MPI's, MPICH's and Intel MPI's are taken \
             too. The exit status is that of the first failure. SIGQUIT (Ctrl-\\) prints what each rank is doing.",
        );
    JobOptions::augment_args(ProgramOptions::augment_args(command))
}
