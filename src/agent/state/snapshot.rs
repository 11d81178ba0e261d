//! Builds the planners' observations from the caches. Nothing here does I/O.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::inventory::State;
use crate::agent::Agent;
use crate::k8s::kinds;
use crate::k8s::store::{Store, in_namespace};
use crate::model::api::names::{self, capi};
use crate::model::api::retirement::Record;
use crate::model::facts::cluster::{AwsCluster, Cluster};
use crate::model::facts::hook::Hook;
use crate::model::facts::instance::Instance;
use crate::model::facts::instance_view::{InstanceView, Membership};
use crate::model::facts::known::Known;
use crate::model::facts::machine::{AwsMachine, Machine};
use crate::model::facts::meta::{Meta, Reference};
use crate::model::facts::objects::Policy;
use crate::model::facts::scope::{PoolStage, Scope};
use crate::model::facts::workload::Node;
use crate::model::ids::{InstanceId, InstanceKey, Key, pool_label};
use crate::model::time::Time;
use crate::plan::select::identity;
use crate::plan::select::scope::{self, PoolObjects, Surroundings};

pub fn pool_term(pool: &Key) -> String {
    in_namespace(&pool.namespace, "pool", &pool_label(&pool.name))
}

impl Agent {
    /// Oldest first.
    pub fn policies_in(&self, namespace: &str) -> Vec<Arc<Policy>> {
        let mut policies = self.management.policies.within(namespace);
        policies.sort_by(|a, b| a.meta.seniority().cmp(&b.meta.seniority()));
        policies
    }

    pub fn pools_in(&self, namespace: &str) -> Vec<Key> {
        self.management
            .machine_pools
            .within(namespace)
            .iter()
            .map(|pool| pool.meta.key.clone())
            .collect()
    }

    /// The object that has the cluster's region and identity. `None` if the Cluster names none.
    pub fn aws_cluster(&self, cluster: &Cluster) -> Result<Option<Arc<AwsCluster>>, String> {
        let management = &self.management;
        for (reference, store) in [
            (&cluster.control_plane, &management.control_planes),
            (&cluster.infrastructure, &management.aws_clusters),
        ] {
            if let Some(Reference { kind, name }) = reference
                .as_ref()
                .filter(|reference| reference.kind == store.kind.kind)
            {
                return store
                    .get(&cluster.meta.key.sibling(name))
                    .map(Some)
                    .ok_or_else(|| format!("{kind} {name} does not exist"));
            }
        }
        Ok(None)
    }

    pub fn surroundings(&self, cluster_key: Key) -> Surroundings {
        let cluster = self.management.clusters.get(&cluster_key);
        let namespace = self
            .management
            .namespaces
            .get(&Key::global(&cluster_key.namespace));
        let aws = cluster
            .as_ref()
            .ok_or_else(|| format!("Cluster {} does not exist", cluster_key.name))
            .and_then(|cluster| self.aws_cluster(cluster));
        let found = aws.as_ref().ok().and_then(Option::as_ref);
        let aws_identity = aws.clone().and_then(|_| {
            let region = found
                .and_then(|aws| aws.region.clone())
                .or_else(|| self.cloud.default_region());
            let region = region.ok_or("the cluster names no region, and AWS_REGION is not set")?;
            let namespace = namespace
                .as_ref()
                .ok_or("its namespace has not been seen yet")?;
            identity::resolve(
                &region,
                found.and_then(|aws| aws.identity.as_ref()),
                &namespace.meta,
                |link| self.management.identity(link),
            )
        });
        let aws_name = found.and_then(|aws| aws.eks_name.clone());
        let mut fleet = self.fleet.state.lock();
        match &aws_identity {
            Ok(aws_identity) if fleet.last_aws_identity.get(&cluster_key) != Some(aws_identity) => {
                drop(
                    fleet
                        .last_aws_identity
                        .insert(cluster_key.clone(), aws_identity.clone()),
                )
            }
            // A refusal by the identity is not to be outlived by deleting the Cluster.
            Err(_) if aws.is_ok() => drop(fleet.last_aws_identity.remove(&cluster_key)),
            _ => {}
        }
        Surroundings {
            namespace_deleting: namespace.is_some_and(|namespace| namespace.meta.is_deleting()),
            policies: self.policies_in(&cluster_key.namespace),
            aws_name: aws_name.unwrap_or_else(|| cluster_key.name.clone()),
            last_aws_identity: fleet.last_aws_identity.get(&cluster_key).cloned(),
            aws_identity,
            cluster,
            cluster_key,
        }
    }

