//! Builds the contents of a launch template version in EC2's types.

use aws_sdk_ec2::types;
use aws_sdk_ec2::types::{RequestLaunchTemplateData, ResourceType};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::tags::tag_list;
use crate::model::api::selector::Labels;
use crate::model::facts::pool_spec::{UserData, Volume};
use crate::model::provision::{LaunchData, Market};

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

pub(super) fn template_data(data: &LaunchData, user_data: &UserData) -> RequestLaunchTemplateData {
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
    let target = filled(&build.reservation);
    let preference = filled(&build.reservation_preference);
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
    user_data_and_tags(user_data, &data.instance_tags, &data.tags)
        .image_id(&build.image)
        .set_instance_type(filled(&build.instance_type).as_deref().map(Into::into))
        .set_key_name(filled(&build.key_name))
        .set_iam_instance_profile(profile)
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
        .build()
}

/// The part of a version that a new join token changes.
pub(super) fn user_data_and_tags(
    user_data: &UserData,
    instance_tags: &Labels,
    volume_tags: &Labels,
) -> types::builders::RequestLaunchTemplateDataBuilder {
    let tags = |kind, tags| {
        types::LaunchTemplateTagSpecificationRequest::builder()
            .resource_type(kind)
            .set_tags(tag_list(tags))
            .build()
    };
    RequestLaunchTemplateData::builder()
        .user_data(STANDARD.encode(&user_data.0))
        .tag_specifications(tags(ResourceType::Instance, instance_tags))
        .tag_specifications(tags(ResourceType::Volume, volume_tags))
}
