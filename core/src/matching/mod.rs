//! Matching: for each communicator, the receives that wait for messages and the messages that wait for receives.
//!
//! The oldest candidate always wins, which is MPI's order. A message for a communicator that this rank has not
//! finished creating waits in that context's early queue. [`Matching::open`] makes the whole of it the communicator's
//! unexpected queue in one step, so no later message can get in between.

mod queue;
mod roster;
#[cfg(test)]
mod tests;

use hashbrown::HashMap;
use slab::Slab;

pub use queue::Place;
use queue::{Key, Queue};
pub use roster::{Roster, Stage};

use crate::{Context, Envelope, Group, Pattern};

struct Queues<R, M> {
    stage: Stage,
    posted: Queue<R>,
    unexpected: Queue<(Envelope, M)>,
}

/// The queues of all communicators, holding receives `R` and messages `M`.
pub struct Matching<R, M> {
    pub roster: Roster,
    /// A communicator has queues once something has had to wait in it.
    queues: Slab<Queues<R, M>>,
    places: HashMap<Context, usize>,
    /// The communicator used last, and its place; no communicator has context 0.
    recent: (Context, usize),
    /// Entries in all posted queues together, and in all unexpected ones. The second also has the bit `FAULTS`.
    receives: usize,
    messages: u64,
}

/// It shares a word with the count of messages, so that one test tells whether a receive may simply be posted.
const FAULTS: u64 = 1 << 63;

impl<R, M> Default for Matching<R, M> {
    fn default() -> Self {
        let recent = (Context(0), usize::MAX);
        Self {
            roster: Roster::default(),
            queues: Slab::new(),
            places: HashMap::new(),
            recent,
            receives: 0,
            messages: 0,
        }
    }
}

impl<R, M> Matching<R, M> {
    #[inline(always)]
    fn find(&mut self, context: Context) -> Option<&mut Queues<R, M>> {
        let context = context.communicator();
        if self.recent.0 != context {
            self.look_up(context)?;
        }
        self.queues.get_mut(self.recent.1)
    }

    #[inline(never)]
    fn look_up(&mut self, context: Context) -> Option<()> {
        self.recent = (context, *self.places.get(&context)?);
        Some(())
    }

    #[inline(always)]
    fn find_or_add(&mut self, context: Context) -> &mut Queues<R, M> {
        if self.find(context).is_none() {
            self.add(context.communicator());
        }
        &mut self.queues[self.recent.1]
    }

    #[cold]
    fn add(&mut self, context: Context) {
        let stage = self.roster.stage(context);
        let place = self.queues.insert(Queues { stage, posted: Queue::default(), unexpected: Queue::default() });
        self.places.insert(context, place);
        self.recent = (context, place);
    }

    /// Makes a communicator visible. Returns how many early messages migrated to it.
    #[inline]
    pub fn open(&mut self, context: Context, targets: Group) -> usize {
        self.roster.open(context, targets);
        // An early queue is never empty.
        let Some(queues) = (if !self.holds_messages() { None } else { self.find(context) }) else { return 0 };
        queues.stage = Stage::Open;
        queues.unexpected.iter().count()
    }

    /// Frees a communicator, and takes out its unexpected messages.
    #[inline]
    pub fn free(&mut self, context: Context) -> Vec<(Envelope, M)> {
        self.roster.free(context);
        let Some(queues) = self.find(context) else { return Vec::new() };
        queues.stage = Stage::Freed;
        let left: Vec<_> = std::iter::from_fn(|| queues.unexpected.pop()).collect();
        self.messages -= left.len() as u64;
        self.release(context);
        left
    }

    /// Forgets a communicator that is not open, once nothing waits in it.
    #[cold]
    fn release(&mut self, context: Context) {
        let spent = |queues: &mut Queues<R, M>| queues.posted.is_empty() && queues.unexpected.is_empty();
        if self.find(context).is_some_and(|queues| queues.stage != Stage::Open && spent(queues)) {
            self.places.remove(&context.communicator());
            self.queues.remove(self.recent.1);
            self.recent = (Context(0), usize::MAX);
        }
    }

    pub fn stage(&mut self, context: Context) -> Stage {
        let known = self.find(context).map(|queues| queues.stage);
        known.unwrap_or_else(|| self.roster.stage(context))
    }

    #[inline(always)]
    pub fn holds_receives(&self) -> bool {
        self.receives != 0
    }

    /// Whether a message waits in any communicator.
    #[inline(always)]
    pub fn holds_messages(&self) -> bool {
        self.messages as u32 != 0
    }

    #[inline(always)]
    pub fn has_seen_faults(&self) -> bool {
        self.messages & FAULTS != 0
    }

