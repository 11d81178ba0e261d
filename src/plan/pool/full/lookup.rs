//! What AWS has to be asked before a pool's spec can be built: its image, security groups and subnets.

use super::inputs::FullInputs;
use crate::model::api::condition::{Obstacle, Reason};
use crate::model::api::names::capa;
use crate::model::facts::launch_template::{Found, ImageQuery, Query};
use crate::model::facts::pool::MachinePool;
use crate::model::facts::pool_spec::{
    ClusterDefaults, PoolSpec, Resource, TemplateSpec, image_name,
};
use crate::model::text::brief;
use crate::plan::Plan;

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
    let version = version.trim_start_matches('v');
    let instance_type = template.instance_type.clone();
    let format = first_set(&template.image_lookup_format, &cluster.image_lookup_format);
    let owner = first_set(&template.image_lookup_org, &cluster.image_lookup_org);
    let base_os = first_set(
        &template.image_lookup_base_os,
        &cluster.image_lookup_base_os,
    );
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

fn first_set<'a>(of_pool: &'a str, of_cluster: &'a str) -> Option<&'a str> {
    [of_pool, of_cluster]
        .into_iter()
        .find(|choice| !choice.is_empty())
}

/// AWS's answer to the spec's query. If the last one was to another query, the plan asks for a read.
pub fn found<'a>(inputs: &FullInputs<'a>, plan: &mut Plan) -> Result<&'a Found, Obstacle> {
    let wanted = query(
        inputs.spec,
        &inputs.view.pool.machine_pool,
        &inputs.view.cluster,
    )
    .map_err(|error| Obstacle::new(Reason::InvalidSpec, error))?;
    if let Some((asked, answer)) = &inputs.facts.lookup
        && *asked == wanted
    {
        return answer
            .as_ref()
            .map_err(|error| Obstacle::new(Reason::LookupFailed, error));
    }
    plan.reads.launch = true;
    Err(Obstacle::new(
        Reason::Pending,
        "looking up the image, subnets and security groups",
    ))
}
