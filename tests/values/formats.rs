//! The text, binary and JSON forms and the key order of every type.

use outrigger_value::{ByteaOutput, KeyCodec, Kind, Order, TextStyle, Type, ValueError};

use super::oracle::{Oracle, Table};
use super::samples::{SAMPLES, Sample};
use crate::support::*;

const ZONES: &[&str] = &[
    "america/new_york",
    "Australia/Lord_Howe",
    "Europe/Dublin",
    "Asia/Kolkata",
    "Etc/GMT+12",
    "utc",
    "GMT-05:30",
    "+03:00",
    "utc+3",
    "-7",
    "5.75",
    "<+03>-3",
    "EST5EDT,M3.2.0,M11.1.0",
    "UTC",
];

async fn create_sample_table(oracle: &Oracle, sample: &Sample, row_count: usize) -> Table {
    let random_query =
        format!("SELECT {} FROM generate_series(1, {row_count})", sample.random_expression);
    oracle.create_table(sample.ty, sample.edge_values, &[random_query]).await
}

fn capture_output(write: impl FnOnce(&mut Vec<u8>) -> Result<(), ValueError>) -> Vec<u8> {
    let mut output = b"prefix".to_vec();
    write(&mut output).unwrap();
    output.strip_prefix(b"prefix").unwrap().to_vec()
}

/// Pairs each non-NULL value of `table` with the text of the SQL expression `column` in its row.
async fn pair_values_with_text<'a>(
    oracle: &Oracle,
    table: &'a Table,
    column: &str,
) -> Vec<(&'a [u8], String)> {
    let texts = oracle.client.query_rows(&format!("SELECT {column} FROM t ORDER BY n")).await;
    let pairs = table.values.iter().zip(texts);
    pairs.filter_map(|(value, mut row)| Some((value.as_deref()?, row.remove(0).unwrap()))).collect()
}

async fn check_output(oracle: &Oracle, table: &Table, style: &TextStyle) {
    for (value, text) in pair_values_with_text(oracle, table, "v").await {
        let actual =
            String::from_utf8(capture_output(|output| table.ty.write_text(value, style, output)));
        assert_eq!(
            actual.unwrap(),
            text,
            "{:?} in {} on {}",
            table.ty,
            style.zone.get_name(),
            oracle.version
        );
    }
}

async fn check_codec(oracle: &Oracle, table: &Table) {
    let ty = &table.ty;
    for (value, text) in pair_values_with_text(oracle, table, "v").await {
        assert_eq!(capture_output(|out| ty.read_text(text.as_bytes(), out)), value, "{ty} {text}");
        assert_eq!(capture_output(|out| ty.read_binary(value, out)), value, "{ty} {text}");
        assert_eq!(capture_output(|out| ty.write_binary(value, out)), value, "{ty} {text}");
    }
    check_output(oracle, table, &TextStyle::default()).await;
    for (value, json) in pair_values_with_text(oracle, table, "to_json(v)").await {
        let actual = String::from_utf8(capture_output(|output| {
            ty.write_json(value, &TextStyle::default(), output)
        }))
        .unwrap();
        match ty.get_element_type().unwrap_or(ty).get_kind() {
            Kind::Numeric | Kind::Int8 | Kind::Oid => {
                assert_eq!(actual.replace('"', ""), json.replace('"', ""))
            }
            _ => assert_eq!(actual, json, "{ty}"),
        }
    }
}

async fn check_keys(oracle: &Oracle, table: &Table) {
    for (clause, order) in [
        ("ASC", Order::ASCENDING),
        ("DESC NULLS LAST", Order { is_descending: true, nulls_first: false }),
    ] {
        let sql = format!("SELECT dense_rank() OVER (ORDER BY v {clause}) FROM t ORDER BY n");
        let ranks = oracle.try_query_values(&sql).await.unwrap();
        let mut ranked_values: Vec<_> = ranks.into_iter().zip(&table.values).collect();
        ranked_values.sort();
        let encode_key = |value: &Option<Vec<u8>>| {
            let mut key = Vec::new();
            KeyCodec::new(&table.ty, order).encode(value.as_deref(), &mut key);
            key
        };
        for [(rank, value), (next_rank, next_value)] in ranked_values.array_windows() {
            let context = format!(
                "{:?}: {} and {}",
                table.ty,
                table.format_value(value),
                table.format_value(next_value)
            );
            assert_eq!(encode_key(value) == encode_key(next_value), rank == next_rank, "{context}");
            assert!(
                !table.ty.has_key_order() || encode_key(value) <= encode_key(next_value),
                "{context}"
            );
        }
    }
}

