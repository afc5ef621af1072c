//! The values of `--map-by`, `--bind-to` and `--rank-by`, in Open MPI's and MPICH's words.

use super::cpus::Cpus;
use super::{Binding, Mapping, Numbering, Placement};
use crate::mpiexec::options::count;
use crate::topology::{Level, Set, parse_list};

const PARTS: &str = "hwthread, core, l2cache, l3cache, numa or socket";

fn level(word: &str) -> Option<Level> {
    Some(match word {
        "hwthread" | "hwthreads" | "thread" => Level::Hwthread,
        "core" | "cores" | "l1cache" | "l1dcache" | "l1ucache" => Level::Core,
        "l2cache" | "l2dcache" | "l2ucache" => Level::L2cache,
        "l3cache" | "l3dcache" | "l3ucache" => Level::L3cache,
        "numa" => Level::Numa,
        "socket" | "sockets" | "package" => Level::Socket,
        _ => return None,
    })
}

/// Splits at colons and commas, into lower case. A list of cores keeps its commas, and a file's name all that follows it.
fn words(text: &str) -> Vec<String> {
    let (text, file) = text.split_at(text.to_ascii_lowercase().find("file=").unwrap_or(text.len()));
    let lower = text.to_ascii_lowercase();
    let words =
        lower.split(':').flat_map(|word| word.splitn(if word.starts_with("pe-list=") { 1 } else { usize::MAX }, ','));
    let file = file.get("file=".len()..).map(|path| format!("file={path}"));
    words.map(|word| word.trim().to_owned()).chain(file).collect()
}

impl Placement {
    pub fn map_by(&mut self, text: &str) -> Result<(), String> {
        let words = words(text);
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let (by_host, within_host, modifiers) = match words[..] {
            ["", ref rest @ ..] => (self.by_host, self.within_host, rest),
            ["slot" | "seq" | "rankfile" | "board" | "machine", ref rest @ ..] => (false, Mapping::Packed, rest),
            ["node", ref rest @ ..] => (true, Mapping::Packed, rest),
            ["ppr", ranks, "node" | "board", ref rest @ ..] => {
                self.ranks_per_host = Some(count(ranks)?);
                (false, Mapping::Packed, rest)
            }
            ["ppr", ranks, part, ref rest @ ..] => {
                let level = level(part).ok_or_else(|| format!("`{part}` is not node, {PARTS}"))?;
                self.hwthreads |= level == Level::Hwthread;
                (false, Mapping::PerPart(count(ranks)?, level), rest)
            }
            [part, ref rest @ ..] if !part.starts_with("pe-list=") => {
                let level = level(part).ok_or_else(|| format!("`{part}` is not node, slot, ppr:N:PART, {PARTS}"))?;
                self.hwthreads |= level == Level::Hwthread;
                (false, if level <= Level::Core { Mapping::Packed } else { Mapping::Spread(level) }, rest)
            }
            ref all => (false, Mapping::Packed, all),
        };
        (self.by_host, self.within_host) = (by_host, within_host);
        modifiers.iter().try_for_each(|modifier| self.modify(modifier))?;
        match words[0] == "rankfile" && self.rank_file.is_none() {
            true => Err("name the file, as in rankfile:file=NAME".into()),
            false => Ok(()),
        }
    }

    fn modify(&mut self, modifier: &str) -> Result<(), String> {
        match modifier.split_once('=').unwrap_or((modifier, "")) {
            ("" | "1" | "inherit" | "noinherit", "") => {}
            ("pe", cores) => self.cpus_per_rank = Some(count(cores)?),
            ("pe-list", list) => self.cpu_list = Some(Cpus::parse_cores(list)?),
            ("file", path) => self.rank_file = Some(path.into()),
            ("oversubscribe", "") => self.oversubscribe = Some(true),
            ("nooversubscribe", "") => self.oversubscribe = Some(false),
            ("nolocal", "") => self.no_local = true,
            ("hwtcpus" | "corecpus", "") => self.hwthreads = modifier == "hwtcpus",
            ("ordered", "") => self.binding = Binding::To(Level::Core, None),
            ("span", "") => (self.by_host, self.numbering) = (true, Numbering::Fill),
            (stride, "") if self.within_host == Mapping::Packed && count(stride).is_ok() => {
                self.within_host = Mapping::Strided(count(stride)?);
            }
            _ => return Err(format!("Weft cannot honour `{modifier}` here")),
        }
        Ok(())
    }

    pub fn bind_to(&mut self, text: &str) -> Result<(), String> {
        let lower = text.trim().to_ascii_lowercase();
        if let Some(lists) = lower.strip_prefix("user:") {
            let list = |list: &str| parse_list(&list.replace('+', ",")).map(Set::from_iter);
            let lists = lists.split(',').map(list).collect::<Option<_>>();
            self.binding = Binding::Lists(lists.ok_or("expected processors for each rank, as in user:0+2,1+3")?);
            return Ok(());
        }
        let mut words = lower.split([':', ',']).map(str::trim);
        self.binding = match words.next().unwrap_or_default() {
            "auto" => Binding::Auto,
            "none" | "board" | "machine" => Binding::None,
            "rr" => Binding::RoundRobin,
            "cpu-list" => Binding::To(Level::Core, None),
            part => {
                Binding::To(level(part).ok_or_else(|| format!("`{part}` is not auto, none, user:LIST, {PARTS}"))?, None)
            }
        };
        for modifier in words {
            match (modifier, &mut self.binding) {
                ("overload-allowed" | "overload", _) => self.oversubscribe = self.oversubscribe.or(Some(true)),
                ("no-overload", _) => self.oversubscribe = Some(false),
                ("if-supported" | "ordered", _) => {}
                (parts, Binding::To(_, width)) if count(parts).is_ok() => *width = count(parts).ok(),
                _ => return Err(format!("Weft cannot honour `{modifier}` here")),
            }
        }
        Ok(())
    }

    pub fn rank_by(&mut self, text: &str) -> Result<(), String> {
        self.numbering = match words(text).iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["slot"] => Numbering::Slot,
            ["node"] => Numbering::HostsInTurn,
            ["fill" | "core" | "hwthread"] | [_, "fill"] => Numbering::Fill,
            [part] if level(part).is_some() => Numbering::PartsInTurn,
            _ => return Err(format!("Weft can number ranks by slot, node, fill, {PARTS}")),
        };
        Ok(())
    }
}
