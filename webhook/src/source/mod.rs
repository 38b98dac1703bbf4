//! What is in force: the last good policy, what people have set by hand, and the leader's holds.

mod file;
mod last_good;

use std::{path::PathBuf, sync::Arc};

use futures::{Stream, StreamExt, stream::LocalBoxStream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, ResourceExt};
use nodestamp_shared::{
    Map,
    fleet::{
        control::{self, Control},
        ledger::{self, Ledger},
        status,
    },
    input::invalid::Invalid,
    policy::{self, CONFIG_MAP_KEY, PAUSED_ANNOTATION, Policy},
};
use tokio::{sync::watch, time::timeout};
use tracing::{error, info, warn};

pub use self::last_good::LastGood;
use crate::cluster::{self, config_map};

#[derive(Clone, Default)]
pub struct InForce {
    /// The last good policy.
    pub policy: Option<Arc<Policy>>,
    /// The same, restrained by the leader's holds.
    pub for_admission: Option<Arc<Policy>>,
    /// Whether the leader has judged it. Until then, joining nodes get the one before.
    pub is_judged: bool,
    /// Why the stored policy is not that one.
    pub error: Option<String>,
    pub paused: bool,
    pub control: Control,
}

impl InForce {
    /// Whether the source has been read, with whatever result.
    pub fn is_known(&self) -> bool {
        self.policy.is_some() || self.error.is_some()
    }
}

/// Where the policy comes from.
pub enum Origin {
    /// The name of a ConfigMap.
    ConfigMap(String),
    File(PathBuf),
}

enum News {
    Policy(Box<Result<Policy, Invalid>>),
    /// Of the annotation on the policy's ConfigMap.
    Paused(bool),
    Control(Control),
    Ledger(Ledger),
    PauseExpired,
}

/// News that takes effect all at once.
type Batch = Vec<News>;

/// The latest news of each kind. `None` is none yet.
#[derive(Default)]
struct Latest {
    policy: Option<Arc<Policy>>,
    /// Those before it, of which the leader may have judged one last. Joining nodes get that.
    earlier: Vec<Arc<Policy>>,
    error: Option<String>,
    paused: bool,
    control: Option<Control>,
    ledger: Option<Ledger>,
    /// When the pause that was last published ends by itself.
    pause_end: Option<Timestamp>,
}

/// For a server with no cluster. Returns only if the file can no longer be followed.
pub async fn follow_alone(path: PathBuf, in_force: watch::Sender<InForce>) {
    let mut latest = Latest::default();
    let mut policies = std::pin::pin!(file::follow(path));
    while let Some(policy) = policies.next().await {
        if latest.take_policy(policy.and_then(Policy::without_cluster)) {
            latest.log_error();
            latest.publish(&in_force);
        }
    }
}

/// Returns only if the sources can no longer be followed.
pub async fn follow(
    client: Client,
    namespace: &str,
    origin: Origin,
    in_force: watch::Sender<InForce>,
) {
    let api = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    let is_stored = matches!(origin, Origin::ConfigMap(_));
    let mut news = futures::stream::select_all(match origin {
        Origin::ConfigMap(name) => vec![stored_news(&api, name), ledger_news(&api)],
        Origin::File(path) => vec![file_news(path), control_news(&api), ledger_news(&api)],
    });
    let mut latest = Latest::default();
    while let Some(batch) = next_news(&mut news, latest.pause_end).await {
        let error_before = latest.error.clone();
        let mut has_changed = false;
        for item in batch {
            has_changed |= latest.take(item);
        }
        if !has_changed {
            continue;
        }
        if latest.error != error_before {
            if is_stored && latest.policy.is_none() {
                let install = cluster::own_user(client.clone()).await.uid;
                latest.policy = LastGood::read(&api, &install).await.policy;
            }
            latest.log_error();
        }
        // Otherwise a replica could start to admit in spite of a pause or a hold.
        if !is_stored || (latest.control.is_some() && latest.ledger.is_some()) {
            if latest.awaits_judgement() && latest.judged_earlier().is_none() {
                let install = cluster::own_user(client.clone()).await.uid;
                let LastGood { policy, previous } = LastGood::read(&api, &install).await;
                latest.earlier.extend(previous.into_iter().chain(policy));
            }
            latest.publish(&in_force);
        }
    }
}

async fn next_news(
    news: &mut (impl Stream<Item = Batch> + Unpin),
    pause_end: Option<Timestamp>,
) -> Option<Batch> {
    let Some(end) = pause_end else {
        return news.next().await;
    };
    let left = end.duration_since(Timestamp::now());
    let next = timeout(left.try_into().unwrap_or_default(), news.next());
    next.await.unwrap_or(Some(vec![News::PauseExpired]))
}

fn file_news(path: PathBuf) -> LocalBoxStream<'static, Batch> {
    file::follow(path)
        .map(|policy| vec![News::Policy(policy.into())])
        .boxed_local()
}

/// The policy and the control come together, so that an edit never overtakes the pause or the
/// exemption that was meant to cover it, nor `resume` the revert that was stored before it.
fn stored_news(api: &Api<ConfigMap>, name: String) -> LocalBoxStream<'static, Batch> {
    let mut last_data = None;
    let versions = config_map::follow_together(api.clone(), name.clone(), control::CONFIG_MAP);
    let news = versions.map(move |(stored, control)| {
        let mut batch = vec![control_in(control)];
        // A deletion changes nothing, so it does not end a pause either.
        if let Some(stored) = &stored {
            let annotation = stored.annotations().get(PAUSED_ANNOTATION);
            batch.push(News::Paused(policy::is_paused(
                annotation.map(String::as_str),
            )));
        }
        let data = stored.map(|stored| stored.data.unwrap_or_default());
        if last_data.as_ref() != Some(&data) {
            batch.push(News::Policy(load(&name, data.as_ref()).into()));
            last_data = Some(data);
        }
        batch
    });
    news.boxed_local()
}

