//! Plain data: no I/O, clock or randomness.

pub mod action;
pub mod api;
pub mod event;
pub mod facts;
pub mod failure;
pub mod ids;
pub mod ignition;
pub mod lane;
pub mod provision;
pub mod target;
pub mod text;
pub mod time;
