//! Values, their order and expressions over them, with Postgres as the oracle.

mod case;
mod encodings;
mod expressions;
mod formats;
mod input;
mod oracle;
mod samples;
mod term;
