//! Labels, annotations, finalizers and tags, by owner.

/// Our field manager, the value of our own pause, and the value of our Machine hooks.
pub const AGENT: &str = "poolwarden";
/// The label that has it on the pods and Leases of agents.
pub const APP_NAME: &str = "app.kubernetes.io/name";
pub const FINALIZER: &str = "poolwarden.dev/finalizer";
pub const WAKE: &str = "poolwarden.dev/wake";
/// The MachinePool's name: an annotation on both halves of a pair that we made, and a label on a Retirement.
pub const POOL: &str = "poolwarden.dev/pool";
/// A Retirement's other labels.
pub const CAUSE: &str = "poolwarden.dev/cause";
pub const ORIGIN: &str = "poolwarden.dev/origin";
/// The label of a finished Retirement that is kept only for people to read.
pub const ARCHIVED: &str = "poolwarden.dev/archived";
/// The finalizer on both objects of a pool whose group has our deletion protection, or is about to.
pub const DELETION_PROTECTION: &str = "poolwarden.dev/deletion-protection";
/// On an infrastructure pool, for as long as anything of ours may be left to remove.
pub const POLICY: &str = "poolwarden.dev/policy";
pub const OWNED_HOOKS: &str = "poolwarden.dev/hooks";
pub const INJECTED_HOOK: &str = "poolwarden.dev/injected-hook";
pub const UNPAIR: &str = "poolwarden.dev/unpair";
/// On a Node: the marks that we set, and so may undo.
pub const NODE_MARKS: &str = "poolwarden.dev/marks";
pub const RELEASED: &str = "poolwarden.dev/released";
/// On the Lease of a standalone agent that runs without leader election, and so never renews it.
pub const UNELECTED: &str = "poolwarden.dev/unelected";
/// On the Lease: its holder's `--namespace` and `--watch-filter`.
pub const SERVED_NAMESPACE: &str = "poolwarden.dev/namespace";
pub const SERVED_FILTER: &str = "poolwarden.dev/watch-filter";
/// On a PoolPolicy: no chosen departure starts or goes on.
pub const FROZEN: &str = "poolwarden.dev/frozen";
/// On a MachinePool, or a standalone PoolPolicy, set by its user: a new value rolls the pool.
pub const RESTARTED_AT: &str = "poolwarden.dev/restarted-at";
/// On a standalone PoolPolicy: the same for single groups, as a JSON object by their names.
pub const RESTARTED_GROUPS: &str = "poolwarden.dev/restarted-groups";
pub const ROLLOUT_STATE: &str = "poolwarden.dev/rollout";
/// The key of the taint on a Node whose instance is out of date.
pub const OUTDATED: &str = "poolwarden.dev/outdated";
/// An instance tag: the hash of the fields that call for a rollout.
pub const REVISION: &str = "poolwarden.dev/revision";
pub const PROPAGATE: &str = "poolwarden.dev/propagate";
pub const ADDITIONAL_TAGS: &str = "poolwarden.dev/additional-tags";
pub const ADDITIONAL_GROUPS: &str = "poolwarden.dev/additional-security-groups";
/// On an AWSMachine: the tags and security groups that it has from its template.
pub const PROPAGATED: &str = "poolwarden.dev/propagated";
/// On a pod, set by its user: "true" asks for a surge, and "false" forbids one.
pub const SURGE: &str = "poolwarden.dev/surge";
/// The label of a surged pod: the id of the instance that it is leaving.
pub const SURGED: &str = "poolwarden.dev/surged";
/// On such a pod: the value of the label that it has lost, and the rest of what putting it back takes.
pub const KEPT_HASH: &str = "poolwarden.dev/pod-template-hash";
pub const SURGED_FROM: &str = "poolwarden.dev/surged-from";
/// The label by which a Deployment's ReplicaSet knows its pods.
pub const TEMPLATE_HASH: &str = "pod-template-hash";

pub const PRE_DRAIN_HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/poolwarden";
pub const PRE_TERMINATE_HOOK: &str =
    "pre-terminate.delete.hook.machine.cluster.x-k8s.io/poolwarden";

