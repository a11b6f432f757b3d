//! Builds a [`Plan`] from a lookup, and a [`Scan`] from a plan and its parameter values.
//!
//! A plan usually has a fixed access path, and binding only computes the key ranges. If parameter
//! values decide which indexes are usable, as with a partial index, each execution chooses its path.

mod aggregates;
mod context;
mod errors;
mod explain;
mod field;
mod implication;
mod offset_limit;
mod order;
mod path;
mod query;
mod range_tree;
mod ranges;
mod result_column;
mod row_query;
mod scan;
mod scope;
mod suggestion;
mod template;

use std::borrow::Cow;
use std::sync::Arc;

use outrigger_index::schema::Table;
use outrigger_pg::ClientError;
use outrigger_pg::names::TableName;
use outrigger_value::budget::check_budget;
use outrigger_value::{BindZones, Datum, Expr, Type};

use self::context::BindArguments;
pub use self::context::PlanContext;
use self::explain::ExprFormatter;
use self::path::AccessPath;
use self::query::TypedQuery;
pub use self::ranges::KeyRanges;
pub use self::result_column::ResultColumn;
pub use self::scan::{AccessMethod, Aggregate, Scan, ScanOutput, ScanSource};
use self::template::Template;
use crate::error::Result;
use crate::syntax::{Select, quote_identifier};
use crate::typing::{ParameterUseCounts, SessionDependencies, TypeChecker};

/// The size of a plan or of an index definition, without its columns and expressions.
const PLAN_OVERHEAD_BYTES: usize = 1 << 10;

/// A `SELECT` on one table, before its names are resolved.
#[derive(Clone, Debug, PartialEq)]
pub struct Lookup {
    select: Select,
    /// Whether its parameters replace the literals of the original text.
    is_template: bool,
}

#[derive(Clone, Debug)]
pub struct Plan {
    /// The table that is read. See [`outrigger_index::schema::Schema::get_table`].
    pub table: TableName,
    pub parameters: Vec<Type>,
    pub columns: Arc<[ResultColumn]>,
    pub dependencies: SessionDependencies,
    parameter_uses: ParameterUseCounts,
    formatter: ExprFormatter,
    query: TypedQuery,
    path_choice: PathChoice,
    template: Option<Template>,
}

#[derive(Clone, Debug)]
enum PathChoice {
    Fixed {
        path: Box<AccessPath>,
        has_bound_filter: bool,
        has_bound_output: bool,
    },
    /// `no_path_error` is returned for parameter values that leave no usable path.
    PerExecution {
        table: Arc<Table>,
        no_path_error: ClientError,
    },
}

impl Lookup {
    pub(crate) fn new(select: Select) -> Self {
        Lookup { select, is_template: false }
    }

    pub(crate) fn as_template(&self) -> Self {
        Lookup { select: self.select.clone(), is_template: true }
    }

    /// Whether it came from [`crate::ParameterizedQuery::parse`].
    pub fn is_template(&self) -> bool {
        self.is_template
    }

    /// Whether it names its table without a schema.
    pub fn needs_search_path(&self) -> bool {
        matches!(query::find_table_select(&self.select), Ok((_, [_])))
    }

    pub fn build_plan(&self, context: &PlanContext<'_>) -> Result<Plan> {
        let (_, name_parts) = query::find_table_select(&self.select)?;
        let name = scope::resolve_table(name_parts, context)?;
        let Some(table) = context.metadata.schema.get_table(&name) else {
            return Err(errors::find_pending_index_error(context.metadata, &name).unwrap_or_else(
                || errors::make_undeclared_table_error(context.metadata, &name, name_parts),
            ));
        };
        let mut type_checker =
            TypeChecker::new(&table.source_columns, context.parameter_types)?.with_session(context);
        if self.is_template {
            type_checker.enable_literal_mode();
        }
        let (query, columns) = TypedQuery::new(&self.select, table, &mut type_checker)?;
        let dependencies = std::mem::take(&mut type_checker.dependencies);
        let parameters = type_checker.into_parameters()?;

        let path = path::choose_path(table, &query, path::is_ready)?;
        let has_path = path.is_some();
        let make_error = || self.make_no_path_error(context, table, &query, has_path);
        if !errors::find_unstored_columns(table, &query).is_empty() {
            return Err(make_error());
        }
        let template = self.is_template.then(|| Template::new(table, &query));
        let needs_replanning = template.as_ref().is_some_and(|template| template.needs_replanning);
        let path_choice = match path {
            _ if needs_replanning || path::is_value_dependent(table, &query) => {
                PathChoice::PerExecution {
                    table: Arc::new(table.clone()),
                    no_path_error: self.make_no_path_error(context, table, &query, false),
                }
            }
            Some(path) => PathChoice::Fixed {
                has_bound_filter: path.filter.as_deref().is_none_or(Expr::is_bound),
                has_bound_output: query.output.list_expressions().all(Expr::is_bound),
                path: Box::new(path),
            },
            None => return Err(make_error()),
        };
        let formatter = ExprFormatter::new(table);
        check_budget()?;
        Ok(Plan {
            table: name,
            parameters: parameters.types,
            columns: columns.into(),
            dependencies,
            parameter_uses: parameters.use_counts,
            formatter,
            query,
            path_choice,
            template,
        })
    }

