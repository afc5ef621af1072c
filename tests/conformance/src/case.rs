//! What a case is, and how one rank runs its part of it.

use std::fmt::Display;
use std::mem::ManuallyDrop;

use fastrand::Rng;
use weft_backend::registry::Plugin;
use weft_backend::settings::Settings;
use weft_backend::table::FEATURE_MAPPED_MEMORY;
use weft_core::launch::Launcher;
use weft_core::{Backends, Comm, Config, Process};

use crate::stage::{Effort, Stage};
use crate::{Rule, Venue, contract, mpi};

/// What was seen, and the rule that it breaks if that is not the case's own.
#[derive(Debug)]
pub struct Violation {
    pub rule: Option<Rule>,
    pub seen: String,
}

impl Violation {
    /// Puts it down to this rule, unless it names one already.
    pub(crate) fn or_rule(self, rule: Rule) -> Self {
        Self { rule: self.rule.or(Some(rule)), ..self }
    }
}

impl<E: Display> From<E> for Violation {
    /// The checking layer's verdict comes as text, since it may have passed through the core.
    fn from(error: E) -> Self {
        let seen = error.to_string();
        let named = seen.split_once("broke the rule `").and_then(|(_, rest)| rest.split_once('`'));
        Self { rule: named.and_then(|(name, _)| Rule::named(name)), seen }
    }
}

pub type Verdict<T = ()> = Result<T, Violation>;

/// Ends the case unless the condition holds. `Rule::X =>` in front names a rule other than the case's own.
macro_rules! ensure {
    (Rule::$rule:ident => $condition:expr, $($seen:tt)+) => {
        if !$condition {
            return Err($crate::Violation { rule: Some(Rule::$rule), seen: format!($($seen)+) });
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
    /// Its processes. A process may play several ranks.
    pub ranks: u32,
    /// The `FEATURE_` bits without which it is skipped.
    pub needs: u32,
    /// Settings on top of the user's.
    pub settings: &'static [(&'static str, &'static str)],
    /// It needs threads, several instances, or the kernel's accounts, which a simulation lacks.
    pub needs_processes: bool,
    /// Its time limit is this many times the usual one, because single steps are long.
    pub slowness: u32,
    body: Body,
}

/// Every case, the contract's first.
pub fn cases() -> Vec<Case> {
    [contract::TOPICS, mpi::TOPICS].concat().concat()
}

/// Runs `body` as one rank of MPI, over this backend alone.
pub(crate) fn with_mpi<T>(
    (plugin, features): (Plugin, u32),
    launcher: Box<dyn Launcher>,
    settings: Settings,
    body: impl FnOnce(&Comm) -> Verdict<T>,
) -> Verdict<T> {
    // Only the backend for a rank's own machine is asked to share memory.
    let backends = match features & FEATURE_MAPPED_MEMORY != 0 && is_one_machine(&launcher.nodes()?) {
        true => Backends { intranode: Some(plugin), internode: None },
        false => Backends { intranode: None, internode: Some(plugin) },
    };
    // A rank that fails keeps its backend open, so that no peer reports its loss before the true cause.
    let process = ManuallyDrop::new(Process::start(Config { launcher, settings, backends: Some(backends) })?);
    let result = body(&process.world())?;
    process.finalize()?;
    drop(ManuallyDrop::into_inner(process));
    Ok(result)
}

pub(crate) fn is_one_machine(nodes: &[u32]) -> bool {
    nodes.iter().all(|node| *node == nodes[0])
}

impl Case {
    const fn new(name: &'static str, rule: Rule, ranks: u32, body: Body) -> Self {
        Self { name, rule, ranks, needs: 0, settings: &[], needs_processes: false, slowness: 1, body }
    }

    pub(crate) const fn contract(name: &'static str, rule: Rule, ranks: u32, body: fn(&Stage<'_>) -> Verdict) -> Self {
        Self::new(name, rule, ranks, Body::Contract(body))
    }

    pub(crate) const fn mpi(name: &'static str, ranks: u32, body: fn(&Comm, &mut Rng) -> Verdict) -> Self {
        Self::new(name, Rule::Mpi, ranks, Body::Mpi(body))
    }

    pub(crate) const fn needing(self, needs: u32) -> Self {
        Self { needs, ..self }
    }

    pub(crate) const fn with(self, settings: &'static [(&'static str, &'static str)]) -> Self {
        Self { settings, ..self }
    }

    pub(crate) const fn in_processes(self) -> Self {
        Self { needs_processes: true, ..self }
    }

    pub(crate) const fn slow(self) -> Self {
        Self { slowness: 4, ..self }
    }

    /// Runs one rank's part on a backend that claims `features`. The settings must include the case's.
    pub fn run(
        &self,
        (plugin, features): (Plugin, u32),
        launcher: Box<dyn Launcher>,
        settings: Settings,
        venue: &dyn Venue,
        (seed, effort): (u64, Effort),
    ) -> Verdict {
        match self.body {
            Body::Contract(body) => body(&Stage::new(plugin, &*launcher, settings, venue, (seed, effort))?),
            Body::Mpi(body) => {
                with_mpi((plugin, features), launcher, settings, |world| body(world, &mut Rng::with_seed(seed)))
            }
        }
    }
}
