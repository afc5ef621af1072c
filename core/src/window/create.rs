//! Making and freeing windows. Every step that may fail on one rank is followed by an exchange, so all end alike.
//!
//! The first rank of each node makes one segment for the control blocks of the node's ranks and, where Weft allocates the
//! window, for their memory. Pages go to whoever first touches them. If any rank cannot map the segment, the ranks of
//! that node each take private memory, and treat one another as they do ranks on other nodes.

use std::ptr::{NonNull, null_mut};
use std::sync::Mutex;

use bytemuck::{Pod, Zeroable, bytes_of, pod_collect_to_vec};
use hashbrown::HashMap;
use rustix::param::page_size;

use super::{Flavor, Target, Window};
use crate::collective::Operation;
use crate::datatype::Buffer;
use crate::job::encode;
use crate::memory::{Block, CopyOnFork};
use crate::rma::{Control, ControlPointer, Exposure, RegionCard, Shareable};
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

/// What a rank tells all others first.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct SetupRecord {
    context: u64,
    /// The same for ranks that may be able to map each other's memory.
    node: u64,
    size: u64,
    unit: u64,
    alignment: u64,
    flavor: u32,
    contiguous: u32,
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
    fn new(members: Vec<Rank>, records: &[SetupRecord], allocates: bool) -> Self {
        let to_page = |bytes: usize| bytes.checked_next_multiple_of(page_size()).unwrap_or(usize::MAX);
        let contiguous = records.iter().any(|record| record.contiguous != 0);
        let mut offsets = vec![to_page(members.len() * size_of::<Control>())];
        for record in members.iter().map(|rank| &records[rank.0 as usize]) {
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
            context: process.new_context().0,
            node: if maps { process.node_of(own) } else { !own.0 },
            size: size as u64,
            unit: unit as u64,
            alignment: placement.alignment as u64,
            flavor: flavor as u32,
            contiguous: placement.contiguous.into(),
        };
        let records: Vec<SetupRecord> =
            pod_collect_to_vec(&parent.allgather_bytes(Operation::WinCreate, bytes_of(&record))?);
        check(&records)?;
        let comm = Comm::new(process, parent.bequeath(Context(records[0].context)), parent.group().clone(), None, None);
        let allocates = matches!(flavor, Flavor::Allocated | Flavor::Shared);
        let (layout, block) = lay_out(&comm, &records, flavor, allocates)?;

        let Some((block, place)) = block.zip(layout.place_of(comm.rank())) else {
            // The others learn of it from the card that is missing.
            return read_cards(&comm, &records, Vec::new())
                .and(Err(error!(NoMem, "there is no memory for the window")));
        };
        let (start, contiguous) =
            (block.base().wrapping_add(layout.offsets[place]), records.iter().any(|record| record.contiguous != 0));
        let skipped = if contiguous { 0 } else { start.align_offset(placement.alignment.max(1)) };
        let own_base = if allocates { start.wrapping_add(skipped) } else { base };
        let is_copied = flavor == Flavor::Allocated && !contiguous && block.is_shared();
        // SAFETY: each rank's part begins a page, and the holdings drop this before they unmap the block.
        let copy_on_fork = is_copied.then(|| unsafe { CopyOnFork::new(start, skipped + size) });
        // SAFETY: the memory is the window's own, or its creator has vouched for it.
        let (memory, shareable) = (unsafe { Buffer::from_raw(own_base, size) }, process.shareable(own_base, size));
        let is_mapped = allocates || shareable.is_some() || flavor == Flavor::Created && size == 0;
        let needs_service = comm.size() > 1 && (layout.members.len() < records.len() || !is_mapped);
        let members = (comm.group().clone(), comm.rank());
        let exposure =
            Exposure::new(comm.context(), members, control(&block, place), layout.members.clone(), needs_service);
        let (id, card) = comm.call(|vci| {
            needs_service.then(|| vci.want_progress_thread(Urgency::Eventually));
            let id = vci.windows().0.open(exposure);
            (id, vci.window(id).attach(&memory, shareable))
        });
        let mut window = Self {
            comm,
            id,
            flavor,
            targets: Box::default(),
            epoch: 0.into(),
            locks: 0.into(),
            idle_calls: 0.into(),
            has_traffic: false.into(),
            active: Mutex::default(),
            catalogues: Mutex::default(),
            holdings: Mutex::new(Holdings { copy_on_fork, own: Some(block), ..Holdings::default() }),
        };
        let cards = read_cards(&window.comm, &records, encode(&(skipped as u64, card)));
        let targets = cards.and_then(|cards| window.meet(&records, &layout, cards, own_base));
        window.targets = targets.inspect_err(|_| window.release())?;
        Ok(window)
    }

    /// Makes the table of targets from every rank's card.
    fn meet(
        &self,
        records: &[SetupRecord],
        layout: &Layout,
        cards: Vec<Card>,
        own_base: *mut u8,
    ) -> Result<Box<[Target]>> {
        if self.flavor == Flavor::Created {
            let shares = |rank: &Rank| cards[rank.0 as usize].1.shareable.is_some();
            let owners: Vec<Rank> = layout.members.iter().copied().filter(shares).collect();
            handshake(&self.comm, &layout.members, &owners)?;
        }
        let mut holdings = lock(&self.holdings);
        let target = |((rank, record), (skipped, card)): ((u32, &SetupRecord), Card)| {
            let (rank, peer) = (Rank(rank), self.comm.group().peer(Rank(rank)));
            let (place, block) = (layout.place_of(rank), holdings.own.as_ref()?);
            let control = place.map(|place| control(block, place));
            let mapped = match (place, self.flavor) {
                _ if rank == self.comm.rank() => Some(own_base),
                (Some(place), Flavor::Allocated | Flavor::Shared) => {
                    let room = (layout.offsets[place + 1] - layout.offsets[place]) as u64;
                    room.checked_sub(skipped)?.checked_sub(card.size)?;
                    Some(block.base().wrapping_add(layout.offsets[place] + skipped as usize))
                }
                (Some(_), _) => card.shareable.as_ref().and_then(|memory| holdings.map(self.process(), peer, memory)),
                (None, _) => None,
            };
            Some(Target {
                mapped: mapped.unwrap_or_default(),
                mapped_size: mapped.map_or(0, |_| card.size as usize),
                unit: record.unit as usize,
                control,
                epoch: 0.into(),
                has_traffic: false.into(),
                peer,
                base: card.base,
                size: card.size as usize,
                keys: card.keys,
            })
        };
        let targets: Option<_> = (0..).zip(records).zip(cards).map(target).collect();
        targets.ok_or_else(malformed)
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
        self.finish_all("MPI_Win_free")?;
        self.comm.barrier_in(Operation::WinFree)?;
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

/// The bytes that a rank has skipped to align its memory, and that memory.
type Card = (u64, RegionCard);

/// Exchanges the ranks' cards. A rank that got no memory sends none.
fn read_cards(comm: &Comm, records: &[SetupRecord], own: Vec<u8>) -> Result<Vec<Card>> {
    let cards = comm.allgather_any(Operation::WinCreate, own)?;
    if let Some(rank) = cards.iter().position(Vec::is_empty) {
        return Err(error!(NoMem, "rank {rank} cannot allocate its {} bytes of the window", records[rank].size));
    }
    let read = |(bytes, record): (&Vec<u8>, &SetupRecord)| {
        postcard::from_bytes::<Card>(bytes).ok().filter(|(_, card)| card.is_sound() && card.size == record.size)
    };
    cards.iter().zip(records).map(read).collect::<Option<_>>().ok_or_else(malformed)
}

fn malformed() -> crate::Error {
    error!(Intern, "a rank described its window in a way that makes no sense")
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
fn lay_out(comm: &Comm, records: &[SetupRecord], flavor: Flavor, allocates: bool) -> Result<(Layout, Option<Block>)> {
    let (process, node) = (comm.process(), records[comm.rank().0 as usize].node);
    let mut nodes: Vec<u64> = records.iter().map(|record| record.node).collect();
    nodes.sort_unstable();
    if nodes.windows(2).any(|pair| pair[0] == pair[1]) {
        let members = (0..).zip(records).filter(|(_, record)| record.node == node).map(|(rank, _)| Rank(rank));
        let layout = Layout::new(members.collect(), records, allocates);
        let (leader, mut name) = (layout.members[0], Vec::new());
        handshake(comm, &layout.members, &[leader])?;
        let leads = leader == comm.rank() && layout.members.len() > 1;
        let mut block = leads.then(|| Block::segment(process, layout.len(), &mut name)).flatten();
        // A name may be empty, so a byte before it says that there is one.
        let names = comm.allgather_any(
            Operation::WinCreate,
            if block.is_some() { [&[1], &name[..]].concat() } else { Vec::new() },
        )?;
        if let (false, [_, name @ ..]) = (leads, &names[leader.0 as usize][..]) {
            block = Block::map(process, comm.group().peer(leader), name, layout.len());
        }
        let mapped = comm.allgather_bytes(Operation::WinCreate, &[block.is_some().into()])?;
        let Some(failed) = layout.members.iter().find(|rank| mapped[rank.0 as usize] == 0) else {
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
    let layout = Layout::new(vec![comm.rank()], records, allocates);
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
