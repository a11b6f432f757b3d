//! The stored forms of [`Type`](crate::Type), [`Expr`](crate::Expr) and [`Order`](crate::Order).
//!
//! Records are separate from the runtime types, so that changing a runtime type changes no stored
//! byte. They are written with bincode, in which a struct is its fields in order, and an enum is
//! its tag and then its fields. The records of a released format never change. A later format
//! reuses those that it does not replace.

mod digest;
mod tagged;
#[cfg(test)]
mod tests;
mod upgrade;
pub mod v1;
pub mod v2;
