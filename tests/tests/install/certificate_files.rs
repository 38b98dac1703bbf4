use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use nodestamp_tests::pki::{Ca, Pair};
use nodestamp_tests::{Replica, Run, eventually, programs, scratch_dir, scratch_file, unique};

use crate::handshakes;

fn server(cert: &str, key: &str) -> Run {
    let policy = scratch_file("policy.yaml", "version: 1");
    Run::new(programs::built("nodestamp-webhook")).args([
        "--policy-file",
        &policy,
        "--tls-cert",
        cert,
        "--tls-key",
        key,
    ])
}

fn start(server: Run) -> Replica {
    let replica = Replica::start(server.into_command());
    replica.wait_until_ready();
    replica
}

/// Updates a volume as the kubelet does: a new directory, and `..data` renamed to point at it.
fn mount(volume: &Path, pair: &Pair) {
    let generation = unique("..generation");
    fs::create_dir(volume.join(&generation)).unwrap();
    for (name, content) in [("tls.crt", &pair.cert), ("tls.key", &pair.key)] {
        fs::write(volume.join(&generation).join(name), content).unwrap();
        if !volume.join(name).is_symlink() {
            symlink(format!("..data/{name}"), volume.join(name)).unwrap();
        }
    }
    symlink(generation, volume.join("..data_tmp")).unwrap();
    fs::rename(volume.join("..data_tmp"), volume.join("..data")).unwrap();
}

#[test]
fn a_swapped_mount_is_served_and_a_bad_pair_keeps_the_old_one() {
    let (volume, old, new) = (scratch_dir("volume"), Ca::generate(), Ca::generate());
    let (old_pair, new_pair) = (old.server(&["127.0.0.1"]), new.server(&["127.0.0.1"]));
    mount(&volume, &old_pair);
    let replica = start(server(
        &format!("{}/tls.crt", volume.display()),
        &format!("{}/tls.key", volume.display()),
    ));
    let serves = |ca: &Ca| handshakes(replica.address(), &ca.pem(), None);
    assert!(serves(&old) && !serves(&new));

    mount(
        &volume,
        &Pair {
            cert: new_pair.cert.clone(),
            key: old_pair.key,
        },
    );
    eventually("the bad pair is reported", || {
        replica
            .log()
            .contains("the key does not fit the certificate")
    });
    assert!(serves(&old) && replica.is_ready());

    mount(&volume, &new_pair);
    eventually("the new pair is served", || serves(&new));
}

#[test]
fn a_bad_pair_at_the_start_is_an_error_that_names_the_files() {
    let (cert, _) = Ca::generate().server(&["127.0.0.1"]).files();
    let output = server(&cert, &cert)
        .args(["--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0"])
        .output();
    assert_ne!(output.code, 0);
    output
        .stderr_has(&cert)
        .stderr_has("not an unencrypted PEM private key");
}

#[test]
fn a_client_ca_admits_only_its_clients_and_can_be_replaced() {
    let [serving, first, second] = [(); 3].map(|()| Ca::generate());
    let (cert, key) = serving.server(&["127.0.0.1"]).files();
    let client_ca = scratch_file("ca.crt", first.pem());
    let replica = start(server(&cert, &key).args(["--client-ca", &client_ca]));
    let admits = |ca: Option<&Ca>| {
        handshakes(
            replica.address(),
            &serving.pem(),
            ca.map(|ca| ca.client("apiserver", &[])),
        )
    };
    assert!(admits(Some(&first)));
    assert!(!admits(Some(&second)));
    assert!(!admits(None));

    fs::write(&client_ca, second.pem()).unwrap();
    eventually("the new CA's client is admitted", || admits(Some(&second)));
    assert!(!admits(Some(&first)));
}
