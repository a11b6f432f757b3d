//! Creates Postgres clusters. `initdb` takes seconds, so its output is cached between runs as a
//! template and copied.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::Uid;

use super::{Postgres, Version};
use crate::process::{create_command, run_command};
use crate::temp_directory::{TempDirectory, as_server_user};

/// ICU provides the same non-C collation on every machine, regardless of the installed locales.
const INITDB_ARGUMENTS: &[&str] = &[
    "--username=postgres",
    "--auth=reject",
    "--encoding=UTF8",
    "--locale=C.UTF-8",
    "--locale-provider=icu",
    "--icu-locale=en-US",
    "--no-sync",
];

fn format_setup_sql() -> String {
    let (user, password, database) = (Postgres::USER, Postgres::PASSWORD, Postgres::DATABASE);
    format!(
        "CREATE ROLE {user} LOGIN REPLICATION PASSWORD '{password}'\n\
         CREATE DATABASE {database} OWNER {user}\n"
    )
}

/// Creates a cluster with a new system id in the subdirectory `data` of `directory`.
pub(super) async fn initialize_cluster(version: Version, directory: &TempDirectory) {
    let data_directory = directory.join("data");
    let mut initdb = as_server_user(version.build_command("initdb"));
    if version.is_overridden() {
        // conda-forge builds Postgres 16 without ICU.
        initdb.args(INITDB_ARGUMENTS.iter().filter(|flag| !flag.contains("locale")));
        initdb.arg("--locale=en_US.UTF-8");
    } else {
        initdb.args(INITDB_ARGUMENTS);
    }
    initdb.arg(&data_directory);
    run_command(initdb).await.expect_success();

    let statements = File::open(directory.write_file("first.sql", format_setup_sql()));
    let mut single_user_command = as_server_user(version.build_command("postgres"));
    single_user_command
        .args(["--single", "-F", "-c", "exit_on_error=on", "-D"])
        .arg(&data_directory)
        .arg("postgres");
    single_user_command.stdin(statements.expect("the file just written"));
    run_command(single_user_command).await.expect_success();
}

/// Copies the template of `version` to the subdirectory `data` of `directory`, and creates the
/// template if it is missing.
pub(super) async fn copy_template(version: Version, directory: &TempDirectory) {
    let template = get_template_path(version);
    if template.exists() {
        return copy_tree(&template, &directory.join("data")).await;
    }
    initialize_cluster(version, directory).await;
    let staging_directory = TempDirectory::new("template");
    copy_tree(&directory.join("data"), &staging_directory.join("data")).await;
    // The rename publishes the template atomically. It fails harmlessly if another test was first.
    let _ = fs::rename(staging_directory.join("data"), template);
}

/// Returns the template's path. It includes a hash of the template's inputs, so that a stale
/// template is never used.
fn get_template_path(version: Version) -> PathBuf {
    let user = Uid::effective();
    let cache_directory = std::env::temp_dir().join(format!("outrigger-templates-{user}"));
    fs::create_dir_all(&cache_directory).expect("a directory for templates");
    let owner = cache_directory.symlink_metadata().expect("the directory just made").uid();
    assert_eq!(owner, user.as_raw(), "{} belongs to another user", cache_directory.display());

    let program = PathBuf::from(version.build_command("postgres").get_program());
    let modified_at = program.metadata().and_then(|file| file.modified()).ok();
    let mut hasher = DefaultHasher::new();
    (program, modified_at, INITDB_ARGUMENTS, format_setup_sql()).hash(&mut hasher);
    cache_directory.join(format!("{version}-{:x}", hasher.finish()))
}

pub(super) async fn copy_tree(from: &Path, to: &Path) {
    let mut cp = create_command("cp");
    cp.arg("-a").arg(from).arg(to);
    run_command(cp).await.expect_success();
}
