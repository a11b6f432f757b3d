//! The stored forms of the checkpoint and the metadata, for each format version.
//!
//! Records are separate from the live (in-memory) types, so that a change to a live type changes no
//! stored byte. They are written with bincode, in which a struct is its fields in order, and an
//! enum is its variant's index and then its fields. The records of a released format never change.
//! A later format reuses the unchanged ones.

mod convert;
mod upgrade;
pub mod v1;
pub mod v2;

pub use convert::{FromLive, IntoLive};