    /// `None` if the MachinePool is gone, or is another agent's.
    pub fn pool_scope(&self, key: &Key) -> Option<Scope> {
        let pool = self.management.machine_pools.get(key)?;
        self.scope_in_cluster(key, &pool.cluster)
    }

    fn scope_in_cluster(&self, key: &Key, cluster: &str) -> Option<Scope> {
        let management = &self.management;
        let machine_pool = management.machine_pools.get(key);
        if machine_pool
            .as_ref()
            .is_some_and(|pool| !management.share.includes(&pool.meta))
        {
            return None;
        }
        let mut around = self
            .surroundings(key.sibling(machine_pool.as_ref().map_or(cluster, |pool| &pool.cluster)));
        if let Some(standalone) = &self.config.standalone {
            around.policies = vec![standalone.policy(&around.policies)];
        }
        let objects = PoolObjects {
            name: key.name.clone(),
            infra: machine_pool
                .as_ref()
                .and_then(|pool| management.infra_pool(pool)),
            machine_pool,
            capa_makes_pairs: management
                .aws_machines
                .has(&format!("{}/capa", pool_term(key))),
            // The release that began to read paused objects also brought this CRD.
            capi_reads_paused: management.is_served(kinds::DRAIN_RULE),
        };
        Some(scope::of_pool(around, objects))
    }

    /// The pool that a Machine or an AWSMachine belongs to.
    pub fn pool_of(&self, meta: &Meta) -> Option<Key> {
        let named = meta
            .annotation(names::POOL)
            .map(|name| meta.key.sibling(name));
        named.or_else(|| {
            let label = meta.label(capi::POOL_NAME)?;
            let pools = self.management.machine_pools.find(&in_namespace(
                &meta.key.namespace,
                "pool",
                label,
            ));
            Some(
                pools
                    .first()
                    .map_or_else(|| meta.key.sibling(label), |pool| pool.meta.key.clone()),
            )
        })
    }

    pub fn instance_of(&self, machine: &Machine) -> Option<InstanceKey> {
        let key = &machine.meta.key;
        let by_infra = || {
            self.management
                .aws_machines
                .get(&key.sibling(&machine.infrastructure.name))?
                .instance
                .clone()
        };
        let by_name = || {
            machine
                .meta
                .label(capi::POOL_NAME)
                .and(InstanceId::from_pair_name(&key.name))
        };
        machine
            .instance
            .clone()
            .or_else(by_infra)
            .or_else(by_name)
            .map(|id| InstanceKey::new(&key.namespace, &id))
    }

    /// Every instance that the pool has, had, or has objects for.
    pub fn instances_of(&self, pool: &Key) -> BTreeSet<InstanceKey> {
        let (management, term) = (&self.management, pool_term(pool));
        let snapshot = self
            .fleet
            .state
            .lock()
            .pools
            .get(pool)
            .and_then(|tracked| tracked.snapshot.clone());
        let members = snapshot
            .iter()
            .flat_map(|snapshot| snapshot.members.keys().chain(snapshot.departed.keys()))
            .cloned();
        let ids = members.chain(
            management
                .aws_machines
                .find(&term)
                .into_iter()
                .filter_map(|aws| aws.instance.clone()),
        );
        let mut keys: BTreeSet<_> = ids
            .map(|id| InstanceKey::new(&pool.namespace, &id))
            .collect();
        keys.extend(
            management
                .machines
                .find(&term)
                .iter()
                .filter_map(|machine| self.instance_of(machine)),
        );
        keys.extend(
            management
                .retirements
                .find(&term)
                .iter()
                .filter_map(|retirement| InstanceKey::of_retirement(&retirement.meta.key)),
        );
        keys
    }

