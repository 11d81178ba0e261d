//! Webhook body templates. No well-kept Rust library reads Go's, so this one reads a stated subset.

mod functions;
mod parse;
mod render;

pub use render::Template;
