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
fn is_of_kind(activity: &Activity, verb: &str) -> bool {
    activity
        .description()
        .is_some_and(|text| text.starts_with(verb))
}

fn started(activity: &Activity) -> Option<Time> {
    activity.start_time()?.to_millis().ok().map(Time)
}

fn launch_try(activity: &Activity, terminating_since: Option<Time>) -> Option<LaunchTry> {
    let failure = match activity.status_code()?.as_str() {
        "Successful" => return None,
        "Failed" | "Cancelled" => Some(activity.status_message().unwrap_or("AWS gave no reason")),
        _ => None,
    };
    Some(LaunchTry {
        started: started(activity)?,
        terminating_since,
        failure: failure.map(str::to_owned),
    })
}

impl Session {
    /// AWS lists those that are under way first, and then the newest.
    pub(super) async fn describe_launch(&self, group: &str) -> Fallible<Option<LaunchTry>> {
        let mut token = None;
        let mut terminations = Vec::new();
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
            let activities = page.activities().iter();
            let under_way = activities.clone().filter(|one| one.end_time().is_none());
            terminations.extend(
                under_way
                    .filter(|one| is_of_kind(one, "Terminating"))
                    .filter_map(started),
            );
            if let Some(launch) = activities
                .into_iter()
                .find(|one| is_of_kind(one, "Launching"))
            {
                return Ok(launch_try(launch, terminations.into_iter().min()));
            }
            token = non_empty(page.next_token);
            if token.is_none() {
                break;
            }
        }
        Ok(None)
    }
}
