//! Which policy, cluster and account a pool or a Machine comes under.

use std::sync::Arc;

use super::operator;
use crate::model::api::frozen::Frozen;
use crate::model::api::names;
use crate::model::api::policy::{Pairs, Settings, Strategy};
use crate::model::api::selector::Labels;
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::cluster::Cluster;
use crate::model::facts::machine::Machine;
use crate::model::facts::meta::Meta;
use crate::model::facts::mode::Standalone;
use crate::model::facts::objects::Policy;
use crate::model::facts::pool::{InfraKind, InfraPool, MachinePool};
use crate::model::facts::scope::{Owner, Pairing, Pool, PoolStage, Scope};
use crate::model::ids::Key;

/// What pools and lone Machines have in common.
pub struct Surroundings {
    pub cluster_key: Key,
    pub cluster: Option<Arc<Cluster>>,
    pub namespace_deleting: bool,
    /// The namespace's policies, by rank.
    pub policies: Vec<Arc<Policy>>,
    pub aws_name: String,
    pub aws_identity: Result<AwsIdentity, String>,
    /// The last identity that resolved. Once the objects that gave it are deleted, it still tells who is gone.
    pub last_aws_identity: Option<AwsIdentity>,
}

/// What exists of one pool, and what its Cluster API and CAPA can do.
pub struct PoolObjects {
    pub name: String,
    pub machine_pool: Option<Arc<MachinePool>>,
    pub infra: Option<Arc<InfraPool>>,
    pub capa_makes_pairs: bool,
    pub capi_reads_paused: bool,
}

/// Of policies in the order of their rank, the first that stays, else the first that leaves.
pub fn winner(policies: &[Arc<Policy>], selects: impl Fn(&Policy) -> bool) -> Option<&Arc<Policy>> {
    let selecting = policies.iter().filter(|policy| selects(policy));
    selecting.min_by_key(|policy| policy.is_leaving())
}

/// An unreadable policy selects nothing new.
pub fn selects_pool(policy: &Policy, labels: &Labels) -> bool {
    policy.unreadable.is_none() && policy.settings.selector.matches(labels)
}

pub fn selects_machine(policy: &Policy, machine: Option<&Machine>) -> bool {
    let Some(machines) = &policy.settings.machines else {
        return false;
    };
    let matches = |machine: &Machine| {
        !machine.is_control_plane() && machines.selector.matches(&machine.meta.labels)
    };
    // No Machine names its policy, so our hooks are all that shows which ones an unreadable policy had.
    let may_have_it = policy.unreadable.is_none()
        || (keeps_unread(policy) && machine.is_some_and(Machine::has_our_hooks));
    may_have_it && machine.is_none_or(matches)
}

/// An unreadable policy keeps what it had, paused, so that a rollback neither releases nor changes anything.
fn keeps_unread(policy: &Policy) -> bool {
    policy.unreadable.is_some() && !policy.is_leaving()
}

pub fn of_pool(around: Surroundings, objects: PoolObjects) -> Scope {
    let (Some(machine_pool), Some(infra)) = (objects.machine_pool, objects.infra) else {
        return Scope {
            owner: Owner::MissingPool(objects.name),
            ..around.into_scope(None, PoolStage::Orphaned)
        };
    };
    let deleting =
        around.is_deleting() || machine_pool.meta.is_deleting() || infra.meta.is_deleting();
    let claim = infra.meta.annotation(names::POLICY);
    let claimant = around
        .policies
        .iter()
        .find(|policy| Some(policy.meta.key.name.as_str()) == claim)
        .cloned();
    let selecting = match &claimant {
        Some(policy) if keeps_unread(policy) => claimant.clone(),
        _ => around.choose(|policy| selects_pool(policy, &machine_pool.meta.labels)),
    };
    let mut scope = match selecting {
        Some(policy) => around.under(policy, deleting),
        // A deleted pool that is still in our hands is drained, whatever has become of its policy.
        None if deleting
            && infra.is_held()
            && !claimant
                .iter()
                .any(|policy| policy.meta.has(names::RELEASED)) =>
        {
            around.into_scope(claimant, PoolStage::WindingDown)
        }
        None if claim.is_some() => around.into_scope(claimant, PoolStage::Releasing),
        None => around.into_scope(None, PoolStage::Orphaned),
    };
    // CAPA makes none for a pool that we have paused.
    let capa_pairs = infra.kind == InfraKind::Group
        && !infra.is_held()
        && (objects.capa_makes_pairs || infra.machine_kind_claimed);
    let pairing = match scope.settings.pairs {
        _ if !objects.capi_reads_paused => Pairing::Unsupported,
        Pairs::Off => Pairing::Off,
        Pairs::Auto if capa_pairs => Pairing::Adopt,
        Pairs::Auto | Pairs::Create => Pairing::Create,
    };
    let (operator, takeover_refusal) = operator::choose(&infra, pairing, &scope);
    scope.paused |= machine_pool.meta.is_paused_by_user() || infra.meta.is_paused_by_user();
    scope.owner = Owner::Pool(Pool {
        machine_pool,
        infra,
        pairing,
        operator,
        takeover_refusal,
    });
    scope
}

