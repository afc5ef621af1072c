mod model;

use std::sync::mpsc;
use std::time::Duration;

use model::{Case, Kind, ROOTED, ROOTLESS, Trial};
use weft_backend::registry::Plugin;
use weft_backend::settings::Settings;
use weft_core::{Backends, Comm, Config, Process, launch};

fn run(nodes: &[u32], settings: &[(&str, &str)], body: impl Fn(&Comm) + Copy + Send + 'static) {
    let (report, reports) = mpsc::channel();
    for launcher in launch::in_process(nodes) {
        let settings = Settings::new(settings.iter().copied()).unwrap();
        let report = report.clone();
        std::thread::spawn(move || {
            let ended = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                let shm = || Some(Plugin::of::<weft_shm::Shm>());
                let backends = Some(Backends { near: shm(), far: shm() });
                let process = Process::start(Config { launcher, settings, backends }).unwrap();
                body(&process.world());
                process.finalize().unwrap();
            }));
            report.send(ended.is_ok())
        });
    }
    for _ in nodes {
        assert!(
            reports.recv_timeout(Duration::from_secs(60)).expect("a rank hangs"),
            "a rank failed: {nodes:?} {settings:?}"
        );
    }
}

fn check(comm: &Comm, case: Case, form: usize) {
    let mut trial = Trial::new(comm, case).unwrap();
    let (process, collective) = (comm.process(), trial.collective.clone());
    match form % 3 {
        0 => comm.run(&collective).unwrap(),
        1 => drop(process.wait(comm.start(collective).unwrap()).unwrap().into_result().unwrap()),
        _ => {
            let request = comm.persistent(collective).unwrap();
            process.start_persistent(request).unwrap();
            process.wait(request).unwrap().into_result().unwrap();
            process.free(request).unwrap();
        }
    }
    trial.judge().unwrap();
}

fn all(comm: &Comm) {
    let mut n = 0;
    for count in [0, 1, 37, 3000] {
        for variant in 0..8 {
            if count == 3000 && comm.size() > 5 {
                continue;
            }
            for kind in ROOTLESS {
                n += 1;
                check(comm, Case::new(kind, count, 0, variant), n);
            }
            for kind in ROOTED {
                n += 1;
                check(comm, Case::new(kind, count, (n / 16) as u32 % comm.size(), variant), n);
            }
        }
    }
    if comm.size() == 3 {
        for kind in [Kind::Broadcast, Kind::Scan, Kind::Exscan, Kind::Reduce, Kind::Allreduce] {
            for v in [0, 1] {
                check(comm, Case::new(kind, 70000, 1, v), 0);
            }
        }
    }
}

#[test]
fn algorithms() {
    for k in 0..4 {
        let settings: Vec<_> = weft_backend::settings::ALL
            .iter()
            .filter(|s| s.help.starts_with("Forces"))
            .map(|s| {
                let weft_backend::settings::Kind::Keyword(words) = s.kind else { panic!() };
                (s.name, words[1 + k % (words.len() - 1)])
            })
            .collect();
        for size in [1, 2, 3, 6, 7] {
            run(&vec![0; size], &settings, all);
        }
    }
}

#[test]
fn defaults() {
    for teams in ["off", "always", "auto"] {
        for nodes in [&[0, 0][..], &[0, 0, 0], &[0, 0, 1], &[0, 1, 2], &[0, 0, 0, 1, 2, 2], &[0, 1, 0, 1, 1, 2]] {
            run(nodes, &[("WEFT_TEAMS", teams)], all);
        }
    }
}
