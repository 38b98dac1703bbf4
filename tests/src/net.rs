//! Loopback ports, and the runtime behind the blocking API.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};
use tokio::task::{JoinHandle, JoinSet};

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .enable_all()
        .build()
        .expect("a tokio runtime")
});

/// A TCP port that stays ours while a program that listens on it starts or restarts.
///
/// It lies below the range that the kernel hands out, and holding the UDP port of the same number
/// keeps other test processes from choosing it.
pub struct Port {
    address: SocketAddr,
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        (0..1000)
            .find_map(|_| {
                let address =
                    SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(20_000..32_000)));
                let claim = UdpSocket::bind(address).ok()?;
                TcpListener::bind(address).ok()?;
                Some(Self {
                    address,
                    _claim: claim,
                })
            })
            .expect("a free loopback port")
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn number(&self) -> u16 {
        self.address.port()
    }
}

/// Serves each connection in a task. Dropping it ends them all.
pub struct Listener {
    address: SocketAddr,
    task: JoinHandle<()>,
}

impl Listener {
    /// Listens on a port of the kernel's choice.
    pub fn start<F>(serve: impl Fn(tokio::net::TcpStream) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        Self::start_on((Ipv4Addr::LOCALHOST, 0).into(), serve)
    }

    pub fn start_on<F>(
        address: SocketAddr,
        serve: impl Fn(tokio::net::TcpStream) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        assert!(address.ip().is_loopback(), "{address} is not loopback");
        let socket = TcpListener::bind(address)
            .unwrap_or_else(|error| panic!("cannot listen on {address}: {error}"));
        socket.set_nonblocking(true).expect("an open socket");
        let address = socket.local_addr().expect("a bound socket");
        let task = RUNTIME.spawn(async move {
            let socket = tokio::net::TcpListener::from_std(socket).expect("inside the runtime");
            let mut connections = JoinSet::new();
            loop {
                if let Ok((stream, _)) = socket.accept().await {
                    let _ = stream.set_nodelay(true);
                    connections.spawn(serve(stream));
                }
                while connections.try_join_next().is_some() {}
            }
        });
        Self { address, task }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.task.abort();
    }
}
