//! What threads need to share a rank: a lock that is free for the thread that uses it most, and a way to wake sleepers.

mod alarm;
mod biased;
mod primitives;

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use alarm::{Alarm, Doorbell};
pub use biased::{Guard, Lock};
pub use primitives::this_thread;

/// Locks a mutex whose contents no panic can leave half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A value on cache lines of its own. Processors fetch lines in pairs.
#[derive(Default)]
#[repr(align(128))]
pub struct Padded<T>(pub T);

/// State that higher layers keep in an object of a lower one: one value of each type, made on first use.
#[derive(Default)]
pub struct Extensions(Mutex<Vec<Arc<dyn Any + Send + Sync>>>);

impl Extensions {
    pub fn get<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let mut all = lock(&self.0);
        all.iter().find(|value| value.is::<T>()).and_then(|value| value.clone().downcast().ok()).unwrap_or_else(|| {
            let value = Arc::<T>::default();
            all.push(value.clone());
            value
        })
    }
}
