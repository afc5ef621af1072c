//! The making of communicators. Every blocking constructor synchronises, as programs have come to expect: no member
//! leaves it before all have come.

mod agree;
mod bridge;
mod create;
mod hardware;
mod shrink;
mod topology;

pub(crate) use bridge::Talk;
pub use hardware::Hardware;
