//! Lists of hosts, from the command line or a file, in MPICH's, Open MPI's and the schedulers' spellings.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::net::Ipv6Addr;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::options::count;
use super::placement::cpus::Cpus;

const LARGEST_FILE: u64 = 16 << 20;

/// One mention of a host.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// As ssh takes it: perhaps `user@host`.
    pub name: String,
    /// How many ranks it takes before the next entry's turn.
    pub slots: u32,
    /// The name or address of the network interface that its ranks use.
    pub interface: Option<String>,
    /// The processors that its ranks keep to.
    pub cpus: Option<Cpus>,
}

impl Entry {
    pub fn new(name: String, slots: u32) -> Self {
        Self { name, slots, interface: None, cpus: None }
    }
}

pub fn own_name() -> &'static str {
    static NAME: LazyLock<String> = LazyLock::new(|| rustix::system::uname().nodename().to_string_lossy().into_owned());
    &NAME
}

/// A scheduler may add the domain to this machine's name, or leave it out.
pub fn is_this_machine(host: &str) -> bool {
    let short = |name: &'_ str| name.split('.').next().unwrap_or_default().to_owned();
    let own = ["localhost", "127.0.0.1", "::1", own_name(), &short(own_name())];
    own.iter().any(|name| host.eq_ignore_ascii_case(name)) || short(host).eq_ignore_ascii_case(own_name())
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

/// One entry for each host, with all its slots. A scheduler's file repeats a host for each of its cores.
pub fn merged(entries: Vec<Entry>) -> Vec<Entry> {
    let (mut hosts, mut places) = (Vec::new(), HashMap::new());
    for entry in entries {
        let slots = entry.slots;
        let place = *places.entry(identity(&entry.name)).or_insert_with(|| {
            hosts.push(Entry { slots: 0, ..entry });
            hosts.len() - 1
        });
        hosts[place].slots = hosts[place].slots.saturating_add(slots);
    }
    hosts
}

/// Reads a file of hosts, ranks or programs.
pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= LARGEST_FILE, "it is larger than {} MiB", LARGEST_FILE >> 20);
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// The lines that hold more than a comment, with their numbers.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let bare = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
    (1..).zip(bare).filter(|(_, line)| !line.is_empty())
}

pub fn from_file(path: &Path) -> Result<Vec<Entry>> {
    read(path).and_then(|text| from_text(&text)).with_context(|| format!("host file {}", path.display()))
}

fn from_text(text: &str) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for (number, line) in lines(text) {
        let items = || line.split(',').filter(|item| !item.trim().is_empty()).map(entry).collect();
        let read: Result<Vec<Entry>> = in_columns(line).map_or_else(items, |entry| entry.map(|entry| vec![entry]));
        entries.extend(read.with_context(|| format!("line {number}"))?);
    }
    ensure!(!entries.is_empty(), "it names no host");
    Ok(entries)
}

/// Reads Grid Engine's `HOST SLOTS QUEUE BINDING`, whose last two columns may be absent. A binding is `SOCKET,CORE:…`.
fn in_columns(line: &str) -> Option<Result<Entry>> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let [host, slots, ref rest @ ..] = words[..] else { return None };
    let is_count = slots.bytes().all(|byte| byte.is_ascii_digit());
    (is_count && !host.ends_with([':', ',']) && rest.len() <= 2 && !line.contains('=')).then(|| {
        let pairs = rest.get(1).filter(|binding| binding.contains(','));
        let cpus = pairs.map(|pairs| Cpus::parse_cores(&pairs.replace(':', ";").replace(',', ":"))).transpose();
        Ok(Entry { cpus: cpus.map_err(|cause| anyhow!(cause))?, ..entry(&format!("{host} slots={slots}"))? })
    })
}

/// Reads `a`, `a:2`, `[::1]:2` or `a slots=2 max_slots=4 ifhn=a-ib`.
pub fn entry(text: &str) -> Result<Entry> {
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
    let (mut name, mut most, mut interface) = (name.to_owned(), None, None);
    for word in words {
        let (key, value) = word.split_once('=').unwrap_or((word, ""));
        match key.to_ascii_lowercase().replace('-', "_").as_str() {
            "slots" | "cpu" | "count" => ensure!(slots.replace(value).is_none(), "{name} has two counts of slots"),
            "max_slots" => most = Some(value),
            "ifhn" | "iface" if !value.is_empty() => interface = Some(value.to_owned()),
            "binding" => bail!("Weft cannot honour a binding for one host: give --bind-to for all, or a --rankfile"),
            "user" | "username" => name = entry(&format!("{value}@{name}"))?.name,
            _ => bail!(
                "cannot read `{:.80}`: write a host as `{name}:2` or `{name} slots=2`",
                word.escape_debug().to_string()
            ),
        }
    }
    let read = |text: &str| count(text).map_err(|cause| anyhow!("{name} has `{text:.80}` slots: {cause}"));
    let (slots, most) = (slots.map(read).transpose()?, most.map(read).transpose()?);
    Ok(Entry { interface, ..Entry::new(name, slots.or(most).unwrap_or(1)) })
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
        let text = "# cluster\n\na:2 ifhn=a-ib\n  b\tSlots = 3 max-slots=8 # big\nc\nd : 4\ne user=me max_slots=5";
        assert_eq!(brief(from_text(text)), "a*2 b*3 c*1 d*4 me@e*5");
        assert_eq!(brief(from_text("a 4\nb 2 all.q@b UNDEFINED\nc 2 all.q@c 0,0:0,1")), "a*4 b*2 c*2");
        assert_eq!(brief(from_list("a, b:2,fd00::1,[fd00::2]:3,")), "a*1 b*2 fd00::1*1 fd00::2*3");
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, complaint) in [
            ("a\n\nb:many", "line 3: b has `many` slots"),
            ("a slots=0", "line 1: a has `0` slots"),
            ("a four", "line 1: cannot read `four`"),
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
            for Entry { name, slots, .. } in from_text(&text).unwrap_or_default() {
                prop_assert!(slots > 0 && !name.starts_with('-') && name.bytes().all(|byte| byte.is_ascii_graphic()));
            }
        }
    }
}
