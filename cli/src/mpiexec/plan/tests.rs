//! Placement on described machines. Each has 2 sockets of 2 NUMA nodes of 2 cores, and core N has the processors N and
//! N + 8; the host `small` has one socket.

use super::*;
use crate::mpiexec::command_line;

/// Each rank's host and cores, as in `a0,1 a2,3`; a rank that is not bound has none. A `'` marks a second thread alone.
fn placed(line: &str) -> String {
    let options = command_line::parse(line.split(' ').chain(["x"]).map(Into::into).collect()).unwrap();
    let plan = || {
        let mut request = Request::new(&options)?;
        request.programs.iter_mut().for_each(|program| program.environment.insert(0, ("OMP_NUM_THREADS".into(), None)));
        let (large, small, first) = (Topology::describe(2, 2, 2), Topology::describe(1, 2, 2), request.plan(&[])?);
        let machines =
            first.hosts.iter().map(|host| (host.name.as_str(), if host.name == "small" { &small } else { &large }));
        request.plan(&machines.collect::<Vec<_>>())
    };
    let show = |plan: &Plan, place: &Place| {
        let name = &plan.hosts[place.host as usize].name;
        let (set, cores) = (place.processors.clone().unwrap_or_default(), if name == "small" { 4 } else { 8 });
        let core = |&it: &usize| {
            if it < cores {
                Some(it.to_string())
            } else {
                (!set.contains(&(it - cores))).then(|| format!("{}'", it - cores))
            }
        };
        format!("{}{}", name.replace("localhost", ""), set.iter().filter_map(core).collect::<Vec<_>>().join(","))
    };
    plan().map_or_else(
        |error| format!("{error:#}"),
        |plan| plan.places.iter().map(|place| show(&plan, place)).collect::<Vec<_>>().join(" "),
    )
}

#[track_caller]
fn check(cases: &[(&str, &str)]) {
    for (line, expected) in cases {
        assert_eq!(placed(line), *expected, "{line}");
    }
}

#[test]
fn ranks_fill_the_slots_in_order_and_start_over() {
    check(&[
        ("--bind-to none --hosts a,b:2", "a b b"),
        ("--bind-to none --hosts a,b:2,A -n 6", "a b b a a b"),
        ("--bind-to none --hosts a,a,b:5 --ppn 2", "a a b b"),
        ("--bind-to none --hosts a:3,b:3 --pernode", "a b"),
        ("--bind-to none --hosts a:2,b -n 1 x : -n 2 y : -host c", "a a b c"),
        ("--bind-to none --hosts localhost,b --nolocal -n 2", "b b"),
        ("--hosts a:2 -n 3 --nooversubscribe", "3 ranks do not fit 2 slots, and may not share them"),
    ]);
}

#[test]
fn hosts_can_be_dealt_and_numbered_in_turn() {
    check(&[
        ("--bind-to none --hosts a,b:3 --map-by node -n 6", "a b b b a b"),
        ("--bind-to none --hosts a,a,b,b --bynode", "a b a b"),
        ("--bind-to none --hosts a:4,b:4 -n 4 --map-by node --rank-by slot", "a a b b"),
        ("--bind-to none --hosts a:3,b:3 -n 5 --rank-by node", "a b a b a"),
        ("--hosts a:8,b:8 -n 4 --map-by socket:span", "a0 a4 b0 b4"),
    ]);
}

#[test]
fn by_default_ranks_get_cores_if_they_fit() {
    check(&[
        ("-n 3", "0 1 2"),
        ("-n 1", ""),
        ("-n 2 -x OMP_NUM_THREADS=3", "0,1,2 3,4,5"),
        ("-n 2 --cpus-per-rank 5", " "),
        ("-n 2 --map-by core --rank-by slot", "0 1"),
        ("-n 3 --use-hwthread-cpus", "0 0' 1"),
        ("--hosts a,b --map-by ppr:2:node:PE=4,OVERSUBSCRIBE", "a0,1,2,3 a4,5,6,7 b0,1,2,3 b4,5,6,7"),
    ]);
}

