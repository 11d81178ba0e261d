//! Elastic Load Balancing: `DescribeTargetGroups` and `DescribeTargetHealth`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::wire::{Reply, refuse, unknown_action};
use super::{Place, World};

#[derive(Clone, Debug)]
pub struct TargetGroup {
    pub place: Place,
    pub name: String,
    pub vpc: &'static str,
    pub target_type: &'static str,
    /// Each target's state, by its id. Whoever plays the load balancer's controller changes them.
    pub targets: BTreeMap<String, &'static str>,
}

impl TargetGroup {
    fn arn(&self) -> String {
        self.place.arn(
            "elasticloadbalancing",
            &format!("targetgroup/{}/0123456789abcdef", self.name),
        )
    }
}

impl World {
    /// In the instances' VPC, with these as healthy targets.
    pub fn add_target_group(&mut self, name: &str, instances: &[String]) -> &mut TargetGroup {
        self.target_groups.push(TargetGroup {
            place: Place::default(),
            name: name.into(),
            vpc: "vpc-1",
            target_type: "instance",
            targets: instances.iter().map(|id| (id.clone(), "healthy")).collect(),
        });
        self.target_group(name)
    }

    pub fn target_group(&mut self, name: &str) -> &mut TargetGroup {
        let mut groups = self.target_groups.iter_mut();
        groups
            .find(|group| group.name == name)
            .unwrap_or_else(|| panic!("no target group {name}"))
    }

    pub(super) fn load_balancing(&self, place: &Place, action: &str, params: &Value) -> Reply {
        let mut groups = self
            .target_groups
            .iter()
            .filter(|group| group.place == *place);
        match action {
            "DescribeTargetGroups" => {
                let paging = json!({"PageSize": params["PageSize"], "NextToken": params["Marker"]});
                let (page, next) = self.page(groups.collect(), &paging, "PageSize", 400, 400)?;
                let describe = |group: &&TargetGroup| json!({"TargetGroupArn": group.arn(), "TargetGroupName": group.name, "VpcId": group.vpc, "TargetType": group.target_type});
                Ok(
                    json!({"TargetGroups": Vec::from_iter(page.iter().map(describe)), "NextMarker": next}),
                )
            }
            "DescribeTargetHealth" => {
                let group = groups.find(|group| params["TargetGroupArn"] == group.arn());
                let group = group.ok_or_else(|| {
                    refuse("TargetGroupNotFound", "One or more target groups not found")
                })?;
                let describe = |(id, state)| json!({"Target": {"Id": id, "Port": 30080}, "TargetHealth": {"State": state}});
                Ok(
                    json!({"TargetHealthDescriptions": Vec::from_iter(group.targets.iter().map(describe))}),
                )
            }
            _ => Err(unknown_action(action)),
        }
    }
}
