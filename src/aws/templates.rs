//! EC2 launch templates.

use aws_sdk_ec2::types::{self, RequestLaunchTemplateData, ResourceType, Tag};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::calls::{all_pages, non_empty};
use super::session::Session;
use crate::model::api::selector::Labels;
use crate::model::facts::launch_template::{LATEST, Template, TemplateVersion};
use crate::model::facts::pool_spec::Volume;
use crate::model::failure::{Fallible, unless_gone};
use crate::model::provision::{LaunchData, Market};
use crate::model::text::{digest, sha256_hex};
use crate::model::time::Time;
use crate::runtime::Priority::Tidying;

pub(super) fn tag_list(tags: &Labels) -> Option<Vec<Tag>> {
    Some(
        tags.iter()
            .map(|(key, value)| Tag::builder().key(key).value(value).build())
            .collect(),
    )
}

pub(super) fn tag_map(tags: &[Tag]) -> Labels {
    tags.iter()
        .filter_map(|tag| {
            Some((
                tag.key()?.to_owned(),
                tag.value().unwrap_or_default().to_owned(),
            ))
        })
        .collect()
}

fn version(described: &types::LaunchTemplateVersion) -> Option<TemplateVersion> {
    let data = described.launch_template_data()?;
    let market = data
        .instance_market_options()
        .filter(|market| market.market_type() == Some(&types::MarketType::Spot));
    let hardware = (
        data.iam_instance_profile(),
        data.metadata_options().map(|options| {
            let ipv6 = options
                .http_protocol_ipv6()
                .is_some_and(|value| value.as_str() == "enabled");
            (
                options.http_endpoint(),
                options.http_tokens(),
                options.http_put_response_hop_limit(),
                options.instance_metadata_tags(),
                ipv6,
            )
        }),
        data.enclave_options().and_then(|options| options.enabled()) == Some(true),
        market.map(|market| market.spot_options().and_then(|spot| spot.max_price())),
        data.capacity_reservation_specification()
            .and_then(|reservation| reservation.capacity_reservation_target()),
        data.private_dns_name_options(),
    );
    let for_instances = data
        .tag_specifications()
        .iter()
        .filter(|tags| tags.resource_type() == Some(&ResourceType::Instance));
    Some(TemplateVersion {
        number: described.version_number()?,
        is_default: described.default_version() == Some(true),
        created: Time(
            described
                .create_time()
                .and_then(|time| time.to_millis().ok())
                .unwrap_or(0),
        ),
        image: data.image_id.clone(),
        instance_type: data.instance_type().map(|kind| kind.as_str().to_owned()),
        key_name: non_empty(data.key_name.clone()),
        hardware: digest(format!("{hardware:?}")),
        security_groups: data.security_group_ids().iter().cloned().collect(),
        tags: for_instances
            .flat_map(|tags| tag_map(tags.tags()))
            .collect(),
        user_data_hash: sha256_hex(
            STANDARD
                .decode(data.user_data().unwrap_or_default())
                .unwrap_or_default(),
        ),
    })
}

