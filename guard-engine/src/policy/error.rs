//! What is wrong with a policy, and where.

use serde_saphyr::{Location, Spanned};

/// Displays as `file:line:column: cause`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}:{}:{}: {}", fault.line, fault.column, fault.cause)]
pub struct PolicyError {
    file: String,
    fault: Fault,
}

impl PolicyError {
    pub fn file(&self) -> &str {
        &self.file
    }

    /// Counted from 1.
    pub fn line(&self) -> u64 {
        self.fault.line
    }

    /// Counted from 1, in characters.
    pub fn column(&self) -> u64 {
        self.fault.column
    }

    pub fn cause(&self) -> &str {
        &self.fault.cause
    }
}

/// An error that has yet to learn its file's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Fault {
    line: u64,
    column: u64,
    cause: String,
}

impl Fault {
    pub fn new(line: u64, column: u64, cause: impl Into<String>) -> Self {
        Self {
            line: line.max(1),
            column: column.max(1),
            // A cause may quote the file, and must stay one harmless line.
            cause: cause.into().replace(char::is_control, " "),
        }
    }

    pub fn located(location: Location, cause: impl Into<String>) -> Self {
        Self::new(location.line(), location.column(), cause)
    }

    pub fn at<T>(value: &Spanned<T>, cause: impl Into<String>) -> Self {
        Self::located(value.defined, cause)
    }

    pub fn in_file(self, file: &str) -> PolicyError {
        PolicyError {
            file: file.to_owned(),
            fault: self,
        }
    }
}
