//! Draws a program, and keeps the model of its communicators.

use fastrand::Rng;

use super::collective::Call;
use super::traffic::{Exchange, length};

pub enum Making {
    Dup,
    /// Its request is completed only when the copy is first needed, so others' messages may come early.
    LateDup,
    /// Each member's colour and key.
    Split(Vec<(Option<u64>, i32)>),
    /// These members, in this order, by a call of all or of only them.
    Subset {
        places: Vec<u32>,
        by_all: bool,
    },
}

pub enum Action {
    Exchange(Exchange),
    /// A send is cancelled, or is received; never both or neither.
    Cancel {
        from: u32,
        to: u32,
        length: usize,
        synchronous: bool,
        posted: bool,
    },
    Collective(Call),
    /// The new communicators have these numbers.
    Make(Making, std::ops::Range<usize>),
    Free,
}

pub struct Step {
    pub comm: usize,
    pub action: Action,
}

pub struct Program {
    pub seed: u64,
    /// The world's ranks of each communicator's members. The first is the world.
    pub comms: Vec<Vec<u32>>,
    pub steps: Vec<Step>,
}

impl Program {
    pub fn random(rng: &mut Rng, ranks: u32, steps: usize) -> Self {
        let mut program = Self { seed: rng.u64(..), comms: vec![(0..ranks).collect()], steps: Vec::new() };
        let mut live = vec![0];
        for _ in 0..steps {
            let comm = live[if rng.bool() { live.len() - 1 } else { rng.usize(..live.len()) }];
            let size = program.comms[comm].len() as u32;
            let action = match rng.u8(..16) {
                0..3 => {
                    let (making, first) = (Making::random(rng, size), program.comms.len());
                    program.comms.extend(making.groups(&program.comms[comm]));
                    live.extend(first..program.comms.len());
                    Action::Make(making, first..program.comms.len())
                }
                3 if comm != 0 => {
                    live.retain(|other| *other != comm);
                    Action::Free
                }
                4 if size > 1 => {
                    let from = rng.u32(..size);
                    let to = (from + rng.u32(1..size)) % size;
                    Action::Cancel { from, to, length: length(rng), synchronous: rng.bool(), posted: rng.bool() }
                }
                5..11 => Action::Collective(Call::random(rng, size as usize)),
                _ => Action::Exchange(Exchange::random(rng, size)),
            };
            program.steps.push(Step { comm, action });
        }
        program
    }
}

impl Making {
    fn random(rng: &mut Rng, size: u32) -> Self {
        match rng.u8(..6) {
            0 => Self::Dup,
            1..3 => Self::LateDup,
            3..5 => {
                Self::Split((0..size).map(|_| ((rng.u8(..8) != 0).then(|| rng.u64(..2)), rng.i32(-2..3))).collect())
            }
            _ => {
                let mut places: Vec<u32> = (0..size).collect();
                rng.shuffle(&mut places);
                places.truncate(rng.usize(1..=size as usize));
                Self::Subset { places, by_all: rng.bool() }
            }
        }
    }

    fn groups(&self, parent: &[u32]) -> Vec<Vec<u32>> {
        match self {
            Self::Dup | Self::LateDup => vec![parent.into()],
            Self::Subset { places, .. } => vec![places.iter().map(|place| parent[*place as usize]).collect()],
            Self::Split(choices) => {
                let mut members: Vec<_> =
                    choices.iter().zip(parent).filter(|((colour, _), _)| colour.is_some()).collect();
                members.sort_by_key(|(choice, _)| **choice);
                let groups = members.chunk_by(|(a, _), (b, _)| a.0 == b.0);
                groups.map(|group| group.iter().map(|(_, rank)| **rank).collect()).collect()
            }
        }
    }
}