    /// Returns a retryable error if a pending build would serve `query`, and otherwise a refusal.
    fn make_no_path_error(
        &self,
        context: &PlanContext<'_>,
        table: &Table,
        query: &TypedQuery,
        has_path: bool,
    ) -> ClientError {
        let check_pending_build = |table_copy: &Table| {
            let type_checker =
                TypeChecker::new(&table_copy.source_columns, context.parameter_types).ok()?;
            let mut type_checker = type_checker.with_session(context);
            let (query, _) = TypedQuery::new(&self.select, table_copy, &mut type_checker).ok()?;
            let path = path::choose_path(table_copy, &query, |_| true).ok()??;
            let is_backfilling =
                |index: &_| !path::is_ready(index) && index.definition.name == path.access.name;
            let message = if table_copy.row_keyspace != table.row_keyspace {
                format!(
                    "table {} is being loaded with the columns that this lookup needs",
                    table.name
                )
            } else if table_copy.indexes.iter().any(is_backfilling) {
                format!("index {} is still being built", quote_identifier(&path.access.name))
            } else {
                return None;
            };
            errors::find_unstored_columns(table_copy, &query)
                .is_empty()
                .then(|| errors::make_building_error(message))
        };
        let table_copies = context.metadata.schema.iter_copies(&table.name);
        (table_copies.filter_map(check_pending_build).next())
            .or_else(|| errors::find_pending_index_error(context.metadata, &table.name))
            .unwrap_or_else(|| errors::make_no_index_error(table, query, has_path))
    }
}

impl Plan {
    pub fn estimate_memory_bytes(&self) -> usize {
        let expression_bytes: usize =
            self.query.list_expressions().map(Expr::estimate_memory_bytes).sum();
        let index_count = match &self.path_choice {
            PathChoice::Fixed { .. } => 1,
            PathChoice::PerExecution { table, .. } => table.indexes.len(),
        };
        let column_count =
            self.columns.len() + self.parameters.len() + self.formatter.get_column_count();
        // The path and the template each hold a copy of some conditions.
        let copy_count = 2 + usize::from(self.template.is_some());
        PLAN_OVERHEAD_BYTES * index_count
            + ResultColumn::MEMORY_BYTES * column_count
            + copy_count * expression_bytes
    }

    /// The parameters that the client supplies. A template has none.
    pub fn get_client_parameters(&self) -> &[Type] {
        if self.template.is_some() { &[] } else { &self.parameters }
    }

    /// Takes a datum for each of [`Plan::parameters`], and the session's time zone.
    pub fn bind<'z>(
        &self,
        parameters: &[Datum<'_>],
        zones: impl Into<BindZones<'z>>,
    ) -> Result<Scan> {
        let arguments = BindArguments { parameters, zones: zones.into() };
        let (query, path) = self.resolve_path(arguments)?;
        self.build_scan(&query, &path, arguments)
    }

    /// The lines of `EXPLAIN`. Takes what [`Plan::bind`] takes.
    pub fn explain<'z>(
        &self,
        parameters: &[Datum<'_>],
        zones: impl Into<BindZones<'z>>,
    ) -> Result<Vec<String>> {
        let arguments = BindArguments { parameters, zones: zones.into() };
        let (query, path) = self.resolve_path(arguments)?;
        let conditions = field::get_conjuncts(&query.filter);
        let satisfied_conditions: Vec<Expr> =
            path.satisfied_conditions.iter().map(|&index| conditions[index].clone()).collect();
        let satisfied_conditions = (!satisfied_conditions.is_empty())
            .then(|| arguments.bind(&Expr::build_and(satisfied_conditions)?))
            .transpose()?;
        Ok(self.formatter.format_scan(
            &self.table,
            &self.build_scan(&query, &path, arguments)?,
            satisfied_conditions.as_ref(),
        ))
    }

    fn resolve_path(
        &self,
        arguments: BindArguments<'_>,
    ) -> Result<(Cow<'_, TypedQuery>, Cow<'_, AccessPath>)> {
        self.parameter_uses.check_values(arguments.parameters)?;
        self.template.iter().try_for_each(|template| template.check_arguments(arguments))?;
        match &self.path_choice {
            PathChoice::Fixed { path, .. } => Ok((Cow::Borrowed(&self.query), Cow::Borrowed(path))),
            PathChoice::PerExecution { table, no_path_error } => {
                let query = self.query.bind(arguments)?;
                let path = path::choose_path(table, &query, path::is_ready)?
                    .ok_or_else(|| no_path_error.clone())?;
                Ok((Cow::Owned(query), Cow::Owned(path)))
            }
        }
    }

    fn build_scan(
        &self,
        query: &TypedQuery,
        path: &AccessPath,
        arguments: BindArguments<'_>,
    ) -> Result<Scan> {
        let (offset, mut limit) = query.offset_limit.bind(arguments)?;
        if path.needs_first_row_only || query.is_existence_check {
            limit = Some(limit.unwrap_or(1).min(1));
        }
        let mut scan = Scan {
            access: path.access.clone(),
            ranges: path.compute_ranges(arguments)?,
            filter: path.filter.clone(),
            offset,
            limit,
            output: query.output.clone(),
        };
        if let (PathChoice::Fixed { has_bound_filter: false, .. }, Some(filter)) =
            (&self.path_choice, &scan.filter)
        {
            scan.filter = Some(Arc::new(arguments.bind(filter)?));
        }
        if let PathChoice::Fixed { has_bound_output: false, .. } = self.path_choice {
            scan.output = Arc::new(scan.output.map_expressions(|expr| arguments.bind(expr))?);
        }
        if scan
            .filter
            .as_ref()
            .is_some_and(|filter| filter.as_constant().is_some() && !filter.is_true(&[]))
        {
            scan.ranges = KeyRanges::default();
        }
        if matches!(query.aggregate_offset_limit.bind(arguments)?, (1.., _) | (_, Some(0))) {
            scan.ranges = KeyRanges::default();
            scan.output = Arc::new(ScanOutput::Rows(Vec::new()));
        }
        check_budget()?;
        Ok(scan)
    }
}
