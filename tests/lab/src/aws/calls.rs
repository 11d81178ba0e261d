//! Whether a call is allowed, and which service answers it.

use serde_json::{Value, json};

use super::templates::reference;
use super::wire::{Refusal, Reply, refuse, unknown_action};
use super::world::{Call, Place, World};

impl World {
    pub fn authorize(&self, call: &Call) -> Result<(), Refusal> {
        if self
            .principals
            .get(&call.key)
            .and_then(|principal| principal.expires)
            .is_some_and(|expires| expires < self.now)
        {
            return Err(Refusal {
                status: 403,
                ..refuse(
                    "ExpiredToken",
                    "The security token included in the request is expired",
                )
            });
        }
        let action = match call.action.as_str() {
            "HeadObject" => "s3:GetObject".to_owned(),
            "CopyObject" => "s3:PutObject".to_owned(),
            name => format!("{}:{}", call.service, name.trim_end_matches("Batch")),
        };
        if action != "sts:GetCallerIdentity"
            && self
                .allowed
                .get(&call.key)
                .is_some_and(|allowed| !allowed.contains(&action))
        {
            let code = if call.service == "ec2" {
                "UnauthorizedOperation"
            } else {
                "AccessDenied"
            };
            return Err(Refusal {
                status: 403,
                ..refuse(code, format!("User is not authorized to perform: {action}"))
            });
        }
        self.authorize_launch(call)
    }

    /// Auto Scaling tries a launch as the caller, and does not say which right was missing. EC2 does.
    fn authorize_launch(&self, call: &Call) -> Result<(), Refusal> {
        let (params, Some(allowed)) = (&call.params, self.allowed.get(&call.key)) else {
            return Ok(());
        };
        let reference = match call.action.as_str() {
            "StartInstanceRefresh" => self
                .groups
                .iter()
                .find(|group| params["AutoScalingGroupName"] == group.name)
                .and_then(reference),
            "CreateAutoScalingGroup" | "UpdateAutoScalingGroup" | "RunInstances" => {
                params.get("LaunchTemplate").or(params
                    .pointer("/MixedInstancesPolicy/LaunchTemplate/LaunchTemplateSpecification"))
            }
            _ => None,
        };
        let Some(template) = self.templates.iter().find(|template| {
            reference.is_some_and(|named| named["LaunchTemplateId"] == template.id)
        }) else {
            return Ok(());
        };
        let mut needed = vec!["ec2:RunInstances", "ec2:CreateTags"];
        if !template.latest().1.data["IamInstanceProfile"].is_null() {
            needed.push("iam:PassRole");
        }
        let refusal = match needed.into_iter().find(|right| !allowed.contains(*right)) {
            None => return Ok(()),
            Some(right) if call.service == "ec2" => refuse(
                "UnauthorizedOperation",
                format!("User is not authorized to perform: {right} on a resource"),
            ),
            Some(_) => refuse(
                "AccessDenied",
                format!(
                    "You are not authorized to use launch template: {}",
                    template.id
                ),
            ),
        };
        Err(Refusal {
            status: 403,
            ..refusal
        })
    }

    /// A call by somebody other than the agent, which has to succeed.
    pub fn call(&mut self, service: &str, action: &str, params: Value) -> Value {
        self.try_call(service, action, params)
            .unwrap_or_else(|refusal| panic!("{action}: {refusal:?}"))
    }

    pub fn try_call(&mut self, service: &str, action: &str, params: Value) -> Reply {
        let call = Call {
            at: self.now,
            key: String::new(),
            place: Place::default(),
            service: service.into(),
            action: action.into(),
            params,
            error: None,
        };
        self.answer(&call)
    }

    /// Answers a call that has passed every fault.
    pub fn answer(&mut self, call: &Call) -> Reply {
        match call.service.as_str() {
            "autoscaling" => self.autoscaling(&call.place, &call.action, &call.params),
            "ec2" => self.ec2(&call.place, &call.action, &call.params),
            "sqs" => self.sqs(&call.place, &call.action, &call.params),
            "eks" => self.eks(&call.place, &call.action, &call.params),
            "s3" => self.s3(&call.action, &call.params),
            "sts" => self.sts(call),
            "elasticloadbalancing" => self.load_balancing(&call.place, &call.action, &call.params),
            "events" => self.eventbridge(&call.place, &call.action, &call.params),
            "ssm" if call.action == "GetParameter" => {
                match call.params["Name"]
                    .as_str()
                    .and_then(|name| self.parameters.get(name))
                {
                    Some(value) => {
                        Ok(json!({"Parameter": {"Name": call.params["Name"], "Value": value}}))
                    }
                    None => Err(refuse("ParameterNotFound", "")),
                }
            }
            _ => Err(unknown_action(&call.action)),
        }
    }
}
