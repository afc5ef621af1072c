//! The options of Open MPI, MPICH and Intel MPI that are not Weft's own under another name: what each comes to, or why
//! it is refused. Names are without their dashes.

pub enum Meaning {
    /// These of Weft's options. If one holds `{}`, the option takes a value, which goes there.
    Means(&'static [&'static str]),
    /// Weft does that anyway, or has no need to. The option takes this many values.
    Nothing(usize),
    /// With what to do instead.
    Refused(&'static str),
}

use Meaning::{Means, Nothing, Refused};

pub const SPELLINGS: &[(&[&str], Meaning)] = &[
    (&["pernode"], Means(&["--ppn=1"])),
    (&["npersocket"], Means(&["--map-by=ppr:{}:socket"])),
    (&["bynode", "rr"], Means(&["--map-by=node"])),
    (&["byslot", "bycore"], Means(&["--map-by=core"])),
    (&["bysocket"], Means(&["--map-by=socket"])),
    (&["bind-to-core"], Means(&["--bind-to=core"])),
    (&["bind-to-socket"], Means(&["--bind-to=socket"])),
    (&["bind-to-none"], Means(&["--bind-to=none"])),
    (&["nolocal", "skip-launch-node"], Means(&["--map-by=:nolocal"])),
    (&["oversubscribe"], Means(&["--map-by=:oversubscribe"])),
    (&["nooversubscribe"], Means(&["--map-by=:nooversubscribe"])),
    (&["use-hwthread-cpus"], Means(&["--map-by=:hwtcpus"])),
    (&["display-map", "display-devel-map", "print-rank-map"], Means(&["--display=map"])),
    (&["display-allocation"], Means(&["--display=allocation"])),
    (&["timestamp-output", "prepend-timestamp"], Means(&["--output=timestamp"])),
    (&["merge-stderr-to-stdout"], Means(&["--output=merge"])),
    (&["output-filename", "output-directory"], Means(&["--output=dir={}"])),
    (&["genvnone"], Means(&["--genvlist="])),
    (&["envnone"], Means(&["--envlist="])),
    (&["enable-recovery", "continuous"], Means(&["--disable-auto-cleanup"])),
    (
        &[
            "allow-run-as-root",
            "genvall",
            "envall",
            "get-stack-traces",
            "report-state-on-timeout",
            "ordered-output",
            "noprefix",
            "disable-x",
            "disable-hostname-propagation",
            "leave-session-attached",
            "quiet",
            "q",
        ],
        Nothing(0),
    ),
    (&["demux", "topolib", "localhost", "tmpdir"], Nothing(1)),
    (&["v", "verbose", "d", "debug-devel", "debug-daemons"], Means(&["--genv=WEFT_LOG=info"])),
    (&["xml", "xml-file"], Refused("output is plain text; --prepend-pattern can mark each line")),
    (&["xterm", "enable-x"], Refused("run the terminal as the program, as in `mpiexec -x DISPLAY xterm -e ./program`")),
    (
        &["gdb", "debug", "debugger", "tv"],
        Refused("start mpiexec from the debugger, or a debugger as one of its programs"),
    ),
    (&["membind"], Refused("run the program under numactl")),
    (&["gpus-per-proc"], Refused("choose a GPU in a script, from OMPI_COMM_WORLD_LOCAL_RANK")),
    (&["rankmap"], Refused("list the hosts in the ranks' order with --hosts, or use --rankfile")),
    (&["pmi-port"], Refused("ranks reach mpiexec over an inherited socket")),
    (&["nameserver", "ompi-server"], Refused("jobs find each other's names through WEFT_NAME_FOLDER")),
    (&["preload-binary", "preload-files", "hybrid-hosts"], Refused("every host must see the files at the same path")),
    (&["tune", "am"], Refused("those are another library's settings; `weft info` lists Weft's")),
    (&["profile", "trace", "mps", "aps"], Refused("set WEFT_PROFILE=1, or WEFT_TRACE to a file")),
    (&["rmk"], Refused("the scheduler is known from its variables; name the hosts to override it")),
    (&["soft", "arch", "order-nodes", "dvm"], Refused("give the number of ranks and the hosts outright")),
];
