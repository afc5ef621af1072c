use weft::{Combine, ErrorKind, Sum};

#[test]
fn each_collective_puts_its_data_where_it_says() {
    weft::threads(3, |world| {
        let own = world.rank();
        let (mut one, mut three) = ([99], [99; 3]);
        world.gather(&[own], &mut three, 1)?;
        assert_eq!(three, if own == 1 { [0, 1, 2] } else { [99; 3] });
        world.scatter(&[5, 6, 7], &mut one, 2)?;
        assert_eq!(one, [5 + own]);
        world.alltoall(&[own, own + 10, own + 20], &mut three)?;
        assert_eq!(three, [10 * own, 10 * own + 1, 10 * own + 2]);
        world.reduce_scatter(&[1, 2, own], &mut one, Sum)?;
        assert_eq!(one, [[3, 6, 3][own]]);
        world.reduce(&[own + 1], &mut one, weft::Product, 0)?;
        assert!(own != 0 || one == [6]);
        world.scan(&[own + 1], &mut one, Sum)?;
        assert_eq!(one, [[1, 3, 6][own]]);
        world.exclusive_scan(&[own + 1], &mut one, Sum)?;
        assert_eq!(one, [[1, 1, 3][own]]);

        let ragged = [vec![], vec![1], vec![2, 2]];
        assert_eq!(world.allgather_vec(&ragged[own])?, ragged);
        assert_eq!(world.gather_vec(&ragged[own], 2)?, if own == 2 { ragged.to_vec() } else { vec![] });
        assert_eq!(world.scatter_vec(&ragged, 0)?, ragged[own]);
        let mut copy = ragged[own].clone();
        world.broadcast_vec(&mut copy, 1)?;
        assert_eq!(copy, [1]);
        assert_eq!(world.allgather(&[own], &mut one).unwrap_err().kind(), ErrorKind::InvalidArgument);
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_function_combines_in_rank_order_while_other_collectives_are_under_way() {
    weft::threads(5, |world| {
        let (mut digits, mut word) = (vec![[world.rank() as u64 + 1, 10]; 5000], [world.rank()]);
        world.scope(|scope| {
            scope.allreduce_in_place(&mut digits, Combine::new(|a: [u64; 2], b| [a[0] * b[1] + b[0], a[1] * b[1]]))?;
            scope.barrier()?;
            assert_eq!(scope.broadcast(&mut word, 3)?.wait()?.0, [3]);
            Ok(())
        })?;
        assert!(digits.iter().all(|number| number[0] == 12345));
        Ok(())
    })
    .unwrap();
}

#[test]
fn neighbours_exchange_along_grids_and_graphs() {
    weft::threads(4, |world| {
        let (grid, own) = (world.grid([2, 2], [false, false])?, world.rank());
        let mut around = [9; 4];
        grid.neighbour_allgather(&[own], &mut around)?;
        assert_eq!(around, [[9, 2, 9, 1], [9, 3, 0, 9], [0, 9, 9, 3], [1, 9, 2, 9]][own]);
        assert_eq!(grid.line(0)?.allgather_value(own)?, [own % 2, own % 2 + 2]);
        let (ring, mut got) = (world.graph(&[(own + 3) % 4], &[(own + 1) % 4])?, [0; 2]);
        ring.neighbour_alltoall(&[own; 2], &mut got)?;
        assert_eq!(got, [(own + 3) % 4; 2]);
        assert_eq!(world.subset(&[3, 1])?.map(|pair| pair.rank()), [None, Some(1), None, Some(0)][own]);
        Ok(())
    })
    .unwrap();
}

#[test]
fn uneven_blocks_land_where_their_counts_say_in_every_form() {
    weft::threads(3, |world| {
        let (own, mut rng) = (world.rank(), fastrand::Rng::with_seed(5));
        for round in 0..60 {
            let counts = [(); 3].map(|()| [(); 3].map(|()| [0, 1, rng.usize(..50), rng.usize(..5000)][rng.usize(..4)]));
            let block = |from: usize, to: usize| (0..counts[from][to]).map(move |place| (from as u8, to + 3 * place));
            let data: Vec<_> = (0..3).flat_map(|to| block(own, to)).collect();
            let expected: Vec<_> = (0..3).flat_map(|from| block(from, own)).collect();
            let (mut result, sent, received) = (vec![(9, 9); expected.len()], counts[own], counts.map(|row| row[own]));
            match round % 3 {
                0 => world.alltoallv(&data, &mut result, &sent, &received)?,
                1 => world.scope(|scope| scope.alltoallv(&data, &mut result, &sent, &received).map(drop))?,
                _ => result = world.start_alltoallv(data.clone(), result, &sent, &received)?.wait()?.0,
            }
            assert!(result == expected, "round {round}");

            let (root, column) = (round % 3, counts.map(|row| row[0]));
            let (part, whole): (Vec<_>, Vec<_>) =
                (block(own, 0).collect(), (0..3).flat_map(|from| block(from, 0)).collect());
            let (mut all, mut share) = (vec![(9, 9); whole.len()], vec![(9, 9); part.len()]);
            world.gatherv(&part, &mut all, &column, root)?;
            world.scatterv(&all, &mut share, &column, root)?;
            world.allgatherv(&share, &mut all, &column)?;
            assert!(share == part && all == whole, "round {round}");
        }
        Ok(())
    })
    .unwrap();
}

#[test]
fn counts_that_do_not_fit_the_slice_are_an_error() {
    weft::threads(2, |world| {
        for (cause, counts) in
            [("a count for each", &[2][..]), ("add up to 3", &[1, 2]), ("add up to", &[usize::MAX, 3])]
        {
            let results = [
                world.allgatherv(&[0u8], &mut [0; 2], counts),
                world.reduce_scatterv(&[0u8; 2], &mut [0], counts, weft::Sum),
                world.start_alltoallv(vec![0u8; 2], vec![0; 2], &[1, 1], counts).map(drop),
            ];
            assert!(results.into_iter().all(|result| result.unwrap_err().to_string().contains(cause)), "{cause}");
        }
        Ok(())
    })
    .unwrap();
}
