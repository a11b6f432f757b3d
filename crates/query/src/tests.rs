//! Tests of the crate's public API, and the table that they share.

mod definitions;
mod errors;
mod execution;
mod hints;
mod identities;
mod invalid_input;
mod limits;
mod parameterization;
mod parameterization_fuzz;
mod plans;
mod statements;

use std::sync::Arc;

use outrigger_index::catalog::{Column, PublicationMembership};
use outrigger_index::draft::MetadataDraft;
use outrigger_index::metadata::Metadata;
use outrigger_index::schema::{DeclaredIndex, Index, StoredColumn, Table};
use outrigger_index::source_state::TableState;
use outrigger_pg::Oid;
use outrigger_pg::names::TableName;
use outrigger_pg::position::Xid;
use outrigger_value::{CollationMetadata, DatabaseMetadata, EnumLabel, Type, TypeMetadata, Zone};
use proptest::test_runner::{Config, RngSeed};

use crate::{Plan, PlanContext, Statement, parse, parse_indexes};
use outrigger_pg::ClientError;

/// Has a fixed seed. `PROPTEST_CASES` can raise the number of cases.
fn make_proptest_config() -> Config {
    let cases = Config::default().cases.max(10_000);
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// The last two columns are not stored. Text columns other than `code` have an ICU collation.
fn make_columns() -> Vec<Column> {
    let icu_collation =
        CollationMetadata { provider: 'i', locale: "en-US".into(), ..CollationMetadata::default() };
    let c_collation = CollationMetadata {
        name: "C".into(),
        locale: "C".into(),
        ctype: "C".into(),
        ..CollationMetadata::default()
    };
    let database = Arc::new(DatabaseMetadata { encoding: "UTF8".into(), collation: icu_collation });
    let describe_type = |ty: Type| TypeMetadata {
        oid: ty.get_oid(),
        database: database.clone(),
        ..TypeMetadata::default()
    };
    let make_label = |(index, label): (u8, &str)| EnumLabel {
        oid: Oid(index.into()),
        label: label.into(),
        sort_order: index.into(),
        xmin: 3,
    };
    let mood = TypeMetadata {
        oid: Oid(20_000),
        array_oid: Oid(20_001),
        name: "mood".into(),
        class: 'e',
        labels: (1..).zip(["sad", "ok", "happy"]).map(make_label).collect(),
        ..describe_type(Type::text())
    };
    let columns = [
        ("id", describe_type(Type::int8())),
        ("a", describe_type(Type::int4())),
        ("b", describe_type(Type::int4())),
        ("name", describe_type(Type::varchar())),
        ("code", TypeMetadata { collation: Some(c_collation), ..describe_type(Type::text()) }),
        ("at", describe_type(Type::timestamptz())),
        ("live", describe_type(Type::bool())),
        ("mood", mood),
        ("doc", describe_type(Type::jsonb())),
        ("top", describe_type(Type::numeric())),
        ("Note", describe_type(Type::text())),
        ("made", describe_type(Type::int4())),
    ];
    let make_column = |(name, metadata): (&str, TypeMetadata)| Column {
        name: name.into(),
        ty: Type::from_metadata(&metadata),
        not_null: false,
        is_streamed: name != "made",
    };
    columns.map(make_column).into()
}

/// `public.t`, whose row key is `id`, with these indexes built.
fn make_metadata(indexes: &str) -> Metadata {
    let mut draft = MetadataDraft::default();
    let columns = make_columns();
    let mut table = Table {
        id: draft.id_allocator.allocate_table(),
        name: TableName::new("public", "t"),
        is_partitioned: false,
        row_keyspace: draft.id_allocator.allocate_keyspace(),
        columns: columns[..10]
            .iter()
            .map(|column| StoredColumn { column: column.clone(), is_dropped: false })
            .collect(),
        source_columns: columns.clone(),
        row_key: vec![0],
        indexes: Vec::new(),
    };
    for index_statement in parse_indexes(indexes).unwrap() {
        let (bound_index, definition) =
            (index_statement.bind(&columns).unwrap(), index_statement.definition);
        table.indexes.push(Index {
            definition: definition.clone(),
            keyspace: draft.id_allocator.allocate_keyspace(),
            bound_index,
            is_backfilled: true,
        });
        draft.declared_indexes.push(DeclaredIndex { definition, blocking_diagnostic: None });
    }
    let membership = PublicationMembership {
        publication_oid: Oid(1),
        publication_xmin: Xid(1),
        entry_oid: Oid(1),
        is_listed: true,
    };
    draft.add_table(table, TableState::new(Oid(1), membership));
    draft.into()
}

fn make_context(metadata: &Metadata) -> PlanContext<'_> {
    static PATH: std::sync::LazyLock<[String; 2]> =
        std::sync::LazyLock::new(|| ["$user".into(), "public".into()]);
    PlanContext { metadata, search_path: &*PATH, user: "ann", parameter_types: &[] }
}

fn plan_in_context(context: &PlanContext<'_>, sql: &str) -> Result<Plan, ClientError> {
    match &parse(sql)?[..] {
        [Statement::Lookup(lookup)] => lookup.build_plan(context),
        other => panic!("{sql} is not a lookup: {other:?}"),
    }
}

fn plan_lookup(metadata: &Metadata, sql: &str) -> Result<Plan, ClientError> {
    plan_in_context(&make_context(metadata), sql)
}

/// The lines of EXPLAIN, joined by semicolons. `parameters` are in text format.
fn explain_lookup(
    metadata: &Metadata,
    sql: &str,
    parameters: &[&str],
) -> Result<String, ClientError> {
    let (plan, zone) = (plan_lookup(metadata, sql)?, Zone::new_utc());
    let decode_parameter = |(text, ty): (&&str, &Type)| {
        let mut value = Vec::new();
        (*text != "NULL")
            .then(|| ty.read_input(text.as_bytes(), &zone, &mut value).map(|()| value).unwrap())
    };
    let values: Vec<_> = parameters.iter().zip(&plan.parameters).map(decode_parameter).collect();
    let lines = plan.explain(&Vec::from_iter(values.iter().map(Option::as_deref)), &zone)?;
    let trimmed_lines = lines
        .iter()
        .map(|line| line.trim_start_matches([' ', '-', '>']).replace(" on public.t", ""));
    Ok(trimmed_lines.collect::<Vec<_>>().join("; "))
}
