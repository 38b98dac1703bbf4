//! The `oidc` auth provider. The issuer hands out a service account's token, which the API server knows.

use std::convert::Infallible;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use nodestamp_tests::net::Listener;
use nodestamp_tests::pki::Ca;
use serde_json::{Value, json};
use tokio_rustls::TlsAcceptor;

use super::table::*;

#[derive(Clone, Copy)]
enum ClientLogin {
    InHeader,
    InForm,
}

/// It takes each refresh token once: `r+0`, then `r+1`, and so on.
struct Issuer {
    listener: Listener,
    authority: String,
    refreshes: Arc<Mutex<u32>>,
}

impl Issuer {
    fn start(login: ClientLogin) -> Self {
        let ca = Ca::generate();
        let acceptor = TlsAcceptor::from(ca.server(&["127.0.0.1"]).server_config());
        let refreshes = Arc::new(Mutex::new(0));
        let (counter, id_token) = (refreshes.clone(), BOB.token.as_str());
        let listener = Listener::start(move |socket| {
            let (acceptor, counter) = (acceptor.clone(), counter.clone());
            async move {
                let Ok(stream) = acceptor.accept(socket).await else {
                    return;
                };
                let service = hyper::service::service_fn(|request| {
                    answer(request, login, &counter, id_token)
                });
                let _ = hyper::server::conn::http1::Builder::new()
                    .serve_connection(TokioIo::new(stream), service)
                    .await;
            }
        });
        Self {
            listener,
            authority: ca.pem(),
            refreshes,
        }
    }

    fn refreshes(&self) -> u32 {
        *self.refreshes.lock().unwrap()
    }

    /// A user whose ID token has expired, with `changes` to the provider's config.
    fn row(&self, name: &str, changes: Value) -> Row {
        let expired = format!("eyJ.{}.x", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp":1000}"#));
        let mut config = json!({
            "idp-issuer-url": format!("https://{}/", self.listener.address()),
            "idp-certificate-authority-data": base64(&self.authority),
            "client-id": "cli", "client-secret": "s&t", "id-token": expired, "refresh-token": "r+0",
        });
        json_patch::merge(&mut config, &changes);
        row(name)
            .user(json!({"auth-provider": {"name": "oidc", "config": config}}))
            .runs_as(&BOB.user)
    }
}

async fn answer(
    request: http::Request<Incoming>,
    login: ClientLogin,
    refreshes: &Mutex<u32>,
    id_token: &str,
) -> Result<http::Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    let form = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
    let has = |field: &str| form.split('&').any(|it| it == field);
    let knows_client = match login {
        ClientLogin::InHeader => head
            .headers
            .get("authorization")
            .is_some_and(|it| *it == format!("Basic {}", base64("cli:s%26t"))),
        ClientLogin::InForm => has("client_id=cli") && has("client_secret=s%26t"),
    };
    let mut refreshes = refreshes.lock().unwrap();
    let (code, body) = if head.uri == "/.well-known/openid-configuration" {
        let host = head.headers["host"].to_str().unwrap();
        (
            200,
            json!({"token_endpoint": format!("https://{host}/token")}),
        )
    } else if knows_client
        && has("grant_type=refresh_token")
        && has(&format!("refresh_token=r%2B{refreshes}"))
    {
        *refreshes += 1;
        (
            200,
            json!({"access_token": "a", "id_token": id_token, "refresh_token": format!("r+{refreshes}")}),
        )
    } else {
        (
            400,
            json!({"error": "invalid_grant", "error_description": form}),
        )
    };
    let response = http::Response::builder()
        .status(code)
        .header("content-type", "application/json");
    Ok(response.body(body.to_string().into()).unwrap())
}

fn read(path: &Path) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(path).unwrap()).unwrap()
}

fn tokens(config: &mut Value) -> &mut Value {
    &mut config["users"][0]["user"]["auth-provider"]["config"]
}

#[test]
fn a_valid_id_token_is_used_and_a_spent_refresh_token_is_explained() {
    let issuer = Issuer::start(ClientLogin::InHeader);
    agree([
        issuer
            .row("valid", json!({"id-token": ANN.token}))
            .runs_as(&ANN.user),
        issuer
            .row("a token comes first", json!({}))
            .and_user(json!({"token": ANN.token}))
            .runs_as(&ANN.user),
        issuer
            .row("spent", json!({"refresh-token": "hunter2"}))
            .fails("refused the refresh token (invalid_grant); log in again"),
        issuer
            .row("no refresh token", json!({"refresh-token": null}))
            .fails("the ID token has expired"),
        issuer
            .row(
                "an untrusted issuer",
                json!({"idp-certificate-authority-data": base64(Ca::generate().pem())}),
            )
            .fails("invalid peer certificate"),
    ]);
    assert_eq!(issuer.refreshes(), 0);
}

#[test]
fn a_rotated_refresh_token_is_saved_and_each_program_goes_on_from_the_others() {
    for login in [ClientLogin::InHeader, ClientLogin::InForm] {
        let issuer = Issuer::start(login);
        let row = issuer.row("", json!({}));
        let folder = row.write();
        let path = folder.join("config");
        for (turn, program) in (1..).zip([Program::Nodestamp, Program::Kubectl, Program::Nodestamp])
        {
            row.check(program, &folder);
            let mut saved = read(&path);
            assert_eq!(tokens(&mut saved)["refresh-token"], format!("r+{turn}"));
            row.check(program, &folder);
            assert_eq!(issuer.refreshes(), turn);
            tokens(&mut saved)["id-token"] = "".into();
            fs::write(&path, saved.to_string()).unwrap();
        }
    }
}

#[test]
fn saving_changes_only_the_tokens_in_the_users_own_file_even_past_a_dead_lock() {
    let issuer = Issuer::start(ClientLogin::InHeader);
    let lookalikes = json!({"name": "012", "user": {"token": "no", "password": "1e3", "username": "null", "x": [1, true]}});
    let row = issuer
        .row("", json!({}))
        .entry("users", lookalikes)
        .file("first", "current-context: it\n")
        .file("link.lock", "")
        .variable("KUBECONFIG", "$DIR/first:$DIR/link");
    let folder = row.write();
    let path = folder.join("config");
    symlink(&path, folder.join("link")).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    let mut wanted = read(&path);
    json_patch::merge(
        tokens(&mut wanted),
        &json!({"id-token": BOB.token, "refresh-token": "r+1"}),
    );

    row.check(Program::Nodestamp, &folder);
    assert_eq!(read(&path), wanted);
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o640
    );
    assert!(folder.join("link").is_symlink());
    assert_eq!(
        fs::read_to_string(folder.join("first")).unwrap(),
        "current-context: it\n"
    );
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 4);
    row.check(Program::Kubectl, &folder);
}

#[test]
fn tokens_that_cannot_be_saved_are_used_with_a_warning() {
    let issuer = Issuer::start(ClientLogin::InHeader);
    let row = issuer.row("", json!({})).flags("--kubeconfig /dev/stdin");
    let folder = row.write();
    let run = row.command(Program::Nodestamp, &folder);
    let output = run.stdin(fs::read(folder.join("config")).unwrap()).output();
    let output = output.stderr_has("warning: cannot save the renewed OIDC tokens");
    assert_eq!(row.judge(Program::Nodestamp, &output), None);
}
