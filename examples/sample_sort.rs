//! Sorts records that are spread over the ranks, by regular sampling.
//!
//! Usage: `mpiexec -n 4 sample_sort [RECORDS_PER_RANK]`, or `sample_sort threads [RECORDS_PER_RANK]`.

use weft::{Comm, Result};

/// It has padding, a `bool` and an enum, and needs nothing but the derive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, weft::Data)]
struct Record {
    key: u64,
    origin: (u32, u32),
    grade: Grade,
    flagged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, weft::Data)]
enum Grade {
    Low,
    High,
}

impl Record {
    fn new(rank: u32, place: u32) -> Self {
        let key = (u64::from(rank) << 32 | u64::from(place)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        Self { key, origin: (rank, place), grade: [Grade::Low, Grade::High][key as usize % 2], flagged: key % 7 == 0 }
    }
}

/// Afterwards each rank's records are in order, and come before those of the next rank.
fn sort(world: &Comm, mut records: Vec<Record>) -> Result<Vec<Record>> {
    let ranks = world.size();
    records.sort_unstable();
    let own: Vec<Record> = records.iter().step_by(records.len().div_ceil(ranks).max(1)).copied().collect();
    let mut samples = world.allgather_vec(&own)?.concat();
    samples.sort_unstable();
    let splitters: Vec<_> = (1..ranks).filter_map(|rank| samples.get(rank * samples.len() / ranks)).collect();

    let (mut send_counts, mut receive_counts) = (vec![0; ranks], vec![0; ranks]);
    records.iter().for_each(|record| send_counts[splitters.partition_point(|splitter| *splitter <= record)] += 1);
    world.alltoall(&send_counts, &mut receive_counts)?;
    let mut received = vec![Record::new(0, 0); receive_counts.iter().sum()];
    world.alltoallv(&records, &mut received, &send_counts, &receive_counts)?;
    received.sort();
    Ok(received)
}

fn program(world: &Comm) -> Result<()> {
    let each: u32 = std::env::args().skip(1).find(|word| word != "threads").as_deref().unwrap_or("10000").parse()?;
    let sorted = sort(world, (0..each).map(|place| Record::new(world.rank() as u32, place)).collect())?;

    let ends = world.allgather_vec(&Vec::from_iter(sorted.first().into_iter().chain(sorted.last()).copied()))?.concat();
    let is_intact = sorted.iter().all(|record| *record == Record::new(record.origin.0, record.origin.1));
    let is_strict = sorted.windows(2).all(|pair| pair[0] < pair[1]);
    let total = world.allreduce_value(sorted.len(), weft::Sum)?;
    if !world.allreduce_value(is_intact && is_strict && ends.is_sorted(), weft::And)?
        || total != each as usize * world.size()
    {
        return Err("the records are not sorted".into());
    }
    let (most, fullest) = world.allreduce_value((sorted.len(), world.rank()), weft::MaxLoc)?;
    if world.rank() == 0 {
        println!("{total} records are in order. Rank {fullest} has the most, {most}.");
    }
    Ok(())
}

fn main() -> Result<()> {
    if std::env::args().any(|word| word == "threads") {
        weft::threads(4, program).map(drop)
    } else {
        weft::run(program)
    }
}
