//! `drain.waitForLoadBalancers`. The tests play the load balancers' controller.

use lab::aws::{Effect, Fault};
use lab::{Host, Lab, until};
use serde_json::json;

async fn says(lab: &Lab, host: &Host, text: &str) {
    lab.retirement(host, &format!("says {text}"), |status| {
        status["message"]
            .as_str()
            .is_some_and(|message| message.contains(text))
    })
    .await;
}

#[tokio::test]
async fn evictions_wait_for_draining_and_hooks_for_its_end_in_calls_that_all_nodes_share() {
    let lab = Lab::start().await;
    let (agent, hosts) = lab
        .serving(12, json!({"drain": {"waitForLoadBalancers": "10m"}}))
        .await;
    let ids = Vec::from_iter(hosts.iter().map(|host| host.id.clone()));
    lab.aws.change(|world| {
        world.page_limit = Some(2);
        world.add_target_group("elsewhere", &[]).vpc = "vpc-2";
        world.add_target_group("addresses", &[]).target_type = "ip";
        for (name, targets) in [("empty", &[][..]), ("shop", &ids), ("api", &ids)] {
            world.add_target_group(name, targets);
        }
    });
    let set = |group: &str, state: &'static str| {
        lab.aws.change(|world| {
            world
                .target_group(group)
                .targets
                .values_mut()
                .for_each(|own| *own = state)
        });
    };
    for host in &hosts {
        lab.pod(&host.id, host, json!({})).await;
    }
    let evictions = lab.watch_evictions();
    lab.aws
        .change(|world| world.scale_in(&Vec::from_iter(ids.iter().map(String::as_str))));

    for host in &hosts {
        says(&lab, host, "takes connections from shop, api").await;
        lab.happened("excluded", &host.node).await;
    }
    set("shop", "unhealthy.draining");
    set("api", "unhealthy");
    says(&lab, &hosts[0], "takes connections from api").await;
    assert_eq!(evictions(), 0);
    set("api", "draining");
    for host in &hosts {
        says(&lab, host, "deregistering from shop, api").await;
    }
    assert!(evictions() == 12 && hosts.iter().all(|host| lab.is_held(host)));
    set("shop", "unused");
    lab.aws
        .change(|world| world.target_groups.retain(|group| group.name != "api"));
    for host in &hosts {
        lab.completed(host).await;
    }
    assert_eq!(
        agent
            .metric("load_balancer_waits_total", &["Deregistered"])
            .await,
        12.0
    );

    let calls = lab.aws_calls("DescribeTargetHealth");
    let times = |group: &str| {
        let of_group = calls
            .iter()
            .filter(|call| call.params["TargetGroupArn"].to_string().contains(group));
        Vec::from_iter(of_group.map(|call| call.at))
    };
    assert!(times("elsewhere").is_empty() && times("addresses").is_empty());
    assert!(times("empty").len() < times("shop").len());
    // Calls for each node would come together.
    assert!(
        times("shop")
            .windows(2)
            .all(|pair| pair[1] - pair[0] > 1000),
        "{:?}",
        times("shop")
    );
}

#[tokio::test]
async fn a_denied_or_hanging_call_ends_the_wait_at_its_bound_and_holds_no_spot_drain() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab
        .serving(3, json!({"drain": {"waitForLoadBalancers": "4s"}}))
        .await;
    for host in &hosts {
        lab.pod(&host.id, host, json!({})).await;
    }
    let action = "elasticloadbalancing:DescribeTargetGroups";
    lab.aws.change(|world| {
        world
            .allowed
            .get_mut(lab::agent::KEY)
            .unwrap()
            .remove(action)
    });
    let (_, report) = lab.run(&["doctor"]).await;
    assert!(report.contains(&format!("{action} is denied")), "{report}");
    lab.scale_in(&hosts[0]);
    lab.completed(&hosts[0]).await;
    assert!(lab.event("LoadBalancersTimedOut").await.contains(action));
    let excluded = lab.happened("excluded", &hosts[0].node).await;
    assert!(lab.happened("terminating", &hosts[0].id).await.at - excluded.at > 3000);

    lab.aws.change(|world| {
        world
            .faults
            .push(Fault::new("elasticloadbalancing", Effect::Hang))
    });
    lab.scale_in(&hosts[1]);
    assert_eq!(
        lab.phase(&hosts[1], "Completed").await["loadBalancers"]["state"],
        "TimedOut"
    );

    lab.change_policy(json!({"drain": {"waitForLoadBalancers": "1h"}}))
        .await;
    until("the agent has the policy", async || {
        lab.kube.get("poolpolicies/default").await["status"]["observedGeneration"] == 2
    })
    .await;
    lab.warn(&hosts[2]);
    assert_eq!(
        lab.phase(&hosts[2], "Completed").await["outcome"],
        "Drained"
    );
}
