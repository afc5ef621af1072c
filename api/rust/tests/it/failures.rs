use std::panic::catch_unwind;

fn panic_of(program: impl Fn(&weft::Comm) -> weft::Result<()> + Sync + std::panic::UnwindSafe) -> String {
    let panic = catch_unwind(|| weft::threads(3, program)).unwrap_err();
    panic
        .downcast_ref::<&str>()
        .map_or_else(|| panic.downcast_ref::<String>().unwrap().clone(), |text| text.to_string())
}

#[test]
fn the_first_panic_ends_the_job_and_continues_in_the_caller() {
    let message = panic_of(|world| {
        assert!(world.rank() != 1, "the mesh is torn");
        world.barrier().unwrap();
        Ok(())
    });
    assert_eq!(message, "the mesh is torn");
}

#[test]
fn a_panic_within_a_scope_or_a_reduction_does_not_wait_for_its_operations() {
    let in_scope = panic_of(|world| {
        let data = vec![0u8; 1 << 20];
        world.scope(|scope| {
            scope.send(&data, (world.rank() + 1) % 3, 0)?;
            assert!(world.rank() != 2, "in a scope");
            Ok(())
        })
    });
    assert_eq!(in_scope, "in a scope");
    let combine = weft::Combine::new(|_: u64, _| panic!("in a reduction"));
    assert_eq!(panic_of(move |world| world.allreduce_in_place(&mut vec![0; 100_000], combine)), "in a reduction");
}

#[test]
fn a_deadlock_is_an_error_that_says_who_waits() {
    let error = weft::threads(2, |world| world.receive_value::<u8>(1 - world.rank(), 4)).unwrap_err().to_string();
    assert!(error.contains("deadlock") && error.contains("tag 4"), "{error}");
}

#[test]
fn ranks_that_call_different_collectives_get_an_error() {
    let ended = weft::threads(2, |world| match world.rank() {
        0 => world.barrier(),
        _ => world.allreduce_value(1, weft::Sum).map(drop),
    });
    let error = ended.unwrap_err().to_string();
    assert!(error.contains("MPI_Barrier") && error.contains("MPI_Allreduce"), "{error}");
}

#[test]
fn several_jobs_run_at_once_and_zero_means_a_rank_for_each_core() {
    std::thread::scope(|scope| {
        for ranks in 0..5 {
            scope.spawn(move || {
                let expected = if ranks == 0 { std::thread::available_parallelism().unwrap().get() } else { ranks };
                assert_eq!(
                    weft::threads(ranks, |world| world.allreduce_value(1, weft::Sum)).unwrap(),
                    vec![expected; expected]
                );
            });
        }
    });
}

#[test]
fn a_rank_that_fails_while_it_holds_a_window_reports_its_own_error() {
    let ended = weft::threads(2, |world| {
        let (copy, _window) = (world.duplicate()?, world.window::<u8>(1)?);
        if world.rank() == 1 { Err(weft::Error::other("no input file")) } else { copy.barrier() }
    });
    assert_eq!(ended.unwrap_err().to_string(), "no input file");
}

#[test]
fn an_error_names_the_call_that_the_program_made() {
    weft::threads(1, |world| {
        let (mut window, grid) = (world.window::<u8>(1)?, world.grid([1], [false])?);
        world.send::<u8>(&[], 0, 0)?;
        for (start, result) in [
            ("send_value: rank 5", world.send_value(0u8, 5, 0)),
            ("receive_value: rank 5", world.receive_value::<u8>(5, 0).map(drop)),
            ("receive_value: the message holds no value", world.receive_value::<u8>(0, 0).map(drop)),
            ("broadcast_value: root 5", world.broadcast_value(0u8, 5).map(drop)),
            ("broadcast_vec: root 5", world.broadcast_vec(&mut vec![0u8], 5)),
            ("gather_vec: root 5", world.gather_vec(&[0u8], 5).map(drop)),
            ("scatter_vec: there must be a block for each", world.scatter_vec::<u8>(&[], 0).map(drop)),
            ("alltoall_vec: there must be a block for each", world.alltoall_vec::<u8>(&[vec![], vec![]]).map(drop)),
            ("put_notify: ", window.shared(|all| all.put_notify(&[0; 2], 0, 0, 0))),
            ("get_notify: ", window.shared(|all| all.get_notify(&mut [0; 2], 0, 0, 0))),
            ("line: dimension 1 does not exist", grid.line(1).map(drop)),
        ] {
            // `Debug` is what a failed `main` prints.
            let shown = format!("{:?}", result.unwrap_err());
            assert!(shown.starts_with(&format!("rank 0: {start}")), "{shown}");
        }
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_communicator_that_outlives_its_job_gives_errors() {
    let comms = weft::threads(2, |world| world.duplicate()).unwrap();
    for result in [comms[0].send(&[1u8], 1, 0), comms[0].barrier(), comms[1].allreduce_value(1, weft::Sum).map(drop)] {
        assert!(result.unwrap_err().to_string().contains("finalized"));
    }
}

#[test]
fn an_error_is_reported_whatever_is_in_flight() {
    let failure = || Err::<(), _>(weft::Error::other("no input file"));
    for held in ["request", "scoped send", "scoped collective"] {
        let ended = weft::threads(2, |world| {
            let (data, mut sum) = (vec![0u8; 4 << 20], [0u8]);
            match held {
                _ if world.rank() == 1 => world.receive_value::<u8>(0, 1).map(drop),
                "request" => world.start_send(data, 1, 0).and_then(|_request| failure()),
                "scoped send" => world.scope(|scope| scope.send(&data, 1, 0).and(failure())),
                _ => world.scope(|scope| scope.allreduce(&[1], &mut sum, weft::Sum).and(failure())),
            }
        });
        assert_eq!(ended.unwrap_err().to_string(), "no input file", "{held}");
    }
}

#[test]
fn a_job_goes_on_after_a_scope_that_failed_with_a_collective_in_flight() {
    let sums = weft::threads(2, |world| {
        let mut sum = [0];
        let failure = Err::<(), _>(weft::Error::other("try again"));
        assert!(world.scope(|scope| scope.allreduce(&[1], &mut sum, weft::Sum).and(failure)).is_err());
        world.allreduce_value(sum[0], weft::Sum)
    });
    assert_eq!(sums.unwrap(), [4, 4]);
}

#[test]
fn dropped_sends_arrive_whole_and_in_order() {
    weft::threads(2, |world| {
        for round in 0..100u8 {
            match world.rank() {
                0 => drop(world.start_send(vec![round; 1 << 20], 1, 0)?),
                _ => assert!(world.receive_vec::<u8>(0, 0)?.0 == vec![round; 1 << 20]),
            }
        }
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_ranks_own_error_comes_back_with_its_type() {
    let ended = weft::try_threads(3, |world| -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let _: u8 = ["1", "2", "three"][world.rank()].parse()?;
        Ok(world.barrier()?)
    });
    assert!(ended.unwrap_err().is::<std::num::ParseIntError>());
    let ended = weft::threads(2, |world| world.allreduce_value("three".parse::<u8>()?, weft::Sum));
    assert_eq!(ended.unwrap_err().to_string(), "invalid digit found in string");
}
