//! Rank 0 of a job whose launcher claims 100,000 ranks. The others do not exist, so it makes only calls that need no
//! answer from them.

use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::{Mutex, mpsc};

use weft_backend::registry::Plugin;
use weft_backend::settings::Settings;
use weft_backend::{Backend, Capabilities, Events, Key, Outcome, Peer, Services, Sleep};
use weft_core::collective::{Collective, Root};
use weft_core::datatype::Buffer;
use weft_core::launch::{Launcher, NodeMap};
use weft_core::{Backends, Config, Process, Rank, Result};
use weft_sim::Fabric;

use super::read_heap;

const RANKS: u32 = 100_000;

type NodeOf = fn(u32) -> u32;

/// It answers for every rank with what this one has published.
struct Claim {
    node_of: NodeOf,
    values: Mutex<HashMap<String, Vec<u8>>>,
}

impl Launcher for Claim {
    fn rank(&self) -> u32 {
        0
    }

    fn size(&self) -> u32 {
        RANKS
    }

    fn job_name(&self) -> String {
        "claimed".into()
    }

    fn node_map(&self) -> Result<NodeMap> {
        Ok((0..RANKS).map(self.node_of).collect())
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        self.values.lock().unwrap().insert(key.into(), value.into());
        Ok(())
    }

    fn fence(&self) -> Result<()> {
        Ok(())
    }

    fn get(&self, _: u32, key: &str) -> Result<Vec<u8>> {
        Ok(self.values.lock().unwrap()[key].clone())
    }

    fn finalize(&self) -> Result<()> {
        Ok(())
    }

    fn abort(&self, status: i32) -> ! {
        panic!("it aborted with status {status}")
    }
}

/// A backend that drops every message.
struct Void(Vec<u8>);

impl Backend for Void {
    const NAME: &'static CStr = c"void";

    fn open(_: Services) -> weft_backend::Result<(Self, Capabilities)> {
        Ok((Self(vec![0; 256]), Fabric::plain(0).can))
    }

    fn address(&mut self) -> weft_backend::Result<Vec<u8>> {
        Ok(vec![0])
    }

    fn connect(&mut self, _: Peer, _: &[u8], _: Key) -> weft_backend::Result<()> {
        Ok(())
    }

    fn reserve(&mut self, _: Peer, length: usize) -> weft_backend::Result<Option<&mut [u8]>> {
        Ok(Some(&mut self.0[..length]))
    }

    fn commit(&mut self, _: Peer, _: usize) -> weft_backend::Result<Outcome> {
        Ok(Outcome::Done)
    }

    fn poll(&mut self, _: &mut Events<'_>) -> weft_backend::Result<()> {
        Ok(())
    }

    fn arm(&mut self) -> weft_backend::Result<Sleep> {
        Ok(Sleep::Unsupported)
    }

    fn close(self) {}
}

/// Fails if `make` adds 64 KiB to the heap, even for a moment.
fn small<T>(what: &str, make: impl FnOnce() -> Result<T>) -> T {
    let (before, _) = read_heap();
    let made = make().unwrap();
    let (after, most) = read_heap();
    println!("{what}: {} bytes, and {} on the way", after - before, most - before);
    assert!(most - before < 64 << 10, "{what} takes {} bytes", most - before);
    made
}

#[test]
fn of_100_000_ranks_the_job_a_duplicate_and_the_world_less_one_each_take_under_64_kib() {
    let layouts: [(&str, NodeOf); 4] = [
        ("128 ranks a node", |rank| rank / 128),
        ("2 ranks a node", |rank| rank / 2),
        ("1 rank a node", |rank| rank),
        ("dealt round 782 nodes", |rank| rank % 782),
    ];
    for (name, node_of) in layouts {
        let launcher = Box::new(Claim { node_of, values: Mutex::default() });
        let backends = Some(Backends { intranode: None, internode: Some(Plugin::of::<Void>()) });
        let config = Config { launcher, settings: Settings::default(), backends };
        let process = small(&format!("{name}\n  the start"), || Process::start(config));
        let world = process.world();
        let copy = small("  a duplicate, and its first collective", || {
            let (made, copy) = mpsc::sync_channel(1);
            process.wait(world.start_dup(move |copy| made.send(copy).unwrap())?)?.into_result()?;
            let (copy, mut data) = (copy.recv().unwrap(), [0u64]);
            // SAFETY: the data outlasts the call.
            copy.run(&Collective::Broadcast { data: unsafe { Buffer::over(&mut data) }, root: Root::Rank(Rank(0)) })?;
            Ok(copy)
        });
        assert_eq!(copy.collective_table(), if node_of(RANKS - 1) == RANKS - 1 { "flat" } else { "parent" });
        small("  the world less one rank", || {
            let rest = world.group().exclude([50_000])?;
            assert_eq!(rest.rank_of(world.group().peer(Rank(77_777))), Some(Rank(77_776)));
            Ok(rest)
        });
    }
}
