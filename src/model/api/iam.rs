//! The IAM actions that the agent calls.

/// What AWS checks, besides the call's own action, when a group is given a launch template or a refresh is started.
pub const LAUNCH_RIGHTS: &str = "ec2:RunInstances, ec2:CreateTags and iam:PassRole";

/// What the agent cannot do without an IAM action.
pub fn loss_without(action: &str) -> &'static str {
    match action.split_once(':').map_or(action, |(_, name)| name) {
        "ReceiveMessage" => "only the resync finds leaving instances, and Spot warnings are missed",
        "DeleteMessage" => "messages come back until they expire",
        "ChangeMessageVisibility" => {
            "on a shared queue, others' messages wait out their visibility timeout"
        }
        "GetQueueAttributes" => {
            "unreadable messages stay until they expire or move to a dead-letter queue"
        }
        "CompleteLifecycleAction" => "drained instances wait out their hooks",
        "RecordLifecycleActionHeartbeat" => "a drain that outlasts its hook's timeout is cut short",
        "DescribeLifecycleHooks" => {
            "hook timeouts are unknown, and only hooks that have been heard on the queue can be served"
        }
        "TerminateInstanceInAutoScalingGroup" => "instances are drained but not replaced",
        "DescribeInstances"
        | "DescribeAutoScalingInstances"
        | "DescribeWarmPool"
        | "DescribeNodegroup" => "instances cannot be found or confirmed",
        "DescribeAutoScalingGroups" => {
            "a MachinePool's instances cannot be found, and a standalone group's desired capacity is unknown"
        }
        "PutLifecycleHook" | "DeleteLifecycleHook" => "hooks are not kept as declared",
        "DescribeLaunchTemplateVersions"
        | "DescribeInstanceRefreshes"
        | "ListUpdates"
        | "DescribeUpdate" => "rollouts are neither reported nor started",
        _ if action == LAUNCH_RIGHTS || action == "ec2:RunInstances" => {
            "no rollout is started, and no group is made or changed"
        }
        "DescribeInstanceStatus" => {
            "a scheduled change whose message is lost is missed, and so is an impaired instance"
        }
        "DescribeTargetGroups" | "DescribeTargetHealth" => {
            "drain.waitForLoadBalancers always lasts to its bound"
        }
        "StartInstanceRefresh" => "no rollout is started",
        "CancelInstanceRefresh" => "a freeze, a hold or a failure does not stop a running refresh",
        "DescribeScalingActivities" => {
            "only a message tells a group whose launches fail from one that has not tried"
        }
        "PutObject" => "bootstrap data does not reach S3, and its pool is not taken over",
        "DeleteObject" => "old bootstrap data stays in S3 until it expires",
        "UpdateAutoScalingGroup" => "protectDeletion does not work, and a Full pool is not resized",
        "ListRuleNamesByTarget" | "DescribeRule" => "the rules cannot be checked",
        _ => "the change that needs it is not made",
    }
}
