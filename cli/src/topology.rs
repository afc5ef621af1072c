//! The machine's parts as hwloc sees them. Loading that picture takes longer than a whole short job, so `mpiexec`
//! runs `weft topology` only for a binding that needs it.

use anyhow::Result;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Level {
    Core,
    L2cache,
    L3cache,
    Numa,
    Socket,
}

/// Prints the processors of each part, as in `0,1,8,9`.
#[cfg(feature = "hwloc")]
pub fn print(level: Level) -> Result<()> {
    use std::io::Write;

    use hwlocality::object::types::ObjectType;

    let kind = match level {
        Level::Core => ObjectType::Core,
        Level::L2cache => ObjectType::L2Cache,
        Level::L3cache => ObjectType::L3Cache,
        Level::Numa => ObjectType::NUMANode,
        Level::Socket => ObjectType::Package,
    };
    let topology = hwlocality::Topology::new()?;
    for set in topology.objects_with_type(kind).filter_map(|part| part.cpuset()) {
        let processors: Vec<String> = set.iter_set().map(|processor| processor.to_string()).collect();
        writeln!(std::io::stdout(), "{}", processors.join(","))?;
    }
    Ok(())
}

#[cfg(not(feature = "hwloc"))]
pub fn print(_: Level) -> Result<()> {
    anyhow::bail!(
        "this weft was built without hwloc: install libhwloc-dev and libudev-dev, and build it with `--features hwloc`"
    )
}