#[tokio::test]
async fn every_type_and_its_array_match_postgres_formats_and_order() {
    for oracle in Oracle::start_both_versions().await {
        for sample in SAMPLES {
            let table = create_sample_table(
                &oracle,
                sample,
                if sample.ty.starts_with("float") { 5000 } else { 200 },
            )
            .await;
            check_codec(&oracle, &table).await;
            let unindexable_types = ["timetz", "interval", "json", "jsonb", "int4[]"];
            assert_eq!(
                table.ty.is_indexable(),
                !unindexable_types.contains(&sample.ty),
                "{}",
                sample.ty
            );
            if table.ty.is_indexable() {
                let is_linguistic = ["text", "citext", "code"].contains(&sample.ty);
                assert_eq!(table.ty.has_key_order(), !is_linguistic, "{}", sample.ty);
                check_keys(&oracle, &table).await;
            }
            if table.ty.get_element_type().is_none() {
                oracle.client.run("DROP TABLE IF EXISTS e; ALTER TABLE t RENAME TO e").await;
                let array = format!("{}[]", sample.ty.split(' ').next().unwrap());
                let arrays_query =
                    "SELECT array_agg(v) FROM e WHERE n < 50 GROUP BY n / 3".to_owned();
                check_codec(&oracle, &oracle.create_table(&array, &["{}"], &[arrays_query]).await)
                    .await;
            }
        }
        if oracle.version >= Version::V17 {
            check_codec(
                &oracle,
                &oracle.create_table("interval", &["infinity", "-infinity"], &[]).await,
            )
            .await;
        }
    }
}

#[tokio::test]
async fn output_follows_the_session_settings() {
    let find_sample = |ty| SAMPLES.iter().find(|sample| sample.ty == ty).unwrap();
    for mut oracle in Oracle::start_both_versions().await {
        let table = create_sample_table(&oracle, find_sample("timestamptz"), 200).await;
        for zone in ZONES {
            oracle.set_zone(zone).await;
            check_output(
                &oracle,
                &table,
                &TextStyle { zone: oracle.zone.clone(), ..Default::default() },
            )
            .await;
        }
        for ty in ["float4", "float8"] {
            let table = create_sample_table(&oracle, find_sample(ty), 200).await;
            for extra_float_digits in [-15, -3, 0, 3] {
                oracle.client.run(&format!("SET extra_float_digits = {extra_float_digits}")).await;
                check_output(
                    &oracle,
                    &table,
                    &TextStyle { extra_float_digits, ..Default::default() },
                )
                .await;
            }
        }
        oracle.client.run("SET bytea_output = escape").await;
        let escape_style = TextStyle { bytea_output: ByteaOutput::Escape, ..Default::default() };
        check_output(
            &oracle,
            &create_sample_table(&oracle, find_sample("bytea"), 200).await,
            &escape_style,
        )
        .await;
    }
}

#[tokio::test]
async fn types_follow_the_catalog() {
    for mut oracle in Oracle::start_both_versions().await {
        for ty in Type::list_builtins() {
            let sql = format!(
                "SELECT oid, typlen, format_type(oid, NULL), typarray FROM pg_type WHERE typname = '{}'",
                ty.get_catalog_name()
            );
            let array = ty.to_array_type().map(|array| array.get_oid()).unwrap_or_default();
            let actual = [
                &*ty.get_oid().to_string(),
                &ty.get_size().to_string(),
                ty.get_name(),
                &array.to_string(),
            ];
            assert_eq!(oracle.client.query_rows(&sql).await, create_rows(&[&actual]));
        }

        let domain_type = oracle.create_table("code", &[], &[]).await.ty;
        assert_eq!(
            (domain_type.get_oid(), domain_type.get_typmod()),
            (Type::varchar().get_oid(), 12)
        );
        assert_ne!(domain_type.get_declared_oid(), domain_type.get_oid());
        assert!(
            oracle.create_table("text", &[], &[]).await.ty.is_storage_compatible_with(&domain_type)
        );
        for other_type in ["char(8)", "citext", "text COLLATE \"C\""] {
            assert!(
                !oracle
                    .create_table(other_type, &[], &[])
                    .await
                    .ty
                    .is_storage_compatible_with(&domain_type),
                "{other_type}"
            );
        }

        let composite_array_type = oracle.create_table("visit[]", &[], &[]).await.ty;
        assert!(composite_array_type.has_labels() && !composite_array_type.has_binary_codec());
        oracle.client.run("ALTER TYPE mood ADD VALUE 'fine' AFTER 'meh'").await;
        assert!(oracle.read_column_type().await.is_storage_compatible_with(&composite_array_type));
        oracle.client.run("ALTER TYPE mood RENAME VALUE 'ok' TO 'good'").await;
        assert!(!oracle.read_column_type().await.is_storage_compatible_with(&composite_array_type));

        for (zone, is_supported) in [("Etc/UTC", true), ("Europe/London", false)] {
            oracle.set_zone(zone).await;
            let style = TextStyle { zone: oracle.zone.clone(), ..Default::default() };
            assert_eq!(
                composite_array_type.write_text(b"{}", &style, &mut Vec::new()).is_ok(),
                is_supported
            );
        }
        assert!(composite_array_type.read_binary(b"{}", &mut Vec::new()).is_err());
        let regclass_type = oracle.create_table("regclass", &[], &[]).await.ty;
        assert!(regclass_type.require_text(&TextStyle::default()).is_err());
    }
}
