use weft::{Any, ErrorKind, Request};

#[test]
fn a_bad_call_names_its_rank_and_the_job_goes_on() {
    weft::threads(2, |world| {
        let error = world.send(&[1u8], usize::MAX, 0).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
        assert!(error.to_string().starts_with(&format!("rank {}: send: rank ", world.rank())), "{error}");
        if world.rank() == 0 {
            world.send(&[1u32, 2, 3], 1, 0)?;
            world.send(&[1u8; 5], 1, 0)?;
            return world.send_value(9u64, 1, 0);
        }
        assert_eq!(world.receive(&mut [0u32; 2], 0, 0).unwrap_err().kind(), ErrorKind::Truncated);
        assert!(world.receive_vec::<u32>(0, 0).unwrap_err().to_string().contains("no whole number of 4-byte"));
        assert_eq!(world.receive_value::<u64>(Any, Any)?, 9);
        assert_eq!(world.receive(&mut [0u8], None, 0)?.source, None);
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_forgotten_handle_is_still_waited_for() {
    weft::threads(2, |world| {
        let (other, data, mut room) = (1 - world.rank(), vec![world.rank() + 1; 300_000], vec![0; 300_000]);
        world.scope(|scope| {
            let _ = std::mem::ManuallyDrop::new(scope.receive(&mut room, other, 0)?);
            let _ = std::mem::ManuallyDrop::new(scope.send(&data, other, 0)?);
            Ok(())
        })?;
        assert!(room == vec![other + 1; 300_000]);
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_scope_lends_back_what_has_arrived_and_cancels_the_rest_on_an_error() {
    weft::threads(1, |world| {
        let (mut first, mut never) = ([0; 4], [0; 4]);
        let ended = world.scope(|scope| {
            let arrival = scope.receive(&mut first, 0, 1)?;
            assert!(!scope.receive(&mut never, 0, 2)?.is_done()?);
            world.send(&[5, 6], 0, 1)?;
            assert_eq!(arrival.wait()?.0, [5, 6]);
            Err::<(), _>(weft::Error::other("enough"))
        });
        assert_eq!(ended.unwrap_err().to_string(), "enough");
        world.send(&[7], 0, 2)?;
        assert_eq!((world.receive_value::<i32>(0, 2)?, never), (7, [0; 4]));
        Ok(())
    })
    .unwrap();
}

#[test]
fn requests_finish_in_any_order_and_a_dropped_receive_takes_nothing() {
    weft::threads(1, |world| {
        drop(world.start_receive(vec![0u8; 4], Any, Any)?);
        let mut requests = (0..3).map(|tag| world.start_receive(vec![0u8; 4], 0, tag)).collect::<weft::Result<_>>()?;
        for tag in [1, 2, 0] {
            world.send_value(tag as u8, 0, tag)?;
            let (data, status) = Request::wait_any(&mut requests)?.unwrap();
            assert_eq!((data, status.tag), (vec![tag as u8], tag));
        }
        assert!(Request::wait_any(&mut requests)?.is_none());
        Ok(())
    })
    .unwrap();
}
