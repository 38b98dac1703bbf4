//! Deleting a Secret and creating another in its place, without ending up with neither.

use std::time::Duration;

use nodestamp_shared::edits::secret::SecretEdit;
use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::model::untyped::map_of;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::Pipeline;
use super::fate::{Fate, SendError};
use crate::cluster::{ApiError, Commit, Target, retry_delay, version_of};
use crate::console::interrupt;

/// How long to go on trying while the Secret may be gone and the server does not answer.
const PERSISTENCE: Duration = Duration::from_secs(30);
const FIRST_DELAY: Duration = Duration::from_millis(400);

impl Pipeline<'_> {
    pub(super) async fn recreate(
        &self,
        target: &Target,
        old: &Value,
        new: &Value,
        commit: Commit,
    ) -> Result<Value, SendError> {
        let cluster = &self.cluster;
        interrupt::outlive_the_terminal();
        // The server finds the name taken only after validation and admission have passed.
        match cluster.create(target, new, Commit::DryRun).await {
            Err(error) if error.code() != Some(409) => return Err(error.into()),
            _ => {}
        }
        if commit == Commit::DryRun {
            cluster.delete(target, old, commit).await?;
            return Ok(new.clone());
        }
        self.delete_for_certain(target, old).await?;
        let error = match self.create_persistently(target, new).await {
            Ok(stored) => return Ok(stored),
            Err(error) => error,
        };
        let failure = format!("cannot create the new Secret: {error}");
        let restored = self
            .create_persistently(target, &SecretEdit::recreatable(old))
            .await;
        Err(SendError::Final(match restored {
            Ok(_) => Invalid::new(format!("{failure}; the old one was put back")),
            Err(error) if error.code() == Some(409) => {
                Invalid::new(format!("{failure}; another Secret has the name now"))
            }
            Err(error) => Invalid::new(format!(
                "{failure}; the old one is deleted and could not be put back: {error}"
            ))
            .hint("create it again with all of its keys"),
        }))
    }

    /// A delete whose answer is lost may be carried out later, when nobody is left to create the new
    /// Secret. So it is sent again until the old one is gone, or has changed and is safe from it.
    async fn delete_for_certain(&self, target: &Target, old: &Value) -> Result<(), SendError> {
        let mut lost = match self.cluster.delete(target, old, Commit::Store).await {
            Err(error) if Fate::of(&error) != Fate::NotApplied => error,
            answer => return Ok(answer.map(drop)?),
        };
        let mut fate = Fate::of(&lost);
        let mut round = 0;
        let deadline = Instant::now() + PERSISTENCE;
        loop {
            match self.cluster.get(target).await {
                Ok(None) => return Ok(()),
                Ok(Some(now))
                    if version_of(&now) != version_of(old)
                        || fate.seen_unchanged() == Fate::NotApplied =>
                {
                    return Err(lost.into());
                }
                _ => {}
            }
            if Instant::now() > deadline {
                let message = format!(
                    "{lost}; the old Secret may yet be deleted, and no new one was created"
                );
                return Err(SendError::Final(Invalid::new(message).hint(
                    "look at it, and run the command again with all of its keys",
                )));
            }
            sleep(retry_delay(round, FIRST_DELAY)).await;
            round += 1;
            lost = match self.cluster.delete(target, old, Commit::Store).await {
                Ok(_) => return Ok(()),
                Err(error) => error,
            };
            fate = fate.max(Fate::of(&lost));
        }
    }

    async fn create_persistently(
        &self,
        target: &Target,
        object: &Value,
    ) -> Result<Value, ApiError> {
        let deadline = Instant::now() + PERSISTENCE;
        let (mut round, mut server_errors) = (0, 0);
        loop {
            let error = match self.cluster.create(target, object, Commit::Store).await {
                Ok(stored) => return Ok(stored),
                Err(error) => error,
            };
            // An earlier attempt, whose answer was lost, may have created it.
            if let Ok(Some(stored)) = self.cluster.get(target).await
                && stored["type"] == object["type"]
                && map_of(&stored["data"]) == map_of(&object["data"])
            {
                return Ok(stored);
            }
            server_errors += u32::from(error.code().is_some());
            let passing = error.is_passing();
            if !passing || server_errors >= 3 || Instant::now() > deadline {
                return Err(error);
            }
            sleep(retry_delay(round, FIRST_DELAY)).await;
            round += 1;
        }
    }
}
