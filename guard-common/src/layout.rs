//! The kernel struct fields that the probes read.
//!
//! rustc emits no CO-RE relocations, so the loader looks each offset up in the running kernel's
//! BTF and passes the table in as a global.

macro_rules! fields {
    ($($name:ident = $path:literal,)*) => {
        /// One member of a kernel struct.
        #[derive(Clone, Copy, Debug)]
        pub enum Field { $($name,)* }

        impl Field {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            /// The struct's name and the members leading to this one, joined by dots.
            pub const fn path(self) -> &'static str {
                match self { $(Self::$name => $path,)* }
            }
        }
    };
}

fields! {
    TaskComm = "task_struct.comm",
    TaskFiles = "task_struct.files",
    TaskFlags = "task_struct.flags",
    TaskFolders = "task_struct.fs",
    TaskLeader = "task_struct.group_leader",
    TaskMemory = "task_struct.mm",
    TaskParent = "task_struct.real_parent",
    TaskPending = "task_struct.pending.signal",
    TaskPid = "task_struct.thread_pid",
    TaskSignal = "task_struct.signal",
    TaskTracer = "task_struct.parent",
    TaskTracerCredentials = "task_struct.ptracer_cred",
    TaskHandlers = "task_struct.sighand",
    HandlersActions = "sighand_struct.action",
    FilesTable = "files_struct.fdt",
    FilesEmbedded = "files_struct.fd_array",
    TableFiles = "fdtable.fd",
    TableSize = "fdtable.max_fds",
    FileInode = "file.f_inode",
    FileDentry = "file.f_path.dentry",
    DentryName = "dentry.d_name.name",
    DentryParent = "dentry.d_parent",
    FilePath = "file.f_path",
    FoldersRoot = "fs_struct.root",
    FoldersWorking = "fs_struct.pwd",
    PathDentry = "path.dentry",
    PathMount = "path.mnt",
    MountPublic = "mount.mnt",
    MountRoot = "mount.mnt.mnt_root",
    MountParent = "mount.mnt_parent",
    MountPoint = "mount.mnt_mountpoint",
    FilePrivateData = "file.private_data",
    SocketFile = "socket.file",
    SocketKind = "socket.type",
    SocketSock = "socket.sk",
    SockSocket = "sock.sk_socket",
    SockPeerPid = "sock.sk_peer_pid",
    SockPeerCredentials = "sock.sk_peer_cred",
    SockFamily = "sock_common.skc_family",
    SockLocalPort = "sock_common.skc_num",
    SockPeerPort = "sock_common.skc_dport",
    SockLocalV4 = "sock_common.skc_rcv_saddr",
    SockPeerV4 = "sock_common.skc_daddr",
    SockLocalV6 = "sock_common.skc_v6_rcv_saddr",
    SockPeerV6 = "sock_common.skc_v6_daddr",
    CredentialsUid = "cred.euid",
    InodeMode = "inode.i_mode",
    InodeNumber = "inode.i_ino",
    MemoryArgsStart = "mm_struct.arg_start",
    MemoryArgsEnd = "mm_struct.arg_end",
    MemoryExecutable = "mm_struct.exe_file",
    SignalFlags = "signal_struct.flags",
    SignalLiveThreads = "signal_struct.live",
    SignalPids = "signal_struct.pids",
    SignalTerminal = "signal_struct.tty",
    TerminalGroup = "tty_struct.ctrl.pgrp",
    PidLevel = "pid.level",
    PidNumbers = "pid.numbers",
    UpidNumber = "upid.nr",
    UpidNamespace = "upid.ns",
    NamespaceInode = "pid_namespace.ns.inum",
}

impl Field {
    /// Whether a kernel may be built without it. The probes then never read it.
    pub const fn is_optional(self) -> bool {
        matches!(self, Self::SockLocalV6 | Self::SockPeerV6)
    }
}

/// The number of no helper. The probes call it for the kernel function `bpf_rdonly_cast`, whose id
/// only the loader can know.
pub const CAST_PLACEHOLDER: u32 = 0x6361_7374;

/// Byte offsets, in the order of [`Field::ALL`].
pub type Layout = [u32; Field::ALL.len()];
