//! Has a process that is about to be killed write its own last words.
//!
//! Root never writes to a user's descriptor itself: that may be a file which only root can change.

use std::time::Duration;

use super::{
    Result, Seized,
    inject::{Call, Injector},
    swap::{Guest, SCRATCH_BYTES},
};

const WRITE: Call = ("write", libc::SYS_write);
/// For a reader that has let its pipe fill up.
const PATIENCE: Duration = Duration::from_secs(1);

/// Writes each text that fits in a page to the descriptor of that number.
pub fn tell(seized: &mut Seized, texts: &[(i32, &[u8])]) -> Result<()> {
    let memory = seized.memory();
    let mut guest = Guest::enter(Injector::new(seized)?, memory)?;
    guest.injector.give_up_after(PATIENCE);
    for &(descriptor, text) in texts {
        let len = text.len() as u64;
        if (1..=SCRATCH_BYTES).contains(&len) {
            memory.write(guest.scratch, text)?;
            (guest.injector).call(WRITE, &[descriptor as u64, guest.scratch, len])?;
        }
    }
    Ok(())
}
