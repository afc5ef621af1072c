//! The command line. MPI's launchers spell long options with one dash and list programs between colons, so the words
//! are first sorted into one list for the job and one for each program, which clap then reads.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::anyhow;
use clap::{Arg, Args, Command, FromArgMatches, ValueHint};

use super::foreign::Abi;
use super::mapping::{self, Mapping};
use super::protocol::Binding;

/// The most ranks in one job. Beyond it a count is surely a slip, and would exhaust memory before anything started.
pub const MOST_RANKS: u32 = 1 << 20;

// Options for the whole job. (A doc comment here would replace the command's description.)
#[derive(Args, Debug)]
pub struct JobOptions {
    /// Set a variable in every rank; also `-genv NAME VALUE`
    #[arg(short = 'x', long, value_name = "NAME[=VALUE]")]
    pub genv: Vec<OsString>,
    /// Run on Weft a program that was linked with another MPI library of this ABI
    #[arg(long, value_name = "ABI", ignore_case = true)]
    pub abi: Option<Abi>,
    /// Start each line of output with its rank
    #[arg(short, long, aliases = ["prepend-rank", "tag-output"])]
    pub label: bool,
    /// What each rank is bound to; `auto` is a core if the ranks fit, and otherwise nothing
    #[arg(long, value_name = "PART", default_value = "auto", ignore_case = true)]
    pub bind_to: Binding,
    /// How many cores each rank is bound to [default: OMP_NUM_THREADS, or 1]
    #[arg(long, value_name = "N", alias = "cpus-per-proc", value_parser = count)]
    pub cpus_per_rank: Option<u32>,
    /// `core` packs ranks, `socket` spreads them over a host's cores, and `node` deals them to the hosts in turn
    #[arg(long, value_name = "PART", default_value = "core", value_parser = mapping::parse)]
    pub map_by: Mapping,
    /// Print each rank's processors
    #[arg(long)]
    pub report_bindings: bool,
    /// Ranks on each host, in place of the hosts' own counts
    #[arg(short = 'N', long, value_name = "N", aliases = ["npernode", "perhost"], value_parser = count)]
    pub ppn: Option<u32>,
    /// What starts a shell on a host, as `COMMAND HOST sh`; `fork` stays on this machine [default: ssh]
    #[arg(long, value_name = "COMMAND", alias = "launcher-exec")]
    pub launcher: Option<String>,
    /// Give up on a host that is silent for this long
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    pub host_timeout: Duration,
    /// End the job after this long, with status 124 [default: MPIEXEC_TIMEOUT, or never]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// How long ranks have to end after Ctrl-C or SIGTERM, before they are killed
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = seconds)]
    pub kill_after: Duration,
    /// A running job spawns this one. Each word of a program then begins with a backslash that is no part of it, so that
    /// a lone colon can be one.
    #[arg(long, hide = true)]
    pub spawned: bool,
    /// Other launchers need these for what Weft does anyway.
    #[arg(long, hide = true, aliases = ["allow-run-as-root", "use-hwthread-cpus", "genvall", "envall"])]
    oversubscribe: bool,
    /// Open MPI's own settings, which draw a warning.
    #[arg(long, hide = true, num_args = 2, aliases = ["gmca", "prtemca"], allow_hyphen_values = true)]
    pub mca: Vec<String>,
}

impl JobOptions {
    /// `--timeout`, or else `MPIEXEC_TIMEOUT`.
    pub fn time_limit(&self) -> anyhow::Result<Option<Duration>> {
        let inherited = env::var("MPIEXEC_TIMEOUT").ok().filter(|text| !text.trim().is_empty());
        let inherited = inherited.map(|text| seconds(&text).map_err(|cause| anyhow!("MPIEXEC_TIMEOUT: {cause}")));
        self.timeout.map(Ok).or(inherited).transpose()
    }
}

