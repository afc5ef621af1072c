use weft::{ErrorKind, Sum};

#[test]
fn no_update_is_lost_between_loans_exclusive_copies_and_atomics() {
    const ROUNDS: u64 = 200;
    weft::threads(3, |world| {
        let mut window = world.window::<u64>(if world.rank() == 0 { 2 } else { 0 })?;
        for _ in 0..ROUNDS {
            match world.rank() {
                0 => window.lend(|own| own.iter_mut().for_each(|cell| *cell += 1))?,
                1 => window.exclusive(0, |target| {
                    let mut cells = [0; 2];
                    target.get(&mut cells, 0)?;
                    target.put(&cells.map(|cell| cell + 1), 0)
                })?,
                _ => window.shared(|all| {
                    all.update(&[1], 0, 0, Sum)?;
                    let seen = all.compare_and_swap(u64::MAX, 0, 0, 1)?;
                    assert_eq!(all.compare_and_swap(seen, seen + 1, 0, 1)?, seen);
                    Ok(())
                })?,
            }
        }
        world.barrier()?;
        assert_eq!(window.lend(|own| own.to_vec())?, vec![3 * ROUNDS; if world.rank() == 0 { 2 } else { 0 }]);
        window.free()
    })
    .unwrap();
}

#[test]
fn an_access_past_the_end_is_an_error_and_writes_nothing() {
    weft::threads(1, |world| {
        let mut window = world.window::<[u8; 3]>(2)?;
        assert_eq!(window.shared(|all| all.put(&[[1; 3]; 2], 0, 1)).unwrap_err().kind(), ErrorKind::Window);
        assert_eq!(window.exclusive(0, |own| own.put(&[[1; 3]], usize::MAX)).unwrap_err().kind(), ErrorKind::Window);
        window.shared(|all| all.put(&[[2; 3]], 0, 1))?;
        assert_eq!(window.lend(|own| own.to_vec())?, [[0; 3], [2; 3]]);
        Ok(())
    })
    .unwrap();
}
