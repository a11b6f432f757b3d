//! Case maps of simulated sources. Those of real servers are compared with Postgres elsewhere.

use super::*;

fn build_unicode_17_map(rule: CaseRule) -> CaseMap {
    CaseMap::from_shifts(rule, [], [])
}

fn convert_text(map: &CaseMap, case: Case, text: &str) -> String {
    String::from_utf8(map.convert_case(case, text.as_bytes())).unwrap()
}

/// Measures a source that converts as `source` does.
fn measure_source(source: impl Fn(Case, &str) -> String) -> CaseMap {
    let probe = CaseMap::get_probe();
    let results = [Case::Lower, Case::Upper]
        .map(|case| [probe.letters, probe.other_characters].map(|text| source(case, text)));
    let [lower_output, upper_output] = results
        .each_ref()
        .map(|[letters, other_characters]| CaseProbe { letters, other_characters });
    let map = CaseMap::from_probe(lower_output, upper_output).unwrap();
    match map.build_sigma_probe() {
        Some(text) => map.with_sigma_contexts(&source(Case::Lower, &text)).unwrap(),
        None => map,
    }
}

/// The expected hashes are of `str::to_lowercase` and `str::to_uppercase` in Rust 1.95, which
/// computed the keys of format 1.
#[test]
fn frozen_tables_convert_as_format_1_did() {
    let characters = ('\0'..='\u{1ffff}').chain('\u{e0000}'..='\u{e0fff}');
    let text: String = characters.map(|c| format!("{c}Σ A{c}Σ ")).collect();
    let hash_fnv = |case| {
        let converted = build_unicode_17_map(CaseRule::Full).convert_case(case, text.as_bytes());
        converted.into_iter().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        })
    };
    assert_eq!(hash_fnv(Case::Lower), 0x3b8c_c5b9_8ea6_c14b);
    assert_eq!(hash_fnv(Case::Upper), 0x6f72_de26_0fd4_be85);
}

/// Simulates libc's Turkish locale, which maps ASCII letters differently and is seldom installed.
#[test]
fn map_reproduces_case_differences_of_source() {
    let unicode = build_unicode_17_map(CaseRule::Simple);
    let map = measure_source(|case, text| match case {
        Case::Lower => convert_text(&unicode, case, &text.replace('I', "ı")),
        Case::Upper => convert_text(&unicode, case, &text.replace('i', "İ")),
    });
    assert_eq!(convert_text(&map, Case::Lower, "ISPARTA"), "ısparta");
    assert_eq!(convert_text(&map, Case::Upper, "iç ß"), "İÇ ß");
}

#[test]
fn letters_and_marks_of_a_later_unicode_are_measured() {
    let (capital, small, mark) = ("\u{1e600}", "\u{1e620}", "\u{13fff}");
    // The source treats them as it does Æ, æ and U+0301.
    let unicode = build_unicode_17_map(CaseRule::Full);
    let convert_word = |case, text: &str| {
        let substituted_text =
            text.replace(capital, "Æ").replace(small, "æ").replace(mark, "\u{301}");
        let converted = convert_text(&unicode, case, &substituted_text);
        match (text.contains(capital) || text.contains(small), text.contains(mark)) {
            (true, _) => converted.replace('Æ', capital).replace('æ', small),
            (_, true) => converted.replace('\u{301}', mark),
            _ => converted,
        }
    };
    let map = measure_source(|case, text| match text == CaseMap::get_probe().other_characters {
        true if case == Case::Lower => text.replace(capital, small),
        true => text.replace(small, capital),
        false => Vec::from_iter(text.split(' ').map(|word| convert_word(case, word))).join(" "),
    });
    assert_eq!(convert_text(&map, Case::Upper, small), capital);
    assert_eq!(
        convert_text(&map, Case::Lower, &format!("{capital}{mark}Σ ΑΣ{small}")),
        format!("{small}{mark}ς ασ{small}")
    );
}

#[test]
fn map_of_format_1_equals_its_measured_form() {
    let stored_map = build_unicode_17_map(CaseRule::Full);
    let with_context = |value| CaseMap {
        sigma_contexts: Some(vec![CodePointRun { first: 0x897, last: 0x897, value }].into()),
        ..stored_map.clone()
    };
    assert_eq!(stored_map, with_context(SigmaContext::Uncased));
    assert_ne!(with_context(SigmaContext::Cased), with_context(SigmaContext::Uncased));
}
