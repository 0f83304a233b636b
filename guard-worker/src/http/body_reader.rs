//! Reads a body into memory, within a size, a pace and one user's share.

use std::{rc::Rc, time::Duration};

use bytes::Bytes;
use guard_engine::{Cleared, Unjudged};
use http_body_util::BodyExt;
use hyper::{
    StatusCode,
    body::{Body, Incoming},
};

use super::OutgoingBody;
use crate::quota::{Pool, Reservation, UserQuota};

/// The quota that a user's bodies are charged to, over all their connections.
#[derive(Clone)]
pub struct BodyQuota(Rc<UserQuota>);

/// The bytes of a [`BodyQuota`] that one reader has in use, until it is dropped.
pub struct BodyReservation(Reservation);

/// Why a body could not be read into memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    #[error("it is larger than the limit")]
    Oversize,
    #[error("too much of this user's traffic is being inspected at once")]
    OverQuota,
    #[error("it stopped arriving")]
    Stalled,
    #[error("it was cut short or badly framed")]
    Broken,
}

impl ReadError {
    pub fn status(self) -> StatusCode {
        match self {
            Self::Oversize => StatusCode::PAYLOAD_TOO_LARGE,
            Self::OverQuota => StatusCode::SERVICE_UNAVAILABLE,
            Self::Stalled => StatusCode::REQUEST_TIMEOUT,
            Self::Broken => StatusCode::BAD_REQUEST,
        }
    }
}

/// For a caller of the gateway, which has limits of its own on how many there are.
impl Default for BodyQuota {
    fn default() -> Self {
        Self(UserQuota::standalone())
    }
}

impl BodyQuota {
    pub fn of(user: Rc<UserQuota>) -> Self {
        Self(user)
    }

    pub fn reserve(&self) -> BodyReservation {
        BodyReservation(self.0.reserve(Pool::Http))
    }
}

impl BodyReservation {
    pub fn resize(&mut self, bytes: usize) -> Result<(), ReadError> {
        self.0
            .resize(bytes)
            .then_some(())
            .ok_or(ReadError::OverQuota)
    }
}

/// Reads a body into memory, and charges it to a user's quota.
pub struct BodyReader {
    body: Incoming,
    read: Vec<u8>,
    is_whole: bool,
    reservation: BodyReservation,
    /// The longest pause between two pieces.
    time_limit: Duration,
}

impl BodyReader {
    pub fn new(body: Incoming, quota: &BodyQuota, time_limit: Duration) -> Self {
        Self {
            is_whole: body.is_end_stream(),
            body,
            read: Vec::new(),
            reservation: quota.reserve(),
            time_limit,
        }
    }

    /// What has been read, and whether that is all.
    pub(crate) fn so_far(&self) -> (&[u8], bool) {
        (&self.read, self.is_whole)
    }

    pub(crate) async fn read_more(&mut self) -> Result<(), ReadError> {
        let next = tokio::time::timeout(self.time_limit, self.body.frame()).await;
        match next.map_err(|_| ReadError::Stalled)? {
            None => self.is_whole = true,
            Some(Err(_)) => return Err(ReadError::Broken),
            Some(Ok(frame)) => {
                let piece = frame.into_data().unwrap_or_default();
                self.reservation.resize(self.read.len() + piece.len())?;
                self.read.extend_from_slice(&piece);
                self.is_whole = self.body.is_end_stream();
            }
        }
        Ok(())
    }

    /// The bytes count against the user for as long as `self` lives.
    pub async fn read_all(&mut self, limit: usize) -> Result<Bytes, ReadError> {
        loop {
            // A declared length is refused before it is read.
            if self.body.size_hint().lower() > limit as u64 || self.read.len() > limit {
                return Err(ReadError::Oversize);
            }
            if self.is_whole {
                return Ok(std::mem::take(&mut self.read).into());
            }
            self.read_more().await?;
        }
    }

    /// Lets the body go on as it arrives.
    pub fn pass(self) -> OutgoingBody {
        if self.is_whole {
            OutgoingBody::whole(Cleared::unjudged(self.read, Unjudged::NotMcp))
        } else {
            OutgoingBody::passing(self.read.into(), self.body)
        }
    }
}
