//! Random frames from a peer, aimed at real requests.

use bytemuck::{bytes_of, cast_slice};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use weft_backend::instance::Listener;

use super::wire::{Accept, HEADER, Header, Offer, kind};
use crate::datatype::Buffer;
use crate::{Backends, Config, Context, Envelope, Mode, Process, Rank, Source, Tag, launch};

const ROOM: usize = 40;

fn number() -> impl Strategy<Value = u64> {
    prop_oneof![4 => 0..4u64, 4 => 0..100u64, 1 => any::<u64>()]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// Addresses stay 0: a peer's memory is the backend's to guard, and this rank's link to itself trusts it.
    #[test]
    fn fuzz_frames_never_panic_or_write_outside_a_buffer(
        frames in prop::collection::vec((0..=kind::CREDIT + 3, 0..4usize, [number(), number(), number()], 0..60usize), 1..8),
    ) {
        let launcher = launch::from_environment()?;
        let process = Process::start(Config { launcher, settings: Default::default(), backends: Some(Backends::default()) })?;
        let (world, mut memory) = (process.world(), [0xee; 5 * ROOM]);
        let base = memory.as_mut_ptr();
        // SAFETY: both parts lie within the array, which outlives the rank.
        let [first, second] = [1, 3].map(|part| unsafe { Buffer::from_raw(base.add(part * ROOM), ROOM) });
        let requests = [
            world.start_receive(&first, Source::Any, Some(Tag(0)))?,
            world.start_receive(&second, Source::Any, Some(Tag(0)))?,
            world.start_send(&Buffer::empty(), Some(Rank(0)), Tag(1), Mode::Synchronous)?,
            world.start_send(&first, Some(Rank(0)), Tag(1), Mode::Synchronous)?,
        ];
        for (kind, target, words @ [a, b, c], length) in frames {
            let (request, envelope) = (requests[target], Envelope { context: Context::WORLD, ..Envelope::default() });
            let (header, body) = match kind {
                kind::EAGER => (Header::addressed(kind, &envelope), vec![0; length]),
                kind::OFFER => {
                    let offer = Offer { length: a, address: 0, send: request.bits(), flags: b as u32 };
                    (Header::addressed(kind, &envelope), bytes_of(&offer).into())
                }
                kind::ACCEPT => {
                    let accept = Accept { start: a, end: b, address: 0, receive: requests[c as usize % 4].bits().into() };
                    (Header::about(kind, request, 0), bytes_of(&accept).into())
                }
                _ => (Header::about(kind, request, a), cast_slice::<u64, u8>(&words).repeat(3)[..length].into()),
            };
            let mut frame = [vec![0; HEADER], body].concat();
            header.write(&mut frame);
            process.engine().mail.message(process.own(), &frame[..frame.len() - usize::from(c == 99)]);
            drop(process.progress());
        }
        process.engine().mail.fail(crate::error!(Other, "the test is over"));
        prop_assert!(process.finalize().is_err());
        prop_assert!(memory.chunks(ROOM).step_by(2).flatten().all(|byte| *byte == 0xee));
    }
}
