//! The tables that sum up all ranks' records.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;

use super::ROUTES;
use super::record::{Record, Totals, add, kind};

/// The most lines in the tables of call sites, of pairs of ranks, and of ranks that were waited for.
const SITES: usize = 20;
const PAIRS: usize = 64;
const LAGGARDS: usize = 5;

type Lines = Vec<Vec<String>>;

#[derive(Default)]
pub struct Profile {
    /// By the kind of row, and its name.
    spreads: BTreeMap<(u32, String), Spread>,
    /// By the call's name, and its stack.
    sites: BTreeMap<(String, String), Site>,
    /// The heaviest so far: bytes, messages, sender and receiver.
    pairs: Vec<(Reverse<u64>, u64, u32, u32)>,
    /// The pairs, messages and bytes that `pairs` no longer holds.
    lighter_pairs: Totals,
    /// For each rank that has been added, its time outside MPI.
    outside: BTreeMap<u32, u64>,
    /// For each rank, how long the others' sends and receives waited for it.
    awaited: BTreeMap<u32, u64>,
    run_time: u64,
    longest_run: u64,
}

/// One row's totals over all ranks.
#[derive(Default)]
struct Spread {
    total: Totals,
    /// Each with the first rank that has it.
    least: [(u64, u32); 3],
    most: [(u64, u32); 3],
    ranks: usize,
}

#[derive(Default)]
struct Site {
    totals: Totals,
    is_collective: bool,
    /// The time of each rank that called there.
    times: BTreeMap<u32, u64>,
}

impl Spread {
    fn add(&mut self, rank: u32, totals: Totals) {
        add(&mut self.total, totals);
        for ((least, most), value) in self.least.iter_mut().zip(&mut self.most).zip(totals) {
            if self.ranks == 0 || value < least.0 {
                *least = (value, rank);
            }
            if self.ranks == 0 || value > most.0 {
                *most = (value, rank);
            }
        }
        self.ranks += 1;
    }

    fn cells(&self, name: &str) -> Vec<String> {
        let numbers = [0, 1].into_iter().flat_map(|at| [self.total[at], self.least[at].0, self.most[at].0]);
        [name.to_owned()].into_iter().chain(numbers.map(|number| number.to_string())).collect()
    }
}

impl Site {
    fn absorb(&mut self, other: Self) {
        add(&mut self.totals, other.totals);
        self.is_collective |= other.is_collective;
        other.times.into_iter().for_each(|(rank, time)| *self.times.entry(rank).or_default() += time);
    }
}

impl Profile {
    pub fn add(&mut self, rank: u32, record: &Record) {
        let mut own: BTreeMap<(u32, String), Totals> = ROUTES.map(|name| ((kind::ROUTE, name.into()), [0; 3])).into();
        for row in &record.rows {
            let (name, [count, bytes, time]) = (record.name(row.name), row.totals);
            if row.kind == kind::PEER {
                self.pairs.extend((count > 0).then_some((Reverse(bytes), count, rank, row.peer)));
                *self.awaited.entry(row.peer).or_default() += if row.peer == rank { 0 } else { time };
                continue;
            }
            let is_call = matches!(row.kind, kind::CALL | kind::COLLECTIVE);
            add(own.entry((if is_call { kind::CALL } else { row.kind }, name.into())).or_default(), row.totals);
            if is_call {
                let site = Site {
                    totals: row.totals,
                    is_collective: row.kind == kind::COLLECTIVE,
                    times: [(rank, time)].into(),
                };
                self.sites.entry((name.into(), record.name(row.site).into())).or_default().absorb(site);
            }
        }
        // A rank that lacks a row counts as zero in it.
        self.spreads.iter_mut().for_each(|(key, spread)| spread.add(rank, own.remove(key).unwrap_or_default()));
        for (key, totals) in own {
            let spread = self.spreads.entry(key).or_default();
            self.outside.keys().take(1).for_each(|first| spread.add(*first, [0; 3]));
            spread.add(rank, totals);
        }
        self.pairs.sort_by_key(|&(bytes, _, from, to)| (bytes, from, to));
        for (Reverse(bytes), messages, ..) in self.pairs.drain(PAIRS.min(self.pairs.len())..) {
            add(&mut self.lighter_pairs, [1, messages, bytes]);
        }
        self.outside.insert(rank, record.header.outside);
        self.run_time = self.run_time.saturating_add(record.run_time());
        self.longest_run = self.longest_run.max(record.run_time());
    }

