//! `weft conform` on every backend, and the path of a backend's author.

mod tools;

use weft_e2e::{Ending, Job, UCX, installed, source, transports};

/// Builds a plugin in C, given the folder of its header, the plugin and its source.
const BUILD: &str = "cc -shared -fPIC -O2 -Wall -Wextra -Werror";
/// Enough for a machine that is busy with other tests.
const CONFORM: &str = "weft conform --quick --seed 1 --timeout 60";
/// What depends most on the provider. Each of libfabric's processes takes long to start, so only one provider gets all.
const SAMPLE: &str = "open/limits every-size order-both busy-and others-go-on stops-calling idle-is message-wakes \
    room-wakes with-traffic keeps-what is-reported unaligned in-flight flush- atomics/each sizes-both puts-and-gets";

fn script(text: &str) -> Job {
    Job::script(&format!("set -e\n{text}")).env("TREE", &installed("")).seconds(600)
}

/// The numbers of the last line: passed, failed and skipped.
fn totals(ending: &Ending) -> Vec<usize> {
    let last = ending.stdout.lines().last().unwrap();
    let parts = last.split(", ").zip([" passed", " failed", " skipped"]);
    parts.map(|(part, word)| part.strip_suffix(word).expect(last).parse().unwrap()).collect()
}

#[test]
fn every_transport_conforms() {
    for transport in transports() {
        let (filters, least) =
            if ["ofi-sockets", "ofi-udp"].contains(&transport.name) { (SAMPLE, 20) } else { ("", 65) };
        let ending = script(&format!("{CONFORM} ${{WEFT_NETMOD:-shm}} {filters}")).over(&transport).succeeds();
        assert!(matches!(totals(&ending)[..], [passed, 0, _] if passed >= least), "{ending}");
        assert!(!ending.stdout.contains("refused") || ending.stdout.contains("cases on shm"), "{ending}");
    }
}

/// Over TCP it claims no remote memory, so without a card only UCX's shared memory reaches that code.
#[test]
fn the_remote_memory_of_ucx_conforms() {
    let job = script(&format!("UCX_TLS=sm,self {CONFORM} ucx contract/memory atomics/ transfers rendezvous"));
    let ending = job.over(&UCX).succeeds();
    assert!(matches!(totals(&ending)[..], [(15..), 0, _]) && !ending.stdout.contains("refused"), "{ending}");
}

#[test]
fn shm_conforms_as_it_is_tuned_for_each_kind_of_core() {
    for cores in ["zen", "zen5", "other"] {
        let ending =
            script(&format!("{CONFORM} shm messages/ memory/ teams/ mpi/")).env("WEFT_SHM_CORES", cores).succeeds();
        assert!(matches!(totals(&ending)[..], [(35..), 0, _]), "{ending}");
    }
}

#[test]
fn shm_without_one_copy_reads_reports_the_refusal_and_conforms() {
    let ending = script(&format!("WEFT_SHM_ONE_COPY=off {CONFORM} shm contract/memory rendezvous")).succeeds();
    ending.prints("skipped: the backend refused a get").prints("2 passed, 0 failed, 10 skipped");
}

/// Both C examples are built against the header of the first release, and not against today's.
#[test]
fn the_c_examples_conform_with_the_released_header_and_skip_only_what_they_do_not_claim() {
    let unix = &["in place", "memory", "atomics", "collectives"][..];
    let udp = &["in place", "mapped memory", "offloaded memory", "offloaded atomics", "deaths", "collectives"][..];
    for (example, unclaimed) in [("unix", unix), ("udp", udp)] {
        let steps =
            format!("{BUILD} -I \"$HEADER\" -o it.so \"$TREE/share/weft/examples/{example}.c\"\n{CONFORM} ./it.so");
        let ending = script(&steps).env("HEADER", &source("tests/conformance/released")).succeeds();
        assert!(matches!(totals(&ending)[..], [(65..), 0, (1..)]), "{ending}");
        for line in ending.stdout.lines().filter(|line| line.contains("skipped: ")) {
            assert!(unclaimed.iter().any(|group| line.ends_with(group)), "{line}");
        }
    }
}

/// The commands of the guide's sections with these headings, made quick, on a solver as `./program`.
fn follow_the_guide(headings: &[&str]) -> Ending {
    let guide = std::fs::read_to_string(installed("share/doc/weft/writing-a-netmod.md")).unwrap();
    let commands = |heading: &&str| {
        let section = guide.split_once(&format!("\n## {heading}\n")).expect(heading).1;
        section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0
    };
    let quick = r#"
        unset CARGO_TARGET_DIR
        weft() {
            case $1 in
                conform) command weft "$@" --quick --timeout 60 open/ messages/ mpi/ ;;
                bench) command weft "$@" --time 1 --max-size 4K ;;
                new-backend) command weft "$@" && mpicc -o "${@: -1}/program" "$SOLVER" -lm ;;
                *) command weft "$@" ;;
            esac
        }
        mpiexec() { WEFT_LOG=info command mpiexec "$@" 30 60; }
        "#;
    let steps: String = [quick].into_iter().chain(headings.iter().map(commands)).collect();
    script(&steps).env("SOLVER", &source("examples/jacobi.c")).succeeds()
}

