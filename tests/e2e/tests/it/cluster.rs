//! Two hosts in network namespaces, under a real ssh, Slurm, Hydra and prterun. Run by `make test-cluster`.

use weft_e2e::{Ending, Job, OFI, Transport, UCX, program, source, transports};

/// Runs `script` after `tests/e2e/cluster/hosts.sh`, with the solver as `$JACOBI`.
fn on_cluster(script: &str) -> Job {
    let job = Job::script(&format!(". '{}'\n{script}", source("tests/e2e/cluster/hosts.sh")));
    job.env("JACOBI", &program("examples/jacobi.c")).env("FAULTS", &program("tests/checks/faults.c")).seconds(120)
}

/// Runs the solver as 2 hosts × 2 ranks on each netmod, with shared memory between neighbours.
fn solves_on_each_netmod(preparation: &str, launcher: &str) {
    let netmods: Vec<_> = transports()
        .into_iter()
        .filter(|transport| transport.name.starts_with("ofi") || transport.name == "ucx")
        .collect();
    assert!(!netmods.is_empty());
    let runs = netmods.iter().map(|netmod| {
        let variables: String = netmod.environment.iter().map(|(name, value)| format!("{name}='{value}' ")).collect();
        let variables = variables.replace("$PREFIX/", &weft_e2e::installed(""));
        format!("{variables} WEFT_SHM=on WEFT_LOG=info ./on one {launcher} $JACOBI 64 50\n")
    });
    let ending = on_cluster(&format!("{preparation}\n{}", runs.collect::<String>())).succeeds();
    assert_eq!(ending.stdout.matches("on 4 ranks").count(), netmods.len(), "{ending}");
    assert_eq!(ending.stdout.matches("equals one rank's").count(), netmods.len(), "{ending}");
    for route in ["serves 1 peers on this machine", "serves 2 peers by network"] {
        assert_eq!(ending.stderr.matches(route).count(), 4 * netmods.len(), "{ending}");
    }
}

#[test]
#[ignore = "needs root"]
fn the_solver_runs_under_mpiexec_over_ssh() {
    solves_on_each_netmod("start_sshd", "mpiexec --hosts one,two --ppn 2");
}

#[test]
#[ignore = "needs root"]
fn the_solver_runs_under_slurm_with_pmi2() {
    solves_on_each_netmod("start_slurm", "srun --mpi=pmi2 -N 2 -n 4");
}

#[test]
#[ignore = "needs root"]
fn the_solver_runs_under_slurm_with_pmix() {
    solves_on_each_netmod("start_slurm", "srun --mpi=pmix -N 2 -n 4");
}

#[test]
#[ignore = "needs root"]
fn the_solver_runs_under_mpiexec_in_a_slurm_allocation() {
    solves_on_each_netmod("start_slurm", "salloc -N 2 -n 4 mpiexec");
}

#[test]
#[ignore = "needs root"]
fn all_ranks_of_mpiexec_are_in_one_slurm_step() {
    let ending = on_cluster("start_slurm; ./on one salloc -N2 -n4 mpiexec printenv SLURM_STEP_ID").succeeds();
    assert_eq!(ending.stdout, "0\n".repeat(4), "{ending}");
}

