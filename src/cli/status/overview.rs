//! Gathers what `status` shows of the whole fleet.

use std::sync::Arc;

use tokio::sync::Notify;

use crate::cli::connect::Connection;
use crate::cli::flags::StatusArgs;
use crate::cli::follow::follow;
use crate::k8s::api::Filter;
use crate::k8s::kinds::{self, Kind};
use crate::k8s::presence::Lookout;
use crate::k8s::store::Store;
use crate::model::api::names;
use crate::model::api::policy_status::PoolReport;
use crate::model::facts::objects::{Policy, Retirement};
use crate::model::facts::pool::MachinePool;
use crate::model::facts::presence::{AgentState, Presence};
use crate::model::ids::Key;
use crate::plan::protection::{self, Fault};
use crate::plan::select::scope::{selects_pool, winner};
use crate::runtime::Task;

/// The watched objects.
pub struct Sources {
    policies: Arc<Store<Policy>>,
    retirements: Arc<Store<Retirement>>,
    /// Or why they cannot be read.
    machine_pools: Result<Option<Arc<Store<MachinePool>>>, String>,
    namespace: Option<String>,
    usual_lease: Key,
    _watches: Vec<Task>,
}

/// The fleet at one moment.
pub struct Overview {
    pub agents: Vec<Presence>,
    /// By rank.
    pub policies: Vec<Arc<Policy>>,
    /// The policies whose agent is gone, so that their status is only its last word.
    pub unattended: Vec<Key>,
    pub pools: Vec<Pool>,
    /// The AWS MachinePools that no policy selects, or why that is unknown.
    pub unselected: Result<Vec<Arc<MachinePool>>, String>,
    pub retirements: Vec<Arc<Retirement>>,
}

/// A pool that a policy has, or is meant to have.
pub struct Pool {
    pub policy: Arc<Policy>,
    pub report: PoolReport,
    pub agent: Presence,
}

impl Pool {
    pub fn faults(&self) -> Vec<Fault> {
        protection::from_outside(&self.report, Some(&self.policy), &self.agent)
    }
}

impl Sources {
    pub async fn follow(
        connection: &Connection,
        args: &StatusArgs,
        changed: &Arc<Notify>,
    ) -> anyhow::Result<Self> {
        let api = &connection.api;
        let filter = Filter {
            namespace: args.namespace.clone(),
            ..Filter::default()
        };
        let recent = Filter {
            labels: Some(format!("!{}", names::ARCHIVED)),
            ..filter.clone()
        };
        let (policies, first) = follow(api, kinds::POLICY, filter.clone(), changed).await?;
        let (retirements, second) = follow(api, kinds::RETIREMENT, recent, changed).await?;
        let mut watches = vec![first, second];
        let mut machine_pools = Ok(None);
        for version in ["v1beta2", "v1beta1"] {
            let kind = Kind {
                version,
                ..kinds::MACHINE_POOL
            };
            if api.transport.serves(kind).await? {
                machine_pools = match follow(api, kind, filter.clone(), changed).await {
                    Ok((store, watch)) => {
                        watches.push(watch);
                        Ok(Some(store))
                    }
                    Err(error) => Err(error.root_cause().to_string()),
                };
                break;
            }
        }
        let home = args.namespace.as_ref().unwrap_or(&connection.own_namespace);
        Ok(Self {
            policies,
            retirements,
            machine_pools,
            namespace: args.namespace.clone(),
            usual_lease: Key::new(home, names::AGENT),
            _watches: watches,
        })
    }

    pub async fn overview(&self, lookout: &mut Lookout<'_>) -> Overview {
        let mut policies = self.policies.all();
        policies.sort_by(|a, b| a.rank().cmp(&b.rank()));
        let (unreported, unselected) = self.unreported_pools(&policies);
        let (mut agents, mut pools) = (Vec::<Presence>::new(), Vec::new());
        let mut unattended = Vec::new();
        for policy in self.policies.all() {
            let lease = policy.status.lease_key();
            let agent = match agents.iter().find(|known| {
                lease.is_some() && known.lease == lease && known.state != AgentState::Elsewhere
            }) {
                Some(known) => known.clone().towards(&policy.meta),
                None => lookout.of_policy(&policy).await,
            };
            let meant = unreported.iter().filter(|(key, _)| *key == policy.meta.key);
            for report in policy
                .status
                .pools
                .iter()
                .chain(meant.map(|(_, report)| report))
            {
                pools.push(Pool {
                    policy: policy.clone(),
                    report: report.clone(),
                    agent: agent.clone(),
                });
            }
            if agent.is_absent() {
                unattended.push(policy.meta.key.clone());
            }
            if !agents.contains(&agent) {
                agents.push(agent);
            }
        }
        if policies.is_empty() {
            agents = lookout
                .search(self.namespace.as_deref(), &self.usual_lease)
                .await;
        }
        Overview {
            agents,
            policies,
            unattended,
            pools,
            unselected: self.machine_pools.clone().map(|_| unselected),
            retirements: self.retirements.all(),
        }
    }

    /// Those that a policy selects, each with its key, and those that none does.
    fn unreported_pools(
        &self,
        policies: &[Arc<Policy>],
    ) -> (Vec<(Key, PoolReport)>, Vec<Arc<MachinePool>>) {
        let (mut selected, mut unselected) = (Vec::new(), Vec::new());
        let stores = self.machine_pools.iter().flatten();
        for pool in stores.flat_map(|store| store.all()) {
            let key = &pool.meta.key;
            let is_beside = |policy: &Policy| policy.meta.key.namespace == key.namespace;
            let is_on_aws = [
                kinds::AWS_MACHINE_POOL.kind,
                kinds::AWS_MANAGED_MACHINE_POOL.kind,
            ]
            .contains(&pool.infrastructure.kind.as_str());
            let mut reports = policies
                .iter()
                .filter(|policy| is_beside(policy))
                .flat_map(|policy| &policy.status.pools);
            if !is_on_aws || reports.any(|report| report.name == key.name) {
                continue;
            }
            match winner(policies, |policy| {
                is_beside(policy) && selects_pool(policy, &pool.meta.labels)
            }) {
                Some(policy) => {
                    let report = PoolReport {
                        name: key.name.clone(),
                        cluster: pool.cluster.clone(),
                        ..PoolReport::default()
                    };
                    selected.push((policy.meta.key.clone(), report));
                }
                None => unselected.push(pool),
            }
        }
        (selected, unselected)
    }
}

impl Overview {
    /// They change at every look, which is no news.
    pub fn forget_clocks(&mut self) {
        let of_pools = self.pools.iter_mut().map(|pool| &mut pool.agent);
        for agent in self.agents.iter_mut().chain(of_pools) {
            agent.last_seen = None;
        }
    }
}
