//! Shows where a rank crashed or aborted. The rank takes its own stack, and gives it to Weft's `mpiexec`; under any other
//! launcher, or none, it runs `mpiexec` only to print it.
//!
//! Only signals that would kill the process anyway are taken, and they still do so afterwards, with their core file. So a
//! handler of the program's, of its language's run-time or of a sanitizer is never displaced.

use std::ffi::{CString, c_int, c_void};
use std::io::{Cursor, Write};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicUsize};
use std::time::Duration;
use std::{mem, ptr};

use rustix::net::{SendFlags, send};
use weft_backend::registry::installed_program;

use super::stack::{self, DEEPEST, PRINT_STACK_FLAG};
use super::wire::LOSS_CODES;

const FATAL_SIGNALS: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGABRT];
/// How long a crashed rank lives on, so that others which crash at the same place are heard before the job is ended.
const GRACE: Duration = Duration::from_millis(50);

struct Reporter {
    /// A forked child inherits the handlers, and is no rank.
    pid: u32,
    rank: u32,
    sink: Sink,
}

enum Sink {
    /// The PMI socket of Weft's `mpiexec`.
    Launcher(RawFd),
    /// The path of `mpiexec`.
    Command(CString),
    Nowhere,
}

static REPORTER: OnceLock<Reporter> = OnceLock::new();

/// The one failure that is being reported. It is static so that it outlives a fault of the unwinder on a damaged stack.
static THREAD: AtomicI32 = AtomicI32::new(0);
static SIGNAL: AtomicI32 = AtomicI32::new(0);
static FRAMES: [AtomicUsize; DEEPEST] = [const { AtomicUsize::new(0) }; DEEPEST];

impl Reporter {
    fn new(rank: u32, launcher: Option<RawFd>) -> Self {
        let command =
            || Some(Sink::Command(CString::new(installed_program("mpiexec")?.into_os_string().into_vec()).ok()?));
        Self {
            pid: std::process::id(),
            rank,
            sink: launcher.map(Sink::Launcher).or_else(command).unwrap_or(Sink::Nowhere),
        }
    }

    /// Hands over `FRAMES`. A `signal` of 0 is an abort.
    fn report(&self, rank: u32, signal: c_int) {
        let (mut buffer, pid) = ([0; 12 << 10], self.pid);
        let room = buffer.len() - 2;
        let mut text = Cursor::new(&mut buffer[..room]);
        let _ = match self.sink {
            Sink::Launcher(_) => write!(text, "cmd=weft_stack signal={signal} frames="),
            _ => write!(text, "rank={rank} pid={pid} signal={signal} frames="),
        };
        stack::write(FRAMES.iter().map(|frame| frame.swap(0, Relaxed)).take_while(|frame| *frame != 0), &mut text);
        let length = text.position() as usize;
        match &self.sink {
            Sink::Launcher(socket) => {
                buffer[length] = b'\n';
                // SAFETY: the rank never closes its launcher's socket.
                let _ = send(unsafe { BorrowedFd::borrow_raw(*socket) }, &buffer[..=length], SendFlags::NOSIGNAL);
            }
            Sink::Command(mpiexec) => {
                let mut flag = [0; PRINT_STACK_FLAG.len() + 1];
                flag[..PRINT_STACK_FLAG.len()].copy_from_slice(PRINT_STACK_FLAG.as_bytes());
                let words = [mpiexec.as_ptr(), flag.as_ptr().cast(), buffer.as_ptr().cast(), ptr::null()];
                let (mut child, no_variables) = (0, [ptr::null_mut()]);
                // SAFETY: each word ends in a zero byte, and both lists in a null. glibc's `posix_spawn` takes no lock
                // and runs no handler of `fork`.
                unsafe {
                    let words = words.as_ptr().cast();
                    if libc::posix_spawn(
                        &mut child,
                        mpiexec.as_ptr(),
                        ptr::null(),
                        ptr::null(),
                        words,
                        no_variables.as_ptr(),
                    ) == 0
                    {
                        libc::waitpid(child, ptr::null_mut(), 0);
                    }
                }
            }
            Sink::Nowhere => {}
        }
    }
}

