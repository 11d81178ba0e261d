//! What a seed starts with, in AWS and in the management cluster.

use lab::QUEUE;
use lab::aws::{Hook, LAUNCHING, Place, TERMINATING};
use lab::standalone::MANAGED_TAG;
use poolwarden::internals::names::capa;
use serde_json::{Value, json};

use crate::load_balancers::{PATIENCE, TARGET_GROUP};
use crate::scenario::{DRAIN_TIMEOUT, OUR_HOOK, Sim};
use crate::store::NAMESPACE;

/// Every fleet has the pool `web`, and beside it the group `foreign`, which is another cluster's.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Fleet {
    #[default]
    OnePool,
    /// Also the `Shared` pool `batch`, under a policy of its own.
    TwoPools,
    /// `batch` is on demand and has a warm pool.
    WarmPool,
    /// `batch` is an EKS managed node group.
    Eks,
    /// No Cluster API: `web` and `batch` are groups whose instances carry the managed tag.
    Standalone,
}

impl Fleet {
    pub fn random(random: &mut fastrand::Rng) -> Self {
        use Fleet::*;
        random
            .choice([
                OnePool, OnePool, OnePool, TwoPools, WarmPool, Eks, Standalone, Standalone,
            ])
            .unwrap()
    }

    /// The groups that the agent looks after.
    pub fn groups(self) -> &'static [&'static str] {
        match self {
            Self::OnePool => &["web"],
            Self::Eks => &["web", "eks-batch"],
            Self::TwoPools | Self::WarmPool | Self::Standalone => &["web", "batch"],
        }
    }
}

pub fn pool_of(group: &str) -> &str {
    group.trim_start_matches("eks-")
}

impl Sim {
    /// A version of a launch template, as CAPA writes it.
    pub fn capa_data(&self, group: &str) -> Value {
        let tags = [
            ("kubernetes.io/cluster/demo", "owned".to_owned()),
            (capa::BOOTSTRAP_SECRET, format!("{NAMESPACE}/bootstrap")),
        ];
        let tags = tags.map(|(key, value)| json!({"Key": key, "Value": value}));
        json!({"LaunchTemplateName": group, "LaunchTemplateData": {"ImageId": self.image, "TagSpecification": [{"ResourceType": "instance", "Tag": tags}]}})
    }

    pub fn furnish(&mut self) {
        self.aws.add_queue(QUEUE, Place::default());
        self.aws.add_target_group(TARGET_GROUP, &[]);
        let timeout = if self.short_hooks { 30 } else { 150 };
        let mut hooks = vec![(OUR_HOOK, Hook::new(TERMINATING, timeout, "CONTINUE"))];
        if self.random.bool() {
            // If its messages are lost, a standalone agent may find a new instance only at the next resync.
            let timeout = if self.fleet == Fleet::Standalone {
                150
            } else {
                timeout
            };
            hooks.push((
                "poolwarden-launch",
                Hook::new(LAUNCHING, timeout, "CONTINUE"),
            ));
        }
        self.add_group("foreign", "another", 1, &hooks);
        self.add("namespaces", NAMESPACE, json!({}));
        self.add("daemonsets", "daemon", json!({}));
        for group in self.fleet.groups() {
            let size = self.random.usize(1..4);
            self.add_group(group, "demo", size, &hooks);
            if self.fleet != Fleet::Standalone {
                self.add_pool(group, size, &hooks);
            }
            self.add_policy(pool_of(group));
        }
        if self.fleet != Fleet::Standalone {
            self.add_cluster();
        }
        for group in self.rolled_groups() {
            let data = self.capa_data(group);
            let made = self.aws.call("ec2", "CreateLaunchTemplate", data);
            let template = json!({"LaunchTemplateId": made["launchTemplate"]["launchTemplateId"], "Version": "$Latest"});
            self.aws
                .group(group)
                .settings
                .insert("LaunchTemplate".into(), template);
        }
        let has_anothers_hook = self.random.u8(..4) == 0;
        let web = self.aws.group("web");
        if has_anothers_hook {
            web.hooks.insert(
                "Terminate-LC-Hook".into(),
                Hook::new(TERMINATING, 30, "CONTINUE"),
            );
        }
    }

    fn add(&mut self, plural: &'static str, name: &str, object: Value) {
        self.kube
            .create(plural, name, lab::merged(json!({"metadata": {}}), object))
            .unwrap();
    }