pub mod capi {
    pub const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
    pub const POOL_NAME: &str = "cluster.x-k8s.io/pool-name";
    pub const DEPLOYMENT_NAME: &str = "cluster.x-k8s.io/deployment-name";
    pub const SET_NAME: &str = "cluster.x-k8s.io/set-name";
    pub const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";
    pub const PAUSED: &str = "cluster.x-k8s.io/paused";
    pub const WATCH_FILTER: &str = "cluster.x-k8s.io/watch-filter";
    pub const DRAIN: &str = "cluster.x-k8s.io/drain";
    pub const DELETE_MACHINE: &str = "cluster.x-k8s.io/delete-machine";
    pub const SKIP_REMEDIATION: &str = "cluster.x-k8s.io/skip-remediation";
    pub const REPLICAS_MANAGED_BY: &str = "cluster.x-k8s.io/replicas-managed-by";
    /// cluster-autoscaler scales a MachinePool that has this through its replicas.
    pub const AUTOSCALER_MIN_SIZE: &str =
        "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";
    pub const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";
    pub const MACHINE_FINALIZER: &str = "machine.cluster.x-k8s.io";
    pub const POOL_FINALIZER: &str = "machinepool.cluster.x-k8s.io";
    pub const CLONED_FROM_NAME: &str = "cluster.x-k8s.io/cloned-from-name";
    pub const CLONED_FROM_KIND: &str = "cluster.x-k8s.io/cloned-from-groupkind";
    pub const EXCLUDE_DRAIN: &str = "machine.cluster.x-k8s.io/exclude-node-draining";
    pub const EXCLUDE_VOLUME_WAIT: &str =
        "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach";
    pub const PRE_DRAIN_PREFIX: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io";
    pub const PRE_TERMINATE_PREFIX: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io";
}

pub mod capa {
    pub const POOL_FINALIZER: &str = "awsmachinepool.infrastructure.cluster.x-k8s.io";
    pub const MANAGED_POOL_FINALIZER: &str =
        "awsmanagedmachinepools.infrastructure.cluster.x-k8s.io";

    pub const LAST_APPLIED_TAGS: &str = "sigs.k8s.io/cluster-api-provider-aws-last-applied-tags";
    pub const BOOTSTRAP_SECRET: &str = "sigs.k8s.io/cluster-api-provider-aws/bootstrap-data-secret";
    pub const BOOTSTRAP_HASH: &str = "sigs.k8s.io/cluster-api-provider-aws/bootstrap-data-hash";
    pub const ROLE: &str = "sigs.k8s.io/cluster-api-provider-aws/role";
    pub const ASSOCIATION: &str = "sigs.k8s.io/cluster-api-provider-aws/association";
    /// The account that publishes CAPA's images.
    pub const IMAGE_OWNER: &str = "819546954734";

    pub fn is_owned(tags: &std::collections::BTreeMap<String, String>, cluster: &str) -> bool {
        ownership_tags(cluster)
            .iter()
            .any(|tag| tags.get(tag).is_some_and(|value| value == "owned"))
    }

    /// Either tag, with the value `owned`, ties an AWS resource to its cluster.
    pub fn ownership_tags(cluster: &str) -> [String; 2] {
        [
            format!("sigs.k8s.io/cluster-api-provider-aws/cluster/{cluster}"),
            format!("kubernetes.io/cluster/{cluster}"),
        ]
    }
}

/// The tags that EKS puts on a managed node group's instances.
pub mod eks {
    pub const CLUSTER: &str = "eks:cluster-name";
    pub const NODE_GROUP: &str = "eks:nodegroup-name";
}

pub mod node {
    pub const EXCLUDE_FROM_LOAD_BALANCERS: &str =
        "node.kubernetes.io/exclude-from-external-load-balancers";
    pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
    pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
    /// The label of a zone, and its forerunner.
    pub const ZONES: [&str; 2] = [
        "topology.kubernetes.io/zone",
        "failure-domain.beta.kubernetes.io/zone",
    ];
    /// The labels in which other tools name a Node's pool.
    pub const POOLS: [&str; 4] = [
        "eks.amazonaws.com/nodegroup",
        "alpha.eksctl.io/nodegroup-name",
        "karpenter.sh/nodepool",
        "kops.k8s.io/instancegroup",
    ];
    pub const COMPUTE_TYPE: &str = "eks.amazonaws.com/compute-type";
    pub const STARTUP_TAINTS: [&str; 5] = [
        "node.cloudprovider.kubernetes.io/uninitialized",
        "node.cluster.x-k8s.io/uninitialized",
        "node.cilium.io/agent-not-ready",
        "ebs.csi.aws.com/agent-not-ready",
        "efs.csi.aws.com/agent-not-ready",
    ];
}

/// What Retirements, metrics and reports call the parts of a cluster without Cluster API.
pub mod standalone {
    pub const POOL: &str = "nodes";
    pub const CLUSTER: &str = "local";
    /// The ConfigMap of the hooks whose messages have reached the queue.
    pub const HEARD_HOOKS: &str = "poolwarden-hooks";
    /// The group of instances that are in none.
    pub const NO_GROUP: &str = "";
}
