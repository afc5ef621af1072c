//! Takes the stacks of running ranks from outside. Each thread is stopped with `ptrace` for a moment, and its frames are
//! found by the unwinding tables of its files. So the ranks give up no signal, and need not be in MPI.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use addr2line::gimli::{
    self, BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, EvaluationResult, NativeEndian, RegisterRule,
    UnwindContext, UnwindSection,
};
use object::{Object, ObjectSection, ObjectSegment};
use rustix::process::Pid;
use weft_core::launch::stack::{DEEPEST, Frame};

use crate::mpiexec::protocol::Threads;
use crate::mpiexec::stacks::map_file;

/// The most threads of one rank that are looked at.
const THREADS: usize = 256;
/// A thread that waits for a disk may not stop at all.
const STOPPING_TIME: Duration = Duration::from_millis(500);

type Bytes = EndianSlice<'static, NativeEndian>;
/// By DWARF's numbers, as far as they are known.
type Registers = [Option<u64>; 33];

#[cfg(target_arch = "x86_64")]
const STACK_POINTER: usize = 7;
#[cfg(target_arch = "aarch64")]
const STACK_POINTER: usize = 31;

/// The program counter, and the rest.
fn by_dwarf_numbers(it: &libc::user_regs_struct) -> (u64, Registers) {
    #[cfg(target_arch = "x86_64")]
    let (counter, known) = (
        it.rip,
        [
            it.rax, it.rdx, it.rcx, it.rbx, it.rsi, it.rdi, it.rbp, it.rsp, it.r8, it.r9, it.r10, it.r11, it.r12,
            it.r13, it.r14, it.r15, it.rip,
        ],
    );
    #[cfg(target_arch = "aarch64")]
    let (counter, known) = (it.pc, [&it.regs[..], &[it.sp]].concat());
    (counter, std::array::from_fn(|number| known.get(number).copied()))
}

pub fn take_stacks(ranks: &[(u32, Pid)]) -> Vec<(u32, Threads)> {
    let mut tables = Tables::default();
    let explain = |cause: io::Error| match cause.kind() {
        io::ErrorKind::PermissionDenied => "a debugger has it, or this system forbids ptrace".into(),
        _ => cause.to_string(),
    };
    ranks.iter().map(|(rank, pid)| (*rank, threads_of(pid.as_raw_pid(), &mut tables).map_err(explain))).collect()
}

fn threads_of(pid: i32, tables: &mut Tables) -> io::Result<Vec<Vec<Frame>>> {
    let process = Process {
        memory: File::open(format!("/proc/{pid}/mem"))?,
        mappings: mappings(&fs::read_to_string(format!("/proc/{pid}/maps"))?),
    };
    let mut stack = |thread: i32| Stopped::new(thread).map(|stopped| process.unwind(&stopped.registers, tables));
    let mut stacks = vec![stack(pid)?];
    let others =
        fs::read_dir(format!("/proc/{pid}/task"))?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    stacks.extend(others.filter(|thread| *thread != pid).take(THREADS).filter_map(|thread| stack(thread).ok()));
    Ok(stacks)
}

/// A thread that goes on when this is dropped.
struct Stopped {
    thread: i32,
    registers: libc::user_regs_struct,
}

