//! Identities, and the names derived from them.

use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::text::{digest, fnv1a};

const MAX_NAME: usize = 63;

/// An EC2 instance's id. It is checked when parsed, so it is safe in names and paths.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstanceId(Arc<str>);

impl InstanceId {
    pub fn parse(text: &str) -> Option<Self> {
        let tail = text.strip_prefix("i-")?;
        let valid = (1..=32).contains(&tail.len())
            && tail
                .bytes()
                .all(|b| b.is_ascii_digit() || b.is_ascii_lowercase());
        valid.then(|| Self(text.into()))
    }

    pub fn from_provider_id(text: &str) -> Option<Self> {
        Self::parse(text.strip_prefix("aws://")?.rsplit('/').next()?)
    }

    pub fn from_id_or_arn(text: &str) -> Option<Self> {
        Self::parse(text.rsplit_once(":instance/").map_or(text, |(_, id)| id))
    }

    pub fn from_pair_name(name: &str) -> Option<Self> {
        Self::parse(&name[name.rfind("-i-")? + 1..])
    }

    pub fn provider_id(&self, zone: &str) -> String {
        format!("aws:///{zone}/{self}")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for InstanceId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// An object's address. The namespace is empty for cluster-scoped objects.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub fn global(name: impl Into<String>) -> Self {
        Self::new("", name)
    }

    pub fn sibling(&self, name: impl Into<String>) -> Self {
        Self::new(&self.namespace, name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if !self.namespace.is_empty() {
            write!(f, "{}/", self.namespace)?;
        }
        f.write_str(&self.name)
    }
}

/// An instance as one namespace sees it. Nothing that one tenant writes is looked up under another's key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstanceKey {
    pub namespace: String,
    pub id: InstanceId,
}

impl InstanceKey {
    pub fn new(namespace: &str, id: &InstanceId) -> Self {
        Self {
            namespace: namespace.to_owned(),
            id: id.clone(),
        }
    }

    pub fn of_retirement(key: &Key) -> Option<Self> {
        InstanceId::parse(&key.name).map(|id| Self::new(&key.namespace, &id))
    }

    pub fn retirement(&self) -> Key {
        Key::new(&self.namespace, self.id.as_str())
    }
}

impl fmt::Display for InstanceKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.id)
    }
}

/// `<pool>-<instance id>`. Only the pool's part is shortened, so the id can always be read back.
pub fn pair_name(pool: &str, id: &InstanceId) -> String {
    let room = MAX_NAME - id.as_str().len() - 1;
    if pool.len() <= room {
        return format!("{pool}-{id}");
    }
    let hash = digest(pool);
    let kept: String = pool.chars().take(room - hash.len() - 1).collect();
    format!("{}-{hash}-{id}", kept.trim_end_matches(['.', '-']))
}

/// The value that Cluster API gives the `pool-name` label.
pub fn pool_label(pool: &str) -> String {
    if pool.len() <= MAX_NAME {
        return pool.to_owned();
    }
    format!(
        "hash_{}_z",
        URL_SAFE_NO_PAD.encode(fnv1a(pool).to_be_bytes())
    )
}

/// Those whose departures are admitted together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AdmissionKey {
    Pool(Key),
    /// The Machines outside pools of this Cluster.
    Machines(Key),
}

impl AdmissionKey {
    pub fn namespace(&self) -> &str {
        let (Self::Pool(key) | Self::Machines(key)) = self;
        &key.namespace
    }
}

impl fmt::Display for AdmissionKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Pool(pool) => pool.fmt(f),
            Self::Machines(cluster) => write!(f, "the Machines of {cluster}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_pool_names_give_short_distinct_pair_names_that_keep_the_id() {
        let id = InstanceId::parse("i-0123456789abcdef0").unwrap();
        assert_eq!(pair_name("web", &id), "web-i-0123456789abcdef0");
        let [first, second] =
            ["a", "b"].map(|end| pair_name(&format!("{}{end}", "x.".repeat(40)), &id));
        assert_ne!(first, second);
        assert!(first.len() <= MAX_NAME && !first.contains(".-"), "{first}");
        assert_eq!(InstanceId::from_pair_name(&first), Some(id));
    }

    #[test]
    fn only_instances_are_read_from_provider_ids_and_arns() {
        let id = InstanceId::parse("i-0abc");
        assert_eq!(InstanceId::from_provider_id("aws:///eu-west-1a/i-0abc"), id);
        assert_eq!(
            InstanceId::from_id_or_arn("arn:aws:ec2:eu-west-1:1:instance/i-0abc"),
            id
        );
        assert_eq!(InstanceId::from_provider_id("gce:///zone/i-0abc"), None);
        assert_eq!(InstanceId::from_id_or_arn("vol-0abc"), None);
        assert_eq!(InstanceId::parse("i-../x"), None);
    }
}
