//! Random frames of every kind from a peer, aimed at real requests and at a real window.

use bytemuck::{bytes_of, cast_slice};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use weft_backend::instance::Listener;

use crate::datatype::{Basic, Buffer, Datatype};
use crate::net::frame::{HEADER, Header, kind};
use crate::pt2pt::wire::{self, Cts, Rts};
use crate::rma::{ActiveMessage, Operands, opcode};
use crate::window::Window;
use crate::{Backends, Config, Context, Envelope, Mode, Process, Rank, Request, Source, Tag, launch};

const ROOM: usize = 40;

fn number() -> impl Strategy<Value = u64> {
    prop_oneof![4 => 0..4u64, 4 => 0..100u64, 1 => any::<u64>()]
}

fn kind() -> impl Strategy<Value = u32> {
    prop_oneof![2 => 0..=kind::ABORT + 1, 1 => Just(kind::ACTIVE_MESSAGE)]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// The addresses of an RTS and a CTS stay 0: a peer's memory is the backend's to guard, and this rank's link to itself
    /// trusts it. Those of active messages lie in and around the window.
    #[test]
    fn fuzz_frames_never_panic_or_write_outside_a_buffer(
        frames in prop::collection::vec((kind(), 0..5usize, [number(), number(), number()], 0..60usize, any::<[u8; 4]>()), 1..8),
    ) {
        let launcher = launch::from_environment()?;
        let process = Process::start(Config { launcher, settings: Default::default(), backends: Some(Backends::default()) })?;
        let (world, mut memory) = (process.world(), [0xeeee_eeee_eeee_eeee_u64; 7 * ROOM / 8]);
        let base = memory.as_mut_ptr().cast::<u8>();
        // SAFETY: all three parts lie within the array, which outlives the rank.
        let ([first, second], window) = unsafe {
            ([1, 3].map(|part| Buffer::from_raw(base.add(part * ROOM), ROOM)), Window::create(&world, base.add(5 * ROOM), ROOM, 1)?)
        };
        let requests = [
            world.start_receive(&first, Source::Any, Some(Tag(0)))?,
            world.start_receive(&second, Source::Any, Some(Tag(0)))?,
            world.start_send(&Buffer::empty(), Some(Rank(0)), Tag(1), Mode::Synchronous)?,
            world.start_send(&first, Some(Rank(0)), Tag(1), Mode::Synchronous)?,
            Request::NULL,
        ];
        for (kind, target, words @ [a, b, c], length, small) in frames {
            let (request, envelope) = (requests[target], Envelope { context: Context::WORLD, ..Envelope::default() });
            let noise = cast_slice::<u64, u8>(&words).repeat(5);
            let (header, body) = match kind {
                kind::EAGER => (wire::header(kind, &envelope), vec![0; length]),
                kind::RTS => {
                    let rts = Rts { length: a, address: 0, send: request.bits(), flags: b as u32 };
                    (wire::header(kind, &envelope), bytes_of(&rts).into())
                }
                kind::CTS => {
                    let cts = Cts { start: a, end: b, address: 0, receive: requests[c as usize % 4].bits().into() };
                    (Header::about(kind, request, 0), bytes_of(&cts).into())
                }
                kind::ACTIVE_MESSAGE => {
                    let mut strided = Vec::new();
                    Datatype::vector(2, 1, c as isize % 50 - 10, Datatype::basic(Basic::Byte))?.serialise(&mut strided);
                    let layout = match small[3] % 8 { 0 => &strided[..], 1 => &noise[..length], _ => &[] };
                    let operands = Operands {
                        bytes: b,
                        layout: layout.len() as u32,
                        opcode: small[0] % (opcode::FETCH_CARD + 2),
                        op: small[1] % 16,
                        element: small[2] % 64,
                        unused: 0,
                    };
                    let address = (base.expose_provenance() as u64 + 5 * ROOM as u64 - 2).wrapping_add(a);
                    let message = ActiveMessage { window: window.comm().context(), origin: Rank(0), address, reply_to: request, operands };
                    let data = &noise[..if small[3] < 200 { b.min(100) as usize } else { length }];
                    (message.header(), [bytes_of(&operands), layout, data].concat())
                }
                _ => (Header::about(kind, request, a), noise[..length].into()),
            };
            let mut frame = [vec![0; HEADER], body].concat();
            header.write(&mut frame);
            process.first_vci().state.protocols.message(process.own(), &frame[..frame.len() - usize::from(c == 99)]);
            drop(process.progress());
        }
        process.first_vci().net().halt(crate::error!(Other, "the test is over"));
        prop_assert!(process.finalize().is_err());
        prop_assert!(cast_slice::<u64, u8>(&memory).chunks(ROOM).step_by(2).flatten().all(|byte| *byte == 0xee));
    }
}