impl Stopped {
    fn new(thread: i32) -> io::Result<Self> {
        let (began, none) = (Instant::now(), std::ptr::null_mut::<libc::c_void>());
        // SAFETY: the registers are plain data, and the only memory that these requests write is that of the `iovec`.
        unsafe {
            if libc::ptrace(libc::PTRACE_SEIZE, thread, none, none) != 0
                || libc::ptrace(libc::PTRACE_INTERRUPT, thread, none, none) != 0
            {
                return Err(io::Error::last_os_error());
            }
            let mut registers: libc::user_regs_struct = std::mem::zeroed();
            let mut place = libc::iovec { iov_base: (&raw mut registers).cast(), iov_len: size_of_val(&registers) };
            // To wait for the stop could take the rank's exit status from the thread that reaps.
            while libc::ptrace(libc::PTRACE_GETREGSET, thread, libc::NT_PRSTATUS as usize, &raw mut place) != 0 {
                if began.elapsed() > STOPPING_TIME {
                    return Err(io::Error::other("it is held up in the kernel, as by a disk"));
                }
                std::thread::sleep(Duration::from_micros(100));
            }
            Ok(Self { thread, registers })
        }
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        // SAFETY: `info` is plain data, which the first request fills in.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            // The thread may have stopped for a signal of the program's just before, which it must still get.
            let for_signal = libc::ptrace(libc::PTRACE_GETSIGINFO, self.thread, 0usize, &raw mut info) == 0
                && info.si_code >> 8 != libc::PTRACE_EVENT_STOP;
            libc::ptrace(libc::PTRACE_DETACH, self.thread, 0usize, if for_signal { info.si_signo as usize } else { 0 });
        }
    }
}

struct Mapping {
    addresses: Range<u64>,
    /// Within the file.
    offset: u64,
    path: PathBuf,
}

/// The mappings of code.
fn mappings(maps: &str) -> Vec<Mapping> {
    let mapping = |line: &str| {
        let [range, access, offset, _, _, path] = line.splitn(6, ' ').collect::<Vec<_>>()[..] else { return None };
        let ((start, end), number) = (range.split_once('-')?, |text| u64::from_str_radix(text, 16).ok());
        access.contains('x').then_some(Mapping {
            addresses: number(start)?..number(end)?,
            offset: number(offset)?,
            path: path.trim_start().into(),
        })
    };
    maps.lines().filter_map(mapping).collect()
}

/// One file's unwinding tables.
struct Table {
    /// Each segment's bytes in the file, and its address.
    segments: Vec<(Range<u64>, u64)>,
    bases: BaseAddresses,
    frames: EhFrame<Bytes>,
    index: Option<gimli::ParsedEhFrameHdr<Bytes>>,
}

#[derive(Default)]
struct Tables(HashMap<PathBuf, Option<Table>>);

impl Table {
    fn parse(bytes: &'static [u8]) -> Option<Self> {
        let file = object::File::parse(bytes).ok()?;
        let section = |name| {
            file.section_by_name(name)
                .and_then(|section| Some((section.address(), section.data().ok()?)))
                .unwrap_or_default()
        };
        let ((frames_at, frames), (index_at, index)) = (section(".eh_frame"), section(".eh_frame_hdr"));
        let bases = BaseAddresses::default().set_eh_frame(frames_at).set_eh_frame_hdr(index_at);
        let segments = file.segments().map(|segment| (segment.file_range(), segment.address()));
        Some(Self {
            segments: segments
                .map(|((offset, length), address)| (offset..offset.saturating_add(length), address))
                .collect(),
            frames: EhFrame::new(frames, NativeEndian),
            index: EhFrameHdr::new(index, NativeEndian).parse(&bases, 8).ok(),
            bases,
        })
    }

    fn address_of(&self, offset: u64) -> Option<u64> {
        self.segments
            .iter()
            .find(|(bytes, _)| bytes.contains(&offset))
            .map(|(bytes, address)| address.wrapping_add(offset - bytes.start))
    }
}

struct Process {
    memory: File,
    mappings: Vec<Mapping>,
}

impl Process {
    fn unwind(&self, registers: &libc::user_regs_struct, tables: &mut Tables) -> Vec<Frame> {
        let (mut frames, mut next) = (Vec::new(), Some(by_dwarf_numbers(registers)));
        while let Some((counter, registers)) = next.filter(|_| frames.len() < DEEPEST) {
            let Some(mapping) = self.mappings.iter().find(|mapping| mapping.addresses.contains(&counter)) else {
                break;
            };
            let table =
                tables.0.entry(mapping.path.clone()).or_insert_with(|| Table::parse(self.file_of(mapping)?)).as_ref();
            let offset = counter - mapping.addresses.start + mapping.offset;
            let address = table.and_then(|table| table.address_of(offset)).unwrap_or(offset);
            frames.push(Frame { file: mapping.path.clone(), address });
            next = table.and_then(|table| self.caller(table, address, &registers));
        }
        frames
    }

