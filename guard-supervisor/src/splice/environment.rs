//! Sets environment variables in a process that is held at exec.
//!
//! A new program finds at its stack pointer the count of its arguments, pointers to them, pointers
//! to its variables, and the auxiliary vector (System V ABI, "Initial Process Stack"). A changed
//! copy goes below that, and moving the stack pointer puts it in force all at once.

use super::{Error, Memory, Result, Seized};
use crate::cpu::Registers;

/// The copy has to fit in the 128 KiB of stack that the kernel maps ahead.
const MAX_WORDS: usize = 8192;
const STACK_ALIGNMENT: u64 = 16;

pub fn set_variables(seized: &Seized, variables: &[(String, String)]) -> Result<()> {
    if variables.is_empty() {
        return Ok(());
    }
    let [thread] = seized.threads[..] else {
        return Err(Error::RanOn);
    };
    let (registers, memory) = (Registers::of(thread)?, seized.memory());
    let top = registers.syscall().sp;
    if top != guard_host::process::stat(thread)?.startstack {
        return Err(Error::RanOn);
    }
    let mut stack = vec![0_u64; MAX_WORDS];
    let len = memory.read_some(top, bytemuck::cast_slice_mut(&mut stack))?;
    stack.truncate(len / size_of::<u64>());
    let [arguments, old, auxiliary] = split(&stack).ok_or(Error::Interfered)?;

    let is_replaced = |entry| (variables.iter()).any(|(name, _)| defines(memory, entry, name));
    let mut words = arguments.to_vec();
    words.extend(old.iter().filter(|entry| !is_replaced(**entry)));
    let mut bottom = top;
    for (name, value) in variables {
        let entry = format!("{name}={value}\0");
        bottom = bottom.saturating_sub(entry.len() as u64);
        memory.write(bottom, entry.as_bytes())?;
        words.push(bottom);
    }
    words.push(0);
    words.extend(auxiliary);
    let bytes: &[u8] = bytemuck::cast_slice(&words);
    bottom = bottom.saturating_sub(bytes.len() as u64) & !(STACK_ALIGNMENT - 1);
    memory.write(bottom, bytes)?;
    Ok(registers.with_stack_pointer(bottom).store(thread)?)
}

/// The arguments with their count and end, the variables alone, and the auxiliary vector.
fn split(stack: &[u64]) -> Option<[&[u64]; 3]> {
    let count = usize::try_from(*stack.first()?).ok()?;
    let (arguments, rest) = stack.split_at_checked(count.checked_add(2)?)?;
    let (variables, rest) = rest.split_at(rest.iter().position(|pointer| *pointer == 0)?);
    let rest = rest.get(1..)?;
    let last = (rest.iter().step_by(2)).position(|kind| *kind == libc::AT_NULL)?;
    Some([arguments, variables, rest.get(..2 * (last + 1))?])
}

fn defines(memory: Memory, entry: u64, name: &str) -> bool {
    let mut start = vec![0; name.len() + 1];
    memory.read_some(entry, &mut start).is_ok() && start.strip_suffix(b"=") == Some(name.as_bytes())
}
