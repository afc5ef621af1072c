//! What `weft info` and `weft conform` do for an accelerator.

use std::io::{Write, stdout};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result};
use object::{Object, ObjectSymbol};
use serde::Serialize;
use weft_backend::accelerator::instance::Instance;
use weft_backend::accelerator::registry::{self, Candidate, Plugin};
use weft_backend::settings::Settings;
use weft_conformance::Report;
use weft_conformance::accelerator::{Case, Suite};

/// The accelerator that a name or a path stands for, if it is one. Nothing is loaded, for that might crash.
pub fn named(settings: &Settings, name: &str) -> Option<Candidate> {
    let exports_table = |path: &Path| {
        let bytes = fs::read(path).ok()?;
        let file = object::File::parse(&*bytes).ok()?;
        Some(file.dynamic_symbols().any(|symbol| symbol.name() == Ok("weft_accelerator_v1")))
    };
    registry::find(settings, name).ok().filter(|candidate| exports_table(&candidate.path) == Some(true))
}

#[derive(Default, Serialize)]
pub struct Description {
    pub name: String,
    pub path: String,
    pub version: Option<String>,
    pub kinds: Vec<String>,
    pub devices: Option<u32>,
    pub usable: bool,
    pub error: Option<String>,
}

/// Opens an accelerator, and starts its driver.
pub fn examine(Candidate { name, path }: Candidate) -> Description {
    let mut it = Description { name, path: path.display().to_string(), ..Description::default() };
    let mut open = || -> Result<()> {
        let plugin = Plugin::load(&path)?;
        (it.version, it.kinds) = (Some(plugin.release()), plugin.kinds());
        let devices = Instance::open(plugin, None).and_then(|opened| opened.count_devices());
        it.devices = Some(devices.map_err(|failure| anyhow::anyhow!(failure.cause))?);
        anyhow::ensure!(it.devices != Some(0), "its driver finds no device");
        Ok(())
    };
    let error = open().err().map(|error| error.to_string());
    Description { usable: error.is_none(), error, ..it }
}

/// Runs the cases once, or with new seeds for as long as a `soak` lasts and none fails.
pub fn conform(name: &str, cases: &[Case], seed: u64, time_limit: Duration, soak: Duration) -> Result<Report> {
    let arguments = ["conform", "--", name].map(Into::into).into();
    let mut suite = Suite { program: env::current_exe()?, arguments, seed, time_limit };
    let (mut report, began) = (Report::default(), Instant::now());
    let width = cases.iter().map(|case| case.name.len()).max().unwrap_or(0);
    loop {
        writeln!(stdout(), "{} cases on {name}, with seed {}", cases.len(), suite.seed)?;
        for case in cases {
            let started = Instant::now();
            let result = suite.run(case).with_context(|| format!("cannot run {}", case.name))?;
            let repeat = format!("weft conform {} {} --seed {}", shlex::try_quote(name)?, case.name, suite.seed);
            write!(stdout(), "{:width$}  {}", case.name, report.add(case.name, result, started.elapsed(), &repeat))?;
        }
        if report.failed() > 0 || began.elapsed() >= soak {
            return Ok(report);
        }
        suite.seed = suite.seed.wrapping_add(1);
    }
}