#[test]
fn the_guide_leads_from_a_new_backend_to_its_measurement() {
    let ending = follow_the_guide(&["Start from one that works", "Check it under a real program", "Measure it"]);
    assert!(!ending.stderr.contains("warning: unused") && !ending.stderr.contains("generated"), "{ending}");
    let ending = ending.prints(" 0 failed").prints("equals one rank's").says(&["mynet (127.0.0.1) serves 3 peers"]);
    ending
        .prints("priority: 0")
        .prints("mynet bare")
        .prints("shm MPI")
        .prints("export 'WEFT_TUNING=mynet:eager_limit=");
}

#[test]
fn the_guide_starts_a_backend_in_c() {
    let ending = follow_the_guide(&["In C"]);
    assert!(!ending.stderr.contains("warning"), "{ending}");
    ending.prints("Its code is in cnet/cnet.c").prints(" 0 failed");
}

#[test]
fn under_a_launcher_the_suite_runs_across_its_hosts_and_reports_once() {
    let steps = format!(
        r#"printf 'shift; exec sh -c "$*"' > ssh
        across() {{ mpiexec --launcher 'sh ssh' --hosts a,b "$@"; }}
        export WEFT_X_TCP_NETWORK=127.0.0.1 WEFT_X_UDP_NETWORK=127.0.0.1
        across {CONFORM} "$TREE/lib/weft/examples/libweft_tcp.so" many-peers is-reported senders-sleep by-messages
        sed 's/put->local, put->length);/put->local, put->length + 1);/' "$TREE/share/weft/examples/udp.c" > long.c
        {BUILD} -I "$TREE/include" -o long.so long.c
        across {CONFORM} ./long.so exact-fit gets-unaligned || echo "status $?"
        across weft bench ./long.so --only latency,barrier --time 1 --max-size 8"#
    );
    let ending = script(&steps).succeeds().prints("across 2 machines").prints("4 passed, 0 failed").prints("status 1");
    assert_eq!(ending.stdout.matches("rank 0 was killed by SIGSEGV in `put(peer: rank 1, ").count(), 1, "{ending}");
    ending.prints("1 passed, 1 failed").prints("On 2 machines");
}

#[test]
fn a_soak_goes_on_with_new_seeds_and_a_terminal_shows_progress() {
    let ending = script(&format!("{CONFORM} shm limits-agree --soak 3")).succeeds().prints("with seed 2\n");
    assert!(totals(&ending)[0] >= 2 && ending.stderr.is_empty(), "{ending}");
    let on_terminal = r#"python3 -c 'import pty, sys; pty.spawn(sys.argv[1:])' weft conform shm --quick limits-agree"#;
    script(on_terminal).succeeds().prints("case 1 of 1, 0 failed: contract/open/limits-agree");
}

#[test]
fn a_suite_that_is_told_to_stop_leaves_nothing() {
    let steps = r#"mkdir scratch
        TMPDIR=$PWD/scratch weft conform shm not-of-a-slow-peer & runner=$!
        sleep 0.5; until [ -n "$(ls scratch)" ]; do sleep 0.05; done
        kill $runner; wait $runner || echo "status $?"
        rmdir scratch"#;
    script(steps).succeeds().prints("status 143");
}

#[test]
fn the_tcp_example_is_short_and_has_no_unsafe_code() {
    let code = std::fs::read_to_string(source("examples/netmod-tcp/src/lib.rs")).unwrap();
    assert!(code.lines().count() < 400 && !code.contains("unsafe"));
}

#[test]
fn a_failure_gives_its_rule_what_was_seen_a_command_that_repeats_it_and_valid_xml() {
    let steps = format!(
        r#"sed 's/rank->arrived, length)) return/rank->arrived, length - (length == 200))) return/' \
            "$TREE/share/weft/examples/unix.c" > short.c
        {BUILD} -I "$TREE/include" -o 'a <short> & odd.so' short.c
        weft conform './a <short> & odd.so' --quick Every-Size limits-agree memory/gets --junit out.xml > first || echo "status $?"
        python3 -c 'import xml.etree.ElementTree as t; r = t.parse("out.xml"); print(r.find("*").attrib, r.find(".//failure").get("type"))'
        cat first
        eval "$(sed -n 's/^ *repeat *//p' first)""#
    );
    let ending = script(&steps).run().exits(1).prints("status 1").prints("1 passed, 1 failed, 1 skipped");
    assert_eq!(totals(&ending), [0, 1, 0]);
    assert_eq!(ending.stdout.matches("message 199 from rank 0: there are 199 bytes, not 200").count(), 2, "{ending}");
    ending.prints("whole: A message of any length").prints("'failures': '1', 'errors': '0', 'skipped': '1'} whole");
}

#[test]
fn bad_arguments_are_explained() {
    script("weft conform nonesuch").fails(&["there is no backend named \"nonesuch\"", "shm"]);
    script("weft conform ./missing.so").fails(&["missing.so: no such file"]);
    script("weft conform shm nonesuch").fails(&["no case has \"nonesuch\" in its name"]);
    script("weft conform shm --junit no/such.xml").fails(&["cannot write no/such.xml"]);
    script("weft info ./missing.so").fails(&["missing.so: no such file"]);
    script("weft new-backend ../up").fails(&["cannot name a backend"]);
    script("weft new-backend Auto").fails(&["the name auto is taken"]);
    let ending = script("mkdir mine; echo kept > mine/file; weft new-backend mine || cat mine/file").succeeds();
    ending.prints("kept").says(&["cannot create the folder mine"]);
}
