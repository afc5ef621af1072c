//! Making and freeing windows. Every step that may fail on one rank is followed by an exchange, so all end alike.
//!
//! The first rank of each node makes one segment for the control blocks of the node's ranks and, where Weft allocates the
//! window, for their memory. Pages go to whoever first touches them. If any rank cannot map the segment, the ranks of
//! that node each take private memory, and treat one another as they do ranks on other nodes.
//!
//! Only a *circle* of ranks exchange records and cards: those of one node, or all those of a small window. The window
//! as a whole combines a few words at the start and at the end, so its cost to a rank does not grow with its size.

use std::ptr::{NonNull, null_mut};
use std::sync::Mutex;

use bytemuck::{Pod, Zeroable, bytes_of, pod_collect_to_vec};
use hashbrown::HashMap;
use rustix::param::page_size;
use weft_backend::settings::WINDOW_EXCHANGE;

use super::offload::{Domain, may_offload};
use super::targets::{Card, Target, Targets, malformed};
use super::{Flavor, Window};
use crate::collective::{Exchange, Operation};
use crate::datatype::Buffer;
use crate::job::encode;
use crate::memory::{Block, CopyOnFork};
use crate::rma::{Control, ControlPointer, Exposure, Shareable};
use crate::sync::lock;
use crate::vci::Urgency;
use crate::{Comm, Context, Mode, Peer, Process, Rank, Result, Source, Tag, error};

/// How the memory of an allocated window is laid out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Placement {
    /// `MPI_Win_allocate_shared`: every rank must be able to address all of it.
    pub shared: bool,
    /// Each rank's memory begins where that of the rank before it ends. Otherwise it begins a page.
    pub contiguous: bool,
    /// A power of two, or 0. In a contiguous window it holds for the first byte of all.
    pub alignment: usize,
}

/// What a rank tells its circle first.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct SetupRecord {
    /// The same for ranks that may be able to map each other's memory.
    node: u64,
    size: u64,
    unit: u64,
    alignment: u64,
    flavor: u32,
    contiguous: u32,
}

/// The ranks with which this one exchanges everything, in order, and their records.
struct Circle<'a> {
    comm: &'a Comm,
    exchange: Exchange,
    ranks: Vec<Rank>,
    records: Vec<SetupRecord>,
}

impl<'a> Circle<'a> {
    fn meet(comm: &'a Comm, ranks: Vec<Rank>, own: &SetupRecord) -> Result<Self> {
        let exchange = Exchange::begin(comm, Operation::WinCreate)?.among(&ranks);
        let records = comm.block_in(&Operation::WinCreate.purpose(comm), exchange.allgather(bytes_of(own)))?;
        Ok(Self { comm, exchange, ranks, records: pod_collect_to_vec(&records) })
    }

    fn share(&self, own: Vec<u8>) -> Result<Vec<Vec<u8>>> {
        self.comm.block_in(&Operation::WinCreate.purpose(self.comm), self.exchange.allgather_any(own))
    }

    /// Where a member stands in what is shared.
    fn place_of(&self, rank: Rank) -> usize {
        self.ranks.partition_point(|other| *other < rank)
    }

    /// Exchanges the cards, and ends the circle. A rank that got no memory sends none, and then all get `None`.
    fn read_cards(self, own: Vec<u8>) -> Result<Option<Vec<(Rank, Card)>>> {
        let cards = self.share(own)?;
        let read = |(rank, bytes): (&Rank, &Vec<u8>)| Ok((*rank, Card::parse(bytes)?));
        (!cards.iter().any(Vec::is_empty)).then(|| self.ranks.iter().zip(&cards).map(read).collect()).transpose()
    }
}

/// What all ranks of a new window have found.
struct Consensus {
    context: Context,
    /// Some rank asks for contiguous memory.
    contiguous: bool,
    /// The most ranks that form one circle, whatever their nodes.
    widest_circle: u64,
}

