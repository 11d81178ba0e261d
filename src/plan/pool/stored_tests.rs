//! What one release stores, every later one has to read. These forms may be added to, and never changed.

use serde_json::{Value, json};

use super::full::desired::revision;
use crate::model::api::rollout_state::RolloutState;
use crate::model::facts::pool_spec::Volume;
use crate::model::provision::{Build, Market};

#[test]
fn a_builds_revision_never_changes_or_an_upgrade_would_roll_every_pool() {
    let build = Build {
        secret: "fleet/bootstrap".into(),
        image: "ami-1".into(),
        volumes: vec![Volume {
            size: 20,
            ..Volume::default()
        }],
        market: Market::Spot {
            max_price: "0.1".into(),
        },
        metadata: Some(Default::default()),
        private_dns: Some(Default::default()),
        ..Build::default()
    };
    assert_eq!(revision(&build), "dc21837298");
}

#[test]
fn the_rollout_annotation_reads_whole() {
    let time = "2026-01-02T03:04:05Z";
    let stored = json!({
        "noticedAt": time, "since": time, "asked": true, "superseded": "id", "restart": "monday", "restartedAt": time, "template": "lt-1", "baseline": 2, "outdated": 3,
        "full": {"revision": "b", "adopted": "a", "adoptedAt": time, "tags": ["team"], "securityGroups": ["sg-1"]},
    });
    let state: RolloutState = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(state.text().parse::<Value>().unwrap(), stored);
}
