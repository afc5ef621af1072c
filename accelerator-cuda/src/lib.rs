//! Weft's accelerator for NVIDIA's GPUs, on the driver's API.
//!
//! | Memory | It is | Copies run in | Shared within a node |
//! |---|---|---|---|
//! | `cuMemAlloc` | a device's | its own context | yes |
//! | managed | a device's: the host could touch it, but would pull its pages away from the GPU | its own context | no |
//! | from a pool, or `cuMemMap` | a device's | its device's primary context, since it has none | no |
//! | pinned | the host's | | |

mod context;
mod driver;

use std::ffi::{CStr, c_void};
use std::os::fd::{FromRawFd, OwnedFd};
use std::path::Path;
use std::ptr::{null, null_mut, with_exposed_provenance_mut};

use cudarc::driver::sys::CUpointer_attribute::*;
use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::{
    CU_MEMHOSTREGISTER_PORTABLE, CUDA_MEMCPY2D, CUipcMem_flags, CUipcMemHandle, CUmemRangeHandleType, CUmemorytype,
    CUstream,
};
use weft_backend::accelerator::{Accelerator, Allocation, Direction, Rows};
use weft_backend::{Result, export_accelerator};

use context::{Contexts, Current};
use driver::Driver;

/// `CU_DEVICE_ATTRIBUTE_MAX_PITCH` of the GPUs that there are. A lower one would only make a copy go row by row later.
const MAX_PITCH: usize = i32::MAX as usize;

struct Cuda {
    driver: Driver,
    contexts: Contexts,
}

export_accelerator!(Cuda);

/// What the driver knows of an address in a device's memory.
struct Attributes {
    /// 0 for memory that belongs to none.
    context: usize,
    ordinal: i32,
    is_managed: bool,
    /// Its `device` is not filled in.
    allocation: Allocation,
}

impl Cuda {
    fn enter(&self, device: u64) -> Result<Current<'_>> {
        Ok(self.contexts.get(device)?.enter(&self.driver)?)
    }

    /// The call needs no current context, and gives zeros for an address that it does not know.
    fn attributes(&self, address: usize) -> Option<Attributes> {
        let mut which = [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_IS_MANAGED,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            CU_POINTER_ATTRIBUTE_CONTEXT,
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE,
            CU_POINTER_ATTRIBUTE_BUFFER_ID,
        ];
        let (mut kind, mut managed, mut ordinal, mut context) = (0u32, 0u64, 0i32, 0usize);
        let mut allocation = Allocation::default();
        let mut values: [*mut c_void; 7] = [
            (&raw mut kind).cast(),
            (&raw mut managed).cast(),
            (&raw mut ordinal).cast(),
            (&raw mut context).cast(),
            (&raw mut allocation.base).cast(),
            (&raw mut allocation.length).cast(),
            (&raw mut allocation.id).cast(),
        ];
        // SAFETY: each value has room for its attribute. The width of a boolean is not documented, so it has the most.
        let answer = unsafe {
            self.driver.cuPointerGetAttributes(
                which.len() as u32,
                which.as_mut_ptr(),
                values.as_mut_ptr(),
                address as u64,
            )
        };
        // A driver that has not started, or could not, has no memory. The program may well go on without its GPU.
        answer.ok()?;
        let is_managed = managed != 0;
        let is_devices = is_managed || kind == CUmemorytype::CU_MEMORYTYPE_DEVICE as u32;
        is_devices.then_some(Attributes { context, ordinal, is_managed, allocation })
    }

    /// # Safety
    /// As for [`Accelerator::copy`], in the stream's context.
    unsafe fn start(&self, stream: CUstream, direction: Direction, rows: &Rows) -> driver::Result<()> {
        let Rows { to, from, width, count, to_pitch, from_pitch } = *rows;
        let (to_address, from_address) = (to.expose_provenance(), from.expose_provenance());
        // SAFETY: the caller's promise.
        let block = |to: usize, from: usize, length| unsafe {
            self.driver.cuMemcpyAsync(to as u64, from as u64, length, stream)
        };
        if count == 1 || (to_pitch == width && from_pitch == width) {
            return block(to_address, from_address, width * count);
        }
        if to_pitch.max(from_pitch) <= MAX_PITCH {
            let kind =
                |is_host| if is_host { CUmemorytype::CU_MEMORYTYPE_HOST } else { CUmemorytype::CU_MEMORYTYPE_DEVICE };
            let (from_host, to_host) = (direction == Direction::ToDevice, direction == Direction::ToHost);
            let copy = CUDA_MEMCPY2D {
                srcXInBytes: 0,
                srcY: 0,
                srcMemoryType: kind(from_host),
                srcHost: if from_host { from.cast() } else { null() },
                srcDevice: if from_host { 0 } else { from_address as u64 },
                srcArray: null_mut(),
                srcPitch: from_pitch,
                dstXInBytes: 0,
                dstY: 0,
                dstMemoryType: kind(to_host),
                dstHost: if to_host { to.cast() } else { null_mut() },
                dstDevice: if to_host { 0 } else { to_address as u64 },
                dstArray: null_mut(),
                dstPitch: to_pitch,
                WidthInBytes: width,
                Height: count,
            };
            // SAFETY: the caller's promise.
            match unsafe { self.driver.cuMemcpy2DAsync_v2(&copy, stream) } {
                // The driver may refuse any pitch that `cuMemAllocPitch` has not given.
                Err(failure) if failure.is(CUDA_ERROR_INVALID_VALUE) => {}
                answer => return answer,
            }
        }
        (0..count).try_for_each(|row| block(to_address + row * to_pitch, from_address + row * from_pitch, width))
    }
}

