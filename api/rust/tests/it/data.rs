#![forbid(unsafe_code)]

use num_complex::Complex;
use weft::{Comm, Data, ErrorKind, Sum};

#[derive(Clone, Copy, Debug, PartialEq, Data)]
#[repr(u16)]
enum Phase {
    Solid = 300,
    Liquid = 7,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
struct Plain(u32);

#[derive(Clone, Copy, Debug, PartialEq, Data)]
struct Pair<T, const N: usize>(T, [u8; N]);

#[derive(Clone, Copy, Debug, PartialEq, Data)]
#[repr(C, packed)]
struct Tight(u8, char);

#[derive(Clone, Copy, Debug, PartialEq, Data)]
struct Unit;

#[derive(Clone, Copy, Debug, PartialEq, Data)]
#[repr(align(64))]
struct Cell {
    alive: bool,
    mass: f64,
    phase: Phase,
    corners: [(u8, u32); 2],
    plain: Pair<Plain, 1>,
    tight: Tight,
    unit: Unit,
}

impl Cell {
    fn random(rng: &mut fastrand::Rng) -> Self {
        Self {
            alive: rng.bool(),
            mass: rng.f64(),
            phase: if rng.bool() { Phase::Solid } else { Phase::Liquid },
            corners: [(); 2].map(|()| (rng.u8(..), rng.u32(..))),
            plain: Pair(Plain(rng.u32(..)), [rng.u8(..)]),
            tight: Tight(rng.u8(..), rng.char(..)),
            unit: Unit,
        }
    }

    /// The model of a message: the fields in their order, and nothing else.
    fn bytes(&self) -> Vec<u8> {
        let [(a, b), (c, d)] = self.corners;
        let head: [&[u8]; 3] = [&[self.alive.into()], &self.mass.to_ne_bytes(), &(self.phase as u16).to_ne_bytes()];
        let corners: [&[u8]; 4] = [&[a], &b.to_ne_bytes(), &[c], &d.to_ne_bytes()];
        let tail: [&[u8]; 4] =
            [&self.plain.0.0.to_ne_bytes(), &self.plain.1, &[self.tight.0], &u32::from(self.tight.1).to_ne_bytes()];
        [head.concat(), corners.concat(), tail.concat()].concat()
    }
}

fn cells(seed: u64, len: usize) -> Vec<Cell> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| Cell::random(&mut rng)).collect()
}

#[test]
fn a_struct_travels_as_its_fields_in_order_and_without_padding() {
    weft::threads(2, |world| {
        for len in [0, 1, 2, 100, 20_000] {
            let cells = cells(len as u64, len);
            if world.rank() == 0 {
                world.send(&cells, 1, 0)?;
                assert!(world.receive_vec::<Cell>(1, 0)?.0 == cells);
            } else {
                assert_eq!(world.probe::<Cell>(0, 0)?.len, len);
                let (bytes, _) = world.receive_vec::<u8>(0, 0)?;
                assert!(bytes == cells.iter().flat_map(Cell::bytes).collect::<Vec<u8>>());
                world.send(&bytes, 0, 0)?;
            }
        }
        // Rust is free to reorder these, though there is no padding.
        world.send_value((1u8, 0x0202u16, 3u8), world.rank(), 0)?;
        assert_eq!(world.receive_value::<[u8; 4]>(world.rank(), 0)?, [1, 2, 2, 3]);
        Ok(())
    })
    .unwrap();
}

#[test]
fn structs_pass_through_collectives_with_and_without_a_team() {
    weft::threads(3, |world| {
        let of = |rank: usize| cells(rank as u64, 3);
        let (own, everyone) = (of(world.rank()), [0, 1, 2].map(of));
        for _ in 0..150 {
            let mut all = cells(9, 9);
            world.allgather(&own, &mut all)?;
            assert_eq!(all, everyone.concat());
            world.alltoall(&own, &mut all[..3])?;
            assert_eq!(all[..3], everyone.each_ref().map(|theirs| theirs[world.rank()]));
            assert_eq!(world.broadcast_value(own[0], 2)?, everyone[2][0]);
        }
        let heavier = weft::Combine::new(|a: Cell, b: Cell| if b.mass > a.mass { b } else { a });
        let (mut heaviest, everyone) = (cells(world.rank() as u64, 5000), [0, 1, 2].map(|rank| cells(rank, 5000)));
        world.allreduce_in_place(&mut heaviest, heavier)?;
        let expected =
            |place: usize| everyone.iter().map(|theirs| theirs[place]).max_by(|a, b| a.mass.total_cmp(&b.mass));
        assert!(heaviest.iter().enumerate().all(|(place, cell)| Some(*cell) == expected(place)));
        Ok(())
    })
    .unwrap();
}

fn refused<T: std::fmt::Debug>(result: weft::Result<T>) {
    let error = result.unwrap_err();
    assert!(error.kind() == ErrorKind::InvalidData && error.to_string().contains("no valid"), "{error}");
}

fn bytes_in(flags: &[bool]) -> &[u8] {
    bytemuck::cast_slice(flags)
}

