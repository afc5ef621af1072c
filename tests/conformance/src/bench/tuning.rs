//! Finds the sizes at which the core should change method on a backend, one after another, by timing MPI with each.

use std::io;
use std::time::Duration;

use serde::Serialize;
use weft_backend::settings::{EAGER_LIMIT, TUNING};
use weft_backend::table::FEATURE_REMOTE_MEMORY;
use weft_backend::tuning::{TUNABLE, Tuning};

use super::{Bench, Layer, Request, Test};

/// A size replaces the backend's own only if it is this much quicker, twice.
const WORTHWHILE: f64 = 1.05;
/// As `remote_from`, it keeps all data in messages.
const NEVER: usize = 1 << 40;
const K: usize = 1 << 10;

#[derive(Serialize)]
pub struct Choice {
    pub field: &'static str,
    pub own: usize,
    pub best: usize,
    /// The geometric mean of the old times over the new, on the sizes that this field bears on.
    pub speedup: f64,
}

#[derive(Serialize)]
pub struct Tuned {
    pub choices: Vec<Choice>,
    /// The value of `WEFT_TUNING` that applies them.
    pub setting: String,
}

impl Bench<'_> {
    /// `time` is for each point of each trial.
    pub fn tune(&self, time: Duration) -> io::Result<Tuned> {
        let (own, most) = (self.description.sizes, self.description.max_message);
        let both = |sizes: &[usize]| {
            sizes.iter().flat_map(|size| [(Test::Latency, *size), (Test::Bandwidth, *size)]).collect()
        };
        let capped = |sizes: &[usize]| sizes.iter().map(|size| most.min(*size)).collect::<Vec<_>>();
        let remote =
            if self.features & FEATURE_REMOTE_MEMORY == 0 { vec![] } else { vec![0, 64 * K, 256 * K, 1024 * K, NEVER] };
        // In the order of `TUNABLE`: the candidates, and the points on which they differ.
        let searches: [(Vec<usize>, Vec<_>); TUNABLE.len()] = [
            (vec![K, 4 * K, 16 * K, 64 * K, 256 * K], both(&[2 * K, 8 * K, 32 * K, 128 * K])),
            (capped(&[2 * K, 8 * K, 16 * K, 32 * K, 128 * K, 1024 * K]), both(&[8 * K, 64 * K, 512 * K])),
            (
                capped(&[0, K, 8 * K, 64 * K, 256 * K]),
                vec![(Test::Latency, 8), (Test::Rate, 8), (Test::Rate, 128), (Test::Rate, 2 * K)],
            ),
            (remote, both(&[32 * K, 128 * K, 512 * K, 2048 * K])),
        ];
        let (mut best, mut choices) = (Tuning(own.map(Some)), Vec::new());
        for (field, (mut candidates, points)) in
            searches.into_iter().enumerate().filter(|(_, (all, _))| !all.is_empty())
        {
            let trial = |size: usize| {
                let mut tuning = best;
                tuning.0[field] = Some(size);
                self.mean_time(tuning, Request { layer: Layer::Mpi, points: points.clone(), time })
            };
            candidates.dedup();
            candidates.retain(|size| *size != own[field]);
            let (before, mut quickest) = (trial(own[field])?, (own[field], f64::INFINITY));
            for size in candidates {
                let time = trial(size)?;
                quickest = if time < quickest.1 { (size, time) } else { quickest };
            }
            // The quickest of several is often only the luckiest, so its worse of two trials must beat the other's better.
            let mut speedup = before / quickest.1;
            if speedup >= WORTHWHILE {
                speedup = before.min(trial(own[field])?) / quickest.1.max(trial(quickest.0)?);
            }
            let (size, speedup) = if speedup >= WORTHWHILE { (quickest.0, speedup) } else { (own[field], 1.0) };
            best.0[field] = Some(size);
            choices.push(Choice { field: TUNABLE[field], own: own[field], best: size, speedup });
        }
        Ok(Tuned { choices, setting: self.setting(best) })
    }

    fn setting(&self, tuning: Tuning) -> String {
        format!("{}:{tuning}", self.description.name)
    }

    /// The geometric mean over the points. Every runner has rank 0's times, and so takes the same turns.
    fn mean_time(&self, tuning: Tuning, request: Request) -> io::Result<f64> {
        // An empty value is unset, and a set one would override every candidate.
        let settings = [(TUNING.name, &*self.setting(tuning)), (EAGER_LIMIT.name, "")];
        let seconds = self.suite.measure(request, 2, &settings, self.features)?.seconds;
        Ok((seconds.iter().flatten().map(|time| time.ln()).sum::<f64>() / seconds.len() as f64).exp())
    }
}
