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

use super::control::Control;
use super::exposure::Exposure;
use super::region::{Card, Opened, take_word};
use super::{Flavor, Pointer, Target, Window};
use crate::collective::Operation;
use crate::datatype::Buffer;
use crate::memory::{Block, CopyOnFork, Shareable};
use crate::process::lock;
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
struct Wish {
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
    fn new(members: Vec<Rank>, wishes: &[Wish], allocates: bool) -> Self {
        let to_page = |bytes: usize| bytes.checked_next_multiple_of(page_size()).unwrap_or(usize::MAX);
        let contiguous = wishes.iter().any(|wish| wish.contiguous != 0);
        let mut offsets = vec![to_page(members.len() * size_of::<Control>())];
        for wish in members.iter().map(|rank| &wishes[rank.0 as usize]) {
            let (size, slack) = (wish.size as usize, (wish.alignment as usize).saturating_sub(page_size()));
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
        let maps = process.engine().transport.mapping_link().is_some();
        let wish = Wish {
            context: process.new_context().0,
            node: if maps { process.node_of(own) } else { !own.0 },
            size: size as u64,
            unit: unit as u64,
            alignment: placement.alignment as u64,
            flavor: flavor as u32,
            contiguous: placement.contiguous.into(),
        };
        let wishes: Vec<Wish> = pod_collect_to_vec(&exchange(parent, bytes_of(&wish).into())?);
        check(&wishes)?;
        let comm = Comm::new(process, Context(wishes[0].context), parent.group().clone(), None, None);
        let allocates = matches!(flavor, Flavor::Allocated | Flavor::Shared);
        let (layout, block) = lay_out(&comm, &wishes, flavor, allocates)?;

        let mut card = Vec::new();
        let (mut own_base, mut copy_on_fork) = (base, None);
        if let (Some(block), Some(place)) = (&block, layout.place_of(comm.rank())) {
            let (start, contiguous) =
                (block.base().wrapping_add(layout.offsets[place]), wishes.iter().any(|wish| wish.contiguous != 0));
            let skipped = if contiguous { 0 } else { start.align_offset(placement.alignment.max(1)) };
            if allocates {
                own_base = start.wrapping_add(skipped);
            }
            if flavor == Flavor::Allocated && !contiguous && block.is_shared() {
                // SAFETY: each rank's part begins a page, and the holdings drop this before they unmap the block.
                copy_on_fork = Some(unsafe { CopyOnFork::new(start, skipped + size) });
            }
            let mut exposure = Exposure::new(
                comm.context(),
                comm.group().clone(),
                comm.rank(),
                control(block, place),
                layout.members.clone(),
            );
            // SAFETY: the memory is the window's own, or its creator has vouched for it.
            let region = unsafe { Opened::new(process, own_base, size) };
            card.extend((skipped as u64).to_ne_bytes());
            region.card.encode(&mut card);
            exposure.regions.0.extend((size > 0).then_some((region.card.base, region)));
            process.engine().mail.windows.open.insert(comm.context(), exposure);
        }
        let mut window = Self {
            comm,
            flavor,
            targets: Box::default(),
            epoch: 0.into(),
            locks: 0.into(),
            idle_calls: 0.into(),
            has_traffic: false.into(),
            pending: wishes.iter().map(|_| 0.into()).collect(),
            active: Mutex::default(),
            catalogues: Mutex::default(),
            holdings: Mutex::new(Holdings { copy_on_fork, own: block, ..Holdings::default() }),
        };
        match exchange_any(&window.comm, card).and_then(|cards| window.meet(&wishes, &layout, &cards, own_base)) {
            Ok(targets) => window.targets = targets,
            Err(error) => return window.release().and(Err(error)),
        }
        Ok(window)
    }

    /// Makes the table of targets from every rank's card. A rank that got no memory sent none.
    fn meet(&self, wishes: &[Wish], layout: &Layout, cards: &[Vec<u8>], own_base: *mut u8) -> Result<Box<[Target]>> {
        if let Some(rank) = cards.iter().position(Vec::is_empty) {
            return Err(error!(NoMem, "rank {rank} cannot allocate its {} bytes of the window", wishes[rank].size));
        }
        let shares = |rank: &Rank| {
            let card = cards[rank.0 as usize].get(size_of::<u64>()..);
            card.and_then(|mut card| Card::decode(&mut card)).is_some_and(|card| card.shareable.is_some())
        };
        if self.flavor == Flavor::Created {
            let owners: Vec<Rank> = layout.members.iter().copied().filter(shares).collect();
            handshake(&self.comm, &layout.members, &owners)?;
        }
        let mut holdings = lock(&self.holdings);
        let target = |((rank, wish), card): ((u32, &Wish), &Vec<u8>)| {
            let (rank, peer, mut card) = (Rank(rank), self.comm.group().peer(Rank(rank)), &card[..]);
            let (skipped, card) =
                (take_word(&mut card)?, Card::decode(&mut card).filter(|card| card.size == wish.size)?);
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
                unit: wish.unit as usize,
                control,
                epoch: 0.into(),
                has_traffic: false.into(),
                unconfirmed: 0.into(),
                peer,
                base: card.base,
                size: card.size as usize,
                keys: card.keys,
            })
        };
        let targets: Option<_> = (0..).zip(wishes).zip(cards).map(target).collect();
        targets.ok_or_else(|| error!(Intern, "a rank described its window in a way that makes no sense"))
    }

    /// `MPI_Win_free`. It fails, and leaves the window as it is, while this rank has an epoch open.
    ///
    /// # Safety
    /// No other thread is using the window. Once this has succeeded, neither the window nor memory that it gave is used.
    pub unsafe fn free(&self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.free_after(|| Ok(())) }
    }

    /// `last` runs when no rank uses the memory any more, and before it goes.
    ///
    /// # Safety
    /// As for [`Window::free`].
    pub(super) unsafe fn free_after(&self, last: impl FnOnce() -> Result<()>) -> Result<()> {
        self.check_no_epoch()?;
        self.finish_all("MPI_Win_free")?;
        self.comm.barrier_in(Operation::WinFree)?;
        self.drop_notices()?;
        self.comm.conclude(Operation::WinFree)?;
        last()?;
        self.release()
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

    fn release(&self) -> Result<()> {
        let exposure = self.process().engine().mail.windows.open.remove(&self.comm.context());
        let mut regions = exposure.into_iter().flat_map(|exposure| exposure.regions.0.into_values());
        regions.try_for_each(|region| region.close(self.process()))?;
        std::mem::take(&mut *lock(&self.holdings)).release(self.process());
        Ok(())
    }
}

