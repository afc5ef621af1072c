//! The netmods on their real libraries, and the choice between them.

use weft_e2e::{Job, OFI, Transport, UCX, case, installed, mpiexec, program, source, transports};

fn network(name: &str) -> Job {
    case("network.c", name).0
}

/// Runs a job on every netmod at once, since most of their time is spent asleep.
fn finishes_on_every_netmod(ranks: u32, job: impl Fn() -> Job) {
    let netmods = transports().into_iter().filter(|transport| transport.name != "shm");
    let running: Vec<_> = netmods.map(|netmod| job().over(&netmod).start()).collect();
    assert!(!running.is_empty());
    running.into_iter().for_each(|running| drop(running.wait().finished(ranks)));
}

/// Two ranks, each with its own variables.
fn pair(first: &str, second: &str) -> Job {
    let program = program("network.c");
    let rank = |variables: &str| format!("env {variables} {program} signals_stay_the_programs");
    Job::script(&format!("mpiexec {} : {}", rank(first), rank(second))).env("WEFT_SHM", "off")
}

#[test]
fn bursts_of_every_size_arrive_in_order() {
    finishes_on_every_netmod(3, || network("bursts"));
}

#[test]
fn a_finished_send_needs_no_further_call_of_its_sender() {
    finishes_on_every_netmod(2, || network("sends_need_no_further_call"));
}

#[test]
fn a_peer_that_computes_is_not_lost() {
    finishes_on_every_netmod(2, || network("busy_peer").env("WEFT_NET_TIMEOUT", "1"));
}

#[test]
fn the_libraries_leave_signals_alone() {
    for netmod in [OFI, UCX] {
        network("signals_stay_the_programs").over(&netmod).run().finished(2);
    }
}

#[test]
fn a_dead_peer_is_reported_without_the_launchers_help() {
    // The shell outlives the rank, so that `mpiexec` sees no death.
    let rank = format!("{} dead_peer; [ $PMI_RANK = 0 ] && exit 3; exec sleep 50", program("network.c"));
    for netmod in [OFI, UCX] {
        mpiexec(["-n", "2", "sh", "-c", &rank]).over(&netmod).seconds(30).fails(&["lost rank 1: "]);
    }
}

/// Runs a script with `tests/e2e/fabric/strict.c` in the place of libfabric.
pub fn over_strict_provider(script: &str) -> Job {
    let (code, map) = (source("tests/e2e/fabric/strict.c"), source("tests/e2e/fabric/strict.map"));
    let script = format!(
        "set -e
        cc -std=gnu2x -Wall -Wextra -Werror -shared -fPIC -Wl,--version-script='{map}' -o libfabric.so.1 '{code}'
        export REAL_LIBFABRIC=$(pkg-config --variable=libdir libfabric)/libfabric.so.1
        export LD_LIBRARY_PATH=$PWD${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}
        {script}"
    );
    Job::script(&script).over(&OFI).env("FI_PROVIDER", "tcp,ofi_rxm")
}

#[test]
fn ofi_meets_every_demand_of_a_strict_provider() {
    let ending =
        over_strict_provider(&format!("WEFT_LOG=info mpiexec -n 3 {} bursts", program("network.c"))).succeeds();
    ending.says(&["rank 0: ofi (strict on card0", "rank 1: ofi (strict on card1", "strict: 0 regions left open"]);
}

#[test]
fn a_rank_raises_its_limit_of_descriptors_for_its_peers() {
    let launch = format!("mpiexec -n 14 bash -c 'ulimit -Sn 32; exec {} node'", program("rounding.c"));
    for netmod in [OFI, UCX] {
        Job::script(&launch).over(&netmod).run().finished(14);
    }
}

#[test]
fn a_job_on_one_machine_loads_neither_library() {
    network("no_network_library").run().finished(2);
}

#[test]
fn auto_takes_the_next_netmod_when_one_cannot_open() {
    let job = network("signals_stay_the_programs").env("WEFT_SHM", "off").env("WEFT_LOG", "info");
    job.env("FI_PROVIDER", "nonesuch").succeeds().says(&["passed over", "FI_PROVIDER=nonesuch", "rank 0: ucx (UCX"]);
}

#[test]
fn a_named_netmod_that_cannot_open_is_an_error() {
    let fails = |netmod: &Transport, variable, phrase| {
        network("busy_peer").over(netmod).env(variable, "nonesuch").fails(&[phrase]);
    };
    fails(&OFI, "FI_PROVIDER", "libfabric has no provider");
    fails(&UCX, "UCX_TLS", "UCX found no transport");
}

#[test]
fn a_misspelt_netmod_fails_with_the_list_of_real_ones() {
    network("busy_peer").env("WEFT_NETMOD", "ofj").fails(&["WEFT_NETMOD=ofj", "ofi, shm, ucx"]);
    network("busy_peer").env("WEFT_NETMOD", "ofi,ucy").fails(&["no backend named \"ucy\""]);
}

#[test]
fn the_interface_for_tcp_holds_for_every_provider_on_sockets() {
    // libfabric 1.17 takes `net` of the first two, and later ones have only `tcp`.
    for provider in ["net,tcp", "sockets", "udp"] {
        let info = "env -u FI_NET_IFACE -u FI_SOCKETS_IFACE -u FI_UDP_IFACE FI_TCP_IFACE=lo weft info";
        Job::script(info).env("FI_PROVIDER", provider).succeeds().prints("on lo, libfabric");
    }
}

#[test]
fn ranks_that_chose_differently_are_told_so() {
    pair("WEFT_NETMOD=ofi", "WEFT_NETMOD=ucx").fails(&["chose the netmod", "the same WEFT_NETMOD"]);
    pair("FI_PROVIDER=tcp", "FI_PROVIDER=udp").fails(&["chose the provider", "the same FI_PROVIDER"]);
    pair("UCX_TLS=tcp", "UCX_TLS=posix").env("WEFT_NETMOD", "ucx").fails(&["cannot reach rank", "UCX_TLS"]);
}

#[test]
fn weft_info_names_each_provider_or_why_there_is_none() {
    let info = || Job::new(&installed("bin/weft")).args(["info"]);
    info().succeeds().prints("on lo, libfabric").prints("tcp/lo").prints("libweft_ucx.so");
    info().env("FI_PROVIDER", "nonesuch").succeeds().prints("libfabric has no provider");
}

#[test]
fn the_default_provider_carries_bursts_and_lets_a_rank_sleep() {
    network("bursts").env("WEFT_SHM", "off").run().finished(3);
    Job::new(&installed("bin/weft")).args(["conform", "ofi", "idle-is-quiet"]).succeeds().prints("1 passed");
}

#[test]
fn a_named_card_is_used_or_said_to_be_missing() {
    for netmod in [OFI, UCX] {
        let on = |nic| network("signals_stay_the_programs").over(&netmod).env("WEFT_NIC", nic);
        on("lo").run().finished(2);
        on("nonesuch").fails(&["there is no card named \"nonesuch\""]);
    }
}
