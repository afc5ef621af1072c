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
