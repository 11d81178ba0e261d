//! The lab: a real Kubernetes control plane, a simulated AWS, and the shipped binary between them.
//!
//! What goes wrong in the lab panics, which fails a test and unwinds through the clean-up.

pub mod admission;
pub mod agent;
pub mod aws;
pub mod chaos;
pub mod chart;
mod fixtures;
pub mod http_proxy;
pub mod kube;
mod lab;
pub mod process;
pub mod proxy;
pub mod receiver;
pub mod released;
mod rollouts;
pub mod slow_link;
pub mod standalone;

use std::time::{Duration, Instant};

pub use fixtures::{DRAIN_HOOK, Host, merged};
pub use lab::{CLUSTER, Lab, QUEUE};
pub use rollouts::{BAD_IMAGE, SECRET_TAG};

const PATIENCE: Duration = Duration::from_secs(60);

/// A file of the repository. Checkouts may share a target folder, so the one that built this may not be the one in use.
pub fn source(path: &str) -> std::path::PathBuf {
    let built_in = || concat!(env!("CARGO_MANIFEST_DIR"), "/../..").to_owned();
    std::path::Path::new(&variable("LAB_CHECKOUT").unwrap_or_else(built_in)).join(path)
}

pub fn read_json(path: &str) -> serde_json::Value {
    serde_json::from_slice(&std::fs::read(source(path)).expect("a file of the repository"))
        .expect("JSON")
}

/// The actions of these parts of the shipped IAM policy.
pub fn iam_actions(parts: &[&str]) -> std::collections::BTreeSet<String> {
    let policy = read_json("infra/terraform/actions.json");
    let statements = parts.iter().flat_map(|part| {
        policy[part]
            .as_object()
            .expect("a part of the policy")
            .values()
    });
    statements
        .flat_map(kube::items)
        .filter_map(|action| action.as_str().map(str::to_owned))
        .collect()
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub async fn until(what: &str, condition: impl AsyncFnMut() -> bool) {
    until_within(PATIENCE, what, condition).await;
}

pub async fn until_within(limit: Duration, what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !condition().await {
        assert!(
            began.elapsed() < limit,
            "gave up after {limit:?} waiting until {what}"
        );
        tokio::time::sleep(
            (began.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(250)),
        )
        .await;
    }
}

/// The status and body, or `None` if nothing answers.
pub async fn http_get(url: &str) -> Option<(u16, String)> {
    static CLIENT: std::sync::LazyLock<reqwest::Client> = std::sync::LazyLock::new(|| {
        let builder = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .pool_max_idle_per_host(0);
        builder
            .timeout(Duration::from_secs(10))
            .build()
            .expect("an HTTP client")
    });
    let response = CLIENT.get(url).send().await.ok()?;
    Some((response.status().as_u16(), response.text().await.ok()?))
}

/// Puts this many messages on the queue: half junk, and half warnings for other people's instances.
pub fn flood(world: &mut aws::World, count: usize) {
    for _ in 0..count / 2 {
        let id = world.id("i");
        let foreign = world.spot_warning(&id, 0);
        world.send(QUEUE, foreign);
        world.send(QUEUE, "{ junk");
    }
}