    pub fn render(mut self, name_sites: impl FnOnce(&[&str]) -> Vec<String>) -> String {
        let places = name_sites(&self.sites.keys().map(|(_, stack)| stack.as_str()).collect::<Vec<_>>());
        let mut places = places.into_iter();
        // Several stacks may lead to one line of the program.
        for ((name, _), site) in std::mem::take(&mut self.sites) {
            self.sites.entry((name, places.next().unwrap_or_default())).or_default().absorb(site);
        }
        let share = self.section(kind::CALL).map(|(_, spread)| spread.total[2] as f64).sum::<f64>()
            / self.run_time.max(1) as f64;
        let title = format!(
            "Weft profile: {} ranks for {} s, {:.0} % of it in these calls. Least and most are of one rank.\n",
            self.outside.len(),
            seconds(self.longest_run),
            share * 100.0
        );
        let parts = [title, align(&self.operations(), 1), align(&self.call_sites(), 2), self.pairs(), self.laggards()];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
    }

    fn section(&self, wanted: u32) -> impl Iterator<Item = (&str, &Spread)> {
        self.spreads
            .iter()
            .filter(move |((kind, _), _)| *kind == wanted)
            .map(|((_, name), spread)| (name.as_str(), spread))
    }

    fn operations(&self) -> Lines {
        let heading = |title: &str, count: &str| words([title, count, "least", "most", "bytes", "least", "most"]);
        let mut calls: Vec<_> = self.section(kind::CALL).collect();
        calls.sort_by_key(|(_, spread)| Reverse(spread.total[2]));
        let mut lines = vec![[heading("Operation", "calls"), words(["seconds", "least", "on", "most", "on"])].concat()];
        for (name, spread) in calls {
            let ((least, on_least), (most, on_most)) = (spread.least[2], spread.most[2]);
            let times =
                [seconds(spread.total[2]), seconds(least), on_least.to_string(), seconds(most), on_most.to_string()];
            lines.push([spread.cells(name), times.into()].concat());
        }
        let mut routes: Vec<_> = self.section(kind::ROUTE).collect();
        routes.sort_by_key(|(name, _)| ROUTES.iter().position(|route| route == name));
        for (title, rows) in [("Point to point", routes), ("Sent by backend", self.section(kind::BACKEND).collect())] {
            lines.extend([Vec::new(), heading(title, "messages")]);
            lines.extend(rows.into_iter().map(|(name, spread)| spread.cells(name)));
        }
        lines
    }

    fn call_sites(&self) -> Lines {
        let mut sites: Vec<_> = self.sites.iter().collect();
        sites.sort_by_key(|(_, site)| Reverse(site.totals[2]));
        let lines =
            sites.into_iter().take(SITES).map(|((name, place), Site { totals: [calls, bytes, time], times, .. })| {
                let place = if place.is_empty() { "?" } else { place };
                words([place, name, &times.len().to_string(), &calls.to_string(), &bytes.to_string(), &seconds(*time)])
            });
        [words(["Call site", "operation", "ranks", "calls", "bytes", "seconds"])].into_iter().chain(lines).collect()
    }

    fn pairs(&self) -> String {
        if self.pairs.is_empty() {
            return String::new();
        }
        let line = |who: String, messages: u64, bytes: u64| vec![who, messages.to_string(), bytes.to_string()];
        let mut lines = vec![words(["Who sent to whom", "messages", "bytes"])];
        lines.extend(
            self.pairs
                .iter()
                .map(|&(Reverse(bytes), messages, from, to)| line(format!("{from} -> {to}"), messages, bytes)),
        );
        if let [pairs @ 1..=u64::MAX, messages, bytes] = self.lighter_pairs {
            lines.push(line(format!("{pairs} lighter pairs"), messages, bytes));
        }
        align(&lines, 1)
    }

