//! Follows a policy in a file.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};

use futures::Stream;
use nodestamp_shared::{
    input::invalid::Invalid,
    policy::{MAX_POLICY_BYTES, Policy, check_link},
};
use tokio::{task::spawn_blocking, time::sleep};

const POLL: Duration = Duration::from_millis(200);
/// Room for a policy at its limit, indented inside a manifest or saved as UTF-16.
const MAX_FILE_BYTES: usize = 4 * MAX_POLICY_BYTES;

type Content = Result<Vec<u8>, Invalid>;

/// All that one load has read.
#[derive(Clone)]
struct Snapshot {
    path: PathBuf,
    main: Content,
    included: Vec<(String, Content)>,
}

/// Gives the policy now, and again after each change of the file or of one that it includes.
pub fn follow(path: PathBuf) -> impl Stream<Item = Result<Policy, Invalid>> {
    futures::stream::unfold(
        (path, None),
        async |(path, last): (PathBuf, Option<Snapshot>)| {
            let (policy, snapshot) = match &last {
                None => load(path.clone()).await?,
                Some(last) => next_version(last).await?,
            };
            Some((policy, (path, Some(snapshot))))
        },
    )
}

/// The first half of a policy can be a policy too, so this waits until the files have stopped changing.
async fn next_version(last: &Snapshot) -> Option<(Result<Policy, Invalid>, Snapshot)> {
    while last.lasts().await? {}
    loop {
        let (policy, snapshot) = load(last.path.clone()).await?;
        if snapshot.lasts().await? {
            return Some((policy, snapshot));
        }
    }
}

/// `None` if the runtime is shutting down.
async fn load(path: PathBuf) -> Option<(Result<Policy, Invalid>, Snapshot)> {
    let load = move || {
        let (main, mut included) = (read(&path), Vec::new());
        let mut beside = |name: &str| {
            let content = read_beside(&path, name);
            included.push((name.to_owned(), content.clone()));
            content
        };
        let policy = (main.clone()).and_then(|bytes| Policy::from_file_with(&bytes, &mut beside));
        (
            policy,
            Snapshot {
                path,
                main,
                included,
            },
        )
    };
    spawn_blocking(load).await.ok()
}

impl Snapshot {
    /// Whether the files still read the same after a moment.
    async fn lasts(&self) -> Option<bool> {
        sleep(POLL).await;
        let Self {
            path,
            main,
            included,
        } = self.clone();
        let is_same = move || {
            let mut files = included.iter();
            read(&path) == main && files.all(|(name, old)| read_beside(&path, name) == *old)
        };
        spawn_blocking(is_same).await.ok()
    }
}

fn read_beside(policy: &Path, name: &str) -> Content {
    let resolve = |name| {
        let path = policy.with_file_name(name);
        path.canonicalize()
            .map_err(|error| unreadable(&path, &error))
    };
    let file = resolve(name)?;
    check_link(&resolve(".")?, name, &file)?;
    read(&file)
}

fn read(path: &Path) -> Content {
    let mut bytes = Vec::new();
    let limit = MAX_FILE_BYTES as u64 + 1;
    match File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes)) {
        Ok(length) if length <= MAX_FILE_BYTES => Ok(bytes),
        Ok(_) => Err(Invalid::new(format!(
            "{} has more than {MAX_FILE_BYTES} bytes",
            path.display()
        ))),
        Err(error) => Err(unreadable(path, &error)),
    }
}

fn unreadable(path: &Path, error: &std::io::Error) -> Invalid {
    Invalid::new(format!("cannot read {}: {error}", path.display()))
}
