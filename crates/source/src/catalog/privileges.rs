//! Whether the follower's role may read every row of a table.

use outrigger_pg::diagnostic::Diagnostic;
use outrigger_pg::names::display_identifier;

use super::rows::RelationRow;
use super::tree::PartitionTree;

impl PartitionTree<'_> {
    /// The privileges that the role lacks to read `leaf`, either directly or through the root
    /// table.
    pub(super) fn list_privilege_diagnostics(&self, leaf: &RelationRow) -> Vec<Diagnostic> {
        let mut readable_relations = [leaf, self.root]
            .into_iter()
            .filter(|relation| relation.has_select_privilege && relation.has_schema_usage);
        if readable_relations.clone().any(|relation| !relation.is_row_security_active) {
            return Vec::new();
        }
        let (role, table) = (display_identifier(self.role), &self.root.name);
        let mut diagnostics = Vec::new();
        let relation = readable_relations.next().unwrap_or_else(|| {
            let schema = display_identifier(&table.schema);
            let grant_usage = format!("GRANT USAGE ON SCHEMA {schema} TO {role}; ");
            let grant_usage = if self.root.has_schema_usage { "" } else { &grant_usage };
            diagnostics.push(Diagnostic::new(
                format!("the role {role} may not read {table}"),
                format!("{grant_usage}GRANT SELECT ON {} TO {role};", table.to_quoted()),
            ));
            self.root
        });
        if relation.is_row_security_active {
            diagnostics.push(Diagnostic::new(
                format!("row-level security on {} hides rows from the role {role}", relation.name),
                format!("ALTER ROLE {role} BYPASSRLS;"),
            ));
        }
        diagnostics
    }
}
