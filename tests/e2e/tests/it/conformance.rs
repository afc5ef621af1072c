//! `weft conform` on every backend, and the path of a backend's author.

use weft_e2e::{Ending, Job, installed, source, transports};

/// Builds the C example from the installed tree.
const BUILD_UNIX: &str = r#"cc -shared -fPIC -O2 -Wall -Wextra -Werror -I "$TREE/include" -o libweft_unix.so"#;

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
        let ending = script("weft conform ${WEFT_NETMOD:-shm} --seed 1 --timeout 60").over(&transport).succeeds();
        assert!(matches!(totals(&ending)[..], [(25..), 0, _]), "{ending}");
        assert!(!ending.stdout.contains("refused") || ending.stdout.contains("cases on shm"), "{ending}");
    }
}

#[test]
fn shm_conforms_as_it_is_tuned_for_each_kind_of_core() {
    for cores in ["zen", "other"] {
        let ending = script("weft conform shm --seed 2 --timeout 60").env("WEFT_SHM_CORES", cores).succeeds();
        assert!(matches!(totals(&ending)[..], [(25..), 0, _]), "{ending}");
    }
}

#[test]
fn shm_without_one_copy_reads_reports_the_refusal_and_conforms() {
    let ending = script("WEFT_SHM_ONE_COPY=off weft conform shm contract/memory rendezvous --seed 1").succeeds();
    ending.prints("skipped: the backend refused a get").prints("2 passed, 0 failed, 5 skipped");
}

#[test]
fn the_c_example_conforms_and_skips_only_what_it_does_not_claim() {
    let run = "weft conform ./libweft_unix.so --seed 1 --timeout 60";
    let ending = script(&format!("{BUILD_UNIX} \"$TREE/share/weft/examples/unix.c\"\n{run}")).succeeds();
    assert!(matches!(totals(&ending)[..], [(25..), 0, (1..)]), "{ending}");
    for line in ending.stdout.lines().filter(|line| line.contains("skipped: ")) {
        assert!(["memory", "atomics", "collectives"].iter().any(|group| line.ends_with(group)), "{line}");
    }
}

#[test]
fn a_new_backend_builds_conforms_and_runs_the_solver() {
    let steps = r#"
        unset CARGO_TARGET_DIR
        weft new-backend mynet
        cd mynet
        cargo build --release
        weft conform target/release/libweft_mynet.so --timeout 60
        mpicc -o jacobi "$SOLVER" -lm
        WEFT_LOG=info WEFT_NETMOD=$PWD/target/release/libweft_mynet.so WEFT_SHM=off mpiexec -n 4 ./jacobi 30 60"#;
    let ending = script(steps).env("SOLVER", &source("examples/jacobi.c")).succeeds();
    assert!(!ending.stderr.contains("warning: unused") && !ending.stderr.contains("generated"), "{ending}");
    ending.prints(" 0 failed").prints("equals one rank's").says(&["mynet (127.0.0.1) serves 3 peers"]);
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
        {BUILD_UNIX} short.c
        mv libweft_unix.so 'a <short> & odd.so'
        weft conform './a <short> & odd.so' Every-Size limits-agree memory/gets --junit out.xml > first || echo "status $?"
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
    script("weft new-backend ../up").fails(&["cannot name a backend"]);
    script("weft new-backend Auto").fails(&["the name auto is taken"]);
    let ending = script("mkdir mine; echo kept > mine/file; weft new-backend mine || cat mine/file").succeeds();
    ending.prints("kept").says(&["cannot create the folder mine"]);
}
