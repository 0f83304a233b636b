//! Requests to an HTTP upstream's origin, which alone may get its credentials and cookies.

use std::{cell::RefCell, time::SystemTime};

use hyper::{StatusCode, header::LOCATION};
use reqwest::{Client, Request, Response, Url};

use super::cookies::Cookies;

const MAX_REDIRECTS: usize = 5;

/// Sends a request with the session's cookies, and follows redirects within its origin.
pub async fn execute(
    client: &Client,
    cookies: &RefCell<Cookies>,
    mut request: Request,
) -> reqwest::Result<Response> {
    let mut redirects = 0;
    loop {
        let (url, again) = (request.url().clone(), request.try_clone());
        (cookies.borrow()).attach(request.headers_mut(), url.path(), SystemTime::now());
        let response = client.execute(request).await?;
        (cookies.borrow_mut()).store(response.headers(), url.path(), SystemTime::now());
        let next = again.zip(redirect_target(&url, &response));
        let Some((again, target)) = next.filter(|_| redirects < MAX_REDIRECTS) else {
            return Ok(response);
        };
        (request, redirects) = (again, redirects + 1);
        *request.url_mut() = target;
    }
}

/// Only these two statuses say that the same request should be sent again.
fn redirect_target(from: &Url, response: &Response) -> Option<Url> {
    let keeps_method = matches!(
        response.status(),
        StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT
    );
    let location = response.headers().get(LOCATION).filter(|_| keeps_method)?;
    let mut target = from.join(location.to_str().ok()?).ok()?;
    // A server behind a proxy that ends TLS takes its own scheme for `http`.
    if from.scheme() == "https" && target.scheme() == "http" {
        target.set_scheme("https").ok()?;
    }
    (target.origin() == from.origin()).then_some(target)
}
