//! The program's contexts. Each is one `device` of the contract, since a stream and an event belong to one context.

use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys::{CUcontext, CUevent, CUevent_flags, CUresult, CUstream, CUstream_flags, CUstreamCaptureMode};

use crate::driver::{Driver, Result};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One life of a context. A reset keeps the handle, and ends all that was made in it.
pub struct Context {
    handle: CUcontext,
    /// Differs between lives. `None` with a driver from before CUDA 12.
    id: Option<u64>,
    /// Null until the first copy.
    stream: Mutex<CUstream>,
    spare_events: Mutex<Vec<CUevent>>,
}

// SAFETY: the driver lets any thread use its handles.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

/// They are never freed: the program may have destroyed a context, and otherwise the driver does that at exit.
#[derive(Default)]
pub struct Contexts {
    all: Mutex<Vec<&'static Context>>,
    /// The devices whose primary contexts the plugin has retained, by ordinal.
    primaries: Mutex<Vec<(i32, u64)>>,
}

fn id_of(driver: &Driver, handle: CUcontext) -> Result<Option<u64>> {
    let mut id = 0;
    // SAFETY: the handle is the driver's, and the call says so if its context is destroyed.
    match unsafe { driver.cuCtxGetId(handle, &mut id) } {
        Err(failure) if failure.is(CUresult::CUDA_ERROR_NOT_SUPPORTED) => Ok(None),
        answer => answer.map(|()| Some(id)),
    }
}

impl Contexts {
    /// The contract's number for the present life of a context.
    pub fn number_of(&self, driver: &Driver, handle: CUcontext) -> Result<u64> {
        let (id, mut all) = (id_of(driver, handle)?, lock(&self.all));
        let place = all.iter().rposition(|known| (known.handle, known.id) == (handle, id)).unwrap_or_else(|| {
            let (stream, spare_events) = (Mutex::new(null_mut()), Mutex::default());
            all.push(Box::leak(Box::new(Context { handle, id, stream, spare_events })));
            all.len() - 1
        });
        Ok(place as u64 + 1)
    }

    /// The same for a device's primary context, which is retained for the rest of the process.
    pub fn primary(&self, driver: &Driver, ordinal: i32) -> Result<u64> {
        let mut primaries = lock(&self.primaries);
        let is_it = |(known, number): &&(i32, u64)| {
            *known == ordinal && self.get(*number).is_ok_and(|context| context.is_alive(driver))
        };
        if let Some((_, number)) = primaries.iter().rfind(is_it) {
            return Ok(*number);
        }
        let (mut device, mut handle) = (0, null_mut());
        // SAFETY: both calls only store a result.
        unsafe {
            driver.cuDeviceGet(&mut device, ordinal)?;
            driver.cuDevicePrimaryCtxRetain(&mut handle, device)?;
        }
        self.number_of(driver, handle).inspect(|number| primaries.push((ordinal, *number)))
    }

    pub fn get(&self, number: u64) -> weft_backend::Result<&'static Context> {
        let found = lock(&self.all).get((number as usize).wrapping_sub(1)).copied();
        Ok(found.ok_or_else(|| format!("there is no device {number}"))?)
    }
}

/// A context that is the calling thread's, until this is dropped. The thread need not have had one.
pub struct Current<'a> {
    context: &'a Context,
    pub driver: &'a Driver,
    /// The thread's own, to be put back.
    capture_mode: CUstreamCaptureMode,
}

impl Context {
    pub fn is_alive(&self, driver: &Driver) -> bool {
        id_of(driver, self.handle).is_ok_and(|id| id == self.id)
    }

    pub fn enter<'a>(&'a self, driver: &'a Driver) -> Result<Current<'a>> {
        // SAFETY: the context lives as long as the memory that led to it.
        unsafe { driver.cuCtxPushCurrent_v2(self.handle) }?;
        // In any other mode, testing an event would spoil a graph that some thread of the program is capturing.
        let mut capture_mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the call stores the former mode. If it fails, so does the one that would undo it.
        drop(unsafe { driver.cuThreadExchangeStreamCaptureMode(&mut capture_mode) });
        Ok(Current { context: self, driver, capture_mode })
    }
}

impl Current<'_> {
    /// The plugin's stream. It is a blocking one, so that its copies come after the default stream's work: `cudaMemcpy`
    /// and `cudaMemset` may return before their data is on the device, and programs send it without a further thought.
    pub fn stream(&self) -> Result<CUstream> {
        let mut stream = lock(&self.context.stream);
        if stream.is_null() {
            // SAFETY: the call only stores a result.
            unsafe { self.driver.cuStreamCreate(&mut *stream, CUstream_flags::CU_STREAM_DEFAULT as u32) }?;
        }
        Ok(*stream)
    }

    /// An event for all that the plugin's stream holds now.
    pub fn record(&self) -> Result<CUevent> {
        let mut event = lock(&self.context.spare_events).pop().unwrap_or(null_mut());
        // SAFETY: the event and the stream are both this context's.
        unsafe {
            if event.is_null() {
                self.driver.cuEventCreate(&mut event, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32)?;
            }
            self.driver.cuEventRecord(event, self.stream()?)?;
        }
        Ok(event)
    }

    /// Takes back an event that has happened.
    pub fn recycle(&self, event: CUevent) {
        lock(&self.context.spare_events).push(event);
    }

    /// Waits for what the program has left to the default stream.
    pub fn await_default_stream(&self) -> Result<()> {
        // SAFETY: null is the default stream, and the other is this context's.
        unsafe {
            match self.driver.cuStreamQuery(null_mut()) {
                Err(failure) if failure.is(CUresult::CUDA_ERROR_NOT_READY) => {}
                answer => return answer,
            }
            // To wait on the default stream itself would also be to wait for the program's other blocking streams.
            let event = self.record()?;
            self.driver.cuStreamSynchronize(self.stream()?).map(|()| self.recycle(event))
        }
    }
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        // SAFETY: they undo what `enter` did, and fail only if the driver has ended.
        unsafe {
            drop(self.driver.cuThreadExchangeStreamCaptureMode(&mut self.capture_mode));
            drop(self.driver.cuCtxPopCurrent_v2(&mut null_mut()));
        }
    }
}
