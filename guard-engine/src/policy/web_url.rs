//! The address of a service that the agent calls.

use url::Url;

use super::error::Fault;
use super::typed::Spanned;

pub(super) fn web_url(text: &Spanned<String>) -> Result<Url, Fault> {
    let url = Url::parse(&text.value).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| Fault::at(text, "expected an http or https URL"))
}
