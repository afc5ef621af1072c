//! Memory is counted for the whole process, so this test has one to itself.

const BYTES: usize = 4 << 20;

fn resident_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    1024 * line.trim().strip_suffix(" kB").unwrap().parse::<usize>().unwrap()
}

#[test]
fn dropped_windows_and_channels_go_with_their_job_even_if_it_fails() {
    let job = |round: usize| {
        let (ranks, fails) = (1 + round % 2, round % 4 >= 2);
        let ended = weft::threads(ranks, |world| {
            world.window::<u8>(BYTES)?.lend(|own| own.fill(1))?;
            world.channel::<u8>(world.rank(), world.rank(), BYTES)?.outgoing().fill(1);
            world.barrier()?;
            if fails { Err(weft::Error::other("no input file")) } else { Ok(()) }
        });
        assert_eq!(ended.is_err(), fails);
    };
    (0..4).for_each(job);
    let before = resident_bytes();
    (0..20).for_each(job);
    let growth = resident_bytes().saturating_sub(before);
    assert!(growth < 2 * BYTES, "20 jobs left {growth} bytes");
}
