//! The Auto Scaling API's lifecycle hooks and their actions.

use serde_json::{Value, json};

use super::wire::{Refusal, Reply, invalid, number, refuse, text};
use super::world::{Group, Hook, Instance, LAUNCHING, Place, TERMINATING, World};

impl World {
    pub(super) fn describe_hooks(&self, index: usize) -> Reply {
        let group = &self.groups[index];
        let describe = |(name, hook): (&String, &Hook)| {
            json!({
                "LifecycleHookName": name, "AutoScalingGroupName": group.name, "LifecycleTransition": hook.transition,
                "HeartbeatTimeout": hook.timeout_seconds, "GlobalTimeout": (hook.timeout_seconds * 100).min(172_800), "DefaultResult": hook.default_result,
                "NotificationTargetARN": hook.target, "RoleARN": hook.role, "NotificationMetadata": hook.metadata,
            })
        };
        Ok(json!({"LifecycleHooks": group.hooks.iter().map(describe).collect::<Vec<_>>()}))
    }

    pub(super) fn put_and_test_hook(
        &mut self,
        place: &Place,
        index: usize,
        params: &Value,
    ) -> Reply {
        let group = &mut self.groups[index];
        put_hook(group, params)?;
        let test =
            json!({"Event": "autoscaling:TEST_NOTIFICATION", "AutoScalingGroupName": group.name});
        self.notify_target(place, params["NotificationTargetARN"].as_str(), test);
        Ok(json!({}))
    }

    pub(super) fn delete_hook(&mut self, index: usize, params: &Value) -> Reply {
        let group = &mut self.groups[index];
        let name = text(&params["LifecycleHookName"]);
        let hook = group
            .hooks
            .remove(name)
            .ok_or_else(|| invalid(format!("No Lifecycle Hook found with name '{name}'")))?;
        for action in self
            .instances
            .values_mut()
            .flat_map(|instance| &mut instance.actions)
        {
            action.begins = action.begins.min(self.now);
        }
        for id in self.held_by(index, name, |_, _| true) {
            self.end_action(
                &id,
                name,
                if hook.transition == LAUNCHING {
                    "ABANDON"
                } else {
                    "CONTINUE"
                },
                true,
            );
        }
        Ok(json!({}))
    }

    fn held_by(
        &self,
        index: usize,
        hook: &str,
        chosen: impl Fn(&str, &str) -> bool,
    ) -> Vec<String> {
        let held = |instance: &&Instance| {
            instance.actions.iter().any(|action| {
                action.hook == hook
                    && action.begins <= self.now
                    && chosen(&instance.id, &action.token)
            })
        };
        self.instances
            .values()
            .filter(held)
            .filter(|instance| instance.is_in(&self.groups[index]))
            .map(|instance| instance.id.clone())
            .collect()
    }

    pub(super) fn act_on_hook(&mut self, index: usize, params: &Value) -> Result<(), Refusal> {
        let (hook, id, token) = (
            text(&params["LifecycleHookName"]),
            text(&params["InstanceId"]),
            params["LifecycleActionToken"].as_str(),
        );
        let held = self
            .held_by(index, hook, |own_id, own_token| {
                token.map_or(own_id == id, |token| token == own_token)
            })
            .pop();
        let named = token.map_or(format!("instance ID {id}"), |token| {
            format!("token {token}")
        });
        let id =
            held.ok_or_else(|| invalid(format!("No active Lifecycle Action found with {named}")))?;
        let expires = self.now + self.groups[index].hooks[hook].timeout_seconds * 1000;
        match params["LifecycleActionResult"].as_str() {
            Some(result @ ("CONTINUE" | "ABANDON")) => self.end_action(&id, hook, result, false),
            Some(_) => return Err(invalid("LifecycleActionResult must be CONTINUE or ABANDON")),
            None => {
                for action in &mut self.instance(&id).actions {
                    if action.hook == hook {
                        action.expires = expires;
                    }
                }
            }
        }
        Ok(())
    }
}

/// What an update leaves out stays as it was. Only the target can be cleared.
pub(super) fn put_hook(group: &mut Group, params: &Value) -> Result<(), Refusal> {
    let name = text(&params["LifecycleHookName"]);
    let given = |field: &str| params[field].as_str().map(str::to_owned);
    let old = group
        .hooks
        .get(name)
        .cloned()
        .unwrap_or_else(|| Hook::new("", 3600, "ABANDON"));
    let hook = Hook {
        transition: given("LifecycleTransition").unwrap_or(old.transition),
        timeout_seconds: number(&params["HeartbeatTimeout"]).unwrap_or(old.timeout_seconds),
        default_result: given("DefaultResult").unwrap_or(old.default_result),
        target: given("NotificationTargetARN")
            .or(old.target)
            .filter(|target| !target.is_empty()),
        role: given("RoleARN").or(old.role),
        metadata: given("NotificationMetadata").or(old.metadata),
    };
    let problems = [
        (
            name.is_empty()
                || name.len() > 255
                || !name
                    .bytes()
                    .all(|b| b.is_ascii_alphanumeric() || b"-_/".contains(&b)),
            "lifecycleHookName is not valid",
        ),
        (
            ![LAUNCHING, TERMINATING].contains(&hook.transition.as_str()),
            "LifecycleTransition is not valid",
        ),
        (
            !(30..=7200).contains(&hook.timeout_seconds),
            "HeartbeatTimeout must be between 30 and 7200",
        ),
        (
            hook.target.is_some() && hook.role.is_none(),
            "'RoleARN' parameter required when 'NotificationTargetARN' parameter is specified",
        ),
        (
            hook.role.as_deref() == Some("") || hook.metadata.as_deref() == Some(""),
            "Member must have length greater than or equal to 1",
        ),
    ];
    if let Some((_, problem)) = problems.into_iter().find(|(present, _)| *present) {
        return Err(invalid(problem));
    }
    if group.hooks.len() >= 50 && !group.hooks.contains_key(name) {
        return Err(refuse(
            "LimitExceeded",
            "You may not have more than 50 lifecycle hooks per group",
        ));
    }
    group.hooks.insert(name.into(), hook);
    Ok(())
}