    /// The kernel's own library, in which a rank reads the clock, is only in memory.
    fn file_of(&self, Mapping { addresses, path, .. }: &Mapping) -> Option<&'static [u8]> {
        if path != Path::new("[vdso]") {
            return map_file(path);
        }
        let mut bytes = vec![0; (addresses.end - addresses.start) as usize];
        self.memory.read_exact_at(&mut bytes, addresses.start).ok().map(|()| &*bytes.leak())
    }

    fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.memory.read_exact_at(&mut bytes, address).ok().map(|()| u64::from_ne_bytes(bytes))
    }

    /// An address within the caller's current instruction, and its registers.
    fn caller(&self, table: &Table, address: u64, registers: &Registers) -> Option<(u64, Registers)> {
        let Table { frames, bases, index, .. } = table;
        let entry = match index.as_ref().and_then(|index| index.table()) {
            Some(index) => index.fde_for_address(frames, bases, address, EhFrame::cie_from_offset),
            None => frames.fde_for_address(bases, address, EhFrame::cie_from_offset),
        };
        let (entry, mut context) = (entry.ok()?, UnwindContext::new());
        let row = entry.unwind_info_for_address(frames, bases, &mut context, address).ok()?;
        let known = |register: gimli::Register| *registers.get(usize::from(register.0))?;
        let evaluate = |expression: &gimli::UnwindExpression<usize>, first| {
            self.evaluate(expression.get(frames).ok()?.evaluation(entry.cie().encoding()), first, known)
        };
        // The canonical frame address: the stack pointer before the call.
        let frame = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => known(*register)?.wrapping_add_signed(*offset),
            CfaRule::Expression(expression) => evaluate(expression, None)?,
        };
        let (mut callers, link) = (*registers, usize::from(entry.cie().return_address_register().0));
        callers[STACK_POINTER] = Some(frame);
        for (register, rule) in row.registers() {
            let value = match rule {
                RegisterRule::SameValue => known(*register),
                RegisterRule::Register(other) => known(*other),
                RegisterRule::Offset(offset) => self.word(frame.wrapping_add_signed(*offset)),
                RegisterRule::ValOffset(offset) => Some(frame.wrapping_add_signed(*offset)),
                RegisterRule::Expression(expression) => {
                    evaluate(expression, Some(frame)).and_then(|address| self.word(address))
                }
                RegisterRule::ValExpression(expression) => evaluate(expression, Some(frame)),
                _ => None,
            };
            callers.get_mut(usize::from(register.0)).into_iter().for_each(|place| *place = value);
        }
        // The outermost frame has no return address. AArch64 may have signed one in its high bits.
        let counter = (*callers.get(link)?)? & ((1 << 48) - 1);
        Some((counter.checked_sub(u64::from(!entry.is_signal_trampoline()))?, callers))
    }

    fn evaluate(
        &self,
        mut evaluation: gimli::Evaluation<Bytes>,
        first: Option<u64>,
        known: impl Fn(gimli::Register) -> Option<u64>,
    ) -> Option<u64> {
        first.into_iter().for_each(|first| evaluation.set_initial_value(first));
        evaluation.set_max_iterations(1000);
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => return evaluation.value_result()?.to_u64(u64::MAX).ok(),
                EvaluationResult::RequiresMemory { address, .. } => {
                    evaluation.resume_with_memory(gimli::Value::Generic(self.word(address)?))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(gimli::Value::Generic(known(register)?))
                }
                _ => return None,
            };
        }
    }
}
