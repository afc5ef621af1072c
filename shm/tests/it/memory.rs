use weft_backend::Outcome;

use crate::job::*;

#[test]
fn threads_copy_directly_unless_that_is_turned_off() {
    for (setting, outcome) in [("on", Outcome::Done), ("off", Outcome::Refused)] {
        let [mut rank, _other] = pair(&[("WEFT_SHM_ONE_COPY", setting)]);
        let (there, mut here) = (pattern(1, 70_001), vec![0; 70_001]);
        // SAFETY: both buffers outlive the call.
        let got = unsafe { rank.backend.get(&transfer(peer(1), &mut here, there.as_ptr() as u64)) };
        assert_eq!((got.unwrap(), here == there), (outcome, outcome == Outcome::Done));
    }
}

#[test]
fn a_segment_lasts_until_its_last_mapping_goes() {
    let mut ranks = job(3, &[]);
    let mut name = Vec::new();
    let made = ranks[0].backend.create_segment(10_000, &mut name).unwrap().unwrap();
    let mapped = ranks[1].backend.map_segment(peer(0), &name, 10_000).unwrap().unwrap();
    // SAFETY: each mapping has 10,000 bytes, and is not used after it is unmapped.
    unsafe {
        assert_eq!((made.addr().get() % 4096, made.add(9_999).read()), (0, 0));
        made.add(9_999).write(42);
        ranks[0].backend.unmap_segment(made, 10_000).unwrap();
        assert_eq!(mapped.add(9_999).read(), 42);
        ranks[1].backend.unmap_segment(mapped, 10_000).unwrap();
    }
    assert_eq!(ranks[2].backend.map_segment(peer(0), &name, 10_000).unwrap(), None);
}

#[test]
fn a_reused_segment_is_zeroed_and_does_not_answer_to_its_old_name() {
    let [mut owner, mut other] = pair(&[]);
    let (mut old, mut new) = (Vec::new(), Vec::new());
    let made = owner.backend.create_segment(50_000, &mut old).unwrap().unwrap();
    let start = other.backend.map_segment(peer(0), &old, 100).unwrap().unwrap();
    // SAFETY: each mapping has the length that was asked for, and is not used after it is unmapped.
    unsafe {
        made.write_bytes(7, 50_000);
        owner.backend.unmap_segment(made, 50_000).unwrap();
        other.backend.unmap_segment(start, 100).unwrap();
        let again = owner.backend.create_segment(50_000, &mut new).unwrap().unwrap();
        assert_eq!(old[..8], new[..8], "the offset is reused");
        assert!(std::slice::from_raw_parts(again.as_ptr(), 50_000).iter().all(|byte| *byte == 0));
    }
    assert_eq!(other.backend.map_segment(peer(0), &old, 100).unwrap(), None);
}

#[test]
fn a_segment_larger_than_the_machine_is_refused() {
    let mut rank = Rank::open(peer(0), 1, &[]);
    for length in [1 << 46, usize::MAX] {
        assert_eq!(rank.backend.create_segment(length, &mut Vec::new()).unwrap(), None);
    }
}
