//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use http::header::CONTENT_TYPE;
use http::{StatusCode, Uri};

use super::metrics::metrics;

/// What the server asks the agent on each request. An empty list of problems means healthy.
pub trait Probes: Send + Sync + 'static {
    fn not_ready(&self) -> Vec<String>;
    fn wedged(&self) -> Vec<String>;
    /// Brings the gauges up to date. They are rebuilt for each scrape, so what is gone leaves no series behind.
    fn measure(&self);
}

fn verdict(problems: Vec<String>) -> (StatusCode, String) {
    if problems.is_empty() {
        (StatusCode::OK, "ok\n".to_owned())
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, problems.join("\n") + "\n")
    }
}

/// `json_probe` is one more path for the liveness probe, which answers in JSON.
pub fn router(probes: Arc<dyn Probes>, json_probe: Option<String>) -> Router {
    static SCRAPE: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let answer = move |uri: Uri| {
        let text = "text/plain; version=0.0.4";
        let json = "application/json";
        let (kind, (status, body)) = match uri.path() {
            path if Some(path) == json_probe.as_deref() => match verdict(probes.wedged()) {
                (StatusCode::OK, _) => (json, (StatusCode::OK, r#"{"health":"OK"}"#.to_owned())),
                (status, problems) => (
                    json,
                    (status, serde_json::json!({"health": problems}).to_string()),
                ),
            },
            "/readyz" => (text, verdict(probes.not_ready())),
            "/healthz" => (text, verdict(probes.wedged())),
            "/metrics" => {
                let _one_at_a_time = SCRAPE.lock();
                probes.measure();
                (text, (StatusCode::OK, metrics().render()))
            }
            _ => (
                text,
                (
                    StatusCode::NOT_FOUND,
                    "try /metrics, /healthz or /readyz\n".to_owned(),
                ),
            ),
        };
        std::future::ready((status, [(CONTENT_TYPE, kind)], body))
    };
    Router::new().fallback(get(answer))
}
