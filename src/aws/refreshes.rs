//! Reads a group's instance refreshes.

use aws_sdk_autoscaling::types;

use super::calls::non_empty;
use super::session::Session;
use super::shape::either_template;
use crate::model::facts::launch_template::{Refresh, RefreshState};
use crate::model::failure::{Fallible, unless_gone};
use crate::model::time::Time;
use crate::runtime::Priority::Tidying;

fn refresh(described: types::InstanceRefresh) -> Option<Refresh> {
    let pinned = described.desired_configuration().and_then(|wanted| {
        either_template(wanted.launch_template(), wanted.mixed_instances_policy())
    });
    Some(Refresh {
        state: match described.status()?.as_str() {
            "Pending" | "InProgress" | "Baking" => RefreshState::Running,
            "Successful" => RefreshState::Succeeded,
            "Failed" | "RollbackSuccessful" | "RollbackFailed" => RefreshState::Failed,
            "Cancelled" => RefreshState::Cancelled,
            _ => RefreshState::Stopping,
        },
        // A pending refresh may have no start time yet.
        started: described
            .start_time()
            .and_then(|time| time.to_millis().ok())
            .map_or(Time::default(), Time),
        ended: described
            .end_time()
            .and_then(|time| time.to_millis().ok())
            .map(Time),
        version: pinned.and_then(|template| template.version.parse().ok()),
        reason: described.status_reason.unwrap_or_default(),
        id: described.instance_refresh_id?,
    })
}

impl Session {
    /// AWS lists the newest first, and only that one matters.
    pub(super) async fn describe_refreshes(&self, group: &str) -> Fallible<Vec<Refresh>> {
        let mut token = None;
        loop {
            let call = self
                .autoscaling
                .describe_instance_refreshes()
                .auto_scaling_group_name(group)
                .max_records(5)
                .set_next_token(token);
            let Some(page) = unless_gone(
                self.read(
                    "autoscaling:DescribeInstanceRefreshes",
                    Tidying,
                    call.send(),
                )
                .await,
            )?
            else {
                return Ok(Vec::new());
            };
            let mut refreshes: Vec<Refresh> = page
                .instance_refreshes
                .into_iter()
                .flatten()
                .filter_map(refresh)
                .collect();
            // One that was cancelled while pending never gets a start time. It still came after the others.
            for index in (1..refreshes.len()).rev() {
                refreshes[index - 1].started = refreshes[index - 1]
                    .started
                    .max(Time(refreshes[index].started.0 + 1));
            }
            token = non_empty(page.next_token);
            if token.is_none() || !refreshes.is_empty() {
                return Ok(refreshes);
            }
        }
    }
}
