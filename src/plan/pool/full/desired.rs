//! Turns a pool's spec into the launch template and group that CAPA would make of it.

use std::collections::BTreeSet;

use crate::model::api::names::{self, capa};
use crate::model::api::selector::Labels;
use crate::model::facts::group::Shape;
use crate::model::facts::known::Known;
use crate::model::facts::launch_template::{Found, ImageQuery, LATEST, Query, TemplateRef};
use crate::model::facts::pool::{InfraPool, MachinePool};
use crate::model::facts::pool_spec::{
    ClusterDefaults, PoolSpec, Resource, Subnet, TemplateSpec, Volume,
};
use crate::model::provision::{Build, LaunchData, Market};
use crate::model::text::{brief, digest};
use crate::model::time::{Span, mins};
use crate::plan::pool::view::PoolView;

const MOST_USER_DATA: usize = 16_384;
pub const PROCESSES: [&str; 9] = [
    "Launch",
    "Terminate",
    "AddToLoadBalancer",
    "AlarmNotification",
    "AZRebalance",
    "HealthCheck",
    "InstanceRefresh",
    "ReplaceUnhealthy",
    "ScheduledActions",
];

/// Why something cannot be made: a condition's reason and message.
pub type Obstacle = (&'static str, String);

/// The spec, or the field that keeps the pool from being taken over.
pub fn supported(infra: &InfraPool) -> Result<&PoolSpec, String> {
    let spec = infra.spec.as_deref().map_err(Clone::clone)?;
    let preferences = &spec.refresh_preferences;
    let unknown_process = spec.suspend_processes.processes.keys().find(|name| {
        !PROCESSES
            .iter()
            .any(|known| known.eq_ignore_ascii_case(name))
    });
    let field = if !spec.ignition.is_null() && spec.ignition["storageType"] != "UnencryptedUserData"
    {
        "ignition.storageType: ClusterObjectStore".to_owned()
    } else if preferences
        .strategy
        .as_ref()
        .is_some_and(|strategy| strategy != "Rolling")
    {
        "refreshPreferences.strategy other than Rolling".to_owned()
    } else if let Some(name) = preferences.unknown.keys().next() {
        format!("refreshPreferences.{name}")
    } else if let Some(name) = unknown_process {
        format!("suspendProcesses.processes.{name}")
    } else if image_name(&spec.aws_launch_template.image_lookup_format, "", "").is_none() {
        "awsLaunchTemplate.imageLookupFormat with anything but {{.BaseOS}} and {{.K8sVersion}}"
            .to_owned()
    } else {
        return Ok(spec);
    };
    Err(format!("spec.{field} is not supported"))
}

fn image_name(format: &str, base_os: &str, version: &str) -> Option<String> {
    let mut parts = format.split("{{");
    let first = parts.next()?.to_owned();
    parts.try_fold(first, |name, part| {
        match part
            .split_once("}}")
            .map(|(field, rest)| (field.trim(), rest))?
        {
            (".BaseOS", rest) => Some(name + base_os + rest),
            (".K8sVersion", rest) => Some(name + version + rest),
            _ => None,
        }
    })
}

fn image_query(
    template: &TemplateSpec,
    pool: &MachinePool,
    cluster: &ClusterDefaults,
) -> Result<ImageQuery, String> {
    if !template.ami.id.is_empty() {
        return Ok(ImageQuery::Id(template.ami.id.clone()));
    }
    let version = pool
        .version
        .as_deref()
        .ok_or("set awsLaunchTemplate.ami.id, or the MachinePool's spec.template.spec.version")?;
    let (version, instance_type) = (
        version.trim_start_matches('v'),
        template.instance_type.clone(),
    );
    let [format, owner, base_os] = [
        [&template.image_lookup_format, &cluster.image_lookup_format],
        [&template.image_lookup_org, &cluster.image_lookup_org],
        [
            &template.image_lookup_base_os,
            &cluster.image_lookup_base_os,
        ],
    ]
    .map(|choices| {
        choices
            .into_iter()
            .map(String::as_str)
            .find(|choice| !choice.is_empty())
    });
    if cluster.is_eks && format.or(owner).or(base_os).is_none() {
        let flavours = match template.ami.eks_lookup_type.as_str() {
            "AmazonLinux2023" => [
                "amazon-linux-2023/x86_64/standard",
                "amazon-linux-2023/arm64/standard",
            ],
            "AmazonLinux2023GPU" => ["amazon-linux-2023/x86_64/nvidia"; 2],
            "AmazonLinuxGPU" => ["amazon-linux-2-gpu"; 2],
            _ => ["amazon-linux-2", "amazon-linux-2-arm64"],
        };
        let minor = version.split('.').take(2).collect::<Vec<_>>().join(".");
        let [x86, arm] = flavours.map(|flavour| {
            format!("/aws/service/eks/optimized-ami/{minor}/{flavour}/recommended/image_id")
        });
        return Ok(ImageQuery::Parameter {
            x86,
            arm,
            instance_type,
        });
    }
    let format = format.unwrap_or("capa-ami-{{.BaseOS}}-?{{.K8sVersion}}-*");
    let name = image_name(format, base_os.unwrap_or("ubuntu-24.04"), version);
    let name = name.ok_or_else(|| {
        format!(
            "imageLookupFormat {} may use only .BaseOS and .K8sVersion",
            brief(format)
        )
    })?;
    Ok(ImageQuery::Newest {
        owner: owner.unwrap_or(capa::IMAGE_OWNER).to_owned(),
        name,
        instance_type,
    })
}

pub fn query(
    spec: &PoolSpec,
    pool: &MachinePool,
    cluster: &ClusterDefaults,
) -> Result<Query, String> {
    let template = &spec.aws_launch_template;
    let searches = |resources: &[Resource]| {
        let searched = resources
            .iter()
            .filter(|resource| resource.id.is_none() && !resource.filters.is_empty());
        searched
            .map(|resource| resource.filters.clone())
            .collect::<Vec<_>>()
    };
    Ok(Query {
        image: image_query(template, pool, cluster)?,
        needs_root_device: template.root_volume.is_some(),
        security_groups: searches(&template.additional_security_groups),
        subnets: searches(&spec.subnets).concat(),
    })
}

/// The cluster's tags with the pool's laid over them.
pub fn additional_tags(view: &PoolView) -> Labels {
    view.cluster
        .tags
        .clone()
        .into_iter()
        .chain(view.pool.infra.tags.clone())
        .collect()
}

pub fn tags(view: &PoolView) -> Labels {
    let mut tags = Labels::from([("Name".to_owned(), view.pool.infra.meta.key.name.clone())]);
    tags.extend(additional_tags(view));
    tags.extend(capa::ownership_tags(&view.scope.aws_name).map(|key| (key, "owned".to_owned())));
    tags.insert(capa::ROLE.into(), "node".into());
    tags
}

pub fn security_groups(
    spec: &PoolSpec,
    cluster: &ClusterDefaults,
    found: &Found,
) -> Result<BTreeSet<String>, Obstacle> {
    let core = [
        "node",
        if cluster.is_eks {
            "node-eks-additional"
        } else {
            "lb"
        },
    ]
    .map(|role| {
        let missing = || {
            (
                "WaitingForCluster",
                format!("the cluster has no {role} security group yet"),
            )
        };
        cluster
            .security_groups
            .get(role)
            .cloned()
            .ok_or_else(missing)
    });
    let named = spec
        .aws_launch_template
        .additional_security_groups
        .iter()
        .filter_map(|group| group.id.clone());
    core.into_iter()
        .chain(named.chain(found.security_groups.iter().cloned()).map(Ok))
        .collect()
}

fn build(template: &TemplateSpec, secret: &str, found: &Found) -> Result<Build, Obstacle> {
    let invalid = |message: &str| Err(("InvalidSpec", format!("awsLaunchTemplate: {message}")));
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
        return Err(("WaitingForBootstrapData", message));
    };
    let size = bootstrap.data.0.len();
    if size > MOST_USER_DATA {
        let message = format!(
            "Secret {} holds {size} bytes of user data; EC2 takes at most 16 KB ({MOST_USER_DATA})",
            bootstrap.secret
        );
        return Err(("UserDataTooLarge", message));
    }
    let (build, tags) = (
        build(&spec.aws_launch_template, &bootstrap.secret, found)?,
        tags(view),
    );
    let marks = [
        (capa::BOOTSTRAP_SECRET, bootstrap.secret.clone()),
        (capa::BOOTSTRAP_HASH, bootstrap.hash.clone()),
        (names::REVISION, revision(&build)),
    ];
    Ok(LaunchData {
        instance_tags: tags
            .clone()
            .into_iter()
            .chain(marks.map(|(key, value)| (key.to_owned(), value)))
            .collect(),
        security_groups: security_groups(spec, &view.cluster, found)?,
        user_data: bootstrap.data.clone(),
        build,
        tags,
    })
}

