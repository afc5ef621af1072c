//! The ways between two ranks that the tests cover.

#[derive(Clone, Copy, Debug)]
pub struct Transport {
    pub name: &'static str,
    pub environment: &'static [(&'static str, &'static str)],
}

pub const SHM: Transport = Transport { name: "shm", environment: &[] };

const ALL: &[Transport] = &[SHM];

/// Every transport, or those that `E2E_TRANSPORTS` names, with commas between.
pub fn transports() -> Vec<Transport> {
    let Ok(names) = std::env::var("E2E_TRANSPORTS") else { return ALL.to_vec() };
    let find = |name| *ALL.iter().find(|transport| transport.name == name).expect("no such transport");
    names.split(',').map(find).collect()
}
