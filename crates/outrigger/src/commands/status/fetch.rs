//! Fetches the status from the running follower, or reads it from the store and the source.

use super::stopped;
use crate::control::Client;
use crate::data_dir::DataDir;
use crate::report::StatusReport;
use crate::settings::Settings;

pub(super) async fn fetch_report(settings: &Settings) -> anyhow::Result<StatusReport> {
    let directory = DataDir::new(settings);
    if let Some(report) = fetch_running_report(&directory).await? {
        return Ok(report);
    }
    let stopped_status = stopped::read_stopped_status(&directory, settings).await;
    // Querying the source takes time. If a follower started meanwhile, prefer its report.
    match fetch_running_report(&directory).await? {
        Some(report) => Ok(report),
        None => Ok(StatusReport { status: stopped_status?, process: None }),
    }
}

pub(super) async fn fetch_running_report(
    directory: &DataDir,
) -> anyhow::Result<Option<StatusReport>> {
    let Some(client) = Client::try_connect(directory)? else { return Ok(None) };
    match client.get_status().await {
        Err(_) if Client::try_connect(directory)?.is_none() => Ok(None),
        report => report.map(Some),
    }
}