impl Accelerator for Cuda {
    const NAME: &'static CStr = c"cuda";
    const RELEASE: &'static CStr = weft_backend::network::RELEASE;
    const KINDS: &'static CStr = c"cuda,cuda:device,cuda:host,cuda:managed";

    fn open(driver: Option<&Path>) -> Result<Self> {
        Ok(Self { driver: Driver::load(driver)?, contexts: Contexts::default() })
    }

    fn count_devices(&self) -> Result<u32> {
        let mut count = 0;
        // SAFETY: starting the driver again is harmless, and the other call only stores a result.
        match unsafe { self.driver.cuInit(0).and_then(|()| self.driver.cuDeviceGetCount(&mut count)) } {
            Err(failure) if failure.is(CUDA_ERROR_NO_DEVICE) => Ok(0),
            answer => Ok(answer.map(|()| count as u32)?),
        }
    }

    fn classify(&self, address: usize) -> Result<Option<Allocation>> {
        let Some(Attributes { context, ordinal, allocation, .. }) = self.attributes(address) else { return Ok(None) };
        let device = match context {
            0 => self.contexts.primary(&self.driver, ordinal.max(0))?,
            _ => self.contexts.number_of(&self.driver, with_exposed_provenance_mut(context))?,
        };
        Ok(Some(Allocation { device, ..allocation }))
    }

    fn allocate(&self, mut device: u64, length: usize) -> Result<Allocation> {
        if device == 0 {
            self.count_devices()?;
            device = self.contexts.primary(&self.driver, 0)?;
        }
        let mut base = 0;
        // SAFETY: the call only stores a result.
        unsafe { self.enter(device)?.driver.cuMemAlloc_v2(&mut base, length) }?;
        Ok(self.classify(base as usize)?.ok_or("the driver does not know what it has allocated")?)
    }

    unsafe fn free(&self, made: &Allocation) -> Result<()> {
        // SAFETY: the caller's promise.
        Ok(unsafe { self.enter(made.device)?.driver.cuMemFree_v2(made.base as u64) }?)
    }

