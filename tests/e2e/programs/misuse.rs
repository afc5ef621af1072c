//! Misuses that the compiler must refuse, each on the line and for the reason that its comment gives.

use std::mem::forget;

use weft::{Comm, Result};

pub fn touch_a_buffer_whose_request_was_leaked(world: &Comm, room: Vec<u8>) -> Result<u8> {
    forget(world.start_receive(room, 0, 0)?);
    Ok(room[0]) // refused: E0382
}

pub fn touch_a_buffer_within_its_scope(world: &Comm, room: &mut [u8]) -> Result<()> {
    world.scope(|scope| {
        forget(scope.receive(room, 0, 0)?);
        room[0] = 1; // refused: E0506
        Ok(())
    })
}

pub fn free_a_buffer_within_its_scope(world: &Comm) -> Result<()> {
    world.scope(|scope| {
        let data = vec![0u8; 8];
        scope.send(&data, 0, 0).map(forget) // refused: E0597
    })
}

pub fn keep_a_windows_memory_past_its_lock(world: &Comm) -> Result<u8> {
    Ok(world.window::<u8>(8)?.lend(|own| own)?[0]) // refused: lifetime may not live long enough
}

pub fn borrow_a_windows_memory_under_a_shared_lock(window: &mut weft::Window<u8>) -> Result<u8> {
    window.shared(|_| window.lend(|own| own[0])) // refused: E0501
}

pub fn send_a_type_that_owns_memory(world: &Comm) -> Result<()> {
    world.send(&[String::new()], 0, 0) // refused: `String` cannot be an element of a message
}

pub fn receive_a_reference(world: &Comm) -> Result<(u8, &'static u8)> {
    world.receive_value(0, 0) // refused: cannot be an element of a message
}

#[derive(Clone, Copy, weft::Data)]
pub struct Pointer(*const u8); // refused: cannot be an element of a message

#[derive(Clone, weft::Data)]
pub struct NotCopy(u8); // refused: Copy

#[derive(Clone, Copy, weft::Data)]
pub enum WithFields {
    Some(u8), // refused: use `send_object`
}

#[derive(Clone, Copy, weft::Data)]
#[repr(align(8))] // refused: `repr(align)` cannot be `Data`
pub enum Padded {
    Yes,
    No,
}

#[derive(Clone, Copy, weft::Data)]
pub enum Empty {} // refused: without variants

#[derive(Clone, Copy, weft::Data)]
pub union Either { // refused: a union cannot be `Data`
    _byte: u8,
}

pub fn let_other_ranks_write_bools_unchecked(world: &Comm) {
    drop(world.window::<bool>(8)); // refused: Pod
}

pub fn add_flags(world: &Comm) -> Result<bool> {
    world.allreduce_value(true, weft::Sum) // refused: is not defined for `bool`
}

pub fn order_complex_numbers(world: &Comm, value: num_complex::Complex<f64>) -> Result<()> {
    world.allreduce_value(value, weft::Max).map(drop) // refused: is not defined for
}

pub fn touch_the_input_of_a_collective_under_way(world: &Comm, data: Vec<u8>) -> Result<u8> {
    forget(world.start_allgatherv(data, vec![0], &[1])?);
    Ok(data[0]) // refused: E0382
}

pub fn touch_an_array_within_its_scope(world: &Comm, mut matrix: ndarray::Array2<u8>) -> Result<()> {
    world.scope(|scope| {
        forget(scope.receive_array(matrix.column_mut(0), 0, 0)?);
        Ok(matrix.fill(1)) // refused: E0499
    })
}

pub fn exchange_views_that_overlap(world: &Comm, mut matrix: ndarray::Array2<u8>) -> Result<weft::Status> {
    world.exchange_array(matrix.row(0), 0, matrix.column_mut(0), 0, 0) // refused: E0502
}

pub fn read_a_get_before_its_scope_ends(all: &weft::Shared<u8>, room: &mut [u8]) -> Result<u8> {
    all.scope(|scope| {
        scope.get(room, 0, 0)?;
        Ok(room[0]) // refused: E0503
    })
}

pub fn free_a_put_within_its_scope(target: &mut weft::Exclusive<u8>) -> Result<()> {
    target.scope(|scope| {
        let data = vec![0u8; 8];
        scope.put(&data, 0) // refused: E0597
    })
}

pub fn use_a_file_from_two_threads_at_once(mut file: weft::File) {
    std::thread::scope(|threads| {
        threads.spawn(|| file.write_block(&[0u8], 0, &[1], &[0], &[1]));
        drop(file.write_at(&[0u8], 0)); // refused: E0502
    })
}

pub fn trust_a_c_handle_without_saying_so(handle: i32) -> Result<weft::ffi::Guest> {
    weft::ffi::Guest::join(handle) // refused: E0133
}
