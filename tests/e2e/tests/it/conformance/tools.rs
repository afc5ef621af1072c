//! What a backend's author has besides the suite: the checking layer, and `weft bench`.

use weft_e2e::{Ending, Job, SHM, UCX, case, program};

use super::script;

/// Runs the solver under the checking layer, over the Unix example with one edit.
fn solve_with(edit: &str) -> Job {
    let steps = r#"sed "$EDIT" "$TREE/share/weft/examples/unix.c" > edited.c
        cmp -s edited.c "$TREE/share/weft/examples/unix.c" && exit 0
        cc -w -shared -fPIC -I "$TREE/include" -o edited.so edited.c
        WEFT_CHECK_BACKEND=on WEFT_SHM=off WEFT_NETMOD=./edited.so mpiexec -n 2 "$SOLVER" 30 200"#;
    script(steps).env("EDIT", edit).env("SOLVER", &program("examples/jacobi.c"))
}

#[test]
fn the_checking_layer_names_the_rule_that_a_backend_breaks_under_a_real_program() {
    const DELIVERY: &str =
        "s/if (!sink->message(context, link->peer, rank->arrived, length)) return;/static int n; n++;";
    let on_delivery = |code: &str| solve_with(&format!("{DELIVERY} {code} &/"));
    on_delivery("if (n == 50) rank->arrived[3]++;")
        .fails(&["unix broke the rule `whole`: `poll()` lent", "as message 49"]);
    on_delivery("if (n == 50) sink->message(context, link->peer, rank->arrived, length);").fails(&[
        "broke the rule `order`",
        "lent message 49 from rank",
        "where message 50 was due",
    ]);
    on_delivery("if (n == 50) link->peer += 2;").fails(&["broke the rule `peers`"]);
    on_delivery("if (n == 50) sink->completed(context, 7);").fails(&["broke the rule `tokens`", "0x7"]);
    on_delivery("if (n == 50) abort();").fails(&["signal 6 came in the backend's call `poll()`"]);
    solve_with("s/? WEFT_BUSY : WEFT_DONE/? WEFT_BUSY : WEFT_STARTED/")
        .fails(&["broke the rule `answers`: `reserve(peer: rank ", "answered STARTED"]);
    solve_with("s/= WEFT_FEATURE_DEATH_NOTICE/= WEFT_FEATURE_REMOTE_MEMORY/")
        .fails(&["broke the rule `claims`", "`register_memory` is null"]);
}

#[test]
fn the_checking_layer_turns_a_lost_wake_up_and_a_long_call_into_reports() {
    let deaf =
        solve_with(r"s/\*descriptor = .*/static int silent; *descriptor = silent = silent ?: epoll_create1(0);/");
    let deaf = deaf.env("WEFT_SPIN_MICROSECONDS", "0").env("WEFT_DEADLOCK", "off").start();
    let stuck = solve_with("s/^    (void)length;/    pause();/").start();
    deaf.await_output("the rule `wake-on-message`: `poll()` had work", 1);
    stuck.await_output("breaks the rule `no-blocking`: `reserve(peer: rank ", 1);
}

#[test]
fn correct_backends_pass_the_checking_layer_and_every_rank_must_have_it() {
    for transport in [SHM, UCX] {
        let (job, ranks) = case("network.c", "bursts");
        let ending = job.over(&transport).env("WEFT_CHECK_BACKEND", "on").run().finished(ranks);
        assert!(!ending.stderr.contains("the rule"), "{ending}");
    }
    let mixed = r#"mpiexec -n 1 env WEFT_CHECK_BACKEND=on "$SOLVER" 30 9 : -n 1 "$SOLVER" 30 9"#;
    script(mixed).env("SOLVER", &program("examples/jacobi.c")).fails(&["cannot reach rank"]);
}

/// Runs Python on the JSON that `weft bench` gives, as `r`.
fn bench(arguments: &str, python: &str) -> Ending {
    let steps = format!(
        r#"cc -shared -fPIC -O2 -I "$TREE/include" -o libweft_udp.so "$TREE/share/weft/examples/udp.c"
        weft bench {arguments} --time 1 --json > out.json
        python3 -c 'import json, os; r = json.load(open("out.json")); exec(os.environ["CODE"])'"#
    );
    script(&steps).env("CODE", python).succeeds()
}

#[test]
fn a_bench_gives_each_test_that_a_backend_has_at_both_layers_and_draws_them() {
    let python = r#"
import xml.etree.ElementTree as t
for b in r["backends"]:
    assert all(f["value"] > 0 for f in b["figures"])
    for layer in "bare", "mpi":
        print(b["name"], layer, *dict.fromkeys(f["test"] for f in b["figures"] if f["layer"] == layer), end=".\n")
print(r["ranks"], [f["bytes"] for f in b["figures"] if (f["test"], f["layer"]) == ("put", "bare")])
print(*(e.text.strip() for e in t.parse("out.svg").iter() if e.tag.endswith("text") and e.text), sep="|")"#;
    let tests = "latency,bandwidth,rate,put,get,Atomic,barrier,bcast,allreduce,alltoall";
    bench(&format!("shm ./libweft_udp.so -n 3 --max-size 300 --only {tests} --plot out.svg"), python)
        .prints("shm bare latency bandwidth rate put get barrier bcast allreduce alltoall.")
        .prints("udp bare latency bandwidth rate put get atomic.")
        .prints("udp mpi latency bandwidth rate put get atomic barrier bcast allreduce alltoall.")
        .prints("3 [8, 64, 256]")
        .prints("|shm bare|shm MPI|udp bare|udp MPI|");
}

#[test]
fn the_setting_that_a_tuning_prints_applies_its_sizes_to_that_backend_alone() {
    let python = r#"
import subprocess
def sizes(backend, **settings):
    text = subprocess.check_output(["weft", "info", backend, "--json"], env={**os.environ, **settings})
    return json.loads(text)["backends"][0]["capabilities"]
tuning = r["backends"][0]["tuning"]
for choice in tuning["choices"]:
    assert sizes("./libweft_udp.so")[choice["field"]] == choice["own"]
    assert sizes("./libweft_udp.so", WEFT_TUNING=tuning["setting"])[choice["field"]] == choice["best"]
    print(choice["field"], end=" ")
assert sizes("./libweft_udp.so", WEFT_TUNING="udp:piece=1000")["piece"] == 1000
assert sizes("shm", WEFT_TUNING="udp:piece=1000") == sizes("shm")"#;
    bench("./libweft_udp.so --only tuning", python).prints("eager_limit piece pack_limit remote_from");
}

#[test]
fn bad_arguments_to_a_bench_are_explained() {
    script("weft bench shm nonesuch").fails(&["cannot use nonesuch", "there is no backend named"]);
    script("weft bench shm --only latence").fails(&["no test named \"latence\"", "latency"]);
    script("weft bench shm --max-size big").fails(&["a size such as"]);
    script("weft bench shm --plot no/such.svg").fails(&["cannot write no/such.svg"]);
}
