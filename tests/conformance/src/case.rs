//! What a case is, and how one rank runs its part of it.

use std::fmt::Display;
use std::mem::ManuallyDrop;

use fastrand::Rng;
use weft_backend::registry::Plugin;
use weft_backend::settings::Settings;
use weft_backend::table::FEATURE_MAPPED_MEMORY;
use weft_core::launch::Launcher;
use weft_core::{Backends, Comm, Config, Process};

use crate::stage::Stage;
use crate::{Rule, Venue, contract, mpi};

/// What was seen, and the rule that it breaks if that is not the case's own.
#[derive(Debug)]
pub struct Violation {
    pub rule: Option<Rule>,
    pub seen: String,
}

impl<E: Display> From<E> for Violation {
    fn from(error: E) -> Self {
        Self { rule: None, seen: error.to_string() }
    }
}

pub type Verdict<T = ()> = Result<T, Violation>;

/// Ends the case unless the condition holds. `Rule::X =>` in front names a rule other than the case's own.
macro_rules! ensure {
    ($rule:path => $condition:expr, $($seen:tt)+) => {
        if !$condition {
            return Err($crate::Violation { rule: Some($rule), seen: format!($($seen)+) });
        }
    };
    ($condition:expr, $($seen:tt)+) => {
        if !$condition {
            return Err(format!($($seen)+).into());
        }
    };
}
pub(crate) use ensure;

#[derive(Clone, Copy)]
enum Body {
    Contract(fn(&Stage<'_>) -> Verdict),
    /// All ranks get the same random numbers. A panic fails the case too.
    Mpi(fn(&Comm, &mut Rng) -> Verdict),
}

#[derive(Clone, Copy)]
pub struct Case {
    /// `level/topic/behaviour`. No name contains another, so each is also a filter for just its case.
    pub name: &'static str,
    pub rule: Rule,
    pub ranks: u32,
    /// The `FEATURE_` bits without which it is skipped.
    pub needs: u32,
    /// Settings on top of the user's.
    pub settings: &'static [(&'static str, &'static str)],
    body: Body,
}

/// Every case, the contract's first.
pub fn cases() -> Vec<Case> {
    [contract::TOPICS, mpi::TOPICS].concat().concat()
}

impl Case {
    pub(crate) const fn contract(name: &'static str, rule: Rule, ranks: u32, body: fn(&Stage<'_>) -> Verdict) -> Self {
        Self { name, rule, ranks, needs: 0, settings: &[], body: Body::Contract(body) }
    }

    pub(crate) const fn mpi(name: &'static str, ranks: u32, body: fn(&Comm, &mut Rng) -> Verdict) -> Self {
        Self { name, rule: Rule::Mpi, ranks, needs: 0, settings: &[], body: Body::Mpi(body) }
    }

    pub(crate) const fn needing(self, needs: u32) -> Self {
        Self { needs, ..self }
    }

    pub(crate) const fn with(self, settings: &'static [(&'static str, &'static str)]) -> Self {
        Self { settings, ..self }
    }

    /// Runs one rank's part on a backend that claims `features`. The settings must include the case's.
    pub fn run(
        &self,
        (plugin, features): (Plugin, u32),
        launcher: Box<dyn Launcher>,
        settings: Settings,
        venue: &dyn Venue,
        seed: u64,
    ) -> Verdict {
        match self.body {
            Body::Contract(body) => body(&Stage::new(plugin, &*launcher, settings, venue, seed)?),
            Body::Mpi(body) => {
                // Only the backend for a rank's own machine is asked to share memory.
                let backends = match features & FEATURE_MAPPED_MEMORY {
                    0 => Backends { near: None, far: Some(plugin) },
                    _ => Backends { near: Some(plugin), far: None },
                };
                let process = Process::start(Config { launcher, settings, backends: Some(backends) })?;
                // A rank that fails keeps its backend open, so that no peer reports its loss before the true cause.
                let process = ManuallyDrop::new(process);
                body(&process.world(), &mut Rng::with_seed(seed))?;
                process.finalize()?;
                drop(ManuallyDrop::into_inner(process));
                Ok(())
            }
        }
    }
}
