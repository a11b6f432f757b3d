//! Input beyond a limit is rejected before it can exhaust the stack or the memory.

use std::cell::Cell;

use outrigger_pg::{ClientError, SqlState};

use super::{explain_lookup, make_metadata};
use crate::{parse, parse_indexes, parse_with_memory_limit};

fn format_lookup(condition: &str) -> String {
    format!("SELECT id FROM t WHERE {condition}")
}

fn build_nested_lookup(open: &str, close: &str, depth: usize) -> String {
    format_lookup(&format!("{}a = 1{}", open.repeat(depth), close.repeat(depth)))
}

fn build_chain_lookup(fragment: &str, length: usize) -> String {
    format_lookup(&format!("a = 0{}", fragment.repeat(length)))
}

/// The stack is half of that of a default thread.
fn run_on_small_stack(test: fn()) {
    std::thread::Builder::new().stack_size(1 << 20).spawn(test).unwrap().join().unwrap();
}

#[test]
fn statements_within_the_limits_are_planned() {
    run_on_small_stack(|| {
        let metadata = make_metadata("CREATE INDEX ON t (a)");
        for sql in [
            build_chain_lookup(" OR a = 1", 1_900),
            build_chain_lookup(" OR a BETWEEN 1::int AND 2::int", 700),
            build_chain_lookup(" AND live", 3_900),
            build_chain_lookup("::int", 61),
            build_nested_lookup("(a = 2 OR a > 0 AND ", ")", 30),
            build_nested_lookup("(", ")", 64),
            build_nested_lookup("a = 1 AND (live OR ", ")", 30),
        ] {
            explain_lookup(&metadata, &sql, &[])
                .unwrap_or_else(|error| panic!("{sql:.60}: {error}"));
        }
        parse(&build_nested_lookup("coalesce(", ")", 61)).unwrap();
        parse(&build_nested_lookup("live IS NOT DISTINCT FROM (", ")", 61)).unwrap();
    });
}

#[test]
fn statements_beyond_the_limits_are_rejected() {
    run_on_small_stack(|| {
        for (sql, expected_sqlstate) in [
            (build_chain_lookup(" OR a = 1", 50_000), "54001"),
            (build_chain_lookup("::int", 63), "54001"),
            (build_chain_lookup(" NOTNULL", 1_000), "54001"),
            (build_chain_lookup("+1", 1_000), "0A000"),
            (build_chain_lookup("+1", 100_000), "54001"),
            (build_chain_lookup("::int", 100_000), "54001"),
            (build_chain_lookup(" NOTNULL", 7_900), "54001"),
            (build_chain_lookup(" BETWEEN 1 AND 2 IS TRUE", 1_000), "54001"),
            (build_chain_lookup(" || t.and", 1_900), "54001"),
            (build_chain_lookup(" || CASE WHEN a AND b THEN 1 END", 900), "0A000"),
            (build_chain_lookup(" UNION SELECT 1, 1 AS as", 30_000), "0A000"),
            (format!("SELECT 1 FROM t{}", " JOIN t ON a AND b".repeat(1_000)), "0A000"),
            (format_lookup(&format!("a{}", "[1]".repeat(7_900))), "54001"),
            (format_lookup(&format!("a::int{} = 1", "[]".repeat(7_900))), "54001"),
            (build_nested_lookup("(", ")", 65), "54001"),
            (build_nested_lookup("(", ")", 10_000), "54001"),
            (build_nested_lookup("NOT ", "", 1_000), "54001"),
            (build_nested_lookup("NOT ", "", 100_000), "54001"),
            (build_nested_lookup("EXISTS (SELECT ", ")", 60), "54001"),
            (build_nested_lookup("(SELECT 1, a OR b AND ", ")", 64), "0A000"),
            (build_nested_lookup("(", " BETWEEN false AND true)", 60), "0A000"),
            (build_chain_lookup("+", 1_000_000), "54001"),
            (build_chain_lookup("/*", 500_000), "54001"),
            (build_chain_lookup(",1", 200_000), "54000"),
            (build_chain_lookup(" ", 2 << 20), "54000"),
        ] {
            let error = parse(&sql).err().unwrap_or_else(|| panic!("{sql:.60} is accepted"));
            assert_eq!(error.code.as_str(), expected_sqlstate, "{sql:.60}: {error}");
        }
        let metadata = make_metadata("CREATE INDEX ON t (a)");
        let nested_rows = build_nested_lookup("((", ", 1) > (true, 1))", 30);
        assert_eq!(
            explain_lookup(&metadata, &nested_rows, &[]).unwrap_err().code.as_str(),
            "0A000"
        );
        for open in ["CAST(", "lower(", "ARRAY[", "(SELECT ", "a IN (", "x FROM (", "row("] {
            assert!(parse(&format!("SELECT {}", open.repeat(60))).is_err());
        }
    });
}

