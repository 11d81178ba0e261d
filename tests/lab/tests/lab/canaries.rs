//! Rollouts across pools.

use lab::agent::Agent;
use lab::{BAD_IMAGE, CLUSTER, Lab};
use serde_json::{Value, json};

use crate::retire_rollouts::retire;

const POOLS: [&str; 3] = ["api", "batch", "web"];

async fn three_pools(lab: &Lab, policy: Value) -> Agent {
    lab.policy(lab::merged(retire(policy), json!({"ownership": "Full"})))
        .await;
    let agent = lab.agent_with(&["--resync-period=2s"]).await;
    for pool in POOLS {
        lab.pool_objects(CLUSTER, "AWSMachinePool", pool, 1, json!({}))
            .await;
    }
    for pool in POOLS {
        lab.paired(&lab.joined(pool, 1).await).await;
        lab.rollout_says(pool, "Done", "").await;
    }
    agent
}

#[tokio::test]
async fn one_pool_tries_a_new_image_and_the_others_hold_even_once_it_is_reverted() {
    let lab = Lab::start().await;
    let _agent = three_pools(&lab, json!({"hooks": {"launchTimeout": "3s"}})).await;
    futures::future::join_all(POOLS.map(|pool| lab.set_image(pool, BAD_IMAGE))).await;
    lab.event("RolloutFailed").await;
    let canary = lab.terminated().remove(0);
    let first = lab
        .aws
        .read(|world| world.instance(&canary).group.clone().unwrap());
    let others = Vec::from_iter(POOLS.into_iter().filter(|pool| *pool != first));
    for pool in &others {
        lab.rollout_says(
            pool,
            "Held",
            &format!("canary of {}/{first}", lab.namespace()),
        )
        .await;
    }
    assert_eq!(lab.terminated().len(), 1);

    lab.change_policy(json!({"hooks": {"launchTimeout": "15m"}}))
        .await;
    lab.set_image(&first, "ami-1").await;
    lab.rollout_says(&first, "Done", "").await;
    lab.resyncs(2).await;
    assert_eq!(lab.terminated().len(), 2);

    futures::future::join_all(POOLS.map(|pool| lab.set_image(pool, "ami-2"))).await;
    for pool in POOLS {
        assert!(lab.run(&["rollout", "status", pool, "--wait"]).await.0);
    }
    assert_eq!(lab.terminated().len(), 5);
}

#[tokio::test]
async fn a_pool_waits_for_those_that_it_comes_after_but_not_in_a_cycle() {
    let lab = Lab::start().await;
    let first = json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": ["api", "batch"]}]});
    let _agent = three_pools(&lab, json!({"rollout": {"after": first, "soak": "1h"}})).await;
    assert!(
        lab.pool_condition("api", "RolloutConfigured", "Cycle")
            .await
            .contains("/batch")
    );
    lab.set_image("api", "ami-2").await;
    lab.set_image("web", "ami-3").await;
    lab.rollout_says("api", "Rolling", "soaking").await;
    lab.rollout_says("web", "Held", "/api is not Done").await;
    assert_eq!(lab.terminated().len(), 1);
    lab.change_policy(json!({"rollout": {"soak": "1s"}})).await;
    assert!(
        lab.run(&["rollout", "status", "web", "--timeout=1m"])
            .await
            .0
    );
    assert_eq!(lab.terminated().len(), 2);

    let nobody = json!({"matchLabels": {"stage": "typo"}});
    lab.change_policy(json!({"rollout": {"after": nobody}}))
        .await;
    lab.pool_condition("web", "RolloutConfigured", "NoPoolSelected")
        .await;
}
