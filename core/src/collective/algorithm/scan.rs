//! Prefix reductions. The output may be the input. An exclusive scan leaves the first rank's output alone.

use weft_backend::table::{COLLECTIVE_EXSCAN, COLLECTIVE_SCAN};

use super::{powers_below, segments};
use crate::Result;
use crate::collective::memory::{Scratch, View};
use crate::collective::subgroup::{Subgroup, Transfers, finish};
use crate::collective::table::{Algorithm, Family, is_read_by_all};
use crate::collective::team::Work;
use crate::reduction::Reducer;

pub async fn scan(
    subgroup: &Subgroup<'_>,
    input: View<'_>,
    output: View<'_>,
    reducer: &Reducer,
    inclusive: bool,
) -> Result<()> {
    let operation = if inclusive { COLLECTIVE_SCAN } else { COLLECTIVE_EXSCAN };
    let suits = reducer.is_builtin() && is_read_by_all(subgroup.size, input.len());
    if suits && subgroup.offer(Work::reduction(operation, input, output, reducer, 0)).await? {
        return Ok(());
    }
    if subgroup.rank == 0 && inclusive {
        output.copy_from(input);
    }
    match subgroup.choose(Family::Scan, input.len(), Some(reducer)) {
        Algorithm::Chain => chain(subgroup, input, output, reducer, inclusive).await,
        _ => doubling(subgroup, input, output, reducer, inclusive).await,
    }
}

/// In each step a rank's sum comes to cover twice as many ranks, ending with its own.
async fn doubling(
    subgroup: &Subgroup<'_>,
    input: View<'_>,
    output: View<'_>,
    reducer: &Reducer,
    inclusive: bool,
) -> Result<()> {
    let len = if subgroup.rank == 0 { 0 } else { input.len() };
    let (landing, apart) = (Scratch::new(len)?, Scratch::new(if inclusive { 0 } else { len })?);
    let (landing, home) = (landing.view(), if inclusive { output } else { apart.view() });
    let (mut sum, mut transfers) = (input, Transfers::default());
    for distance in powers_below(subgroup.size) {
        transfers
            .extend((subgroup.rank + distance < subgroup.size).then(|| subgroup.send(subgroup.rank + distance, sum)));
        transfers.extend(subgroup.rank.checked_sub(distance).map(|from| subgroup.take(from, landing)));
        finish(&mut transfers).await?;
        if distance <= subgroup.rank {
            home.combine(reducer, landing, sum);
            sum = home;
            match distance {
                _ if inclusive => {}
                1 => output.copy_from(landing),
                _ => output.combine(reducer, landing, output),
            }
        }
    }
    Ok(())
}

/// Passes segments from each rank to the next: every element is combined once on each rank.
async fn chain(
    subgroup: &Subgroup<'_>,
    input: View<'_>,
    output: View<'_>,
    reducer: &Reducer,
    inclusive: bool,
) -> Result<()> {
    let segments = || segments(input.len(), reducer.element_size());
    let longest = segments().next().map_or(0, |first| first.len());
    let (landing, apart) = (Scratch::new(longest)?, Scratch::new(if inclusive { 0 } else { longest })?);
    let mut sending = Transfers::default();
    for bytes in segments() {
        let (earlier, mut sum) = (landing.view().part(0..bytes.len()), input.part(bytes.clone()));
        if subgroup.rank > 0 {
            subgroup.take(subgroup.rank - 1, earlier).await?;
        }
        finish(&mut sending).await?;
        if subgroup.rank > 0 {
            let (own, result) = (sum, output.part(bytes));
            sum = if inclusive { result } else { apart.view().part(0..own.len()) };
            sum.combine(reducer, earlier, own);
            if !inclusive {
                result.copy_from(earlier);
            }
        }
        sending.extend((subgroup.rank + 1 < subgroup.size).then(|| subgroup.send(subgroup.rank + 1, sum)));
    }
    finish(&mut sending).await
}
