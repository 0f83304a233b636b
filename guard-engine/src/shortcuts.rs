//! Whether the engine takes its shortcuts: the filters and vector loops that only save time.
//!
//! It always does, except in the test that compares its verdicts with those of a plain scan.

#[cfg(test)]
thread_local! {
    pub static ARE_TAKEN: std::cell::Cell<bool> = const { std::cell::Cell::new(true) };
}

#[cfg(test)]
pub fn are_taken() -> bool {
    ARE_TAKEN.get()
}

#[cfg(not(test))]
pub const fn are_taken() -> bool {
    true
}
