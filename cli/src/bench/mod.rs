//! `weft bench`: several backends side by side, bare and under MPI, and the sizes that suit each.

mod plot;
mod table;

use std::fs::File;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use weft_backend::settings::{EAGER_LIMIT, Settings, TUNING};
use weft_conformance::Runners;
use weft_conformance::bench::{Bench, Layer, Request, Test, Tuned};

use crate::conform;
use crate::progress::Progress;

/// In `--only`, beside the tests' names.
const TUNE: &str = "tuning";

#[derive(clap::Args)]
pub struct Options {
    /// Backends' names, or the paths of plugins
    #[arg(value_name = "NAME|PATH", required = true)]
    backends: Vec<String>,
    /// Only these, with commas between: latency, bandwidth, rate, put, get, atomic, barrier, bcast, allreduce, alltoall,
    /// tuning
    #[arg(long, value_name = "TESTS", value_delimiter = ',')]
    only: Vec<String>,
    /// The ranks of the collectives [default: as many as the launcher started, or 2]
    #[arg(short = 'n', long, value_parser = clap::value_parser!(u32).range(2..=4096))]
    ranks: Option<u32>,
    /// The longest message, such as 64K
    #[arg(long, value_name = "SIZE", default_value = "4M", value_parser = size)]
    max_size: usize,
    /// About how long each figure is measured for
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..=10_000))]
    time: u64,
    /// Write JSON in place of tables
    #[arg(long)]
    json: bool,
    /// Also draw the figures into this file, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

/// A size is typed as in the settings.
fn size(typed: &str) -> Result<usize> {
    let size = Settings::new([(EAGER_LIMIT.name, typed)]).ok().and_then(|settings| settings.number(&EAGER_LIMIT));
    size.with_context(|| format!("it takes {}", EAGER_LIMIT.kind))
}

#[derive(Serialize)]
struct Results {
    /// In the collectives. All else is between the first two ranks.
    ranks: u32,
    machines: usize,
    backends: Vec<Backend>,
}

#[derive(Serialize)]
struct Backend {
    /// As it was typed if another has the same name.
    name: String,
    provider: String,
    figures: Vec<Figure>,
    tuning: Option<Tuned>,
}

#[derive(Serialize)]
struct Figure {
    test: Test,
    layer: Layer,
    bytes: usize,
    value: f64,
    unit: &'static str,
}

/// One column of a table, or one line of a plot.
struct Series {
    title: String,
    /// The backend's place among those named.
    backend: usize,
    layer: Layer,
    points: Vec<(usize, f64)>,
}

impl Results {
    fn series(&self, test: Test) -> Vec<Series> {
        let of = |(place, backend): (usize, &Backend)| {
            [(Layer::Bare, "bare"), (Layer::Mpi, "MPI")].map(|(layer, word)| {
                let figures = backend.figures.iter().filter(|figure| (figure.test, figure.layer) == (test, layer));
                let points = figures.map(|figure| (figure.bytes, figure.value)).collect();
                Series { title: format!("{} {word}", backend.name), backend: place, layer, points }
            })
        };
        self.backends.iter().enumerate().flat_map(of).collect()
    }

    /// The tests that have a figure.
    fn tests(&self) -> Vec<Test> {
        let is_measured = |test: &Test| self.series(*test).iter().any(|series| !series.points.is_empty());
        Test::ALL.into_iter().filter(is_measured).collect()
    }

    /// The setting that applies every backend's best sizes.
    fn setting(&self) -> Option<String> {
        let all: Vec<&str> =
            self.backends.iter().filter_map(|backend| Some(&*backend.tuning.as_ref()?.setting)).collect();
        (!all.is_empty()).then(|| format!("{}={}", TUNING.name, all.join(",")))
    }
}

