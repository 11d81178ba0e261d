//! From an AWSMachineTemplate to the AWSMachines cloned from it.

use lab::{CLUSTER, Lab, until};
use serde_json::{Value, json};

const TAGS: &str = "poolwarden.dev/additional-tags";
const GROUPS: &str = "poolwarden.dev/additional-security-groups";

fn spec(tags: Value, groups: &[&str]) -> Value {
    json!({"instanceType": "m5.large", "additionalTags": tags, "additionalSecurityGroups": groups.iter().map(|id| json!({"id": id})).collect::<Vec<_>>()})
}

async fn template(lab: &Lab, spec: Value) {
    let metadata = json!({"name": "workers", "annotations": {"poolwarden.dev/propagate": "true"}});
    lab.kube
        .apply(json!({"kind": "AWSMachineTemplate", "metadata": metadata, "spec": {"template": {"spec": spec}}}))
        .await;
}

async fn clone(lab: &Lab, name: &str, from: &str, spec: Value) {
    let annotations = json!({"cluster.x-k8s.io/cloned-from-name": from, "cluster.x-k8s.io/cloned-from-groupkind": "AWSMachineTemplate.infrastructure.cluster.x-k8s.io"});
    let metadata = json!({"name": name, "annotations": annotations, "labels": {"cluster.x-k8s.io/cluster-name": CLUSTER}});
    lab.kube
        .apply(json!({"kind": "AWSMachine", "metadata": metadata, "spec": spec}))
        .await;
}

async fn has(lab: &Lab, name: &str, wanted: Value) {
    until(&format!("{name} has {wanted}"), async || {
        let spec = lab.kube.get(&format!("awsmachines/{name}")).await["spec"].take();
        ["additionalTags", "additionalSecurityGroups"]
            .iter()
            .all(|field| spec[field] == wanted[field])
    })
    .await;
}

#[tokio::test]
async fn additions_changes_and_removals_arrive_and_what_one_machine_was_given_survives() {
    let lab = Lab::start().await;
    let original = spec(json!({"team": "a", "old": "1"}), &["sg-old"]);
    template(&lab, original.clone()).await;
    clone(&lab, "plain", "workers", original.clone()).await;
    clone(
        &lab,
        "special",
        "workers",
        spec(
            json!({"team": "mine", "old": "1", "own": "1"}),
            &["sg-old", "sg-own"],
        ),
    )
    .await;
    clone(&lab, "stranger", "another", original.clone()).await;
    let _agent = lab.agent().await;

    lab.kube
        .annotate(
            "awsmachinetemplates/workers",
            TAGS,
            Some(r#"{"team": "b", "old": null, "new": "1"}"#),
        )
        .await;
    lab.kube
        .annotate(
            "awsmachinetemplates/workers",
            GROUPS,
            Some(r#"[{"id": "sg-new"}, "sg-own"]"#),
        )
        .await;
    has(
        &lab,
        "plain",
        spec(json!({"team": "b", "new": "1"}), &["sg-new", "sg-own"]),
    )
    .await;
    has(
        &lab,
        "special",
        spec(
            json!({"team": "mine", "new": "1", "own": "1"}),
            &["sg-own", "sg-new"],
        ),
    )
    .await;
    clone(&lab, "late", "workers", original.clone()).await;
    has(
        &lab,
        "late",
        spec(json!({"team": "b", "new": "1"}), &["sg-new", "sg-own"]),
    )
    .await;

    lab.kube.delete("awsmachinetemplates/workers").await;
    template(&lab, spec(json!({"team": "c"}), &["sg-last"])).await;
    has(&lab, "plain", spec(json!({"team": "c"}), &["sg-last"])).await;
    has(
        &lab,
        "special",
        spec(json!({"team": "mine", "own": "1"}), &["sg-own", "sg-last"]),
    )
    .await;
    has(&lab, "stranger", original).await;
    assert!(
        lab.kubernetes_writes()
            .iter()
            .all(|write| write.starts_with("patch awsmachines/"))
            && lab.aws_writes().is_empty()
    );
}

#[tokio::test]
async fn a_bad_annotation_gives_an_event_and_a_paused_cluster_waits() {
    let lab = Lab::start().await;
    let original = spec(json!({"team": "a"}), &["sg-old"]);
    template(&lab, original.clone()).await;
    clone(&lab, "plain", "workers", original.clone()).await;
    lab.kube
        .annotate(
            "awsmachinetemplates/workers",
            TAGS,
            Some(r#"{"team": "b"}"#),
        )
        .await;
    lab.kube
        .annotate(
            "awsmachinetemplates/workers",
            GROUPS,
            Some(&"[".repeat(200_000)),
        )
        .await;
    let _agent = lab.agent().await;
    let message = lab.event("InvalidAnnotation").await;
    assert!(
        message.contains(GROUPS) && message.contains("not JSON") && message.len() < 200,
        "{message}"
    );
    has(&lab, "plain", original).await;

    lab.kube
        .patch("clusters/demo", json!({"spec": {"paused": true}}))
        .await;
    lab.kube
        .annotate("awsmachinetemplates/workers", GROUPS, Some("{}"))
        .await;
    until("the second mistake is reported", async || {
        lab.kube.list("events").await.len() == 2
    })
    .await;
    lab.kube
        .annotate("awsmachinetemplates/workers", GROUPS, None)
        .await;
    lab.kube
        .annotate(
            "awsmachinetemplates/workers",
            TAGS,
            Some(r#"{"aws:team": "b"}"#),
        )
        .await;
    until("the third mistake is reported", async || {
        lab.kube.list("events").await.len() == 3
    })
    .await;
    until("the audit log has caught up", async || {
        lab.kubernetes_writes().len() >= 3
    })
    .await;
    assert_eq!(lab.kubernetes_writes(), ["create events"; 3]);
    lab.kube
        .annotate(
            "awsmachinetemplates/workers",
            TAGS,
            Some(r#"{"team": "b"}"#),
        )
        .await;
    lab.kube
        .patch("clusters/demo", json!({"spec": {"paused": false}}))
        .await;
    has(&lab, "plain", spec(json!({"team": "b"}), &["sg-old"])).await;
}
