//! `weft conform`: the conformance suite, on one backend or accelerator.

use std::io::{Write, sink, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use weft_backend::registry::Registry;
use weft_backend::settings::Settings;
use weft_conformance::accelerator::CASES;
use weft_conformance::{Case, Effort, Ending, Report, Runners, Suite, cases};

use crate::accelerator;
use crate::progress::Progress;

/// The variables that a command must carry to repeat a case.
const RELEVANT: [&str; 3] = ["WEFT_", "FI_", "UCX_"];
const TIME_LIMIT: Duration = Duration::from_secs(30);
const SHORT_TIME_LIMIT: Duration = Duration::from_secs(8);

#[derive(clap::Args)]
pub struct Options {
    /// A backend's or an accelerator's name, or the path of a plugin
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
    /// How long a case may go without progress [default: 30, and 8 after two cases have failed by waiting]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    /// Run every case with small counts and sizes, which takes seconds and proves less
    #[arg(long)]
    quick: bool,
    /// Go on with new seeds for this long, or until a case fails
    #[arg(long, value_name = "SECONDS")]
    soak: Option<u32>,
    /// Also write the results to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

impl Options {
    fn seed(&self) -> u64 {
        self.seed.unwrap_or_else(|| fastrand::u64(..1_000_000))
    }

    fn time_limit(&self) -> Duration {
        self.timeout.map_or(TIME_LIMIT, |seconds| Duration::from_secs(seconds.into()))
    }

    fn write_junit(&self, report: &Report, plugin: &str) -> Result<()> {
        let Some(file) = &self.junit else { return Ok(()) };
        fs::write(file, report.junit(plugin)).with_context(|| format!("cannot write {}", file.display()))
    }
}

/// If this process is a rank of a case or of a measurement, plays that and never returns.
fn serve(backend: &str) {
    weft_conformance::serve(|settings| Registry::new(settings).find(backend).map_err(|cause| cause.to_string()));
}

/// The suite on that backend, whose ranks are this program again.
pub fn suite<'a>(backend: &str, runners: &'a Runners, tick: &'a dyn Fn()) -> Result<Suite<'a>> {
    let (program, arguments) = (env::current_exe()?, ["conform", "--", backend].map(Into::into).into());
    Ok(Suite { program, arguments, runners, seed: 0, effort: Effort::Full, time_limit: TIME_LIMIT, tick })
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let backend = options.backend.as_deref().unwrap_or_default();
    serve(backend);
    if let Some(candidate) = accelerator::named(&Settings::from_environment()?, backend) {
        weft_conformance::accelerator::serve(&candidate.path);
        return run_on_accelerator(backend, options);
    }
    let chosen = choose(options, cases(), |case| case.name)?;
    let width = chosen.iter().map(|case| case.name.len()).max().unwrap_or(0);
    if options.list {
        chosen.iter().try_for_each(|case| writeln!(stdout(), "{:width$}  {}", case.name, case.rule.name()))?;
        return Ok(ExitCode::SUCCESS);
    }
    // Under a launcher, the first runner speaks for all.
    let runners = Runners::from_environment()?;
    let (speaks, began) = (runners.own() == 0, Instant::now());
    let mut out: Box<dyn Write> = if speaks { Box::new(stdout()) } else { Box::new(sink()) };
    let write_junit = |report: &Report| if speaks { options.write_junit(report, backend) } else { Ok(()) };
    let progress = Progress::new(speaks);
    let tick = || progress.tick();
    let mut suite = Suite {
        seed: runners.agree(options.seed())?,
        effort: if options.quick { Effort::Quick } else { Effort::Full },
        time_limit: options.time_limit(),
        ..suite(backend, &runners, &tick)?
    };
    let (features, mut report, mut standstills) = (suite.features()?.ok(), Report::default(), 0);
    write_junit(&report)?;
    let across =
        if runners.machines() > 1 { format!(" across {} machines", runners.machines()) } else { String::new() };
    let soak = Duration::from_secs(options.soak.unwrap_or(0).into());
    'passes: for pass in 0.. {
        writeln!(out, "{} cases on {backend}{across}, with seed {}", chosen.len(), suite.seed)?;
        for (number, case) in (1..).zip(&chosen) {
            progress.begin(format!("case {number} of {}, {} failed: {}", chosen.len(), report.failed(), case.name));
            let started = Instant::now();
            let result = suite.run(case, features).with_context(|| format!("cannot run {}", case.name))?;
            let (has_failed, time) = (matches!(result.0, Ending::Failed { .. }), started.elapsed());
            let text = report.add(case.name, result, time, &repetition(backend, case, &suite)?);
            progress.clear();
            if pass == 0 || has_failed {
                write!(out, "{:width$}  {text}", case.name)?;
            }
            // The verdict stands by then, and a backend that hangs in one case often does in many.
            standstills += u32::from(has_failed && runners.agree(time > suite.time_limit / 4)?);
            if standstills == 2 && options.timeout.is_none() {
                suite.time_limit = SHORT_TIME_LIMIT;
            }
            if (pass > 0 || number == chosen.len())
                && (report.failed() > 0 || runners.agree(began.elapsed() >= soak)?)
            {
                break 'passes;
            }
        }
        suite.seed = suite.seed.wrapping_add(1);
    }
    write_junit(&report)?;
    writeln!(out, "{}", report.summary())?;
    runners.finish()?;
    Ok(if report.failed() > 0 && speaks { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn run_on_accelerator(name: &str, options: &Options) -> Result<ExitCode> {
    let chosen = choose(options, CASES.into(), |case| case.name)?;
    if options.list {
        chosen.iter().try_for_each(|case| writeln!(stdout(), "{:20}{}", case.name, case.rule))?;
        return Ok(ExitCode::SUCCESS);
    }
    let soak = Duration::from_secs(options.soak.unwrap_or(0).into());
    let report = accelerator::conform(name, &chosen, options.seed(), options.time_limit(), soak)?;
    options.write_junit(&report, name)?;
    writeln!(stdout(), "{}", report.summary())?;
    Ok(if report.failed() > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn choose<C>(options: &Options, mut chosen: Vec<C>, name: fn(&C) -> &str) -> Result<Vec<C>> {
    let matches = |case: &C, filter: &String| name(case).contains(&filter.trim().to_lowercase());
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
fn repetition(backend: &str, case: &Case, suite: &Suite<'_>) -> Result<String> {
    let mut words = Vec::new();
    for (name, value) in env::vars_os() {
        let name = name.to_string_lossy();
        if RELEVANT.iter().any(|prefix| name.starts_with(prefix)) && !name.starts_with("WEFT_JOB_") {
            words.push(format!("{}={}", shlex::try_quote(&name)?, shlex::try_quote(&value.to_string_lossy())?));
        }
    }
    let (backend, seconds) = (shlex::try_quote(backend)?, suite.time_limit.as_secs());
    if suite.runners.count() > 1 {
        words.push(format!("mpiexec -n {}", suite.runners.count()));
    }
    let quick = if suite.effort == Effort::Quick { " --quick" } else { "" };
    words.push(format!("weft conform {backend} {} --seed {} --timeout {seconds}{quick}", case.name, suite.seed));
    Ok(words.join(" "))
}
