//! A cluster that is set up for aws-node-termination-handler, and the agent in its place.

use std::process::Command;

use serde_json::json;

use crate::agent::{self, Agent};
use crate::aws::{Hook, Place, TERMINATING};
use crate::{Host, Lab, QUEUE, until};

pub const MANAGED_TAG: &str = "aws-node-termination-handler/managed";
const SIX_ACTIONS: [&str; 6] = [
    "sqs:ReceiveMessage",
    "sqs:DeleteMessage",
    "ec2:DescribeInstances",
    "autoscaling:CompleteLifecycleAction",
    "autoscaling:DescribeAutoScalingInstances",
    "autoscaling:DescribeTags",
];

impl Lab {
    /// Gives the agent the chart's standalone roles and the documented IAM policy, and the lab's client the agent's namespace.
    pub async fn as_nth(mut self) -> Self {
        self.install_chart(json!({"standalone": {"enabled": true}}))
            .await;
        self.aws.change(|world| {
            world
                .allowed
                .insert(agent::KEY.into(), SIX_ACTIONS.map(str::to_owned).into())
        });
        self.kube = self.kube.within(&self.accounts_namespace());
        self
    }

    /// Spot instances with the managed tag, and the documented terminate hook.
    pub fn add_tagged_group(&self, name: &str, cluster: &str, size: usize) {
        self.aws.change(|world| {
            let group = world.add_group(Place::default(), name, cluster, size);
            group.spot = true;
            group.tags.insert(MANAGED_TAG.into(), String::new());
            group.propagated_tags = group.tags.keys().cloned().collect();
            group.hooks.insert(
                "my-k8s-term-hook".into(),
                Hook::new(TERMINATING, 300, "CONTINUE"),
            );
        });
    }

    pub async fn tagged_group(&self, size: usize) -> Vec<Host> {
        self.add_tagged_group("web", "here", size);
        self.joined("web", size).await
    }

    /// With nothing of poolwarden's own in the environment.
    pub fn nth_command(&self, arguments: &[&str], variables: &[(&str, &str)]) -> Command {
        let mut command = self.command(arguments);
        for name in [
            "POOLWARDEN_QUEUE_URL",
            "POOLWARDEN_NAMESPACE",
            "AWS_ENDPOINT_URL",
        ] {
            command.env_remove(name);
        }
        command
            .env("ENABLE_SQS_TERMINATION_DRAINING", "true")
            .env("NODE_NAME", "own-node")
            .env("NAMESPACE", self.accounts_namespace());
        command
            .env("QUEUE_URL", self.aws.queue_url(QUEUE))
            .env("AWS_ENDPOINT", self.aws.url())
            .envs(variables.iter().copied());
        command
    }

    pub async fn nth(&self, variables: &[(&str, &str)]) -> Agent {
        let agent = self
            .spawn(self.nth_command(&["run", "--standalone"], variables))
            .ready()
            .await;
        until("it has found its instances", async || {
            agent
                .get("/metrics")
                .await
                .1
                .contains("poolwarden_pool_members{")
        })
        .await;
        agent
    }
}
