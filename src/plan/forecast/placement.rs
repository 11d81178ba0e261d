//! Which pool, policy and drain rules each Node comes under, and which Nodes a forecast is about.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::api::names;
use crate::model::api::names::capi;
use crate::model::api::policy::Settings;
use crate::model::api::selector::Labels;
use crate::model::facts::cluster::Cluster;
use crate::model::facts::drain_rule::{DrainRule, RuleTerm};
use crate::model::facts::machine::Machine;
use crate::model::facts::meta::Meta;
use crate::model::facts::objects::Policy;
use crate::model::facts::pool::MachinePool;
use crate::model::facts::survey::{Fleet, LabelledNode};
use crate::model::facts::workload::Node;
use crate::model::facts::workload::Readiness;
use crate::model::ids::{InstanceId, pool_label};
use crate::plan::select::scope::{selects_machine, selects_pool};

/// What decides how one Node would be drained.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    pub node: String,
    /// Its instance's id and its Machine's name.
    pub aliases: Vec<String>,
    /// Its MachinePool or MachineDeployment, or else the pool in its labels.
    pub pool: Option<String>,
    pub is_worker: bool,
    /// Its kubelet has stopped reporting, so a drain waits for none of its pods.
    pub is_unreachable: bool,
    /// Its Machine asks not to be drained.
    pub is_excluded: bool,
    pub policy: Option<Arc<Policy>>,
    /// The defaults, if it has no policy.
    pub settings: Arc<Settings>,
    pub rules: Vec<Arc<DrainRule>>,
    /// How many nodes of its pool may leave at once.
    pub places: usize,
}

/// What was asked about.
#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Workers,
    Pool(String),
    Node(String),
    PoolOrNode(String),
}

impl Subject {
    pub fn covers(&self, placement: &Placement) -> bool {
        let is_in = |pool: &String| placement.pool.as_ref() == Some(pool);
        let is_named = |name: &String| placement.node == *name || placement.aliases.contains(name);
        match self {
            Self::Workers => placement.is_worker,
            Self::Pool(name) => is_in(name),
            Self::Node(name) => is_named(name),
            Self::PoolOrNode(name) => is_in(name) || is_named(name),
        }
    }
}

/// `cluster` is `None` for the kubeconfig's own, where the first policy by rank covers every node.
pub fn place(nodes: &[LabelledNode], fleet: &Fleet, cluster: Option<&Cluster>) -> Vec<Placement> {
    let owners = cluster.map(|cluster| Owners::of(cluster, fleet));
    let defaults = Arc::new(Settings::default());
    let mut placements = Vec::new();
    let mut sizes: BTreeMap<Option<String>, i32> = BTreeMap::new();
    for labelled in nodes {
        let LabelledNode { node, labels } = labelled;
        let is_fargate = labels
            .get(names::node::COMPUTE_TYPE)
            .is_some_and(|kind| kind == "fargate");
        let mut placement = Placement {
            node: labelled.name().to_owned(),
            aliases: node.instance.iter().map(ToString::to_string).collect(),
            pool: names::node::POOLS
                .iter()
                .find_map(|key| labels.get(*key))
                .cloned(),
            is_worker: !node.is_control_plane && !is_fargate,
            settings: defaults.clone(),
            is_unreachable: node.readiness == Readiness::Unreachable,
            ..Placement::default()
        };
        match &owners {
            Some(owners) => owners.add_to(&mut placement, node),
            None => {
                placement.policy = fleet
                    .policies
                    .iter()
                    .find(|policy| !policy.meta.is_deleting())
                    .cloned()
            }
        }
        if let Some(policy) = &placement.policy {
            placement.settings = policy.settings.clone();
        }
        *sizes.entry(placement.pool.clone()).or_default() += 1;
        placements.push(placement);
    }
    for placement in &mut placements {
        let places = placement
            .settings
            .disruption
            .max_nodes
            .places(sizes[&placement.pool]);
        placement.places = places.map_or(usize::MAX, |places| places as usize);
    }
    placements
}

/// The Cluster API objects of one workload cluster.
struct Owners<'a> {
    cluster: &'a Cluster,
    fleet: &'a Fleet,
    pools: Vec<&'a MachinePool>,
    /// By their Node's name, and by their instance's id.
    machines: BTreeMap<&'a str, &'a Machine>,
}

impl<'a> Owners<'a> {
    fn of(cluster: &'a Cluster, fleet: &'a Fleet) -> Self {
        let is_own = |meta: &Meta, name: &str| meta.key.sibling(name) == cluster.meta.key;
        let mut machines = BTreeMap::new();
        for machine in fleet
            .machines
            .iter()
            .filter(|machine| is_own(&machine.meta, &machine.cluster))
        {
            let names = machine
                .node
                .as_deref()
                .into_iter()
                .chain(machine.instance.as_ref().map(InstanceId::as_str));
            machines.extend(names.map(|name| (name, machine)));
        }
        let pools = fleet
            .pools
            .iter()
            .filter(|pool| is_own(&pool.meta, &pool.cluster));
        Self {
            cluster,
            fleet,
            pools: pools.collect(),
            machines,
        }
    }

    fn add_to(&self, placement: &mut Placement, node: &Node) {
        let by_instance = node
            .instance
            .as_ref()
            .and_then(|id| self.machines.get(id.as_str()));
        let machine = by_instance
            .or(self.machines.get(placement.node.as_str()))
            .copied();
        let labelled = machine.and_then(|machine| machine.meta.label(capi::POOL_NAME));
        let pool = self.pools.iter().find(|pool| {
            labelled == Some(&pool_label(&pool.meta.key.name))
                || node
                    .instance
                    .as_ref()
                    .is_some_and(|id| pool.listed.contains(id))
        });
        let mut labels = &Labels::new();
        if let Some(pool) = pool {
            (placement.pool, labels) = (Some(pool.meta.key.name.clone()), &pool.template_labels);
        }
        if let Some(machine) = machine {
            labels = &machine.meta.labels;
            placement.aliases.push(machine.meta.key.name.clone());
            placement.is_worker &= !machine.is_control_plane();
            placement.is_excluded = machine.meta.has(capi::EXCLUDE_DRAIN);
            if let Some(name) = machine.meta.label(capi::DEPLOYMENT_NAME) {
                placement.pool = Some(name.to_owned());
            }
        }
        let namespace = &self.cluster.meta.key.namespace;
        let mut policies = self
            .fleet
            .policies
            .iter()
            .filter(|policy| policy.meta.key.namespace == *namespace && !policy.is_leaving());
        placement.policy = policies
            .find(|policy| match pool {
                Some(pool) => selects_pool(policy, &pool.meta.labels),
                None => machine.is_some() && selects_machine(policy, machine),
            })
            .cloned();
        for rule in &self.fleet.rules {
            if rule.meta.key.namespace == *namespace
                && RuleTerm::any_match(&rule.spec.machines, labels, &self.cluster.meta.labels)
            {
                placement.rules.push(rule.clone());
            }
        }
    }
}