    /// A rank holds up the others by no more than they waited for it, and by no more than it computed longer than they
    /// did. The second bound acquits a rank that was late only because it waited itself.
    fn laggards(&self) -> String {
        // In a collective, the rank that comes last waits least.
        let mut late: BTreeMap<u32, u64> = BTreeMap::new();
        for Site { times, .. } in self.sites.values().filter(|site| site.is_collective) {
            let longest = times.values().copied().max().unwrap_or(0);
            times.iter().for_each(|(rank, time)| *late.entry(*rank).or_default() += longest - time);
        }
        let least_outside = self.outside.values().copied().min().unwrap_or(0);
        let judge = |(&rank, &outside): (&u32, &u64)| {
            let [awaited, late] = [&self.awaited, &late].map(|times| times.get(&rank).copied().unwrap_or(0));
            (Reverse(awaited.saturating_add(late).min(outside - least_outside)), rank, [outside, awaited, late])
        };
        let mut ranks: Vec<_> = self.outside.iter().map(judge).filter(|(Reverse(delay), ..)| *delay > 0).collect();
        ranks.sort_unstable();
        let Some((_, worst, _)) = ranks.first() else { return String::new() };
        let mut lines = vec![words(["Waited for", "held up", "outside MPI", "by messages", "in collectives"])];
        for (Reverse(delay), rank, times) in ranks.iter().take(LAGGARDS) {
            lines.push([format!("rank {rank}"), seconds(*delay)].into_iter().chain(times.map(seconds)).collect());
        }
        format!("{}The others waited most for rank {worst}.\n", align(&lines, 1))
    }
}

fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(String::from).into()
}

fn seconds(nanoseconds: u64) -> String {
    format!("{:.6}", nanoseconds as f64 / 1e9)
}

/// The first `left` columns to the left, and the rest to the right.
fn align(lines: &[Vec<String>], left: usize) -> String {
    let width = |column: usize| lines.iter().filter_map(|line| line.get(column)).map(String::len).max().unwrap_or(0);
    let mut text = String::new();
    for line in lines {
        for (column, cell) in line.iter().enumerate() {
            let (gap, width) = (if column == 0 { "" } else { "  " }, width(column));
            let _ =
                if column < left { write!(text, "{gap}{cell:width$}") } else { write!(text, "{gap}{cell:>width$}") };
        }
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::super::record::{Part, Row, Store};
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    /// The profile of ranks that have each spent some seconds outside MPI, and have these rows named `send`.
    fn profile_of(ranks: &[(u64, Vec<Row>)]) -> String {
        let mut profile = Profile::default();
        for (rank, (outside, rows)) in (0..).zip(ranks) {
            let (mut store, _) = Store::new(1, 0, false).unwrap();
            let name = store.add_name(b"send");
            store.header().outside = outside * SECOND;
            rows.iter().for_each(|row| _ = store.append(Part::Rows, &[Row { name, ..*row }]));
            profile.add(rank, &store.copy());
        }
        profile.render(|_| Vec::new()).split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_rank_that_never_made_a_call_is_the_least() {
        for (absent, expected) in [
            (0, "send 5 0 3 50 0 30 5.000000 0.000000 0 3.000000 2"),
            (1, "send 4 0 3 40 0 30 4.000000 0.000000 1 3.000000 2"),
            (2, "send 3 0 2 30 0 20 3.000000 0.000000 2 2.000000 1"),
        ] {
            let call = Row { totals: [1, 10, SECOND], ..Row::default() };
            let text = profile_of(&[0, 1, 2].map(|rank| (0, vec![call; if rank == absent { 0 } else { rank + 1 }])));
            assert!(text.lines().any(|line| line == expected), "{text}");
        }
    }

    #[test]
    fn a_rank_that_was_late_only_because_it_waited_is_not_blamed() {
        let waits_for =
            |peer, seconds| vec![Row { kind: kind::PEER, peer, totals: [0, 0, seconds * SECOND], ..Row::default() }];
        let text = profile_of(&[(1, waits_for(1, 6)), (1, waits_for(2, 5)), (6, Vec::new())]);
        assert!(text.contains("most for rank 2") && !text.contains("rank 1"), "{text}");
    }

    #[test]
    fn pairs_beyond_the_table_are_summed() {
        let rows: Vec<_> =
            (0..10).map(|peer| Row { kind: kind::PEER, peer, totals: [2, 8, 0], ..Row::default() }).collect();
        assert!(profile_of(&vec![(0, rows); 10]).contains("36 lighter pairs 72 288"));
    }
}
