//! The options, variables and habits that job scripts bring from other launchers and from schedulers. The rules of
//! placement have unit tests of their own, on described machines.

use weft_e2e::{Job, installed, mpiexec, program, source};

/// Standard output, with its lines sorted and joined by `|`.
#[track_caller]
fn output(script: &str) -> String {
    Job::script(script).succeeds().sorted_lines().join("|")
}

#[test]
fn the_habits_of_other_launchers_users_work() {
    let ending = Job::new("bash").args([&*source("tests/e2e/programs/launcher.sh"), &installed("")]).succeeds();
    assert!(ending.stdout.matches("pass ").count() == 12 && !ending.stdout.contains("FAIL"), "{ending}");
}

#[test]
fn a_described_machine_is_mapped_and_the_real_one_is_bound() {
    let described = |options: &str| {
        let script = format!("mpiexec {options} --display-map true | grep -o 'processors.*' | cut -d' ' -f2");
        Job::script(&script).env("HWLOC_SYNTHETIC", "package:2 l3:2 core:2 pu:2").succeeds().stdout.replace('\n', " ")
    };
    assert_eq!(described("--map-by ppr:1:socket:pe=2"), "0,1,2,3 8,9,10,11 ");
    assert_eq!(described("--map-by ppr:1:l3cache --bind-to hwthread"), "0 4 8 12 ");
    assert_eq!(
        described("--npersocket 1 --launcher fork --hosts a,b -n 3"),
        "0,1,2,3,4,5,6,7 8,9,10,11,12,13,14,15 0,1,2,3,4,5,6,7 "
    );

    let cores = Job::script("weft topology core").succeeds().stdout;
    let (last, processor) = (cores.lines().count() - 1, cores.lines().last().unwrap().split(',').next().unwrap());
    let show = "python3 -c 'import os; print(*sorted(os.sched_getaffinity(0)), sep=\",\")'";
    for options in [format!("--cpu-set {last}"), "--rankfile ranks".into()] {
        let script = format!("echo 'rank 0=localhost slot={last}' >ranks; mpiexec {options} {show}");
        assert_eq!(output(&script), cores.lines().last().unwrap());
    }
    assert_eq!(output(&format!("mpiexec -bind-to user:{processor} {show}")), processor);
}

#[test]
fn the_map_can_be_shown_without_starting_anything() {
    let ending =
        mpiexec(["--do-not-launch", "--display-allocation", "--bind-to", "none", "-H", "localhost:2", "echo", "ran"])
            .succeeds();
    ending
        .prints("host localhost: 2 slots\n")
        .prints(": ranks 0-1\n  rank 0 runs echo and is not bound\n  rank 1 runs echo and is not bound\n");
    assert_eq!(output("mpiexec --do-not-launch touch ran >map; ls"), "map");
}

#[test]
fn a_file_of_programs_is_read_as_people_write_it() {
    let programs = "# two\r\n-genv A a\r\n-n 2 -env B 'b b' \\\r\n sh -c 'echo $PMI_RANK $A $B'\r\n\r\n: -np 1 echo last # note\r\n";
    for option in ["-configfile", "--app"] {
        let ending = mpiexec([option, "programs", "-l"]).file("programs", programs).succeeds();
        assert_eq!(ending.sorted_lines(), ["[0] 0 a b b", "[1] 1 a b b", "[2] last"]);
    }
    mpiexec(["--app", "programs"]).file("programs", "-n 2\n").fails(&["does not end in a program"]).exits(2);
}

#[test]
fn output_goes_to_files_and_lines_get_their_prefixes() {
    let run = |options: &str, then: &str| {
        output(&format!("mpiexec -n 2 {options} sh -c 'echo o$PMI_RANK; echo e$PMI_RANK >&2'; {then}"))
    };
    assert_eq!(run("-outfile-pattern o.%r -errfile-pattern e", "grep . o.* e"), "e:e0|e:e1|o.0:o0|o.1:o1");
    assert_eq!(run("--output-filename d", "grep -r 1 d"), "d/1/rank.1/stderr:e1|d/1/rank.1/stdout:o1|o0|o1");
    assert_eq!(run("--output file=f:nocopy,merge", "grep 0 f.*"), "f.0.out:e0|f.0.out:o0");
    assert_eq!(run("--merge-stderr-to-stdout --output tag", ""), "[0] e0|[0] o0|[1] e1|[1] o1");
    assert_eq!(run("-prepend-pattern %r%%@%h: --launcher fork -H a,b", ""), "0%@a:o0|1%@b:o1");
    assert_eq!(output("mpiexec --timestamp-output -l echo x | tr 0-9 9"), "[9999-99-99 99:99:99.999] [9] x");
    mpiexec(["-outfile-pattern", "/dev/full", "echo", "x"]).fails(&["cannot write to /dev/full: No space left"]);
    mpiexec(["-outfile-pattern", "/dev/null/%r", "echo", "x"]).fails(&["cannot create /dev/null/0"]);
}