    /// The AWSMachine, whether another stands beside it, and the Machine. Control planes stay out of sight.
    fn pair(&self, key: &InstanceKey) -> (Option<Arc<AwsMachine>>, bool, Option<Arc<Machine>>) {
        let management = &self.management;
        let mut candidates = management.aws_machines.find(key.id.as_str());
        candidates.retain(|aws| aws.meta.key.namespace == key.namespace);
        candidates.sort_by_key(|aws| !aws.is_ours());
        let aws = candidates.first().cloned();
        let has_twin = aws.as_ref().is_some_and(|aws| aws.is_ours())
            && candidates
                .iter()
                .any(|other| other.generated_name && !other.is_ours());
        let mut machines = management.machines.find(key.id.as_str());
        machines.extend(aws.iter().flat_map(|aws| {
            management
                .machines
                .find(&in_namespace(&key.namespace, "infra", &aws.meta.key.name))
        }));
        machines.retain(|machine| {
            machine.meta.key.namespace == key.namespace
                && machine.infrastructure.kind == kinds::AWS_MACHINE.kind
        });
        if let Some(unpairing) = machines
            .iter()
            .find(|machine| machine.meta.has(names::UNPAIR))
        {
            return (
                aws.filter(|aws| aws.meta.key.name == unpairing.infrastructure.name),
                false,
                Some(unpairing.clone()),
            );
        }
        let machine = machines.into_iter().find(|machine| {
            aws.as_ref()
                .is_none_or(|aws| aws.meta.key.name == machine.infrastructure.name)
        });
        match machine {
            Some(machine) if machine.is_control_plane() => (None, false, None),
            None => (
                aws.filter(|aws| self.pool_of(&aws.meta).is_some()),
                has_twin,
                None,
            ),
            machine => (aws, has_twin, machine),
        }
    }

    /// `None` if nothing about the instance is any business of this agent's.
    pub fn view_with(&self, key: &InstanceKey, record: Option<Record>) -> Option<InstanceView> {
        let (aws_machine, has_twin, machine) = self.pair(key);
        let meta = aws_machine
            .as_ref()
            .map(|aws| &aws.meta)
            .filter(|meta| self.pool_of(meta).is_some())
            .or(machine.as_ref().map(|machine| &machine.meta));
        let spec = record.as_ref().map(|record| &record.spec);
        let within = |name: &str| Key::new(&key.namespace, name);
        let home = self
            .fleet
            .state
            .lock()
            .home(&key.id)
            .filter(|pool| pool.namespace == key.namespace)
            .cloned();
        // Without a pool to go by, the label on the pair or the Retirement says whose it is.
        let retirement = self.management.retirements.get(&key.retirement());
        let labelled = meta
            .or(retirement.as_ref().map(|retirement| &retirement.meta))
            .is_none_or(|meta| self.management.share.includes(meta));
        let pool = match meta {
            Some(meta) => self.pool_of(meta),
            None => home.or_else(|| spec?.pool.as_deref().map(within)),
        };
        let cluster = machine
            .as_ref()
            .map(|machine| machine.cluster.as_str())
            .or(meta.and_then(|meta| meta.label(capi::CLUSTER_NAME)));
        let cluster = cluster.or(spec.and_then(|spec| spec.cluster.as_deref()));
        let (scope, homeless) = match (&pool, cluster) {
            (Some(pool), _) => (
                self.scope_in_cluster(pool, cluster.unwrap_or_default())
                    .filter(|scope| scope.pool.is_some() || labelled)?,
                false,
            ),
            _ if !labelled => return None,
            (None, Some(cluster)) => (
                scope::of_machine(self.surroundings(within(cluster)), machine.as_deref()),
                false,
            ),
            (None, None) => (
                Scope {
                    stage: PoolStage::Active,
                    ..scope::of_machine(
                        self.surroundings(within(record.as_ref().map(|_| "")?)),
                        None,
                    )
                },
                true,
            ),
        };
        let our_name = |machine: &Machine| {
            machine.instance.is_none() && aws_machine.is_none() && pool.is_some()
        };
        let marked = aws_machine.as_ref().is_some_and(|aws| aws.is_ours())
            || machine.as_ref().is_some_and(|machine| {
                machine.has_our_hooks() || machine.meta.has(names::POOL) || our_name(machine)
            });
        if scope.stage == PoolStage::Orphaned && !marked && record.is_none() {
            return None;
        }
        let in_use = scope.stage != PoolStage::Orphaned
            || marked
            || record.as_ref().is_some_and(|record| !record.is_finished());
        let workload = if in_use {
            self.workload(&scope)
        } else {
            self.clusters.get(&scope.cluster_key)
        };
        let health = workload
            .as_ref()
            .map(|workload| workload.nodes.health.borrow().clone())
            .unwrap_or_default();
        let nodes = workload
            .as_ref()
            .map(|workload| &workload.nodes)
            .filter(|_| health.is_current());
        let instance_read = self.fleet.state.lock().instance_reads.get(key).cloned();
        let named = instance_read
            .as_ref()
            .and_then(|instance_read| instance_read.instance.as_ref())
            .filter(|_| self.config.standalone.is_some());
        let node = nodes.map_or(Known::Unknown, |nodes| {
            node_of(nodes, &key.id, named).map_or(Known::Absent, Known::Present)
        });
        let namesake = machine
            .as_ref()
            .and_then(|machine| nodes?.get(&Key::global(machine.node.as_ref()?)));
        let fleet = self.fleet.state.lock();
        let membership = match pool {
            Some(_) => membership(&fleet, &scope, &key.id),
            None if homeless => seat_in_no_pool(&fleet, &key.namespace),
            None => Membership::Ungrouped,
        };
        let hooks = match &membership {
            Membership::Listed { member, .. } => fleet
                .tracked(&scope)
                .and_then(|tracked| tracked.hooks.as_ref()?.by_group.get(&*member.group)),
            _ => None,
        };
        Some(InstanceView {
            key: key.clone(),
            hooks: hooks.map(|hooks| {
                hooks
                    .iter()
                    .filter(|hook| self.serves(&scope, hook))
                    .cloned()
                    .collect()
            }),
            instance_read,
            instance_reads_failing: fleet.instance_reads_failing(&scope),
            node_name_reused: namesake.is_some_and(|node| node.instance.as_ref() != Some(&key.id)),
            nodes_listed_at: health.listed_at.filter(|_| health.is_current()),
            workload_failure: workload.map_or_else(
                || Some("the Cluster is gone".to_owned()),
                |workload| workload.failure(),
            ),
            scope,
            membership,
            aws_machine,
            has_twin,
            machine,
            node,
            record,
        })
    }

