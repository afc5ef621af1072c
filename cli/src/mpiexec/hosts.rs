//! Lists of hosts, from the command line or a file, in MPICH's and Open MPI's spellings.

use std::fs::File;
use std::io::Read;
use std::net::Ipv6Addr;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::options::count;

const LARGEST_FILE: u64 = 16 << 20;

/// One mention of a host.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// As ssh takes it: perhaps `user@host`.
    pub name: String,
    /// How many ranks it takes before the next entry's turn.
    pub slots: u32,
}

pub fn is_this_machine(host: &str) -> bool {
    static NAME: LazyLock<String> = LazyLock::new(|| rustix::system::uname().nodename().to_string_lossy().into_owned());
    let short = NAME.split('.').next().unwrap_or_default();
    ["localhost", "127.0.0.1", "::1", &NAME, short].iter().any(|name| host.eq_ignore_ascii_case(name))
}

/// What all the names of one host have in common.
pub fn identity(host: &str) -> String {
    if is_this_machine(host) { "localhost".into() } else { host.to_ascii_lowercase() }
}

/// Reads `a,b:2`.
pub fn from_list(list: &str) -> Result<Vec<Entry>> {
    let items = list.split(',').filter(|item| !item.trim().is_empty());
    let entries: Vec<_> = items.map(entry).collect::<Result<_>>().context("--hosts")?;
    ensure!(!entries.is_empty(), "--hosts names no host");
    Ok(entries)
}

pub fn from_file(path: &Path) -> Result<Vec<Entry>> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= LARGEST_FILE, "it is larger than {} MiB", LARGEST_FILE >> 20);
        from_text(&String::from_utf8_lossy(&bytes))
    };
    read().with_context(|| format!("host file {}", path.display()))
}

fn from_text(text: &str) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
    for (number, line) in (1..).zip(lines) {
        let line = line.split('#').next().unwrap_or_default();
        for item in line.split(',').filter(|item| !item.trim().is_empty()) {
            entries.push(entry(item).with_context(|| format!("line {number}"))?);
        }
    }
    ensure!(!entries.is_empty(), "it names no host");
    Ok(entries)
}

/// Reads `a`, `a:2`, `[::1]:2` or `a slots=2 max_slots=4`.
fn entry(text: &str) -> Result<Entry> {
    let tight = |text: &str, mark: &str| text.split(mark).map(str::trim).collect::<Vec<_>>().join(mark);
    let text = tight(&tight(text, "="), ":");
    let mut words = text.split_whitespace();
    let first = words.next().unwrap_or_default();
    let (name, mut slots) = match first.rsplit_once(':') {
        Some((name, slots)) if first.parse::<Ipv6Addr>().is_err() && !first.ends_with(']') => (name, Some(slots)),
        _ => (first, None),
    };
    let bracketed = name.strip_prefix('[').and_then(|name| name.strip_suffix(']'));
    let name = bracketed.unwrap_or(name);
    // A leading dash would reach ssh as an option.
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._@".contains(&byte));
    ensure!(
        plain && !name.is_empty() && !name.starts_with('-') && name.len() < 256 || name.parse::<Ipv6Addr>().is_ok(),
        "`{:.80}` is not the name of a host",
        first.escape_debug().to_string()
    );
    // ssh would take the 4 of `a,4` for the address 0.0.0.4.
    ensure!(name.parse::<u16>().is_err(), "`{name}` is not the name of a host: write a count as `HOST:{name}`");
    let (mut name, mut most) = (name.to_owned(), None);
    for word in words {
        let (key, value) = word.split_once('=').unwrap_or((word, ""));
        match key.to_ascii_lowercase().replace('-', "_").as_str() {
            "slots" | "cpu" | "count" => ensure!(slots.replace(value).is_none(), "{name} has two counts of slots"),
            "max_slots" => most = Some(value),
            "user" | "username" => name = entry(&format!("{value}@{name}"))?.name,
            _ => bail!(
                "cannot read `{:.80}`: write a host as `{name}:2` or `{name} slots=2`",
                word.escape_debug().to_string()
            ),
        }
    }
    let read = |text: &str| count(text).map_err(|cause| anyhow!("{name} has `{text:.80}` slots: {cause}"));
    let (slots, most) = (slots.map(read).transpose()?, most.map(read).transpose()?);
    Ok(Entry { name, slots: slots.or(most).unwrap_or(1) })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn brief(entries: Result<Vec<Entry>>) -> String {
        let entries =
            entries.map(|entries| entries.iter().map(|e| format!("{}*{}", e.name, e.slots)).collect::<Vec<_>>());
        entries.map_or_else(|error| format!("{error:#}"), |entries| entries.join(" "))
    }

    #[test]
    fn both_spellings_work_as_people_type_them() {
        let text =
            "\u{feff}# cluster\r\n\r\na:2\r\n  b\tSlots = 3 max-slots=8 # big\r\nc\rd : 4\ne user=me max_slots=5";
        assert_eq!(brief(from_text(text)), "a*2 b*3 c*1 d*4 me@e*5");
        assert_eq!(brief(from_list("a, b:2,fd00::1,[fd00::2]:3,")), "a*1 b*2 fd00::1*1 fd00::2*3");
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, complaint) in [
            ("a\n\nb:many", "line 3: b has `many` slots"),
            ("a slots=0", "line 1: a has `0` slots"),
            ("a 4", "line 1: cannot read `4`"),
            ("a,4", "line 1: `4` is not the name of a host: write a count as `HOST:4`"),
            ("a:2 slots=3", "line 1: a has two counts"),
            ("-oOption", "line 1: `-oOption` is not the name"),
            ("# none", "it names no host"),
        ] {
            assert!(brief(from_text(text)).starts_with(complaint), "{}", brief(from_text(text)));
        }
    }

    proptest! {
        #[test]
        fn fuzz_host_file(text in r"(a|-|slots|user|[0-9]{1,11}|[:=,#@\[\] \n\r]|\PC){0,20}") {
            for Entry { name, slots } in from_text(&text).unwrap_or_default() {
                prop_assert!(slots > 0 && !name.starts_with('-') && name.bytes().all(|byte| byte.is_ascii_graphic()));
            }
        }
    }
}
