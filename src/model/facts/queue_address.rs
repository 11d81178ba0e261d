//! Where an SQS queue is.

use crate::model::text::without_credentials;

/// What a queue's URL says about it.
#[derive(Clone, Debug, PartialEq)]
pub struct QueueAddress {
    pub url: String,
    /// Absent from the URLs of emulators and some private endpoints.
    pub region: Option<String>,
    pub account: String,
    pub name: String,
}

impl std::str::FromStr for QueueAddress {
    type Err = String;
    fn from_str(url: &str) -> Result<Self, String> {
        let url = url.trim();
        let rest = url
            .strip_prefix("https://")
            .or_else(|| url.strip_prefix("http://"))
            .unwrap_or_default();
        let parts: Vec<&str> = rest.trim_end_matches('/').split('/').collect();
        let &[host, .., account, name] = parts.as_slice() else {
            return Err(
                "expected a queue URL such as https://sqs.eu-west-1.amazonaws.com/123456789012/poolwarden".into()
            );
        };
        let labels: Vec<&str> = host.split('.').collect();
        let region = labels.windows(2).find_map(|pair| match pair {
            ["sqs" | "sqs-fips", region] | [region, "queue"] => Some((*region).to_owned()),
            _ => None,
        });
        Ok(Self {
            url: without_credentials(url),
            region,
            account: account.to_owned(),
            name: name.to_owned(),
        })
    }
}

impl QueueAddress {
    pub fn has_arn(&self, arn: &str) -> bool {
        matches!(arn.split(':').collect::<Vec<_>>()[..], ["arn", _, "sqs", region, account, name]
            if account == self.account && name == self.name && self.region.as_ref().is_none_or(|own| own == region))
    }
}
