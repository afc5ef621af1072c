//! Datatypes against a byte-by-byte model, and the cases that random types do not reach.

mod model;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::Class;
use model::{Model, datatypes};

const INT: &Datatype = Datatype::basic(Basic::Int);
const BYTE: &Datatype = Datatype::basic(Basic::Byte);

/// Patterned memory around the data of some elements.
struct Memory {
    bytes: Vec<u8>,
    origin: isize,
}

impl Memory {
    fn around(places: &[isize], seed: usize) -> Self {
        let (start, end) = (places.iter().min().unwrap_or(&0) - 70, places.iter().max().unwrap_or(&0) + 70);
        Self { bytes: (0..(end - start) as usize).map(|i| (i * 7 % 251 + seed) as u8).collect(), origin: -start }
    }

    fn at(&mut self, place: isize) -> &mut u8 {
        &mut self.bytes[(self.origin + place) as usize]
    }

    fn buffer(&mut self, count: usize, datatype: &Datatype) -> Buffer {
        // SAFETY: the memory surrounds these elements, and each test drops the buffer first.
        unsafe { Buffer::new(self.bytes.as_mut_ptr().wrapping_offset(self.origin), count, datatype) }
    }
}

fn places_of(blocks: Blocks) -> Vec<isize> {
    blocks.flat_map(|(at, len)| at..at + len as isize).collect()
}

fn structure(fields: &[(usize, isize, &Datatype)]) -> Datatype {
    let lens = fields.iter().map(|field| field.0).collect();
    let displacements = fields.iter().map(|field| field.1).collect();
    Datatype::new(Recipe::Struct { lens, displacements, types: fields.iter().map(|field| field.2.clone()).collect() })
        .unwrap()
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn sizes_bounds_and_element_counts_match_the_model(datatype in datatypes(), cut in 0..=100usize) {
        let model = Model::of(&datatype);
        let (start, end) = model.true_bounds();
        prop_assert_eq!(datatype.size(), model.places(1).len());
        prop_assert_eq!((datatype.lower_bound(), datatype.extent()), (model.lower_bound(), model.extent()));
        prop_assert_eq!((datatype.true_lower_bound(), datatype.true_extent()), (start, end - start));
        let places = model.places(3);
        let span = places.iter().min().map_or(0..0, |&first| first..places.iter().max().unwrap() + 1);
        prop_assert_eq!(datatype.span(3).unwrap(), span);

        let sizes: Vec<usize> = model.entries.iter().map(|entry| entry.0.size()).collect::<Vec<_>>().repeat(3);
        let elements = sizes.len() * cut / 100;
        let bytes = sizes[..elements].iter().sum();
        prop_assert_eq!(datatype.elements_in(bytes), Some(elements));
        prop_assert_eq!(datatype.bytes_of_elements(elements), Some(bytes));
        if sizes.get(elements).is_some_and(|&size| size > 1) {
            prop_assert_eq!(datatype.elements_in(bytes + 1), None);
        }
    }

    #[test]
    fn packing_resumes_at_any_byte(datatype in datatypes(), count in prop_oneof![0..4usize, 8..20usize], piece in 1..400usize) {
        let places = Model::of(&datatype).places(count);
        let mut memory = Memory::around(&places, 0);
        let stream: Vec<u8> = places.iter().map(|&place| *memory.at(place)).collect();
        let buffer = memory.buffer(count, &datatype);
        let mut packed = vec![0; buffer.len()];
        for (index, part) in packed.chunks_mut(piece).enumerate().rev() {
            buffer.pack(index * piece, part);
        }
        prop_assert_eq!(&packed, &stream);
        prop_assert_eq!(&buffer.to_vec(), &stream);
        if places.iter().collect::<std::collections::HashSet<_>>().len() < places.len() {
            // Receiving into a type that overlaps itself is erroneous.
            return Ok(());
        }

        let mut expected = Memory::around(&places, 3);
        places.iter().zip(&stream).for_each(|(&place, &byte)| *expected.at(place) = byte);
        let (mut unpacked, mut copied) = (Memory::around(&places, 3), Memory::around(&places, 3));
        let target = unpacked.buffer(count, &datatype);
        stream.chunks(piece).enumerate().for_each(|(index, part)| target.unpack(index * piece, part));
        copied.buffer(count, &datatype).copy_from(&buffer);
        prop_assert!(unpacked.bytes == expected.bytes && copied.bytes == expected.bytes);
    }

    #[test]
    fn blocks_are_the_same_before_and_after_the_wire(datatype in datatypes(), from in 0..=100usize, to in 0..=100usize) {
        let places = Model::of(&datatype).places(3);
        let range = places.len() * from.min(to) / 100..places.len() * from.max(to) / 100;
        let mut wire = Vec::new();
        datatype.serialise(&mut wire);
        let received = Datatype::deserialise(&wire).unwrap();
        prop_assert_eq!(places_of(datatype.blocks(range.clone())), &places[range.clone()]);
        prop_assert_eq!(places_of(received.blocks(range.clone())), &places[range]);
        prop_assert_eq!(received.span(3).unwrap(), datatype.span(3).unwrap());
        prop_assert_eq!(received.homogeneous(), datatype.homogeneous().or(Some(Basic::Byte)));

        // A damaged layout is refused, or else stays within the span that it reports.
        let damaged = from * wire.len() / 101;
        wire[damaged] ^= to as u8;
        if let Ok(received) = Datatype::deserialise(&wire) {
            let span = received.span(1).unwrap();
            prop_assert!(received.blocks(0..received.size()).take(5000).all(|(at, len)| span.start <= at && at + len as isize <= span.end));
        }
    }

    #[test]
    fn an_ascending_type_is_cut_into_regions_without_loss(datatype in datatypes(), len in 1..200usize) {
        let places = Model::of(&datatype).places(1);
        prop_assert_eq!(datatype.ascends(), places.is_sorted_by(|a, b| a < b));
        if datatype.ascends() {
            let (mut blocks, mut found) = (datatype.blocks(0..datatype.size()), Vec::new());
            while let Some(origin) = blocks.peek() {
                let region = blocks.take_region(origin, len).unwrap();
                prop_assert!(region.span(1).unwrap().end <= len as isize);
                found.extend(places_of(region.blocks(0..region.size())).iter().map(|place| origin + place));
            }
            prop_assert_eq!(found, places);
        }
    }

    #[test]
    fn external32_reverses_each_number_and_comes_back(datatype in datatypes(), count in 0..3usize) {
        let model = Model::of(&datatype);
        let places = model.places(count);
        let mut memory = Memory::around(&places, 0);
        let buffer = memory.buffer(count, &datatype);
        let mut native = buffer.to_vec();
        let mut rest = &native[..];
        let numbers = model.entries.repeat(count).into_iter().map(|entry| rest.split_off(..entry.0.size()).unwrap());
        let expected: Vec<u8> = numbers.flat_map(|number| number.iter().rev().copied()).collect();
        let mut external = vec![0; datatype.external_size() * count];
        buffer.pack_external(&datatype, 0, &mut external).unwrap();
        prop_assert_eq!(&external, &expected);

        native.fill(0);
        // SAFETY: the vector outlives the buffer.
        let back = unsafe { Buffer::over(&mut native) };
        prop_assert_eq!(back.unpack_external(&datatype, 0, &external).unwrap(), native.len());
        prop_assert_eq!(native, buffer.to_vec());
    }
}

