//! Reads EC2 launch templates.

use std::collections::BTreeSet;

use aws_sdk_ec2::types::{self, ResourceType};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::calls::{all_pages, non_empty};
use super::session::Session;
use super::tags::tag_map;
use crate::model::facts::launch_template::{LATEST, Template, TemplateRef, TemplateVersion};
use crate::model::failure::{Fallible, unless_gone};
use crate::model::ignition::Stub;
use crate::model::text::{digest, sha256_hex};
use crate::model::time::Time;
use crate::runtime::Priority::Tidying;

const ACTION: &str = "ec2:DescribeLaunchTemplateVersions";

fn other_settings(data: &types::ResponseLaunchTemplateData) -> String {
    // EC2 gives lists in no fixed order.
    let mut parts = BTreeSet::new();
    for volume in data.block_device_mappings() {
        parts.insert(format!("{volume:?}"));
    }
    for interface in data.network_interfaces() {
        let mut interface = interface.clone();
        interface.groups.get_or_insert_default().sort();
        parts.insert(format!("{interface:?}"));
    }
    let rest = (
        data.placement(),
        data.cpu_options(),
        data.credit_specification(),
        data.ebs_optimized(),
        data.monitoring(),
        data.instance_market_options(),
        data.instance_requirements(),
    );
    digest(format!("{parts:?} {rest:?}"))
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
    let user_data = STANDARD
        .decode(data.user_data().unwrap_or_default())
        .unwrap_or_default();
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
        other_settings: other_settings(data),
        security_groups: data.security_group_ids().iter().cloned().collect(),
        tags: for_instances
            .flat_map(|tags| tag_map(tags.tags()))
            .collect(),
        stub: Stub::read(&user_data),
        user_data_hash: sha256_hex(user_data),
    })
}

impl Session {
    /// One at a time, because one deleted version among several fails the whole call.
    pub(super) async fn describe_version(
        &self,
        named: &TemplateRef,
    ) -> Fallible<Option<TemplateVersion>> {
        let call = self
            .ec2
            .describe_launch_template_versions()
            .launch_template_id(&named.id)
            .versions(&named.version);
        let answer = unless_gone(self.read(ACTION, Tidying, call.send()).await)?;
        Ok(answer.and_then(|answer| version(answer.launch_template_versions().first()?)))
    }

    pub(super) async fn describe_template(
        &self,
        name: &str,
        known: Option<&Template>,
        depth: i64,
    ) -> Fallible<Option<Template>> {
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
}
