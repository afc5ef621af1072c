//! Splits by hardware. A rank belongs to a core, a cache or a package if all the processors that it may run on do.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use rustix::thread::{CpuSet, sched_getaffinity};

use crate::{Comm, Result};

/// A kind of hardware resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hardware {
    Machine,
    Package,
    Die,
    NumaNode,
    L3Cache,
    L2Cache,
    L1Cache,
    Core,
    Thread,
}

impl Hardware {
    /// From the largest to the smallest, as on most machines.
    pub const ALL: [Self; 9] = {
        use Hardware::*;
        [Machine, Package, Die, NumaNode, L3Cache, L2Cache, L1Cache, Core, Thread]
    };

    /// hwloc's name for it, and then the other names that MPICH and Open MPI accept.
    fn names(self) -> &'static [&'static str] {
        match self {
            Self::Machine => &["Machine", "host", "node", "mpi_shared_memory"],
            Self::Package => &["Package", "socket"],
            Self::Die => &["Die"],
            Self::NumaNode => &["NUMANode", "numa"],
            Self::L3Cache => &["L3Cache", "l3", "l3dcache", "l3ucache"],
            Self::L2Cache => &["L2Cache", "l2", "l2dcache", "l2ucache"],
            Self::L1Cache => &["L1Cache", "l1", "l1dcache", "l1ucache"],
            Self::Core => &["Core"],
            Self::Thread => &["PU", "hwthread"],
        }
    }

    /// Its name in info objects, such as `hwloc://Core`.
    pub fn uri(self) -> String {
        format!("hwloc://{}", self.names()[0])
    }

    pub fn named(name: &str) -> Option<Self> {
        let name = name.trim().to_ascii_lowercase();
        let name = name.strip_prefix("hwloc://").unwrap_or(&name);
        Self::ALL.into_iter().find(|kind| kind.names().iter().any(|known| known.eq_ignore_ascii_case(name)))
    }

    /// Whether the calling thread is confined to one resource of this kind.
    pub fn confines_caller(self) -> bool {
        self.of_caller().is_some()
    }

    fn of_caller(self) -> Option<u64> {
        let allowed = sched_getaffinity(None).ok()?;
        self.holding(Path::new("/sys/devices/system/cpu"), (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)))
    }

    /// A number for the one resource that has all of `processors`, in a folder like Linux's description of them.
    fn holding(self, folder: &Path, processors: impl Iterator<Item = usize>) -> Option<u64> {
        let mut resources = processors.map(|processor| self.of_processor(&folder.join(format!("cpu{processor}"))));
        let first = resources.next()??;
        let mut hasher = DefaultHasher::new();
        first.hash(&mut hasher);
        resources.all(|other| other.as_ref() == Some(&first)).then(|| hasher.finish())
    }

    /// Text that is equal for exactly the processors of one resource.
    fn of_processor(self, processor: &Path) -> Option<String> {
        let read = |file: PathBuf| fs::read_to_string(file).ok();
        let cache = |level: &str| {
            let mut caches = fs::read_dir(processor.join("cache")).ok()?.flatten().map(|entry| entry.path());
            let says = |cache: &Path, file, value| read(cache.join(file)).is_some_and(|text| text.trim() == value);
            let found = caches.find(|cache| says(cache, "level", level) && !says(cache, "type", "Instruction"))?;
            read(found.join("shared_cpu_list"))
        };
        match self {
            Self::Machine => Some(String::new()),
            Self::Package => read(processor.join("topology/core_siblings_list")),
            Self::Die => read(processor.join("topology/die_cpus_list")),
            Self::NumaNode => {
                let entries = fs::read_dir(processor).ok()?.flatten();
                let mut names = entries.filter_map(|entry| entry.file_name().into_string().ok());
                // A kernel without NUMA names no node.
                Some(names.find(|name| name.starts_with("node")).unwrap_or_default())
            }
            Self::L3Cache => cache("3"),
            Self::L2Cache => cache("2"),
            Self::L1Cache => cache("1"),
            Self::Core => read(processor.join("topology/thread_siblings_list")),
            Self::Thread => Some(processor.display().to_string()),
        }
    }
}

impl Comm {
    /// The members that are confined to the same resource. One that is not, or that names no kind, gets none.
    pub fn split_by_hardware(&self, kind: Option<Hardware>, key: i32) -> Result<Option<Self>> {
        let (process, own) = (self.process(), self.process().own());
        let colour = kind.and_then(Hardware::of_caller).map(|resource| resource.wrapping_add(process.node_of(own)));
        self.split_by_type(colour, key, false)
    }

    /// The split by the largest kind of resource that does not hold all members, and that kind.
    pub fn split_by_next_hardware(&self, key: i32) -> Result<Option<(Self, Hardware)>> {
        for kind in Hardware::ALL {
            // If one member gets the whole group then all do, so they go on or stop together.
            let part = self.split_by_hardware(Some(kind), key)?;
            if part.as_ref().is_none_or(|part| part.size() < self.size()) {
                return Ok(part.map(|part| (part, kind)));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_belongs_to_the_resources_that_have_all_its_processors() {
        // Two packages, each a NUMA node with one L3 cache and two cores of two threads.
        let machine = tempfile::tempdir().unwrap();
        for cpu in 0..8 {
            let list = |width: usize| format!("{}-{}\n", cpu / width * width, cpu / width * width + width - 1);
            for (file, text) in [
                ("topology/thread_siblings_list".into(), list(2)),
                ("topology/core_siblings_list".into(), list(4)),
                ("cache/index3/level".into(), "3\n".into()),
                ("cache/index3/shared_cpu_list".into(), list(4)),
                (format!("node{}", cpu / 4), String::new()),
            ] {
                let path = machine.path().join(format!("cpu{cpu}/{file}"));
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, text).unwrap();
            }
        }
        let of = |name, cpus: &[usize]| Hardware::named(name).unwrap().holding(machine.path(), cpus.iter().copied());
        for (name, width) in [("hwloc://PU", 1), (" Core", 2), ("l3cache", 4), ("NUMA", 4), ("socket", 4), ("host", 8)]
        {
            for (a, b) in (0..8).flat_map(|a| (0..8).map(move |b| (a, b))) {
                assert_eq!(of(name, &[a]).unwrap() == of(name, &[b]).unwrap(), a / width == b / width, "{name}");
                assert_eq!(of(name, &[a, b]).is_some(), a / width == b / width, "{name}");
            }
        }
        assert_eq!(of("L2Cache", &[0]), None);
    }
}
