//! The server of PMI-1 for one job. It does no I/O: a request goes in, and replies come out.

use std::collections::{HashMap, HashSet};

use weft_core::launch::wire::{field, format_mapping};

use super::plan::Place;

/// How far a rank has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// It has not called `MPI_Init`, and may be no MPI program at all.
    Outside,
    Inside,
    InBarrier,
    Finalized,
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    Reply(String),
    /// The barrier is complete: every rank gets this line.
    Release(&'static str),
    Wait,
    Abort(i32),
    /// The line is no request that the rank may make.
    Nonsense,
}

pub struct Server {
    name: String,
    mapping: String,
    universe_size: u32,
    programs: Vec<u32>,
    stages: Vec<Stage>,
    /// How often each rank has begun MPI. A script may run one program after another, and each is a job of its own name.
    lives: Vec<u32>,
    in_barrier: usize,
    /// The ranks that have ended in a job that survives. Barriers do without them.
    gone: HashSet<u32>,
    values: HashMap<String, String>,
    /// What the next barrier makes visible. Until then a slower rank still reads the values of the last one.
    staged: HashMap<String, String>,
}

impl Server {
    pub fn new(name: String, places: &[Place], universe_size: u32) -> Self {
        let mapping = format_mapping(&places.iter().map(|place| place.host).collect::<Vec<_>>());
        Self {
            name,
            values: HashMap::from([("PMI_process_mapping".into(), mapping.clone())]),
            mapping,
            universe_size,
            programs: places.iter().map(|place| place.program).collect(),
            stages: vec![Stage::Outside; places.len()],
            lives: vec![0; places.len()],
            in_barrier: 0,
            gone: HashSet::new(),
            staged: HashMap::new(),
        }
    }

    pub fn stage(&self, rank: u32) -> Stage {
        self.stages[rank as usize]
    }

    /// Ends a barrier that `exited` can never enter. Returns the ranks that waited in it, and the reply for them.
    pub fn fail_barrier(&mut self, exited: u32) -> (Vec<u32>, String) {
        let waiting = (0..).zip(&mut self.stages).filter(|(_, stage)| **stage == Stage::InBarrier);
        let ranks = waiting.take(std::mem::take(&mut self.in_barrier)).map(|(rank, stage)| {
            *stage = Stage::Inside;
            rank
        });
        (ranks.collect(), format!("cmd=barrier_out rc=-1 weft_exited={exited}"))
    }

    /// Returns the line for the other ranks, if their barrier waited only for this one.
    pub fn go_on_without(&mut self, ended: u32) -> Option<&'static str> {
        if self.gone.insert(ended) && self.stage(ended) == Stage::InBarrier {
            self.in_barrier -= 1;
        }
        self.release()
    }

    pub fn answer(&mut self, rank: u32, line: &str) -> Answer {
        self.try_answer(rank as usize, line).unwrap_or(Answer::Nonsense)
    }

    fn try_answer(&mut self, rank: usize, line: &str) -> Option<Answer> {
        let (name, mapping) = (&self.name, &self.mapping);
        let program = self.programs[rank];
        let reply = match field(line, "cmd")? {
            "abort" => {
                return Some(Answer::Abort(field(line, "exitcode").and_then(|code| code.parse().ok()).unwrap_or(1)));
            }
            // What it said last may be relayed after its end.
            _ if self.gone.contains(&(rank as u32)) => return Some(Answer::Wait),
            _ if self.stages[rank] == Stage::InBarrier => return None,
            "init" => {
                self.stages[rank] = Stage::Inside;
                self.lives[rank] += 1;
                let name = format!("{name}-{}", self.lives[rank]);
                let refused = -i32::from(field(line, "pmi_version") != Some("1"));
                // The last four words save Weft's client a round trip each; other clients pass over them.
                format!(
                    "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc={refused} \
                     kvsname={name} appnum={program} size={} weft_mapping={mapping}",
                    self.universe_size
                )
            }
            "get_maxes" => "cmd=maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024".into(),
            "get_appnum" => format!("cmd=appnum rc=0 appnum={program}"),
            "get_my_kvsname" => format!("cmd=my_kvsname rc=0 kvsname={name}"),
            "get_universe_size" => format!("cmd=universe_size rc=0 size={}", self.universe_size),
            "put" => {
                self.staged.insert(field(line, "key")?.into(), field(line, "value")?.into());
                "cmd=put_result rc=0".into()
            }
            "get" => match field(line, "key").map(|key| self.values.get(key).or(self.staged.get(key)))? {
                Some(value) => format!("cmd=get_result rc=0 value={value}"),
                None => "cmd=get_result rc=-1 msg=key_not_found".into(),
            },
            "barrier_in" => return Some(self.enter_barrier(rank)),
            "finalize" => {
                self.stages[rank] = Stage::Finalized;
                "cmd=finalize_ack rc=0".into()
            }
            _ => return None,
        };
        Some(Answer::Reply(reply))
    }

    fn enter_barrier(&mut self, rank: usize) -> Answer {
        self.stages[rank] = Stage::InBarrier;
        self.in_barrier += 1;
        self.release().map_or(Answer::Wait, Answer::Release)
    }

    fn release(&mut self) -> Option<&'static str> {
        if self.in_barrier == 0 || self.in_barrier + self.gone.len() < self.stages.len() {
            return None;
        }
        self.in_barrier = 0;
        self.stages.fill(Stage::Inside);
        self.values.extend(self.staged.drain());
        Some("cmd=barrier_out rc=0")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn server() -> Server {
        Server::new("job".into(), &[const { Place { host: 0, program: 0, processors: None } }; 2], 2)
    }

    #[test]
    fn a_new_value_replaces_the_old_only_at_the_barrier() {
        let mut server = server();
        for (value, before) in [("old", "old"), ("new", "old")] {
            server.answer(0, &format!("cmd=put kvsname=job key=k value={value}"));
            assert_eq!(server.answer(0, "cmd=barrier_in"), Answer::Wait);
            assert_eq!(server.answer(1, "cmd=get key=k"), Answer::Reply(format!("cmd=get_result rc=0 value={before}")));
            assert!(matches!(server.answer(1, "cmd=barrier_in"), Answer::Release(_)));
            assert_eq!(server.answer(1, "cmd=get key=k"), Answer::Reply(format!("cmd=get_result rc=0 value={value}")));
        }
    }

    #[test]
    fn a_barrier_does_without_a_rank_that_has_ended_before_it_or_in_it() {
        let (mut before, mut within) = (server(), server());
        assert_eq!(before.answer(0, "cmd=barrier_in"), Answer::Wait);
        assert!(before.go_on_without(1).is_some());
        assert_eq!(within.answer(1, "cmd=barrier_in"), Answer::Wait);
        assert!(within.go_on_without(1).is_none());
        assert!(matches!(within.answer(0, "cmd=barrier_in"), Answer::Release(_)));
    }

    proptest! {
        #[test]
        fn fuzz_requests(lines in prop::collection::vec(r"(cmd=(init|put|get|barrier_in|finalize|abort)|\PC*)( (key|value|exitcode)=\PC{0,3}){0,2}", 0..9)) {
            // Whatever one rank says, it cannot complete a barrier alone or make a reply of two lines.
            let mut server = server();
            for line in lines {
                match server.answer(0, &line) {
                    Answer::Reply(reply) => prop_assert!(!reply.contains('\n')),
                    answer => prop_assert!(!matches!(answer, Answer::Release(_))),
                }
            }
        }
    }
}
