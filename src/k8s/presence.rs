//! Tells from its Lease whether an agent is alive.

use std::collections::BTreeMap;
use std::time::Duration;

use super::api::{Api, Filter};
use super::kinds;
use super::lease::{DURATION, RENEW_EVERY};
use super::raw::{Raw, field, text};
use crate::model::api::names;
use crate::model::facts::objects::Policy;
use crate::model::facts::presence::{AgentState, Presence};
use crate::model::facts::share::Share;
use crate::model::ids::Key;
use crate::model::time::{Span, Time};

/// Looks at agents, and remembers which renewal it has found to be the last.
pub struct Lookout<'a> {
    api: &'a Api,
    silent_since: BTreeMap<Key, Time>,
}

impl<'a> Lookout<'a> {
    pub fn new(api: &'a Api) -> Self {
        Self {
            api,
            silent_since: BTreeMap::new(),
        }
    }

    /// The agent that has last reported on the policy.
    pub async fn of_policy(&mut self, policy: &Policy) -> Presence {
        match policy.status.lease_key() {
            Some(key) => self.of_lease(&key).await.towards(&policy.meta),
            None if policy.status.conditions.is_empty() => Presence::new(AgentState::NeverSeen),
            None => Presence::new(AgentState::Unelected),
        }
    }

    /// Where no policy names one. `usual` serves those who may not list Leases.
    pub async fn search(&mut self, namespace: Option<&str>, usual: &Key) -> Vec<Presence> {
        let filter = Filter {
            namespace: namespace.map(str::to_owned),
            labels: Some(format!("{}={}", names::APP_NAME, names::AGENT)),
            ..Filter::default()
        };
        let mut found = Vec::new();
        for lease in self
            .api
            .list(kinds::LEASE, &filter)
            .await
            .unwrap_or_default()
        {
            found.push(self.of_lease(&lease.key()).await);
        }
        if found.is_empty() {
            found.push(self.of_lease(usual).await);
        }
        found
    }

    pub async fn of_lease(&mut self, key: &Key) -> Presence {
        let mut presence = self.read(key).await;
        // Its clock need not agree with ours, so only a Lease that stands still shows that it is gone.
        if let (AgentState::Silent, Some((renewed, _))) = (presence.state, presence.last_seen)
            && self.silent_since.insert(key.clone(), renewed) != Some(renewed)
        {
            tokio::time::sleep(RENEW_EVERY + Duration::from_secs(1)).await;
            if let Some((again, _)) = self.read(key).await.last_seen
                && again != renewed
            {
                presence.state = AgentState::Alive;
                presence.last_seen = Some((again, Span::ZERO));
            }
        }
        presence
    }

    async fn read(&self, key: &Key) -> Presence {
        let presence = match self.api.get(kinds::LEASE, key).await {
            Ok(Some(lease)) => judge(&lease, self.api.clock.now()),
            Ok(None) => Presence::new(AgentState::NeverSeen),
            Err(_) => Presence::new(AgentState::Unreadable),
        };
        Presence {
            lease: Some(key.clone()),
            ..presence
        }
    }
}

fn judge(lease: &Raw, now: Time) -> Presence {
    let meta = lease.meta();
    let renewed: Time = field(&lease.spec["renewTime"]);
    let is_held = text(&lease.spec["holderIdentity"]).is_some();
    let state = if is_held && (now - renewed).max(renewed - now).to_std() < DURATION {
        AgentState::Alive
    } else if meta.has(names::UNELECTED) {
        return Presence::new(AgentState::Unelected);
    } else {
        AgentState::Silent
    };
    let served = |key| meta.annotation(key).map(str::to_owned);
    Presence {
        share: Share {
            namespace: served(names::SERVED_NAMESPACE),
            watch_filter: served(names::SERVED_FILTER),
            ..Share::default()
        },
        last_seen: Some((renewed, (now - renewed).max(Span::ZERO))),
        ..Presence::new(state)
    }
}
