//! A pool with Ignition through S3, which CAPA has made, goes to `Full` and back.

use lab::{Lab, until};
use serde_json::json;

use super::{host_control_plane, own, timed};

const BUCKET: &str = "boot";

/// Gives the user data that names it.
async fn rotate(lab: &Lab, token: &str) -> String {
    lab.ignition_secret(token).await;
    until("the template names the new object", async || {
        let (stub, objects) = (
            lab.user_data(),
            lab.aws.read(|world| world.buckets[BUCKET].clone()),
        );
        objects
            .iter()
            .any(|(key, object)| object.body == token && stub.contains(key))
    })
    .await;
    lab.user_data()
}

fn versions_by(lab: &Lab, author: &str) -> usize {
    lab.aws.read(|world| {
        let calls = world.calls.iter();
        calls
            .filter(|call| call.key == author && call.action == "CreateLaunchTemplateVersion")
            .count()
    })
}

pub async fn changes_hands(lab: &Lab, version: &str) {
    lab.cluster_with_bucket(json!({"name": BUCKET, "controlPlaneIAMInstanceProfile": "control", "nodesIAMInstanceProfiles": ["nodes"]})).await;
    host_control_plane(lab).await;
    lab.ignition_pool(2, json!({"version": version}), "first")
        .await;
    let hosts = lab.joined("web", 2).await;
    own(lab, "Shared").await;
    let _agent = lab.agent_with(&["--resync-period=2s"]).await;
    lab.settled(&hosts).await;
    let capas = [lab.user_data(), rotate(lab, "second").await];

    let round_trip = async {
        own(lab, "Full").await;
        lab.pool_condition("web", "Provisioned", "AsDeclared").await;
        lab.resyncs(3).await;
        assert_eq!(
            lab.user_data(),
            capas[1],
            "the takeover changed the user data"
        );
        let made = versions_by(lab, "CAPA");
        assert_eq!(
            rotate(lab, "first").await,
            capas[0],
            "our stub is not CAPA's"
        );

        own(lab, "Shared").await;
        lab.scale("web", 3).await;
        let after = lab.joined("web", 3).await;
        lab.resyncs(3).await;
        assert_eq!(
            lab.user_data(),
            capas[0],
            "the handback changed the user data"
        );
        assert_eq!(
            versions_by(lab, "CAPA"),
            made,
            "CAPA found our version wanting"
        );
        assert_eq!(rotate(lab, "second").await, capas[1]);
        lab.resyncs(3).await;
        assert!(
            lab.refreshes().is_empty() && after.starts_with(&hosts),
            "the pool was rolled"
        );
    };
    timed(
        &format!(
            "Ignition {version} in S3: taken over and handed back with equal user data, and no roll"
        ),
        round_trip,
    )
    .await;
}