fn subnets(view: &PoolView, spec: &PoolSpec, found: &Found) -> Result<BTreeSet<String>, Obstacle> {
    let id = |subnet: &Subnet| {
        subnet
            .resource_id
            .clone()
            .filter(|id| !id.is_empty())
            .unwrap_or_else(|| subnet.id.clone())
    };
    let fits = |subnet: &Subnet, kind: Option<&str>| {
        let for_nodes = subnet
            .zone_type
            .as_ref()
            .is_none_or(|zone| zone == "availability-zone")
            && subnet
                .tags
                .get(capa::ASSOCIATION)
                .is_none_or(|value| value != "secondary");
        kind.is_none_or(|kind| {
            kind == "all" || (for_nodes && subnet.is_public == (kind == "public"))
        })
    };
    let mut chosen: BTreeSet<String> = spec
        .subnets
        .iter()
        .filter_map(|subnet| subnet.id.clone())
        .chain(found.subnets.clone())
        .collect();
    if spec.subnets.is_empty() {
        let zones = [
            &spec.availability_zones,
            &view.pool.machine_pool.failure_domains,
        ]
        .into_iter()
        .find(|zones| !zones.is_empty());
        let kind = if zones.is_some() {
            spec.availability_zone_subnet_type.as_deref()
        } else {
            Some("private")
        };
        let fitting = || {
            view.cluster
                .subnets
                .iter()
                .filter(|subnet| fits(subnet, kind))
        };
        if let Some(zone) = zones
            .into_iter()
            .flatten()
            .find(|zone| !fitting().any(|subnet| subnet.availability_zone == **zone))
        {
            return Err((
                "NoSubnets",
                format!("the cluster has no such subnet in zone {}", brief(zone)),
            ));
        }
        chosen.extend(
            fitting()
                .filter(|subnet| {
                    zones.is_none_or(|zones| zones.contains(&subnet.availability_zone))
                })
                .map(id),
        );
    }
    if chosen.is_empty() {
        Err(("NoSubnets", "no subnet matches the spec".into()))
    } else {
        Ok(chosen)
    }
}

pub fn shape(
    view: &PoolView,
    spec: &PoolSpec,
    found: &Found,
    template: &str,
) -> Result<Shape, Obstacle> {
    let seconds = |span: Option<Span>| {
        span.unwrap_or(mins(5))
            .whole_seconds()
            .try_into()
            .unwrap_or(i32::MAX)
    };
    Ok(Shape {
        template: Some(TemplateRef {
            id: template.to_owned(),
            version: LATEST.to_owned(),
        }),
        mixed: spec.mixed_instances_policy.clone(),
        subnets: subnets(view, spec, found)?,
        capacity_rebalance: spec.capacity_rebalance,
        cooldown: seconds(spec.default_cool_down),
        warmup: seconds(spec.default_instance_warmup),
    })
}

pub fn is_suspended(spec: &PoolSpec, process: &str) -> bool {
    let named = spec
        .suspend_processes
        .processes
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(process));
    named.map_or(spec.suspend_processes.all, |(_, suspended)| *suspended)
}
