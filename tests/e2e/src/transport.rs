//! The ways between two ranks that the tests cover.

#[derive(Clone, Copy, Debug)]
pub struct Transport {
    pub name: &'static str,
    /// `$PREFIX/` in a value is the installed tree.
    pub environment: &'static [(&'static str, &'static str)],
}

pub const SHM: Transport = Transport { name: "shm", environment: &[] };

/// Through a netmod alone, with the variables that choose its provider.
macro_rules! netmod {
    ($name:literal, $netmod:literal, $variable:literal = $value:literal) => {
        Transport { name: $name, environment: &[("WEFT_SHM", "off"), ("WEFT_NETMOD", $netmod), ($variable, $value)] }
    };
}

pub const OFI: Transport = netmod!("ofi-tcp", "ofi", "FI_PROVIDER" = "tcp");
pub const UCX: Transport = netmod!("ucx", "ucx", "UCX_TLS" = "tcp,self");
/// The example, which has only the required calls.
pub const TCP: Transport = netmod!("tcp", "tcp", "WEFT_BACKEND_PATH" = "$PREFIX/lib/weft/examples");

const ALL: &[Transport] = &[
    SHM,
    OFI,
    netmod!("ofi-sockets", "ofi", "FI_PROVIDER" = "sockets"),
    netmod!("ofi-udp", "ofi", "FI_PROVIDER" = "udp"),
    UCX,
    TCP,
];

/// Every transport, or those that `E2E_TRANSPORTS` names, with commas between.
pub fn transports() -> Vec<Transport> {
    let Ok(names) = std::env::var("E2E_TRANSPORTS") else { return ALL.to_vec() };
    let find = |name| *ALL.iter().find(|transport| transport.name == name).expect("no such transport");
    names.split(',').map(find).collect()
}
