//! One rank's totals, and the table that sums up all ranks'.

use std::collections::BTreeMap;
use std::fmt::Write;

use hashbrown::HashMap;

/// What can be said of one of the program's point-to-point messages.
#[derive(Clone, Copy)]
pub enum Route {
    Eager,
    Rendezvous,
    OneCopy,
    Unexpected,
    Migrated,
}

const ROUTES: [&str; 5] = ["sent eagerly", "sent by rendezvous", "copied once", "unexpected", "migrated"];

/// A count, bytes and nanoseconds.
type Totals = [u64; 3];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Section {
    Calls,
    Messages,
    Backends,
    /// One row, with the rank's whole time.
    Run,
}

const SECTIONS: [Section; 4] = [Section::Calls, Section::Messages, Section::Backends, Section::Run];

#[derive(Default)]
pub struct Profile {
    calls: HashMap<&'static str, Totals>,
    routes: [Totals; ROUTES.len()],
    backends: HashMap<String, Totals>,
}

fn add(totals: &mut Totals, more: Totals) {
    totals.iter_mut().zip(more).for_each(|(total, more)| *total = total.saturating_add(more));
}

impl Profile {
    pub fn call(&mut self, name: &'static str, nanoseconds: u64) {
        add(self.calls.entry(name).or_default(), [1, 0, nanoseconds]);
    }

    pub fn bytes(&mut self, name: &'static str, bytes: usize) {
        add(self.calls.entry(name).or_default(), [0, bytes as u64, 0]);
    }

    pub fn message(&mut self, route: Route, bytes: usize) {
        add(&mut self.routes[route as usize], [1, bytes as u64, 0]);
    }

    pub fn carried(&mut self, backend: &str, bytes: usize) {
        add(self.backends.entry_ref(backend).or_default(), [1, bytes as u64, 0]);
    }

    /// One line for each row, for [`Table::add`].
    pub fn to_text(&self, nanoseconds: u64) -> String {
        let line = |section: Section, name: &str, [count, bytes, time]: Totals| {
            format!("{} {count} {bytes} {time} {name}\n", section as usize)
        };
        let calls = self.calls.iter().map(|(name, totals)| line(Section::Calls, name, *totals));
        let routes = ROUTES.iter().zip(self.routes).map(|(name, totals)| line(Section::Messages, name, totals));
        let backends = self.backends.iter().map(|(name, totals)| line(Section::Backends, name, *totals));
        calls.chain(routes).chain(backends).chain([line(Section::Run, "", [0, 0, nanoseconds])]).collect()
    }
}

/// The rows of all ranks.
#[derive(Default)]
pub struct Table {
    rows: BTreeMap<(Section, String), Row>,
    ranks: u32,
}

#[derive(Default)]
struct Row {
    total: Totals,
    /// Each with the first rank that has it.
    least: [(u64, u32); 3],
    most: [(u64, u32); 3],
    /// How many ranks it covers.
    ranks: u32,
}

impl Row {
    /// Ranks come in order, and those that never came count as zero.
    fn add(&mut self, rank: u32, totals: Totals) {
        if self.ranks < rank {
            self.add(self.ranks, [0; 3]);
        }
        add(&mut self.total, totals);
        for ((least, most), value) in self.least.iter_mut().zip(&mut self.most).zip(totals) {
            if rank == 0 || value < least.0 {
                *least = (value, rank);
            }
            if value > most.0 {
                *most = (value, rank);
            }
        }
        self.ranks = rank + 1;
    }
}

impl Table {
    /// Adds the next rank's text.
    pub fn add(&mut self, text: &str) {
        let parse = |line: &str| {
            let mut words = line.splitn(5, ' ');
            let mut number = || words.next()?.parse::<u64>().ok();
            let (section, totals) = (*SECTIONS.get(number()? as usize)?, [number()?, number()?, number()?]);
            Some(((section, words.next()?.to_owned()), totals))
        };
        for (key, totals) in text.lines().filter_map(parse) {
            self.rows.entry(key).or_default().add(self.ranks, totals);
        }
        self.ranks += 1;
    }

