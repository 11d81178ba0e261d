//! ELBv2 target groups. They are only ever read.

use aws_sdk_elasticloadbalancingv2::types::{self, TargetHealthDescription, TargetTypeEnum};

use super::calls::all_pages;
use super::session::Session;
use crate::model::facts::target_group::{TargetGroup, TargetState};
use crate::model::failure::{Fallible, unless_gone};
use crate::model::ids::InstanceId;
use crate::runtime::Priority;

const LARGEST_PAGE: i32 = 400;

fn group(described: types::TargetGroup) -> Option<TargetGroup> {
    if described.target_type != Some(TargetTypeEnum::Instance) {
        return None;
    }
    let arn = described.target_group_arn?;
    Some(TargetGroup {
        name: described.target_group_name.unwrap_or_else(|| arn.clone()),
        vpc: described.vpc_id,
        arn,
    })
}

fn target(described: &TargetHealthDescription) -> Option<(InstanceId, TargetState)> {
    let state = described.target_health().and_then(|health| health.state());
    let state = match state.map(|state| state.as_str()) {
        Some("unused") => return None,
        Some("draining" | "unhealthy.draining") => TargetState::Draining,
        // When all of its targets are unhealthy, a load balancer uses them all.
        _ => TargetState::Serving,
    };
    Some((InstanceId::parse(described.target()?.id()?)?, state))
}

impl Session {
    pub(super) async fn describe_target_groups(&self) -> Fallible<Vec<TargetGroup>> {
        let call = self
            .load_balancing
            .describe_target_groups()
            .page_size(LARGEST_PAGE);
        let pages = all_pages(|marker| {
            let page = self.read(
                "elasticloadbalancing:DescribeTargetGroups",
                Priority::Tidying,
                call.clone().set_marker(marker).send(),
            );
            async {
                page.await
                    .map(|page| (page.target_groups, page.next_marker))
            }
        });
        Ok(pages.await?.into_iter().filter_map(group).collect())
    }

    /// It names no target, so that one call serves every leaving node.
    pub(super) async fn describe_targets(
        &self,
        group: &TargetGroup,
    ) -> Fallible<Vec<(InstanceId, TargetState)>> {
        let call = self
            .load_balancing
            .describe_target_health()
            .target_group_arn(&group.arn);
        let answer = self.read(
            "elasticloadbalancing:DescribeTargetHealth",
            Priority::Tidying,
            call.send(),
        );
        let answer = unless_gone(answer.await)?;
        let targets = answer
            .iter()
            .flat_map(|answer| answer.target_health_descriptions());
        Ok(targets.filter_map(target).collect())
    }
}
