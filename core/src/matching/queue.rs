//! A queue that finds its oldest entry with a given key in constant time, and is a plain list while that is cheap.
//!
//! New entries are only linked at the tail. A search looks at the first few of them; when that is not enough, all are
//! entered in a hash table, each once. Indexed entries are always older than the rest, and each bucket keeps their order.

use crate::{Envelope, Pattern};

/// How many entries a search reads before it builds the index.
const SCAN: usize = 8;
const NONE: u32 = u32::MAX;

/// An offset, a source and a tag. Posted receives hold wildcards as reserved values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key(u64);

impl Key {
    /// Ranks have 28 bits here.
    const ANY_SOURCE: u64 = 0x0fff_ffff;
    const OFFSET: u64 = 0xf << 28;
    const ANY_TAG: u64 = 0xffff_ffff << 32;

    #[inline]
    pub fn of_message(envelope: &Envelope) -> Self {
        Self::of_receive(&Pattern { context: envelope.context, source: Some(envelope.source), tag: Some(envelope.tag) })
    }

    #[inline]
    pub fn of_receive(pattern: &Pattern) -> Self {
        let source = pattern.source.map_or(Self::ANY_SOURCE, |source| source.0.into());
        let tag = pattern.tag.map_or(Self::ANY_TAG, |tag| u64::from(tag.0 as u32) << 32);
        Self(((source | tag) & !Self::OFFSET) | u64::from(pattern.context.offset()) << 28)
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

    /// Among a power of two of buckets, above one.
    #[inline(always)]
    fn bucket(self, buckets: usize) -> usize {
        ((self.0 ^ self.0 >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - buckets.trailing_zeros())) as usize
    }
}

/// Where an entry is, until it is removed.
#[derive(Clone, Copy)]
pub struct Place(u32);

struct Node<T> {
    key: Key,
    earlier: u32,
    /// In a vacant node, the next vacant one.
    later: u32,
    /// The neighbours in its bucket, which is a circle. `after` is `NONE` until it is indexed.
    before: u32,
    after: u32,
    /// Grows with each entry that is indexed.
    age: u64,
    value: Option<T>,
}

pub struct Queue<T> {
    nodes: Vec<Node<T>>,
    vacant: u32,
    first: u32,
    last: u32,
    first_unindexed: u32,
    next_age: u64,
    /// The oldest entry of each. There are none, or at least as many as there were nodes when the last was indexed.
    buckets: Vec<u32>,
    /// Whether a key with a wildcard may be among the indexed ones.
    has_wildcards: bool,
}

impl<T> Default for Queue<T> {
    #[inline]
    fn default() -> Self {
        let (vacant, first, last, first_unindexed) = (NONE, NONE, NONE, NONE);
        let (nodes, buckets) = (Vec::new(), Vec::new());
        Self { nodes, vacant, first, last, first_unindexed, next_age: 0, buckets, has_wildcards: false }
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

    #[cold]
    fn grow(&mut self, key: Key) {
        self.vacant = self.nodes.len() as u32;
        self.nodes.push(Node { key, earlier: NONE, later: NONE, before: NONE, after: NONE, age: 0, value: None });
    }

    #[inline(always)]
    pub fn push(&mut self, key: Key, value: T) -> Place {
        if self.vacant == NONE {
            self.grow(key);
        }
        let (at, earlier) = (self.vacant, self.last);
        let node = &mut self.nodes[at as usize];
        self.vacant = node.later;
        (node.key, node.earlier, node.later, node.after) = (key, earlier, NONE, NONE);
        // A vacant node has nothing to drop.
        std::mem::forget(node.value.replace(value));
        match self.nodes.get_mut(earlier as usize) {
            Some(last) => last.later = at,
            None => self.first = at,
        }
        if self.first_unindexed == NONE {
            self.first_unindexed = at;
        }
        self.last = at;
        Place(at)
    }

    #[inline]
    pub fn get(&self, place: Place) -> &T {
        self.nodes[place.0 as usize].value.as_ref().expect("the entry has not been removed")
    }

    #[inline(always)]
    pub fn remove(&mut self, Place(at): Place) -> T {
        let node = &mut self.nodes[at as usize];
        let value = node.value.take().expect("the entry has not been removed");
        let Node { key, earlier, later, before, after, .. } = *node;
        (node.later, self.vacant) = (self.vacant, at);
        match self.nodes.get_mut(earlier as usize) {
            Some(earlier) => earlier.later = later,
            None => self.first = later,
        }
        match self.nodes.get_mut(later as usize) {
            Some(later) => later.earlier = earlier,
            None => self.last = earlier,
        }
        if self.first_unindexed == at {
            self.first_unindexed = later;
        } else if after != NONE {
            let bucket = key.bucket(self.buckets.len());
            if after == at {
                self.buckets[bucket] = NONE;
            } else {
                (self.nodes[before as usize].after, self.nodes[after as usize].before) = (after, before);
                if self.buckets[bucket] == at {
                    self.buckets[bucket] = after;
                }
            }
        }
        value
    }

    /// Among receives: the oldest that accepts this message.
    #[inline(always)]
    pub fn oldest_accepting(&mut self, message: Key) -> Option<Place> {
        if self.node(self.first)?.key == message {
            return Some(Place(self.first));
        }
        if !self.has_wildcards
            && let Some(exact) = self.first_with(message)
        {
            return Some(exact);
        }
        self.search(
            move |receive| receive.accepts(message),
            move |queue| {
                let wild = [0, Key::ANY_SOURCE, Key::ANY_TAG, Key::ANY_SOURCE | Key::ANY_TAG];
                let wild = &wild[..if queue.has_wildcards { wild.len() } else { 1 }];
                let candidates = wild.iter().filter_map(|bits| queue.first_with(Key(message.0 | bits)));
                candidates.min_by_key(|place| queue.nodes[place.0 as usize].age)
            },
        )
    }

    /// Among messages: the oldest that this receive accepts. A wildcard reads the queue from its head.
    #[inline]
    pub fn oldest_accepted_by(&mut self, receive: Key) -> Option<Place> {
        if self.node(self.first)?.key == receive {
            return Some(Place(self.first));
        }
        if receive.wildcards() != 0 {
            return self.walk(self.first).find(|(_, node)| receive.accepts(node.key)).map(|(place, _)| place);
        }
        self.search(|message| message == receive, |queue| queue.first_with(receive))
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (Place, &T)> {
        self.walk(self.first).filter_map(|(place, node)| Some((place, node.value.as_ref()?)))
    }

    pub fn pop(&mut self) -> Option<T> {
        (!self.is_empty()).then(|| self.remove(Place(self.first)))
    }

    fn walk(&self, from: u32) -> impl Iterator<Item = (Place, &Node<T>)> {
        let entry = |at: u32| Some((Place(at), self.node(at)?));
        std::iter::successors(entry(from), move |(_, node)| entry(node.later))
    }

    /// The oldest indexed entry with this key.
    #[inline(always)]
    fn first_with(&self, key: Key) -> Option<Place> {
        if self.first_unindexed == self.first {
            return None;
        }
        let oldest = self.buckets[key.bucket(self.buckets.len())];
        let mut at = oldest;
        loop {
            let node = self.node(at)?;
            if node.key == key {
                return Some(Place(at));
            }
            at = Some(node.after).filter(|after| *after != oldest)?;
        }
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
        if self.buckets.len() < self.nodes.len() {
            self.buckets = vec![NONE; (2 * self.nodes.len()).next_power_of_two()];
            self.first_unindexed = self.first;
        }
        self.has_wildcards &= self.first_unindexed != self.first;
        let (nodes, buckets) = (&mut self.nodes[..], &mut self.buckets[..]);
        let mut at = std::mem::replace(&mut self.first_unindexed, NONE);
        while let Some(&Node { key, later, .. }) = nodes.get(at as usize) {
            self.has_wildcards |= key.wildcards() != 0;
            let oldest = &mut buckets[key.bucket(buckets.len())];
            let (before, after) = match nodes.get_mut(*oldest as usize) {
                Some(first) => {
                    let newest = std::mem::replace(&mut first.before, at);
                    nodes[newest as usize].after = at;
                    (newest, *oldest)
                }
                None => {
                    *oldest = at;
                    (at, at)
                }
            };
            let node = &mut nodes[at as usize];
            (node.before, node.after, node.age) = (before, after, self.next_age);
            (self.next_age, at) = (self.next_age + 1, later);
        }
    }
}