#[test]
fn standard_input_goes_to_the_ranks_that_are_named() {
    let read = |options: &str| output(&format!("seq 100000 | mpiexec -l -n 3 {options} wc -l"));
    assert_eq!(read("--stdin none"), "[0] 0|[1] 0|[2] 0");
    assert_eq!(read("--stdin 2"), "[0] 0|[1] 0|[2] 100000");
    assert_eq!(read("-s all --launcher fork -H a,b"), "[0] 100000|[1] 100000|[2] 100000");
    // A rank that never reads holds up no other.
    assert_eq!(
        output(
            "seq 100000 | mpiexec -s all sh -c 'wc -l; touch done' : sh -c 'until test -e done; do sleep 0.05; done'"
        ),
        "100000"
    );
}

#[test]
fn a_progress_bar_of_any_rank_shows_while_it_is_drawn() {
    let bar = "until test -e seen; do printf '\\rworking'; sleep 0.02; done; echo";
    let running = mpiexec(["true", ":", "sh", "-c", bar]).start();
    running.await_output("working", 2);
    std::fs::write(running.folder().join("seen"), "").unwrap();
    running.wait().exits(0);
}

#[test]
fn a_line_that_a_full_buffer_has_cut_stays_whole() {
    let cut = "import os, time; os.write(1, b'x' * 4096); time.sleep(3); print('y')";
    let ending = mpiexec(["python3", "-c", cut, ":", "sh", "-c", "sleep 0.5; echo other"]).succeeds();
    assert_eq!(ending.sorted_lines(), ["other", &format!("{}y", "x".repeat(4096))]);
}

#[test]
fn ranks_get_the_variables_that_wrappers_read_and_no_more_than_asked() {
    let show =
        "echo $OMPI_COMM_WORLD_RANK/$OMPI_COMM_WORLD_SIZE $OMPI_COMM_WORLD_LOCAL_RANK/$OMPI_COMM_WORLD_LOCAL_SIZE";
    assert_eq!(output(&format!("mpiexec --launcher fork -H a,b:2 sh -c '{show}'")), "0/3 0/1|1/3 0/2|2/3 1/2");
    let passed = |options: &str| output(&format!("A=a B=b mpiexec {options} env | grep '^[ABC]='"));
    assert_eq!(passed("-genvnone -genv C c"), "C=c");
    assert_eq!(passed("-genvlist B,PATH --launcher fork"), "B=b");
    assert_eq!(passed("-genvexcl B"), "A=a");
    assert_eq!(passed("-genvnone -envlist A"), "A=a");
}

#[test]
fn programs_are_found_on_a_path_and_weft_under_a_prefix() {
    assert_eq!(
        output("mkdir d; ln -s $(command -v pwd printenv | tail -1) d/own; mpiexec -path x:d -gwdir /usr own PWD"),
        "/usr"
    );
    let stand_in = "mkdir -p p/bin; touch p/bin/weft; printf '#!/bin/sh\\nFROM=p exec %s \"$@\"\\n' $(command -v mpiexec) >p/bin/mpiexec; chmod +x p/bin/*";
    let show = "sh -c 'echo $FROM ${PATH%%:*}' | sed s,$PWD,,";
    assert_eq!(output(&format!("{stand_in}; mpiexec --prefix $PWD/p --launcher fork {show}")), "p /p/bin");
    assert_eq!(output("mpiexec --prefix /usr --launcher fork echo ran"), "ran");
}

#[test]
fn an_interface_is_named_outright_or_by_its_address() {
    assert_eq!(output("mpiexec -iface lo printenv WEFT_NIC"), "lo");
    assert_eq!(output("echo 'localhost:1 ifhn=127.0.0.1' >hosts; mpiexec -f hosts printenv WEFT_NIC"), "lo");
}

#[test]
fn the_universe_has_the_slots_or_the_cores() {
    let universe = |options: &[&str]| {
        mpiexec(options.iter().copied()).args(["-n", "1", &program("crashes.c"), "print_universe"]).succeeds()
    };
    let cores = Job::script("weft topology core").succeeds().stdout.lines().count();
    universe(&[]).prints(&format!("universe {cores},"));
    universe(&["-H", "localhost:5"]).prints("universe 5,");
    universe(&["-usize", "8", "-memory-alloc-kinds", "system"]).prints("universe 8, kinds system");
}

#[test]
fn the_other_ranks_may_outlive_one_and_all_endings_are_listed() {
    let ranks = "case $PMI_RANK in 0) exit 3;; 1) kill $$;; *) sleep 0.5; echo done;; esac";
    let job = mpiexec(["-disable-auto-cleanup", "-print-all-exitcodes", "-n", "4", "sh", "-c", ranks]);
    let ending = job.fails(&["rank 0: exit status 3", "rank 1: signal 15 (SIGTERM)", "ranks 2-3: exit status 0"]);
    assert_eq!(ending.stdout, "done\ndone\n");
}

