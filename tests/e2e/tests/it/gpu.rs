//! Device buffers, through the real CUDA plugin. The driver is the stand-in of `tests/gpu`, unless `E2E_GPU=real`.

use std::sync::LazyLock;
use std::{env, fs};

use weft_e2e::{Job, OFI, SHM, Transport, UCX, case, cases, installed, library, mpiexec, program, source};

const BUFFERS: &str = "tests/gpu/buffers.c";
const TRANSPORTS: [Transport; 3] = [SHM, OFI, UCX];

static STAND_IN: LazyLock<String> =
    LazyLock::new(|| library("libcuda.so.1", &[&source("tests/gpu/stand_in.c"), "-Wl,-soname,libcuda.so.1"]));

fn with_driver(job: Job) -> Job {
    if env::var("E2E_GPU").is_ok_and(|which| which == "real") {
        return job;
    }
    let folder = STAND_IN.rsplit_once('/').unwrap().0;
    let others = env::var("LD_LIBRARY_PATH").map(|path| format!(":{path}")).unwrap_or_default();
    job.env("LD_LIBRARY_PATH", &format!("{folder}{others}")).env("CUDA_VISIBLE_DEVICES", "0,1")
}

fn weft<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Job {
    with_driver(Job::new(&installed("bin/weft")).args(arguments))
}

/// `make test-gpu` runs these on a real GPU.
mod on_any_driver {
    use super::*;

    #[test]
    fn every_call_takes_device_buffers() {
        for (name, ranks) in cases(BUFFERS) {
            let depends_on_transport =
                ["kinds", "message", "threads", "datatypes", "windows"].iter().any(|it| name.contains(it));
            for transport in &TRANSPORTS[..if depends_on_transport { 3 } else { 1 }] {
                with_driver(case(BUFFERS, &name).0).over(transport).seconds(300).run().finished(ranks);
            }
        }
    }

    #[test]
    fn the_cuda_plugin_conforms() {
        weft(["conform", "cuda"]).seconds(300).succeeds().prints(" passed, 0 failed");
        weft(["info", "cuda"]).succeeds().prints("kinds: cuda, cuda:device, cuda:host, cuda:managed");
    }

    /// Later libraries then call `gprof`'s function and not Weft's.
    #[test]
    fn a_late_driver_is_noticed_without_the_loaders_help() {
        let script = "mpicc -pg -pthread -I $TESTS/checks $TESTS/gpu/buffers.c && mpiexec -n 2 ./a.out late_driver";
        with_driver(Job::script(script)).env("TESTS", &source("tests")).run().finished(2);
    }

    /// As Python does. MPI's names must stay out of the global scope.
    #[test]
    fn a_late_driver_is_noticed_where_weft_is_loaded_locally() {
        let host = "#include <dlfcn.h>\nint main(int n, char **words) { \
                    int (*run)(int, char **) = dlsym(dlopen(\"./buffers.so\", RTLD_NOW | RTLD_LOCAL), \"main\"); \
                    return run(n, words) || !dlsym(0, \"weft_library_loaded\") || dlsym(0, \"MPI_Send\"); }";
        let script = "mpicc -shared -fPIC -pthread -I $TESTS/checks $TESTS/gpu/buffers.c -o buffers.so && cc host.c -ldl \
                      && mpiexec -n 2 ./a.out late_driver";
        with_driver(Job::script(script)).file("host.c", host).env("TESTS", &source("tests")).run().finished(2);
    }

    #[test]
    fn ranks_that_are_threads_copy_between_their_device_buffers() {
        with_driver(Job::new(&program("tests/gpu/threads.c"))).succeeds();
    }
}

