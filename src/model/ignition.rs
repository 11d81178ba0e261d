//! Ignition through S3: the bootstrap data is an object, and the user data only a stub that names it.

use serde_json::{Value, json};

use super::facts::pool_spec::UserData;
use super::time::{Span, Time, secs};

/// An object in a bucket.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct S3Object {
    pub bucket: String,
    pub key: String,
}

/// How bootstrap data reaches an instance.
#[derive(Clone, Debug, PartialEq)]
pub enum Payload {
    Inline(UserData),
    Stored(Stored),
}

/// Bootstrap data in S3, and how its stub names it.
#[derive(Clone, Debug, PartialEq)]
pub struct Stored {
    pub object: S3Object,
    /// `None` where the object itself is all that is left of the data.
    pub contents: Option<UserData>,
    /// Ignition's, with three parts.
    pub version: String,
    /// The life of a presigned URL. Without one the instance's own role reads the object.
    pub presigned_for: Option<Span>,
}

/// What a stub says. A presigned URL gives the data to whoever has it, so its signature is not kept.
#[derive(Clone, Debug, PartialEq)]
pub struct Stub {
    pub version: String,
    location: String,
    /// When its URL was signed, and for how long.
    pub signed: Option<(Time, Span)>,
}

impl S3Object {
    /// Under CAPA's name for it.
    pub fn of_pool(bucket: &str, pool: &str, hash: &str) -> Self {
        Self {
            bucket: bucket.to_owned(),
            key: format!("machine-pool/{pool}/{hash}"),
        }
    }

    pub fn url(&self) -> String {
        format!("s3://{}/{}", self.bucket, self.key)
    }
}

impl Stored {
    /// Byte for byte what CAPA writes, which would otherwise add a version as soon as it had the pool back.
    pub fn stub(&self, url: &str) -> UserData {
        // Go's encoder escapes the ampersand.
        let (source, version) = (
            json!(url).to_string().replace('&', "\\u0026"),
            &self.version,
        );
        let reference = format!(r#"[{{"source":{source},"verification":{{}}}}]"#);
        let (config, proxy, section) = if version.starts_with("2.") {
            (format!(r#""append":{reference}"#), "", "networkd")
        } else {
            (
                format!(r#""merge":{reference},"replace":{{"verification":{{}}}}"#),
                r#""proxy":{},"#,
                "kernelArguments",
            )
        };
        let ignition = format!(
            r#""config":{{{config}}},{proxy}"security":{{"tls":{{}}}},"timeouts":{{}},"version":"{version}""#
        );
        let stub = format!(
            r#"{{"ignition":{{{ignition}}},"{section}":{{}},"passwd":{{}},"storage":{{}},"systemd":{{}}}}"#
        );
        UserData(stub.into_bytes())
    }
}

impl Stub {
    /// `None` for any other user data.
    pub fn read(user_data: &[u8]) -> Option<Self> {
        let ignition = serde_json::from_slice::<Value>(user_data)
            .ok()?
            .get_mut("ignition")?
            .take();
        let config = &ignition["config"];
        let url = config["append"][0]["source"]
            .as_str()
            .or(config["merge"][0]["source"].as_str())?;
        let (location, query) = url.split_once('?').unwrap_or((url, ""));
        let parameter = |name: &str| query.split('&').find_map(|pair| pair.strip_prefix(name));
        let signed_at = parameter("X-Amz-Date=").and_then(|text| text.parse::<Time>().ok());
        let life = parameter("X-Amz-Expires=").and_then(|text| text.parse().ok());
        Some(Self {
            version: ignition["version"].as_str()?.to_owned(),
            location: location
                .contains("/machine-pool/")
                .then(|| location.to_owned())?,
            signed: signed_at.zip(life.map(secs)),
        })
    }

    /// A presigned URL has the bucket in its host or in its path.
    pub fn names(&self, object: &S3Object) -> bool {
        let bucket = &object.bucket;
        self.location
            .strip_suffix(&object.key)
            .is_some_and(|start| {
                start.ends_with(&format!("/{bucket}/")) || start.contains(&format!("//{bucket}.s3"))
            })
    }
}
