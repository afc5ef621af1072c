//! `WEFT_PROFILE` and `WEFT_TRACE`, on `programs/recorded.c`.

use std::collections::BTreeMap;

use rustix::process::Signal;
use serde_json::Value;
use weft_e2e::{Ending, Job, case, mpiexec, program, source, transports};

/// The numbers in the profile's row of this name.
#[track_caller]
fn row(ending: &Ending, name: &str) -> Vec<f64> {
    let line = ending.stderr.lines().find_map(|line| line.strip_prefix(&format!("{name}  ")));
    line.unwrap_or_else(|| panic!("no row {name}: {ending}"))
        .split_whitespace()
        .map(|cell| cell.parse().unwrap())
        .collect()
}

#[test]
fn the_profile_of_a_known_program_is_exact_on_every_transport() {
    const LARGE: u64 = 3 << 22;
    for transport in transports() {
        let ending = case("recorded.c", "known").0.over(&transport).env("WEFT_PROFILE", "1").run().finished(3);
        assert_eq!(ending.stderr.matches("Weft profile: 3 ranks").count(), 1, "{ending}");
        for (name, expected) in [
            ("MPI_Send", [9, 0, 8, LARGE + 208, 0, LARGE + 200]),
            ("MPI_Recv", [5, 0, 5, 200, 0, 200]),
            ("MPI_Irecv", [4, 0, 3, LARGE + 8, 0, LARGE]),
            ("MPI_Allreduce", [120, 40, 40, 960, 320, 320]),
            ("MPI_Iprobe", [3000, 1000, 1000, 0, 0, 0]),
            ("MPI_File_write_at_all", [3, 1, 1, 300, 100, 100]),
            ("MPI_Put", [3, 1, 1, 36, 12, 12]),
            ("MPI_Win_fence", [6, 2, 2, 0, 0, 0]),
            ("MPI_File_open", [3, 1, 1, 0, 0, 0]),
            ("sent eagerly", [6, 0, 5, 208, 0, 200]),
            ("sent by rendezvous", [3, 0, 3, LARGE, 0, LARGE]),
            ("unexpected", [5, 0, 5, 200, 0, 200]),
            ("migrated", [0; 6]),
        ] {
            assert_eq!(row(&ending, name)[..6], expected.map(|number| number as f64), "{name}: {ending}");
        }
        let [seconds, rank] = row(&ending, "MPI_Waitall")[9..] else { panic!("{ending}") };
        assert!(seconds > 0.0 && rank == 1.0, "{ending}");
        assert!(row(&ending, &transport.name[..3])[3] > LARGE as f64, "{ending}");
    }
}

#[test]
fn the_profile_counts_single_copies_only_where_they_happen() {
    for (allowed, expected) in [("on", 3.0), ("off", 0.0)] {
        let job = case("recorded.c", "known").0.env("WEFT_PROFILE", "on").env("WEFT_SHM_ONE_COPY", allowed);
        assert_eq!(row(&job.env("WEFT_SHM_CORES", "other").succeeds(), "copied once")[0], expected);
    }
}

#[test]
fn the_profile_counts_a_message_that_came_before_its_communicator() {
    let ending = case("recorded.c", "early").0.env("WEFT_PROFILE", "on").succeeds();
    assert_eq!(row(&ending, "migrated")[..4], [1.0, 0.0, 1.0, 4.0], "{ending}");
}

#[test]
fn rank_0_decides_whether_the_job_is_recorded() {
    let (program, set) = (program("recorded.c"), ["-env", "WEFT_PROFILE", "on"]);
    mpiexec(set).args([&program, "early", ":", &program, "early"]).run().finished(2).says(&["Weft profile: 2 ranks"]);
    assert_eq!(mpiexec([&program, "early", ":"]).args(set).args([&program, "early"]).run().finished(2).stderr, "");
}

fn traced(events: &str) -> (Value, Ending) {
    let script = format!("mpiexec -n 3 {} known >&2 && cat trace.json", program("recorded.c"));
    let ending = Job::script(&script).env("WEFT_TRACE", "trace.json").env("WEFT_TRACE_EVENTS", events).succeeds();
    (serde_json::from_str(&ending.stdout).unwrap(), ending)
}

