//! The scalable vector registers (SVE), which any syscall cuts down to their low 128 bits.

use guard_host::sys::ptrace::{read_registers, write_registers};
use nix::{Result, errno::Errno, unistd::Pid};

/// The usual set, and the one of streaming mode. At most one is in use.
const NT_ARM_SVE: u32 = 0x405;
const NT_ARM_SSVE: u32 = 0x40B;
/// Enough for the longest vectors that the architecture allows.
const MAX_BYTES: usize = 16 << 10;
/// In `struct user_sve_header`.
const FLAGS_AT: usize = 12;
const SVE_PT_REGS_SVE: u8 = 1;

/// The registers that a syscall does not keep. A thread that was stopped in its own code needs them.
pub struct Vectors(Option<(u32, Vec<u8>)>);

impl Vectors {
    pub fn of(thread: Pid) -> Result<Self> {
        for set in [NT_ARM_SVE, NT_ARM_SSVE] {
            let mut bytes = vec![0; MAX_BYTES];
            match read_registers(thread, set, &mut bytes) {
                Ok(len) => bytes.truncate(len),
                // The CPU or the kernel has no such registers.
                Err(Errno::EINVAL) => continue,
                Err(errno) => return Err(errno),
            }
            if (bytes.get(FLAGS_AT)).is_some_and(|flags| flags & SVE_PT_REGS_SVE != 0) {
                return Ok(Self(Some((set, bytes))));
            }
        }
        Ok(Self(None))
    }

    pub fn store(&self, thread: Pid) -> Result<()> {
        (self.0.iter()).try_for_each(|(set, bytes)| write_registers(thread, *set, bytes))
    }
}
