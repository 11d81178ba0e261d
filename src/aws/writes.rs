//! Sends an `AwsWrite`: heartbeats, completions, terminations and changes to hooks.

use super::session::{CONFIRMING, Session};
use crate::model::action::AwsWrite;
use crate::model::failure::Fallible;
use crate::runtime::Priority;

impl Session {
    /// Actions are addressed by instance id, never by token, so none depends on a message.
    pub(super) async fn write_to_group(&self, write: &AwsWrite) -> Fallible {
        let client = &self.autoscaling;
        match write {
            AwsWrite::Heartbeat(action) => {
                let call = client
                    .record_lifecycle_action_heartbeat()
                    .auto_scaling_group_name(&*action.group);
                let call = call
                    .lifecycle_hook_name(&action.hook)
                    .instance_id(action.instance.as_str());
                // It can only keep an instance alive, so it does not wait for a Lease that nobody may be able to renew.
                if !self.fence.dry_run {
                    self.read(
                        "autoscaling:RecordLifecycleActionHeartbeat",
                        Priority::First,
                        call.send(),
                    )
                    .await?;
                }
                Ok(())
            }
            AwsWrite::Complete(action, result) => {
                let call = client
                    .complete_lifecycle_action()
                    .auto_scaling_group_name(&*action.group)
                    .lifecycle_action_result(result.as_str());
                let call = call
                    .lifecycle_hook_name(&action.hook)
                    .instance_id(action.instance.as_str());
                self.change(
                    "autoscaling:CompleteLifecycleAction",
                    Priority::First,
                    call.send(),
                )
                .await
            }
            AwsWrite::Terminate {
                instance,
                lower_capacity,
            } => {
                let call = client
                    .terminate_instance_in_auto_scaling_group()
                    .instance_id(instance.as_str());
                self.change(
                    "autoscaling:TerminateInstanceInAutoScalingGroup",
                    CONFIRMING,
                    call.should_decrement_desired_capacity(*lower_capacity)
                        .send(),
                )
                .await
            }
            AwsWrite::PutHook {
                group,
                hook,
                clear_target,
            } => {
                let call = client
                    .put_lifecycle_hook()
                    .auto_scaling_group_name(group)
                    .lifecycle_hook_name(&hook.name)
                    .lifecycle_transition(hook.transition.as_str())
                    .heartbeat_timeout(hook.timeout.whole_seconds() as i32)
                    .default_result(hook.default_result.as_str())
                    .set_notification_target_arn(
                        hook.target.clone().or(clear_target.then(String::new)),
                    )
                    .set_role_arn(hook.role.clone())
                    .set_notification_metadata(hook.metadata.clone());
                self.change(
                    "autoscaling:PutLifecycleHook",
                    Priority::Tidying,
                    call.send(),
                )
                .await
            }
            AwsWrite::Provision(write) => Box::pin(self.provision(write)).await,
            AwsWrite::DeleteHook { group, name } => {
                let call = client
                    .delete_lifecycle_hook()
                    .auto_scaling_group_name(group)
                    .lifecycle_hook_name(name);
                self.change("autoscaling:DeleteLifecycleHook", CONFIRMING, call.send())
                    .await
            }
        }
    }
}
