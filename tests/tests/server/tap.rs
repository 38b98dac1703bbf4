//! A replica behind a proxy, to see when it writes to which node, and to spoil its requests.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use nodestamp_tests::{Action, Installation, Proxy, Replica, Request, Setup, paths};

/// The chart and this policy, with no replica yet.
pub fn without_replicas(policy: &str) -> Installation {
    Installation::start(Setup {
        replicas: 0,
        ..Setup::policy(policy)
    })
}

#[derive(Clone, Debug)]
pub struct Write {
    pub node: String,
    pub at: Instant,
}

pub struct Tap {
    pub replica: Arc<Replica>,
    pub proxy: Proxy,
    writes: Arc<Mutex<Vec<Write>>>,
}

impl Tap {
    pub fn start(site: &Installation, args: &[&str]) -> Self {
        Self::spoiling(site, args, |_| Action::Pass)
    }

    pub fn spoiling(
        site: &Installation,
        args: &[&str],
        hook: impl Fn(&Request) -> Action + Send + Sync + 'static,
    ) -> Self {
        let writes = Arc::<Mutex<Vec<Write>>>::default();
        let seen = writes.clone();
        let proxy = Proxy::start(&site.server_identity(), move |request| {
            let write = written_node(request).map(|node| Write {
                node: node.to_owned(),
                at: Instant::now(),
            });
            seen.lock().unwrap().extend(write);
            hook(request)
        });
        let replica = site.spawn_replica(proxy.api(), args);
        replica.wait_until_ready();
        Self {
            replica,
            proxy,
            writes,
        }
    }

    /// Every write to a node that was tried, in order.
    pub fn writes(&self) -> Vec<Write> {
        self.writes.lock().unwrap().clone()
    }

    pub fn writes_to(&self, node: &str) -> Vec<Write> {
        let all = self.writes().into_iter();
        all.filter(|write| write.node == node).collect()
    }
}

pub fn written_node(request: &Request) -> Option<&str> {
    let name = request.path.strip_prefix(paths::NODES)?.strip_prefix('/');
    name.filter(|_| request.is_write())
}

pub fn is_about_the_lease(request: &Request) -> bool {
    request.path.contains("/leases")
}

/// The time from each write to the next. Load can only lengthen it.
pub fn gaps(writes: &[Write]) -> Vec<Duration> {
    writes
        .windows(2)
        .map(|pair| pair[1].at - pair[0].at)
        .collect()
}