    fn add_group(&mut self, name: &str, cluster: &str, size: usize, hooks: &[(&str, Hook)]) {
        if name.starts_with("eks-") {
            // Nobody plays EKS here, so its hooks end by their timeout. Ours is for the agent to add.
            for hook in self
                .aws
                .add_node_group(cluster, pool_of(name), size)
                .hooks
                .values_mut()
            {
                hook.timeout_seconds = 30;
            }
        } else {
            let group = self.aws.add_group(Place::default(), name, cluster, size);
            group.hooks.extend(
                hooks
                    .iter()
                    .map(|(name, hook)| (name.to_string(), hook.clone())),
            );
        }
        let group = self.aws.group(name);
        match self.fleet {
            Fleet::WarmPool if name == "batch" => group.warm_pool = Some(1),
            _ => group.spot = true,
        }
        if self.fleet == Fleet::Standalone && name != "foreign" {
            group.tags.insert(MANAGED_TAG.into(), String::new());
            group.propagated_tags = group.tags.keys().cloned().collect();
        }
    }

    fn add_cluster(&mut self) {
        let network = json!({"spec": {"network": {"subnets": [{"id": "subnet-1"}]}}, "status": {"networkStatus": {"securityGroups": {"node": {"id": "sg-1"}, "lb": {"id": "sg-2"}}}}});
        self.add(
            "secrets",
            "demo-kubeconfig",
            json!({"data": {"value": "b25l"}}),
        );
        self.add("secrets", "bootstrap", json!({"data": {"value": "b25l"}}));
        self.add("awsclusters", "demo", network);
        self.add(
            "clusters",
            "demo",
            json!({"spec": {"infrastructureRef": {"kind": "AWSCluster", "name": "demo"}}}),
        );
    }

    fn add_pool(&mut self, group: &str, size: usize, hooks: &[(&str, Hook)]) {
        let name = pool_of(group);
        let declare = |(name, hook): &(&str, Hook)| json!({"name": name, "lifecycleTransition": hook.transition, "heartbeatTimeout": format!("{}s", hook.timeout_seconds), "defaultResult": "CONTINUE"});
        let (plural, kind, spec) = if group.starts_with("eks-") {
            (
                "awsmanagedmachinepools",
                "AWSManagedMachinePool",
                json!({"eksNodegroupName": name}),
            )
        } else {
            let template = json!({"instanceType": "m5.large", "ami": {"id": self.image}});
            let declared = Vec::from_iter(hooks.iter().map(declare));
            (
                "awsmachinepools",
                "AWSMachinePool",
                json!({"minSize": 0, "maxSize": 100, "awsLaunchTemplate": template, "lifecycleHooks": declared, "refreshPreferences": {"disable": self.revisions.retires}}),
            )
        };
        self.add(plural, name, json!({"kind": kind, "spec": spec}));
        let machine = json!({"infrastructureRef": {"kind": kind, "name": name}, "bootstrap": {"dataSecretName": "bootstrap"}});
        let spec = json!({"clusterName": "demo", "replicas": size, "template": {"spec": machine}});
        self.add(
            "machinepools",
            name,
            json!({"metadata": {"labels": {"pool": name}}, "spec": spec}),
        );
    }

    fn add_policy(&mut self, pool: &str) {
        let replace = if self.terms.replaces_first {
            "ReplaceFirst"
        } else {
            "Replace"
        };
        let wait = format!("{}ms", self.terms.wait_for_replacement);
        let spec = json!({
            "disruption": self.terms.disruption(),
            "selector": {"matchLabels": {"pool": pool}},
            "protectDeletion": self.protects_deletion(pool),
            "ownership": if self.is_full(pool) { "Full" } else { "Shared" },
            "drain": {"waitForReplacement": wait, "waitForLoadBalancers": format!("{}ms", if self.balancer.exists { PATIENCE } else { 0 }), "timeout": format!("{DRAIN_TIMEOUT}ms"), "atDeadline": if self.holds { "Hold" } else { "DeletePods" }, "maxConcurrent": self.random.bool().then_some(1)},
            "causes": {"rebalance": "Cordon", "rebalanceExpiry": "40s", "request": replace, "remediation": replace, "scheduledChange": replace},
            "rollout": {"settle": if self.full { "5s" } else { "20s" }},
        });
        let spec = lab::merged(lab::merged(spec, self.rollout_terms()), self.wear.terms());
        self.add("poolpolicies", pool, json!({"spec": spec}));
    }

    pub fn is_full(&self, pool: &str) -> bool {
        self.full && pool == "web"
    }

    pub fn delete_policies(&mut self) {
        for group in self.fleet.groups() {
            self.kube
                .delete("poolpolicies", pool_of(group), &Value::Null)
                .unwrap();
        }
    }
}
