//! What the ranks of a job agree on before any backend opens: its key, its machines, and whether theirs is oversubscribed.

use rustix::rand::{GetRandomFlags, getrandom};
use weft_backend::instance::Identity;
use weft_backend::{Key, Level};

use super::home::Home;
use super::{Job, Membership};
use crate::recording::{Recorder, Wishes};
use crate::{Result, error};

impl Job {
    /// Every rank of the job calls this, once.
    pub fn meet(&self) -> Result<&Membership> {
        let Self { launcher, settings, own, size, .. } = self;
        let (rank, nodes) = (own.index(), launcher.node_map()?);
        if nodes.ranks() != *size {
            return Err(error!(Other, "the launcher has placed {} of {size} ranks", nodes.ranks()));
        }
        if rank == 0 {
            settings.warnings().iter().for_each(|warning| self.log(Level::Warn, format_args!("{warning}")));
        }
        // In a job that survives, the key is that of the first rank that has lived to publish one.
        if rank == 0 || self.survives {
            let mut key = [0; 16];
            getrandom(&mut key, GetRandomFlags::empty()).map_err(|cause| error!(Other, "no random key: {cause}"))?;
            launcher.put("job", &[&[Wishes::of(settings).to_byte()], &key[..]].concat())?;
        }
        let own_cores = self.system.allowed_cores();
        launcher.put("cores", bytemuck::cast_slice(&own_cores))?;
        launcher.fence()?;

        let first_key = (0..=rank).find_map(|other| self.unless_dead(launcher.get(other, "job")).transpose());
        let published = first_key.ok_or_else(|| error!(Other, "the launcher has lost the job's key"))??;
        let parts = published.split_first().and_then(|(wishes, key)| Some((*wishes, key.try_into().ok()?)));
        let (wishes, bytes) = parts.ok_or_else(|| error!(Other, "rank 0 published a malformed key"))?;
        let here = nodes.node_of(rank);
        let neighbours: Vec<u32> = nodes.iter().zip(0..).filter(|(node, _)| *node == here).map(|(_, it)| it).collect();
        let core_limit = self.system.core_limit();
        let identity = Identity {
            node_size: neighbours.len() as u32,
            key: Key { bytes },
            crowded: neighbours.len() > core_limit || self.outnumber_their_masks(&neighbours, own_cores.clone())?,
            ..self.identity_alone()
        };
        // Where a quota is the limit, the cores are not.
        let shares_cores = identity.crowded && own_cores.len() <= core_limit;
        let home = if shares_cores { self.home_among(&neighbours, &own_cores)? } else { None };
        // Before the exchange of addresses, so that no rank makes a call before rank 0's recorder has begun.
        let recorder = Recorder::new(*own, Wishes::from_byte(wishes), settings, &**launcher)?;
        Ok(self.membership.get_or_init(|| Membership { identity, nodes, home, recorder }))
    }

    /// `None` where the next rank has other cores: the launcher has then placed them.
    fn home_among(&self, neighbours: &[u32], cores: &[u16]) -> Result<Option<Home>> {
        let place = neighbours.partition_point(|rank| *rank < self.own.index());
        let Some(home) = Home::new(place, neighbours.len(), cores) else { return Ok(None) };
        let theirs = self.unless_dead(self.launcher.get(neighbours[(place + 1) % neighbours.len()], "cores"))?;
        Ok((theirs.as_deref() == Some(bytemuck::cast_slice(cores))).then_some(home))
    }

    /// Whether a machine's ranks outnumber the cores that their masks together allow.
    fn outnumber_their_masks(&self, neighbours: &[u32], mut cores: Vec<u16>) -> Result<bool> {
        for neighbour in neighbours.iter().filter(|neighbour| **neighbour != self.own.index()) {
            if cores.len() >= neighbours.len() {
                break;
            }
            let theirs = self.unless_dead(self.launcher.get(*neighbour, "cores"))?;
            cores.extend(bytemuck::pod_collect_to_vec::<u8, u16>(&theirs.unwrap_or_default()));
            cores.sort_unstable();
            cores.dedup();
        }
        Ok(cores.len() < neighbours.len())
    }
}
