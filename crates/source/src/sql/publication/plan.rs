//! Plans the statements that bring a publication to its target state, and checks the role's
//! privileges for them.

use std::collections::{HashMap, HashSet};

use outrigger_pg::Oid;
use outrigger_pg::SqlState;
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_pg::names::{TableName, display_identifier, quote_identifier};
use serde::Deserialize;

use crate::error::SourceError;

const ALL_OPERATIONS_OPTION: &str = "publish = 'insert, update, delete, truncate'";
const BY_LEAF_OPTION: &str = "publish_via_partition_root = false";
const GENERATED_COLUMNS_OPTION: &str = "publish_generated_columns = stored";

/// The result of `publication.sql`.
#[derive(Deserialize)]
pub struct PublicationState {
    role: String,
    database: String,
    can_create: bool,
    pub existing_publication: Option<ExistingPublication>,
    pub listed_tables: Vec<ListedTable>,
    target_tables: Vec<TargetTable>,
}

#[derive(Deserialize)]
pub struct ExistingPublication {
    is_owned: bool,
    publishes_all_operations: bool,
    publishes_via_root: bool,
    omits_generated_columns: bool,
    /// FOR ALL TABLES, or TABLES IN SCHEMA.
    has_implicit_tables: bool,
}

#[derive(Deserialize)]
pub struct ListedTable {
    oid: Oid,
    pub name: TableName,
    is_owned: bool,
    /// Whether it is published with a row filter or a column list.
    is_partial: bool,
    /// Writes to it fail while it is published, as when it or a leaf has no replica identity.
    breaks_writes: bool,
    /// USAGE on its schema, which a statement needs to name it.
    has_schema_usage: bool,
}

#[derive(Deserialize)]
struct TargetTable {
    /// Its index in `tables_to_add` followed by `tables_to_keep`.
    index: usize,
    oid: Oid,
    is_owned: bool,
    /// It is logged, and publishing it makes no write fail.
    is_publishable: bool,
    /// Published without being listed.
    is_implicitly_published: bool,
}

/// Each statement needs a transaction of its own.
pub struct PublicationPlan {
    pub publication: String,
    /// Tables whose writes fail come first.
    pub removals: Vec<TableRemoval>,
    /// Creates the publication or repairs its options. It must follow `removals`, so that UPDATE
    /// is never published for a table with no replica identity.
    pub options_statement: Option<String>,
    pub additions: Vec<TableAddition>,
    /// Whether the role owns the publication, or may create it.
    pub can_alter: bool,
    /// If an administrator creates the publication, these make the follower's role its owner, so
    /// that it can drop tables from it.
    ownership_statements: Vec<String>,
}

pub struct TableRemoval {
    pub statement: String,
    pub breaks_writes: bool,
    pub is_permitted: bool,
}

pub struct TableAddition {
    pub table: TableName,
    pub oid: Oid,
    pub statement: String,
    pub is_publishable: bool,
    pub is_permitted: bool,
}

pub fn build_privilege_diagnostic(publication: &str, verb: &str, script: &str) -> Diagnostic {
    Diagnostic::new(
        format!("the role may not {verb} the publication {publication}"),
        format!("have an administrator run:\n{script}"),
    )
}

pub fn build_privilege_error(diagnostic: Diagnostic) -> SourceError {
    SourceError::Diagnosed { sqlstate: SqlState::INSUFFICIENT_PRIVILEGE, diagnostic }
}

