//! Follows a policy in a file.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use futures::Stream;
use nodestamp_shared::{
    input::invalid::Invalid,
    policy::{MAX_POLICY_BYTES, Policy},
};
use tokio::io::AsyncReadExt;

const POLL: Duration = Duration::from_millis(200);
/// Room for a policy at its limit, indented inside a manifest or saved as UTF-16.
const MAX_FILE_BYTES: usize = 4 * MAX_POLICY_BYTES;

type Content = Result<Vec<u8>, Invalid>;

/// Gives the policy now, and again after each change of the file.
pub fn follow(path: PathBuf) -> impl Stream<Item = Result<Policy, Invalid>> {
    futures::stream::unfold(
        (path, None),
        async |(path, last): (PathBuf, Option<Content>)| {
            let content = match &last {
                None => read(&path).await,
                Some(last) => next_version(&path, last).await,
            };
            let policy = content.clone().and_then(|bytes| Policy::from_file(&bytes));
            Some((policy, (path, Some(content))))
        },
    )
}

/// The first half of a policy can be a policy too, so this waits until the file has stopped changing.
async fn next_version(path: &Path, last: &Content) -> Content {
    let mut seen = last.clone();
    loop {
        tokio::time::sleep(POLL).await;
        let before = std::mem::replace(&mut seen, read(path).await);
        if seen == before && seen != *last {
            return seen;
        }
    }
}

async fn read(path: &Path) -> Result<Vec<u8>, Invalid> {
    let mut bytes = Vec::new();
    let read = async {
        tokio::fs::File::open(path)
            .await?
            .take(MAX_FILE_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
            .await
    };
    match read.await {
        Ok(length) if length <= MAX_FILE_BYTES => Ok(bytes),
        Ok(_) => Err(Invalid::new(format!(
            "{} has more than {MAX_FILE_BYTES} bytes",
            path.display()
        ))),
        Err(error) => Err(Invalid::new(format!(
            "cannot read {}: {error}",
            path.display()
        ))),
    }
}
