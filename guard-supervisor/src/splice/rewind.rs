//! Undoes the read that held the first frame, and completes a write that the stop cut short.

use guard_common::{Flow, Shape, Syscall, syscalls};
use nix::unistd::Pid;
use rustix::fs::OFlags;

use super::{Descriptors, Error, Result, Seized};
use crate::cpu::{self, Registers};

/// Signal handlers that may have been stacked over the read before the stop.
const MAX_NESTED_HANDLERS: usize = 64;

/// Where a thread keeps the state in which its read returned.
pub enum ReadState {
    Registers,
    /// A signal came with the stop, so the state is in its handler's frame, at this address.
    SignalFrame(u64),
}

/// Proof that a thread has run none of its own code since a read returned.
pub struct UnseenRead {
    thread: Pid,
    call: Syscall,
    state: ReadState,
}

impl Seized {
    pub fn unseen_read(&self, thread: Pid, call: &Syscall) -> Result<UnseenRead> {
        if !self.has_thread(thread) {
            return Err(Error::RanOn);
        }
        let found = |state| {
            Ok(UnseenRead {
                thread,
                call: *call,
                state,
            })
        };
        let expected = [call.result, call.sp, call.ip];
        let now = self.syscall_of(thread)?;
        if [now.result, now.sp, now.ip] == expected && now.args == call.args {
            return found(ReadState::Registers);
        }
        let mut frame = now.sp;
        for _ in 0..MAX_NESTED_HANDLERS {
            let saved = [cpu::FRAME_RESULT, cpu::FRAME_SP, cpu::FRAME_IP].map(|offset| {
                self.memory()
                    .read::<u64>(frame.wrapping_add(offset))
                    .unwrap_or(0)
            });
            if saved == expected {
                return found(ReadState::SignalFrame(frame));
            }
            [_, frame, _] = saved;
        }
        Err(Error::RanOn)
    }

    /// Makes the thread read again when it goes on, and wipes what it had read.
    pub fn rewind(
        &self,
        UnseenRead {
            thread,
            call,
            state,
        }: UnseenRead,
    ) -> Result<()> {
        let memory = self.memory();
        for (address, len) in memory.buffers(&call, Flow::READ) {
            memory.write(address, &vec![0; len])?;
        }
        match state {
            ReadState::Registers => Ok(Registers::of(thread)?.repeating(&call).store(thread)?),
            ReadState::SignalFrame(frame) => {
                let (ip, result) = (cpu::address_of(&call), cpu::before_result(&call));
                memory.write(frame + cpu::FRAME_RESULT, &result.to_ne_bytes())?;
                memory.write(frame + cpu::FRAME_IP, &ip.to_ne_bytes())
            }
        }
    }

    /// Takes over the rest of any blocking write to `inode` that the stop cut short.
    ///
    /// The thread is told that it wrote everything, so the caller must send what is returned.
    pub fn finish_cut_writes(&self, table: &Descriptors, inode: u64) -> Result<Vec<u8>> {
        let mut rest = Vec::new();
        self.extend_cut_writes(table, inode, |unwritten| {
            rest.extend_from_slice(unwritten);
            unwritten.len()
        })?;
        Ok(rest)
    }

    /// Offers the rest of each such write to `send`, and tells the thread how much more that took.
    pub fn extend_cut_writes(
        &self,
        table: &Descriptors,
        inode: u64,
        mut send: impl FnMut(&[u8]) -> usize,
    ) -> Result<()> {
        for &thread in &self.threads {
            let call = self.syscall_of(thread)?;
            let Some((number, Shape::Buffer | Shape::Vectors | Shape::Message)) =
                syscalls::transfer(&call, Flow::WRITE)
            else {
                continue;
            };
            let blocking = table.get(number as i32).is_some_and(|descriptor| {
                descriptor.inode == inode && !descriptor.flags.contains(OFlags::NONBLOCK)
            });
            if !blocking || call.result as i64 <= 0 {
                continue;
            }
            // One that is too large to take over stays short, as after any signal.
            let all = Syscall {
                result: u64::MAX,
                ..call
            };
            let Ok(bytes) = self.memory().transferred(&all, Flow::WRITE) else {
                continue;
            };
            if let Some(unwritten @ [_, ..]) = bytes.get(call.result as usize..) {
                let written = call.result + send(unwritten) as u64;
                Registers::of(thread)?.with_result(written).store(thread)?;
            }
        }
        Ok(())
    }

    /// Whether a thread is blocked in a write, which a seize would cut short.
    pub fn is_writing(pid: Pid) -> bool {
        let Ok(tasks) = std::fs::read_dir(format!("/proc/{pid}/task")) else {
            return false;
        };
        tasks.flatten().any(|task| {
            let text = std::fs::read_to_string(task.path().join("syscall")).unwrap_or_default();
            let number = text
                .split(' ')
                .next()
                .and_then(|number| number.parse().ok());
            number.is_some_and(|number| {
                let call = Syscall {
                    number,
                    ..bytemuck::Zeroable::zeroed()
                };
                syscalls::transfer(&call, Flow::WRITE).is_some()
            })
        })
    }
}