#[test]
fn strided_copies_of_every_block_length_touch_only_their_blocks() {
    for len in 1..140 {
        let datatype = Datatype::vector(5, len, len as isize + 3, BYTE).unwrap();
        let places = Model::of(&datatype).places(1);
        let (mut memory, mut expected) = (Memory::around(&places, 0), Memory::around(&places, 0));
        let stream: Vec<u8> = (0..places.len()).map(|i| !i as u8).collect();
        places.iter().zip(&stream).for_each(|(&place, &byte)| *expected.at(place) = byte);
        memory.buffer(1, &datatype).unpack(0, &stream);
        assert_eq!(memory.bytes, expected.bytes, "blocks of {len}");
    }
}

#[test]
fn a_long_array_of_structs_is_packed_in_order() {
    let datatype = structure(&[(1, 0, BYTE), (1, 4, &Datatype::vector(2, 1, 2, INT).unwrap()), (3, 21, BYTE)]);
    let places = Model::of(&datatype).places(300);
    let mut memory = Memory::around(&places, 0);
    let stream: Vec<u8> = places.iter().map(|&place| *memory.at(place)).collect();
    let mut packed = vec![0; stream.len() - 10];
    memory.buffer(300, &datatype).pack(5, &mut packed);
    assert_eq!(packed, stream[5..stream.len() - 5]);
}

#[test]
fn a_regular_plan_does_not_grow_with_its_count() {
    let vector = Datatype::vector(1 << 40, 2, 5, INT).unwrap();
    let listed = Recipe::IndexedBlock { len: 2, displacements: (0..1000).map(|i| i * 5).collect(), old: INT.clone() };
    assert_eq!(vector.plan().runs.len(), 1);
    assert_eq!(Datatype::new(listed).unwrap().plan().runs.len(), 1);
    let last = vector.size() - 6..vector.size();
    assert_eq!(vector.blocks(last).collect::<Vec<_>>(), [(20 * ((1 << 40) - 1) + 2, 6)]);
    let mut wire = Vec::new();
    vector.serialise(&mut wire);
    assert!(wire.len() < 24);
}

#[test]
fn absolute_addresses_count_from_a_null_base() {
    let (one, other) = (1i32, Box::new(2i32));
    let address = |number: &i32| std::ptr::from_ref(number).expose_provenance() as isize;
    let datatype = structure(&[(1, address(&other), INT), (1, address(&one), INT)]);
    // SAFETY: both numbers outlive the buffer, which is only read.
    let buffer = unsafe { Buffer::new(std::ptr::null_mut(), 1, &datatype) };
    assert_eq!(buffer.to_vec(), [2i32.to_ne_bytes(), 1i32.to_ne_bytes()].concat());
}

