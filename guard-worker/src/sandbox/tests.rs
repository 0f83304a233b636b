//! Each test runs again in a child, which enters the real sandbox and tries what it forbids.

use std::{
    env, fs, io,
    net::{TcpListener, TcpStream, ToSocketAddrs},
    os::{linux::net::SocketAddrExt, unix, unix::process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use landlock::{AccessNet, CompatLevel, Compatible, Ruleset, RulesetAttr, Scope};
use nix::{errno::Errno, sys::signal::kill, unistd};
use rustix::net::{AddressFamily, SocketType};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};

use super::{enter, files::folder_behind};

const FOLDER: &str = "GUARD_AGENT_TEST_FOLDER";

/// Runs `test` in a child, with a folder that holds the file `secret`. Gives the parent its log.
fn in_child(test: fn(&Path)) -> Option<String> {
    if let Some(folder) = env::var_os(FOLDER) {
        guard_host::logging::start(true);
        test(&PathBuf::from(folder));
        return None;
    }
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("secret"), "kept").unwrap();
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
    let output = child.env(FOLDER, folder.path()).output().unwrap();
    let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(log.contains("ok. 1 passed"), "{log}");
    assert_eq!(fs::read(folder.path().join("secret")).unwrap(), b"kept");
    Some(log)
}

#[track_caller]
fn assert_fails<T>(errno: Errno, result: Result<T, impl Into<io::Error>>) {
    let error = result.err().map(Into::into);
    assert_eq!(
        error.and_then(|error| error.raw_os_error()),
        Some(errno as i32)
    );
}

#[test]
fn the_filter_refuses_what_the_worker_never_needs() {
    in_child(|folder| {
        let (go, wait) = std::sync::mpsc::channel();
        let older_thread = thread::spawn(move || wait.recv().map(|()| unistd::chdir("/")));
        enter().unwrap();
        go.send(()).unwrap();
        assert_fails(Errno::ENOSYS, older_thread.join().unwrap().unwrap());

        let secret = folder.join("secret");
        assert_fails(Errno::ENOSYS, Command::new("/bin/true").spawn());
        assert_fails::<()>(Errno::ENOSYS, Err(Command::new("/bin/false").exec()));
        assert_fails(Errno::ENOSYS, nix::sys::ptrace::traceme());
        assert_fails(Errno::ENOSYS, kill(unistd::getppid(), None));
        assert_fails(Errno::ENOSYS, unistd::chroot(folder));
        assert_fails(Errno::ENOSYS, nix::sys::prctl::set_dumpable(true));
        assert_fails(Errno::ENOSYS, fs::write(&secret, "lost"));
        assert_fails(Errno::ENOSYS, fs::remove_file(&secret));
        let packets = rustix::net::socket(AddressFamily::PACKET, SocketType::RAW, None);
        assert_fails(Errno::ENOSYS, packets);
        let Err(aya::maps::MapError::SyscallError(map)) = aya::maps::MapData::from_id(0) else {
            panic!("the map's id was not refused");
        };
        assert_fails::<()>(Errno::ENOSYS, Err(map.io_error));
    });
}

#[test]
fn the_ruleset_refuses_other_files_and_sockets() {
    in_child(|folder| {
        let strictly = || Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let knows_ports = strictly().handle_access(AccessNet::BindTcp).is_ok();
        let knows_scopes = strictly().scope(Scope::Signal).is_ok();
        let port = TcpListener::bind("127.0.0.1:0").unwrap();
        let name = folder.as_os_str().as_encoded_bytes();
        let name = unix::net::SocketAddr::from_abstract_name(name).unwrap();
        let _socket = unix::net::UnixListener::bind_addr(&name).unwrap();
        enter().unwrap();

        assert_fails(Errno::EACCES, fs::read(folder.join("secret")));
        assert_fails(Errno::EACCES, fs::read_dir(folder));
        let parent = format!("/proc/{}/cmdline", unistd::getppid());
        assert_fails(Errno::EACCES, fs::read(parent));
        // Where the ruleset cannot refuse the `bind`, the filter refuses the `listen`.
        let errno = [Errno::ENOSYS, Errno::EACCES][usize::from(knows_ports)];
        assert_fails(errno, TcpListener::bind("127.0.0.1:0"));
        let connected = TcpStream::connect(port.local_addr().unwrap());
        assert_eq!(connected.is_err(), knows_ports);
        let connected = unix::net::UnixStream::connect_addr(&name);
        assert_eq!(connected.is_err(), knows_scopes);
    });
}

#[test]
fn names_threads_and_panics_still_work() {
    let log = in_child(|_| {
        enter().unwrap();
        let mut addresses = ("localhost", 0).to_socket_addrs().unwrap();
        assert!(addresses.any(|address| address.ip().is_loopback()));
        let root = unistd::User::from_uid(0.into()).unwrap().unwrap();
        assert!(!unistd::getgrouplist(c"root", root.gid).unwrap().is_empty());
        // libc finds the main thread's stack there, which Cedar asks about before it recurses.
        assert!(
            fs::read_to_string("/proc/self/maps")
                .unwrap()
                .contains("[stack]")
        );
        assert!(thread::spawn(|| panic!("on purpose")).join().is_err());
    });
    assert!(log.is_none_or(|log| log.contains("on purpose")));
}

#[test]
fn a_kernel_without_landlock_is_named_once_and_the_filter_holds() {
    let log = in_child(|folder| {
        let calls = [(libc::SYS_landlock_create_ruleset, Vec::new())].into();
        let missing = SeccompAction::Errno(libc::ENOSYS as u32);
        let filter = SeccompFilter::new(calls, SeccompAction::Allow, missing, TargetArch::x86_64);
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        enter().unwrap();
        fs::read(folder.join("secret")).unwrap();
        assert_fails(Errno::ENOSYS, fs::write(folder.join("secret"), "lost"));
    });
    assert!(log.is_none_or(|log| log.matches("has no Landlock").count() == 1));
}

#[test]
fn a_link_is_followed_to_the_nearest_folder_that_exists() {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().canonicalize().unwrap();
    for folder in ["etc", "run"] {
        fs::create_dir(root.join(folder)).unwrap();
    }
    let link = root.join("etc/resolv.conf");
    unix::fs::symlink("../run/resolver/resolv.conf", &link).unwrap();
    assert_eq!(folder_behind(&link), Some(root.join("run")));
    fs::create_dir(root.join("run/resolver")).unwrap();
    assert_eq!(folder_behind(&link), Some(root.join("run/resolver")));
    assert_eq!(folder_behind(Path::new("/no/such/file")), None);
}
