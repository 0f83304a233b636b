//! Reads kernel and user memory. Every read that fails gives zero or `None`.

use core::{ffi::c_void, mem, mem::MaybeUninit};

use aya_ebpf::{
    Global,
    bindings::bpf_sock,
    helpers::{
        bpf_get_current_pid_tgid, bpf_get_current_task, bpf_loop, bpf_probe_read_user, generated,
    },
    programs::BtfTracePointContext,
};
use bytemuck::Pod;
use guard_common::{
    CAST_PLACEHOLDER, Field, Layout, ProgramName, SlotAddress, Syscall, UserMemory,
    cpu::{self, saved},
};

#[unsafe(no_mangle)]
static LAYOUT: Layout = [0; Field::ALL.len()];

/// The inode of the agent's pid namespace, or 0 for the initial one.
#[unsafe(no_mangle)]
static PID_NAMESPACE: Global<u32> = Global::new(0);

/// In that namespace.
#[unsafe(no_mangle)]
static SUPERVISOR_PID: Global<u32> = Global::new(0);

/// The BTF id of `files_struct`, or 0 if the kernel allows no [`cast`], as before Linux 6.2.
#[unsafe(no_mangle)]
static FILES_TYPE: Global<u32> = Global::new(0);

const POINTER_BYTES: u64 = 8;
const UPID_BYTES: u64 = 16;
const MAX_NAMESPACE_DEPTH: u64 = 32;
const PIDTYPE_PGID: u64 = 2;
const PIDTYPE_SID: u64 = 3;
const PF_FORKNOEXEC: u32 = 0x40;
const SIGNAL_STOP_STOPPED: u32 = 1;
const SIGTERM: u64 = 15;
const SIGACTION_BYTES: u64 = 32;
const SIG_IGN: u64 = 1;
const AF_UNIX: u16 = 1;
pub const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
const SOCK_STREAM: u16 = 1;
const S_IFMT: u16 = 0o170_000;
const S_IFIFO: u16 = 0o010_000;
const S_IFSOCK: u16 = 0o140_000;

#[inline(always)]
pub fn member(base: u64, field: Field) -> u64 {
    // SAFETY: `Layout` has an element for each field. The read is volatile because the loader
    // replaces the zeros that the compiler sees.
    base + u64::from(unsafe { LAYOUT.as_ptr().add(field as usize).read_volatile() })
}

#[inline(always)]
fn load<T: Pod>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    let (start, len) = (value.as_mut_ptr().cast(), size_of::<T>() as u32);
    // SAFETY: the helper checks the address and fills all of `value`, with zeros if it fails. Any
    // bytes are a valid `T`. A test of its result would be one more branch for the verifier.
    unsafe {
        generated::bpf_probe_read_kernel(start, len, address as _);
        value.assume_init()
    }
}

#[inline(always)]
pub fn read<T: Pod>(base: u64, field: Field) -> T {
    load(member(base, field))
}

/// Reads a member of a structure whose type the verifier knows, which is far quicker than [`read`].
#[inline(always)]
fn read_typed(base: u64, field: Field) -> u64 {
    // SAFETY: the verifier sees `LAYOUT` as constants, and refuses a load that is not a member.
    unsafe { (member(base, field) as *const u64).read_volatile() }
}

#[inline(always)]
pub fn has_cast() -> bool {
    FILES_TYPE.load() != 0
}

/// Has the verifier take `address` for the structure with this BTF id. No call is left at run time.
#[inline(always)]
fn cast(address: u64, type_id: u32) -> u64 {
    // SAFETY: the loader turns this into a call of a function with that signature, or the verifier
    // refuses it. Through the result, a load from a bad address gives zero.
    let call: extern "C" fn(u64, u32) -> u64 = unsafe { mem::transmute(CAST_PLACEHOLDER as usize) };
    call(address, type_id)
}

/// The current thread's `task_struct`, as a pointer whose type the verifier knows.
///
/// Most reads in the scope come here, so it makes as few helper calls as it can. Each descriptor
/// that it is given must be one that the current syscall has used.
#[derive(Clone, Copy)]
pub struct TypedTask(u64);

