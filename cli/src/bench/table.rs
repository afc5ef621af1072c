//! The results as text: a table for each test, with a column for each backend and layer.

use std::collections::BTreeSet;
use std::fmt::{Error, Write};

use super::{Results, short};

/// Three digits, or more before the point.
fn digits(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 4.0) as usize)
}

pub fn write(results: &Results) -> Result<String, Error> {
    let mut text = String::new();
    for backend in results.backends.iter().filter(|backend| !backend.provider.is_empty()) {
        writeln!(text, "{}: {}", backend.name, backend.provider)?;
    }
    let machines = if results.machines == 1 { "one machine".into() } else { format!("{} machines", results.machines) };
    writeln!(text, "On {machines}; collectives have {} ranks. A dash: the backend lacks it.", results.ranks)?;
    for test in results.tests() {
        let all = results.series(test);
        let width = |title: &str| title.chars().count().max(8) + 2;
        write!(text, "\n{}: {}, in {}\n{:>8}", test.name(), test.title(), test.unit(), "bytes")?;
        all.iter().try_for_each(|series| write!(text, "{:>1$}", series.title, width(&series.title)))?;
        for bytes in all.iter().flat_map(|series| &series.points).map(|(bytes, _)| *bytes).collect::<BTreeSet<_>>() {
            write!(text, "\n{:>8}", short(bytes))?;
            for series in &all {
                let value = series
                    .points
                    .iter()
                    .find(|(size, _)| *size == bytes)
                    .map_or("-".into(), |(_, value)| digits(*value));
                write!(text, "{value:>0$}", width(&series.title))?;
            }
        }
        text.push('\n');
    }
    for (name, tuned) in results.backends.iter().filter_map(|backend| Some((&backend.name, backend.tuning.as_ref()?))) {
        writeln!(text, "\ntuning of {name}\n{:>13}{:>10}{:>10}{:>10}", "", "now", "best", "speed-up")?;
        for choice in &tuned.choices {
            writeln!(
                text,
                "{:>13}{:>10}{:>10}{:>10.2}",
                choice.field,
                short(choice.own),
                short(choice.best),
                choice.speedup
            )?;
        }
    }
    if let Some(setting) = results.setting() {
        writeln!(text, "\nTo apply the best sizes:\nexport {}", shlex::try_quote(&setting).map_err(|_| Error)?)?;
    }
    Ok(text)
}
