//! What an AWSMachinePool and its cluster declare about the instances to launch.
//!
//! Unknown fields are errors: a pool is taken over only if all of its spec is understood.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::api::selector::Labels;
use crate::model::time::Span;

/// An AWSMachinePool's spec. A field that it lacks keeps a pool from being taken over.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct PoolSpec {
    pub min_size: Option<i32>,
    pub max_size: Option<i32>,
    pub availability_zones: Vec<String>,
    pub availability_zone_subnet_type: Option<String>,
    pub subnets: Vec<Resource>,
    pub aws_launch_template: TemplateSpec,
    pub mixed_instances_policy: Option<Mixed>,
    pub default_cool_down: Option<Span>,
    pub default_instance_warmup: Option<Span>,
    pub refresh_preferences: RefreshPreferences,
    pub capacity_rebalance: bool,
    pub suspend_processes: Suspension,
    pub ignition: Value,
}

/// `spec.awsLaunchTemplate`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct TemplateSpec {
    /// CAPA ignores it, as it does `version_number`.
    pub name: String,
    pub version_number: i64,
    pub iam_instance_profile: String,
    pub ami: Ami,
    pub image_lookup_format: String,
    pub image_lookup_org: String,
    #[serde(rename = "imageLookupBaseOS")]
    pub image_lookup_base_os: String,
    pub instance_type: String,
    pub root_volume: Option<Volume>,
    pub non_root_volumes: Vec<Volume>,
    pub ssh_key_name: String,
    pub additional_security_groups: Vec<Resource>,
    pub spot_market_options: Option<Spot>,
    pub instance_metadata_options: Option<MetadataOptions>,
    pub enclave_options: Enclave,
    pub private_dns_name: Option<PrivateDns>,
    pub capacity_reservation_id: String,
    pub market_type: String,
    pub capacity_reservation_preference: String,
}

/// An image's id, or the kind of EKS image to look up.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Ami {
    pub id: String,
    pub eks_lookup_type: String,
}

/// An EBS volume of each instance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Volume {
    pub device_name: String,
    pub size: i32,
    pub r#type: String,
    pub iops: i32,
    pub throughput: i32,
    pub encrypted: Option<bool>,
    pub encryption_key: String,
}

/// `spotMarketOptions`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Spot {
    pub max_price: String,
}

/// `instanceMetadataOptions`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct MetadataOptions {
    pub http_endpoint: String,
    pub http_protocol_ipv6: String,
    pub http_put_response_hop_limit: i32,
    pub http_tokens: String,
    pub instance_metadata_tags: String,
}

impl Default for MetadataOptions {
    fn default() -> Self {
        Self {
            http_endpoint: "enabled".into(),
            http_protocol_ipv6: "disabled".into(),
            http_put_response_hop_limit: 1,
            http_tokens: "optional".into(),
            instance_metadata_tags: "disabled".into(),
        }
    }
}

/// `enclaveOptions`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Enclave {
    pub enabled: bool,
}

/// `privateDnsName`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct PrivateDns {
    #[serde(rename = "enableResourceNameDnsAAAARecord")]
    pub aaaa_record: Option<bool>,
    #[serde(rename = "enableResourceNameDnsARecord")]
    pub a_record: Option<bool>,
    pub hostname_type: Option<String>,
}

/// A subnet or security group, by id or by search.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Resource {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub filters: Vec<Filter>,
}

/// An EC2 filter that finds subnets or security groups.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    pub name: String,
    pub values: Vec<String>,
}

/// A mixed instances policy, as declared and as a group has it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Mixed {
    pub instances_distribution: Distribution,
    pub overrides: Vec<Override>,
}

/// How a mixed group is split between On-Demand and Spot.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Distribution {
    pub on_demand_allocation_strategy: String,
    pub spot_allocation_strategy: String,
    pub on_demand_base_capacity: i32,
    pub on_demand_percentage_above_base_capacity: i32,
}

/// AWS's defaults, which are also CAPA's.
impl Default for Distribution {
    fn default() -> Self {
        Self {
            on_demand_allocation_strategy: "prioritized".into(),
            spot_allocation_strategy: "lowest-price".into(),
            on_demand_base_capacity: 0,
            on_demand_percentage_above_base_capacity: 100,
        }
    }
}

/// One instance type of a mixed group.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Override {
    pub instance_type: String,
}

/// Read under either ownership, so a field that a newer CAPA adds is no error.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RefreshPreferences {
    pub disable: bool,
    pub strategy: Option<String>,
    pub instance_warmup: Option<i32>,
    pub min_healthy_percentage: Option<i32>,
    pub max_healthy_percentage: Option<i32>,
    #[serde(flatten)]
    pub unknown: BTreeMap<String, Value>,
}

/// `suspendProcesses`: a named process outranks `all`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Suspension {
    pub all: bool,
    pub processes: BTreeMap<String, bool>,
}

/// What an AWSCluster or AWSManagedControlPlane gives to all its pools.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterDefaults {
    pub is_eks: bool,
    pub bucket: Option<Bucket>,
    pub tags: Labels,
    pub image_lookup_format: String,
    pub image_lookup_org: String,
    pub image_lookup_base_os: String,
    pub subnets: Vec<Subnet>,
    /// By role.
    pub security_groups: Labels,
}

/// An AWSCluster's `s3Bucket`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Bucket {
    pub name: String,
    #[serde(default, rename = "presignedURLDuration")]
    pub presigned_for: Option<Span>,
}

/// One of the cluster's subnets.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Subnet {
    pub id: String,
    #[serde(rename = "resourceID")]
    pub resource_id: Option<String>,
    pub availability_zone: String,
    pub is_public: bool,
    pub zone_type: Option<String>,
    pub tags: Labels,
}

/// A bootstrap script. It holds a join token, so it never prints.
#[derive(Clone, Default, PartialEq)]
pub struct UserData(pub Vec<u8>);

impl std::fmt::Debug for UserData {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

/// A bootstrap Secret's name and contents.
#[derive(Clone, Debug, PartialEq)]
pub struct Bootstrap {
    /// `namespace/name`.
    pub secret: String,
    pub data: UserData,
    pub hash: String,
    pub format: BootstrapFormat,
}

/// Only Ignition can fetch its data from elsewhere.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BootstrapFormat {
    Ignition,
    Other,
}

/// The Auto Scaling processes that a spec can suspend.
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

/// CAPA's `imageLookupFormat`, filled in. `None` if it uses any other field.
pub fn image_name(format: &str, base_os: &str, version: &str) -> Option<String> {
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
