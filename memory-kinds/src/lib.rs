//! Binds pages to the nearest node of ordinary or of high-bandwidth memory. The core loads this library on the first
//! request for a kind, so that no other program pays for hwloc.

use std::mem::MaybeUninit;
use std::sync::LazyLock;

use hwlocality::Topology;
use hwlocality::memory::attribute::MemoryAttribute;
use hwlocality::memory::binding::{MemoryBindingFlags, MemoryBindingPolicy};
use hwlocality::object::TopologyObject;
use hwlocality::object::types::ObjectType;

static TOPOLOGY: LazyLock<Result<Topology, String>> =
    LazyLock::new(|| Topology::new().map_err(|cause| format!("hwloc cannot describe this machine: {cause}")));

/// In MiB/s, as the node's own processors see it.
fn bandwidth(topology: &Topology, node: &TopologyObject) -> Option<u64> {
    MemoryAttribute::bandwidth(topology).value(Some(node.cpuset()?.into()), node).ok()?
}

/// `Some(true)` for high-bandwidth memory, `Some(false)` for ordinary memory, and `None` for any other, such as a GPU's.
/// A node without a name is fast if it has twice the bandwidth of ordinary memory that serves the same processors.
fn is_fast(topology: &Topology, node: &TopologyObject) -> Option<bool> {
    let is_ordinary = |node: &TopologyObject| node.subtype().is_none_or(|name| name == c"DRAM");
    let outruns = |other: &TopologyObject| {
        let together = node.cpuset().zip(other.cpuset()).is_some_and(|(ours, theirs)| ours.intersects(theirs));
        let speeds = bandwidth(topology, node).zip(bandwidth(topology, other));
        together && is_ordinary(other) && speeds.is_some_and(|(ours, theirs)| theirs > 0 && ours / 2 >= theirs)
    };
    match node.subtype().map(|name| name.to_bytes()) {
        Some(b"HBM" | b"MCDRAM") => Some(true),
        Some(b"DRAM") => Some(false),
        None | Some(b"SPM") if topology.objects_with_type(ObjectType::NUMANode).any(outruns) => Some(true),
        None => Some(false),
        Some(_) => None,
    }
}

/// The nearest node is the one that shares the smallest part of the machine with the processor.
fn nearest(topology: &Topology, fast: bool, processor: usize) -> Option<&TopologyObject> {
    let distance = |node: &&TopologyObject| {
        let mut sets = node.ancestors().filter_map(TopologyObject::cpuset);
        sets.find(|set| set.is_set(processor)).and_then(|set| set.weight()).unwrap_or(usize::MAX)
    };
    topology
        .objects_with_type(ObjectType::NUMANode)
        .filter(|node| is_fast(topology, node) == Some(fast))
        .min_by_key(distance)
}

fn bind(pages: &[MaybeUninit<u8>], fast: bool, processor: usize) -> Result<String, String> {
    let topology = TOPOLOGY.as_ref()?;
    let kind = if fast { "high-bandwidth" } else { "ordinary" };
    let node = nearest(topology, fast, processor).ok_or(format!("hwloc finds no {kind} memory on this machine"))?;
    let name = format!("NUMA node {}", node.os_index().unwrap_or(node.logical_index()));
    if pages.len() as u64 > node.total_memory() {
        return Err(format!("the nearest {kind} memory, {name}, has only {} bytes", node.total_memory()));
    }
    let set = node.nodeset().ok_or(format!("{name} has no memory"))?;
    let bound = topology.bind_memory_area(pages, set, MemoryBindingPolicy::Bind, MemoryBindingFlags::STRICT);
    bound.map_err(|cause| format!("binding to {name} failed: {cause}")).map(|()| name)
}

/// Binds untouched pages to memory near a processor. It writes the node's name, or else the cause of the failure, to the
/// start of `text`.
///
/// # Safety
/// `length` bytes are mapped at `base`, and `text` is valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_bind_memory(
    base: *const u8,
    length: usize,
    high_bandwidth: bool,
    processor: usize,
    text: *mut [u8; 256],
) -> bool {
    // SAFETY: the caller's promise. The pages are never read.
    let (pages, text) = unsafe { (std::slice::from_raw_parts(base.cast(), length), &mut *text) };
    let bound =
        std::panic::catch_unwind(|| bind(pages, high_bandwidth, processor)).unwrap_or(Err("hwloc failed".into()));
    let (Ok(words) | Err(words)) = &bound;
    text.iter_mut().zip(words.bytes()).for_each(|(place, byte)| *place = byte);
    bound.is_ok()
}