fn control(block: &Block, place: usize) -> Pointer<Control> {
    Pointer(NonNull::new(block.base().cast::<Control>().wrapping_add(place)).expect("a block is not at address 0"))
}

fn check(wishes: &[Wish]) -> Result<()> {
    if let Some(rank) = wishes.iter().position(|wish| wish.flavor != wishes[0].flavor) {
        Err(error!(RmaFlavor, "ranks 0 and {rank} called different constructors of a window"))
    } else if let Some(rank) = wishes.iter().position(|wish| wish.unit == 0) {
        Err(error!(Disp, "the displacement unit of rank {rank} is 0, and must be positive"))
    } else if wishes[0].flavor == Flavor::Shared as u32
        && let Some(rank) = wishes.iter().position(|wish| wish.node != wishes[0].node)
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
fn lay_out(comm: &Comm, wishes: &[Wish], flavor: Flavor, allocates: bool) -> Result<(Layout, Option<Block>)> {
    let (process, node) = (comm.process(), wishes[comm.rank().0 as usize].node);
    let mut nodes: Vec<u64> = wishes.iter().map(|wish| wish.node).collect();
    nodes.sort_unstable();
    if nodes.windows(2).any(|pair| pair[0] == pair[1]) {
        let members = (0..).zip(wishes).filter(|(_, wish)| wish.node == node).map(|(rank, _)| Rank(rank));
        let layout = Layout::new(members.collect(), wishes, allocates);
        let (leader, mut name) = (layout.members[0], Vec::new());
        handshake(comm, &layout.members, &[leader])?;
        let leads = leader == comm.rank() && layout.members.len() > 1;
        let mut block = leads.then(|| Block::segment(process, layout.len(), &mut name)).flatten();
        // A name may be empty, so a byte before it says that there is one.
        let names = exchange_any(comm, if block.is_some() { [&[1], &name[..]].concat() } else { Vec::new() })?;
        if let (false, [_, name @ ..]) = (leads, &names[leader.0 as usize][..]) {
            block = Block::map(process, comm.group().peer(leader), name, layout.len());
        }
        let mapped = exchange(comm, vec![block.is_some().into()])?;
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
    let layout = Layout::new(vec![comm.rank()], wishes, allocates);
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

/// All ranks' bytes, end to end; each passes as many.
pub(super) fn exchange(comm: &Comm, bytes: Vec<u8>) -> Result<Vec<u8>> {
    let purpose = crate::deadlock::Purpose::Call("a constructor of a window", comm.context());
    comm.process().block_in(&purpose, comm.allgather_bytes(Operation::WinCreate, bytes))
}

/// All ranks' bytes, of any lengths. It takes a second round only if some are long.
pub(super) fn exchange_any(comm: &Comm, bytes: Vec<u8>) -> Result<Vec<Vec<u8>>> {
    let mut room = 120;
    loop {
        let mut own = [&(bytes.len() as u64).to_ne_bytes()[..], &bytes].concat();
        own.resize(size_of::<u64>() + room, 0);
        let all = exchange(comm, own)?;
        let parts =
            all.chunks(size_of::<u64>() + room).map(|mut part| (take_word(&mut part).unwrap_or(0) as usize, part));
        match parts.clone().map(|(length, _)| length).max() {
            Some(longest) if longest > room => room = longest,
            _ => return Ok(parts.map(|(length, part)| part[..length].to_vec()).collect()),
        }
    }
}
