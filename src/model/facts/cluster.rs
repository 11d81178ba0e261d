//! A Cluster, and the objects that say how to reach it and its AWS account.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use super::aws_identity::Role;
use super::meta::{Meta, Reference};
use super::pool_spec::ClusterDefaults;
use crate::model::api::selector::Selector;

/// A Namespace's labels, and whether it is being deleted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Namespace {
    pub meta: Meta,
}

/// The fields of a Cluster that we read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cluster {
    pub meta: Meta,
    pub paused: bool,
    pub infrastructure: Option<Reference>,
    pub control_plane: Option<Reference>,
}

impl Cluster {
    pub fn is_paused(&self) -> bool {
        self.paused || self.meta.is_paused_by_user()
    }
}

/// An AWSCluster or an AWSManagedControlPlane.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AwsCluster {
    pub meta: Meta,
    pub region: Option<String>,
    pub identity: Option<Reference>,
    pub eks_name: Option<String>,
    pub defaults: Arc<ClusterDefaults>,
}

/// One link of a cluster's identity chain, of any of CAPA's three kinds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Identity {
    pub meta: Meta,
    pub allowed: Option<AllowedNamespaces>,
    pub role: Option<Role>,
    pub source: Option<Reference>,
    pub secret: Option<String>,
}

/// The namespaces that may use an identity.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct AllowedNamespaces {
    pub list: Option<Vec<String>>,
    pub selector: Selector,
    /// It has a list or any part of a selector, be it empty.
    #[serde(skip)]
    pub is_restricted: bool,
}

/// A Secret's data. It is not `Debug`, so that it cannot be logged.
#[derive(Clone, PartialEq)]
pub struct Secret {
    pub meta: Meta,
    pub data: BTreeMap<String, Vec<u8>>,
}

impl Secret {
    pub fn text(&self, key: &str) -> Option<String> {
        self.data
            .get(key)
            .map(|bytes| String::from_utf8_lossy(bytes).into_owned())
            .filter(|text| !text.is_empty())
    }
}
