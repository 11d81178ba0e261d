//! An admission webhook for one lab's pods or Nodes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::{Lab, until};

pub enum Verdict {
    Allow,
    Refuse(u16, &'static str),
    /// The API server lets the write through after its default of 10 seconds.
    Hang,
}

/// Once it is dropped, every write is let through.
pub struct Webhook(#[expect(dead_code)] JoinSet<()>);

struct Tls(TcpListener, TlsAcceptor);

impl axum::serve::Listener for Tls {
    type Io = TlsStream<TcpStream>;
    type Addr = std::net::SocketAddr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            if let Ok((stream, address)) = self.0.accept().await
                && let Ok(stream) = self.1.accept(stream).await
            {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<Self::Addr> {
        self.0.local_addr()
    }
}

impl Lab {
    /// `judge` gets each AdmissionReview's request that the agent causes on these resources, such as `pods/eviction`.
    pub async fn admission(
        &self,
        resources: &[&str],
        judge: impl Fn(&Value) -> Verdict + Clone + Send + Sync + 'static,
    ) -> Webhook {
        let identity =
            rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).expect("a certificate");
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        let tls = rustls::ServerConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()
        .expect("TLS versions")
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key.into());
        let listener = TcpListener::bind("127.0.0.1:0")
            .await
            .expect("a loopback port");
        let url = format!("https://{}", listener.local_addr().expect("a bound port"));

        let is_called = Arc::new(AtomicBool::new(false));
        let noted = is_called.clone();
        let router = axum::Router::new().fallback(async move |body: String| {
            noted.store(true, Ordering::SeqCst);
            let request = &serde_json::from_str::<Value>(&body).expect("an AdmissionReview")["request"];
            let response = match if request["kind"]["kind"] == "ConfigMap" { Verdict::Allow } else { judge(request) } {
                Verdict::Allow => json!({"uid": request["uid"], "allowed": true}),
                Verdict::Refuse(code, message) => json!({"uid": request["uid"], "allowed": false, "status": {"code": code, "message": message}}),
                Verdict::Hang => std::future::pending().await,
            };
            let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
            ([("content-type", "application/json")], review.to_string())
        });
        let listener = Tls(
            listener,
            Arc::new(tls.expect("a usable certificate")).into(),
        );
        let mut task = JoinSet::new();
        task.spawn(async move { drop(axum::serve(listener, router).await) });

        // Labs share a cluster, so it concerns only this lab's accounts, and the ConfigMap that shows it to be in force.
        let namespace = self.namespace();
        let ours = format!(
            "request.userInfo.username.contains(':{}:') || request.name == 'probe-{namespace}'",
            self.accounts_namespace()
        );
        let resources = [resources, &["configmaps"]].concat();
        let webhook = json!({
            "name": "admission.lab.example", "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Ignore",
            "clientConfig": {"url": url, "caBundle": STANDARD.encode(identity.cert.pem())},
            "rules": [{"apiGroups": [""], "apiVersions": ["*"], "operations": ["*"], "resources": resources}],
            "matchConditions": [{"name": "ours", "expression": ours}],
        });
        self.kube.apply(json!({"kind": "ValidatingWebhookConfiguration", "metadata": {"name": namespace}, "webhooks": [webhook]})).await;
        until("the webhook is in force", async || {
            let data = json!({"at": fastrand::u32(..).to_string()});
            self.kube.apply(json!({"kind": "ConfigMap", "metadata": {"name": format!("probe-{namespace}")}, "data": data})).await;
            is_called.load(Ordering::SeqCst)
        }).await;
        Webhook(task)
    }
}