#[test]
fn a_misaligned_element_keeps_its_padding() {
    let inner = Datatype::new(Recipe::Hvector { count: 3, len: 4, stride: 25, old: INT.clone() }).unwrap();
    let outer = Datatype::new(Recipe::Hvector { count: 2, len: 3, stride: 273, old: inner.clone() }).unwrap();
    assert_eq!((inner.extent(), outer.true_extent(), outer.extent()), (68, 475, 480));
}

#[test]
fn markers_set_the_bounds_of_a_struct() {
    let datatype = structure(&[(1, -3, &Datatype::LOWER_MARKER), (1, 0, INT), (1, 6, &Datatype::UPPER_MARKER)]);
    let twice = Datatype::contiguous(2, &datatype).unwrap();
    assert_eq!((datatype.lower_bound(), datatype.extent(), twice.lower_bound(), twice.extent()), (-3, 9, -3, 18));
}

#[test]
fn types_past_the_limits_are_refused() {
    let huge = Datatype::contiguous(1 << 60, INT).unwrap();
    assert_eq!(Datatype::contiguous(2, &huge).unwrap_err().class(), Class::Arg);
    assert_eq!(Datatype::vector(3, 1, isize::MAX / 4, INT).unwrap_err().class(), Class::Arg);
    assert_eq!(huge.bytes(2).unwrap_err().class(), Class::Count);

    let mut deep = INT.clone();
    for _ in 0..compose::MAX_DEPTH {
        deep = Datatype::contiguous(1, &deep).unwrap();
    }
    assert_eq!(Datatype::contiguous(1, &deep).unwrap_err().class(), Class::Type);
}

#[test]
fn external32_narrows_a_long_only_if_it_fits() {
    let long = Datatype::basic(Basic::Long);
    let mut values = [-2i64, 1 << 40];
    // SAFETY: the array outlives the buffer.
    let buffer = unsafe { Buffer::new(values.as_mut_ptr().cast(), 2, long) };
    let mut external = [0; 8];
    assert_eq!(buffer.pack_external(long, 0, &mut external).unwrap_err().class(), Class::Conversion);
    assert_eq!(external[..4], [0xff, 0xff, 0xff, 0xfe]);
    assert_eq!(buffer.unpack_external(long, 8, &[0xff, 0xff, 0xff, 0xf9]).unwrap(), 8);
    assert_eq!(values, [-2, -7]);
}

#[test]
fn a_portable_type_scales_with_its_representation() {
    let vector = Datatype::vector(3, 1, 2, Datatype::basic(Basic::Long)).unwrap();
    let scaled = vector.scaled(&|basic| Ok(basic.external_size())).unwrap();
    assert_eq!(scaled.blocks(0..12).collect::<Vec<_>>(), [(0, 4), (8, 4), (16, 4)]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// Small numbers make layouts that parse, and huge ones try the checks for overflow.
    #[test]
    fn fuzz_a_layout_from_the_wire_is_refused_or_stays_within_its_span(
        numbers in prop::collection::vec(prop_oneof![20 => -1..4isize, 1 => any::<isize>()], 0..24),
    ) {
        let mut bytes = Vec::new();
        numbers.into_iter().for_each(|number| wire::put(&mut bytes, number));
        if let Ok(datatype) = Datatype::deserialise(&bytes) && let Ok(span) = datatype.span(2) {
            let mut blocks = datatype.blocks(0..2 * datatype.size()).take(100);
            prop_assert!(blocks.all(|(at, len)| span.start <= at && at + len as isize <= span.end));
        }
    }
}

#[test]
fn a_datatype_selects_from_a_section_as_from_its_packed_copy() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let mut dimension = |unit: isize| (random.usize(1..5), unit * [-2, -1, 1, 2][random.usize(..4)]);
        let dimensions = [dimension(4), dimension(64), dimension(1024)];
        let places = dimensions.iter().fold(vec![0, 1, 2, 3], |inner, &(count, stride)| {
            (0..count as isize).flat_map(|i| inner.iter().map(move |at| at + i * stride)).collect()
        });
        let mut memory = Memory::around(&places, 0);
        // SAFETY: the memory surrounds the section.
        let section = unsafe { Buffer::section(memory.at(0), 4, &dimensions) }.unwrap();
        let datatype = Datatype::vector(random.usize(1..3), 1, random.isize(1..3), INT).unwrap();
        let (offset, count) = (4 * random.isize(0..4), random.usize(1..4));
        let wanted = places_of(datatype.blocks(0..count * datatype.size()));
        let wanted: Option<Vec<_>> = wanted.iter().map(|at| places.get((offset + at) as usize)).collect();
        let wanted = wanted.map(|places| places.into_iter().map(|place| *memory.at(*place)).collect::<Vec<_>>());
        assert_eq!(section.select(offset, count, &datatype).ok().map(|buffer| buffer.to_vec()), wanted);
    }
}
