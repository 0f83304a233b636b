//! Has a process that is about to be killed write its own last words.
//!
//! Root never writes to a user's descriptor itself: that may be a file which only root can change.

use std::time::Duration;

use super::{
    Result, Seized,
    inject::{Call, Injector},
    swap::{SCRATCH_BYTES, SwapScratch},
};

const WRITE: Call = ("write", libc::SYS_write);
/// For a reader that has let its pipe fill up.
const TIMEOUT: Duration = Duration::from_secs(1);

/// Writes a text to the descriptor of that number, if it fits in a page.
pub fn tell(seized: &mut Seized, descriptor: i32, text: &[u8]) -> Result<()> {
    let len = text.len() as u64;
    if len > SCRATCH_BYTES {
        return Ok(());
    }
    let memory = seized.memory();
    let mut scratch = SwapScratch::enter(Injector::new(seized)?, memory)?;
    scratch.injector.give_up_after(TIMEOUT);
    memory.write(scratch.scratch, text)?;
    (scratch.injector).call(WRITE, &[descriptor as u64, scratch.scratch, len])?;
    Ok(())
}
