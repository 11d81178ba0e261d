//! An agent beside the CRDs and objects of another version: a rollback, and an upgrade that forgot the CRDs.

use lab::kube::documents;
use lab::process::Signal;
use lab::{Lab, agent, until};
use serde_json::{Value, json};

const POLICIES: usize = 0;
const RETIREMENTS: usize = 1;

/// Installs one of our CRDs with a change to its top-level properties, and waits until that is published.
async fn install(lab: &Lab, which: usize, change: impl FnOnce(&mut Value)) {
    let mut crd = documents(&agent::output(&["crds"])).remove(which);
    let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    change(&mut schema["properties"]);
    let stamp = format!("revision {}", fastrand::u64(..));
    schema["description"] = stamp.as_str().into();
    lab.kube.apply(crd).await;
    until("the schema is published", async || {
        let page = lab
            .kube
            .text("/openapi/v3/apis/poolwarden.dev/v1alpha1")
            .await;
        page.is_ok_and(|page| page.contains(&stamp))
    })
    .await;
}

fn values(field: &mut Value) -> &mut Vec<Value> {
    field["enum"].as_array_mut().unwrap()
}

#[tokio::test]
async fn under_older_crds_the_agent_stops_with_the_command_that_updates_them() {
    let lab = Lab::alone().await;
    type Change = fn(&mut Value);
    let older: [(usize, Change, &str); 3] = [
        (
            POLICIES,
            |root| {
                root["spec"]["properties"]["drain"]["properties"]
                    .as_object_mut()
                    .unwrap()
                    .remove("maxConcurrent");
            },
            ".spec.drain.maxConcurrent",
        ),
        (
            RETIREMENTS,
            |root| {
                values(&mut root["status"]["properties"]["phase"]).retain(|phase| phase != "Queued")
            },
            "\"Queued\" of .status.phase",
        ),
        (
            RETIREMENTS,
            |root| {
                root["spec"]["properties"]["causes"]["items"]["properties"]
                    .as_object_mut()
                    .unwrap()
                    .remove("deadline");
            },
            ".spec.causes.deadline",
        ),
    ];
    for (which, change, lacking) in older {
        install(&lab, which, change).await;
        let mut agent = lab.spawn(lab.command(&["run"]));
        assert!(!agent.exit().await.success());
        let log = agent.process.log_without_cold_watches();
        assert!(
            log.contains(lacking)
                && log.contains("poolwarden crds | kubectl apply")
                && log.lines().count() == 1,
            "{log}"
        );
        let (passed, findings) = lab.run(&["doctor"]).await;
        assert!(!passed && findings.contains(lacking), "{findings}");
        install(&lab, which, |_| {}).await;
    }
    lab.agent().await;
}

#[tokio::test]
async fn a_later_versions_retirement_is_left_alone_and_its_instance_is_still_drained_when_aws_takes_it()
 {
    let lab = Lab::alone().await;
    install(&lab, RETIREMENTS, |root| {
        values(&mut root["status"]["properties"]["phase"]).push("Later".into())
    })
    .await;
    let (mut agent, hosts) = lab.serving(2, json!({})).await;
    let host = &hosts[0];
    lab.guarded_pod("db", host, json!({})).await;
    assert!(lab.run(&["retire", &host.node]).await.0);
    lab.blocked(host).await;
    agent.stop(Signal::TERM).await;

    let path = format!("retirements/{}", host.id);
    let stored = lab.kube.set_status(&path, json!({"phase": "Later"})).await;
    lab.kube.delete("poddisruptionbudgets/db").await;
    let agent = lab.agent_with(&["--resync-period=1s"]).await;
    lab.resyncs(3).await;
    assert_eq!(lab.kube.get(&path).await, stored);
    assert!(lab.is_cordoned(host).await && lab.is_untouched("db").await);
    assert_eq!(
        agent
            .process
            .log()
            .matches("cannot read its Retirement")
            .count(),
        1
    );
    let (_, status) = lab.run(&["status"]).await;
    assert!(
        status.contains("Later") && status.contains("leaves it alone"),
        "{status}"
    );
    let (_, status) = lab.run(&["status", "-o", "json"]).await;
    assert_eq!(
        status.parse::<Value>().unwrap()["retirements"][0]["phase"],
        "Later"
    );
    let (ordered, error) = lab.run(&["retire", &host.node]).await;
    assert!(
        !ordered && error.contains("cannot read the Retirement"),
        "{error}"
    );

    lab.scale_in(host);
    lab.completed(host).await;
    assert!(!lab.is_untouched("db").await);
    lab.unpaired(host).await;
    assert_eq!(lab.kube.get(&path).await, stored);
}

#[tokio::test]
async fn a_later_versions_policy_keeps_its_pool_protected() {
    let lab = Lab::alone().await;
    install(&lab, POLICIES, |root| {
        values(&mut root["spec"]["properties"]["pairs"]).push("Later".into())
    })
    .await;
    let (mut agent, hosts) = lab.serving(2, json!({})).await;
    agent.stop(Signal::TERM).await;
    lab.policy(json!({"pairs": "Later"})).await;
    let machine = lab.machine(&hosts[1]).await["metadata"]["uid"].clone();

    let _agent = lab.agent_with(&["--resync-period=1s"]).await;
    lab.pool_condition("web", "Paused", "Paused").await;
    lab.pod("app", &hosts[0], json!({})).await;
    lab.scale_in(&hosts[0]);
    lab.completed(&hosts[0]).await;
    assert!(!lab.is_untouched("app").await);
    assert_eq!(lab.machine(&hosts[1]).await["metadata"]["uid"], machine);
    assert!(lab.aws_calls("DeleteLifecycleHook").is_empty());
    let policy = lab.kube.list("poolpolicies").await.remove(0);
    assert_eq!(policy["spec"]["pairs"], "Later");
    assert_eq!(policy["status"]["conditions"][0]["reason"], "InvalidSpec");
}
