//! The session settings that SET and SHOW operate on.

pub mod definitions;
mod http_defaults;
mod inherited;
pub mod parse;
mod requirements;
mod values;

pub use self::http_defaults::HttpSettingsCache;
pub use self::values::Settings;