/// The memory that a window keeps mapped.
#[derive(Default)]
pub(super) struct Holdings {
    /// This rank's part of an allocated window. A shared window stays shared after `fork`, as in other libraries.
    copy_on_fork: Option<CopyOnFork>,
    /// The control blocks and any allocated memory.
    own: Option<Block>,
    /// Neighbours' arenas, or `None` for one that cannot be mapped.
    arenas: HashMap<(Peer, Box<[u8]>), Option<Block>>,
}

impl Holdings {
    /// Where a neighbour's memory lies here.
    pub fn map(&mut self, process: &Process, peer: Peer, memory: &Shareable) -> Option<*mut u8> {
        let arena = self.arenas.entry((peer, memory.segment.clone()));
        let arena = arena.or_insert_with(|| Block::map(process, peer, &memory.segment, memory.segment_length));
        arena
            .as_ref()
            .filter(|arena| arena.len() == memory.segment_length)
            .map(|arena| arena.base().wrapping_add(memory.offset))
    }

    fn into_blocks(self) -> impl Iterator<Item = Block> {
        drop(self.copy_on_fork);
        self.own.into_iter().chain(self.arenas.into_values().flatten())
    }

    fn release(self, process: &Process) {
        // SAFETY: the window is gone, or was never made.
        self.into_blocks().for_each(|block| unsafe { block.release(process) });
    }
}

/// Where the members of a node lie in its block of memory.
struct Layout {
    members: Vec<Rank>,
    /// The offset of each member's memory, before it is aligned, and then the end of the last.
    offsets: Vec<usize>,
}

impl Layout {
    /// A sum that overflows saturates, and no memory of that size is to be had.
    fn new(members: Vec<Rank>, circle: &Circle<'_>, allocates: bool, contiguous: bool) -> Self {
        let to_page = |bytes: usize| bytes.checked_next_multiple_of(page_size()).unwrap_or(usize::MAX);
        let mut offsets = vec![to_page(members.len() * size_of::<Control>())];
        for record in members.iter().map(|rank| &circle.records[circle.place_of(*rank)]) {
            let (size, slack) = (record.size as usize, (record.alignment as usize).saturating_sub(page_size()));
            let room = if contiguous { size } else { to_page(size.saturating_add(slack)) };
            offsets.push(offsets[offsets.len() - 1].saturating_add(if allocates { room } else { 0 }));
        }
        Self { members, offsets }
    }

    fn len(&self) -> usize {
        self.offsets[self.members.len()]
    }

    fn place_of(&self, rank: Rank) -> Option<usize> {
        self.members.binary_search(&rank).ok()
    }
}

impl Window {
    /// `MPI_Win_create`.
    ///
    /// # Safety
    /// The memory stays valid, and open to other ranks' accesses, until the window is freed.
    pub unsafe fn create(comm: &Comm, base: *mut u8, size: usize, unit: usize) -> Result<Self> {
        if base.is_null() && size > 0 {
            return Err(error!(Base, "the base is a null pointer, and the size is {size}"));
        }
        Self::new(comm, Flavor::Created, base, size, unit, Placement::default())
    }

    /// `MPI_Win_allocate` and `MPI_Win_allocate_shared`. The memory is zeroed.
    pub fn allocate(comm: &Comm, size: usize, unit: usize, placement: Placement) -> Result<Self> {
        Self::new(
            comm,
            if placement.shared { Flavor::Shared } else { Flavor::Allocated },
            null_mut(),
            size,
            unit,
            placement,
        )
    }

    /// `MPI_Win_create_dynamic`.
    pub fn dynamic(comm: &Comm) -> Result<Self> {
        Self::new(comm, Flavor::Dynamic, null_mut(), 0, 1, Placement::default())
    }