/// Takes the fatal signals that have no handler. `launcher` is the socket of Weft's `mpiexec`, if that started the rank.
pub(super) fn watch(rank: u32, launcher: Option<RawFd>) {
    const ALTERNATE_STACK: usize = 128 << 10;
    if REPORTER.set(Reporter::new(rank, launcher)).is_err() {
        return;
    }
    // SAFETY: the structures are plain data. The alternate stack, on which an overflow of the real one is reported, is
    // never unmapped, and the library that holds the handler is never unloaded.
    unsafe {
        let mut old: libc::stack_t = mem::zeroed();
        if libc::sigaltstack(ptr::null(), &mut old) == 0 && old.ss_flags & libc::SS_DISABLE != 0 {
            let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
            let ss_sp = libc::mmap(ptr::null_mut(), ALTERNATE_STACK, access, kind, -1, 0);
            if ss_sp != libc::MAP_FAILED {
                libc::sigaltstack(&libc::stack_t { ss_sp, ss_flags: 0, ss_size: ALTERNATE_STACK }, ptr::null_mut());
            }
        }
        for signal in FATAL_SIGNALS {
            let mut action: libc::sigaction = mem::zeroed();
            if libc::sigaction(signal, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_DFL {
                action.sa_sigaction = on_signal as *const () as usize;
                action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_NODEFER;
                libc::sigaction(signal, &action, ptr::null_mut());
            }
        }
    }
}

/// Stops in a debugger, if the process has one, and shows the stack of a call that is about to end the job with `code`.
pub fn show_failing_call(code: i32) {
    show_failing_call_of(None, code);
}

/// A rank that is a thread gives its number.
pub(super) fn show_failing_call_of(thread_rank: Option<u32>, code: i32) {
    // SAFETY: neither call has a precondition. A debugger stops at a signal even if the process ignores it.
    unsafe {
        libc::signal(libc::SIGTRAP, libc::SIG_IGN);
        libc::raise(libc::SIGTRAP);
    }
    // Such a rank has only noticed the failure of another.
    if LOSS_CODES.contains(&code) {
        return;
    }
    let rank = || ["PMI_RANK", "PMIX_RANK"].into_iter().find_map(|name| super::number(name).ok()?).unwrap_or(0);
    let reporter = REPORTER.get_or_init(|| Reporter::new(rank(), None));
    if reporter.pid == std::process::id() && THREAD.compare_exchange(0, own_thread(), Relaxed, Relaxed).is_ok() {
        take_frames(true);
        reporter.report(thread_rank.unwrap_or(reporter.rank), 0);
        THREAD.store(0, Relaxed);
    }
}

fn own_thread() -> i32 {
    rustix::thread::gettid().as_raw_pid()
}

/// Fills `FRAMES`: from here on if `begun`, and otherwise from the frame that a signal interrupted.
fn take_frames(mut begun: bool) {
    let mut frames = FRAMES.iter();
    stack::walk(|address, interrupted| {
        begun |= interrupted;
        !begun || frames.next().inspect(|frame| frame.store(address, Relaxed)).is_some()
    });
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let mut fatal = signal;
    // A handler of the program's that calls this one may pass on neither.
    // SAFETY: otherwise the kernel has filled in both, for this call alone.
    let (info, context) = unsafe { (info.as_ref(), context.cast::<libc::ucontext_t>().as_mut()) };
    let is_fault = info.is_some_and(|info| info.si_code > 0);
    if let Some(reporter) = REPORTER.get().filter(|reporter| reporter.pid == std::process::id()) {
        match THREAD.compare_exchange(0, own_thread(), Relaxed, Relaxed) {
            Ok(_) => {
                SIGNAL.store(signal, Relaxed);
                // SAFETY: a fault has an address.
                let address =
                    info.filter(|_| is_fault && signal == libc::SIGSEGV).map(|info| unsafe { info.si_addr() });
                match context.zip(address) {
                    Some((context, address)) => take_frames_of_fault(&mut context.uc_mcontext, address.addr()),
                    None => take_frames(false),
                }
                reporter.report(reporter.rank, SIGNAL.swap(0, Relaxed));
                std::thread::sleep(GRACE);
            }
            // The unwinder has run into a damaged stack. The frames up to there are good.
            Err(thread) if thread == own_thread() => {
                if let first @ 1.. = SIGNAL.swap(0, Relaxed) {
                    fatal = first;
                    reporter.report(reporter.rank, first);
                }
            }
            // Another thread has crashed too, and ends the process once it has said where.
            Err(_) => std::thread::sleep(Duration::from_secs(10)),
        }
    }
    // SAFETY: neither call has a precondition.
    unsafe {
        libc::signal(fatal, libc::SIG_DFL);
        // A fault comes again at the return, so the core file shows it as it was.
        if !is_fault || fatal != signal {
            libc::raise(fatal);
        }
    }
}

/// After a call through a bad pointer there is no code to unwind from, so the stack is taken as if that had returned.
fn take_frames_of_fault(registers: &mut libc::mcontext_t, address: usize) {
    let saved = *registers;
    #[cfg(target_arch = "x86_64")]
    if let [next, top] = [libc::REG_RIP, libc::REG_RSP].map(|register| register as usize)
        && registers.gregs[next] as usize == address
    {
        // SAFETY: the call has just pushed its return address. Should this fault too, `on_signal` expects that.
        registers.gregs[next] = unsafe { (registers.gregs[top] as *const i64).read_unaligned() }.wrapping_sub(1);
        registers.gregs[top] += 8;
    }
    #[cfg(target_arch = "aarch64")]
    if registers.pc as usize == address {
        registers.pc = registers.regs[30].wrapping_sub(1);
    }
    std::hint::black_box(&mut *registers);
    take_frames(false);
    *registers = saved;
}