#[test]
fn ranks_are_counted_by_the_part_on_each_host() {
    check(&[
        ("--map-by ppr:1:socket", "0,1,2,3 4,5,6,7"),
        ("--npersocket 2 --bind-to core", "0 1 4 5"),
        ("--map-by ppr:1:socket:pe=2", "0,1 4,5"),
        ("--map-by ppr:2:socket:pe=2 -n 3", "0,1 2,3 4,5"),
        ("--map-by ppr:2:socket:pe=1 --rank-by socket", "0 4 1 5"),
        ("--map-by ppr:1:numa:pe=2", "0,1 2,3 4,5 6,7"),
        ("--map-by ppr:1:l3cache:pe=1", "0 2 4 6"),
        ("--map-by ppr:1:numa --bind-to socket", "0,1,2,3 0,1,2,3 4,5,6,7 4,5,6,7"),
        ("--map-by ppr:1:core", "0 1 2 3 4 5 6 7"),
        ("--hosts small,a --map-by ppr:1:socket:pe=1", "small0 a0 a4"),
        ("--hosts a,b -n 2 --map-by ppr:1:socket:pe=1", "a0 a4"),
        (
            "--hosts a --map-by ppr:2:numa:pe=2",
            "cannot place ranks on a: 2 ranks of 2 cores each do not fit a numa of 2 cores; --oversubscribe lets them share",
        ),
    ]);
}

#[test]
fn ranks_spread_over_the_parts() {
    check(&[
        ("-n 4 --map-by socket", "0 2 4 6"),
        ("-n 3 --map-by socket --rank-by slot", "0 4 2"),
        ("-n 2 --map-by socket:pe=3", "0,1,2 4,5,6"),
        ("-n 2 --map-by numa --bind-to numa", "0,1 2,3"),
        ("-n 4 --map-by socket --cpu-list 3-6", "3 4 5 6"),
        ("-n 3 -map-by core:2 -bind-to core", "0 2 4"),
    ]);
}

#[test]
fn ranks_are_bound_as_told() {
    check(&[
        ("-n 2 --bind-to socket", "0,1,2,3 4,5,6,7"),
        ("-n 3 --bind-to PACKAGE", "0,1,2,3 0,1,2,3 4,5,6,7"),
        ("-n 2 -bind-to core:2", "0,1 2,3"),
        ("-n 2 -bind-to numa:2", "0,1,2,3 4,5,6,7"),
        ("-n 3 -bind-to rr", "0 1 2"),
        ("-n 3 -bind-to user:1+9+2,8", "1,2 0' 1,2"),
        ("-n 4 --cpu-list 0,1 --bind-to core:overload-allowed", "0 0 1 1"),
        ("-n 1 --cpu-set 5", "5"),
        ("-n 3 --cpu-set 5,6", "5,6 5,6 5,6"),
        ("-n 2 --map-by pe-list=6,1:ordered", "6 1"),
        ("--hosts a --cpu-set 8", "cannot place ranks on a: there is no core 8: the job may use 8 there"),
    ]);
}

#[test]
fn a_rank_file_gives_each_rank_its_host_and_cores() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let with = |text: &str, line: &str| {
        std::fs::write(&file, text).unwrap();
        placed(&line.replace("FILE", file.path().to_str().unwrap()))
    };
    let text = "# ranks\r\nrank 1 = b slot=1:0-1\r\nRank 0=a slot=7\nrank 2=+n1 slot=0:3,1:*\nrank 3=a\n";
    assert_eq!(with(text, "--hosts a,b --rankfile FILE"), "a7 b4,5 b3,4,5,6,7 a");
    assert_eq!(with(text, "--hosts a,b -n 2 --map-by rankfile:file=FILE"), "a7 b4,5");
    assert_eq!(with(text, "--hosts a,b -n 5 -rf FILE"), "the rank file has no line for rank 4");
    assert!(with("rank 1=a slot=0", "-rf FILE").ends_with("rank 0 has no line"));
    assert!(
        with("rank 0=a slot=2:0", "-rf FILE")
            .ends_with("rank 0 of the rank file: there is no socket 2: the job may use 2")
    );
}

#[test]
fn a_schedulers_cores_for_a_task_are_taken_as_far_as_they_fit() {
    let widths = |ranks, cpus_per_task| {
        let load = Load { ranks, threads: None, cpus_per_task: Some(cpus_per_task), granted: None };
        Placement::default().bind(&Topology::describe(2, 2, 2), &load).unwrap()[0].as_ref().map(|set| set.len() / 2)
    };
    assert_eq!([widths(2, 2), widths(2, 8), widths(8, 4)], [Some(2), Some(4), Some(1)]);
}