impl PublicationState {
    /// A listed table that is not a target is dropped only if the role could add it back, or if it
    /// is in `followed_oids`. Any other was added by an administrator in preparation for a reload.
    pub fn build_plan(
        &self,
        publication: &str,
        tables_to_add: &[TableName],
        followed_oids: &HashSet<Oid>,
        version: u32,
    ) -> Result<PublicationPlan, SourceError> {
        let name = quote_identifier(publication);
        let can_alter = self
            .existing_publication
            .as_ref()
            .map_or(self.can_create, |existing_publication| existing_publication.is_owned);
        let format_statement = |action: &str, table: &TableName| {
            format!("ALTER PUBLICATION {name} {action} TABLE ONLY {};", table.to_quoted())
        };

        let indexes: HashMap<_, _> = self
            .target_tables
            .iter()
            .rev()
            .map(|target_table| (target_table.oid, target_table.index))
            .collect();
        let is_removed = |listed_table: &ListedTable| match indexes.get(&listed_table.oid) {
            _ if listed_table.breaks_writes => true,
            Some(&index) => listed_table.is_partial && index < tables_to_add.len(),
            None => {
                listed_table.is_partial
                    || followed_oids.contains(&listed_table.oid)
                    || (can_alter && listed_table.is_owned && listed_table.has_schema_usage)
            }
        };
        let (mut removals, mut retained_oids) = (Vec::new(), HashSet::new());
        for listed_table in &self.listed_tables {
            if !is_removed(listed_table) {
                retained_oids.insert(listed_table.oid);
                continue;
            }
            removals.push(TableRemoval {
                statement: format_statement("DROP", &listed_table.name),
                breaks_writes: listed_table.breaks_writes,
                is_permitted: can_alter && listed_table.has_schema_usage,
            });
        }
        removals.sort_by_key(|removal| !removal.breaks_writes);

        let missing_tables = self.target_tables.iter().filter(|target_table| {
            !target_table.is_implicitly_published && !retained_oids.contains(&target_table.oid)
        });
        let additions = missing_tables.filter_map(|target_table| {
            let table = tables_to_add.get(target_table.index)?;
            Some(TableAddition {
                table: table.clone(),
                oid: target_table.oid,
                statement: format_statement("ADD", table),
                is_publishable: target_table.is_publishable,
                is_permitted: can_alter && target_table.is_owned,
            })
        });
        let (options, ownership_statements) = match &self.existing_publication {
            Some(existing_publication) => {
                (existing_publication.build_repair_statement(publication)?, Vec::new())
            }
            None => {
                let generated_option = (version >= 180000).then_some(GENERATED_COLUMNS_OPTION);
                let options = Vec::from_iter(
                    [ALL_OPERATIONS_OPTION, BY_LEAF_OPTION].into_iter().chain(generated_option),
                );
                let create_statement =
                    format!("CREATE PUBLICATION {name} WITH ({});", options.join(", "));
                (Some(create_statement), self.list_ownership_statements(&name))
            }
        };
        Ok(PublicationPlan {
            publication: publication.to_owned(),
            removals,
            options_statement: options,
            additions: additions.collect(),
            can_alter,
            ownership_statements,
        })
    }

    /// Unless a superuser runs it, OWNER TO requires that the new owner has CREATE on the database.
    fn list_ownership_statements(&self, quoted_name: &str) -> Vec<String> {
        let (role, database) = (quote_identifier(&self.role), quote_identifier(&self.database));
        let change_owner = format!("ALTER PUBLICATION {quoted_name} OWNER TO {role};");
        if self.can_create {
            return vec![change_owner];
        }
        vec![
            format!("GRANT CREATE ON DATABASE {database} TO {role};"),
            change_owner,
            format!("REVOKE CREATE ON DATABASE {database} FROM {role};"),
        ]
    }
}

impl ExistingPublication {
    fn build_repair_statement(&self, publication: &str) -> Result<Option<String>, SourceError> {
        if self.has_implicit_tables && !self.publishes_all_operations {
            let name = display_identifier(publication);
            return Err(SourceError::new_configuration_error(
                format!(
                    "the publication {name} leaves out some operations, and adding them could make \
                     UPDATE fail on the other tables that it covers"
                ),
                format!("DROP PUBLICATION {name};"),
            ));
        }
        let repairs = [
            (ALL_OPERATIONS_OPTION, !self.publishes_all_operations),
            (BY_LEAF_OPTION, self.publishes_via_root),
            // Only an index on a generated column needs this, so it is not required of an
            // administrator.
            (GENERATED_COLUMNS_OPTION, self.omits_generated_columns && self.is_owned),
        ];
        let options: Vec<_> =
            repairs.iter().filter(|(_, is_needed)| *is_needed).map(|(option, _)| *option).collect();
        let name = quote_identifier(publication);
        Ok((!options.is_empty())
            .then(|| format!("ALTER PUBLICATION {name} SET ({});", options.join(", "))))
    }
}

impl PublicationPlan {
    /// Fails unless the role may run every statement.
    pub fn check_privileges(&self) -> Result<(), SourceError> {
        let is_permitted = (self.can_alter || self.options_statement.is_none())
            && self.removals.iter().all(|removal| removal.is_permitted)
            && self.additions.iter().all(|addition| addition.is_permitted);
        is_permitted.ok_or_else(|| build_privilege_error(self.describe_for_administrator()))
    }

    pub fn describe_for_administrator(&self) -> Diagnostic {
        let removals = self.removals.iter().map(|removal| &removal.statement);
        let additions = self.additions.iter().map(|addition| &addition.statement);
        let statements = removals
            .chain(&self.options_statement)
            .chain(additions)
            .chain(&self.ownership_statements);
        let script = Vec::from_iter(statements.map(String::as_str)).join("\n");
        let mut diagnostic =
            build_privilege_diagnostic(&self.publication, "create or change", &script);

        let unpublishable_additions =
            self.additions.iter().filter(|addition| !addition.is_publishable);
        let tables =
            Vec::from_iter(unpublishable_additions.map(|addition| addition.table.to_string()));
        if !tables.is_empty() {
            diagnostic.remedy = format!(
                "first apply the fixes for {}, or publishing can make writes fail; then {}",
                tables.join(", "),
                diagnostic.remedy
            );
        }
        diagnostic
    }
}
