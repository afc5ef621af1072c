use ndarray::{Array2, s};
use weft::ErrorKind;

#[test]
fn an_array_that_was_written_in_blocks_is_read_in_others() {
    let folder = tempfile::tempdir().unwrap();
    let (path, whole) =
        (folder.path().join("array"), Array2::from_shape_fn((70, 90), |(i, j)| (j % 2 == 0, (100 * i + j) as u32)));
    std::fs::write(&path, vec![9; 100_000]).unwrap();
    weft::threads(4, |world| {
        let mut file = world.create_file(&path)?;
        let [from, to] = [0, 1].map(|step| [0, 1, 1, 50, 90][world.rank() + step]);
        file.write_array(whole.slice(s![.., from..to]), 3, &[70, 90], &[0, from])?;
        file.write_at(b"abc", 0)?;
        file.close()
    })
    .unwrap();
    let bytes = whole.iter().flat_map(|(flag, number)| [u8::from(*flag)].into_iter().chain(number.to_ne_bytes()));
    assert!(std::fs::read(&path).unwrap() == Vec::from_iter(b"abc".iter().copied().chain(bytes)));
    weft::threads(3, |world| {
        let (mut file, mut transposed) = (world.open_file(&path)?, Array2::from_elem((80, 20), (false, 0u32)));
        file.read_array(transposed.view_mut().reversed_axes(), 3, &[70, 90], &[20 * world.rank(), 5])?;
        assert!(transposed.t() == whole.slice(s![20 * world.rank()..20 * world.rank() + 20, 5..85]));
        Ok(())
    })
    .unwrap();
}

#[test]
fn one_ranks_mistake_fails_the_call_on_all_and_the_file_stays_usable() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("array");
    weft::threads(2, |world| {
        assert_eq!(world.open_file(&path).unwrap_err().kind(), ErrorKind::NotFound);
        let (mut file, own) = (world.create_file(&path)?, world.rank());
        for (cause, result) in [
            ("do not fit", file.write_block(&[7u8; 2], 0, &[4], &[3 * own], &[2])),
            ("no block of", file.write_block(&vec![7u8; 2 + own], 0, &[4], &[2 * own], &[2])),
            ("differ in their axes", file.write_block(&[7u8; 2], 0, &[4], &vec![0; 1 + own], &[2])),
            ("the array ends at byte 4", file.read_block(&mut [0u8; 2], 0, &[4], &[2 * own], &[2])),
            ("different offsets", file.write_in_order(&[7u8], own as u64).map(drop)),
            ("", file.write_at_all(&vec![7u8; own], u64::MAX * own as u64)),
        ] {
            let error = result.unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
        assert_eq!(file.write_in_order(&[2u8], 0)?, 2);
        assert_eq!(file.read_at(&mut [true], 0).unwrap_err().kind(), ErrorKind::InvalidData);
        assert_eq!(world.open_file(&path)?.write_at(&[0u8], 0).unwrap_err().kind(), ErrorKind::Io);
        Ok(())
    })
    .unwrap();
    assert_eq!(std::fs::read(&path).unwrap(), [2, 2]);
}

#[test]
fn after_a_sync_the_write_of_a_late_rank_is_visible() {
    let folder = tempfile::tempdir().unwrap();
    weft::threads(2, |world| {
        let (mut file, mut read) = (world.create_file(folder.path().join("late"))?, [0u8]);
        if world.rank() == 1 {
            std::thread::sleep(std::time::Duration::from_millis(200));
            file.write_at(&[7u8], 0)?;
        }
        file.sync()?;
        assert_eq!((file.read_at(&mut read, 0)?, read), (1, [7]));
        Ok(())
    })
    .unwrap();
}
