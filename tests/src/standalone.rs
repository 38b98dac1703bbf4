//! The server with no cluster: a policy file, certificate files, and admission alone.

use std::net::TcpStream;
use std::process::Command;
use std::sync::{Arc, LazyLock};

use rustls::{ClientConnection, StreamOwned};

use crate::pki::{self, Ca};
use crate::{Api, DEADLINE, Replica, Response, Run, programs, scratch_file};

pub struct Standalone {
    replica: Replica,
    client: Api,
    pub policy_file: String,
}

impl Standalone {
    /// Signs the certificate of every one.
    pub fn ca() -> &'static Ca {
        static CA: LazyLock<Ca> = LazyLock::new(Ca::generate);
        &CA
    }

    pub fn start(policy: &str, args: &[&str]) -> Self {
        let run = Run::new(programs::built("nodestamp-webhook")).args(args);
        Self::with_command(run.into_command(), policy)
    }

    /// Adds the files and addresses to `command`, and returns once the server is ready.
    pub fn with_command(mut command: Command, policy: &str) -> Self {
        let (cert, key) = Self::ca().server(&["127.0.0.1"]).files();
        let policy_file = scratch_file("policy.yaml", policy);
        command.args(["--policy-file", &policy_file]);
        command.args(["--tls-cert", &cert, "--tls-key", &key]);
        let replica = Replica::start(command);
        replica.wait_until_ready();
        let url = format!("https://{}", replica.address());
        Self {
            client: Api::new(&url, &Self::ca().pem(), None, None),
            replica,
            policy_file,
        }
    }

    pub fn post(&self, path: &str, body: impl Into<bytes::Bytes>) -> Response {
        self.client.request("POST", path, "application/json", body)
    }

    /// A new connection, for what an HTTP client would not send. Its first use shakes hands.
    pub fn connect(&self) -> StreamOwned<ClientConnection, TcpStream> {
        let config = Arc::new(pki::client_config(&Self::ca().pem(), None));
        let address = self.replica.address();
        let socket = TcpStream::connect(address).expect("the server listens");
        socket
            .set_read_timeout(Some(DEADLINE))
            .expect("an open socket");
        let tls =
            ClientConnection::new(config, address.ip().into()).expect("a valid configuration");
        StreamOwned::new(tls, socket)
    }
}

impl std::ops::Deref for Standalone {
    type Target = Replica;

    fn deref(&self) -> &Replica {
        &self.replica
    }
}