    pub fn render(mut self) -> String {
        let ranks = self.ranks;
        self.rows.values_mut().filter(|row| row.ranks < ranks).for_each(|row| row.add(row.ranks, [0; 3]));
        let section = |wanted| {
            self.rows.iter().filter(move |((section, _), _)| *section == wanted).map(|((_, name), row)| (name, row))
        };
        let seconds = |nanoseconds: u64| format!("{:.6}", nanoseconds as f64 / 1e9);
        let heading = |title: &str, count: &str| {
            [title, count, "least", "most", "bytes", "least", "most"].map(String::from).to_vec()
        };
        let cells = |(name, Row { total, least, most, .. }): (&String, &Row)| {
            let numbers = [0, 1].into_iter().flat_map(|at| [total[at], least[at].0, most[at].0]);
            [name.clone()].into_iter().chain(numbers.map(|number| number.to_string())).collect::<Vec<_>>()
        };

        let mut calls: Vec<_> = section(Section::Calls).collect();
        calls.sort_by_key(|(_, row)| std::cmp::Reverse(row.total[2]));
        let mut lines = vec![
            [heading("Operation", "calls"), ["seconds", "least", "on", "most", "on"].map(String::from).to_vec()]
                .concat(),
        ];
        for (name, row @ Row { total, least, most, .. }) in &calls {
            let times = [
                seconds(total[2]),
                seconds(least[2].0),
                least[2].1.to_string(),
                seconds(most[2].0),
                most[2].1.to_string(),
            ];
            lines.push([cells((name, row)), times.to_vec()].concat());
        }
        let mut routes: Vec<_> = section(Section::Messages).collect();
        routes.sort_by_key(|(name, _)| ROUTES.iter().position(|route| route == name));
        lines.extend(
            [Vec::new(), heading("Point to point", "messages")].into_iter().chain(routes.into_iter().map(cells)),
        );
        lines.extend(
            [Vec::new(), heading("Sent by backend", "messages")]
                .into_iter()
                .chain(section(Section::Backends).map(cells)),
        );

        let (run, longest) = section(Section::Run).next().map_or((0, 0), |(_, row)| (row.total[2], row.most[2].0));
        let share = calls.iter().map(|(_, row)| row.total[2] as f64).sum::<f64>() / run.max(1) as f64 * 100.0;
        let title =
            format!("Weft profile: {ranks} ranks for {} s, {share:.0} % of it in these calls", seconds(longest));
        format!("{title}. Least and most are of one rank.\n\n{}", align(&lines))
    }
}

/// The first column to the left, and the rest to the right.
fn align(lines: &[Vec<String>]) -> String {
    let width = |column: usize| lines.iter().filter_map(|line| line.get(column)).map(String::len).max().unwrap_or(0);
    let mut text = String::new();
    for line in lines {
        for (column, cell) in line.iter().enumerate() {
            let width = width(column);
            let _ = if column == 0 { write!(text, "{cell:width$}") } else { write!(text, "  {cell:>width$}") };
        }
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_that_never_made_a_call_is_the_least() {
        for (absent, expected) in [
            (0, "send 5 0 3 50 0 30 5.000000 0.000000 0 3.000000 2"),
            (1, "send 4 0 3 40 0 30 4.000000 0.000000 1 3.000000 2"),
            (2, "send 3 0 2 30 0 20 3.000000 0.000000 2 2.000000 1"),
        ] {
            let mut table = Table::default();
            for rank in 0..3 {
                let mut profile = Profile::default();
                for _ in (0..=rank).filter(|_| rank != absent) {
                    profile.call("send", 1_000_000_000);
                    profile.bytes("send", 10);
                }
                table.add(&profile.to_text(0));
            }
            let text = table.render();
            let row = text.lines().find(|line| line.starts_with("send")).unwrap();
            assert_eq!(row.split_whitespace().collect::<Vec<_>>().join(" "), expected);
        }
    }
}
