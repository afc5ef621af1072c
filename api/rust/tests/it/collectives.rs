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