    fn new(
        parent: &Comm,
        flavor: Flavor,
        base: *mut u8,
        size: usize,
        unit: usize,
        placement: Placement,
    ) -> Result<Self> {
        parent.check_intra()?;
        let (process, own) = (parent.process(), parent.process().own());
        let maps = process.first_vci().view().2.mapping_link().is_some();
        let record = SetupRecord {
            node: if maps { process.node_of(own) } else { !own.0 },
            size: size as u64,
            unit: unit as u64,
            alignment: placement.alignment as u64,
            flavor: flavor as u32,
            contiguous: placement.contiguous.into(),
        };
        let consensus = agree(parent, &record)?;
        let comm = Comm::new(process, parent.bequeath(consensus.context), parent.group().clone(), None, None);
        let window =
            comm.as_part_of(parent, || Self::build(comm.clone(), &consensus, &record, (flavor, base), placement));
        let settled = comm.settle_outcome("a constructor of a window", window.as_ref().map(drop).map_err(Clone::clone));
        settled.inspect_err(|_| window.iter().for_each(Self::release)).and(window)
    }

    fn build(
        comm: Comm,
        &Consensus { contiguous, widest_circle, .. }: &Consensus,
        record: &SetupRecord,
        (flavor, base): (Flavor, *mut u8),
        placement: Placement,
    ) -> Result<Self> {
        let (process, size, unit) = (comm.process(), record.size as usize, record.unit as usize);
        let is_small = u64::from(comm.size()) <= widest_circle;
        let ranks = if is_small { (0..comm.size()).map(Rank).collect() } else { comm.ranks_on_this_node() };
        let circle = Circle::meet(&comm, ranks, record)?;
        // Within a node, acknowledgements cost no more than that word does.
        let spans_nodes = circle.records.iter().any(|other| other.node != record.node);
        let is_narrow = is_small && (2..=super::active::WIDEST_IN_BAND).contains(&comm.size());
        // A dynamic window's target may refuse a message, and only its answer tells that it has not.
        let fences_in_band = is_narrow && spans_nodes && flavor != Flavor::Dynamic;
        let allocates = matches!(flavor, Flavor::Allocated | Flavor::Shared);
        let (layout, block) = lay_out(&circle, flavor, allocates, contiguous)?;

        let Some((block, place)) = block.zip(layout.place_of(comm.rank())) else {
            circle.read_cards(Vec::new())?;
            return conclude(&comm, Some(size), 0).and(Err(malformed()));
        };
        let start = block.base().wrapping_add(layout.offsets[place]);
        let skipped = if contiguous { 0 } else { start.align_offset(placement.alignment.max(1)) };
        let own_base = if allocates { start.wrapping_add(skipped) } else { base };
        let is_copied = flavor == Flavor::Allocated && !contiguous && block.is_shared();
        // SAFETY: each rank's part begins a page, and the holdings drop this before they unmap the block.
        let copy_on_fork = is_copied.then(|| unsafe { CopyOnFork::new(start, skipped + size) });
        // SAFETY: the memory is the window's own, or its creator has vouched for it.
        let (memory, shareable) = (unsafe { Buffer::locate_raw(own_base, size) }, process.shareable(own_base, size));
        let is_mapped = allocates || shareable.is_some() || flavor == Flavor::Created && size == 0;
        let is_reached_directly = layout.members.len() == comm.size() as usize && is_mapped && !process.survives();
        let needs_service = comm.size() > 1 && !is_reached_directly;
        let members = (comm.group().clone(), comm.rank());
        let exposure =
            Exposure::new(comm.context(), members, control(&block, place), layout.members.clone(), needs_service);
        let may_offload = may_offload(&comm, flavor);
        // A dead rank's lock can be released only by a target that knows who holds it.
        let wants_atomics = may_offload && layout.members.len() < comm.size() as usize && !process.survives();
        let (id, card, objections) = comm.call(|vci| {
            needs_service.then(|| vci.want_progress_thread(Urgency::Eventually));
            let id = vci.windows().0.open(exposure);
            let atomics = wants_atomics.then(|| vci.window(id).open_to_atomics(&memory)).flatten();
            let objections = Domain::objections(atomics.as_ref());
            let card = encode(&Card { unit, skipped, region: vci.window(id).attach(&memory, shareable), atomics });
            vci.window(id).exposure().publish(card.clone());
            (id, card, objections)
        });
        let mut window = Self {
            comm: comm.clone(),
            id,
            flavor,
            targets: Targets::new(comm.group(), Vec::new()),
            domain: Domain::Processor,
            may_offload,
            fences_in_band,
            updating: Default::default(),
            epoch: 0.into(),
            locks: 0.into(),
            idle_calls: 0.into(),
            has_traffic: false.into(),
            active: Mutex::default(),
            catalogues: Mutex::default(),
            holdings: Mutex::new(Holdings { copy_on_fork, own: Some(block), ..Holdings::default() }),
        };
        let targets = circle.read_cards(card).and_then(|cards| {
            let targets = cards.map(|cards| window.meet(&layout, cards, memory.contiguous()));
            let domain = conclude(&comm, None, objections)?;
            Ok((targets.unwrap_or_else(|| Err(malformed()))?, domain))
        });
        (window.targets, window.domain) = targets.inspect_err(|_| window.release())?;
        Ok(window)
    }

