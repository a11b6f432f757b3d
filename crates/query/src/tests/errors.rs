use outrigger_index::catalog::Leaf;
use outrigger_index::metadata::Metadata;
use outrigger_index::schema::StoredColumn;
use outrigger_index::source_state::LoadState;
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_pg::position::Lsn;
use outrigger_pg::{Oid, SqlState};

use super::{explain_lookup, make_context, make_metadata, plan_in_context, plan_lookup};
use crate::PlanContext;

const INDEXES: &str = "CREATE INDEX by_a ON t (a);
    CREATE INDEX by_name ON t (name COLLATE \"C\");
    CREATE INDEX live_at ON t (at) WHERE live;";

/// The SQLSTATE, message and hint of the error that `sql` must fail with.
fn get_error_text(metadata: &Metadata, sql: &str) -> String {
    let error = explain_lookup(metadata, sql, &[]).expect_err(sql);
    format!("{} {} {}", error.code, error.message, error.hint.unwrap_or_default())
}

#[test]
fn unsupported_clauses_are_rejected() {
    let metadata = make_metadata(INDEXES);
    for sql in [
        "SELECT DISTINCT a FROM t",
        "SELECT DISTINCT ON (a) a FROM t",
        "SELECT a INTO u FROM t",
        "SELECT a FROM t GROUP BY a",
        "SELECT count(*) FROM t HAVING false",
        "SELECT count(DISTINCT a) FROM t",
        "SELECT count(*) FILTER (WHERE live) FROM t",
        "SELECT count(*) OVER () FROM t",
        "SELECT max(a ORDER BY b) FROM t",
        "SELECT sum(a) FROM t",
        "SELECT a FROM ONLY t",
        "SELECT a FROM t, t u",
        "SELECT a FROM t NATURAL JOIN u",
        "SELECT a FROM t TABLESAMPLE SYSTEM (1)",
        "SELECT a FROM t x (a)",
        "SELECT a FROM t FOR NO KEY UPDATE SKIP LOCKED",
        "SELECT a FROM t UNION SELECT 1",
        "SELECT a FROM t ORDER BY a USING >",
        "SELECT a FROM t ORDER BY +1",
        "SELECT a FROM t ORDER BY a FETCH FIRST 1 ROW WITH TIES",
        "SELECT a FROM t WHERE a BETWEEN SYMMETRIC 2 AND 1",
        "SELECT a FROM t WHERE a > ANY('{1}')",
        "SELECT a FROM t WHERE a IN (SELECT 1)",
        "SELECT a FROM t WHERE at AT TIME ZONE 'UTC' = '2020-01-01'",
        "SELECT a FROM (SELECT a FROM t) x",
        "SELECT count(*) FROM (SELECT a FROM t) x WHERE a = 1",
        "SELECT EXISTS (SELECT count(*) FROM t WHERE a = 1)",
        "SELECT EXISTS (SELECT 1 FROM t) WHERE false",
        "SELECT user FROM t",
        "SELECT ctid FROM t",
        "SELECT 'x'::\"char\" FROM t",
        "SELECT other.lower(code) FROM t",
        "SELECT \"coalesce\"(a, 1) FROM t",
        "SELECT code ~~ 'a' || '%' FROM t",
        "SELECT a = ANY (ARRAY[]) FROM t",
        "SELECT 1 WHERE false",
        "WITH t AS (SELECT 1) SELECT * FROM t",
        "UPDATE t SET a = 1",
        "EXPLAIN ANALYZE SELECT a FROM t",
        "EXPLAIN (FORMAT JSON) SELECT a FROM t",
        "DECLARE c BINARY CURSOR FOR SELECT a FROM t",
        "FETCH BACKWARD 1 FROM c",
        "FETCH -1 FROM c",
        "SET TIME ZONE INTERVAL '1' HOUR",
        "SET jit FROM CURRENT",
        "SELECT lower(VARIADIC code) FROM t",
        "SELECT trim(code) FROM t",
        "SELECT B'1' FROM t",
        "SELECT t.*::text FROM t",
        "VALUES (1)",
    ] {
        assert!(
            get_error_text(&metadata, sql).starts_with("0A000"),
            "{sql}: {}",
            get_error_text(&metadata, sql)
        );
    }
}

#[test]
fn invalid_queries_return_postgres_sqlstates() {
    let metadata = make_metadata(INDEXES);
    for (sql, expected_sqlstate) in [
        ("SELEC 1", "42601"),
        ("SELECT a FROM t WHERE a == 1", "42883"),
        ("SELECT 1a FROM t", "42601"),
        ("SELECT a FROM t WHERE a = 1 = true", "42601"),
        ("SELECT a FROM t ORDER BY 'a'", "42601"),
        ("SELECT a FROM t OFFSET 2::int2 ROWS", "42601"),
        ("SELECT a FROM t WHERE name BETWEEN 'a' COLLATE \"C\" AND 'b'", "42601"),
        ("SELECT a FROM t WHERE a IS DISTINCT FROM 1 IS NULL", "42601"),
        ("SELECT $1a FROM t", "42601"),
        ("SELECT date $1 FROM t", "42601"),
        ("SET jit = $1", "42601"),
        ("SELECT a FROM t WHERE name = 'a\0'", "22021"),
        ("SELECT a FROM t ORDER BY 2", "42P10"),
        ("SELECT a, b AS a FROM t ORDER BY a", "42702"),
        ("SELECT c FROM t", "42703"),
        ("SELECT t.a FROM t x", "42P01"),
        ("SELECT a, count(*) FROM t", "42803"),
        ("SELECT a FROM t WHERE a = $2", "42P18"),
        ("SELECT a FROM t WHERE a = $65536", "42P02"),
        ("SELECT a FROM t WHERE a = 'x'", "22P02"),
        ("SELECT a FROM t WHERE name = 1", "42883"),
        ("SELECT a FROM t WHERE a", "42804"),
        ("SELECT a FROM t LIMIT -1", "2201W"),
    ] {
        assert!(
            get_error_text(&metadata, sql).starts_with(expected_sqlstate),
            "{sql}: {}",
            get_error_text(&metadata, sql)
        );
    }
}

#[test]
fn error_hint_names_the_required_index() {
    let metadata = make_metadata(INDEXES);
    for (sql, expected_hint) in [
        (
            "SELECT \"Note\" FROM t WHERE b = 1 AND top > 0",
            "CREATE INDEX ON public.t (b, top) INCLUDE (\"Note\");",
        ),
        (
            "SELECT id FROM t WHERE \"Note\" = 'x' ORDER BY at DESC",
            "CREATE INDEX ON public.t (\"Note\", at DESC);",
        ),
        ("SELECT id FROM t WHERE b = 1 ORDER BY id LIMIT 1", "CREATE INDEX ON public.t (b"),
        ("SELECT max(b) FROM t", "CREATE INDEX ON public.t (b"),
        ("SELECT id FROM t WHERE at IS NULL", "Index live_at serves only lookups that imply live."),
        ("SELECT id FROM t WHERE name LIKE '%x'", "LIKE 'prefix%'"),
        ("SELECT id FROM t WHERE a <> 1 AND b <> 1 ORDER BY at", "LIKE 'prefix%'"),
        (
            "SELECT \"Note\" FROM t WHERE a = 1",
            "INCLUDE (\"Note\") to an index on public.t, or name the table in the all_columns",
        ),
        ("SELECT * FROM t WHERE a = 1", "column made is generated"),
        ("SELECT id FROM t ORDER BY name", "add COLLATE \"C\""),
        ("SELECT id FROM t WHERE name >= 'm'", "add COLLATE \"C\""),
        ("SELECT min(name) FROM t", "add COLLATE \"C\""),
        ("SELECT id FROM t WHERE name COLLATE \"C\" = $1 OR $1 < name", "add COLLATE \"C\""),
        ("SELECT id FROM u", "CREATE INDEX ON public.u"),
    ] {
        let error_text = get_error_text(&metadata, sql);
        assert!(
            error_text.starts_with("0A000") && error_text.contains(expected_hint),
            "{sql}: {error_text}"
        );
    }
}

#[test]
fn building_or_blocked_index_returns_not_ready() {
    let (query_by_a, query_by_b) = ("SELECT id FROM t WHERE a = 1", "SELECT id FROM t WHERE b = 1");
    let mut rebuilding_metadata = make_metadata("CREATE INDEX i ON t (a); CREATE INDEX j ON t (b)");
    rebuilding_metadata.edit_schema(|draft| {
        let index = &mut draft.iter_tables_mut().next().unwrap().table.indexes[1];
        (index.definition.name, index.is_backfilled) = ("i".into(), false);
        draft.declared_indexes.pop();
    });
    assert!(plan_lookup(&rebuilding_metadata, query_by_a).is_ok());
    assert!(
        get_error_text(&rebuilding_metadata, query_by_b)
            .starts_with("55000 index i is still being built")
    );
    assert!(
        get_error_text(&rebuilding_metadata, "SELECT id FROM t WHERE top = 1").starts_with("0A000")
    );

    let mut widened_metadata = make_metadata(INDEXES);
    widened_metadata.edit_schema(|draft| {
        let mut shadow = draft.iter_tables_mut().next().unwrap().clone();
        let (ids, table) = (&mut draft.id_allocator, &mut shadow.table);
        (table.id, table.row_keyspace) = (ids.allocate_table(), ids.allocate_keyspace());
        table
            .columns
            .push(StoredColumn { column: table.source_columns[10].clone(), is_dropped: false });
        let leaf = Leaf {
            oid: Oid(1),
            name: table.name.clone(),
            filenode: Oid(1),
            key_index_oid: None,
            attachment_xmins: Vec::new(),
            attributes: Vec::new(),
        };
        shadow.add_generation(leaf, LoadState::Unmeasured, Lsn(0), ids);
        draft.add_table(shadow.table, shadow.state);
    });
    assert!(
        get_error_text(&widened_metadata, "SELECT \"Note\" FROM t WHERE a = 1")
            .starts_with("55000 table")
    );

    let mut blocked_metadata = make_metadata(INDEXES);
    let diagnostic = Diagnostic::new("its column is gone", "Add it.");
    blocked_metadata
        .edit_schema(|draft| draft.declared_indexes[1].blocking_diagnostic = Some(diagnostic));
    assert!(plan_lookup(&blocked_metadata, query_by_a).is_ok());
    assert_eq!(
        get_error_text(&blocked_metadata, query_by_b),
        "55000 index by_name is blocked: its column is gone Add it."
    );
    blocked_metadata.edit_schema(|draft| draft.tables.clear());
    assert!(get_error_text(&blocked_metadata, query_by_a).starts_with("55000"));
}

#[test]
fn unqualified_name_resolves_to_first_relation_in_search_path() {
    let mut metadata = make_metadata(INDEXES);
    let make_table_name = |schema| outrigger_pg::names::TableName::new(schema, "t");
    std::sync::Arc::make_mut(&mut metadata.defaults).same_name_relations =
        ["public", "tenant", "ann"].map(make_table_name).into();
    let get_sqlstate = |path: [&str; 2], sql| {
        let context =
            PlanContext { search_path: &path.map(str::to_owned), ..make_context(&metadata) };
        plan_in_context(&context, sql).map(|_| ()).map_err(|error| error.code)
    };
    assert_eq!(
        get_sqlstate(["tenant", "public"], "SELECT id FROM t"),
        Err(SqlState::FEATURE_NOT_SUPPORTED)
    );
    assert_eq!(get_sqlstate(["tenant", "public"], "SELECT id FROM public.t"), Ok(()));
    assert_eq!(get_sqlstate(["public", "tenant"], "SELECT id FROM t"), Ok(()));
    assert_eq!(
        get_sqlstate(["$user", "public"], "SELECT id FROM t"),
        Err(SqlState::FEATURE_NOT_SUPPORTED)
    );
    assert_eq!(get_sqlstate(["empty", "public"], "SELECT id FROM t"), Ok(()));
    assert_eq!(
        get_sqlstate(["pg_catalog", ""], "SELECT id FROM t"),
        Err(SqlState::UNDEFINED_TABLE)
    );
}
