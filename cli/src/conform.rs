//! `weft conform`: the conformance suite, on one backend.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use weft_backend::registry::Registry;
use weft_conformance::{Case, Report, Suite, cases};

/// The variables that a command must carry to repeat a case.
const RELEVANT: [&str; 3] = ["WEFT_", "FI_", "UCX_"];

#[derive(clap::Args)]
pub struct Options {
    /// A backend's name, or the path of a plugin
    #[arg(value_name = "NAME|PATH", required_unless_present = "list")]
    backend: Option<String>,
    /// Run only the cases whose names contain one of these
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// Leave out the cases whose names contain this
    #[arg(long, value_name = "FILTER")]
    exclude: Vec<String>,
    /// List the cases and their rules, and run none
    #[arg(long)]
    list: bool,
    /// The seed of sizes, offsets and orders [default: a new one]
    #[arg(long)]
    seed: Option<u64>,
    /// The time limit of each case
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// Also write the results to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let backend = options.backend.as_deref().unwrap_or_default();
    weft_conformance::serve(|settings| Registry::new(settings).find(backend).map_err(|cause| cause.to_string()));
    let (chosen, mut out) = (choose(options)?, std::io::stdout());
    let width = chosen.iter().map(|case| case.name.len()).max().unwrap_or(0);
    if options.list {
        chosen.iter().try_for_each(|case| writeln!(out, "{:width$}  {}", case.name, case.rule.name()))?;
        return Ok(ExitCode::SUCCESS);
    }
    let write_junit = |report: &Report| match &options.junit {
        Some(file) => {
            fs::write(file, report.junit(backend)).with_context(|| format!("cannot write {}", file.display()))
        }
        None => Ok(()),
    };
    let suite = Suite {
        program: env::current_exe()?,
        arguments: ["conform", "--", backend].map(Into::into).into(),
        seed: options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000)),
        time_limit: Duration::from_secs(options.timeout.into()),
    };
    let (features, mut report) = (suite.features()?, Report::default());
    write_junit(&report)?;
    writeln!(out, "{} cases on {backend}, with seed {}", chosen.len(), suite.seed)?;
    for case in &chosen {
        write!(out, "{:width$}  ", case.name)?;
        out.flush()?;
        let began = Instant::now();
        let ending = suite.run(case, features).with_context(|| format!("cannot run {}", case.name))?;
        write!(out, "{}", report.add(case, ending, began.elapsed(), &repetition(backend, case, &suite)?))?;
    }
    write_junit(&report)?;
    writeln!(out, "{}", report.summary())?;
    Ok(if report.failed() == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn choose(options: &Options) -> Result<Vec<Case>> {
    let matches = |case: &Case, filter: &String| case.name.contains(&filter.trim().to_lowercase());
    let mut chosen = cases();
    if let Some(idle) = options.filters.iter().find(|filter| !chosen.iter().any(|case| matches(case, filter))) {
        bail!("no case has {idle:?} in its name; `weft conform --list` lists them");
    }
    chosen.retain(|case| options.filters.is_empty() || options.filters.iter().any(|filter| matches(case, filter)));
    chosen.retain(|case| !options.exclude.iter().any(|filter| matches(case, filter)));
    if chosen.is_empty() {
        bail!("--exclude leaves no case to run");
    }
    Ok(chosen)
}

/// The command that runs just this case again.
fn repetition(backend: &str, case: &Case, suite: &Suite) -> Result<String> {
    let mut words = Vec::new();
    for (name, value) in env::vars_os() {
        let name = name.to_string_lossy();
        if RELEVANT.iter().any(|prefix| name.starts_with(prefix)) {
            words.push(format!("{}={}", shlex::try_quote(&name)?, shlex::try_quote(&value.to_string_lossy())?));
        }
    }
    let (backend, seconds) = (shlex::try_quote(backend)?, suite.time_limit.as_secs());
    words.push(format!("weft conform {backend} {} --seed {} --timeout {seconds}", case.name, suite.seed));
    Ok(words.join(" "))
}
