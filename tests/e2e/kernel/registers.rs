//! What the splice must get right about the CPU's registers.

use guard_host::sys::ptrace::{read_registers, write_registers};
use guard_supervisor::splice::{Seized, tell};
use nix::unistd::Pid;

use crate::harness::message::{self, assert_refused, text_of};
use crate::harness::{Agent, Client, POLICY, Wire, command, eventually};

/// The general registers, and each CPU's vector registers: FP, x86's extended state, and SVE.
const SETS: [u32; 4] = [1, 2, 0x202, NT_ARM_SVE];
const NT_ARM_SVE: u32 = 0x405;

fn registers(thread: Pid, set: u32) -> Option<Vec<u8>> {
    let mut bytes = vec![0; 16 << 10];
    let len = read_registers(thread, set, &mut bytes).ok()?;
    bytes.truncate(len);
    Some(bytes)
}

/// Fills the 32 vectors, which follow a `user_sve_header` (Documentation/arch/arm64/sve.rst).
fn fill_scalable_vectors(thread: Pid, mut header: Vec<u8>) {
    let vector_bytes = usize::from(u16::from_ne_bytes([header[8], header[9]]));
    header.truncate(16);
    header[12] |= 1;
    header.resize(16 + 32 * vector_bytes, 0xA5);
    write_registers(thread, NT_ARM_SVE, &header).unwrap();
}

#[test]
fn a_thread_that_is_stopped_in_its_own_code_gets_all_its_registers_back() {
    require!(Kernel);
    let busy = command("perl", &["-e", r#"syswrite STDOUT, "{}\n"; 1 while 1"#]);
    let (process, mut client) = Client::spawn(busy, Wire::Pipes);
    client.receive();
    let time_used = || process.procfs().stat().unwrap().utime;
    let before_loop = time_used();
    eventually(|| {
        (time_used() > before_loop + 1)
            .then_some(())
            .ok_or("it has not run".into())
    });

    let thread = Pid::from_raw(process.procfs().pid);
    let mut seized = Seized::running(thread).unwrap();
    if let Some(header) = registers(thread, NT_ARM_SVE) {
        fill_scalable_vectors(thread, header);
    }
    let before = SETS.map(|set| registers(thread, set));
    assert!(before.iter().flatten().count() >= 2);
    tell(&mut seized, 1, b"{\"injected\":true}\n").unwrap();
    assert_eq!(client.receive()["injected"], true);
    assert_eq!(SETS.map(|set| registers(thread, set)), before);
}

/// Reads with the syscall that its first argument numbers. On arm64 it asks for tagged addresses,
/// and sets the top byte of its buffer's.
const TAGGING_SERVER: &str = r#"
my ($read, $prctl) = map { 0 + $_ } @ARGV;
my $tag = $prctl ? 0x2a << 56 : 0;
$prctl and syscall($prctl, 55, 1, 0, 0, 0) and die "prctl: $!";
my $buffer = "\0" x 4096;
while ((my $len = syscall($read, 0, unpack("Q", pack("P", $buffer)) | $tag, 4096)) > 0) {
    my ($id) = substr($buffer, 0, $len) =~ /"id":(\d+)/;
    syswrite STDOUT, qq({"jsonrpc":"2.0","id":$id,"result":{"content":[{"type":"text","text":"ran"}]}}\n);
}
"#;

#[test]
fn a_first_call_that_is_read_through_a_tagged_pointer_is_refused() {
    require!(Kernel);
    let prctl = libc::SYS_prctl * i64::from(cfg!(target_arch = "aarch64"));
    let [read, prctl] = [libc::SYS_read, prctl].map(|number| number.to_string());
    let agent = Agent::guarding_cgroup(POLICY);
    let server = command("perl", &["-e", TAGGING_SERVER, &read, &prctl]);
    let (_server, mut client) = agent.spawn(&server, Wire::Pipes);
    assert_refused(&client.ask(message::denied_call(1)), 1, "tools.deny");
    assert_eq!(text_of(&client.ask(message::echo(2, "hello"))), "ran");
}