/// A library that wraps each function with a buffer, as `tests/gpu/mirror.h` describes.
static MIRROR: LazyLock<String> = LazyLock::new(|| {
    let header = fs::read_to_string(installed("include/mpi.h")).unwrap();
    let mut text = format!("#include \"{}\"\n", source("tests/gpu/mirror.h"));
    for prototype in header.lines().filter_map(|line| line.strip_prefix("int ")?.strip_suffix(");")) {
        let (function, parameters) = prototype.split_once('(').unwrap();
        let argument = |parameter: &str| {
            let name = parameter.split('[').next().unwrap().rsplit([' ', '*']).next().unwrap();
            let is_buffer = name.ends_with("buf")
                || ["origin_addr", "result_addr", "compare_addr"].contains(&name)
                || name == "buffer" && function.to_lowercase().contains("bcast")
                || name == "base" && function.starts_with("MPI_Win");
            match name {
                "target_disp" => "displaced(target_disp, win)".into(),
                _ if is_buffer && parameter.contains("void *") => format!("mirrored({name})"),
                _ => name.to_owned(),
            }
        };
        let arguments = parameters.split(", ").map(argument).collect::<Vec<_>>().join(", ");
        if function.starts_with("MPI") && !function.starts_with("MPI_T_") && arguments.contains("mirrored") {
            text += &format!("int {prototype}) {{ return P{function}({arguments}); }}\n");
        }
    }
    assert!(text.matches("mirrored(").count() > 300, "mpi.h names its buffers differently");
    let file = format!("{}.mirror.c", *STAND_IN);
    fs::write(&file, text).unwrap();
    library("mirror.so", &[&file, "-O0", &STAND_IN])
});

/// Runs the `chosen` cases of a program with all of their buffers in device memory.
fn pass_mirrored(file: &str, transports: &[Transport], chosen: impl Fn(&str) -> bool) {
    let (preload, mut was_used) = (format!("LD_PRELOAD=\"{} $LD_PRELOAD\" exec \"$@\"", *MIRROR), false);
    for (name, ranks) in cases(file).into_iter().filter(|(name, _)| chosen(name)) {
        for transport in transports {
            let job = mpiexec(["-n", &ranks.to_string(), "sh", "-c", &preload, "sh", &program(file), &name]);
            let ending = with_driver(job).over(transport).env("WEFT_LOG", "info").seconds(300).run().finished(ranks);
            was_used |= ending.stderr.contains("accelerator cuda serves device memory");
        }
    }
    assert!(was_used, "no buffer of {file} was on the device");
}

/// Each takes longer than all other tests of device memory together.
const LONG_CASES: [&str; 2] = ["huge_message", "accumulate_atomicity"];

#[test]
fn the_hard_cases_pass_in_device_memory() {
    pass_mirrored("tests/checks/cases.c", &TRANSPORTS, |name| !LONG_CASES.contains(&name));
}

#[test]
#[ignore = "slow; docs/gpu.md has the command"]
fn the_long_hard_cases_pass_in_device_memory() {
    pass_mirrored("tests/checks/cases.c", &TRANSPORTS, |name| LONG_CASES.contains(&name));
}

#[test]
fn messages_datatypes_and_files_pass_in_device_memory() {
    for file in ["messages.c", "datatypes.c", "files.c"] {
        pass_mirrored(file, &[SHM], |_| true);
    }
}

#[test]
fn the_collectives_pass_in_device_memory() {
    pass_mirrored("collectives.c", &TRANSPORTS, |_| true);
    pass_mirrored("collectives.c", &[Transport { name: "teams", environment: &[("WEFT_TEAMS", "always")] }], |_| true);
}

#[test]
fn the_windows_pass_in_device_memory() {
    pass_mirrored("windows.c", &TRANSPORTS, |_| true);
}

#[test]
fn long_messages_go_straight_between_a_device_and_a_card() {
    let names = "every_pair_of_kinds long_messages_take_the_short_way address_used_again mappings_that_are_not_kept \
                 freed_memory_is_let_go truncated_message device_reset only_one_rank_has_a_driver";
    let script = format!("for name in {names}; do STRICT_VERBS=1 mpiexec -n 2 {} $name; done", program(BUFFERS));
    let ending = with_driver(crate::netmods::over_strict_provider(&script)).seconds(300).succeeds();
    assert_eq!(ending.stderr.matches("strict: 0 regions left open").count(), 2 * names.split(' ').count(), "{ending}");
}

