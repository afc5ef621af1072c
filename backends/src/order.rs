//! Restores the order of one sender's messages, for a transport that may deliver or complete them out of order.

use hashbrown::HashMap;

/// The receiving end of one sender's messages, which that sender numbers 0, 1, 2 and so on, wrapping around.
///
/// A message that comes in its turn is neither copied nor stored.
///
/// ```
/// let (mut order, mut seen) = (weft_backend::Order::default(), Vec::new());
/// order.accept(1, b"b", |bytes| seen.extend_from_slice(bytes));
/// order.accept(0, b"a", |bytes| seen.extend_from_slice(bytes));
/// assert_eq!(seen, b"ab");
/// ```
#[derive(Debug, Default)]
pub struct Order {
    next: u32,
    early: HashMap<u32, Box<[u8]>>,
}

impl Order {
    /// Takes message `number`, and calls `deliver` for each message whose turn has come. A duplicate is dropped.
    #[inline]
    pub fn accept(&mut self, number: u32, bytes: &[u8], mut deliver: impl FnMut(&[u8])) {
        if number != self.next {
            return self.keep(number, bytes);
        }
        deliver(bytes);
        self.next = self.next.wrapping_add(1);
        while !self.early.is_empty()
            && let Some(bytes) = self.early.remove(&self.next)
        {
            deliver(&bytes);
            self.next = self.next.wrapping_add(1);
        }
    }

    #[cold]
    fn keep(&mut self, number: u32, bytes: &[u8]) {
        if number.wrapping_sub(self.next) as i32 > 0 {
            self.early.entry(number).or_insert_with(|| bytes.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Order;

    proptest! {
        #[test]
        fn shuffled_and_repeated_messages_come_out_once_and_in_order(
            first in prop_oneof![Just(0), u32::MAX - 40..=u32::MAX],
            arrivals in Just((0..40u8).chain(0..40).collect::<Vec<_>>()).prop_shuffle(),
        ) {
            let (mut order, mut seen) = (Order { next: first, ..Order::default() }, Vec::new());
            for place in arrivals {
                order.accept(first.wrapping_add(place.into()), &[place], |bytes| seen.extend_from_slice(bytes));
            }
            prop_assert_eq!(seen, (0..40).collect::<Vec<_>>());
            prop_assert!(order.early.is_empty());
        }
    }
}
