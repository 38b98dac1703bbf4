//! A write that failed, and whether it may have been applied all the same.

use nodestamp_shared::input::invalid::Invalid;

use crate::cluster::ApiError;

/// How the API server words a 500 when etcd may yet commit the write. Only the message tells.
const STORAGE_FAILURES: [&str; 3] = [
    "etcdserver:",
    "rpc error:",
    "could not be completed at this time",
];

pub(super) enum SendError {
    Api(ApiError),
    /// Not to be tried again.
    Final(Invalid),
}

impl From<ApiError> for SendError {
    fn from(error: ApiError) -> Self {
        Self::Api(error)
    }
}

/// What may have become of the writes sent for the version in hand, from the most certain on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fate {
    /// None was applied, and none will be.
    NotApplied,
    /// The server has finished with them all, so reading the object tells whether one was applied.
    Unread,
    /// One may still be applied, for as long as the object keeps this version.
    InFlight,
}

impl Fate {
    pub(super) fn of(error: &ApiError) -> Self {
        match error {
            _ if !error.is_in_doubt() => Self::NotApplied,
            // A 500 is the API server's last word, unless it passes on that its storage gave none.
            ApiError::Status { code: 500, message }
                if !STORAGE_FAILURES.iter().any(|sign| message.contains(sign)) =>
            {
                Self::Unread
            }
            _ => Self::InFlight,
        }
    }

    /// The fate once a read has shown that the object still has its version.
    pub(super) fn seen_unchanged(self) -> Self {
        match self {
            Self::NotApplied | Self::Unread => Self::NotApplied,
            Self::InFlight => Self::InFlight,
        }
    }

    /// The error to give up with.
    pub(super) fn failure(self, cause: &ApiError) -> Invalid {
        match self {
            Self::NotApplied => Invalid::new(cause.to_string()),
            Self::Unread | Self::InFlight => in_doubt(cause),
        }
    }
}

pub(super) fn in_doubt(cause: impl std::fmt::Display) -> Invalid {
    Invalid::new(format!("{cause}; the change may or may not have been made"))
        .hint("look at the object before you try again")
}
