//! The resources that we read or write.

/// Enough to build a resource's URL and `apiVersion` without discovery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
}

const fn kind(
    group: &'static str,
    version: &'static str,
    kind: &'static str,
    plural: &'static str,
) -> Kind {
    Kind {
        group,
        version,
        kind,
        plural,
        namespaced: true,
    }
}

const fn global(kind: Kind) -> Kind {
    Kind {
        namespaced: false,
        ..kind
    }
}

const fn capi(name: &'static str, plural: &'static str) -> Kind {
    kind("cluster.x-k8s.io", "v1beta2", name, plural)
}

const fn capa(name: &'static str, plural: &'static str) -> Kind {
    kind("infrastructure.cluster.x-k8s.io", "v1beta2", name, plural)
}

pub const POLICY: Kind = kind("poolwarden.dev", "v1alpha1", "PoolPolicy", "poolpolicies");
pub const RETIREMENT: Kind = kind("poolwarden.dev", "v1alpha1", "Retirement", "retirements");

pub const CLUSTER: Kind = capi("Cluster", "clusters");
pub const MACHINE_POOL: Kind = capi("MachinePool", "machinepools");
pub const MACHINE: Kind = capi("Machine", "machines");
pub const DRAIN_RULE: Kind = capi("MachineDrainRule", "machinedrainrules");

pub const AWS_CLUSTER: Kind = capa("AWSCluster", "awsclusters");
pub const AWS_MACHINE: Kind = capa("AWSMachine", "awsmachines");
pub const AWS_MACHINE_TEMPLATE: Kind = capa("AWSMachineTemplate", "awsmachinetemplates");
pub const AWS_MACHINE_POOL: Kind = capa("AWSMachinePool", "awsmachinepools");
pub const AWS_MANAGED_MACHINE_POOL: Kind = capa("AWSManagedMachinePool", "awsmanagedmachinepools");
pub const AWS_CONTROL_PLANE: Kind = kind(
    "controlplane.cluster.x-k8s.io",
    "v1beta2",
    "AWSManagedControlPlane",
    "awsmanagedcontrolplanes",
);
pub const IDENTITIES: [Kind; 3] = [
    global(capa(
        "AWSClusterControllerIdentity",
        "awsclustercontrolleridentities",
    )),
    global(capa("AWSClusterRoleIdentity", "awsclusterroleidentities")),
    global(capa(
        "AWSClusterStaticIdentity",
        "awsclusterstaticidentities",
    )),
];

pub const NAMESPACE: Kind = global(kind("", "v1", "Namespace", "namespaces"));
pub const NODE: Kind = global(kind("", "v1", "Node", "nodes"));
pub const POD: Kind = kind("", "v1", "Pod", "pods");
pub const DEPLOYMENT: Kind = kind("apps", "v1", "Deployment", "deployments");
pub const DAEMON_SET: Kind = kind("apps", "v1", "DaemonSet", "daemonsets");
pub const BUDGET: Kind = kind(
    "policy",
    "v1",
    "PodDisruptionBudget",
    "poddisruptionbudgets",
);
pub const SECRET: Kind = kind("", "v1", "Secret", "secrets");
pub const CONFIG_MAP: Kind = kind("", "v1", "ConfigMap", "configmaps");
pub const LEASE: Kind = kind("coordination.k8s.io", "v1", "Lease", "leases");
pub const ACCESS_REVIEW: Kind = global(kind(
    "authorization.k8s.io",
    "v1",
    "SelfSubjectAccessReview",
    "selfsubjectaccessreviews",
));
pub const SUBJECT_REVIEW: Kind = global(kind(
    "authentication.k8s.io",
    "v1",
    "SelfSubjectReview",
    "selfsubjectreviews",
));
pub const EVENT: Kind = kind("", "v1", "Event", "events");
pub const CLAIM: Kind = kind("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims");
pub const VOLUME: Kind = global(kind("", "v1", "PersistentVolume", "persistentvolumes"));

impl Kind {
    pub fn api_version(self) -> String {
        if self.group.is_empty() {
            self.version.to_owned()
        } else {
            format!("{}/{}", self.group, self.version)
        }
    }

    pub fn full_name(self) -> String {
        if self.group.is_empty() {
            self.plural.to_owned()
        } else {
            format!("{}.{}", self.plural, self.group)
        }
    }
}