    pub fn note_fault(&mut self) {
        self.messages |= FAULTS;
    }

    /// Whether either of the two holds.
    #[inline(always)]
    pub fn has_messages_or_faults(&self) -> bool {
        self.messages != 0
    }

    pub fn has_receives_in(&mut self, context: Context) -> bool {
        self.holds_receives() && self.find(context).is_some_and(|queues| !queues.posted.is_empty())
    }

    /// Queues a receive that [`Matching::take_message`] found nothing for.
    #[inline(always)]
    pub fn post(&mut self, pattern: &Pattern, receive: R) -> Place {
        self.receives += 1;
        self.find_or_add(pattern.context).posted.push(Key::of_receive(pattern), receive)
    }

    /// Takes back a receive that is still posted.
    pub fn unpost(&mut self, context: Context, place: Place) -> R {
        let queues = self.find_or_add(context);
        let (receive, stage) = (queues.posted.remove(place), queues.stage);
        self.receives -= 1;
        if stage != Stage::Open {
            self.release(context);
        }
        receive
    }

    /// Takes back every posted receive of a communicator that `is_it` picks.
    pub fn unpost_all(&mut self, context: Context, is_it: impl Fn(&R) -> bool) {
        let posted = self.find(context).into_iter().flat_map(|queues| queues.posted.iter());
        let places: Vec<Place> = posted.filter(|(_, receive)| is_it(receive)).map(|(place, _)| place).collect();
        places.into_iter().for_each(|place| drop(self.unpost(context, place)));
    }

    /// Takes the receive that this message goes to.
    #[inline(always)]
    pub fn take_receive(&mut self, envelope: &Envelope) -> Option<R> {
        if self.receives == 0 {
            return None;
        }
        let queues = self.find(envelope.context)?;
        let place = queues.posted.oldest_accepting(Key::of_message(envelope))?;
        let (receive, stage) = (queues.posted.remove(place), queues.stage);
        self.receives -= 1;
        if stage != Stage::Open {
            self.release(envelope.context);
        }
        Some(receive)
    }

    /// Queues a message that [`Matching::take_receive`] found nothing for.
    pub fn keep(&mut self, envelope: Envelope, message: M) {
        self.messages += 1;
        self.find_or_add(envelope.context).unexpected.push(Key::of_message(&envelope), (envelope, message));
    }

    /// The message that this receive would get.
    #[inline]
    pub fn peek_message(&mut self, pattern: &Pattern) -> Option<&(Envelope, M)> {
        let queues = self.find(pattern.context)?;
        let place = queues.unexpected.oldest_accepted_by(Key::of_receive(pattern))?;
        Some(queues.unexpected.get(place))
    }

    /// Takes the message that this receive gets.
    #[inline]
    pub fn take_message(&mut self, pattern: &Pattern) -> Option<(Envelope, M)> {
        let place = self.find(pattern.context)?.unexpected.oldest_accepted_by(Key::of_receive(pattern))?;
        Some(self.remove_message(pattern.context, place))
    }

    /// Takes a message that its sender has cancelled.
    pub fn withdraw(&mut self, context: Context, is_it: impl Fn(&M) -> bool) -> Option<(Envelope, M)> {
        let (place, _) = self.find(context)?.unexpected.iter().find(|(_, (_, message))| is_it(message))?;
        Some(self.remove_message(context, place))
    }

    /// Takes every message of a communicator that `is_it` picks.
    pub fn withdraw_all(&mut self, context: Context, is_it: impl Fn(&Envelope) -> bool) -> Vec<(Envelope, M)> {
        let held = self.find(context).into_iter().flat_map(|queues| queues.unexpected.iter());
        let places: Vec<Place> = held.filter(|(_, (envelope, _))| is_it(envelope)).map(|(place, _)| place).collect();
        places.into_iter().map(|place| self.remove_message(context, place)).collect()
    }

    fn remove_message(&mut self, context: Context, place: Place) -> (Envelope, M) {
        let queues = self.find_or_add(context);
        let (message, stage) = (queues.unexpected.remove(place), queues.stage);
        self.messages -= 1;
        if stage != Stage::Open {
            self.release(context);
        }
        message
    }

    /// The messages that wait in one communicator, oldest first.
    pub fn messages_in(&mut self, context: Context) -> impl Iterator<Item = &(Envelope, M)> {
        self.find(context).into_iter().flat_map(|queues| queues.unexpected.iter().map(|(_, message)| message))
    }

    /// The messages that wait in all communicators.
    pub fn messages(&self) -> impl Iterator<Item = &(Envelope, M)> {
        self.queues.iter().flat_map(|(_, queues)| queues.unexpected.iter().map(|(_, message)| message))
    }
}
