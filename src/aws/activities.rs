//! Reads a group's scaling activities, the only listing that shows a launch which has failed.

use aws_sdk_autoscaling::types::Activity;

use super::calls::non_empty;
use super::session::Session;
use crate::model::facts::activity::LaunchTry;
use crate::model::failure::Fallible;
use crate::model::time::Time;
use crate::runtime::Priority::Tidying;

/// In a mass termination the launches can be behind many other activities.
const MOST_PAGES: usize = 5;

/// An activity's kind shows only in its description.
fn is_launch(activity: &Activity) -> bool {
    activity
        .description()
        .is_some_and(|text| text.starts_with("Launching"))
}

fn launch_try(activity: Activity) -> Option<LaunchTry> {
    let failure = match activity.status_code()?.as_str() {
        "Successful" => return None,
        "Failed" | "Cancelled" => Some(activity.status_message().unwrap_or("AWS gave no reason")),
        _ => None,
    };
    Some(LaunchTry {
        started: Time(activity.start_time()?.to_millis().ok()?),
        failure: failure.map(str::to_owned),
    })
}

impl Session {
    /// AWS lists those that are under way first, and then the newest.
    pub(super) async fn describe_launch(&self, group: &str) -> Fallible<Option<LaunchTry>> {
        let mut token = None;
        for _ in 0..MOST_PAGES {
            let call = self
                .autoscaling
                .describe_scaling_activities()
                .auto_scaling_group_name(group)
                .set_next_token(token);
            let page = self
                .read(
                    "autoscaling:DescribeScalingActivities",
                    Tidying,
                    call.send(),
                )
                .await?;
            if let Some(launch) = page.activities.into_iter().flatten().find(is_launch) {
                return Ok(launch_try(launch));
            }
            token = non_empty(page.next_token);
            if token.is_none() {
                break;
            }
        }
        Ok(None)
    }
}
