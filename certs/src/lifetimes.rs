//! How long certificates last, and the pauses of a rotation that follow from that.

use std::time::Duration;

use crate::Error;

#[derive(Clone, Copy, Debug)]
pub struct Lifetimes {
    pub(crate) ca: Duration,
    pub(crate) serving: Duration,
}

impl Lifetimes {
    pub fn new(ca: Duration, serving: Duration) -> Result<Self, Error> {
        // A certificate's dates have whole seconds, which is too coarse for anything shorter.
        if serving < Duration::from_secs(10) || ca < serving {
            return Err(Error::Lifetimes);
        }
        Ok(Self { ca, serving })
    }

    /// How long a new CA must have been in the `caBundle` before its certificate is served, so that
    /// every API server has seen it. Well inside the third of its life that the old one has left.
    pub fn settling(&self) -> Duration {
        (self.serving / 8).min(Duration::from_secs(10))
    }

    /// How long a replaced CA stays trusted: time for every replica to move on.
    pub(crate) fn overlap(&self) -> Duration {
        (self.ca / 2).min(Duration::from_secs(3600))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lifetimes_that_leave_no_time_to_rotate_are_refused() {
        let new =
            |ca, serving| Lifetimes::new(Duration::from_secs(ca), Duration::from_secs(serving));
        assert!(new(10, 10).is_ok());
        assert!(matches!(new(100, 9), Err(Error::Lifetimes)));
        assert!(matches!(new(10, 11), Err(Error::Lifetimes)));
    }
}