    pub fn serves(&self, scope: &Scope, hook: &Hook) -> bool {
        hook.heard || hook.is_served(&scope.settings.hooks, &self.config.queues)
    }

    pub fn view(&self, key: &InstanceKey) -> Option<InstanceView> {
        let record = self.record_of(&self.cases.lock(), key);
        self.view_with(key, record)
    }
}

/// Given the instance, a Node without a provider id is found by its private DNS name.
pub fn node_of(
    nodes: &Store<Node>,
    id: &InstanceId,
    instance: Option<&Instance>,
) -> Option<Arc<Node>> {
    let alive = instance.filter(|instance| !instance.state.is_irreversible());
    let dns = alive
        .into_iter()
        .flat_map(|instance| &instance.addresses)
        .filter(|address| address.r#type == "InternalDNS");
    let names = dns.flat_map(|dns| {
        [
            dns.address.as_str(),
            dns.address.split('.').next().unwrap_or_default(),
        ]
    });
    let mut terms = [id.to_string()]
        .into_iter()
        .chain(names.map(|name| format!("host/{name}")));
    terms.find_map(|term| {
        nodes
            .find(&term)
            .into_iter()
            .filter(|node| !node.meta.is_deleting())
            .max_by_key(|node| node.meta.created)
    })
}

fn membership(fleet: &State, scope: &Scope, id: &InstanceId) -> Membership {
    let Some(snapshot) = fleet
        .tracked(scope)
        .and_then(|tracked| tracked.snapshot.as_ref())
    else {
        return Membership::Unknown;
    };
    match (snapshot.members.get(id), snapshot.departed.get(id)) {
        (Some(member), _) => Membership::Listed {
            member: member.clone(),
            read_at: snapshot.read_at,
        },
        (None, departed) => Membership::Unlisted {
            since: departed.copied().unwrap_or(snapshot.first_read_at),
            read_at: snapshot.read_at,
            was_member: departed.is_some(),
            group_exists: snapshot.groups.iter().any(|group| !group.deleting),
        },
    }
}

/// An instance is in no pool as of the oldest of the namespace's rosters.
fn seat_in_no_pool(fleet: &State, namespace: &str) -> Membership {
    let reads = fleet
        .pools
        .iter()
        .filter(|(key, _)| key.namespace == namespace)
        .map(|(_, tracked)| tracked.surveyed_at);
    match reads.min().unwrap_or(Some(Time::NEVER)) {
        Some(read_at) => Membership::Unlisted {
            since: read_at,
            read_at,
            was_member: false,
            group_exists: false,
        },
        None => Membership::Unknown,
    }
}
