use std::pin::Pin;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake};
use std::time::Duration;

use futures::executor::block_on;
use futures::future::{try_join, try_join_all};
use weft::{Any, Sum};

struct Bell(Mutex<Sender<()>>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.lock().unwrap().send(()).unwrap();
    }
}

#[test]
fn a_task_is_woken_once_when_its_request_is_over_and_by_its_latest_waker() {
    weft::threads(2, |world| {
        if world.rank() == 1 {
            world.barrier()?;
            std::thread::sleep(Duration::from_millis(200));
            return world.send(&vec![7u8; 1 << 20], 0, 0);
        }
        let mut receive = world.start_receive_vec::<u8>(1, 0)?;
        let mut poll = || {
            let (bell, rings) = channel();
            let waker = Arc::new(Bell(bell.into())).into();
            (Pin::new(&mut receive).poll(&mut Context::from_waker(&waker)), rings)
        };
        let ((first, stale), (second, rings)) = (poll(), poll());
        assert!(first.is_pending() && second.is_pending());
        world.barrier()?;
        assert_eq!((rings.iter().count(), stale.iter().count()), (1, 0));
        assert!(matches!(poll().0, Poll::Ready(Ok((data, _))) if data == vec![7; 1 << 20]));
        Ok(())
    })
    .unwrap();
}

#[test]
fn tasks_on_several_threads_exchange_messages_and_collectives() {
    weft::threads(2, |world| {
        let other = 1 - world.rank();
        let rally = async |tag: i32| {
            for round in 0..30 {
                let len = round * round * 50;
                let both = try_join(
                    world.start_receive_vec::<i32>(other, tag)?,
                    world.start_send(vec![tag; len], other, tag)?,
                );
                assert!(both.await?.0.0 == vec![tag; len]);
            }
            weft::Result::Ok(())
        };
        std::thread::scope(|scope| {
            let helpers =
                [0, 4].map(|first| scope.spawn(move || block_on(try_join_all((first..first + 4).map(rally)))));
            let sums = (0..20).map(|round| world.start_allreduce_in_place(vec![round], Sum));
            let sums = block_on(try_join_all(sums.collect::<weft::Result<Vec<_>>>()?))?;
            assert!(sums.iter().map(|(sum, _)| sum[0]).eq((0..40).step_by(2)));
            helpers.into_iter().try_for_each(|helper| helper.join().unwrap().map(drop))
        })
    })
    .unwrap();
}

#[test]
fn receives_of_unknown_length_are_matched_in_order_and_a_dropped_one_takes_nothing() {
    weft::threads(2, |world| {
        if world.rank() == 1 {
            world.barrier()?;
            return (0..100).try_for_each(|place| world.send(&vec![0u8; place * 1000], 0, place as i32));
        }
        drop(world.start_receive_vec::<u8>(Any, Any)?);
        let receives = (0..100).map(|_| world.start_receive_vec::<u8>(Any, Any)).collect::<weft::Result<Vec<_>>>()?;
        world.barrier()?;
        let arrived = block_on(try_join_all(receives))?;
        assert!(
            arrived
                .iter()
                .enumerate()
                .all(|(place, (data, status))| (data.len(), status.tag) == (place * 1000, place as i32))
        );
        assert_eq!(world.start_receive_vec::<u8>(None, 0)?.wait()?.1.source, None);
        assert_eq!(world.start_receive_vec::<u8>(5, 0).unwrap_err().kind(), weft::ErrorKind::InvalidArgument);
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_waiting_task_hears_of_a_failed_rank_and_of_a_deadlock() {
    let receive = |world: &weft::Comm| block_on(world.start_receive_object::<u8>(1 - world.rank(), 4)?).map(drop);
    let ended = weft::threads(2, |world| match world.rank() {
        0 => receive(world),
        _ => (std::thread::sleep(Duration::from_millis(50)), Err("no input file".into())).1,
    });
    assert_eq!(ended.unwrap_err().to_string(), "no input file");
    let error = weft::threads(2, receive).unwrap_err().to_string();
    assert!(error.contains("deadlock") && error.contains("from rank 1, tag 4"), "{error}");
}

#[test]
fn a_request_that_outlives_its_job_gives_an_error() {
    let requests =
        weft::threads(1, |world| Ok((world.start_receive(vec![0u8], 0, 0)?, world.start_receive_vec::<u8>(0, 0)?)));
    let (known, unknown) = requests.unwrap().remove(0);
    for request in [known, unknown] {
        assert!(block_on(request).unwrap_err().to_string().contains("finalized"));
    }
}

#[test]
fn a_dropped_collective_still_takes_part() {
    let sums = weft::threads(2, |world| {
        // Its communicator is dropped even before it is.
        let request = world.duplicate()?.start_allreduce(vec![1u32; 100_000], vec![0; 100_000], Sum)?;
        if world.rank() == 0 { Ok(0) } else { Ok(request.wait()?.0.iter().sum()) }
    });
    assert_eq!(sums.unwrap(), [0, 200_000]);
}
