//! A queue that finds its oldest entry with a given key in constant time, and is a plain list while that is cheap.
//!
//! New entries are only linked at the tail. A search looks at the first few of them; when that is not enough, all are
//! entered in a hash table, each once. Indexed entries are always older than the rest.

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use slab::Slab;

use crate::{Envelope, Pattern};

/// How many entries a search reads before it builds the index.
const SCAN: usize = 8;
const NONE: u32 = u32::MAX;

/// A lane, a source and a tag. Posted receives hold wildcards as reserved values.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key(u64);

impl Key {
    /// Ranks have 28 bits here.
    const ANY_SOURCE: u64 = 0x0fff_ffff << 32;
    const ANY_TAG: u64 = 0xffff_ffff;

    #[inline]
    pub fn of_message(envelope: &Envelope) -> Self {
        Self::of_receive(&Pattern { context: envelope.context, source: Some(envelope.source), tag: Some(envelope.tag) })
    }

    #[inline]
    pub fn of_receive(pattern: &Pattern) -> Self {
        let source = pattern.source.map_or(Self::ANY_SOURCE, |source| (u64::from(source.0) << 32) & Self::ANY_SOURCE);
        let tag = pattern.tag.map_or(Self::ANY_TAG, |tag| u64::from(tag.0 as u32));
        Self(u64::from(pattern.context.lane_number()) << 60 | source | tag)
    }

    /// The bits that a receive with this key does not compare.
    #[inline]
    fn wildcards(self) -> u64 {
        let whole = |field: u64| if self.0 & field == field { field } else { 0 };
        whole(Self::ANY_SOURCE) | whole(Self::ANY_TAG)
    }

    #[inline]
    fn accepts(self, message: Self) -> bool {
        self == message || self.0 == message.0 | self.wildcards()
    }
}

/// Where an entry is, until it is removed.
#[derive(Clone, Copy)]
pub struct Place(u32);

struct Node<T> {
    key: Key,
    /// Grows with each entry.
    age: u64,
    earlier: u32,
    later: u32,
    /// Once indexed: the neighbours with the same key.
    earlier_twin: u32,
    later_twin: u32,
    value: T,
}

pub struct Queue<T> {
    nodes: Slab<Node<T>>,
    first: u32,
    last: u32,
    first_unindexed: u32,
    next_age: u64,
    /// The first and last indexed entry with each key.
    index: HashMap<Key, (u32, u32)>,
    indexed_wildcards: usize,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        let (nodes, index) = (Slab::new(), HashMap::new());
        Self { nodes, first: NONE, last: NONE, first_unindexed: NONE, next_age: 0, index, indexed_wildcards: 0 }
    }
}

