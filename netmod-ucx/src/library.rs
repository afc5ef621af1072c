//! Loads UCX, once, and opens a context and a worker. The library is never unloaded.
//!
//! UCX's own variables, such as `UCX_TLS` and `UCX_NET_DEVICES`, keep their meaning; only some defaults differ.

use std::ffi::{CStr, CString};
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::RawFd;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use ucx_sys::*;
use weft_backend::Result;
use weft_backend::network::{has_cards, preset};

use crate::cards::Nearest;

const DEFAULTS: &[(&str, &str)] = &[
    // Signals belong to the program.
    ("UCX_HANDLE_ERRORS", "none"),
    ("UCX_ERROR_SIGNALS", ""),
    ("UCX_DEBUG_SIGNO", "0"),
    // A blocking `connect` to a host that does not answer would stop the rank for minutes.
    ("UCX_TCP_CONN_NB", "y"),
    // Some of these go unused, depending on the transports.
    ("UCX_WARN_UNUSED_ENV_VARS", "n"),
];
/// Room for the longest message in one system call. One depends on the other, so a user who sets either gets neither.
const SEGMENTS: &[(&str, &str)] = &[("UCX_TCP_TX_SEG_SIZE", "260K"), ("UCX_TCP_RX_SEG_SIZE", "260K")];

/// UCX chooses among a card's transports by this estimate, and two processes that choose differently cannot connect. So it
/// is the same in jobs of any size: the most for which `rc` is still used where there is no `dc`.
const ENDPOINTS_ON_CARDS: usize = 256;

static LIBRARY: OnceLock<std::result::Result<Ucp, String>> = OnceLock::new();

fn library() -> Result<&'static Ucp> {
    // SAFETY: the bindings are those of the library's headers.
    let load = || unsafe {
        preset(DEFAULTS);
        // Memory events patch `munmap`. Only a card's cache of registrations is worth that.
        if !has_cards() {
            preset(&[("UCX_MEM_EVENTS", "no")]);
        }
        if SEGMENTS.iter().all(|(name, _)| std::env::var_os(name).is_none()) {
            preset(SEGMENTS);
        }
        Ucp::new("libucp.so.0").map_err(|cause| format!("{cause}; install libucx0, or add it to LD_LIBRARY_PATH"))
    };
    Ok(LIBRARY.get_or_init(load).as_ref().map_err(String::as_str)?)
}

/// What `print` writes to a C stream. UCP tells some things only in its printed reports.
fn printed(print: impl FnOnce(*mut libc::FILE)) -> String {
    let (mut text, mut length) = (null_mut(), 0);
    // SAFETY: once the stream is closed, `text` is a C string from `malloc`.
    unsafe {
        let stream = libc::open_memstream(&mut text, &mut length);
        if stream.is_null() {
            return String::new();
        }
        print(stream);
        libc::fclose(stream);
        let report = CStr::from_ptr(text).to_string_lossy().into_owned();
        libc::free(text.cast());
        report
    }
}

pub struct Worker {
    pub ucp: &'static Ucp,
    pub context: ucp_context_h,
    pub handle: ucp_worker_h,
}

