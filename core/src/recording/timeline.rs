//! One rank's timeline, in bounded memory. When that is full, calls that lie close together are merged into runs, so
//! the timeline always covers the whole job and keeps every long call.

use hashbrown::HashMap;

use super::record::{Event, Part, Store, kind};

/// Polls that follow each other within this many nanoseconds are one slice.
const POLL_GAP: u64 = 20_000;
/// The first resolution that is tried, in nanoseconds.
const FINEST: u64 = 4_000;

pub fn is_poll(name: &str) -> bool {
    ["Test", "_test", "probe", "get_status", "Parrived", "is_done"].iter().any(|word| name.contains(word))
}

pub fn add(store: &mut Store, event: Event, is_poll: bool) {
    if is_poll
        && let Some(last) = store.part::<Event>(Part::Events).last_mut()
        && (last.kind, last.name, last.thread) == (kind::SLICE, event.name, event.thread)
        && event.start.saturating_sub(last.end) < POLL_GAP
    {
        return join(last, &event);
    }
    let is_hopeless = store.header().dropped > 0;
    if store.append(Part::Events, &[event]).is_none() {
        if !is_hopeless {
            make_room(store);
        }
        store.header().dropped += u64::from(store.append(Part::Events, &[event]).is_none());
    }
}

/// Frees half of the room, if any resolution can.
fn make_room(store: &mut Store) {
    let (mut resolution, wanted) = (store.header().resolution.max(FINEST), store.room(Part::Events) / 2);
    let mut events = merged(store.part(Part::Events), resolution);
    while events.len() > wanted && resolution < 1 << 50 {
        resolution *= 2;
        events = merged(&events, resolution);
    }
    store.header().resolution = resolution;
    store.clear(Part::Events);
    store.append(Part::Events, &events);
}

/// Merges each thread's calls into runs that last at most `resolution`. The arrows of merged calls go.
fn merged(events: &[Event], resolution: u64) -> Vec<Event> {
    let mut kept: Vec<Event> = Vec::with_capacity(events.len());
    // For each thread, where its last slice is, and its arrows from the slice before that on. A call's slice follows
    // its arrows.
    let mut threads: HashMap<u32, (Option<usize>, Vec<usize>)> = HashMap::new();
    for event in events {
        let (last, arrows) = threads.entry(event.thread).or_default();
        if event.kind != kind::SLICE {
            arrows.push(kept.len());
        } else if let Some(run) = last.filter(|run| event.end.saturating_sub(kept[*run].start) <= resolution) {
            join(&mut kept[run], event);
            arrows.drain(..).for_each(|arrow| kept[arrow].kind = kind::NOTHING);
            continue;
        } else {
            arrows.retain(|arrow| Some(*arrow) > *last);
            *last = Some(kept.len());
        }
        kept.push(*event);
    }
    kept.retain(|event| event.kind != kind::NOTHING);
    kept
}

fn join(run: &mut Event, next: &Event) {
    if run.name != next.name {
        run.name = 0;
    }
    if (run.peer, run.tag) != (next.peer, next.tag) {
        run.peer = 0;
    }
    run.end = next.end;
    run.bytes = run.bytes.saturating_add(next.bytes);
    run.calls += next.calls;
    run.busy += next.busy;
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_full_timeline_loses_no_call_and_keeps_the_long_ones(
            calls in prop::collection::vec((0..2u32, 1..3u32, 0..9000u64, 1..9000u64, 0..3usize), 1..600),
        ) {
            let (mut store, _) = Store::new(1, 64, false).unwrap();
            let (mut time, long) = (0, calls.len() / 2);
            for (place, &(thread, name, gap, length, arrows)) in calls.iter().enumerate() {
                let (start, busy) = (time + gap, if place == long { 1 << 40 } else { length });
                time = start + busy;
                (0..arrows).for_each(|_| add(&mut store, Event { kind: kind::ARROW_START, thread, start, ..Event::default() }, false));
                let call = Event { kind: kind::SLICE, name, thread, start, end: time, bytes: 2, calls: 1, busy, ..Event::default() };
                add(&mut store, call, false);
            }
            prop_assert_eq!(store.header().dropped, 0);
            let slices: Vec<_> = store.part::<Event>(Part::Events).iter().filter(|event| event.kind == kind::SLICE).collect();
            prop_assert_eq!(slices.iter().map(|slice| slice.calls).sum::<u64>(), calls.len() as u64);
            prop_assert!(slices.iter().all(|slice| slice.bytes == 2 * slice.calls && slice.busy <= slice.end - slice.start));
            prop_assert!(slices.iter().any(|slice| (slice.calls, slice.busy) == (1, 1 << 40)));
        }
    }
}