    unsafe fn copy(&self, device: u64, direction: Direction, copies: &[Rows]) -> Result<u64> {
        let current = self.enter(device)?;
        let stream = current.stream()?;
        // SAFETY: the caller's promise.
        copies.iter().try_for_each(|rows| unsafe { self.start(stream, direction, rows) })?;
        Ok(current.record()?.expose_provenance() as u64)
    }

    unsafe fn test(&self, device: u64, event: u64) -> Result<bool> {
        let (current, event) = (self.enter(device)?, with_exposed_provenance_mut(event as usize));
        // SAFETY: the caller's promise.
        match unsafe { self.driver.cuEventQuery(event) } {
            Err(failure) if failure.is(CUDA_ERROR_NOT_READY) => return Ok(false),
            answer => answer?,
        }
        current.recycle(event);
        Ok(true)
    }

    /// Memory from `cuMemHostAlloc` would vanish when the program resets its device. This only stops being pinned.
    unsafe fn pin(&self, device: u64, base: *mut u8, length: usize) -> Result<bool> {
        let current = self.enter(device)?;
        // SAFETY: the caller's promise.
        Ok(unsafe { current.driver.cuMemHostRegister_v2(base.cast(), length, CU_MEMHOSTREGISTER_PORTABLE) }.is_ok())
    }

    fn share(&self, allocation: &Allocation) -> Result<Option<Vec<u8>>> {
        if self.attributes(allocation.base).is_none_or(|it| it.is_managed || it.context == 0) {
            return Ok(None);
        }
        let (current, mut handle) = (self.enter(allocation.device)?, CUipcMemHandle { reserved: [0; _] });
        // SAFETY: the call only stores a result, and it is given the allocation's first address.
        if unsafe { self.driver.cuIpcGetMemHandle(&mut handle, allocation.base as u64) }.is_err() {
            return Ok(None);
        }
        current.await_default_stream()?;
        Ok(Some(handle.reserved.iter().flat_map(|byte| byte.to_ne_bytes()).collect()))
    }

    /// It is refused where the devices cannot reach each other, or the processes are in different containers.
    fn map(&self, device: u64, handle: &[u8]) -> Result<Option<usize>> {
        let Ok(bytes) = <[u8; size_of::<CUipcMemHandle>()]>::try_from(handle) else { return Ok(None) };
        let (handle, mut base) = (CUipcMemHandle { reserved: bytes.map(|byte| byte as _) }, 0);
        let flags = CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        // SAFETY: the driver checks the handle.
        let answer = unsafe { self.enter(device)?.driver.cuIpcOpenMemHandle_v2(&mut base, handle, flags) };
        Ok(answer.is_ok().then_some(base as usize))
    }

    unsafe fn unmap(&self, device: u64, base: usize) -> Result<()> {
        // Programs reset their device before `MPI_Finalize`, and that has closed the mapping.
        if self.contexts.get(device)?.is_alive(&self.driver) {
            // SAFETY: the caller's promise.
            unsafe { self.enter(device)?.driver.cuIpcCloseMemHandle(base as u64) }?;
        }
        Ok(())
    }

    fn export_to_card(&self, allocation: &Allocation) -> Result<Option<(OwnedFd, usize)>> {
        let (current, page, mut descriptor) = (self.enter(allocation.device)?, rustix::param::page_size(), -1);
        let (start, offset) = (allocation.base / page * page, allocation.base % page);
        let length = (offset + allocation.length).next_multiple_of(page);
        let kind = CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD;
        // SAFETY: the range is whole pages, and for this kind the call stores a new descriptor.
        unsafe {
            let answer = current.driver.cuMemGetHandleForAddressRange(
                (&raw mut descriptor).cast(),
                start as u64,
                length,
                kind,
                0,
            );
            Ok(answer.is_ok().then(|| (OwnedFd::from_raw_fd(descriptor), offset)))
        }
    }
}
