//! The ELBv2 target groups that an instance is in.

use crate::model::time::Time;

/// A target group whose targets are instances.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TargetGroup {
    pub name: String,
    pub arn: String,
    pub vpc: Option<String>,
}

/// How an instance stands in a group that it has not left. Of its several ports, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TargetState {
    /// It takes no new connections.
    Draining,
    Serving,
    /// The group could not be asked.
    Unread,
}

/// The groups that a drain wants asked about its instance.
#[derive(Clone, Debug, PartialEq)]
pub enum TargetQuery {
    /// All those of its VPC, or of the whole account if that is not known.
    Vpc(Option<String>),
    /// Those that it was in at the last read.
    Groups(Vec<TargetGroup>),
}

/// The answer to that.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TargetRead {
    pub read_at: Time,
    /// `None` if the account's groups could not be listed.
    pub groups: Option<Vec<(TargetGroup, TargetState)>>,
    pub failure: Option<String>,
}

impl TargetRead {
    /// The names of the groups in which the instance has this state.
    pub fn names(&self, state: TargetState) -> Vec<&str> {
        let groups = self.groups.iter().flatten();
        groups
            .filter(|(_, own)| *own == state)
            .map(|(group, _)| group.name.as_str())
            .collect()
    }
}
