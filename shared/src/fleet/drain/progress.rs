//! How a closed node fares: what it waits for, when it gives its turn up, and when it has stalled.

use std::time::Duration;

use jiff::Timestamp;

use super::Stage;
use crate::fleet::{emptying::Obstacle, engine::Fleet, message::Notice};

/// How long after any drain's last progress a node that only waits keeps the turn from others.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long it keeps the turn once nothing moves anywhere.
const SHORT_TURN: Duration = Duration::from_secs(3);
/// How long after giving the turn up a node asks for it again.
const RETRY: Duration = Duration::from_secs(3);

impl Fleet {
    pub(super) fn note_progress(&mut self, name: &str, now: Timestamp) {
        self.drains.last_progress = Some(now);
        if let Some(closed) = self.closed(name) {
            closed.last_progress = Some(now);
        }
    }

    pub(super) fn rest_or_yield(&mut self, name: &str, obstacles: Vec<Obstacle>, now: Timestamp) {
        let is_blocked = obstacles.iter().all(Obstacle::blocks);
        self.note_obstacles(name, obstacles, now);
        let Some(drain) = &mut self.drains.current else {
            return;
        };
        let is_moving = (self.drains.last_progress).is_some_and(|last| now < last + PATIENCE);
        if !is_blocked && (is_moving || now < drain.began + SHORT_TURN) {
            drain.stage = Stage::Resting {
                until: now + drain.rest,
            };
            return;
        }
        let retry_at = now + RETRY.max(drain.rest);
        if let Some(closed) = self.closed(name) {
            closed.retry_at = Some(retry_at);
        }
        self.abandon(name, now);
    }

    fn note_obstacles(&mut self, name: &str, mut obstacles: Vec<Obstacle>, now: Timestamp) {
        obstacles.sort_by_key(|obstacle| !obstacle.blocks());
        let rule = self
            .members
            .get(name)
            .and_then(|member| member.due.drained().next())
            .map(|it| it.step.rule().to_owned());
        let rule = rule.unwrap_or_default();
        let timeout = self.policy.rollout_of(&rule).drain_timeout;
        // A node that only waits for a workload is not stuck while that moves off other nodes.
        let elsewhere = self
            .drains
            .last_progress
            .filter(|_| !obstacles.iter().any(Obstacle::blocks));
        let Some(closed) = self.closed(name) else {
            return;
        };
        let is_stalled = closed
            .last_progress
            .max(elsewhere)
            .is_some_and(|last| last + timeout <= now);
        let was_stalled = std::mem::replace(&mut closed.is_stalled, is_stalled);
        let waits_for = obstacles
            .first()
            .map(|obstacle| obstacle.text().to_owned())
            .unwrap_or_default();
        closed.obstacles = obstacles;
        self.changed = true;
        if is_stalled && !was_stalled {
            self.tell(Notice::DrainStalled {
                node: name.to_owned(),
                rule,
                waits_for,
            });
        }
    }
}
