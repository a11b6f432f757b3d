//! Comparisons in server encodings whose characters do not map one-to-one to Unicode code points.

use outrigger_value::{Comparison, Expr};

use super::oracle::Oracle;

/// Creates a table of the characters that convert to UTF-8, from all codes of two or three bytes
/// and the four-byte codes of EUC_TW's first plane.
const ALL_CHARACTERS: &str = r"
    CREATE FUNCTION try_decode(code bytea) RETURNS text LANGUAGE plpgsql AS $$
    BEGIN
        PERFORM convert(code, getdatabaseencoding(), 'UTF8');
        RETURN convert_from(code, getdatabaseencoding());
    EXCEPTION WHEN OTHERS THEN RETURN NULL;
    END $$;
    CREATE TABLE characters AS
    SELECT try_decode(decode(prefix || to_hex(high) || to_hex(low), 'hex')) AS v
    FROM unnest('{8f,8ea1}'::text[] || ''::text) prefix,
        generate_series(161, 254) high, generate_series(161, 254) low
    WHERE prefix <> '8ea1' OR getdatabaseencoding() = 'EUC_TW'";

#[tokio::test]
async fn every_character_with_several_codes_is_refused() {
    let [_, mut oracle] = Oracle::start_both_versions().await;
    for (encoding, has_duplicates) in [("EUC_JP", true), ("EUC_TW", true), ("EUC_KR", false)] {
        let options = format!("ENCODING '{encoding}' LOCALE 'C'");
        oracle = oracle.switch_to_new_database(&encoding.to_lowercase(), &options).await;
        oracle.client.run(ALL_CHARACTERS).await;
        let table = oracle.create_table("text", &["a", "日"], &[]).await;
        let build_equality = |text: &str| {
            Expr::build_comparison(
                Comparison::Eq,
                table.get_column_expression(),
                Expr::new_string(text),
            )
        };
        let duplicates_query = "SELECT min(v) FROM characters WHERE length(v) = 1
                          GROUP BY convert_to(v, 'UTF8') HAVING count(*) > 1";
        let duplicates = oracle.client.query_rows(duplicates_query).await;
        assert_eq!(!duplicates.is_empty(), has_duplicates, "{encoding}");
        for character in duplicates.iter().flatten().flatten() {
            let in_list = table
                .get_column_expression()
                .build_in_list(vec![Expr::new_string("a"), Expr::new_string(character)]);
            let pattern =
                table.get_column_expression().build_like(Expr::new_string(character), None);
            for outcome in [build_equality(character), in_list, pattern] {
                assert_eq!(
                    outcome.unwrap_err().get_sqlstate().as_str(),
                    "0A000",
                    "{character} in {encoding}"
                );
            }
        }
        assert!(oracle.check_expression(&table, "v = 'a'", build_equality("a")).await);
        assert_eq!(
            oracle.check_expression(&table, "v = '日'", build_equality("日")).await,
            encoding != "EUC_TW"
        );
    }
}

#[tokio::test]
async fn pattern_never_matches_half_of_a_character() {
    let [_, oracle] = Oracle::start_both_versions().await;
    let oracle = oracle.switch_to_new_database("jis", "ENCODING 'EUC_JIS_2004' LOCALE 'C'").await;
    let table = oracle.create_table("text", &["か", "か\u{309a}", "かな"], &[]).await;
    for (pattern, is_supported) in [("_", false), ("か%", false), ("かな%", true), ("%な", true)]
    {
        let like_expression =
            table.get_column_expression().build_like(Expr::new_string(pattern), None);
        let sql = format!("v LIKE '{pattern}'");
        assert_eq!(
            oracle.check_expression(&table, &sql, like_expression).await,
            is_supported,
            "{pattern}"
        );
    }
}
