//! Converts a group's shape between Auto Scaling's types and ours.

use aws_sdk_autoscaling::types::{
    self, AutoScalingGroup, LaunchTemplateSpecification, MixedInstancesPolicy,
};

use crate::model::facts::group::Shape;
use crate::model::facts::launch_template::TemplateRef;
use crate::model::facts::pool_spec::{Distribution, Mixed, Override};

pub(super) fn template_ref(described: &LaunchTemplateSpecification) -> TemplateRef {
    TemplateRef {
        id: described.launch_template_id.clone().unwrap_or_default(),
        version: described.version().unwrap_or("$Default").to_owned(),
    }
}

pub(super) fn either_template<'a>(
    plain: Option<&'a LaunchTemplateSpecification>,
    mixed: Option<&'a MixedInstancesPolicy>,
) -> Option<TemplateRef> {
    plain
        .or_else(|| mixed?.launch_template()?.launch_template_specification())
        .map(template_ref)
}

pub(super) fn other_templates(described: &AutoScalingGroup) -> Vec<TemplateRef> {
    let mixed = described
        .mixed_instances_policy()
        .and_then(|policy| policy.launch_template());
    let overrides = mixed.into_iter().flat_map(|template| template.overrides());
    overrides
        .filter_map(|entry| entry.launch_template_specification().map(template_ref))
        .collect()
}

pub(super) fn shape(described: &AutoScalingGroup) -> Shape {
    let mixed = described.mixed_instances_policy().map(|policy| {
        let default = Distribution::default();
        let given = policy
            .instances_distribution
            .clone()
            .unwrap_or_else(|| types::InstancesDistribution::builder().build());
        let overrides = policy
            .launch_template()
            .into_iter()
            .flat_map(|template| template.overrides());
        Mixed {
            overrides: overrides
                .map(|entry| Override {
                    instance_type: entry.instance_type.clone().unwrap_or_default(),
                })
                .collect(),
            instances_distribution: Distribution {
                on_demand_allocation_strategy: given
                    .on_demand_allocation_strategy
                    .unwrap_or(default.on_demand_allocation_strategy),
                spot_allocation_strategy: given
                    .spot_allocation_strategy
                    .unwrap_or(default.spot_allocation_strategy),
                on_demand_base_capacity: given
                    .on_demand_base_capacity
                    .unwrap_or(default.on_demand_base_capacity),
                on_demand_percentage_above_base_capacity: given
                    .on_demand_percentage_above_base_capacity
                    .unwrap_or(default.on_demand_percentage_above_base_capacity),
            },
        }
    });
    let subnets = described
        .vpc_zone_identifier()
        .unwrap_or_default()
        .split(',')
        .map(str::trim)
        .filter(|id| !id.is_empty());
    Shape {
        template: either_template(
            described.launch_template(),
            described.mixed_instances_policy(),
        ),
        subnets: subnets.map(str::to_owned).collect(),
        capacity_rebalance: described.capacity_rebalance() == Some(true),
        cooldown: described.default_cooldown().unwrap_or(0),
        warmup: described.default_instance_warmup().unwrap_or(-1),
        mixed,
    }
}

/// A group takes exactly one of the two.
pub(super) fn launch_settings(
    shape: &Shape,
) -> (
    Option<LaunchTemplateSpecification>,
    Option<MixedInstancesPolicy>,
) {
    let template = shape.template.as_ref().map(|template| {
        LaunchTemplateSpecification::builder()
            .launch_template_id(&template.id)
            .version(&template.version)
            .build()
    });
    let Some(Mixed {
        instances_distribution: wanted,
        overrides,
    }) = &shape.mixed
    else {
        return (template, None);
    };
    let overrides = overrides.iter().map(|entry| {
        types::LaunchTemplateOverrides::builder()
            .instance_type(&entry.instance_type)
            .build()
    });
    let template = types::LaunchTemplate::builder()
        .set_launch_template_specification(template)
        .set_overrides(Some(overrides.collect()));
    let distribution = types::InstancesDistribution::builder()
        .on_demand_allocation_strategy(&wanted.on_demand_allocation_strategy)
        .spot_allocation_strategy(&wanted.spot_allocation_strategy)
        .on_demand_base_capacity(wanted.on_demand_base_capacity)
        .on_demand_percentage_above_base_capacity(wanted.on_demand_percentage_above_base_capacity);
    (
        None,
        Some(
            MixedInstancesPolicy::builder()
                .launch_template(template.build())
                .instances_distribution(distribution.build())
                .build(),
        ),
    )
}

pub(super) fn subnet_list(shape: &Shape) -> String {
    Vec::from_iter(shape.subnets.iter().map(String::as_str)).join(",")
}