/// Each job prints its ranks' hosts and processors. The test's two nodes have two cores each.
#[test]
#[ignore = "needs root"]
fn mpiexec_keeps_to_a_slurm_allocation_and_gives_each_rank_its_cores() {
    let whole = "one:0 one:1 two:0 two:1";
    let jobs = [
        ("salloc -N2 --ntasks-per-node=2 --hint=nomultithread mpiexec", whole),
        ("SLURM_CPU_BIND=cores salloc -N2 -n4 mpiexec", whole),
        ("SRUN_CPUS_PER_TASK=1 SLURM_LABELIO=1 SLURM_EXPORT_ENV=NONE salloc -N2 -n4 mpiexec", whole),
        ("salloc -N2 -n2 -c2 mpiexec", "one:0-1 two:0-1"),
        ("salloc -N1 -n2 -w two mpiexec", "two:0 two:1"),
        ("salloc -N2 -n4 mpiexec --hosts two:2", "two:0 two:1"),
        ("batch '-N1 -n2 -w two'", "two:0 two:1"),
        ("batch '-N2 -n4 --threads-per-core=1'", whole),
    ];
    let files = r#"
        printf '#!/bin/sh\necho $(hostname):$(grep Cpus_allowed_list /proc/self/status | cut -f2)\n' >where
        printf '#!/bin/sh\nsbatch --quiet --wait -o out $1 --wrap "mpiexec $2" && cat out\n' >batch
        chmod +x where batch; PATH=$here:$PATH"#;
    let runs: String = jobs.iter().map(|(job, _)| format!("./on one env {job} ./where | sort | xargs\n")).collect();
    let ending = on_cluster(&format!("start_slurm; {files}\n{runs}")).succeeds();
    assert_eq!(ending.stdout.lines().collect::<Vec<_>>(), jobs.map(|(_, expected)| expected), "{ending}");
}

#[test]
#[ignore = "needs root"]
fn every_map_of_ranks_that_hydra_writes_is_understood() {
    let layouts =
        ["-n 1", "-hosts one,two -n 4", "-hosts one,two -n 5", "-hosts one:1,two:2 -n 3", "-hosts one,two -ppn 2 -n 8"];
    let hydra = "$E2E_TOOLS/hydra/bin/mpiexec.hydra -launcher rsh -launcher-exec $here/rsh";
    let ending =
        on_cluster(&layouts.map(|layout| format!("./on one {hydra} {layout} $JACOBI 32 5\n")).concat()).succeeds();
    assert_eq!(ending.stdout.matches("equals one rank's").count(), layouts.len(), "{ending}");
}

#[test]
#[ignore = "needs root"]
fn a_disconnected_child_outlives_its_parent_under_srun_and_a_crash_is_placed() {
    let script = "start_slurm
        ./on one srun --mpi=pmix -N 1 -n 2 $DYNAMIC leave_a_child
        ./on one srun --mpi=pmi2 -N 2 -n 4 --kill-on-bad-exit $CRASHES rank_2_crashes";
    let job = on_cluster(script).env("DYNAMIC", &program("dynamic.c")).env("CRASHES", &program("crashes.c"));
    job.fails(&["weft: rank 2 (two, pid", "store at ", "crashes.c:"]).prints("check: outlived");
}

#[test]
#[ignore = "needs root"]
fn the_solver_runs_under_hydra() {
    let hydra = "$E2E_TOOLS/hydra/bin/mpiexec.hydra -launcher rsh -launcher-exec $here/rsh";
    solves_on_each_netmod("", &format!("{hydra} -hosts one,two -ppn 2 -n 4"));
}

#[test]
#[ignore = "needs root"]
fn the_solver_runs_under_prterun() {
    let prterun = "$E2E_TOOLS/prrte/bin/prterun --allow-run-as-root --prtemca plm_ssh_agent $here/rsh --bind-to none";
    // On the other host prterun adds its own folder of libraries, which holds another libfabric.
    let options = "-x 'WEFT_*' -x 'FI_*' -x 'UCX_*' --host one:2,two:2 -n 4 env -u LD_LIBRARY_PATH";
    solves_on_each_netmod("", &format!("{prterun} {options}"));
}

#[test]
#[ignore = "needs root"]
fn a_plain_srun_is_told_which_flag_to_add() {
    let ending = on_cluster("start_slurm; ./on one srun -N 2 -n 2 $JACOBI").fails(&["--mpi=pmi2 or --mpi=pmix"]);
    assert_eq!(ending.stdout, "");
}