/// Each rank's host under a scheduler's variables. Its command to reach a host is a stand-in, which stays on this machine.
fn hosts_under(scheduler: &str, command: &str, options: &str) -> String {
    let stand_in = "#!/bin/sh\nfor word; do host=$last last=$word; done\nHOST=$host exec sh\n";
    let script = format!("chmod +x {command}; PATH=$PWD:$PATH; {scheduler} mpiexec -l {options} printenv HOST");
    Job::script(&script).file(command, stand_in).succeeds().sorted_lines().join("").replace(' ', "")
}

#[test]
fn hosts_and_slots_come_from_each_scheduler() {
    let expected = "[0]a[1]a[2]b";
    assert_eq!(hosts_under(r"printf 'a\na\nb\n' >nodes; PBS_NODEFILE=nodes", "ssh", ""), expected);
    assert_eq!(hosts_under("LSB_MCPU_HOSTS='a 2 b 1 '", "blaunch", ""), expected);
    assert_eq!(hosts_under(r"printf 'a 2 q@a UNDEFINED\nb 1 q@b <NULL>\n' >pe; PE_HOSTFILE=pe", "qrsh", ""), expected);
}

/// Runs `mpiexec` in an allocation. The stand-in for `srun` runs its input on this machine once for each host, after
/// `before`, and notes that it was called.
fn in_slurm(allocation: &str, before: &str, options: &str) -> Job {
    let srun = format!(
        r#"#!/bin/sh
        for word; do hosts=$last last=$word; done
        echo "$hosts" >>steps; script=$(cat); export SLURM_LAUNCH_NODE_IPADDR=127.0.0.1 SLURMD_NODENAME
        for SLURMD_NODENAME in $(echo "$hosts" | tr , ' '); do ({before}; echo "$script" | sh) & done; wait"#
    );
    let job = format!("{allocation} mpiexec -l {options} printenv SLURMD_NODENAME");
    Job::script(&format!("chmod +x srun; PATH=$PWD:$PATH; {job} && sed 's/^/step /' steps")).file("srun", &srun)
}

#[test]
fn one_srun_starts_the_proxies_of_all_hosts() {
    let lines = |allocation, options| in_slurm(allocation, ":", options).succeeds().sorted_lines().join(" ");
    let two = "SLURM_JOB_NODELIST=a,b SLURM_TASKS_PER_NODE=2,1";
    assert_eq!(lines(two, ""), "[0] a [1] a [2] b step a,b");
    assert_eq!(lines(two, "--hosts b"), "[0] b step b");
    assert_eq!(lines("SLURM_JOB_NODELIST=b SLURM_TASKS_PER_NODE=2", ""), "[0] b [1] b step b");
}

#[test]
fn a_host_on_which_srun_starts_no_proxy_is_named() {
    let on_b = |fault: &str| in_slurm("SLURM_JOB_NODELIST=a,b", &format!("[ $SLURMD_NODENAME = a ] || {fault}"), "");
    on_b(r#"script=$(echo "$script" | sed 's,exec ,exec /absent,')"#)
        .fails(&["host b", "its proxy could not be started"]);
    in_slurm("SLURM_JOB_NODELIST=b", "echo no such node >&2; exit", "").fails(&["host b", "srun: no such node"]);
}

#[test]
fn a_proxy_of_a_step_turns_away_a_connection_without_its_secret() {
    let script = r#"
        SLURMD_NODENAME=a SLURM_LAUNCH_NODE_IPADDR=127.0.0.1 mpiexec --proxy-in-step 30 | {
            read mark host address secret
            for shown in $(printf %032d 0) $secret; do
                bash -c 'exec 3<>/dev/tcp/${0/:/\/}; printf $1 >&3; head -n 2 <&3 | wc -l' $address $shown
            done
        }"#;
    assert_eq!(Job::script(script).run().stdout, "0\n2\n");
}

#[test]
fn cores_come_from_each_scheduler() {
    let bound = |scheduler: &str| {
        let script = format!("{scheduler} mpiexec --do-not-launch true | grep -o 'processors.*' | cut -d' ' -f2");
        Job::script(&script).env("HWLOC_SYNTHETIC", "package:2 core:4 pu:1").succeeds().stdout.replace('\n', " ")
    };
    assert_eq!(bound("SLURM_JOB_NODELIST=localhost SLURM_TASKS_PER_NODE=2 SLURM_CPUS_PER_TASK=3"), "0,1,2 3,4,5 ");
    assert_eq!(bound("echo 'localhost 2 q 1,0:1,2' >pe; PE_HOSTFILE=pe"), "4 6 ");
    let tasks = r"printf 'localhost 2,3 0 1\nlocalhost 6,7 1 1\n' >tasks; LSB_AFFINITY_HOSTFILE=tasks";
    assert_eq!(bound(&format!("{tasks} LSB_MCPU_HOSTS='localhost 2'")), "2,3 6,7 ");
}
