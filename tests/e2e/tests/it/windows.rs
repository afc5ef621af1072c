//! One-sided communication, channels, and the kinds of memory.

use weft_e2e::{Job, OFI, SHM, UCX, case, mpiexec, pass_all_cases, pass_checks, program, transports};

#[test]
fn windows_notices_and_channels_work_from_c() {
    pass_all_cases("windows.c", &transports());
}

#[test]
fn the_hard_cases_pass_and_bad_puts_write_nothing() {
    for transport in transports() {
        let of_windows = ["accumulate_order", "accumulate_atomicity", "dynamic_window"];
        pass_checks("cases", if transport.name == SHM.name { &[] } else { &of_windows }, &transport);
        let faults = ["put_past_created", "put_past_allocated", "put_without_epoch", "many_regions"];
        pass_checks("faults", &faults, &transport);
    }
}

#[test]
fn a_programs_own_memory_is_reached_where_one_copy_transfers_are_denied() {
    let (job, ranks) = case("tests/checks/cases.c", "dynamic_window");
    job.env("WEFT_SHM_ONE_COPY", "off").run().finished(ranks);
}

#[test]
fn the_stencil_gives_the_same_answer_on_channels_as_with_sendrecv() {
    for (transport, ranks) in transports().iter().zip(["6", "2", "4"].into_iter().cycle()).chain([(&SHM, "1")]) {
        let stencil = mpiexec(["-n", ranks, &program("examples/stencil4d.c"), "5", "10"]);
        stencil.over(transport).succeeds().prints("both give the same answer");
    }
}

#[test]
fn the_benchmark_checks_what_it_moves() {
    let rows = ["put_flush_send_8B", "notified_8B", "persistent_4K", "channel_4K"];
    let ending = mpiexec(["-n", "2", &program("bench/notified.c")]).args(rows).succeeds();
    assert_eq!(ending.stdout.lines().count(), rows.len());
}

#[test]
fn a_channel_uses_the_card_that_it_names_or_says_why_not() {
    let on = |card: &str| mpiexec(["-n", "2", &program("windows.c"), "nic", card]);
    on("any").run().finished(2);
    for (transport, has_remote_memory) in [(OFI, true), (UCX, false)] {
        let ending = on("lo").over(&transport).run().finished(2);
        assert_eq!(ending.stderr.contains("`nic` \"lo\" has no effect"), !has_remote_memory, "{ending}");
        on("absent0").over(&transport).fails(&["MPIX_Channel_create", "cannot use its `nic`", "absent0"]);
    }
}

/// A machine of two packages, each with ordinary memory and a faster node. All processors that exist are in the second.
fn with_topology(kind: &str, subtype: &str, fast_bytes: u64) -> Job {
    let all = ["0xffffffff"; 32].join(",");
    let (far, whole) = (format!("0x1{},0x0", ",".repeat(31)), format!("0x1,{all}"));
    let sets = |cpus: &str, nodes: u32| {
        format!(r#"cpuset="{cpus}" complete_cpuset="{cpus}" nodeset="{nodes:#x}" complete_nodeset="{nodes:#x}""#)
    };
    let package = |index: u32, cpus: &str, processors: std::ops::Range<u32>| {
        let node = |number: u32, rest: String| {
            format!(r#"<object type="NUMANode" os_index="{number}" {} {rest}/>"#, sets(cpus, 1 << number))
        };
        let processor = |number: u32| {
            let own = format!("{:#x}{}", 1u32 << (number % 32), ",0x0".repeat(number as usize / 32));
            format!(r#"<object type="PU" os_index="{number}" {}/>"#, sets(&own, 5 << index))
        };
        format!(
            r#"<object type="Package" os_index="{index}" {}>{}{}{}</object>"#,
            sets(cpus, 5 << index),
            node(index, r#"local_memory="1073741824""#.into()),
            node(index + 2, format!(r#"local_memory="{fast_bytes}" subtype="{subtype}""#)),
            processors.map(processor).collect::<String>()
        )
    };
    let xml = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n<topology version=\"2.0\">\n\
         <object type=\"Machine\" os_index=\"0\" {} allowed_cpuset=\"{whole}\" allowed_nodeset=\"0xf\">{}{}</object>\n</topology>\n",
        sets(&whole, 15),
        package(1, &all, 0..1024),
        package(0, &far, 1024..1025)
    );
    let job = mpiexec(["-n", "1", &program("windows.c"), "kind", kind]);
    job.file("machine.xml", &xml).env("HWLOC_XMLFILE", "machine.xml").env("WEFT_LOG", "info")
}

#[test]
fn a_memory_kind_is_the_nearest_node_of_that_kind_and_hbm_never_falls_back() {
    with_topology("hbm", "HBM", 1 << 30).succeeds().says(&["bound to NUMA node 3"]);
    with_topology("ddr", "MCDRAM", 1 << 30).succeeds().says(&["bound to NUMA node 1"]);
    with_topology("hbm", "NVM", 1 << 30).fails(&["MPI_Alloc_mem", "hwloc finds no high-bandwidth memory"]);
    with_topology("hbm", "HBM", 1 << 20).fails(&["NUMA node 3, has only 1048576 bytes"]);
}

#[test]
fn the_kernel_binds_ordinary_memory() {
    mpiexec(["-n", "1", &program("windows.c"), "kind", "ddr"]).succeeds().prints("policy bind:");
}
