//! `contact`: whom a refusal tells its reader to ask.

use super::error::Fault;
use super::typed::Spanned;
use crate::sanitise::visible;

/// Every refusal repeats it twice, and a model reads it.
const MAX_BYTES: usize = 256;

/// `None` if it is absent or blank.
pub(super) fn compile(source: Option<&Spanned<String>>) -> Result<Option<String>, Fault> {
    let Some(source) = source else {
        return Ok(None);
    };
    let text = source.value.trim();
    if text.len() > MAX_BYTES || text.contains(char::is_control) || visible(text) != text {
        let cause =
            format!("`contact` must be one line of visible text, of {MAX_BYTES} bytes at most");
        return Err(Fault::at(source, cause));
    }
    Ok((!text.is_empty()).then(|| text.to_owned()))
}