/// `machine` is `None` once it is deleted, while its Retirement still has a Node to remove.
pub fn of_machine(around: Surroundings, machine: Option<&Machine>) -> Scope {
    let mut selecting = around.choose(|policy| selects_machine(policy, machine));
    // A later version may select Machines by a field that we do not have.
    if selecting.is_none() && machine.is_some_and(Machine::has_our_hooks) {
        selecting = around.choose(keeps_unread);
    }
    let deleting = around.is_deleting();
    match selecting {
        Some(policy) => around.under(policy, deleting),
        None => around.into_scope(None, PoolStage::Orphaned),
    }
}

/// The first PoolPolicy by rank takes the place of the flags, apart from what it has no field for.
pub fn of_standalone(
    standalone: &Standalone,
    namespace: Option<&Meta>,
    policies: &[Arc<Policy>],
    aws_identity: Result<AwsIdentity, String>,
) -> Scope {
    let policy = policies.iter().find(|policy| !policy.meta.is_deleting());
    let settings = match policy {
        Some(policy) => {
            let mut settings = Settings {
                pairs: Pairs::Off,
                drain_options: standalone.settings.drain_options.clone(),
                ..Settings::clone(&policy.settings)
            };
            // Or a running agent would mark again what `release` has unmarked.
            if policy.meta.has(names::RELEASED) {
                settings.rollout.strategy = Strategy::Refresh;
                settings.causes.expire_after = None;
                settings.repair = None;
            }
            Arc::new(settings)
        }
        None => standalone.settings.clone(),
    };
    Scope {
        stage: if namespace.is_some_and(Meta::is_deleting) {
            PoolStage::WindingDown
        } else {
            PoolStage::Active
        },
        paused: policy.is_some_and(|policy| policy.unreadable.is_some()),
        is_policy_unread: policy.is_some_and(|policy| policy.unreadable.is_some()),
        frozen: policy.and_then(|policy| Frozen::of(&policy.meta)),
        policy: policy.map(|policy| policy.meta.key.name.clone()),
        settings,
        cluster_key: standalone.cluster(),
        cluster: None,
        aws_name: names::standalone::CLUSTER.into(),
        aws_identity,
        owner: Owner::Standalone,
    }
}

impl Surroundings {
    fn is_deleting(&self) -> bool {
        self.namespace_deleting
            || self
                .cluster
                .as_ref()
                .is_some_and(|cluster| cluster.meta.is_deleting())
    }

    fn choose(&self, selects: impl Fn(&Policy) -> bool) -> Option<Arc<Policy>> {
        winner(&self.policies, selects).cloned()
    }

    fn under(self, policy: Arc<Policy>, deleting: bool) -> Scope {
        let stage = if deleting && !policy.meta.has(names::RELEASED) {
            PoolStage::WindingDown
        } else if policy.is_leaving() {
            PoolStage::Releasing
        } else {
            PoolStage::Active
        };
        self.into_scope(Some(policy), stage)
    }

    fn into_scope(self, policy: Option<Arc<Policy>>, stage: PoolStage) -> Scope {
        let is_unread = match &policy {
            Some(policy) => keeps_unread(policy),
            // An unreadable policy may well select it, so nothing is taken away on its account.
            None => self.policies.iter().any(|policy| keeps_unread(policy)),
        };
        let is_ending = self.is_deleting() || self.cluster.is_none();
        let aws_identity = match (self.aws_identity, self.last_aws_identity) {
            (Err(_), Some(last)) if is_ending => Ok(last),
            (current, _) => current,
        };
        Scope {
            stage: if self.cluster.is_some() {
                stage
            } else {
                PoolStage::Orphaned
            },
            paused: is_unread || self.cluster.as_deref().is_some_and(Cluster::is_paused),
            settings: policy
                .as_ref()
                .map(|policy| policy.settings.clone())
                .unwrap_or_default(),
            is_policy_unread: is_unread,
            frozen: policy.as_ref().and_then(|policy| Frozen::of(&policy.meta)),
            policy: policy.map(|policy| policy.meta.key.name.clone()),
            aws_identity,
            cluster_key: self.cluster_key,
            cluster: self.cluster,
            aws_name: self.aws_name,
            owner: Owner::Machine,
        }
    }
}