impl TypedTask {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no precondition.
        Self(unsafe { generated::bpf_get_current_task_btf() } as u64)
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0
    }

    /// The address of the descriptor's entry in the table of open files.
    #[inline(always)]
    fn slot(self, descriptor: u32) -> u64 {
        let table = read_typed(read_typed(self.0, Field::TaskFiles), Field::FilesTable);
        // A table never shrinks, so the descriptor is within it.
        read_typed(table, Field::TableFiles) + u64::from(descriptor) * POINTER_BYTES
    }

    /// A pipe or a socket always has private data, and most other files have none.
    #[inline(always)]
    pub fn may_be_stream(self, descriptor: u32) -> bool {
        let slot = self.slot(descriptor);
        let private_data = match FILES_TYPE.load() {
            0 => read(load(slot), Field::FilePrivateData),
            type_id => {
                // Only a structure can be cast to, so the slot is read as one's first open file.
                let files = cast(slot - member(0, Field::FilesEmbedded), type_id);
                let file = read_typed(files, Field::FilesEmbedded);
                read_typed(file, Field::FilePrivateData)
            }
        };
        private_data != 0
    }

    /// Whether the descriptor leads to the pipe or socket `inode`.
    #[inline(always)]
    pub fn is_stream(self, descriptor: u32, inode: u64) -> bool {
        let found = read(load(self.slot(descriptor)), Field::FileInode);
        read::<u64>(found, Field::InodeNumber) == inode && is_pipe_or_socket(found)
    }
}

#[inline(always)]
fn is_pipe_or_socket(inode: u64) -> bool {
    matches!(
        read::<u16>(inode, Field::InodeMode) & S_IFMT,
        S_IFIFO | S_IFSOCK
    )
}

/// The current process's pid in the agent's namespace, or 0 if it has none there.
#[inline(always)]
pub fn current_pid() -> u32 {
    if PID_NAMESPACE.load() == 0 {
        (bpf_get_current_pid_tgid() >> 32) as u32
    } else {
        Task::current().pid()
    }
}

/// The address of a `task_struct`.
#[derive(Clone, Copy)]
pub struct Task(u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no precondition.
        Self(unsafe { bpf_get_current_task() })
    }

    #[inline(always)]
    pub fn at(address: u64) -> Self {
        Self(address)
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0
    }

    #[inline(always)]
    pub fn pid(self) -> u32 {
        Self(read(self.0, Field::TaskLeader)).tid()
    }

    #[inline(always)]
    pub fn tid(self) -> u32 {
        Self::number(read(self.0, Field::TaskPid))
    }

    /// What a `struct pid` is called in the agent's namespace.
    #[inline(never)]
    fn number(pid: u64) -> u32 {
        let numbers = member(pid, Field::PidNumbers);
        let namespace = PID_NAMESPACE.load();
        if namespace == 0 {
            return read(numbers, Field::UpidNumber);
        }
        let deepest = u64::from(read::<u32>(pid, Field::PidLevel));
        let mut tid = 0;
        repeat(MAX_NAMESPACE_DEPTH, |level| {
            let upid = numbers + (level + 1) * UPID_BYTES;
            if level >= deepest {
                return false;
            }
            if read::<u32>(read(upid, Field::UpidNamespace), Field::NamespaceInode) == namespace {
                tid = read(upid, Field::UpidNumber);
            }
            true
        });
        tid
    }

    #[inline(always)]
    pub fn file(self, descriptor: u32) -> u64 {
        let table: u64 = read(read(self.0, Field::TaskFiles), Field::FilesTable);
        if descriptor >= read(table, Field::TableSize) {
            return 0;
        }
        let files: u64 = read(table, Field::TableFiles);
        load(files + u64::from(descriptor) * POINTER_BYTES)
    }

    /// For a descriptor on which a socket call has just succeeded.
    #[inline(never)]
    pub fn socket(self, descriptor: u32) -> Socket {
        let socket = read(self.file(descriptor), Field::FilePrivateData);
        Socket(read(socket, Field::SocketSock))
    }

    /// The inode number behind a descriptor, or 0 unless that is a pipe or a socket.
    #[inline(always)]
    pub fn stream_inode(self, descriptor: u32) -> u64 {
        stream_inode_of_task(self.0, descriptor)
    }

    /// Where the command line starts and ends in the process's memory.
    #[inline(always)]
    pub fn arguments(self) -> (u64, u64) {
        let memory: u64 = read(self.0, Field::TaskMemory);
        (
            read(memory, Field::MemoryArgsStart),
            read(memory, Field::MemoryArgsEnd),
        )
    }

    /// The supervisor does not count: a thread that it has begun to seize can still finish a read.
    #[inline(always)]
    pub fn is_traced(self) -> bool {
        // An attach sets the credentials after the tracer, and `ptrace` before it.
        read::<u64>(self.0, Field::TaskTracerCredentials) != 0
            && Self(read(self.0, Field::TaskTracer)).pid() != SUPERVISOR_PID.load()
    }

    #[inline(always)]
    pub fn has_pending(self, signal: u32) -> bool {
        read::<u64>(self.0, Field::TaskPending) & 1 << (signal - 1) != 0
    }

    #[inline(always)]
    pub fn is_last_thread(self) -> bool {
        read::<u32>(read(self.0, Field::TaskSignal), Field::SignalLiveThreads) == 0
    }

    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(read(self.0, Field::TaskParent))
    }

    #[inline(always)]
    pub fn is_stopped(self) -> bool {
        read::<u32>(read(self.0, Field::TaskSignal), Field::SignalFlags) & SIGNAL_STOP_STOPPED != 0
    }

    /// Whether it still runs the program of the process that forked it.
    #[inline(always)]
    pub fn is_bare_fork(self) -> bool {
        read::<u32>(self.0, Field::TaskFlags) & PF_FORKNOEXEC != 0
    }

    #[inline(always)]
    pub fn ignores_sigterm(self) -> bool {
        let actions = member(read(self.0, Field::TaskHandlers), Field::HandlersActions);
        load::<u64>(actions + (SIGTERM - 1) * SIGACTION_BYTES) == SIG_IGN
    }

    #[inline(always)]
    pub fn process_group(self) -> u64 {
        self.id(PIDTYPE_PGID)
    }

    #[inline(always)]
    pub fn session(self) -> u64 {
        self.id(PIDTYPE_SID)
    }

    /// The process group that its terminal belongs to just now, or 0 if it has no terminal.
    #[inline(always)]
    pub fn foreground_group(self) -> u64 {
        match read(read(self.0, Field::TaskSignal), Field::SignalTerminal) {
            0 => 0,
            terminal => read(terminal, Field::TerminalGroup),
        }
    }

    #[inline(always)]
    fn id(self, kind: u64) -> u64 {
        load(member(read(self.0, Field::TaskSignal), Field::SignalPids) + kind * POINTER_BYTES)
    }

    /// The name of its executable file. For a script, that is the interpreter's.
    #[inline(always)]
    pub fn copy_executable_name(self, into: &mut ProgramName) {
        let file = read(read(self.0, Field::TaskMemory), Field::MemoryExecutable);
        copy_name(read(read(file, Field::FileDentry), Field::DentryName), into);
    }

    /// The name by which it was started.
    #[inline(always)]
    pub fn copy_command_name(self, into: &mut ProgramName) {
        copy_name(member(self.0, Field::TaskComm), into);
    }
}

