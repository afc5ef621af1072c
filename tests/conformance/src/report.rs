//! The results, for people and as JUnit XML.

use std::fmt::Write;
use std::time::Duration;

use crate::Rule;

/// A rule, as a failure prints it.
pub trait Stated {
    fn name(&self) -> &'static str;
    fn text(&self) -> &'static str;
}

impl Stated for Rule {
    fn name(&self) -> &'static str {
        Rule::name(*self)
    }

    fn text(&self) -> &'static str {
        Rule::text(*self)
    }
}

#[derive(Debug)]
pub enum Ending<R = Rule> {
    Passed,
    Skipped(String),
    Failed { rule: R, seen: String },
}

struct Entry {
    name: &'static str,
    time: Duration,
    /// With the name of its rule.
    ending: Ending<&'static str>,
    /// The ranks' output; of a failure also the rule, what was seen, and the command that repeats it.
    details: String,
}

#[derive(Default)]
pub struct Report(Vec<Entry>);

impl Report {
    /// Records a case, and returns the rest of its line, and the lines below it. The output holds a backend's warnings.
    pub fn add(
        &mut self,
        name: &'static str,
        (ending, output): (Ending<impl Stated>, String),
        time: Duration,
        repeat: &str,
    ) -> String {
        let rows = match &ending {
            Ending::Failed { rule, seen } => {
                let rule = format!("{}: {}", rule.name(), rule.text());
                vec![("rule", rule), ("seen", seen.clone()), ("output", output), ("repeat", repeat.into())]
            }
            _ => vec![("output", output)],
        };
        let shown = rows.into_iter().filter(|(_, text)| !text.is_empty());
        let details: String =
            shown.map(|(label, text)| format!("    {label:<7} {}\n", text.replace('\n', "\n            "))).collect();
        let (text, ending) = match ending {
            Ending::Passed => (format!("ok ({:.2} s)\n{details}", time.as_secs_f64()), Ending::Passed),
            Ending::Skipped(why) => (format!("skipped: {why}\n{details}"), Ending::Skipped(why)),
            Ending::Failed { rule, seen } => (format!("FAILED\n{details}"), Ending::Failed { rule: rule.name(), seen }),
        };
        self.0.push(Entry { name, time, ending, details });
        text
    }

    pub fn failed(&self) -> usize {
        self.0.iter().filter(|entry| matches!(entry.ending, Ending::Failed { .. })).count()
    }

    fn skipped(&self) -> usize {
        self.0.iter().filter(|entry| matches!(entry.ending, Ending::Skipped(_))).count()
    }

    /// The last line of a run.
    pub fn summary(&self) -> String {
        let (failed, skipped) = (self.failed(), self.skipped());
        format!("{} passed, {failed} failed, {skipped} skipped", self.0.len() - failed - skipped)
    }

    pub fn junit(&self, backend: &str) -> String {
        let (tests, failed, skipped) = (self.0.len(), self.failed(), self.skipped());
        let mut xml = format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n\
             <testsuite name=\"{}\" tests=\"{tests}\" failures=\"{failed}\" errors=\"0\" skipped=\"{skipped}\">\n",
            escape(backend)
        );
        for Entry { name, time, ending, details } in &self.0 {
            let (topic, name) = name.rsplit_once('/').unwrap_or_default();
            let body = match ending {
                Ending::Passed if details.is_empty() => String::new(),
                Ending::Passed => format!("<system-out>{}</system-out>", escape(details)),
                Ending::Skipped(why) => format!("<skipped message=\"{}\"/>", escape(why)),
                Ending::Failed { rule, seen, .. } => {
                    format!("<failure type=\"{}\" message=\"{}\">{}</failure>", rule, escape(seen), escape(details))
                }
            };
            let (class, time) = (topic.replace('/', "."), time.as_secs_f64());
            let _ =
                writeln!(xml, "<testcase classname=\"{class}\" name=\"{name}\" time=\"{time:.3}\">{body}</testcase>");
        }
        xml + "</testsuite>\n</testsuites>\n"
    }
}

/// XML has no way to write most control characters.
fn escape(text: &str) -> String {
    quick_xml::escape::escape(text.replace(|c: char| c.is_control() && c != '\n', " ")).into_owned()
}