/// `data` is `None` if the ConfigMap of this name does not exist.
fn load(name: &str, data: Option<&Map>) -> Result<Policy, Invalid> {
    let problem = |what: &str| Invalid::new(format!("the ConfigMap {name} {what}"));
    let data = data.ok_or_else(|| problem("does not exist"))?;
    Policy::from_config_map(data).ok_or_else(|| problem(&format!("has no key {CONFIG_MAP_KEY}")))?
}

fn control_news(api: &Api<ConfigMap>) -> LocalBoxStream<'static, Batch> {
    config_map::follow_optional(api.clone(), control::CONFIG_MAP)
        .map(|stored| vec![control_in(stored)])
        .boxed_local()
}

fn control_in(stored: Option<ConfigMap>) -> News {
    let data = stored.and_then(|stored| stored.data);
    News::Control(Control::read(&data.unwrap_or_default()))
}

fn ledger_news(api: &Api<ConfigMap>) -> LocalBoxStream<'static, Batch> {
    config_map::follow_optional(api.clone(), status::CONFIG_MAP)
        .map(|stored| vec![News::Ledger(ledger_in(stored.as_ref()))])
        .boxed_local()
}

/// Without a ledger that can be read, every rule is judged afresh.
pub fn ledger_in(status: Option<&ConfigMap>) -> Ledger {
    config_map::text(status, ledger::KEY)
        .and_then(Ledger::read)
        .unwrap_or_default()
}

impl Latest {
    /// Gives whether it changes what is in force.
    fn take(&mut self, news: News) -> bool {
        match news {
            News::Policy(loaded) => self.take_policy(*loaded),
            News::Paused(paused) => std::mem::replace(&mut self.paused, paused) != paused,
            News::Control(control) => self.control.replace(control) != self.control,
            News::PauseExpired => true,
            News::Ledger(ledger) => {
                let is_new = self
                    .ledger
                    .as_ref()
                    .is_none_or(|old| !old.restrains_like(&ledger));
                self.ledger = Some(ledger);
                is_new
            }
        }
    }

    fn take_policy(&mut self, loaded: Result<Policy, Invalid>) -> bool {
        let error = loaded.as_ref().err().map(Invalid::one_line);
        let has_new_error = std::mem::replace(&mut self.error, error) != self.error;
        let is_new = |new: &Policy| {
            self.policy
                .as_ref()
                .is_none_or(|old| !old.has_texts_of(new))
        };
        let Some(policy) = loaded.ok().filter(is_new) else {
            return has_new_error;
        };
        info!(
            digest = policy.digest(),
            node_rules = policy.node_rules().len(),
            secret_rules = policy.secret_rule_names().count(),
            "policy loaded"
        );
        self.earlier.extend(self.policy.replace(Arc::new(policy)));
        true
    }

    /// Whether the leader has judged some policy, and not this one.
    fn awaits_judgement(&self) -> bool {
        let both = self.ledger.as_ref().zip(self.policy.as_ref());
        both.is_some_and(|(ledger, policy)| {
            *ledger != Ledger::default() && !ledger.has_judged(policy)
        })
    }

    /// The earlier policy that the leader has judged. A replica that is new, or was cut off, may lack it.
    fn judged_earlier(&self) -> Option<&Arc<Policy>> {
        let ledger = self.ledger.as_ref()?;
        self.earlier.iter().rfind(|it| ledger.has_judged(it))
    }

    /// The leader may yet store its judgement of one of the last few.
    fn forget_earlier(&mut self) {
        const KEPT: usize = 3;
        if !self.awaits_judgement() {
            return self.earlier.clear();
        }
        let (judged, last) = (self.judged_earlier(), self.earlier.iter().rev().take(KEPT));
        self.earlier = judged.into_iter().chain(last.rev()).cloned().collect();
    }

    fn log_error(&self) {
        match (&self.error, &self.policy) {
            (Some(error), Some(_)) => {
                warn!(%error, "policy not loaded; the last good one stays in force")
            }
            (Some(error), None) => {
                error!(%error, "policy not loaded; nothing is changed until there is a good one")
            }
            (None, _) => {}
        }
    }

    fn publish(&mut self, in_force: &watch::Sender<InForce>) {
        let control = self.control.clone().unwrap_or_default();
        let now = Timestamp::now();
        let paused = self.paused || control.is_paused(now);
        self.pause_end = control.pause_end(now);
        if paused != in_force.borrow().paused {
            info!(paused, "pause changed");
        }
        if let Some(policy) = self.policy.as_mut().filter(|policy| {
            policy.is_paused() != paused || policy.exemptions() != control.exemptions()
        }) {
            let exempting = Policy::clone(policy).with_exemptions(control.exemptions());
            *policy = Arc::new(exempting.with_pause(paused));
        }
        self.forget_earlier();
        let restrain = |policy: &Arc<Policy>| match &self.ledger {
            Some(ledger) => ledger.restrain(policy, &self.earlier),
            None => policy.clone(),
        };
        in_force.send_replace(InForce {
            policy: self.policy.clone(),
            for_admission: self.policy.as_ref().map(restrain),
            is_judged: self.policy.as_ref().is_some_and(|policy| {
                (self.ledger.as_ref()).is_none_or(|ledger| ledger.has_judged(policy))
            }),
            error: self.error.clone(),
            paused,
            control,
        });
    }
}