/// Exported, so that the verifier checks it once.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn stream_inode_of_task(task: u64, descriptor: u32) -> u64 {
    let inode: u64 = read(Task(task).file(descriptor), Field::FileInode);
    if is_pipe_or_socket(inode) {
        read(inode, Field::InodeNumber)
    } else {
        0
    }
}

#[inline(always)]
fn copy_name(address: u64, into: &mut ProgramName) {
    *into = ProgramName::default();
    let (start, len) = (into.as_mut_ptr().cast(), into.len() as u32);
    // SAFETY: `into` has room for `len` bytes, and the helper checks the address.
    unsafe { generated::bpf_probe_read_kernel_str(start, len, address as _) };
}

/// The address of a `struct sock`.
#[derive(Clone, Copy)]
pub struct Socket(u64);

impl Socket {
    #[inline(always)]
    pub fn at(address: u64) -> Self {
        Self(address)
    }

    /// The verifier allows no arithmetic on such a pointer, so it is read back as a number.
    #[inline(always)]
    pub fn of_packet(socket: *mut bpf_sock) -> Self {
        Self(load(&raw const socket as u64))
    }

    /// 0 if no process holds it.
    #[inline(always)]
    pub fn inode(self) -> u64 {
        match read(self.0, Field::SockSocket) {
            0 => 0,
            socket => read(
                read(read(socket, Field::SocketFile), Field::FileInode),
                Field::InodeNumber,
            ),
        }
    }

    #[inline(always)]
    fn family(self) -> u16 {
        read(self.0, Field::SockFamily)
    }

    #[inline(always)]
    pub fn is_unix(self) -> bool {
        self.family() == AF_UNIX
    }