pub fn run(options: &Options) -> Result<()> {
    let only: Vec<String> =
        options.only.iter().map(|name| name.trim().to_lowercase()).filter(|name| !name.is_empty()).collect();
    let names: Vec<String> = Test::ALL.map(Test::name).into_iter().chain([TUNE.into()]).collect();
    if let Some(unknown) = only.iter().find(|name| !names.contains(name)) {
        return Err(anyhow!("there is no test named {unknown:?}; the tests are {}", names.join(", ")));
    }
    let is_chosen = |name: &str| only.is_empty() || only.iter().any(|chosen| chosen == name);
    let tests: Vec<Test> = Test::ALL.into_iter().filter(|test| is_chosen(&test.name())).collect();
    ensure!(options.plot.is_none() || !tests.is_empty(), "--only leaves nothing for --plot to draw");

    // Under a launcher, the first runner speaks for all.
    let runners = Runners::from_environment()?;
    let (speaks, ranks) = (runners.own() == 0, options.ranks.unwrap_or(runners.count().max(2)));
    let progress = Progress::new(speaks);
    let (tick, time) = (|| progress.tick(), Duration::from_millis(options.time));
    let open = |typed: &String| {
        Bench::new(conform::suite(typed, &runners, &tick)?).with_context(|| format!("cannot use {typed}"))
    };
    let benches = options.backends.iter().map(open).collect::<Result<Vec<_>>>()?;
    // A file that cannot be written fails now, and not after the measurements.
    let create = |file: &PathBuf| File::create(file).with_context(|| format!("cannot write {}", file.display()));
    let plot = options.plot.as_ref().filter(|_| speaks).map(create).transpose()?;

    let mut results = Results { ranks, machines: runners.machines(), backends: Vec::new() };
    for (typed, bench) in options.backends.iter().zip(&benches) {
        let mut figures = Vec::new();
        for (layer, is_collective) in
            [(Layer::Bare, false), (Layer::Mpi, false), (Layer::Bare, true), (Layer::Mpi, true)]
        {
            progress.begin(format!("{typed}: {layer:?}, {}", if is_collective { "collectives" } else { "two ranks" }));
            let chosen = tests.iter().filter(|test| test.is_collective() == is_collective);
            let points: Vec<_> =
                chosen.flat_map(|test| test.sizes(options.max_size).into_iter().map(|bytes| (*test, bytes))).collect();
            let seconds =
                bench.measure(Request { layer, points: points.clone(), time }, if is_collective { ranks } else { 2 });
            for ((test, bytes), seconds) in
                points.into_iter().zip(seconds.with_context(|| format!("cannot measure {typed}"))?)
            {
                figures.extend(seconds.map(|it| Figure {
                    test,
                    layer,
                    bytes,
                    value: test.value(bytes, it),
                    unit: test.unit(),
                }));
            }
        }
        progress.begin(format!("{typed}: tuning"));
        let tuning = is_chosen(TUNE)
            .then(|| bench.tune(time / 2))
            .transpose()
            .with_context(|| format!("cannot tune {typed}"))?;
        let is_unique = benches.iter().filter(|other| other.description.name == bench.description.name).count() == 1;
        let name = if is_unique { bench.description.name.clone() } else { typed.clone() };
        results.backends.push(Backend { name, provider: bench.description.provider.clone(), figures, tuning });
    }
    progress.clear();
    if speaks {
        let text = if options.json { serde_json::to_string_pretty(&results)? + "\n" } else { table::write(&results)? };
        stdout().write_all(text.as_bytes())?;
    }
    if let Some(mut file) = plot {
        file.write_all(plot::draw(&results)?.as_bytes()).context("cannot write the plot")?;
    }
    Ok(runners.finish()?)
}

/// As in `64K`, where that is exact.
fn short(bytes: usize) -> String {
    let units = [(30, "G"), (20, "M"), (10, "K")];
    let unit = units.into_iter().find(|(shift, _)| bytes > 0 && bytes.trailing_zeros() >= *shift);
    unit.map_or(bytes.to_string(), |(shift, unit)| format!("{}{unit}", bytes >> shift))
}