#[test]
fn the_setting_chooses_the_accelerator() {
    let job = |name, accelerator: &str| with_driver(case(BUFFERS, name).0).env("WEFT_ACCELERATOR", accelerator);
    job("collectives", " CUDA").run().finished(3);
    job("driver_that_is_not_started", &installed("lib/weft/accelerators/libweft_cuda.so")).run().finished(2);
    job("collectives", "rocm").fails(&["WEFT_ACCELERATOR: there is no accelerator named \"rocm\"", "are: cuda"]);
    job("collectives", &installed("lib/weft/libweft_shm.so")).fails(&["libweft_shm.so: not an accelerator"]);
    // Without one, the host touches the stand-in's memory.
    job("late_driver", "none").fails(&["SIGSEGV"]);
    weft(["info", "cuda"]).env("CUDA_VISIBLE_DEVICES", "").succeeds().prints("cannot be used: its driver finds no");
}

#[test]
fn a_buffer_that_passes_the_end_of_its_allocation_ends_the_job_with_the_cause() {
    let text = "#include \"gpu.h\"\nint main(void) { MPI_Init(0, 0); use_device(0); \
                MPI_Send(allocate(DEVICE, 0, 10), 11, MPI_INT, 0, 0, WORLD); return MPI_Finalize(); }";
    let job = Job::script("mpicc -I $TESTS/checks -I $TESTS/gpu short.c && mpiexec ./a.out").file("short.c", text);
    let cause = "cuMemcpyAsync answered CUDA_ERROR_INVALID_VALUE";
    with_driver(job).env("TESTS", &source("tests")).fails(&["rank 0: cannot copy 44 bytes", cause]);
}

#[test]
fn the_benchmark_checks_what_it_moves() {
    with_driver(mpiexec(["-n", "2", &program("bench/device.c"), "1"])).succeeds().prints("67108864");
}

#[test]
fn conform_names_the_rule_that_each_flawed_accelerator_breaks() {
    let plugin = library("libweft_flawed.so", &[&source("tests/gpu/flawed.c")]);
    let sound = installed("lib/weft/accelerators/libweft_cuda.so");
    let with = |job: Job, flaw| job.env("SOUND_PLUGIN", &sound).env("FLAW", flaw);
    with(weft(["conform", &plugin]), "none").succeeds().prints("12 passed, 0 failed, 0 skipped");
    with(weft(["conform", &plugin]), "has_only_the_required_calls").succeeds().prints("8 passed, 0 failed, 4 skipped");
    for (flaw, rule, seen) in [
        ("lacks_test", "open/devices", "lacks the required entry `test`"),
        ("claims_the_host", "classify/host", "it takes the stack for"),
        ("knows_only_first_bytes", "classify/inside", "is classified as None"),
        ("id_is_the_address", "classify/ids", "as an earlier one had"),
        ("touches_the_device", "copy/blocks", "SIGSEGV"),
        ("copies_whole_words", "copy/blocks", "should be"),
        ("ignores_the_pitch", "copy/rows", "should be"),
        ("ends_early", "copy/events", "an event that has ended"),
        ("drops_later_copies", "copy/events", "an event that has ended"),
        ("never_ends", "copy/events", "it had not ended after 1 seconds"),
        ("needs_the_first_thread", "copy/threads", "no context"),
        ("maps_askew", "share/contents", "in the other process"),
        ("keeps_handles_by_address", "share/reuse", "`map` refuses"),
        ("exports_askew", "export/descriptor", "of a descriptor of"),
    ] {
        let limit = if flaw == "never_ends" { "1" } else { "30" };
        let job = weft(["conform", &plugin, rule, "--seed", "1", "--timeout", limit]);
        with(job, flaw).run().exits(1).prints(&format!("rule    {rule}: ")).prints(seen);
    }
    let job = with(case(BUFFERS, "every_pair_of_kinds").0, "has_only_the_required_calls");
    with_driver(job).env("WEFT_ACCELERATOR", &plugin).run().finished(2);
}
