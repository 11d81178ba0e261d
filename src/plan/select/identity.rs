//! Follows a cluster's identity chain, checking on every link that its namespace may use it.

use std::sync::Arc;

use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::cluster::Identity;
use crate::model::facts::meta::{Meta, Reference};

const CONTROLLER: &str = "AWSClusterControllerIdentity";
/// Also ends a chain that loops.
const LONGEST_CHAIN: usize = 8;

pub fn resolve(
    region: &str,
    first: Option<&Reference>,
    namespace: &Meta,
    find: impl Fn(&Reference) -> Option<Arc<Identity>>,
) -> Result<AwsIdentity, String> {
    let mut aws_identity = AwsIdentity {
        region: region.to_owned(),
        ..AwsIdentity::default()
    };
    let mut next = first.cloned();
    while let Some(link) = next {
        let named = format!("{} {}", link.kind, link.name);
        if link.kind == CONTROLLER && link.name != "default" {
            return Err(format!("{named} must be named default"));
        }
        let identity = find(&link).ok_or_else(|| format!("{named} does not exist"))?;
        if !allows(&identity, namespace) {
            return Err(format!(
                "{named} does not allow namespace {}; see its spec.allowedNamespaces",
                namespace.key.name
            ));
        }
        if aws_identity.roles.len() == LONGEST_CHAIN {
            return Err(format!(
                "the chain through {named} loops or has more than {LONGEST_CHAIN} roles"
            ));
        }
        aws_identity.roles.extend(identity.role.clone());
        aws_identity.secret.clone_from(&identity.secret);
        next = identity.source.clone();
    }
    aws_identity.roles.reverse();
    Ok(aws_identity)
}

fn allows(identity: &Identity, namespace: &Meta) -> bool {
    let Some(allowed) = &identity.allowed else {
        return false;
    };
    // As in CAPA: `{}` allows all, but an empty list or an empty `matchLabels` allows none.
    if !allowed.is_restricted {
        return true;
    }
    allowed
        .list
        .iter()
        .flatten()
        .any(|name| *name == namespace.key.name)
        || (!allowed.selector.is_empty() && allowed.selector.matches(&namespace.labels))
}
