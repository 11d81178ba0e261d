//! Who may send to a queue.

/// What a queue's attributes say about that.
pub struct QueueAccess {
    pub arn: String,
    /// Null if it has none.
    pub policy: serde_json::Value,
    /// The KMS key that it is encrypted with.
    pub key: Option<String>,
}