// Options for one program of the job.
#[derive(Args, Debug)]
pub struct ProgramOptions {
    /// How many ranks run the program [default: one for each slot of the hosts, or 1]
    #[arg(short, long, value_name = "N", value_parser = count)]
    pub np: Option<u32>,
    /// The folder that the program runs in
    #[arg(long, value_name = "FOLDER", alias = "wd", value_hint = ValueHint::DirPath)]
    pub wdir: Option<PathBuf>,
    /// Set a variable in this program's ranks; also `-env NAME VALUE`
    #[arg(long, value_name = "NAME=VALUE")]
    pub env: Vec<OsString>,
    /// The error handler that the ranks start with
    #[arg(long, value_name = "NAME", ignore_case = true)]
    #[arg(value_parser = ["mpi_errors_are_fatal", "mpi_errors_abort", "mpi_errors_return"])]
    pub initial_errhandler: Option<String>,
    /// The hosts to run on, as in `a,b:2`; later programs go on using them
    #[arg(short = 'H', long, value_name = "LIST", alias = "host", value_hint = ValueHint::Hostname)]
    pub hosts: Vec<String>,
    /// A file with one host a line, as `a`, `a:2` or `a slots=2`
    #[arg(short = 'f', long, value_name = "FILE", alias = "machinefile", conflicts_with = "hosts")]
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

pub fn definition() -> Command {
    let command = Command::new("mpiexec")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Run an MPI job")
        .override_usage("mpiexec [OPTIONS] PROGRAM [ARGUMENT]... [: [OPTIONS] PROGRAM [ARGUMENT]...]...")
        .args_override_self(true)
        .after_help(
            "Long options also work with one dash, as in -np 4. Standard input goes to rank 0, and the exit status is \
             that of the first failure. SIGQUIT (Ctrl-\\) prints what each rank is waiting for.",
        );
    JobOptions::augment_args(ProgramOptions::augment_args(command))
}

pub fn parse(words: Vec<OsString>) -> Result<(JobOptions, Vec<ProgramOptions>), clap::Error> {
    let mut definition = definition().no_binary_name(true);
    let (shared, programs) = sort(&definition, words);
    let mut read = |words: Vec<OsString>| definition.try_get_matches_from_mut([&shared[..], &words[..]].concat());
    let matches = programs.into_iter().map(&mut read).collect::<Result<Vec<_>, _>>()?;
    let mut programs: Vec<_> = matches.iter().map(ProgramOptions::from_arg_matches).collect::<Result<_, _>>()?;
    let mut job = JobOptions::from_arg_matches(&matches[0])?;
    (job.ppn, job.cpus_per_rank) = (job.ppn.or(job.map_by.ppn), job.cpus_per_rank.or(job.map_by.cpus_per_rank));
    for word in programs.iter_mut().filter(|_| job.spawned).flat_map(|program| &mut program.command) {
        *word = OsStr::from_bytes(word.as_bytes().strip_prefix(b"\\").unwrap_or(word.as_bytes())).into();
    }
    Ok((job, programs))
}

/// Sorts the words into the job's options and each program's, in clap's spelling. There is at least one program.
fn sort(definition: &Command, words: Vec<OsString>) -> (Vec<OsString>, Vec<Vec<OsString>>) {
    let own = definition.get_groups().find(|group| Some(group.get_id()) == ProgramOptions::group_id().as_ref());
    let is_own = |option: &Arg| own.is_some_and(|group| group.get_args().any(|id| id == option.get_id()));
    let (mut shared, mut programs) = (Vec::new(), Vec::new());
    let mut words = words.into_iter().peekable();
    loop {
        let mut program = Vec::new();
        while let Some(word) = words.next_if(|word| word.as_bytes().starts_with(b"-")) {
            if word == "--" {
                break;
            }
            let Some((option, attached)) = find(definition, &word) else {
                // Two dashes keep clap from reading `-help` or a misspelt `-nq` as a row of letters.
                let long = word.len() > 2 && word.as_bytes()[1] != b'-';
                program.push([if long { "-".into() } else { OsString::new() }, word].into_iter().collect());
                continue;
            };
            let name = format!("--{}", option.get_long().unwrap_or_default());
            let wanted = option.get_num_args().map_or(option.get_action().takes_values().into(), |n| n.min_values());
            let mut values: Vec<OsString> = attached.into_iter().collect();
            values.extend(words.by_ref().take(wanted.saturating_sub(values.len())));
            // `-genv NAME VALUE` and `-env NAME VALUE` take a second word; `-x NAME` does not.
            if let [variable] = &mut values[..]
                && ["-env", "--env", "-genv", "--genv"].iter().any(|spelling| word == *spelling)
                && !variable.as_bytes().contains(&b'=')
            {
                variable.extend(["=".into(), words.next().unwrap_or_default()]);
            }
            let list = if is_own(option) { &mut program } else { &mut shared };
            match &values[..] {
                [value] if wanted < 2 => list.push([name.as_ref(), "=".as_ref(), &**value].into_iter().collect()),
                _ => list.extend([name.into()].into_iter().chain(values)),
            }
        }
        program.push("--".into());
        program.extend(std::iter::from_fn(|| words.next_if(|word| word != ":")));
        programs.push(program);
        if words.next().is_none() {
            return (shared, programs);
        }
    }
}

/// The option that `word` names, and the value attached to it as in `--np=4` or `-n4`.
fn find<'a>(definition: &'a Command, word: &OsString) -> Option<(&'a Arg, Option<OsString>)> {
    let bare = word.as_bytes().strip_prefix(b"--").unwrap_or(&word.as_bytes()[1..]);
    let (name, value) = match bare {
        [b'n' | b'N', digits @ ..] if digits.first().is_some_and(u8::is_ascii_digit) => (&bare[..1], Some(digits)),
        _ => bare.iter().position(|&byte| byte == b'=').map_or((bare, None), |at| (&bare[..at], Some(&bare[at + 1..]))),
    };
    let option = definition.get_arguments().find(|option| {
        let mut names = option.get_long().into_iter().chain(option.get_all_aliases().unwrap_or_default());
        names.any(|long| long.as_bytes() == name) || option.get_short().is_some_and(|short| name == [short as u8])
    })?;
    Some((option, value.map(|value| OsStr::from_bytes(value).into())))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parsed(line: &str) -> Result<(JobOptions, Vec<ProgramOptions>), clap::Error> {
        parse(shlex::split(line).unwrap().into_iter().map(Into::into).collect())
    }

    #[test]
    fn every_launchers_spelling_of_the_count_works() {
        for line in ["-n 3 a", "-np 3 a", "--np 3 a", "--np=3 a", "-n3 a", "--n 3 a", "--oversubscribe -n 2 -n 3 a"] {
            assert_eq!(parsed(line).unwrap().1[0].np, Some(3), "{line}");
        }
    }

    #[test]
    fn words_after_the_program_are_its_own() {
        let (job, programs) = parsed("-n 2 a -l -n 5 -- '' : -wdir /x -env A -1 b --help").unwrap();
        assert!(!job.label);
        assert_eq!(programs[0].command, ["a", "-l", "-n", "5", "--", ""]);
        assert_eq!((programs[0].np, programs[1].np), (Some(2), None));
        assert_eq!((&programs[1].env[0], &programs[1].command[1]), (&"A=-1".into(), &"--help".into()));
        assert!(programs[0].wdir.is_none());
    }

    #[test]
    fn variables_for_the_job_are_gathered_from_every_program() {
        let (job, _) = parsed("-genv A : -genv B=2 -x C a : -x D=4 b").unwrap();
        assert_eq!(job.genv, ["A=:", "B=2", "C", "D=4"]);
    }

    #[test]
    fn mistakes_are_named() {
        for (line, part) in [("-n 0 a", "from 1 to"), ("-n -2 a", "from 1 to"), ("-nq 2 a", "--nq"), ("a :", "PROGRAM")]
        {
            assert!(parsed(line).unwrap_err().to_string().contains(part), "{line}");
        }
    }

    proptest! {
        #[test]
        fn fuzz_command_line(words in prop::collection::vec("-{0,2}(n|np|x|genv|env|mca|l|H|:|é|)[=0-9a]{0,2}", 0..8)) {
            if let Ok((_, programs)) = parse(words.into_iter().map(Into::into).collect()) {
                prop_assert!(programs.iter().all(|program| !program.command.is_empty()));
            }
        }
    }
}
