//! Webhook body templates: Go's, with the commonly used functions of Sprig.

mod functions;
mod json;
mod prepare;
mod render;
mod times;

pub use render::Template;
pub use times::go_time;
