//! The worker's seccomp filter.

use std::collections::BTreeMap;

use libc::*;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

use super::Role;

/// The kernel caches the answer for these, so they do not run the filter.
#[rustfmt::skip]
const ALLOWED: &[c_long] = &[
    // Descriptors that it has been given.
    SYS_read, SYS_readv, SYS_pread64, SYS_preadv, SYS_preadv2,
    SYS_write, SYS_writev, SYS_pwrite64, SYS_pwritev, SYS_pwritev2,
    SYS_close, SYS_dup, SYS_dup3, SYS_fcntl, SYS_flock, SYS_lseek, SYS_fstat, SYS_fstatfs,
    SYS_fsync, SYS_fdatasync, SYS_ftruncate, SYS_fallocate, SYS_pipe2, SYS_splice,
    // Looking at files.
    SYS_newfstatat, SYS_statx, SYS_faccessat, SYS_faccessat2, SYS_readlinkat, SYS_getdents64,
    SYS_getcwd,
    // Sockets. libc binds a netlink socket to learn the host's addresses.
    SYS_accept4, SYS_bind, SYS_connect, SYS_shutdown, SYS_socketpair,
    SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg, SYS_sendto, SYS_sendmsg, SYS_sendmmsg,
    SYS_getsockname, SYS_getpeername, SYS_getsockopt, SYS_setsockopt,
    // Waiting.
    SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_eventfd2,
    SYS_ppoll, SYS_pselect6, SYS_futex, SYS_nanosleep, SYS_clock_nanosleep, SYS_sched_yield,
    SYS_restart_syscall,
    // Memory.
    SYS_brk, SYS_mmap, SYS_mremap, SYS_munmap, SYS_mprotect, SYS_madvise, SYS_memfd_create,
    // Its own threads and signals.
    SYS_set_robust_list, SYS_rseq, SYS_exit, SYS_exit_group,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack,
    // Facts about itself and the host.
    SYS_getpid, SYS_getppid, SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid,
    SYS_getgroups, SYS_getrusage, SYS_sched_getaffinity, SYS_getcpu, SYS_uname, SYS_sysinfo,
    SYS_clock_gettime, SYS_clock_getres, SYS_gettimeofday, SYS_getrandom,
];

/// Older forms of the same, which newer CPUs never had.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const OLDER: &[c_long] = &[
    SYS_access, SYS_dup2, SYS_epoll_wait, SYS_lstat, SYS_pipe, SYS_poll, SYS_readlink, SYS_select,
    SYS_stat, SYS_time,
];
#[cfg(not(target_arch = "x86_64"))]
const OLDER: &[c_long] = &[];

const BPF_MAP_LOOKUP_ELEM: u64 = 1;
const BPF_OBJ_GET_INFO_BY_FD: u64 = 15;

/// False if the kernel has no seccomp filters.
pub fn restrict(role: Role) -> anyhow::Result<bool> {
    // libc takes this errno for an older kernel, and tries an older call: `clone` for `clone3`.
    let refusal = SeccompAction::Errno(ENOSYS as u32);
    let cpu = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(rules(role)?, refusal, SeccompAction::Allow, cpu)?;
    let program = BpfProgram::try_from(filter)?;
    let applied = match role {
        Role::Worker => seccompiler::apply_filter_all_threads(&program),
        Role::Gateway => seccompiler::apply_filter(&program),
    };
    match applied {
        Err(seccompiler::Error::Seccomp(error))
            if matches!(error.raw_os_error(), Some(ENOSYS | EINVAL)) =>
        {
            Ok(false)
        }
        applied => Ok(applied.map(|()| true)?),
    }
}

fn rules(role: Role) -> Result<BTreeMap<c_long, Vec<SeccompRule>>, BackendError> {
    let int =
        |index, test, value| SeccompCondition::new(index, SeccompCmpArgLen::Dword, test, value);
    let is = |index, value| int(index, SeccompCmpOp::Eq, value);
    let one_of = |index, values: &[u64]| -> Result<Vec<_>, BackendError> {
        let rule = |&value| SeccompRule::new(vec![is(index, value)?]);
        values.iter().map(rule).collect()
    };
    let flags = |index, mask: c_int, value: c_int| {
        let test = int(index, SeccompCmpOp::MaskedEq(mask as u64), value as u64)?;
        SeccompRule::new(vec![test]).map(|rule| vec![rule])
    };
    let read_only = |index| flags(index, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY);

    let mut sockets = one_of(0, &[AF_UNIX, AF_INET, AF_INET6].map(|family| family as u64))?;
    let routes = vec![is(0, AF_NETLINK as u64)?, is(2, NETLINK_ROUTE as u64)?];
    sockets.push(SeccompRule::new(routes)?);
    if role == Role::Gateway {
        let owners = vec![is(0, AF_NETLINK as u64)?, is(2, NETLINK_SOCK_DIAG as u64)?];
        sockets.push(SeccompRule::new(owners)?);
    }
    let no_new_limit = SeccompCondition::new(2, SeccompCmpArgLen::Qword, SeccompCmpOp::Eq, 0)?;
    let own_limit = SeccompRule::new(vec![is(0, 0)?, no_new_limit])?;
    let requests = [FIONBIO, FIONREAD, FIOCLEX, TIOCOUTQ].map(|request| u64::from(request as u32));
    let names = [PR_SET_NAME, PR_GET_NAME].map(|option| option as u64);
    let narrowed = [
        (SYS_openat, read_only(2)?),
        #[cfg(target_arch = "x86_64")]
        (SYS_open, read_only(1)?),
        (SYS_socket, sockets),
        (SYS_clone, flags(0, CLONE_THREAD, CLONE_THREAD)?),
        // For `abort`.
        (SYS_tgkill, one_of(0, &[std::process::id().into()])?),
        (SYS_prlimit64, vec![own_limit]),
        (SYS_ioctl, one_of(1, &requests)?),
        (SYS_prctl, one_of(0, &names)?),
    ];
    let own = match role {
        Role::Worker => vec![
            (
                SYS_bpf,
                one_of(0, &[BPF_MAP_LOOKUP_ELEM, BPF_OBJ_GET_INFO_BY_FD])?,
            ),
            // Of the calling thread alone.
            (SYS_sched_getattr, one_of(0, &[0])?),
            (SYS_sched_setattr, one_of(0, &[0])?),
        ],
        Role::Gateway => vec![(SYS_wait4, Vec::new()), (SYS_waitid, Vec::new())],
    };
    let whole = ALLOWED.iter().chain(OLDER).map(|&call| (call, Vec::new()));
    Ok(whole.chain(narrowed).chain(own).collect())
}
