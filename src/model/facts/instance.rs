//! What EC2 says about an instance.

use std::collections::BTreeMap;

use super::lag::{Sighting, Trail};
use crate::model::api::selector::Labels;
use crate::model::time::Time;

/// An instance's state in EC2, which is not its lifecycle state in a group. In the order of a life without a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum InstanceState {
    Pending,
    #[default]
    Running,
    Stopping,
    Stopped,
    ShuttingDown,
    Terminated,
}

impl InstanceState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Stopping => "stopping",
            Self::Stopped => "stopped",
            Self::ShuttingDown => "shutting-down",
            Self::Terminated => "terminated",
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let all = [
            Self::Pending,
            Self::Running,
            Self::Stopping,
            Self::Stopped,
            Self::ShuttingDown,
            Self::Terminated,
        ];
        all.into_iter().find(|state| state.as_str() == text)
    }

    pub fn is_up(self) -> bool {
        matches!(self, Self::Pending | Self::Running)
    }

    /// Nothing can be running on it.
    pub fn is_off(self) -> bool {
        matches!(self, Self::Stopped | Self::Terminated)
    }

    pub fn is_irreversible(self) -> bool {
        matches!(self, Self::ShuttingDown | Self::Terminated)
    }
}

/// One of an instance's addresses, as an AWSMachine's status lists it.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Address {
    pub r#type: String,
    pub address: String,
}

/// An instance as EC2 describes it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instance {
    pub state: InstanceState,
    pub launched: Time,
    pub instance_type: String,
    pub image: Option<String>,
    pub subnet: Option<String>,
    pub vpc: Option<String>,
    pub key_name: Option<String>,
    pub profile: Option<String>,
    pub security_groups: Vec<String>,
    /// The primary one, which has those groups.
    pub interface: Option<String>,
    /// Those that end with it, which leaves out the volumes of pods.
    pub volumes: Vec<String>,
    pub tags: Labels,
    /// Under the field names of an AWSMachine's `instanceMetadataOptions`.
    pub metadata_options: BTreeMap<&'static str, serde_json::Value>,
    pub addresses: Vec<Address>,
    /// Spot, or in capacity that its owner can take back.
    pub interruptible: bool,
    pub in_capacity_reservation: bool,
}

/// EC2's latest answer about one instance.
#[derive(Clone, Debug, PartialEq)]
pub struct InstanceRead {
    pub read_at: Time,
    /// The first read that gave this state.
    pub since: Time,
    pub left: Trail<Option<InstanceState>>,
    /// The latest read gave another state, and was disregarded.
    pub is_doubted: bool,
    /// `None` when EC2 does not know the id, which is also so for a while after a launch.
    pub instance: Option<Instance>,
}

impl InstanceRead {
    pub fn first(instance: Option<Instance>, read_at: Time) -> Self {
        Self {
            read_at,
            since: read_at,
            left: Trail::default(),
            is_doubted: false,
            instance,
        }
    }

    pub fn sighting(&self) -> Sighting<'_, Option<InstanceState>> {
        Sighting {
            state: self.instance_state(),
            since: self.since,
            left: &self.left,
        }
    }
    pub fn instance_state(&self) -> Option<InstanceState> {
        self.instance.as_ref().map(|instance| instance.state)
    }
}