#[test]
#[ignore = "needs root"]
fn an_abort_ends_the_job_under_every_launcher() {
    let script = "start_slurm
        for launcher in 'srun --mpi=pmi2 --overcommit -N 1' 'srun --mpi=pmix --overcommit -N 1' \
            $E2E_TOOLS/hydra/bin/mpiexec.hydra \"$E2E_TOOLS/prrte/bin/prterun --allow-run-as-root --map-by :oversubscribe\"
        do ./on one $launcher -n 3 $FAULTS rank_aborts >&2 || echo failed; done";
    let ending = on_cluster(script).succeeds();
    assert_eq!(ending.stdout, "failed\n".repeat(4));
    assert_eq!(ending.stderr.matches("rank 2: MPI_Abort").count(), 4, "{ending}");
}

#[test]
#[ignore = "needs root"]
fn a_tiny_dev_shm_is_no_obstacle() {
    let script =
        r#"unshare --mount sh -ec 'mount -t tmpfs -o size=4k tiny /dev/shm; mpiexec -n 3 "$0" plain' "$PRESSURE""#;
    Job::script(script).env("PRESSURE", &program("pressure.c")).run().finished(3);
}

#[test]
#[ignore = "needs root"]
fn a_host_without_sshd_is_named() {
    on_cluster("./on one mpiexec --hosts one,two $JACOBI")
        .fails(&["Connection refused", "cannot reach host two (rank 1)"]);
}

/// Rank 0 sends 16 MiB to rank 1, which answers.
fn long_message_after(preparation: &str) -> Job {
    let script = format!("{preparation}\n./on one mpiexec --launcher $here/on --hosts one,two $DEADLOCKS long_message");
    on_cluster(&script).env("DEADLOCKS", &program("deadlocks.c"))
}

#[test]
#[ignore = "needs root"]
fn a_slow_link_raises_no_alarm() {
    for netmod in [OFI, UCX] {
        let throttle = "./on one tc qdisc add dev eth0 root tbf rate 40mbit burst 64k latency 1s";
        long_message_after(throttle).over(&netmod).run().finished(2);
    }
}

/// Does `fault` to a job that is under way on both hosts, and waits until its ranks are gone.
fn after_a_fault(fault: &str) -> Ending {
    let script = format!(
        "start_sshd
        ./on one mpiexec --host-timeout 2 --hosts one,two sh -c 'echo $$ >pid-$PMI_RANK; exec sleep 600' & job=$!
        await test -s pid-0 -a -s pid-1
        {fault}
        wait $job || echo status $?
        await sh -c '! grep -qs sleep /proc/$(cat pid-0)/cmdline /proc/$(cat pid-1)/cmdline'"
    );
    on_cluster(&script).succeeds()
}

#[test]
#[ignore = "needs root"]
fn a_cut_cable_ends_the_ranks_on_both_sides() {
    after_a_fault("ip -n $net-two link set eth0 down").prints("status 1").says(&["lost host two (rank 1): no word"]);
}

#[test]
#[ignore = "needs root"]
fn a_killed_mpiexec_ends_the_ranks_on_every_host() {
    after_a_fault("kill -9 $job").prints("status 137");
}

/// `mpiexec` reaches both hosts without the cable, so only the netmod can notice what happens to it.
fn with_a_cut_cable(netmod: &Transport, script: &str) -> Job {
    let job = "./on one mpiexec --launcher $here/rsh --hosts one,two $NETWORK endless";
    let job = on_cluster(&format!("job() {{ {job}; }}\n{script}")).env("NETWORK", &program("network.c"));
    job.over(netmod).env("WEFT_NET_TIMEOUT", "2").seconds(40)
}

#[test]
#[ignore = "needs root"]
fn each_netmod_reports_a_cable_that_is_cut_during_the_job() {
    let script = "job >log & running=$!; await grep running log; ip -n $net-two address flush dev eth0; wait $running";
    for netmod in [OFI, UCX] {
        with_a_cut_cable(&netmod, script).fails(&["lost rank ", "has not answered for 2 s (WEFT_NET_TIMEOUT)"]);
    }
}

