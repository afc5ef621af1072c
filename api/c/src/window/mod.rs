//! Windows, as programs hold them: making, describing and freeing them.

pub mod access;
pub mod channel;
pub mod epoch;
pub mod mapped;
pub mod memory;

use weft_core::Comm;
use weft_core::window::{self, Flavor, Placement};

use crate::{
    Address, Attributes, Communicator, Group, Handler, Info, Kind, Name, Object, Out, Place, Result, abi, error, point,
};

/// What an `MPI_Win` names.
pub struct Window {
    pub(crate) window: window::Window,
    pub name: Name,
    pub handler: Handler,
    pub attributes: Attributes,
    pub facts: Facts,
    hints: Info,
}

/// The values of a window's predefined attributes. Programs are given the addresses of these fields.
pub struct Facts {
    pub base: usize,
    pub size: isize,
    pub disp_unit: i32,
    pub flavor: i32,
    pub model: i32,
}

/// The hints that the standard defines for any window, and their defaults. Weft is right without them.
const HINTS: [(&str, &str); 6] = [
    ("no_locks", "false"),
    ("accumulate_ordering", "rar,raw,war,waw"),
    ("accumulate_ops", "same_op_no_op"),
    ("mpi_accumulate_granularity", "0"),
    ("same_size", "false"),
    ("same_disp_unit", "false"),
];
const NONCONTIGUOUS: &str = "alloc_shared_noncontig";

impl Object for Window {
    const KIND: Kind = Kind::Win;
}

impl Window {
    fn new(window: window::Window, info: Option<&Info>) -> Self {
        let (part, flavor) = (window.own_part(), window.flavor());
        let mut hints = Vec::from(HINTS);
        if flavor == Flavor::Shared {
            hints.push((NONCONTIGUOUS, if is_noncontiguous(info) { "true" } else { "false" }));
        }
        let flavor = match flavor {
            Flavor::Created => abi::WIN_FLAVOR_CREATE,
            Flavor::Allocated => abi::WIN_FLAVOR_ALLOCATE,
            Flavor::Shared => abi::WIN_FLAVOR_SHARED,
            Flavor::Dynamic => abi::WIN_FLAVOR_DYNAMIC,
        };
        let facts = Facts {
            base: part.base.expose_provenance(),
            size: part.size as isize,
            disp_unit: part.unit.try_into().unwrap_or(abi::UNDEFINED.get()),
            flavor: flavor.get(),
            model: abi::WIN_UNIFIED.get(),
        };
        let (name, handler, attributes) = Default::default();
        let made = Self { window, name, handler, attributes, facts, hints: hints.into_iter().collect() };
        made.take_hints(info);
        made
    }

    fn take_hints(&self, info: Option<&Info>) {
        for (key, _) in HINTS {
            if let Some(value) = info.and_then(|info| info.keyword(key)) {
                self.hints.set(key, &value);
            }
        }
    }

    /// The window's own communicator, on which its requests run.
    pub(crate) fn comm(&self) -> &Comm {
        self.window.comm()
    }
}

fn is_noncontiguous(info: Option<&Info>) -> bool {
    info.is_some_and(|info| info.is_true(NONCONTIGUOUS))
}

fn bytes(size: i64) -> Result<usize> {
    size.try_into().map_err(|_| error!(Size, "the size is {size}, and may not be negative"))
}

fn unit(disp_unit: i64) -> Result<usize> {
    disp_unit.try_into().map_err(|_| error!(Disp, "the displacement unit is {disp_unit}, and must be positive"))
}

pub fn MPI_Win_create(
    base: Address,
    size: i64,
    disp_unit: i64,
    info: Option<&Info>,
    comm: &Communicator,
    win: Place<Window>,
) -> Result {
    win.set_null();
    // SAFETY: the standard has the program lend this memory until the window is freed.
    let window = unsafe { window::Window::create(&comm.comm, base.pointer(), bytes(size)?, unit(disp_unit)?) }?;
    win.create(Window::new(window, info))
}

fn allocate(
    (size, disp_unit): (i64, i64),
    placement: Placement,
    info: Option<&Info>,
    comm: &Communicator,
    baseptr: Address,
    win: Place<Window>,
) -> Result {
    win.set_null();
    baseptr.store(0)?;
    let placement = Placement { alignment: memory::alignment(info), ..placement };
    let window = Window::new(window::Window::allocate(&comm.comm, bytes(size)?, unit(disp_unit)?, placement)?, info);
    baseptr.store(window.facts.base)?;
    win.create(window)
}

pub fn MPI_Win_allocate(
    size: i64,
    disp_unit: i64,
    info: Option<&Info>,
    comm: &Communicator,
    baseptr: Address,
    win: Place<Window>,
) -> Result {
    allocate((size, disp_unit), Placement::default(), info, comm, baseptr, win)
}

pub fn MPI_Win_allocate_shared(
    size: i64,
    disp_unit: i64,
    info: Option<&Info>,
    comm: &Communicator,
    baseptr: Address,
    win: Place<Window>,
) -> Result {
    let placement = Placement { shared: true, contiguous: !is_noncontiguous(info), ..Placement::default() };
    allocate((size, disp_unit), placement, info, comm, baseptr, win)
}

pub fn MPI_Win_create_dynamic(info: Option<&Info>, comm: &Communicator, win: Place<Window>) -> Result {
    win.set_null();
    win.create(Window::new(window::Window::dynamic(&comm.comm)?, info))
}

pub fn MPI_Win_attach(win: &Window, base: Address, size: i64) -> Result {
    // SAFETY: the standard has the program lend this memory until it is detached.
    Ok(unsafe { win.window.attach(base.pointer(), bytes(size)?) }?)
}

pub fn MPI_Win_detach(win: &Window, base: Address) -> Result {
    Ok(win.window.detach(base.pointer())?)
}

pub fn MPI_Win_free(win: Place<Window>) -> Result {
    let object = win.handle().get()?;
    object.window.check_no_epoch()?;
    object.attributes.clear(win.handle())?;
    // SAFETY: the program may not use a window while it frees it, and the handle goes next.
    unsafe { object.window.free() }?;
    win.free().map(drop)
}

pub fn MPI_Win_shared_query(win: &Window, rank: i32, size: Out, disp_unit: Out, baseptr: Address) -> Result {
    let part = win.window.part(point::destination(rank)?)?;
    size.set(part.size);
    disp_unit.set_exactly(part.unit as i64)?;
    baseptr.store(if part.size == 0 { 0 } else { part.base.expose_provenance() })
}

pub fn MPI_Win_get_group(win: &Window, group: Place<Group>) -> Result {
    group.hold(win.comm().group().clone())
}

pub fn MPI_Win_set_info(win: &Window, info: Option<&Info>) -> Result {
    win.take_hints(info);
    Ok(())
}

pub fn MPI_Win_get_info(win: &Window, info_used: Place<Info>) -> Result {
    info_used.create(Info::used(win.hints.pairs()))
}
