//! Turns a pool's spec into the launch template data that CAPA would make of it.

use std::collections::BTreeSet;

use super::{ignition, tags};
use crate::model::api::condition::{Obstacle, Reason};
use crate::model::api::names;
use crate::model::api::names::capa;
use crate::model::facts::known::Known;
use crate::model::facts::launch_template::Found;
use crate::model::facts::pool_spec::{ClusterDefaults, PoolSpec, TemplateSpec, Volume};
use crate::model::facts::pool_view::PoolView;
use crate::model::provision::{Build, LaunchData, Market};
use crate::model::text::digest;

fn security_groups(
    spec: &PoolSpec,
    cluster: &ClusterDefaults,
    found: &Found,
) -> Result<BTreeSet<String>, Obstacle> {
    let mut groups = BTreeSet::new();
    let second_role = if cluster.is_eks {
        "node-eks-additional"
    } else {
        "lb"
    };
    for role in ["node", second_role] {
        let Some(id) = cluster.security_groups.get(role) else {
            return Err(Obstacle::new(
                Reason::WaitingForCluster,
                format!("the cluster has no {role} security group yet"),
            ));
        };
        groups.insert(id.clone());
    }
    for named in &spec.aws_launch_template.additional_security_groups {
        groups.extend(named.id.clone());
    }
    groups.extend(found.security_groups.iter().cloned());
    Ok(groups)
}

fn build(template: &TemplateSpec, secret: &str, found: &Found) -> Result<Build, Obstacle> {
    let invalid = |message: &str| {
        Err(Obstacle::new(
            Reason::InvalidSpec,
            format!("awsLaunchTemplate: {message}"),
        ))
    };
    let market = match (template.market_type.as_str(), &template.spot_market_options) {
        ("" | "Spot", Some(spot)) => Market::Spot {
            max_price: spot.max_price.clone(),
        },
        ("Spot", None) => Market::Spot {
            max_price: String::new(),
        },
        ("" | "OnDemand", None) => Market::OnDemand,
        ("CapacityBlock", None) if template.capacity_reservation_id.is_empty() => {
            return invalid("a CapacityBlock needs capacityReservationId");
        }
        ("CapacityBlock", None) => Market::CapacityBlock,
        _ => return invalid("marketType is unknown, or contradicts spotMarketOptions"),
    };
    let reservation_preference = match template.capacity_reservation_preference.as_str() {
        "" => "",
        "None" => "none",
        "Open" => "open",
        "CapacityReservationsOnly" => "capacity-reservations-only",
        _ => return invalid("unknown capacityReservationPreference"),
    };
    if let (Some(volume), Some(least)) = (&template.root_volume, found.root_size)
        && (1..least).contains(&volume.size)
    {
        return invalid(&format!(
            "rootVolume.size is {} GiB, and image {} needs {least}",
            volume.size, found.image
        ));
    }
    let root = template.root_volume.clone().map(|volume| Volume {
        device_name: found.root_device.clone().unwrap_or_default(),
        ..volume
    });
    let mut volumes: Vec<Volume> = root
        .into_iter()
        .chain(template.non_root_volumes.clone())
        .collect();
    volumes.sort_by(|a, b| a.device_name.cmp(&b.device_name));
    Ok(Build {
        secret: secret.to_owned(),
        image: found.image.clone(),
        instance_type: template.instance_type.clone(),
        profile: template.iam_instance_profile.clone(),
        key_name: template.ssh_key_name.clone(),
        metadata: template.instance_metadata_options.clone(),
        enclave: template.enclave_options.enabled,
        private_dns: template.private_dns_name.clone(),
        reservation: template.capacity_reservation_id.clone(),
        reservation_preference: reservation_preference.to_owned(),
        volumes,
        market,
    })
}

/// The hash of the fields that call for a rollout. It is stored in tags, so a change to it rolls every pool.
pub fn revision(build: &Build) -> String {
    digest(serde_json::json!(build).to_string())
}

pub fn launch_data(
    view: &PoolView,
    spec: &PoolSpec,
    found: &Found,
) -> Result<LaunchData, Obstacle> {
    let Known::Present(bootstrap) = &view.bootstrap else {
        let message = match &view.pool.machine_pool.bootstrap_secret {
            Some(name) => format!(
                "the bootstrap Secret {name} does not exist, cannot be read or has no value"
            ),
            None => "the MachinePool has no bootstrap data yet".to_owned(),
        };
        return Err(Obstacle::new(Reason::WaitingForBootstrapData, message));
    };
    let user_data = ignition::payload(view, spec, bootstrap)?;
    let build = build(&spec.aws_launch_template, &bootstrap.secret, found)?;
    let tags = tags::all(view);
    let mut instance_tags = tags.clone();
    instance_tags.insert(capa::BOOTSTRAP_SECRET.into(), bootstrap.secret.clone());
    instance_tags.insert(capa::BOOTSTRAP_HASH.into(), bootstrap.hash.clone());
    instance_tags.insert(names::REVISION.into(), revision(&build));
    Ok(LaunchData {
        instance_tags,
        security_groups: security_groups(spec, &view.cluster, found)?,
        user_data,
        build,
        tags,
    })
}
