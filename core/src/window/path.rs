//! The remote memory over which a channel writes: the window's own registration, or one with an extra endpoint that was
//! opened on another network card.

use std::sync::Mutex;

use super::Window;
use crate::collective::Operation;
use crate::datatype::Buffer;
use crate::job::encode;
use crate::net::MemoryKey;
use crate::op::Region;
use crate::sync::lock;
use crate::{Rank, Result, error};

pub struct Path {
    /// This rank's region, and the key of the destination's. `None` where the destination's memory is mapped, or
    /// active messages suit better.
    pub remote: Option<(Region, MemoryKey)>,
    /// This rank's registration with the extra endpoint.
    registration: Mutex<Option<Region>>,
}

/// What a rank tells the others: its extra endpoint's address and key, if it has one, or why it cannot open it.
type Announcement = Result<Option<(Vec<u8>, MemoryKey)>, String>;

impl Path {
    /// With `Some`, some rank has named a card, and the call is collective; the inner value is this rank's choice.
    pub fn new(window: &Window, destination: Option<Rank>, bytes: usize, nic: Option<Option<&str>>) -> Result<Self> {
        let destination = destination
            .map(|rank| (rank, window.targets.at(rank)))
            .filter(|(_, target)| target.mapped_size == 0 && bytes > 0);
        let mut path = Self { remote: None, registration: Mutex::default() };
        if let Some(nic) = nic {
            let own: Announcement = path.open(window, nic).map_err(|cause| cause.to_string());
            let all = window.comm.allgather_any(Operation::WinCreate, encode(&own))?;
            let read = |bytes: &Vec<u8>| postcard::from_bytes(bytes).unwrap_or_else(|cause| Err(cause.to_string()));
            let all: Vec<Announcement> = all.iter().map(read).collect();
            if let Some((rank, Err(cause))) = all.iter().enumerate().find(|(_, theirs)| theirs.is_err()) {
                path.close(window);
                return Err(error!(InfoValue, "rank {rank} cannot use its `nic`: {cause}"));
            }
            let registration = *lock(&path.registration);
            if let (Some((rank, target)), Some(region)) = (destination, registration)
                && let Ok(Some((address, key))) = &all[rank.0 as usize]
                && window.comm.vci().lock().network().1.connect_endpoint(region.link, target.peer, address)?
            {
                return Ok(Self { remote: Some((region, key.clone())), ..path });
            }
        }
        let Some((rank, _)) = destination else { return Ok(path) };
        let (keys, route) = (&window.card_of(rank)?.region.keys, window.route_to(rank)?);
        window.with_origin(|origin| {
            // Active messages cost no round trip before the flag may follow, which outweighs a copy up to the eager limit.
            if bytes > route.eager_limit
                && let Some((link, key)) = origin.key_for(rank, keys)?
            {
                let own = origin.exposure().regions().0.values().next();
                path.remote = own.and_then(|region| region.with(link)).map(|region| (region, key));
            }
            Ok(path)
        })
    }

    /// Registers the window on a card. `None` without a netmod, or if that has no remote memory there.
    fn open(&self, window: &Window, nic: Option<&str>) -> Result<Option<(Vec<u8>, MemoryKey)>> {
        let (part, mut key, mut vci) = (window.own_part(), MemoryKey::new(), window.comm.vci().lock());
        vci.notify();
        let transport = vci.network().1;
        let Some(link) = transport.endpoint_on(nic)? else { return Ok(None) };
        let address = transport.backend(link).address()?;
        // SAFETY: the registration is closed before the window's memory is released.
        let region = transport.register(link, &unsafe { Buffer::from_raw(part.base, part.size) }, true, &mut key)?;
        *lock(&self.registration) = region;
        Ok(region.map(|_| (address, key)))
    }

    /// No put is under way, to this rank or from it.
    pub fn close(&self, window: &Window) {
        let mut vci = window.comm.vci().lock();
        vci.net().ops.spent_regions.extend(lock(&self.registration).take());
        vci.notify();
        vci.flush();
    }
}