#[test]
fn invalid_bit_patterns_are_an_error_and_never_reach_the_program() {
    weft::threads(1, |world| {
        type Way = fn(&Comm, &mut [bool]) -> weft::Result<()>;
        let ways: [Way; 8] = [
            |world, room| world.receive(room, 0, 0).map(drop),
            |world, room| world.exchange(&[], None, room, 0, 0).map(drop),
            |world, room| world.scope(|scope| scope.receive(room, 0, 0).map(std::mem::forget)),
            |world, room| world.scope(|scope| scope.receive(room, 0, 0)?.wait().map(drop)),
            |world, room| world.receive_array(room.into(), 0, 0).map(drop),
            |world, _| world.receive_vec::<bool>(0, 0).map(drop),
            |world, _| world.start_receive(vec![true; 3], 0, 0)?.wait().map(drop),
            |world, _| world.start_receive_vec::<bool>(0, 0)?.wait().map(drop),
        ];
        for way in ways {
            let mut room = [true; 3];
            world.send(&[1u8, 2, 255], 0, 0)?;
            refused(way(world, &mut room));
            assert!(bytes_in(&room).iter().all(|byte| *byte <= 1));
        }
        // A receive that fails for another reason has written too.
        let mut room = [true; 2];
        world.send(&[9u8; 3], 0, 0)?;
        assert_eq!(world.receive(&mut room, 0, 0).unwrap_err().kind(), ErrorKind::Truncated);
        assert!(bytes_in(&room).iter().all(|byte| *byte <= 1));

        world.send_value(0xd800u32, 0, 0)?;
        refused(world.receive_value::<char>(0, 0));
        let mut room = [[(0u8, Phase::Liquid); 2]];
        world.send_value([(1u8, 7u16), (2, 0)], 0, 0)?;
        refused(world.receive(&mut room, 0, 0));
        assert_eq!(room, [[(1, Phase::Liquid), (2, Phase::Solid)]]);
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_panic_in_a_scope_leaves_no_invalid_value_behind() {
    let room = std::sync::Mutex::new([false]);
    let job = |world: &Comm| {
        world.send_value(2u8, 0, 0)?;
        let mut room = room.lock().unwrap();
        world.scope(|scope| scope.receive(&mut *room, 0, 0).map(|receive| assert!(!receive.is_done().unwrap())))
    };
    assert!(std::panic::catch_unwind(|| weft::threads(1, job)).is_err());
    assert_eq!(bytes_in(&room.into_inner().unwrap_err().into_inner()), [0]);
}

#[test]
fn a_collective_checks_what_a_rank_of_another_type_gave() {
    weft::threads(2, |world| {
        match world.rank() {
            0 => drop((world.broadcast_value(2u8, 0)?, world.allgather_vec(&[2u8])?)),
            _ => (refused(world.broadcast_value(true, 0)), refused(world.allgather_vec(&[true]))).0,
        }
        Ok(())
    })
    .unwrap();
    let job = |world: &Comm| match world.rank() {
        0 => world.allreduce_value(2u8, weft::Combine::new(|a, _| a)).map(drop),
        _ => world.allreduce_value(true, weft::Combine::new(|a: bool, b| a & b)).map(drop),
    };
    let panic = std::panic::catch_unwind(|| weft::threads(2, job)).unwrap_err();
    assert!(panic.downcast_ref::<String>().unwrap().contains("no valid `bool`"));
}

#[test]
fn arrays_complex_numbers_flags_and_places_are_reduced() {
    weft::threads(3, |world| {
        let own = world.rank();
        assert_eq!(world.allreduce_value([[own, 1], [2, 3]], Sum)?, [[3, 3], [6, 9]]);
        assert_eq!(world.allreduce_value(Complex::new(own as f32, 1.0), Sum)?, Complex::new(3.0, 3.0));
        assert_eq!(world.allreduce_value([Complex::new(0.0f64, 2.0); 2], weft::Product)?, [Complex::new(0.0, -8.0); 2]);
        let flags = [true, own == 0, own != 0, false];
        assert_eq!(world.allreduce_value(flags, weft::And)?, [true, false, false, false]);
        assert_eq!(world.allreduce_value(flags, weft::Or)?, [true, true, true, false]);
        assert_eq!(world.allreduce_value(flags, weft::Xor)?, [true, true, false, false]);
        let values = [[f32::NAN, 1.0, 1.0], [2.0, f32::NAN, 3.0], [f32::NAN; 3]].map(|of| (of[own], 10 - own as u8));
        let (mut least, mut greatest) = (values, values);
        world.allreduce_in_place(&mut least, weft::MinLoc)?;
        world.allreduce_in_place(&mut greatest, weft::MaxLoc)?;
        assert_eq!([least, greatest].map(|best| best.map(|(_, place)| place)), [[8, 10, 8], [8, 8, 8]]);
        Ok(())
    })
    .unwrap();
}

/// What a program could write while elements had to be `Pod`.
#[test]
fn a_function_that_is_generic_over_pod_types_compiles() {
    fn echo<T: weft::Pod>(world: &Comm, value: T) -> weft::Result<T> {
        let request: weft::Request<T> = world.start_send::<T>(vec![value], 0, 0)?;
        request.wait().and_then(|_| world.receive_value::<T>(0, 0))
    }
    assert_eq!(weft::threads(1, |world| echo(world, Plain(7))).unwrap(), [Plain(7)]);
}
