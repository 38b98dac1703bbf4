//! What kube-proxy does for a Service: each new connection goes to the next ready replica.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::net::TcpStream;

use super::Replica;
use crate::net::Listener;

pub struct Forwarder {
    backends: Arc<Backends>,
    listener: Listener,
}

#[derive(Default)]
struct Backends {
    replicas: Mutex<Vec<Arc<Replica>>>,
    turn: AtomicUsize,
}

impl Forwarder {
    pub fn start(address: SocketAddr) -> Self {
        let backends = Arc::<Backends>::default();
        let shared = backends.clone();
        let listener = Listener::start_on(address, move |mut client| {
            let backends = shared.clone();
            async move {
                if let Ok(Some(address)) =
                    tokio::task::spawn_blocking(move || backends.pick()).await
                    && let Ok(mut server) = TcpStream::connect(address).await
                {
                    let _ = server.set_nodelay(true);
                    let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
                }
            }
        });
        Self { backends, listener }
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.address()
    }

    pub fn replicas(&self) -> MutexGuard<'_, Vec<Arc<Replica>>> {
        self.backends.replicas()
    }
}

impl Backends {
    fn replicas(&self) -> MutexGuard<'_, Vec<Arc<Replica>>> {
        self.replicas.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn pick(&self) -> Option<SocketAddr> {
        let mut replicas = self.replicas().clone();
        replicas.retain(|replica| replica.is_running());
        let first = self
            .turn
            .fetch_add(1, Ordering::Relaxed)
            .checked_rem(replicas.len())?;
        replicas.rotate_left(first);
        replicas
            .iter()
            .find(|replica| replica.is_ready())
            .map(|replica| replica.address())
    }
}
