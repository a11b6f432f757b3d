//! `lower` and `upper` give the source's results, or are refused for the collation.

use outrigger_value::{Comparison, Expr, Type};

use super::oracle::Oracle;
use crate::support::*;

/// Returns queries for every character of the Unicode planes that have letter case, and for words
/// whose case mapping depends on adjacent characters.
fn get_sample_text_queries() -> [String; 2] {
    [
        "SELECT string_agg(chr(c), ' ') FROM generate_series(1, 131071) c
         WHERE c NOT BETWEEN 55296 AND 57343 GROUP BY c / 4096",
        "SELECT translate(left(md5(c::text), 1 + c % 6), '0123456789abcdef', E'ΣΣςΑά'' .Iiİıßǅ\u{307}\u{301}')
         FROM generate_series(1, 3000) c",
    ]
    .map(str::to_owned)
}

#[tokio::test]
async fn letter_case_is_exact_or_refused() {
    for oracle in Oracle::start_both_versions().await {
        let create_collations = "CREATE COLLATION libc (locale = 'C.UTF-8');
                   CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false)";
        oracle.client.run(create_collations).await;
        let mut supported_collations =
            vec!["default", "C", "ucs_basic", "libc", "und-x-icu", "de-x-icu", "blind"];
        if oracle.version >= Version::V18 {
            supported_collations.extend(["pg_c_utf8", "pg_unicode_fast"]);
        }
        for collation in supported_collations {
            let table = oracle
                .create_table(
                    &format!("text COLLATE \"{collation}\""),
                    &[],
                    &get_sample_text_queries(),
                )
                .await;
            assert!(
                oracle
                    .check_expression(
                        &table,
                        "lower(v)",
                        table.get_column_expression().build_lower()
                    )
                    .await,
                "{collation}"
            );
            assert!(
                oracle
                    .check_expression(
                        &table,
                        "upper(v)",
                        table.get_column_expression().build_upper()
                    )
                    .await,
                "{collation}"
            );
            assert_eq!(table.ty.is_indexable(), collation != "blind");
        }
        for collation in ["tr-x-icu", "az-x-icu", "lt-x-icu", "el-x-icu"] {
            let table =
                oracle.create_table(&format!("text COLLATE \"{collation}\""), &[], &[]).await;
            assert_eq!(
                table.get_column_expression().build_lower().unwrap_err().get_sqlstate().as_str(),
                "0A000",
                "{collation}"
            );
        }

        // A constant has the database's collation, not the column's.
        let table = oracle.create_table("text COLLATE \"C\"", &["É", "é"], &[]).await;
        let name = Expr::new_string("É").cast_to(&Type::name_type()).and_then(Expr::build_lower);
        assert!(oracle.check_expression(&table, "lower('É'::name)", name).await);
        let lowercase_operands = [table.get_column_expression(), Expr::new_string("É")]
            .map(|text| text.build_lower().unwrap());
        let [left, right] = lowercase_operands;
        let equality = Expr::build_comparison(Comparison::Eq, left, right);
        assert!(oracle.check_expression(&table, "lower(v) = lower('É')", equality).await);
    }
}

/// Each Unicode version adds combining marks and letters, which determine whether an adjacent `Σ`
/// is word-final.
#[tokio::test]
async fn final_sigma_is_exact_adjacent_to_every_character() {
    let words_query = "SELECT string_agg(format('%1$sΣ Α%1$sΣ ΑΣ%1$s ΑΣ%1$sΑ', chr(c)), ' ')
         FROM (SELECT generate_series(1, 131071) UNION ALL SELECT generate_series(917504, 918015)) all_codes (c)
         WHERE c NOT BETWEEN 55296 AND 57343 GROUP BY c / 64";
    for oracle in Oracle::start_both_versions().await {
        let table =
            oracle.create_table("text COLLATE \"und-x-icu\"", &[], &[words_query.to_owned()]).await;
        assert!(
            oracle
                .check_expression(&table, "lower(v)", table.get_column_expression().build_lower())
                .await
        );
    }
}

#[tokio::test]
async fn the_encoding_and_locale_of_the_database_decide_what_is_exact() {
    for mut oracle in Oracle::start_both_versions().await {
        // The euro sign sorts before é in WIN1252, and after é in Unicode.
        for (encoding, locale, is_order_supported) in
            [("UTF8", "C.UTF-8", false), ("LATIN1", "C", true), ("WIN1252", "C", false)]
        {
            let options = format!("ENCODING {encoding} LOCALE '{locale}'");
            oracle =
                oracle.switch_to_new_database(encoding.to_lowercase().as_str(), &options).await;
            let table = oracle.create_table("citext", &["é", "É", "E", "ÿ"], &[]).await;
            let compare_with_constant = |comparison| {
                Expr::build_comparison(
                    comparison,
                    table.get_column_expression(),
                    Expr::new_string("É"),
                )
            };
            assert!(
                oracle
                    .check_expression(&table, "v = 'É'", compare_with_constant(Comparison::Eq))
                    .await
            );
            assert!(
                oracle
                    .check_expression(
                        &table,
                        "upper(v)",
                        table.get_column_expression().build_upper()
                    )
                    .await
            );
            assert_eq!(
                oracle
                    .check_expression(&table, "v > 'É'", compare_with_constant(Comparison::Gt))
                    .await,
                is_order_supported
            );
        }
    }
}
