use outrigger_pg::Oid;
use outrigger_value::Zone;

use super::{make_context, make_metadata};
use crate::{
    DiscardTarget, IsolationLevel, NameOrAll, PlanContext, Statement, TablelessValue,
    TransactionModes, parse,
};

fn parse_single_statement(sql: &str) -> Statement {
    let [statement] = parse(sql).expect(sql).try_into().expect(sql);
    statement
}

#[test]
fn a_query_string_splits_at_semicolons_outside_strings() {
    for empty_text in ["", " \t\r\n\x0b\x0c", "--", "/**/", " ; /* ; */ ;-- ;"] {
        assert_eq!(parse(empty_text), Ok(Vec::new()));
    }
    let statements = parse("SELECT ';', $$;$$; CLOSE ALL; UNLISTEN *; RESET ALL;").unwrap();
    let expected =
        [Statement::Close(NameOrAll::All), Statement::Unlisten, Statement::Reset(NameOrAll::All)];
    assert_eq!(statements[1..], expected);
}

#[test]
fn set_and_show_accept_every_syntax() {
    for (sql, name, value, is_local) in [
        ("SET extra_float_digits = -3", "extra_float_digits", Some("-3"), false),
        ("set session \"DateStyle\" to ISO, 'MDY'", "datestyle", Some("iso, MDY"), false),
        ("SET LOCAL outrigger.Min_LSN = E'0/1'", "outrigger.min_lsn", Some("0/1"), true),
        ("SET TIME ZONE 'Asia/Tokyo'", "timezone", Some("Asia/Tokyo"), false),
        ("SET TIME ZONE LOCAL", "timezone", None, false),
        ("SET NAMES 'utf8'", "client_encoding", Some("utf8"), false),
        (
            "SET search_path = \"$user\", 'A b', C",
            "search_path",
            Some("\"$user\", \"A b\", c"),
            false,
        ),
        ("SET jit TO DEFAULT", "jit", None, false),
        ("SET jit = on", "jit", Some("on"), false),
        ("SET SESSION AUTHORIZATION DEFAULT", "session_authorization", None, false),
    ] {
        let (name, value) = (name.to_owned(), value.map(str::to_owned));
        assert_eq!(parse_single_statement(sql), Statement::Set { name, value, is_local }, "{sql}");
    }
    let show = |name: &str| Statement::Show(NameOrAll::Named(name.into()));
    assert_eq!(
        parse_single_statement("SHOW TRANSACTION ISOLATION LEVEL"),
        show("transaction_isolation")
    );
    assert_eq!(parse_single_statement("show outrigger.position"), show("outrigger.position"));
}

#[test]
fn transaction_and_cursor_statements_parse() {
    let (isolation, read_only) = (Some(IsolationLevel::RepeatableRead), Some(true));
    let modes = TransactionModes { isolation, read_only, deferrable: None };
    let fetch = |cursor: &str, row_count, is_move| Statement::Fetch {
        cursor_name: cursor.into(),
        row_count,
        is_move,
    };
    for (sql, statement) in [
        (
            "BEGIN WORK",
            Statement::Begin { modes: TransactionModes::default(), is_start_transaction: false },
        ),
        (
            "START TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
            Statement::Begin { modes, is_start_transaction: true },
        ),
        (
            "SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY ISOLATION LEVEL REPEATABLE READ",
            Statement::SetTransaction { modes, is_session_default: true },
        ),
        ("END AND CHAIN", Statement::Commit { has_chain: true }),
        ("ABORT TRANSACTION", Statement::Rollback { has_chain: false }),
        ("ROLLBACK TO SAVEPOINT \"S 1\"", Statement::RollbackTo("S 1".into())),
        ("RELEASE savepoint", Statement::Release("savepoint".into())),
        ("FETCH FORWARD 2000 FROM \"C\"", fetch("C", Some(2000), false)),
        ("FETCH next", fetch("next", Some(1), false)),
        ("MOVE ALL IN c", fetch("c", None, true)),
        ("DEALLOCATE PREPARE ALL", Statement::Deallocate(NameOrAll::All)),
        ("DISCARD ALL", Statement::Discard(DiscardTarget::All)),
    ] {
        assert_eq!(parse_single_statement(sql), statement, "{sql}");
    }
    let query = Box::new(parse_single_statement("SELECT a FROM t"));
    assert_eq!(
        parse_single_statement("DECLARE c NO SCROLL CURSOR WITH HOLD FOR SELECT a FROM t"),
        Statement::Declare { cursor_name: "c".into(), is_holdable: true, query }
    );
    assert!(matches!(
        parse_single_statement("EXPLAIN (COSTS OFF, FORMAT text) SELECT a FROM t"),
        Statement::Explain(_)
    ));
}

#[test]
fn tableless_select_columns_are_named_and_typed_as_in_postgres() {
    let sql = "SELECT 1, 'a'::varchar(3), pg_catalog.version(), current_schema, user, \
               current_setting('JIT') AS cur, set_config('TimeZone', $1, false), $2";
    let Statement::TablelessSelect(tableless_select) = parse_single_statement(sql) else {
        panic!()
    };
    let metadata = make_metadata("CREATE INDEX ON t (a)");
    let plan = tableless_select
        .build_plan(&PlanContext { parameter_types: &[Oid(1043)], ..make_context(&metadata) })
        .unwrap();
    let columns: Vec<_> =
        plan.columns.iter().map(|column| (&*column.name, column.ty.get_oid().0)).collect();
    let names = [
        "?column?",
        "varchar",
        "version",
        "current_schema",
        "user",
        "cur",
        "set_config",
        "?column?",
    ];
    assert_eq!(columns, Vec::from_iter(names.into_iter().zip([23, 1043, 25, 19, 19, 25, 25, 25])));
    let values = plan.bind(&[Some(b"UTC"), None], &Zone::new_utc()).unwrap();
    let expected = [
        TablelessValue::CurrentSetting { name: "jit".into(), missing_ok: false },
        TablelessValue::SetConfig {
            name: "timezone".into(),
            value: Some("UTC".into()),
            is_local: false,
        },
        TablelessValue::Constant(None),
    ];
    assert_eq!(values[5..], expected);
}
