//! The tags that CAPA would put on a pool's resources.

use crate::model::api::names::capa;
use crate::model::api::selector::Labels;
use crate::model::facts::pool_view::PoolView;

/// The cluster's tags with the pool's laid over them.
pub fn additional(view: &PoolView) -> Labels {
    let mut tags = view.cluster.tags.clone();
    tags.extend(view.pool.infra.tags.clone());
    tags
}

pub fn all(view: &PoolView) -> Labels {
    let mut tags = Labels::from([("Name".to_owned(), view.pool.infra.meta.key.name.clone())]);
    tags.extend(additional(view));
    for key in capa::ownership_tags(&view.scope.aws_name) {
        tags.insert(key, "owned".into());
    }
    tags.insert(capa::ROLE.into(), "node".into());
    tags
}
