//! The I/O of following: resuming, loading, applying, rebuilding and verifying. `outrigger_apply`
//! makes the decisions.
//!
//! A [`Follower`] runs one session after another. A session lasts as long as its connections, and
//! starts from the store's last commit, so every failure is handled by ending the session.

mod build_estimates;
mod change_filter;
mod channels;
mod check;
mod chunks;
mod commands;
mod connect;
mod context;
mod disk_space;
mod error;
mod follower;
mod handle;
mod health;
mod indexes_file;
mod load;
mod options;
mod ownership;
mod paused_builds;
mod replication_runtime;
mod session;
mod status;
mod status_monitor;
mod store_monitor;
mod target_schema;
mod verify;
mod writer;

pub use check::{LocalState, check_source};
pub use error::FollowError;
pub use follower::Follower;
pub use handle::{FollowerHandle, ReloadResult};
pub use options::Options;
pub use verify::{MismatchSummary, VerifyRequest, VerifyResult};