impl Worker {
    pub fn open(peers: usize, nic: Option<String>, rails: usize) -> Result<Self> {
        let ucp = library()?;
        let nearest = Nearest::find();
        let mut worker = Self { ucp, context: null_mut(), handle: null_mut() };
        let wishes = ucp_params_t {
            field_mask: (UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS).into(),
            features: (UCP_FEATURE_AM | UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 | UCP_FEATURE_WAKEUP)
                .into(),
            estimated_num_eps: if has_cards() { ENDPOINTS_ON_CARDS } else { peers },
            ..Default::default()
        };
        let threads = ucp_worker_params_t {
            field_mask: UCP_WORKER_PARAM_FIELD_THREAD_MODE.into(),
            thread_mode: UCS_THREAD_MODE_SERIALIZED,
            ..Default::default()
        };
        // SAFETY: each call gets what the one before has opened, and parameters that outlive it.
        unsafe {
            let mut config = null_mut();
            worker.check("a UCX_ variable is not valid", ucp.ucp_config_read(null(), null(), &mut config))?;
            // The user's choices may come from a `ucx.conf` as well as from the environment.
            let values =
                printed(|stream| ucp.ucp_config_print(config, stream.cast(), c"".as_ptr(), UCS_CONFIG_PRINT_CONFIG));
            let is_set_to = |setting: &str| values.lines().any(|line| line == setting);
            // Without cards, sending straight from a buffer takes no registration, so it pays early. But UCX 1.13 then
            // fails an assertion of its own if the peer ends in the middle of a message.
            if !has_cards() && is_set_to("UCX_ZCOPY_THRESH=auto") {
                let threshold = if worker.version().starts_with("1.13.") { c"inf" } else { c"2K" };
                ucp.ucp_config_modify(config, c"ZCOPY_THRESH".as_ptr(), threshold.as_ptr());
            }
            // Over TCP a "short" message takes a `sendmsg` of three parts, which is slower than a copy and a `send`.
            if !has_cards() && std::env::var_os("UCX_BCOPY_THRESH").is_none() {
                ucp.ucp_config_modify(config, c"BCOPY_THRESH".as_ptr(), c"1".as_ptr());
            }
            let is_free = is_set_to("UCX_NET_DEVICES=all") && is_set_to("UCX_TLS=all");
            let modify = |name: &CStr, value: String| {
                CString::new(value).map(|value| ucp.ucp_config_modify(config, name.as_ptr(), value.as_ptr())).ok()
            };
            nic.or(nearest.devices.filter(|_| is_free)).map(|devices| modify(c"NET_DEVICES", devices));
            if is_set_to("UCX_MAX_RMA_RAILS=1") && std::env::var_os("UCX_MAX_RMA_RAILS").is_none() {
                modify(c"MAX_RMA_RAILS", rails.min(nearest.count).max(1).to_string());
            }
            let status = ucp.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &wishes, config, &mut worker.context);
            ucp.ucp_config_release(config);
            worker.check("UCX found no transport (see UCX_TLS and UCX_NET_DEVICES)", status)?;
            let status = ucp.ucp_worker_create(worker.context, &threads, &mut worker.handle);
            worker.check("ucp_worker_create", status)?;
        }
        Ok(worker)
    }

    #[cold]
    pub fn describe(&self, status: ucs_status_t) -> String {
        // SAFETY: any status has a static text.
        unsafe { CStr::from_ptr(self.ucp.ucs_status_string(status)) }.to_string_lossy().into_owned()
    }

    #[inline]
    pub fn check(&self, what: &str, status: ucs_status_t) -> Result<()> {
        if status == UCS_OK { Ok(()) } else { Err(format!("{what}: {}", self.describe(status)).into()) }
    }

    pub fn address(&self) -> Result<Vec<u8>> {
        let (mut address, mut length) = (null_mut(), 0);
        // SAFETY: the worker is open, and the address has that length until it is released.
        unsafe {
            self.check(
                "ucp_worker_get_address",
                self.ucp.ucp_worker_get_address(self.handle, &mut address, &mut length),
            )?;
            let bytes = std::slice::from_raw_parts(address.cast::<u8>(), length).to_vec();
            self.ucp.ucp_worker_release_address(self.handle, address);
            Ok(bytes)
        }
    }

    /// Leaves the worker open when this is dropped. It makes no more progress, so its requests touch nothing.
    pub fn abandon(&mut self) {
        (self.handle, self.context) = (null_mut(), null_mut());
    }

    pub fn descriptor(&self) -> Option<RawFd> {
        let mut descriptor = -1;
        // SAFETY: the worker is open.
        (unsafe { self.ucp.ucp_worker_get_efd(self.handle, &mut descriptor) } == UCS_OK).then_some(descriptor)
    }

    pub fn version(&self) -> String {
        // SAFETY: the text is static.
        unsafe { CStr::from_ptr(self.ucp.ucp_get_version_string()) }.to_string_lossy().into_owned()
    }

    /// The transports with their devices, such as `tcp/eth0`.
    pub fn resources(&self) -> Vec<String> {
        // SAFETY: the context and the stream are open.
        let report = printed(|stream| unsafe { self.ucp.ucp_context_print_info(self.context, stream.cast()) });
        let lines = report.lines().filter(|line| line.split_whitespace().nth(1) == Some("resource"));
        lines.filter_map(|line| line.split_whitespace().last()).map(String::from).collect()
    }

    /// Whether the endpoint's active messages go over TCP. Their lane is printed as `lane[0]: 1:tcp/eth0.0 ... am ...`.
    ///
    /// # Safety
    /// The endpoint is open.
    pub unsafe fn is_on_tcp(&self, ep: ucp_ep_h) -> bool {
        // SAFETY: the caller's promise, and the stream is open.
        let report = printed(|stream| unsafe { self.ucp.ucp_ep_print_info(ep, stream.cast()) });
        report.lines().any(|line| line.contains(":tcp/") && line.split_whitespace().any(|word| word == "am"))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // SAFETY: each is open unless it is null. Destroying the worker ends its endpoints without waiting for peers.
        unsafe {
            if !self.handle.is_null() {
                self.ucp.ucp_worker_destroy(self.handle);
            }
            if !self.context.is_null() {
                self.ucp.ucp_cleanup(self.context);
            }
        }
    }
}

/// The IPv4 address of a network interface.
pub fn ip_of(interface: &str) -> Option<IpAddr> {
    let (mut list, mut found) = (null_mut(), None);
    // SAFETY: the list is valid until it is freed, and an address's family gives its type.
    unsafe {
        if libc::getifaddrs(&mut list) != 0 {
            return None;
        }
        for entry in std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref()) {
            let is_ipv4 = entry.ifa_addr.as_ref().is_some_and(|address| i32::from(address.sa_family) == libc::AF_INET);
            if is_ipv4 && CStr::from_ptr(entry.ifa_name).to_bytes() == interface.as_bytes() {
                let address = entry.ifa_addr.cast::<libc::sockaddr_in>().read_unaligned().sin_addr.s_addr;
                found = found.or(Some(Ipv4Addr::from(address.to_ne_bytes()).into()));
            }
        }
        libc::freeifaddrs(list);
    }
    found
}
