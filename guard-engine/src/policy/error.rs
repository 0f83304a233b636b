//! What is wrong with a policy, and where.

use super::typed::Spanned;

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

/// A [`PolicyError`] without the name of its file, which the caller adds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Fault {
    /// Set if the fault is in a file that the policy names.
    file: Option<String>,
    line: u64,
    column: u64,
    cause: String,
}

impl Fault {
    pub fn new(line: u64, column: u64, cause: impl Into<String>) -> Self {
        Self {
            file: None,
            line: line.max(1),
            column: column.max(1),
            // A cause may quote the file, and must stay one harmless line.
            cause: cause.into().replace(char::is_control, " "),
        }
    }

    /// At the character that follows this start of a file.
    pub fn after(before: &str, cause: impl Into<String>) -> Self {
        let line = before.split('\n').count();
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        Self::new(line as u64, column as u64, cause)
    }

    pub fn at<T>(value: &Spanned<T>, cause: impl Into<String>) -> Self {
        Self::new(value.defined.line(), value.defined.column(), cause)
    }

    /// Says that the line and column are those of a file that the policy names.
    pub fn in_named_file(self, path: &str) -> Self {
        Self {
            file: Some(path.replace(char::is_control, "?")),
            ..self
        }
    }

    pub fn in_file(mut self, file: &str) -> PolicyError {
        PolicyError {
            file: self.file.take().unwrap_or_else(|| file.to_owned()),
            fault: self,
        }
    }
}