    /// Makes the table of targets from the circle's cards. This rank's memory has no `own_base` if it is a device's.
    fn meet(&self, layout: &Layout, cards: Vec<(Rank, Card)>, own_base: Option<*mut u8>) -> Result<Targets> {
        if self.flavor == Flavor::Created {
            let shares =
                |(rank, card): &&(Rank, Card)| card.region.shareable.is_some() && layout.place_of(*rank).is_some();
            let owners: Vec<Rank> = cards.iter().filter(shares).map(|(rank, _)| *rank).collect();
            handshake(&self.comm, &layout.members, &owners)?;
        }
        let mut holdings = lock(&self.holdings);
        let target = |(rank, card): (Rank, Card)| {
            let (peer, size) = (self.comm.group().peer(rank), card.region.size as usize);
            let (place, block) = (layout.place_of(rank), holdings.own.as_ref()?);
            // A rank that died holding another's lock in shared memory would hold it for ever.
            let may_lock = rank == self.comm.rank() || !self.process().survives();
            let control = place.filter(|_| may_lock).map(|place| control(block, place));
            let mapped = match (place, self.flavor) {
                _ if rank == self.comm.rank() => own_base,
                (Some(place), Flavor::Allocated | Flavor::Shared) => {
                    let room = layout.offsets[place + 1] - layout.offsets[place];
                    room.checked_sub(card.skipped)?.checked_sub(size)?;
                    Some(block.base().wrapping_add(layout.offsets[place] + card.skipped))
                }
                (Some(_), _) => card.region.shareable.as_ref().and_then(|it| holdings.map(self.process(), peer, it)),
                (None, _) => None,
            };
            let (mapped, mapped_size) = mapped.map_or((null_mut(), 0), |base| (base, size));
            let (unit, updates, card) = (card.unit, control.filter(|_| card.atomics.is_none()), Box::new(card).into());
            Some((rank, Target { mapped, mapped_size, unit, control, updates, card, ..Target::remote(peer) }))
        };
        let met = cards.into_iter().map(target).collect::<Option<_>>().ok_or_else(malformed)?;
        Ok(Targets::new(self.comm.group(), met))
    }