impl<T> Queue<T> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first == NONE
    }

    #[inline]
    fn node(&self, at: u32) -> Option<&Node<T>> {
        self.nodes.get(at as usize)
    }

    #[inline(always)]
    pub fn push(&mut self, key: Key, value: T) -> Place {
        let (age, earlier) = (self.next_age, self.last);
        let node = Node { key, age, earlier, later: NONE, earlier_twin: NONE, later_twin: NONE, value };
        let at = self.nodes.insert(node) as u32;
        match self.nodes.get_mut(earlier as usize) {
            Some(last) => last.later = at,
            None => self.first = at,
        }
        if self.first_unindexed == NONE {
            self.first_unindexed = at;
        }
        (self.last, self.next_age) = (at, age + 1);
        Place(at)
    }

    #[inline]
    pub fn get(&self, place: Place) -> &T {
        &self.nodes[place.0 as usize].value
    }

    #[inline(always)]
    pub fn remove(&mut self, Place(at): Place) -> T {
        let node = self.nodes.remove(at as usize);
        match self.nodes.get_mut(node.earlier as usize) {
            Some(earlier) => earlier.later = node.later,
            None => self.first = node.later,
        }
        match self.nodes.get_mut(node.later as usize) {
            Some(later) => later.earlier = node.earlier,
            None => self.last = node.earlier,
        }
        if self.first_unindexed == at {
            self.first_unindexed = node.later;
        } else if self.node(self.first_unindexed).is_none_or(|unindexed| node.age < unindexed.age) {
            self.unindex(node.key, node.earlier_twin, node.later_twin);
        }
        node.value
    }

    /// Among receives: the oldest that accepts this message.
    #[inline(always)]
    pub fn oldest_accepting(&mut self, message: Key) -> Option<Place> {
        if self.node(self.first)?.key.accepts(message) {
            return Some(Place(self.first));
        }
        self.search(
            |receive| receive.accepts(message),
            |queue| {
                let exact = queue.first_with(message);
                if queue.indexed_wildcards == 0 {
                    return exact;
                }
                let wild = [Key::ANY_SOURCE, Key::ANY_TAG, Key::ANY_SOURCE | Key::ANY_TAG];
                let candidates =
                    wild.into_iter().filter_map(|bits| queue.first_with(Key(message.0 | bits))).chain(exact);
                candidates.min_by_key(|place| queue.nodes[place.0 as usize].age)
            },
        )
    }

    /// Among messages: the oldest that this receive accepts. A wildcard reads the queue from its head.
    #[inline]
    pub fn oldest_accepted_by(&mut self, receive: Key) -> Option<Place> {
        if receive.accepts(self.node(self.first)?.key) {
            return Some(Place(self.first));
        }
        if receive.wildcards() != 0 {
            return self.walk(self.first).find(|(_, node)| receive.accepts(node.key)).map(|(place, _)| place);
        }
        self.search(|message| message == receive, |queue| queue.first_with(receive))
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (Place, &T)> {
        self.walk(self.first).map(|(place, node)| (place, &node.value))
    }

    fn walk(&self, from: u32) -> impl Iterator<Item = (Place, &Node<T>)> {
        let entry = |at: u32| Some((Place(at), self.node(at)?));
        std::iter::successors(entry(from), move |(_, node)| entry(node.later))
    }

    fn first_with(&self, key: Key) -> Option<Place> {
        self.index.get(&key).map(|&(first, _)| Place(first))
    }

    #[inline(never)]
    fn search(&mut self, fits: impl Fn(Key) -> bool, look_up: impl Fn(&Self) -> Option<Place>) -> Option<Place> {
        if let Some(place) = look_up(self) {
            return Some(place);
        }
        let stop =
            self.walk(self.first_unindexed).enumerate().find(|(read, (_, node))| fits(node.key) || *read == SCAN);
        let (_, (place, node)) = stop?;
        if fits(node.key) {
            return Some(place);
        }
        self.index_all();
        look_up(self)
    }

    fn index_all(&mut self) {
        while let Some(&Node { key, later, .. }) = self.node(self.first_unindexed) {
            let at = std::mem::replace(&mut self.first_unindexed, later);
            self.indexed_wildcards += usize::from(key.wildcards() != 0);
            let (_, last) = self.index.entry(key).or_insert((at, at));
            let twin = std::mem::replace(last, at);
            if twin != at {
                self.nodes[twin as usize].later_twin = at;
                self.nodes[at as usize].earlier_twin = twin;
            }
        }
    }

    #[inline(never)]
    fn unindex(&mut self, key: Key, earlier: u32, later: u32) {
        self.indexed_wildcards -= usize::from(key.wildcards() != 0);
        let Entry::Occupied(mut ends) = self.index.entry(key) else { unreachable!("an indexed key is in the index") };
        if (earlier, later) == (NONE, NONE) {
            ends.remove();
            return;
        }
        match self.nodes.get_mut(earlier as usize) {
            Some(twin) => twin.later_twin = later,
            None => ends.get_mut().0 = later,
        }
        match self.nodes.get_mut(later as usize) {
            Some(twin) => twin.earlier_twin = earlier,
            None => ends.get_mut().1 = earlier,
        }
    }
}