#[test]
#[ignore = "needs root"]
fn each_netmod_reports_ranks_that_never_reach_each_other() {
    let script = "ip -n $net-one neighbour add 10.77.0.2 lladdr 02:00:00:00:00:02 dev eth0; job";
    for netmod in [OFI, UCX] {
        with_a_cut_cable(&netmod, script).fails(&["lost rank ", "cannot reach it: its host at 10.77.0."]);
    }
}

/// MPICH's Hydra ends the job when a signal kills its child, so there a shell stands between.
#[test]
#[ignore = "needs root"]
fn the_solver_survives_a_death_under_slurm_and_hydra() {
    let script = r#"start_slurm
        ./on one srun --mpi=pmi2 --kill-on-bad-exit=0 -N 2 -n 4 $SURVIVOR 64 200 || true
        ./on one $E2E_TOOLS/hydra/bin/mpiexec.hydra -launcher rsh -launcher-exec $here/rsh -disable-auto-cleanup \
            -hosts one,two -ppn 2 -n 4 sh -c 'trap : USR1; $SURVIVOR 64 200; exit $?' || true"#;
    let job = on_cluster(script).env("SURVIVOR", &program("examples/jacobi_survivor.c")).env("WEFT_FT", "on");
    let ending = job.over(&UCX).succeeds();
    assert_eq!(ending.stdout.matches("3 of 4 ranks are left\nThe answer equals").count(), 2, "{ending}");
}

#[test]
#[ignore = "needs root"]
fn only_one_side_of_a_cut_cable_survives() {
    let script = "ip -n $net-one neighbour add 10.77.0.2 lladdr 02:00:00:00:00:02 dev eth0
        ./on one mpiexec --with-ft ulfm --launcher $here/rsh --hosts one:2,two:2 $SURVIVOR 64 200 -1";
    for netmod in [OFI, UCX] {
        let job = with_a_cut_cable(&netmod, script).env("SURVIVOR", &program("examples/jacobi_survivor.c"));
        let ending = job.succeeds().says(&["mpiexec: killing rank ", "cannot reach"]);
        assert_eq!(ending.stdout.matches("The answer equals").count(), 1, "{ending}");
    }
}

/// After a change here, or in PMIx's headers, run this test with `UPDATE_BINDINGS=1`.
#[test]
#[ignore = "needs libpmix-dev"]
fn the_bindings_to_pmix_are_what_bindgen_makes() {
    let flags = Job::script("pkg-config --cflags pmix").succeeds().stdout;
    let bindings = bindgen::builder()
        // bindgen does not evaluate a macro that uses `UINT32_MAX`.
        .header_contents(
            "weft.h",
            "#include <pmix.h>\nstatic const pmix_rank_t WEFT_PMIX_RANK_WILDCARD = PMIX_RANK_WILDCARD;",
        )
        .clang_args(flags.split_whitespace())
        .allowlist_function("PMIx_(Init|Finalize|Abort|Put|Commit|Fence|Get|Error_string)")
        .allowlist_var(
            "WEFT_.*|PMIX_(BOOL|STRING|UINT32|BYTE_OBJECT|GLOBAL|COLLECT_DATA|JOB_SIZE|UNIV_SIZE|APPNUM|HOSTNAME)",
        )
        .dynamic_library_name("Pmix")
        .dynamic_link_require_all(true)
        .generate_cstr(true)
        .derive_default(true)
        .derive_debug(false)
        .layout_tests(false)
        .generate_comments(false)
        .generate()
        .unwrap()
        .to_string();
    let path = source("core/src/launch/pmix/bindings.rs");
    if std::env::var_os("UPDATE_BINDINGS").is_some() {
        std::fs::write(&path, &bindings).unwrap();
    }
    assert!(std::fs::read_to_string(&path).unwrap() == bindings, "{path} is stale");
}
