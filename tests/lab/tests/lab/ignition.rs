//! Ignition through S3 under `Full`.

use lab::aws::{Effect, Fault, Refusal, refuse};
use lab::{Lab, until};
use serde_json::{Value, json};

const BUCKET: &str = "boot";

fn bodies(lab: &Lab) -> Vec<String> {
    lab.aws.read(|world| {
        world.buckets[BUCKET]
            .values()
            .map(|object| object.body.clone())
            .collect()
    })
}

fn source(lab: &Lab, pointer: &str) -> String {
    let stub: Value = lab.user_data().parse().unwrap_or_default();
    stub.pointer(pointer)
        .and_then(Value::as_str)
        .unwrap_or_default()
        .to_owned()
}

#[tokio::test]
async fn the_data_goes_to_the_bucket_stays_there_and_leaves_with_its_versions() {
    let lab = Lab::start().await;
    lab.cluster_with_bucket(json!({"name": BUCKET})).await;
    lab.ignition_pool(1, json!({"version": "2.3"}), &"s3cr3t".repeat(5000))
        .await;
    lab.policy(json!({"ownership": "Full"})).await;
    let agent = lab.agent().await;
    let hosts = lab.joined("web", 1).await;
    lab.settled(&hosts).await;
    let names_newest = async |data: &str| {
        until("the template names the object", async || {
            let url = source(&lab, "/ignition/config/append/0/source");
            let key = url.strip_prefix("s3://boot/").unwrap_or_default();
            let object = lab
                .aws
                .read(|world| world.buckets[BUCKET].get(key).cloned());
            key.starts_with("machine-pool/web/")
                && object
                    .is_some_and(|object| object.body == data && object.encryption == "aws:kms")
        })
        .await;
    };
    names_newest(&"s3cr3t".repeat(5000)).await;
    assert!(!agent.process.log().contains("s3cr3t"));
    let agent = lab.restart_in_silence(agent).await;

    for round in 0..7 {
        let data = format!("s3cr3t {round}");
        lab.ignition_secret(&data).await;
        names_newest(&data).await;
    }
    until("only the versions that are left have objects", async || {
        bodies(&lab).len() == 6
    })
    .await;
    lab.aws
        .change(|world| world.buckets.get_mut(BUCKET).unwrap().clear());
    names_newest("s3cr3t 6").await;

    // Without its Secret, the live object is all that is left of the data.
    lab.kube.delete("secrets/web-bootstrap").await;
    lab.pool_condition("web", "Provisioned", "WaitingForBootstrapData")
        .await;
    lab.aws.change(|world| {
        for object in world.buckets.get_mut(BUCKET).unwrap().values_mut() {
            object.written -= 20 * 3_600_000;
        }
    });
    until("it is written again", async || {
        lab.aws.read(|world| {
            world.buckets[BUCKET]
                .values()
                .all(|object| world.now - object.written < 60_000)
        })
    })
    .await;
    assert_eq!(bodies(&lab), ["s3cr3t 6"]);
    assert!(lab.refreshes().is_empty() && lab.joined("web", 1).await == hosts);

    lab.kube.delete("awsmachinepools/web").await;
    until("the objects go with the pool", async || {
        bodies(&lab).is_empty()
    })
    .await;
    assert!(!agent.process.log().contains("s3cr3t"));
}

#[tokio::test]
async fn a_presigned_url_is_renewed_before_it_expires() {
    let lab = Lab::start().await;
    lab.cluster_with_bucket(json!({"name": BUCKET, "presignedURLDuration": "20s"}))
        .await;
    lab.ignition_pool(1, json!({"version": "3.4"}), "{}").await;
    lab.policy(json!({"ownership": "Full"})).await;
    let agent = lab.agent().await;
    lab.joined("web", 1).await;
    let url = || source(&lab, "/ignition/config/merge/0/source");
    let first = url();
    assert!(
        first.contains("/boot/machine-pool/web/") && first.contains("X-Amz-Expires=20"),
        "{first}"
    );
    until("there is another", async || url() != first).await;
    let versions = lab.aws.read(|world| {
        Vec::from_iter(
            world
                .template("web")
                .versions
                .values()
                .map(|version| version.created),
        )
    });
    assert!(
        versions.len() == 2 && versions[1] - versions[0] < 20_000,
        "{versions:?}"
    );
    assert!(lab.refreshes().is_empty() && !agent.process.log().contains("X-Amz-"));
}

#[tokio::test]
async fn a_pool_stays_with_capa_until_its_data_can_be_stored() {
    let lab = Lab::start().await;
    lab.allow(&["shared", "full", "optional"]);
    lab.cluster_with_bucket(json!({"name": BUCKET})).await;
    lab.capa_pool(1, lab.capa_data(Some("web-bootstrap"), json!({})))
        .await;
    lab.ignition_pool(1, json!({}), "{}").await;
    lab.policy(json!({"ownership": "Full"})).await;
    let _agent = lab.agent().await;
    assert!(
        lab.pool_condition("web", "Owned", "RefusedByAWS")
            .await
            .contains("s3:PutObject")
    );
    lab.pool_condition("web", "LifecycleHookReady", "InPlace")
        .await;
    let annotations = lab.kube.get("awsmachinepools/web").await["metadata"]["annotations"].take();
    assert!(annotations["cluster.x-k8s.io/paused"].is_null());
    lab.allow(&["shared", "full", "ignition", "optional"]);
    lab.pool_condition("web", "Provisioned", "AsDeclared").await;
}

#[tokio::test]
async fn a_presigned_url_that_we_have_no_right_to_sign_is_reported() {
    let lab = Lab::start().await;
    lab.cluster_with_bucket(json!({"name": BUCKET, "presignedURLDuration": "1h"}))
        .await;
    lab.ignition_pool(1, json!({}), "{}").await;
    lab.policy(json!({"ownership": "Full"})).await;
    let denial = Refusal {
        status: 403,
        ..refuse("AccessDenied", "no")
    };
    lab.aws.change(|world| {
        world
            .faults
            .push(Fault::new("HeadObject", Effect::Refuse(denial)))
    });
    let _agent = lab.agent_with(&["--resync-period=1s"]).await;
    let message = lab
        .pool_condition("web", "Provisioned", "RefusedByAWS")
        .await;
    assert!(message.contains("s3:GetObject"), "{message}");
    let (is_well, said) = lab.run(&["doctor"]).await;
    assert!(
        !is_well && said.contains("presigned URLs do not work"),
        "{said}"
    );
}
