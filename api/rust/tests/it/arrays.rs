use ndarray::{Array3, ArrayViewMut3, Slice};

/// A random part of the array: its axes cut, strided, reversed and permuted.
fn part<'a, T>(array: &'a mut Array3<T>, rng: &mut fastrand::Rng) -> ArrayViewMut3<'a, T> {
    let (mut view, mut axes) = (array.view_mut(), [0, 1, 2]);
    view.slice_each_axis_inplace(|axis| {
        let start = rng.usize(..3);
        Slice::from(start..rng.usize(start..=axis.len)).step_by([1, 1, 2, -1, -3][rng.usize(..5)])
    });
    rng.shuffle(&mut axes);
    view.permuted_axes(axes)
}

fn views_agree_with_their_iterators<T: weft::Data<K> + PartialEq + std::fmt::Debug, K>(element: fn(usize) -> T) {
    weft::threads(2, |world| {
        for seed in 0..150 {
            let shape = if seed % 15 == 0 { (40, 30, 50) } else { (5, 6, 7) };
            let mut array = Array3::from_shape_fn(shape, |(i, j, k)| element(10_000 * i + 100 * j + k));
            let (mut model, rng) = (array.clone(), || fastrand::Rng::with_seed(seed));
            let listed: Vec<T> = part(&mut model, &mut rng()).iter().copied().collect();
            if world.rank() == 0 {
                world.send_array(part(&mut array, &mut rng()).view(), 1, 0)?;
                world.receive_array(part(&mut array, &mut rng()), 1, 0)?;
                part(&mut model, &mut rng()).iter_mut().zip(listed.iter().rev()).for_each(|(cell, new)| *cell = *new);
                assert!(array == model, "seed {seed}");
            } else {
                let (mut received, _) = world.receive_vec::<T>(0, 0)?;
                assert!(received == listed, "seed {seed}");
                received.reverse();
                world.send(&received, 0, 0)?;
            }
        }
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_view_of_any_strides_travels_in_its_logical_order_and_nothing_else_is_written() {
    views_agree_with_their_iterators(|number| number as f64);
    views_agree_with_their_iterators(|number| (number % 3 == 0, number as u32));
}

#[test]
fn broadcast_views_and_scalars_are_sent_and_a_small_view_is_an_error() {
    weft::threads(1, |world| {
        world.send_array(ndarray::array![1u8, 2].broadcast((2, 2)).unwrap(), 0, 0)?;
        assert_eq!(world.receive_vec::<u8>(0, 0)?.0, [1, 2, 1, 2]);
        world.send_array(ndarray::arr0(7u8).view(), 0, 0)?;
        assert_eq!(world.receive_value::<u8>(0, 0)?, 7);
        let mut matrix = ndarray::Array2::<u8>::zeros((2, 2));
        world.send(&[1u8; 3], 0, 0)?;
        assert_eq!(world.receive_array(matrix.column_mut(0), 0, 0).unwrap_err().kind(), weft::ErrorKind::Truncated);
        assert_eq!(matrix.column(1).to_vec(), [0, 0]);
        Ok(())
    })
    .unwrap();
}
