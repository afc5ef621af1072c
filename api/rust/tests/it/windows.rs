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

#[test]
fn a_scope_completes_its_accesses_even_if_one_is_refused() {
    weft::threads(2, |world| {
        let (mut window, other, mut room) = (world.window::<u32>(2)?, 1 - world.rank(), [0; 2]);
        let refused =
            window.exclusive(other, |target| target.scope(|scope| scope.put(&[5], 0).and(scope.put(&[5], 2))));
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::Window);
        let refused = window.shared(|all| {
            all.scope(|scope| {
                scope.update(&[1, 1], other, 0, Sum).and(scope.get(&mut room, other, 0)).and(scope.put(&[0], 2, 0))
            })
        });
        assert_eq!((refused.unwrap_err().kind(), room), (ErrorKind::InvalidArgument, [6, 1]));
        Ok(())
    })
    .unwrap();
}
