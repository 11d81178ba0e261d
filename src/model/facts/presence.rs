//! Whether an agent is there, as somebody else sees it.

use std::fmt;

use serde::Serialize;

use crate::model::facts::meta::Meta;
use crate::model::facts::share::Share;
use crate::model::ids::Key;
use crate::model::time::{Span, Time, secs};

/// What is known of one agent.
#[derive(Clone, Debug, PartialEq)]
pub struct Presence {
    pub state: AgentState,
    pub lease: Option<Key>,
    /// The Lease's last renewal, and how long ago that was.
    pub last_seen: Option<(Time, Span)>,
    pub share: Share,
}

/// The names are in `status -o json`, so none is ever changed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum AgentState {
    Alive,
    /// Nobody renews its Lease.
    Silent,
    NeverSeen,
    /// It is alive, and has been told to look after other objects.
    Elsewhere,

    /// It has run without leader election. At rest such an agent writes nothing, so it may or may not be there.
    Unelected,
    /// Its Lease cannot be read.
    Unreadable,
}

impl Presence {
    pub fn new(state: AgentState) -> Self {
        Self {
            state,
            lease: None,
            last_seen: None,
            share: Share::default(),
        }
    }

    pub fn is_absent(&self) -> bool {
        matches!(
            self.state,
            AgentState::Silent | AgentState::NeverSeen | AgentState::Elsewhere
        )
    }

    /// What it is to a policy that names its Lease.
    pub fn towards(mut self, policy: &Meta) -> Self {
        let is_in_reach = self
            .share
            .namespace
            .as_ref()
            .is_none_or(|served| *served == policy.key.namespace);
        if self.state == AgentState::Alive && !(is_in_reach && self.share.includes(policy)) {
            self.state = AgentState::Elsewhere;
        }
        self
    }
}

impl fmt::Display for Presence {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (at, ago) = self.last_seen.unwrap_or_default();
        let (at, ago) = (at.whole_seconds(), secs(ago.whole_seconds()));
        match self.state {
            AgentState::Alive => write!(f, "the agent is alive, and was last seen {ago} ago"),
            AgentState::Silent => write!(f, "no agent runs: it was last seen {ago} ago, at {at}"),
            AgentState::NeverSeen => write!(f, "no agent has been seen"),
            AgentState::Elsewhere => write!(
                f,
                "the agent's --namespace or --watch-filter now leaves the policy out"
            ),
            AgentState::Unelected => write!(
                f,
                "cannot tell whether the agent still runs, because it was started without --leader-elect"
            ),
            AgentState::Unreadable => write!(
                f,
                "cannot tell whether the agent still runs, because its Lease cannot be read"
            ),
        }?;
        match &self.lease {
            Some(lease) => write!(f, " (Lease {lease})"),
            None => Ok(()),
        }
    }
}
