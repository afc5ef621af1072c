//! The variables whose values only the ranks' own host can know.

use std::ffi::{CStr, OsString};
use std::net::{IpAddr, ToSocketAddrs};
use std::path::Path;

use anyhow::{Context, Result};
use weft_backend::settings::NIC;

use crate::mpiexec::protocol::Batch;

pub fn add_those_of_this_host(batch: &mut Batch) -> Result<()> {
    let card = batch.interface.as_deref().map(card).transpose()?;
    let prefix = batch.prefix.as_ref().filter(|prefix| prefix.join("bin/weft").exists());
    for program in &mut batch.programs {
        program.environment.extend(card.clone().map(|card| (NIC.name.into(), Some(card))));
        for (name, folder) in
            prefix.iter().flat_map(|prefix| [("PATH", prefix.join("bin")), ("LD_LIBRARY_PATH", prefix.join("lib"))])
        {
            let rest = program.variable(name, &batch.environment).filter(|rest| !rest.is_empty());
            let folders: Vec<OsString> = [folder.into()].into_iter().chain(rest).collect();
            program.environment.push((name.into(), Some(folders.join(":".as_ref()))));
        }
    }
    Ok(())
}

/// The card behind an interface, which is given by its own name, or by a name or an address that it has on the network.
fn card(interface: &str) -> Result<OsString> {
    let interfaces = interfaces();
    let by_address = || {
        let addresses: Vec<IpAddr> = (interface, 0).to_socket_addrs().ok()?.map(|address| address.ip()).collect();
        interfaces.iter().find(|(_, address)| address.is_some_and(|address| addresses.contains(&address)))
    };
    let found = interfaces.iter().find(|(name, _)| name == interface).or_else(by_address);
    let (name, _) =
        found.with_context(|| format!("this host has no network interface with the name or address `{interface}`"))?;
    // Over its interface for IP, an RDMA card would carry only TCP.
    let rdma = Path::new("/sys/class/net").join(name).join("device/infiniband").read_dir().ok();
    Ok(rdma.and_then(|mut cards| cards.next()?.ok()).map_or_else(|| name.into(), |card| card.file_name()))
}

/// Each interface, once for each of its addresses.
fn interfaces() -> Vec<(String, Option<IpAddr>)> {
    let (mut first, mut all) = (std::ptr::null_mut(), Vec::new());
    // SAFETY: the list is the C library's until it is freed below. An address has the type that its family says.
    unsafe {
        if libc::getifaddrs(&mut first) == 0 {
            for entry in std::iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref()) {
                let address = entry.ifa_addr.as_ref().and_then(|address| match i32::from(address.sa_family) {
                    libc::AF_INET => {
                        Some((*entry.ifa_addr.cast::<libc::sockaddr_in>()).sin_addr.s_addr.to_ne_bytes().into())
                    }
                    libc::AF_INET6 => Some((*entry.ifa_addr.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr.into()),
                    _ => None,
                });
                all.push((CStr::from_ptr(entry.ifa_name).to_string_lossy().into_owned(), address));
            }
            libc::freeifaddrs(first);
        }
    }
    all
}
