//! How to reach a cluster's AWS account.

use std::fmt;

use serde::Deserialize;

/// A region, and the chain of credentials that leads into an account. Equal ones share their clients and reads.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AwsIdentity {
    pub region: String,
    /// The Secret with static keys that starts the chain. Without one, the process's own credentials do.
    pub secret: Option<String>,
    /// Assumed in this order.
    pub roles: Vec<Role>,
}

/// A role to assume, as an AWSClusterRoleIdentity gives it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Role {
    #[serde(rename = "roleARN")]
    pub arn: String,
    pub session_name: Option<String>,
    pub duration_seconds: Option<u64>,
    #[serde(rename = "externalID")]
    pub external_id: Option<String>,
    pub inline_policy: Option<String>,
}

impl fmt::Display for AwsIdentity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let identity = self
            .roles
            .last()
            .map(|role| &role.arn)
            .or(self.secret.as_ref());
        write!(
            f,
            "{} in {}",
            identity.map_or("own credentials", String::as_str),
            self.region
        )
    }
}

/// The keys of a static identity. They are not `Debug`, so that they cannot be logged.
#[derive(Clone)]
pub struct StaticKeys {
    pub id: String,
    pub secret: String,
    pub session_token: Option<String>,
}

pub fn arn_account(arn: &str) -> Option<&str> {
    arn.split(':').nth(4).filter(|account| !account.is_empty())
}