#[test]
fn the_trace_has_a_row_for_each_rank_and_an_arrow_for_each_message() {
    let (trace, _) = traced("");
    let of =
        |phase: &'static str| trace["traceEvents"].as_array().unwrap().iter().filter(move |event| event["ph"] == phase);
    let time = |event: &Value| event["ts"].as_f64().unwrap();
    let titles: Vec<_> = of("M").filter_map(|event| event["args"]["name"].as_str()).collect();
    assert_eq!(titles, ["rank 0", "thread 0", "rank 1", "thread 0", "rank 2", "thread 0"]);
    assert_eq!(of("X").filter(|call| call["name"] == "MPI_Allreduce").count(), 120);
    let polls: Vec<_> = of("X")
        .filter(|call| call["name"] == "MPI_Iprobe")
        .map(|call| call["args"]["calls"].as_u64().unwrap_or(1))
        .collect();
    assert!(polls.len() < 3000 && polls.iter().sum::<u64>() == 3000);

    let starts: BTreeMap<_, _> = of("s").map(|start| (start["id"].as_str(), start)).collect();
    assert_eq!((starts.len(), of("f").count()), (9, 9));
    for end in of("f") {
        let start = starts[&end["id"].as_str()];
        let encloses = |call: &&Value| {
            call["pid"] == start["pid"] && (0.0..=call["dur"].as_f64().unwrap()).contains(&(time(start) - time(call)))
        };
        assert_eq!(of("X").find(encloses).unwrap()["args"]["peer"], end["pid"]);
        assert!(time(start) < time(end));
    }
    assert_eq!(trace["otherData"]["dropped_events"], 0);
}

#[test]
fn a_trace_that_runs_out_of_room_merges_calls_and_loses_none() {
    let calls = |trace: &Value| {
        let slices = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
        slices.map(|slice| slice["args"]["calls"].as_u64().unwrap_or(1)).sum::<u64>()
    };
    let ((whole, _), (merged, _)) = (traced(""), traced("10"));
    assert!(merged["traceEvents"].as_array().unwrap().len() <= 3 * (3 + 10));
    assert_eq!((calls(&merged), &merged["otherData"]["dropped_events"]), (calls(&whole), &Value::from(0)));
    traced("0").1.says(&["trace.json lacks", "raise WEFT_TRACE_EVENTS"]);
}

#[test]
fn the_profile_has_call_sites_pairs_and_the_late_rank_and_obeys_pcontrol() {
    let ending = case("recorded.c", "uneven").0.env("WEFT_PROFILE", "on").succeeds().says(&["waited most for rank 2."]);
    let text = std::fs::read_to_string(source("tests/e2e/programs/recorded.c")).unwrap();
    for (marker, calls) in [("@first", "9"), ("@second", "3")] {
        let site =
            format!("uneven at recorded.c:{} ", text.lines().position(|line| line.contains(marker)).unwrap() + 1);
        let cells =
            ending.stderr.lines().find_map(|line| line.strip_prefix(&site)).unwrap_or_default().split_whitespace();
        assert_eq!(cells.take(3).collect::<Vec<_>>(), ["MPI_Allreduce", "3", calls], "{ending}");
    }
    assert_eq!(["0 -> 1", "1 -> 2", "2 -> 0"].map(|pair| row(&ending, pair)), [[3.0, 12.0], [3.0, 24.0], [3.0, 36.0]]);
    assert!(!ending.stderr.contains("MPI_Barrier") && !ending.stderr.contains("MPI_Bcast"), "{ending}");
}

#[test]
fn the_profile_and_the_trace_survive_an_abort_a_kill_a_time_limit_and_ctrl_c() {
    let endings = [
        ("abort", "", 5),
        ("kill", "--launcher=fork", 137),
        ("hang", "--timeout=2", 124),
        ("ctrl-c", "--launcher=fork", 130),
    ];
    for (how, option, status) in endings {
        let job = mpiexec(option.split_terminator(' ')).args(["-n", "2", &program("recorded.c"), "cut_short"]);
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("trace.json");
        let running =
            job.env("ENDING", how).env("WEFT_PROFILE", "on").env("WEFT_TRACE", path.to_str().unwrap()).start();
        if how == "ctrl-c" {
            running.await_output("ending", 1);
            running.signal(Signal::INT);
        }
        let ending = running.wait().exits(status).says(&["Weft profile: 2 ranks", "cut_short at recorded.c:"]);
        // The receive that never returned counts too.
        assert_eq!([row(&ending, "MPI_Allreduce")[0], row(&ending, "MPI_Recv")[0]], [14.0, 2.0], "{ending}");
        let trace: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        assert_eq!(
            trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X").count(),
            17,
            "{how}"
        );
    }
}

#[test]
fn a_trace_that_cannot_be_written_is_named() {
    let job = || case("recorded.c", "early").0;
    job()
        .env("WEFT_TRACE", "absent/trace.json")
        .fails(&["rank 0: MPI_Init_thread: WEFT_TRACE: cannot create absent/trace.json"]);
    job().env("WEFT_TRACE", "/dev/full").run().finished(2).says(&["cannot write /dev/full: No space left"]);
}