    /// `MPI_Win_free`. It fails, and leaves the window as it is, while this rank has an epoch open.
    ///
    /// # Safety
    /// No other thread is using the window. Once this has succeeded, neither the window nor memory that it gave is used.
    pub unsafe fn free(&self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.free_after(|| ()) }
    }

    /// `last` runs when no rank uses the memory any more, and before it goes.
    ///
    /// # Safety
    /// As for [`Window::free`].
    pub(super) unsafe fn free_after(&self, last: impl FnOnce()) -> Result<()> {
        self.check_no_epoch()?;
        let finished = self.finish_all("MPI_Win_free");
        finished.or_else(|error| if error.class().is_fault() { Ok(()) } else { Err(error) })?;
        // The living may use this rank's memory until they have come, whoever else has died.
        match self.process().survives() {
            true => self.comm.await_survivors("MPI_Win_free")?,
            false => self.comm.barrier_in(Operation::WinFree)?,
        }
        self.drop_notifications()?;
        self.comm.conclude(Operation::WinFree)?;
        last();
        self.release();
        Ok(())
    }

    /// Gives the window up without waiting for any rank. It serves its peers until this rank ends, and then its memory
    /// goes. After [`Window::free`] this does nothing.
    ///
    /// # Safety
    /// Neither the window nor memory that it gave is used again.
    pub unsafe fn abandon(&self) {
        let holdings = std::mem::take(&mut *lock(&self.holdings));
        // SAFETY: the caller's promise.
        holdings.into_blocks().for_each(|block| unsafe { self.process().abandon_block(block) });
    }

    fn release(&self) {
        let mut vci = self.comm.vci().lock();
        let (rma, net) = vci.windows();
        rma.close(net, self.id);
        vci.flush();
        drop(vci);
        std::mem::take(&mut *lock(&self.holdings)).release(self.process());
    }
}

/// Combines all ranks' words with bitwise or.
fn combine<const N: usize>(comm: &Comm, mut words: [u64; N]) -> Result<[u64; N]> {
    let operation = Operation::WinCreate;
    comm.block_in(&operation.purpose(comm), Exchange::begin(comm, operation)?.or(&mut words))?;
    Ok(words)
}

/// The first step. Only if some rank's arguments are wrong are all records gathered, to name that rank.
fn agree(parent: &Comm, own: &SetupRecord) -> Result<Consensus> {
    let process = parent.process();
    let chosen = || [process.new_context().0, process.settings().number(&WINDOW_EXCHANGE).unwrap_or(0) as u64];
    let [context, widest] = if parent.rank() == Rank(0) { chosen() } else { [0; 2] };
    let words = [context, widest, own.contiguous.into(), 1 << own.flavor, (own.unit == 0).into(), own.node, !own.node];
    let [context, widest_circle, contiguous, flavors, lacks_unit, ones, zeroes] = combine(parent, words)?;
    let spans_nodes = ones & zeroes != 0;
    if !flavors.is_power_of_two() || lacks_unit != 0 || spans_nodes && own.flavor == Flavor::Shared as u32 {
        check(&pod_collect_to_vec(&parent.allgather_bytes(Operation::WinCreate, bytes_of(own))?))?;
    }
    Ok(Consensus { context: Context(context), contiguous: contiguous != 0, widest_circle })
}

/// The last step, after which every rank can be asked for its card. It fails on all if any is `lacking` its bytes.
fn conclude(comm: &Comm, lacking: Option<usize>, objections: u64) -> Result<Domain> {
    let own = [lacking.is_some().into(), lacking.unwrap_or(0) as u64];
    if let [0, objections] = combine(comm, [own[0], objections])? {
        return Ok(Domain::despite(objections));
    }
    let all: Vec<[u64; 2]> = pod_collect_to_vec(&comm.allgather_bytes(Operation::WinCreate, bytes_of(&own))?);
    let rank = all.iter().position(|[lacks, _]| *lacks != 0).ok_or_else(malformed)?;
    Err(error!(NoMem, "rank {rank} cannot allocate its {} bytes of the window", all[rank][1]))
}

fn control(block: &Block, place: usize) -> ControlPointer {
    let control =
        NonNull::new(block.base().cast::<Control>().wrapping_add(place)).expect("a block is not at address 0");
    // SAFETY: the block begins with a control block for each place, and the window holds it until it is released.
    unsafe { ControlPointer::new(control) }
}

