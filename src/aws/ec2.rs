//! EC2 instances.

use aws_sdk_ec2::error::ProvideErrorMetadata;
use aws_sdk_ec2::types;
use aws_sdk_ec2::types::Filter;
use serde_json::{Value, json};

use super::calls::all_pages;
use super::session::{CONFIRMING, Session};
use super::tags::tag_map;
use crate::model::facts::instance::{Address, Instance, InstanceState};
use crate::model::facts::launch_template::LATEST;
use crate::model::failure::Fallible;
use crate::model::ids::InstanceId;
use crate::model::time::Time;
use crate::runtime::Priority;

const VALUES_PER_FILTER: usize = 200;

fn instance(described: &types::Instance) -> Option<(InstanceId, Instance)> {
    let owned = |text: Option<&str>| text.filter(|text| !text.is_empty()).map(str::to_owned);
    let addresses = [
        ("InternalDNS", described.private_dns_name()),
        ("InternalIP", described.private_ip_address()),
        ("InternalIP", described.ipv6_address()),
        ("ExternalDNS", described.public_dns_name()),
        ("ExternalIP", described.public_ip_address()),
    ];
    let metadata_options = described
        .metadata_options()
        .into_iter()
        .flat_map(|options| {
            [
                (
                    "httpEndpoint",
                    json!(options.http_endpoint().map(|value| value.as_str())),
                ),
                (
                    "httpTokens",
                    json!(options.http_tokens().map(|value| value.as_str())),
                ),
                (
                    "httpPutResponseHopLimit",
                    json!(options.http_put_response_hop_limit()),
                ),
                (
                    "instanceMetadataTags",
                    json!(options.instance_metadata_tags().map(|value| value.as_str())),
                ),
            ]
        });
    let primary = described.network_interfaces().iter().find(|interface| {
        interface.attachment().is_some_and(|attachment| {
            attachment.device_index() == Some(0)
                && attachment.network_card_index().unwrap_or(0) == 0
        })
    });
    let volumes = described
        .block_device_mappings()
        .iter()
        .filter_map(|mapping| mapping.ebs());
    let market = described
        .instance_lifecycle()
        .map_or("", |market| market.as_str());
    let instance = Instance {
        // A state that we do not know ends nothing.
        state: described
            .state()?
            .name()
            .and_then(|name| InstanceState::parse(name.as_str()))
            .unwrap_or(InstanceState::Pending),
        launched: Time(
            described
                .launch_time()
                .and_then(|time| time.to_millis().ok())
                .unwrap_or(0),
        ),
        instance_type: described
            .instance_type()
            .map_or("unknown", |kind| kind.as_str())
            .to_owned(),
        image: owned(described.image_id()),
        subnet: owned(described.subnet_id()),
        vpc: owned(described.vpc_id()),
        key_name: owned(described.key_name()),
        profile: owned(
            described
                .iam_instance_profile()
                .and_then(|profile| profile.arn()?.rsplit('/').next()),
        ),
        interface: owned(primary.and_then(|interface| interface.network_interface_id())),
        volumes: volumes
            .filter(|volume| volume.delete_on_termination() == Some(true))
            .filter_map(|volume| owned(volume.volume_id()))
            .collect(),
        tags: tag_map(described.tags()),
        security_groups: primary
            .map_or(described.security_groups(), |interface| interface.groups())
            .iter()
            .filter_map(|group| owned(group.group_id()))
            .collect(),
        metadata_options: metadata_options
            .filter(|(_, value)| *value != Value::Null)
            .collect(),
        addresses: addresses
            .into_iter()
            .filter_map(|(kind, address)| {
                Some(Address {
                    r#type: kind.to_owned(),
                    address: owned(address)?,
                })
            })
            .collect(),
        interruptible: market == "spot"
            || market == "capacity-block"
            || market.starts_with("interruptible"),
        in_capacity_reservation: described.capacity_reservation_id().is_some(),
    };
    Some((InstanceId::parse(described.instance_id()?)?, instance))
}

impl Session {
    async fn search_instances(
        &self,
        filter: Option<Filter>,
    ) -> Fallible<Vec<(InstanceId, Instance)>> {
        let call = self
            .ec2
            .describe_instances()
            .set_filters(filter.map(|filter| vec![filter]))
            .max_results(1000);
        let pages = all_pages(|token| {
            let page = self.read(
                "ec2:DescribeInstances",
                CONFIRMING,
                call.clone().set_next_token(token).send(),
            );
            async {
                let page = page.await?;
                let found = page
                    .reservations()
                    .iter()
                    .flat_map(|reservation| reservation.instances())
                    .filter_map(instance)
                    .collect();
                Ok((Some(found), page.next_token))
            }
        });
        pages.await
    }

    /// By filter, because one unknown id among `InstanceIds` fails the whole call.
    pub(super) async fn describe_instances(
        &self,
        ids: &[InstanceId],
    ) -> Fallible<Vec<(InstanceId, Instance)>> {
        let mut found = Vec::new();
        for ids in ids.chunks(VALUES_PER_FILTER) {
            let filter = Filter::builder()
                .name("instance-id")
                .set_values(Some(ids.iter().map(InstanceId::to_string).collect()));
            found.extend(self.search_instances(Some(filter.build())).await?);
        }
        Ok(found)
    }

    /// EC2 answers a dry run that it would allow with an error of its own.
    pub(super) async fn dry_run_launch(&self, template: &str, subnet: Option<&str>) -> Fallible {
        let template = types::LaunchTemplateSpecification::builder()
            .launch_template_id(template)
            .version(LATEST);
        let call = self
            .ec2
            .run_instances()
            .dry_run(true)
            .min_count(1)
            .max_count(1)
            .launch_template(template.build())
            .set_subnet_id(subnet.map(str::to_owned));
        let answer = async {
            match call.send().await {
                Err(error) if error.code() != Some("DryRunOperation") => Err(error),
                _ => Ok(()),
            }
        };
        self.read("ec2:RunInstances", Priority::Tidying, answer)
            .await
    }

    pub(super) async fn describe_tagged(
        &self,
        tag: Option<&str>,
    ) -> Fallible<Vec<(InstanceId, Instance)>> {
        self.search_instances(tag.map(|tag| Filter::builder().name("tag-key").values(tag).build()))
            .await
    }
}