fn filled(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

fn block_device(volume: &Volume) -> types::LaunchTemplateBlockDeviceMappingRequest {
    let positive = |number: i32| (number > 0).then_some(number);
    let ebs = types::LaunchTemplateEbsBlockDeviceRequest::builder()
        .delete_on_termination(true)
        .set_volume_size(positive(volume.size))
        .set_iops(positive(volume.iops))
        .set_throughput(positive(volume.throughput))
        .set_volume_type(filled(&volume.r#type).map(|kind| kind.as_str().into()))
        .set_encrypted(if volume.encryption_key.is_empty() {
            volume.encrypted
        } else {
            Some(true)
        })
        .set_kms_key_id(filled(&volume.encryption_key));
    types::LaunchTemplateBlockDeviceMappingRequest::builder()
        .device_name(&volume.device_name)
        .ebs(ebs.build())
        .build()
}

fn request(data: &LaunchData) -> RequestLaunchTemplateData {
    let build = &data.build;
    let market = types::LaunchTemplateInstanceMarketOptionsRequest::builder();
    let market = match &build.market {
        Market::OnDemand => None,
        Market::CapacityBlock => Some(market.market_type(types::MarketType::CapacityBlock)),
        Market::Spot { max_price } => {
            let spot = types::LaunchTemplateSpotMarketOptionsRequest::builder()
                .set_max_price(filled(max_price));
            Some(
                market
                    .market_type(types::MarketType::Spot)
                    .spot_options(spot.build()),
            )
        }
    };
    let metadata = build.metadata.as_ref().map(|options| {
        types::LaunchTemplateInstanceMetadataOptionsRequest::builder()
            .http_endpoint(options.http_endpoint.as_str().into())
            .http_protocol_ipv6(options.http_protocol_ipv6.as_str().into())
            .http_put_response_hop_limit(options.http_put_response_hop_limit)
            .http_tokens(options.http_tokens.as_str().into())
            .instance_metadata_tags(options.instance_metadata_tags.as_str().into())
            .build()
    });
    let private_dns = build.private_dns.as_ref().map(|dns| {
        types::LaunchTemplatePrivateDnsNameOptionsRequest::builder()
            .set_enable_resource_name_dns_a_record(dns.a_record)
            .set_enable_resource_name_dns_aaaa_record(dns.aaaa_record)
            .set_hostname_type(dns.hostname_type.as_deref().map(Into::into))
            .build()
    });
    let (target, preference) = (
        filled(&build.reservation),
        filled(&build.reservation_preference),
    );
    let reservation = (target.is_some() || preference.is_some()).then(|| {
        types::LaunchTemplateCapacityReservationSpecificationRequest::builder()
            .set_capacity_reservation_preference(preference.as_deref().map(Into::into))
            .set_capacity_reservation_target(target.map(|id| {
                types::CapacityReservationTarget::builder()
                    .capacity_reservation_id(id)
                    .build()
            }))
            .build()
    });
    let profile = filled(&build.profile).map(|name| {
        types::LaunchTemplateIamInstanceProfileSpecificationRequest::builder()
            .name(name)
            .build()
    });
    let tags = |kind, tags| {
        types::LaunchTemplateTagSpecificationRequest::builder()
            .resource_type(kind)
            .set_tags(tag_list(tags))
            .build()
    };
    RequestLaunchTemplateData::builder()
        .image_id(&build.image)
        .set_instance_type(filled(&build.instance_type).as_deref().map(Into::into))
        .set_key_name(filled(&build.key_name))
        .set_iam_instance_profile(profile)
        .user_data(STANDARD.encode(&data.user_data.0))
        .set_security_group_ids(Some(data.security_groups.iter().cloned().collect()))
        .set_block_device_mappings(
            (!build.volumes.is_empty()).then(|| build.volumes.iter().map(block_device).collect()),
        )
        .set_instance_market_options(market.map(|market| market.build()))
        .set_metadata_options(metadata)
        .set_enclave_options(build.enclave.then(|| {
            types::LaunchTemplateEnclaveOptionsRequest::builder()
                .enabled(true)
                .build()
        }))
        .set_private_dns_name_options(private_dns)
        .set_capacity_reservation_specification(reservation)
        .tag_specifications(tags(ResourceType::Instance, &data.instance_tags))
        .tag_specifications(tags(ResourceType::Volume, &data.tags))
        .build()
}

impl Session {
    pub(super) async fn describe_template(
        &self,
        name: &str,
        known: Option<&Template>,
        depth: i64,
    ) -> Fallible<Option<Template>> {
        const ACTION: &str = "ec2:DescribeLaunchTemplateVersions";
        let call = self
            .ec2
            .describe_launch_template_versions()
            .launch_template_name(name)
            .versions(LATEST);
        let answer = unless_gone(self.read(ACTION, Tidying, call.send()).await)?;
        let newest = answer
            .as_ref()
            .and_then(|answer| answer.launch_template_versions().first());
        let Some((id, latest)) =
            newest.and_then(|newest| newest.launch_template_id.clone().zip(version(newest)))
        else {
            return Ok(None);
        };
        if let Some(known) = known.filter(|known| known.id == id && known.latest == latest) {
            return Ok(Some(known.clone()));
        }
        let mut template = Template {
            id,
            latest,
            ..Template::default()
        };
        let last = template.latest.number - 1;
        if last > 0 {
            let call = self
                .ec2
                .describe_launch_template_versions()
                .launch_template_id(&template.id)
                .max_results(200);
            // The documents leave open whether these bounds are inclusive.
            let call = call
                .min_version((last - depth).max(0).to_string())
                .max_version((last + 1).to_string());
            let versions = all_pages(|token| {
                let page = self.read(ACTION, Tidying, call.clone().set_next_token(token).send());
                async {
                    page.await
                        .map(|page| (page.launch_template_versions, page.next_token))
                }
            });
            let versions = versions.await?;
            let older = versions
                .iter()
                .filter_map(version)
                .filter(|version| version.number <= last);
            template
                .older
                .extend(older.map(|version| (version.number, version)));
        }
        Ok(Some(template))
    }

    pub(super) async fn create_template(&self, name: &str, data: &LaunchData) -> Fallible {
        let tags = types::TagSpecification::builder()
            .resource_type(ResourceType::LaunchTemplate)
            .set_tags(tag_list(&data.tags));
        let call = self
            .ec2
            .create_launch_template()
            .launch_template_name(name)
            .launch_template_data(request(data));
        self.change(
            "ec2:CreateLaunchTemplate",
            Tidying,
            call.tag_specifications(tags.build()).send(),
        )
        .await
    }

    /// The token makes a repeat, after a crash or a lagging read, land on the same version.
    pub(super) async fn add_version(
        &self,
        template: &str,
        after: i64,
        data: &LaunchData,
    ) -> Fallible {
        let token = sha256_hex(format!(
            "{template} {after} {:?} {:?}",
            data.instance_tags, data.security_groups
        ));
        let call = self
            .ec2
            .create_launch_template_version()
            .launch_template_id(template)
            .client_token(token);
        self.change(
            "ec2:CreateLaunchTemplateVersion",
            Tidying,
            call.launch_template_data(request(data)).send(),
        )
        .await
    }
}
