//! Chooses a pool's subnets as CAPA does.

use std::collections::BTreeSet;

use crate::model::api::condition::{Obstacle, Reason};
use crate::model::api::names::capa;
use crate::model::facts::launch_template::Found;
use crate::model::facts::pool_spec::{PoolSpec, Subnet};
use crate::model::facts::pool_view::PoolView;
use crate::model::text::brief;

pub fn choose(
    view: &PoolView,
    spec: &PoolSpec,
    found: &Found,
) -> Result<BTreeSet<String>, Obstacle> {
    let mut chosen: BTreeSet<String> = spec
        .subnets
        .iter()
        .filter_map(|subnet| subnet.id.clone())
        .collect();
    chosen.extend(found.subnets.clone());
    if spec.subnets.is_empty() {
        chosen.extend(of_cluster(view, spec)?);
    }
    if chosen.is_empty() {
        return Err(Obstacle::new(
            Reason::NoSubnets,
            "no subnet matches the spec",
        ));
    }
    Ok(chosen)
}

/// Those in the pool's zones, or else all the private ones.
fn of_cluster(view: &PoolView, spec: &PoolSpec) -> Result<Vec<String>, Obstacle> {
    let zones = if spec.availability_zones.is_empty() {
        &view.pool.machine_pool.failure_domains
    } else {
        &spec.availability_zones
    };
    let subnet_type = if zones.is_empty() {
        Some("private")
    } else {
        spec.availability_zone_subnet_type.as_deref()
    };
    let mut subnets: Vec<&Subnet> = view
        .cluster
        .subnets
        .iter()
        .filter(|subnet| is_of_type(subnet, subnet_type))
        .collect();
    for zone in zones {
        if !subnets
            .iter()
            .any(|subnet| subnet.availability_zone == *zone)
        {
            return Err(Obstacle::new(
                Reason::NoSubnets,
                format!("the cluster has no such subnet in zone {}", brief(zone)),
            ));
        }
    }
    if !zones.is_empty() {
        subnets.retain(|subnet| zones.contains(&subnet.availability_zone));
    }
    Ok(subnets.into_iter().map(id_in_aws).collect())
}

fn is_of_type(subnet: &Subnet, subnet_type: Option<&str>) -> bool {
    let is_for_nodes = subnet
        .zone_type
        .as_ref()
        .is_none_or(|zone| zone == "availability-zone")
        && subnet
            .tags
            .get(capa::ASSOCIATION)
            .is_none_or(|value| value != "secondary");
    match subnet_type {
        None | Some("all") => true,
        Some("public") => is_for_nodes && subnet.is_public,
        Some(_) => is_for_nodes && !subnet.is_public,
    }
}

fn id_in_aws(subnet: &Subnet) -> String {
    match &subnet.resource_id {
        Some(id) if !id.is_empty() => id.clone(),
        _ => subnet.id.clone(),
    }
}