fn check(records: &[SetupRecord]) -> Result<()> {
    if let Some(rank) = records.iter().position(|record| record.flavor != records[0].flavor) {
        Err(error!(RmaFlavor, "ranks 0 and {rank} called different constructors of a window"))
    } else if let Some(rank) = records.iter().position(|record| record.unit == 0) {
        Err(error!(Disp, "the displacement unit of rank {rank} is 0, and must be positive"))
    } else if records[0].flavor == Flavor::Shared as u32
        && let Some(rank) = records.iter().position(|record| record.node != records[0].node)
    {
        Err(error!(
            RmaShared,
            "ranks 0 and {rank} cannot share memory; split the communicator with MPI_COMM_TYPE_SHARED"
        ))
    } else {
        Ok(())
    }
}

/// This rank's node and its block of memory, if there is any to be had.
fn lay_out(circle: &Circle<'_>, flavor: Flavor, allocates: bool, contiguous: bool) -> Result<(Layout, Option<Block>)> {
    let Circle { comm, ranks, records, .. } = circle;
    let (process, node) = (comm.process(), records[circle.place_of(comm.rank())].node);
    let mut nodes: Vec<u64> = records.iter().map(|record| record.node).collect();
    nodes.sort_unstable();
    if nodes.windows(2).any(|pair| pair[0] == pair[1]) {
        let members = ranks.iter().zip(records).filter(|(_, record)| record.node == node).map(|(rank, _)| *rank);
        let layout = Layout::new(members.collect(), circle, allocates, contiguous);
        let (leader, mut name) = (layout.members[0], Vec::new());
        handshake(comm, &layout.members, &[leader])?;
        let leads = leader == comm.rank() && layout.members.len() > 1;
        let mut block = leads.then(|| Block::segment(process, layout.len(), &mut name)).flatten();
        // A name may be empty, so a byte before it says that there is one.
        let names = circle.share(if block.is_some() { [&[1], &name[..]].concat() } else { Vec::new() })?;
        if let (false, [_, name @ ..]) = (leads, &names[circle.place_of(leader)][..]) {
            block = Block::map(process, comm.group().peer(leader), name, layout.len());
        }
        let mapped = circle.share(vec![block.is_some().into()])?;
        let Some(failed) = layout.members.iter().find(|rank| mapped[circle.place_of(**rank)] == [0]) else {
            return Ok((layout, block));
        };
        Holdings { own: block, ..Holdings::default() }.release(process);
        if flavor == Flavor::Shared {
            let bytes = layout.len();
            return Err(match *failed == leader {
                true => error!(NoMem, "rank {leader} cannot allocate {bytes} bytes of shared memory"),
                false => error!(RmaShared, "rank {failed} cannot map the {bytes} bytes that rank {leader} shares"),
            });
        }
    }
    let layout = Layout::new(vec![comm.rank()], circle, allocates, contiguous);
    let block = Block::private(layout.len()).ok();
    Ok((layout, block))
}

/// Completes the connection from each of a node's `members` to each of the `owners` among them. A backend connects in the
/// background, and may refuse a peer's segments until a message has reached that peer: between containers, `shm` must
/// first be sent the peer's memory over a socket.
fn handshake(comm: &Comm, members: &[Rank], owners: &[Rank]) -> Result<()> {
    let (own, empty, tag) = (comm.rank(), Buffer::empty(), Tag(0));
    let send = |owner: &Rank| comm.start_send(&empty, Some(*owner), tag, Mode::Synchronous);
    let sends: Vec<_> = owners.iter().filter(|owner| **owner != own).map(send).collect::<Result<_>>()?;
    if owners.contains(&own) {
        for member in members.iter().filter(|member| **member != own) {
            comm.receive(&empty, Source::Rank(*member), Some(tag)).into_result()?;
        }
    }
    sends.into_iter().try_for_each(|send| comm.process().wait(send)?.into_result().map(drop))
}
