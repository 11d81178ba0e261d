//! Builds the planners' observations from the caches. Nothing here does I/O.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Agent;
use super::fleet::State;
use crate::k8s::kinds;
use crate::k8s::store::{Store, in_namespace};
use crate::model::cloud::Instance;
use crate::model::hook::Hook;
use crate::model::ids::{InstanceId, InstanceKey, Key, pool_label};
use crate::model::names::{self, capi};
use crate::model::objects::{AwsCluster, AwsMachine, Cluster, Machine, Meta, Policy, Reference};
use crate::model::retirement::Record;
use crate::model::time::Time;
use crate::model::view::{InstanceView, Known, Mode, Scope, Seat};
use crate::model::workload::Node;
use crate::plan::identity;
use crate::plan::scope::{self, PoolObjects, Surroundings};

pub(super) fn pool_term(pool: &Key) -> String {
    in_namespace(&pool.namespace, "pool", &pool_label(&pool.name))
}

impl Agent {
    /// Oldest first.
    pub(super) fn policies_in(&self, namespace: &str) -> Vec<Arc<Policy>> {
        let mut policies = self.management.policies.within(namespace);
        policies.sort_by(|a, b| a.meta.seniority().cmp(&b.meta.seniority()));
        policies
    }

    pub(super) fn pools_in(&self, namespace: &str) -> Vec<Key> {
        self.management
            .machine_pools
            .within(namespace)
            .iter()
            .map(|pool| pool.meta.key.clone())
            .collect()
    }

    /// The object that has the cluster's region and identity. `None` if the Cluster names none.
    pub(super) fn aws_cluster(&self, cluster: &Cluster) -> Result<Option<Arc<AwsCluster>>, String> {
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

    pub(super) fn surroundings(&self, cluster_key: Key) -> Surroundings {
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
        let access = aws.clone().and_then(|_| {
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
        match &access {
            Ok(access) if fleet.last_access.get(&cluster_key) != Some(access) => drop(
                fleet
                    .last_access
                    .insert(cluster_key.clone(), access.clone()),
            ),
            // A refusal by the identity is not to be outlived by deleting the Cluster.
            Err(_) if aws.is_ok() => drop(fleet.last_access.remove(&cluster_key)),
            _ => {}
        }
        Surroundings {
            namespace_deleting: namespace.is_some_and(|namespace| namespace.meta.is_deleting()),
            policies: self.policies_in(&cluster_key.namespace),
            aws_name: aws_name.unwrap_or_else(|| cluster_key.name.clone()),
            last_access: fleet.last_access.get(&cluster_key).cloned(),
            access,
            cluster,
            cluster_key,
        }
    }

    /// `None` if the MachinePool is gone, or is another agent's.
    pub(super) fn pool_scope(&self, key: &Key) -> Option<Scope> {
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
    pub(super) fn pool_of(&self, meta: &Meta) -> Option<Key> {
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

    pub(super) fn instance_of(&self, machine: &Machine) -> Option<InstanceKey> {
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
    pub(super) fn instances_of(&self, pool: &Key) -> BTreeSet<InstanceKey> {
        let (management, term) = (&self.management, pool_term(pool));
        let roster = self
            .fleet
            .state
            .lock()
            .pools
            .get(pool)
            .and_then(|tracked| tracked.roster.clone());
        let members = roster
            .iter()
            .flat_map(|roster| roster.members.keys().chain(roster.departed.keys()))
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
    pub(super) fn view_with(
        &self,
        key: &InstanceKey,
        record: Option<Record>,
    ) -> Option<InstanceView> {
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
                    mode: Mode::Active,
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
        if scope.mode == Mode::Orphaned && !marked && record.is_none() {
            return None;
        }
        let in_use = scope.mode != Mode::Orphaned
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
        let inspection = self.fleet.state.lock().inspections.get(key).cloned();
        let named = inspection
            .as_ref()
            .and_then(|inspection| inspection.instance.as_ref())
            .filter(|_| self.config.standalone.is_some());
        let node = nodes.map_or(Known::Unknown, |nodes| {
            node_of(nodes, &key.id, named).map_or(Known::Absent, Known::Present)
        });
        let namesake = machine
            .as_ref()
            .and_then(|machine| nodes?.get(&Key::global(machine.node.as_ref()?)));
        let fleet = self.fleet.state.lock();
        let seat = match pool {
            Some(_) => seat(&fleet, &scope, &key.id),
            None if homeless => seat_in_no_pool(&fleet, &key.namespace),
            None => Seat::Ungrouped,
        };
        let hooks = match &seat {
            Seat::Listed { member, .. } => fleet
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
            inspection,
            inspections_failing: fleet.inspections_failing(&scope),
            node_name_reused: namesake.is_some_and(|node| node.instance.as_ref() != Some(&key.id)),
            nodes_listed_at: health.listed_at.filter(|_| health.is_current()),
            workload_failure: workload.map_or_else(
                || Some("the Cluster is gone".to_owned()),
                |workload| workload.failure(),
            ),
            scope,
            seat,
            aws_machine,
            has_twin,
            machine,
            node,
            record,
        })
    }

    pub(super) fn serves(&self, scope: &Scope, hook: &Hook) -> bool {
        hook.heard || hook.is_served(&scope.settings.hooks, &self.config.queues)
    }

    pub(super) fn view(&self, key: &InstanceKey) -> Option<InstanceView> {
        let record = self.record_of(&self.cases.lock(), key);
        self.view_with(key, record)
    }
}

/// Given the instance, a Node without a provider id is found by its private DNS name.
pub(super) fn node_of(
    nodes: &Store<Node>,
    id: &InstanceId,
    instance: Option<&Instance>,
) -> Option<Arc<Node>> {
    let alive = instance.filter(|instance| !instance.power.is_irreversible());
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

fn seat(fleet: &State, scope: &Scope, id: &InstanceId) -> Seat {
    let Some(roster) = fleet
        .tracked(scope)
        .and_then(|tracked| tracked.roster.as_ref())
    else {
        return Seat::Unknown;
    };
    match (roster.members.get(id), roster.departed.get(id)) {
        (Some(member), _) => Seat::Listed {
            member: member.clone(),
            read_at: roster.read_at,
        },
        (None, departed) => Seat::Unlisted {
            since: departed.copied().unwrap_or(roster.first_read_at),
            read_at: roster.read_at,
            was_member: departed.is_some(),
            group_exists: roster.groups.iter().any(|group| !group.deleting),
        },
    }
}

/// An instance is in no pool as of the oldest of the namespace's rosters.
fn seat_in_no_pool(fleet: &State, namespace: &str) -> Seat {
    let reads = fleet
        .pools
        .iter()
        .filter(|(key, _)| key.namespace == namespace)
        .map(|(_, tracked)| tracked.surveyed_at);
    match reads.min().unwrap_or(Some(Time::NEVER)) {
        Some(read_at) => Seat::Unlisted {
            since: read_at,
            read_at,
            was_member: false,
            group_exists: false,
        },
        None => Seat::Unknown,
    }
}
