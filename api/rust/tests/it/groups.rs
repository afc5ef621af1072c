use weft::{ErrorKind, InterComm, Sum};

#[test]
fn collectives_cross_between_groups_of_different_sizes() {
    weft::threads(5, |world| {
        let (own, is_left) = (world.rank(), world.rank() < 2);
        let inter = world.split(is_left.into(), 0)?.intercomm(0, world, if is_left { 2 } else { 0 }, 0)?;
        let others = if is_left { vec![2, 3, 4] } else { vec![0, 1] };
        assert_eq!(inter.allgather_value(own)?, others);
        assert_eq!(inter.allgather_object(&own.to_string())?.concat(), if is_left { "234" } else { "01" });
        let blocks: Vec<_> = others.iter().map(|other| vec![own; *other]).collect();
        assert_eq!(inter.alltoall_vec(&blocks)?, Vec::from_iter(others.iter().map(|other| vec![*other; own])));

        let root = [InterComm::ASIDE, InterComm::ROOT, 1, 1, 1][own];
        let (mut sum, mut all) = ([0], [0; 3]);
        inter.reduce(&[own], &mut sum, Sum, root)?;
        inter.gather(&[own], &mut all, root)?;
        assert_eq!((sum, all), if own == 1 { ([9], [2, 3, 4]) } else { ([0], [0; 3]) });
        assert_eq!(inter.gather_vec(&vec![0u8; own], root)?.concat().len(), if own == 1 { 9 } else { 0 });
        assert_eq!(inter.scatter_vec(&[vec![2], vec![3], vec![4]], root)?, if is_left { vec![] } else { vec![own] });
        assert_eq!(inter.broadcast_object(is_left.then_some(own), root)?, [0, 1, 1, 1, 1][own]);
        assert_eq!(inter.merge(is_left)?.rank(), (own + 3) % 5);
        inter.disconnect()
    })
    .unwrap();
}

#[test]
fn what_groups_and_intercommunicators_cannot_do_is_an_error() {
    weft::threads(2, |world| {
        let (alone, all) = (world.split(world.rank(), 0)?, world.group());
        let inter = alone.intercomm(0, world, 1 - world.rank(), 0)?;
        let mut command = std::process::Command::new("true");
        for result in [
            all.include(&[0, 0]).map(drop),
            all.exclude(&[2]).map(drop),
            all.translate(2, &all).map(drop),
            alone.from_group(&all).map(drop),
            world.broadcast_value(0u8, InterComm::ROOT).map(drop),
            world.broadcast_value(0u8, InterComm::ASIDE).map(drop),
            inter.split(world.rank(), 0).map(drop),
            inter.scan(&[1], &mut [0], Sum),
            inter.scatter_object(&[1], 0).map(drop),
            inter.grid([1], [false]).map(drop),
            inter.window::<u8>(1).map(drop),
            inter.open_file("any").map(drop),
            alone.spawn(&command, 0, 0).map(drop),
            alone.spawn(command.env("TWO", "lines\nof it"), 1, 0).map(drop),
        ] {
            let error = result.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}");
        }
        Ok(())
    })
    .unwrap();
}
