//! STS: who the caller is, and assuming roles.

use serde_json::json;

use super::wire::{Refusal, Reply, invalid, number, refuse, text, unknown_action};
use super::world::{Call, Principal, World, iso};

impl World {
    pub(super) fn sts(&mut self, call: &Call) -> Reply {
        let (account, params) = (&call.place.account, &call.params);
        let own_role = self
            .principals
            .get(&call.key)
            .and_then(|principal| principal.role.clone());
        match call.action.as_str() {
            "GetCallerIdentity" => Ok(
                json!({"Account": account, "UserId": call.key, "Arn": own_role.unwrap_or(format!("arn:aws:iam::{account}:user/lab"))}),
            ),
            "AssumeRole" => {
                let arn = text(&params["RoleArn"]);
                let trusting = self.roles.get(arn).filter(|role| {
                    role.trusts == *account || Some(&role.trusts) == own_role.as_ref()
                });
                let role = trusting.filter(|role| {
                    role.external_id.is_none()
                        || role.external_id.as_deref() == params["ExternalId"].as_str()
                });
                let role = role.ok_or_else(|| Refusal {
                    status: 403,
                    ..refuse(
                        "AccessDenied",
                        format!("not authorized to perform: sts:AssumeRole on resource: {arn}"),
                    )
                })?;
                let seconds = number(&params["DurationSeconds"]).unwrap_or(3600);
                if !(900..=if own_role.is_some() { 3600 } else { 43_200 }).contains(&seconds) {
                    return Err(invalid(
                        "The requested DurationSeconds is out of range; a chained role's limit is 1 hour",
                    ));
                }
                let expires = self.now + 1000 * role.lifetime_seconds.unwrap_or(seconds);
                let key = format!("ASIA{:016X}", self.random.u64(..));
                let principal = Principal {
                    account: arn.split(':').nth(4).unwrap_or_default().into(),
                    role: Some(arn.into()),
                    expires: Some(expires),
                };
                self.principals.insert(key.clone(), principal);
                Ok(
                    json!({"Credentials": {"AccessKeyId": key, "SecretAccessKey": "dummy", "SessionToken": "dummy", "Expiration": iso(expires)}}),
                )
            }
            action => Err(unknown_action(action)),
        }
    }
}