    #[inline(always)]
    pub fn is_internet_stream(self) -> bool {
        matches!(self.family(), AF_INET | AF_INET6)
            && read::<u16>(read(self.0, Field::SockSocket), Field::SocketKind) == SOCK_STREAM
    }

    #[inline(always)]
    fn address(self, v4: Field, v6: Field) -> [u32; 4] {
        match self.family() {
            AF_INET => SlotAddress::mapped(read(self.0, v4)),
            _ => read(self.0, v6),
        }
    }

    #[inline(always)]
    pub fn local(self) -> SlotAddress {
        let address = self.address(Field::SockLocalV4, Field::SockLocalV6);
        SlotAddress::new(address, read(self.0, Field::SockLocalPort), 0)
    }

    #[inline(always)]
    pub fn peer(self, slot: u16) -> SlotAddress {
        let port = u16::from_be(read(self.0, Field::SockPeerPort));
        let address = self.address(Field::SockPeerV4, Field::SockPeerV6);
        SlotAddress::new(address, port, slot)
    }

    #[inline(always)]
    pub fn peer_pid(self) -> u32 {
        Task::number(read(self.0, Field::SockPeerPid))
    }

    #[inline(always)]
    pub fn peer_uid(self) -> u32 {
        let credentials = read(self.0, Field::SockPeerCredentials);
        read(credentials, Field::CredentialsUid)
    }
}

/// The `pt_regs` of a syscall that is returning.
#[derive(Clone, Copy)]
pub struct SavedRegisters(*const u8);

impl SavedRegisters {
    #[inline(always)]
    pub fn of_sys_exit(context: &BtfTracePointContext) -> Self {
        Self(context.arg(0))
    }

    #[inline(always)]
    fn get<T>(self, offset: usize) -> T {
        // SAFETY: the verifier knows the pointer's type and refuses a load that is not a member.
        unsafe { self.0.add(offset).cast::<T>().read_volatile() }
    }

    #[inline(always)]
    pub fn number(self) -> u64 {
        self.get::<saved::Number>(saved::NUMBER) as _
    }

    #[inline(always)]
    pub fn first_argument(self) -> u64 {
        self.get(saved::ARGS[0])
    }

    /// `None` for a 32-bit program.
    #[inline(always)]
    pub fn syscall(self, result: u64) -> Option<Syscall> {
        cpu::is_native(self.get(saved::MODE)).then(|| Syscall {
            number: self.number(),
            args: saved::ARGS.map(|offset| self.get(offset)),
            result,
            ip: self.get(saved::IP),
            sp: self.get(saved::SP),
        })
    }
}

/// The current process's memory.
pub struct User;

impl User {
    #[inline(always)]
    pub fn read<T: Pod>(address: u64) -> Option<T> {
        // SAFETY: the helper checks the address, and any bytes are a valid `T`.
        unsafe { bpf_probe_read_user(cpu::untagged(address) as *const T) }.ok()
    }

    /// Fills the start of `into` with up to `len` bytes, and says whether that worked.
    #[inline(always)]
    pub fn copy<const N: usize>(address: u64, len: u64, into: &mut [u8; N]) -> bool {
        // The verifier must see this bound on the very register that is passed.
        let len = core::hint::black_box(len).min(N as u64) as u32;
        let address = cpu::untagged(address);
        // SAFETY: `into` has room for `len` bytes, and the helper checks the address.
        unsafe { generated::bpf_probe_read_user(into.as_mut_ptr().cast(), len, address as _) == 0 }
    }
}

impl UserMemory for User {
    #[inline(always)]
    fn two_words(&self, address: u64) -> Option<[u64; 2]> {
        Self::read(address)
    }
}

/// Calls `body` with 0, 1, … until it returns false or has run `limit` times.
///
/// The verifier checks the body once, where it would unroll a Rust loop.
#[inline(always)]
pub fn repeat<F: FnMut(u64) -> bool>(limit: u64, mut body: F) {
    extern "C" fn step<F: FnMut(u64) -> bool>(index: u64, body: *mut F) -> i64 {
        // SAFETY: the kernel passes back the pointer given below, while `body` is still alive.
        let go_on = unsafe { (*body)(index) };
        i64::from(!go_on)
    }
    // SAFETY: `step::<F>` has the signature that the helper calls, and gets a pointer to an `F`.
    unsafe {
        bpf_loop(
            limit as u32,
            step::<F> as *mut c_void,
            (&raw mut body).cast(),
            0,
        )
    };
}
