//! Finds the image, security groups and subnets that a spec describes without naming them.

use aws_sdk_ec2::types;

use super::calls::all_pages;
use super::session::Session;
use super::tags::tag_map;
use crate::model::api::names::capa;
use crate::model::facts::launch_template::{Found, ImageQuery, Query};
use crate::model::facts::pool_spec::Filter;
use crate::model::failure::{Class, Failure, Fallible};
use crate::runtime::Priority::Tidying;

fn filters(filters: &[Filter]) -> Option<Vec<types::Filter>> {
    Some(
        filters
            .iter()
            .map(|filter| {
                types::Filter::builder()
                    .name(&filter.name)
                    .set_values(Some(filter.values.clone()))
                    .build()
            })
            .collect(),
    )
}

fn nothing(message: String) -> Failure {
    Failure::new(Class::Invalid, message)
}

impl Session {
    pub(super) async fn find(&self, query: &Query, in_use: Option<&str>) -> Fallible<Found> {
        let mut found = Found {
            image: self.image(&query.image, in_use).await?,
            ..Found::default()
        };
        if query.needs_root_device {
            let answer = self
                .read(
                    "ec2:DescribeImages",
                    Tidying,
                    self.ec2.describe_images().image_ids(&found.image).send(),
                )
                .await?;
            let image = answer.images().first();
            let device = image.and_then(|image| image.root_device_name.clone());
            let root = image.and_then(|image| {
                image
                    .block_device_mappings()
                    .iter()
                    .find(|mapping| mapping.device_name == device)
            });
            found.root_size = root.and_then(|mapping| mapping.ebs()?.volume_size());
            found.root_device = Some(
                device.ok_or_else(|| nothing(format!("image {} does not exist", found.image)))?,
            );
        }
        for search in &query.security_groups {
            let call = self
                .ec2
                .describe_security_groups()
                .set_filters(filters(search));
            let groups = all_pages(|token| {
                let page = self.read(
                    "ec2:DescribeSecurityGroups",
                    Tidying,
                    call.clone().set_next_token(token).send(),
                );
                async {
                    page.await
                        .map(|page| (page.security_groups, page.next_token))
                }
            });
            found
                .security_groups
                .extend(groups.await?.into_iter().filter_map(|group| group.group_id));
        }
        if !query.subnets.is_empty() {
            let call = self
                .ec2
                .describe_subnets()
                .set_filters(filters(&query.subnets));
            let subnets = all_pages(|token| {
                let page = self.read(
                    "ec2:DescribeSubnets",
                    Tidying,
                    call.clone().set_next_token(token).send(),
                );
                async { page.await.map(|page| (page.subnets, page.next_token)) }
            });
            let for_nodes = |subnet: &types::Subnet| {
                tag_map(subnet.tags())
                    .get(capa::ASSOCIATION)
                    .is_none_or(|value| value != "secondary")
            };
            found.subnets.extend(
                subnets
                    .await?
                    .into_iter()
                    .filter(for_nodes)
                    .filter_map(|subnet| subnet.subnet_id),
            );
        }
        Ok(found)
    }

    async fn is_arm(&self, instance_type: &str) -> Fallible<bool> {
        if instance_type.is_empty() {
            return Ok(false);
        }
        let call = self
            .ec2
            .describe_instance_types()
            .instance_types(instance_type.into());
        let answer = self
            .read("ec2:DescribeInstanceTypes", Tidying, call.send())
            .await?;
        let processor = answer
            .instance_types()
            .first()
            .and_then(|described| described.processor_info());
        let processor = processor
            .ok_or_else(|| nothing(format!("instance type {instance_type} does not exist")))?;
        Ok(processor
            .supported_architectures()
            .contains(&types::ArchitectureType::Arm64))
    }

    async fn image(&self, query: &ImageQuery, in_use: Option<&str>) -> Fallible<String> {
        match query {
            ImageQuery::Id(id) => Ok(id.clone()),
            ImageQuery::Parameter {
                x86,
                arm,
                instance_type,
            } => {
                let name = if self.is_arm(instance_type).await? {
                    arm
                } else {
                    x86
                };
                let answer = self
                    .read(
                        "ssm:GetParameter",
                        Tidying,
                        self.ssm.get_parameter().name(name).send(),
                    )
                    .await;
                let answer = answer.map_err(|failure| failure.during(name))?;
                answer
                    .parameter
                    .and_then(|parameter| parameter.value)
                    .ok_or_else(|| nothing(format!("parameter {name} is empty")))
            }
            ImageQuery::Newest {
                owner,
                name,
                instance_type,
            } => {
                let architecture = if self.is_arm(instance_type).await? {
                    "arm64"
                } else {
                    "x86_64"
                };
                let terms = [
                    ("owner-id", owner.as_str()),
                    ("name", name),
                    ("architecture", architecture),
                    ("state", "available"),
                    ("virtualization-type", "hvm"),
                ];
                let call =
                    self.ec2
                        .describe_images()
                        .set_filters(filters(&terms.map(|(name, value)| Filter {
                            name: name.into(),
                            values: vec![value.into()],
                        })));
                let images = all_pages(|token| {
                    let page = self.read(
                        "ec2:DescribeImages",
                        Tidying,
                        call.clone().set_next_token(token).send(),
                    );
                    async { page.await.map(|page| (page.images, page.next_token)) }
                });
                let mut images = images.await?;
                // A deprecated image drops out of searches. Without it the pool would have none, or roll back to an older one.
                if let Some(id) =
                    in_use.filter(|id| images.iter().all(|image| image.image_id() != Some(id)))
                {
                    let own = types::Filter::builder().name("image-id").values(id).build();
                    let answer = self
                        .read(
                            "ec2:DescribeImages",
                            Tidying,
                            call.filters(own).include_deprecated(true).send(),
                        )
                        .await?;
                    images.extend(answer.images.into_iter().flatten());
                }
                let newest = images
                    .into_iter()
                    .filter_map(|image| image.creation_date.zip(image.image_id))
                    .max();
                newest.map(|(_, id)| id).ok_or_else(|| {
                    nothing(format!(
                        "account {owner} has no {architecture} image named {name}"
                    ))
                })
            }
        }
    }
}
