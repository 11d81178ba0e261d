//! Converts tags between EC2's lists and our maps.

use aws_sdk_ec2::types::Tag;

use crate::model::api::selector::Labels;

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
