//! The remote memory over which a channel writes: the window's own registration, or one with a second instance of the
//! netmod that was opened on another network card. Such an instance carries nothing but puts.

use std::sync::Mutex;

use super::Window;
use super::create::exchange_any;
use super::region::take_word;
use crate::datatype::Buffer;
use crate::process::lock;
use crate::transport::{MemoryKey, Region};
use crate::{Link, Process, Rank, Result, error};

pub struct Rail {
    /// `None` where the destination's memory is mapped, or orders suit better.
    pub path: Option<Path>,
    /// This rank's registration with the second instance.
    registration: Mutex<Option<Region>>,
}

/// What a put needs.
pub struct Path {
    pub link: Link,
    /// The number of this rank's region, and the key of the destination's.
    pub region: u64,
    pub key: MemoryKey,
    pub longest: usize,
}

/// The first byte of what a rank tells the others.
const READY: u8 = 0;
const FAILED: u8 = 1;

impl Rail {
    /// With `Some`, some rank has named a card, and the call is collective; the inner value is this rank's choice.
    pub fn new(window: &Window, destination: Option<Rank>, bytes: usize, nic: Option<Option<&str>>) -> Result<Self> {
        let process = window.process();
        let far = destination
            .map(|rank| (rank, &window.targets[rank.0 as usize]))
            .filter(|(_, it)| it.mapped_size == 0 && bytes > 0);
        let path = |link: Link, region: u64, key: MemoryKey| {
            let longest = process.engine().transport.backend(link).capabilities().max_transfer;
            Path { link, region, key, longest }
        };
        let mut registration = None;
        if let Some(nic) = nic {
            let mut card = vec![READY];
            match open(window, nic, &mut card) {
                Ok(opened) => registration = opened,
                Err(cause) => card = [&[FAILED], cause.to_string().as_bytes()].concat(),
            }
            let rail = Self { path: None, registration: Mutex::new(registration) };
            let cards = exchange_any(&window.comm, card)?;
            if let Some((rank, card)) = cards.iter().enumerate().find(|(_, card)| card.first() != Some(&READY)) {
                let cause = String::from_utf8_lossy(card.get(1..).unwrap_or_default());
                return rail.close(process).and(Err(error!(InfoValue, "rank {rank} cannot use its `nic`: {cause}")));
            }
            if let (Some((rank, target)), Some(Region { link, number })) = (far, registration)
                && let mut card = &cards[rank.0 as usize][1..]
                && let Some(address) = take_word(&mut card).and_then(|length| card.split_off(..length as usize))
                && process.engine().transport.connect_rail(link, target.peer, address)?
            {
                return Ok(Self { path: Some(path(link, number, card.into())), ..rail });
            }
        }
        let mut rail = Self { path: None, registration: Mutex::new(registration) };
        if let Some((_, target)) = far {
            let mut engine = process.engine();
            let link = engine.link_to(target.peer)?;
            // Orders cost no round trip before the flag may follow, which outweighs a copy up to the eager limit.
            let is_long = bytes > engine.mail.outbox.account(target.peer).route.eager_limit;
            let side = engine.transport.links().iter().position(|open| *open == Some(link)).filter(|_| is_long);
            drop(engine);
            let region = window.with_exposure(|exposure| exposure.regions.0.values().next()?.number_with(link))?;
            rail.path = side
                .and_then(|side| target.keys[side].clone())
                .zip(region)
                .map(|(key, region)| path(link, region, key));
        }
        Ok(rail)
    }

    /// No put is under way, to this rank or from it.
    pub fn close(&self, process: &Process) -> Result<()> {
        let mut engine = process.engine();
        engine.mail.requests.spent_regions.extend(lock(&self.registration).take());
        engine.answer()
    }
}

/// Registers the window on a card, and appends the instance's address and the key. `None` in a job without a netmod.
fn open(window: &Window, nic: Option<&str>, card: &mut Vec<u8>) -> Result<Option<Region>> {
    let (part, mut key, transport) = (window.own_part(), MemoryKey::new(), &mut window.process().engine().transport);
    let Some(link) = transport.rail(nic)? else { return Ok(None) };
    let address = transport.backend(link).address()?;
    // SAFETY: the registration is closed before the window's memory is released.
    let region = transport.register(link, &unsafe { Buffer::from_raw(part.base, part.size) }, true, &mut key)?;
    let region =
        region.ok_or_else(|| error!(Other, "the netmod has no remote memory, so it cannot use a second card"))?;
    card.extend([&(address.len() as u64).to_ne_bytes()[..], &address, &key].concat());
    Ok(Some(region))
}
