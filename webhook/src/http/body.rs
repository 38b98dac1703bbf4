//! Reads request bodies, within a limit for each and a budget for all of them together.

use std::{sync::Arc, time::Duration};

use axum::body::{Body, HttpBody};
use http::StatusCode;
use http_body_util::BodyExt;
use nodestamp_shared::admission::MAX_REVIEW_BYTES;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

/// Reviews of nodes, and of most Secrets, are well below this.
pub const SMALL_BYTES: usize = 256 * 1024;
/// Small and large bodies have a budget each, so that large ones cannot starve small ones.
const SMALL_BUDGET: usize = 16 << 20;
const LARGE_BUDGET: usize = 64 << 20;
/// Closing on a client that is still sending would lose it our answer.
const DISCARD_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the review has more than {MAX_REVIEW_BYTES} bytes")]
    TooLarge,
    #[error("too many bytes of reviews are under way; try again")]
    NoRoom,
    #[error("the body did not arrive in time")]
    TooSlow,
    #[error("the body broke off")]
    Broken,
}

impl Refusal {
    pub fn status(self) -> StatusCode {
        match self {
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::NoRoom => StatusCode::SERVICE_UNAVAILABLE,
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::Broken => StatusCode::BAD_REQUEST,
        }
    }
}

pub struct Budget {
    small: Arc<Semaphore>,
    large: Arc<Semaphore>,
    read_timeout: Duration,
}

/// A body's share of the budget, which it keeps until this is dropped.
#[derive(Default)]
pub struct Share {
    small: Option<OwnedSemaphorePermit>,
    large: Option<OwnedSemaphorePermit>,
}

impl Budget {
    pub fn new(read_timeout: Duration) -> Self {
        Self {
            small: Semaphore::new(SMALL_BUDGET).into(),
            large: Semaphore::new(LARGE_BUDGET).into(),
            read_timeout,
        }
    }

    pub async fn read(&self, mut body: Body) -> Result<(Vec<u8>, Share), Refusal> {
        let read = timeout(self.read_timeout, self.collect(&mut body))
            .await
            .unwrap_or(Err(Refusal::TooSlow));
        if let Err(Refusal::TooLarge | Refusal::NoRoom) = read {
            let discard = async { while let Some(Ok(_)) = body.frame().await {} };
            timeout(DISCARD_TIME, discard).await.unwrap_or_default();
        }
        read
    }

    async fn collect(&self, body: &mut Body) -> Result<(Vec<u8>, Share), Refusal> {
        let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        let mut share = Share::default();
        // A large body takes its room at once, so that many half-read ones cannot block each other.
        // A small one pays as it arrives, so that a client that only declares it takes no room.
        if declared > SMALL_BYTES {
            self.grow(&mut share, declared)?;
        }
        let mut bytes = Vec::with_capacity(declared);
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame.map_err(|_| Refusal::Broken)?.into_data() else {
                continue;
            };
            self.grow(&mut share, bytes.len() + data.len())?;
            bytes.extend_from_slice(&data);
        }
        Ok((bytes, share))
    }

    /// Makes the share cover `size` bytes.
    fn grow(&self, share: &mut Share, size: usize) -> Result<(), Refusal> {
        if size > MAX_REVIEW_BYTES {
            return Err(Refusal::TooLarge);
        }
        let (budget, held) = if size > SMALL_BYTES || share.large.is_some() {
            share.small = None;
            (&self.large, &mut share.large)
        } else {
            (&self.small, &mut share.small)
        };
        let more = size.saturating_sub(held.as_ref().map_or(0, OwnedSemaphorePermit::num_permits));
        let permit = budget
            .clone()
            .try_acquire_many_owned(more.try_into().unwrap_or(u32::MAX))
            .map_err(|_| Refusal::NoRoom)?;
        match held {
            Some(held) => held.merge(permit),
            None => *held = Some(permit),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn each_budget_is_filled_exactly_and_apart_from_the_other() {
        let budget = Budget::new(Duration::from_secs(60));
        let read = async |size| {
            budget
                .read(Body::from(vec![0; size]))
                .await
                .map(|(_, share)| share)
        };
        let mut shares = Vec::new();
        for (size, room) in [
            (MAX_REVIEW_BYTES, LARGE_BUDGET),
            (SMALL_BYTES, SMALL_BUDGET),
        ] {
            for _ in 0..room / size {
                shares.push(read(size).await.unwrap());
            }
            assert_eq!(read(size).await.err(), Some(Refusal::NoRoom));
        }
        assert_eq!(read(1).await.err(), Some(Refusal::NoRoom));
        shares.clear();
        assert!(read(1).await.is_ok() && read(MAX_REVIEW_BYTES).await.is_ok());
    }

    #[tokio::test]
    async fn a_body_of_unknown_length_has_the_same_limit() {
        let budget = Budget::new(Duration::from_secs(60));
        let chunked = |last: usize| {
            let chunks =
                [1, MAX_REVIEW_BYTES - 1, last].map(|size| Ok::<_, std::io::Error>(vec![0; size]));
            Body::from_stream(futures::stream::iter(chunks))
        };
        assert_eq!(
            budget.read(chunked(0)).await.unwrap().0.len(),
            MAX_REVIEW_BYTES
        );
        assert_eq!(budget.read(chunked(1)).await.err(), Some(Refusal::TooLarge));
    }
}
