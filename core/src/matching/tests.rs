use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::{Rank, Tag};

#[derive(Clone, Debug)]
enum Step {
    Receive(Pattern),
    Probe(Pattern),
    Arrive(Envelope),
    Unpost(usize),
    Withdraw(usize),
}

/// Runs of one kind of step build queues deep enough to be indexed.
fn steps() -> impl Strategy<Value = Vec<Step>> {
    let context = || {
        (1..3u64, 0..2u8)
            .prop_map(|(communicator, offset)| Context(communicator * Context::OFFSETS).with_offset(offset))
    };
    let pattern = move || {
        let (source, tag) = ((0..3u32).prop_map(Rank), (0..5).prop_map(Tag));
        (context(), prop::option::weighted(0.85, source), prop::option::weighted(0.85, tag))
            .prop_map(|(context, source, tag)| Pattern { context, source, tag })
    };
    let envelope = (context(), 0..3u32, 0..5).prop_map(|(context, source, tag)| Envelope {
        context,
        source: Rank(source),
        tag: Tag(tag),
        check: 0,
    });
    let run = prop_oneof![
        3 => prop::collection::vec(pattern().prop_map(Step::Receive), 1..60),
        3 => prop::collection::vec(envelope.prop_map(Step::Arrive), 1..60),
        1 => prop::collection::vec(pattern().prop_map(Step::Probe), 1..5),
        1 => prop::collection::vec(any::<usize>().prop_map(Step::Unpost), 1..10),
        1 => prop::collection::vec(any::<usize>().prop_map(Step::Withdraw), 1..10),
    ];
    prop::collection::vec(run, 1..16).prop_map(|runs| runs.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn matching_agrees_with_two_plain_lists(steps in steps()) {
        let mut matching = Matching::<usize, usize>::default();
        matching.open(Context::WORLD, Group::EMPTY);
        let (mut posted, mut unexpected) = (Vec::<(Pattern, usize, Place)>::new(), Vec::<(Envelope, usize)>::new());
        for (id, step) in steps.into_iter().enumerate() {
            match step {
                Step::Receive(pattern) => {
                    let model = unexpected.iter().position(|(e, _)| pattern.accepts(e)).map(|at| unexpected.remove(at));
                    prop_assert_eq!(matching.take_message(&pattern), model);
                    if model.is_none() {
                        posted.push((pattern, id, matching.post(&pattern, id)));
                    }
                }
                Step::Probe(pattern) => {
                    prop_assert_eq!(matching.peek_message(&pattern), unexpected.iter().find(|(e, _)| pattern.accepts(e)));
                }
                Step::Arrive(envelope) => {
                    let model = posted.iter().position(|(p, ..)| p.accepts(&envelope)).map(|at| posted.remove(at).1);
                    prop_assert_eq!(matching.take_receive(&envelope), model);
                    if model.is_none() {
                        matching.keep(envelope, id);
                        unexpected.push((envelope, id));
                    }
                }
                Step::Unpost(pick) if !posted.is_empty() => {
                    let (pattern, id, place) = posted.remove(pick % posted.len());
                    prop_assert_eq!(matching.unpost(pattern.context, place), id);
                }
                Step::Withdraw(pick) if !unexpected.is_empty() => {
                    let (envelope, id) = unexpected.remove(pick % unexpected.len());
                    prop_assert_eq!(matching.withdraw(envelope.context, |found| *found == id), Some((envelope, id)));
                }
                _ => {}
            }
            prop_assert_eq!(matching.holds_messages(), !unexpected.is_empty());
        }
    }
}

#[test]
fn a_freed_communicator_matches_its_posted_receives_and_is_then_forgotten() {
    let mut matching = Matching::<&str, ()>::default();
    let context = Context(100 * Context::OFFSETS);
    matching.open(context, Group::EMPTY);
    matching.post(&Pattern { context, source: None, tag: None }, "receive");
    matching.free(context);
    assert_eq!(matching.take_receive(&Envelope { context, ..Envelope::default() }), Some("receive"));
    assert!(matching.queues.is_empty());
    assert_eq!(matching.stage(context), Stage::Freed);
}