#[test]
fn long_list_keeps_every_item_in_order() {
    let items = (0..3_000).map(|number| format!("coalesce(-0{number}, ARRAY['{number}', b])"));
    let list = Vec::from_iter(items).join(", ");
    for predicate in [
        format!("a IN ({list})"),
        format!("(a = ANY (ARRAY[{list}])) OR (a IN (1, b IN ({list}), 2))"),
    ] {
        let text = format!("CREATE INDEX i ON public.t (a) WHERE {predicate}");
        assert!(parse_indexes(&text).unwrap()[0].definition.text == text);
    }
    for invalid_list in [format!("{list},"), format!("{list} 1"), format!("1,, {list}")] {
        let error = parse(&format_lookup(&format!("a IN ({invalid_list})"))).unwrap_err();
        assert_eq!(error.code, SqlState::SYNTAX_ERROR);
    }
}

#[test]
fn memory_is_reserved_before_parsing_and_long_lists_need_little() {
    let (list, peak_bytes) = ("1,".repeat(50_000), Cell::new(0));
    let reserve_memory = |bytes: usize| {
        peak_bytes.update(|peak| bytes.max(peak));
        if bytes < 16 << 20 { Ok(()) } else { Err(ClientError::out_of_memory("parsing")) }
    };
    parse_with_memory_limit(&format_lookup(&format!("a IN ({list} 1)")), &reserve_memory).unwrap();
    assert!(peak_bytes.get() > 1 << 20);
    let error = parse_with_memory_limit(&format!("SELECT coalesce({list} 1)"), &reserve_memory);
    assert_eq!(error.unwrap_err().code, SqlState::OUT_OF_MEMORY);
}

#[test]
fn multiple_column_assignment_is_rejected_before_its_tree_is_built() {
    for prefix in [
        "UPDATE t SET",
        "UPDATE ONLY (t) AS set SET c = 1,",
        "PREPARE p AS UPDATE t SET",
        "INSERT INTO t VALUES (1) ON CONFLICT (a) DO UPDATE SET",
        "MERGE INTO t USING u ON true WHEN MATCHED THEN UPDATE SET",
    ] {
        let sql = format!("{prefix} (a, b) = (SELECT 1, 2)");
        assert_eq!(parse(&sql).unwrap_err().message, "UPDATE is not supported", "{sql}");
    }
    let nested_sql = build_nested_lookup("(WITH w AS (UPDATE t SET (a, b) = (", ")) SELECT 1)", 12);
    assert_eq!(parse(&nested_sql).unwrap_err().message, "UPDATE is not supported");
    parse("SELECT update, set, (a) FROM set WHERE (a, b) = (1, 2)").unwrap();
}

#[test]
fn parsing_works_on_more_threads_than_a_process_has_pthread_keys() {
    for _ in 0..1_100 {
        run_on_small_stack(|| assert_eq!(parse("SELECT 1").unwrap().len(), 1));
    }
    run_on_small_stack(|| {
        parse(&build_nested_lookup("coalesce(", ")", 61)).unwrap();
        for (sql, expected_sqlstate) in [
            (build_chain_lookup(" NOTNULL", 1_000), "54001"),
            (format_lookup("'"), "42601"),
            (format_lookup("a ="), "42601"),
        ] {
            assert_eq!(parse(&sql).unwrap_err().code.as_str(), expected_sqlstate, "{sql:.60}");
        }
    });
    let mut key = 0;
    #[expect(unsafe_code, reason = "std has no interface to pthread keys")]
    // SAFETY: `key` is valid for writes, and a key needs no destructor.
    let error_number = unsafe { nix::libc::pthread_key_create(&raw mut key, None) };
    assert_eq!(error_number, 0, "no pthread key is left");
}

#[test]
fn keyword_is_not_accepted_as_a_quoted_function_name() {
    for name in ["coalesce", "current_catalog", "current_role", "user"] {
        let error = parse(&format!("SELECT \"{name}\"()")).unwrap_err();
        assert_eq!(error.code, SqlState::FEATURE_NOT_SUPPORTED, "{name}");
    }
}
