//! Waits for the source's rules of a time zone that a statement needs.

use outrigger_pg::{ClientError, SqlState};
use outrigger_store::ZoneUnavailable;

use super::state::Session;
use crate::refusal::Result;

impl Session {
    /// Returns `Ok` if `refusal` was caused by a time zone whose rules are now available, so that
    /// the statement can be retried. Otherwise returns the error to report.
    pub(super) async fn wait_for_time_zone(&self, refusal: ClientError) -> Result<()> {
        let executor = &self.server_state.executor;
        let registry = executor.view_registry.time_zones.get_registry();
        let Some(zone) = refusal.time_zone.as_ref().and_then(|name| registry.find_zone(name))
        else {
            return Err(refusal);
        };
        executor.wait_for_time_zone(&zone, &self.build_statement_context()).await?.map_err(
            |cause| {
                let (code, hint) = match cause {
                    ZoneUnavailable::Unknown => (
                        SqlState::INVALID_PARAMETER_VALUE,
                        "Use a name from the source's pg_timezone_names.",
                    ),
                    _ => (
                        SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
                        "Try again later, or use UTC or a numeric offset.",
                    ),
                };
                let message = format!("time zone \"{}\" cannot be used: {cause}", zone.get_name());
                ClientError::new(code, message).with_hint(hint)
            },
        )
    }
}
