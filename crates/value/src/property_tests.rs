//! Seeded properties of keys and codecs. Agreement with Postgres is tested against real servers.

use std::cmp::Ordering;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::*;

fn parse_value(ty: &Type, text: &str) -> Vec<u8> {
    let mut value = Vec::new();
    ty.read_text(text.as_bytes(), &mut value).unwrap();
    value
}

fn build_key(ty: &Type, datum: Datum<'_>, order: Order) -> Vec<u8> {
    let mut key = Vec::new();
    KeyCodec::new(ty, order).encode(datum, &mut key);
    key
}

fn generate_orders() -> impl Strategy<Value = Order> {
    any::<(bool, bool)>()
        .prop_map(|(is_descending, nulls_first)| Order { is_descending, nulls_first })
}

fn generate_integers() -> impl Strategy<Value = i64> {
    (any::<i64>(), 0..64).prop_map(|(number, shift)| number >> shift)
}

fn generate_byte_strings() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(prop::sample::select(vec![0, 1, 2, 0x61, 0xfe, 0xff]), 0..5)
}

fn generate_types() -> impl Strategy<Value = Type> {
    let with_array = |ty: &Type| [Some(ty.clone()), ty.to_array_type().ok()];
    prop::sample::select(Type::list_builtins().flat_map(with_array).flatten().collect::<Vec<_>>())
}

/// Checks the keys of two values that are known to compare as `expected`.
fn check_pair(ty: &Type, [a, b]: [&[u8]; 2], expected: Ordering, order: Order) {
    assert_eq!(ty.compare(a, b), expected);
    let [key_a, key_b, null] = [Some(a), Some(b), None].map(|datum| build_key(ty, datum, order));
    assert_eq!(key_a.cmp(&key_b), if order.is_descending { expected.reverse() } else { expected });
    assert_eq!(null < key_a, order.nulls_first);
    assert!(NOT_NULL_KEYS.contains(&key_a[0]));

    let codec = KeyCodec::new(ty, order);
    let concatenated_keys = [&*key_a, &null, &key_b].concat();
    let (mut rest, mut decoded) = (&concatenated_keys[..], Vec::new());
    codec.skip(&mut rest).unwrap();
    assert_eq!(codec.decode(&mut rest, &mut decoded), Ok(false));
    assert_eq!(rest, key_b);
    if codec.is_lossless() {
        assert_eq!(codec.decode(&mut rest, &mut decoded), Ok(true));
        assert_eq!((&*decoded, rest), (b, &[][..]));
    }

    let mut text = Vec::new();
    ty.write_text(a, &TextStyle::default(), &mut text).unwrap();
    assert_eq!(parse_value(ty, str::from_utf8(&text).unwrap()), a);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn integer_and_datetime_keys_preserve_order(a in generate_integers(), b in generate_integers(), order in generate_orders()) {
        check_pair(&Type::int8(), [&a.to_be_bytes(), &b.to_be_bytes()], a.cmp(&b), order);
        let (a, b) = (a >> 6, b >> 6);
        check_pair(&Type::timestamptz(), [&a.to_be_bytes(), &b.to_be_bytes()], a.cmp(&b), order);
        let (a, b) = (a as i16, b as i16);
        check_pair(&Type::int2(), [&a.to_be_bytes(), &b.to_be_bytes()], a.cmp(&b), order);
    }

    #[test]
    fn float_keys_preserve_order(a: f64, b: f64, c: f32, d: f32, order in generate_orders()) {
        check_pair(&Type::float8(), [&a.to_be_bytes(), &b.to_be_bytes()], a.partial_cmp(&b).unwrap(), order);
        check_pair(&Type::float4(), [&c.to_be_bytes(), &d.to_be_bytes()], c.partial_cmp(&d).unwrap(), order);
    }

    #[test]
    fn numeric_keys_preserve_order(a in generate_integers(), b in generate_integers(), x in 0..12_u32, y in 0..12_u32, order in generate_orders()) {
        let ty = Type::numeric();
        let expected = (i128::from(a) * 10_i128.pow(y)).cmp(&(i128::from(b) * 10_i128.pow(x)));
        check_pair(&ty, [&parse_value(&ty, &format!("{a}e-{x}")), &parse_value(&ty, &format!("{b}e-{y}"))], expected, order);
    }

    #[test]
    fn string_keys_preserve_order_and_prefixes(a in generate_byte_strings(), b in generate_byte_strings(), order in generate_orders()) {
        let ty = Type::bytea();
        check_pair(&ty, [&a, &b], a.cmp(&b), order);
        let mut prefix = Vec::new();
        KeyCodec::new(&ty, order).encode_prefix(&b, &mut prefix);
        let range = prefix.clone()..get_prefix_end(&prefix).unwrap();
        assert_eq!(range.contains(&build_key(&ty, Some(&a), order)), a.starts_with(&b));
    }

    #[test]
    fn network_keys_round_trip(a: std::net::IpAddr, b: std::net::IpAddr, bits in 0..=32, order in generate_orders()) {
        let ty = Type::inet();
        check_pair(&ty, [&parse_value(&ty, &format!("{a}/{bits}")), &parse_value(&ty, &format!("{b}/{bits}"))], a.cmp(&b), order);
    }

    #[test]
    fn invalid_input_causes_no_panic(
        ty in generate_types(),
        order in generate_orders(),
        text in r#"(\{|\}|\[|\]=|"|\\|,|:|-|\+|\.|e|T| |BC|é| days|[0-9]{1,22}|2024-01-02|[0-9]{7}-12-31){0,9}"#,
        words in prop::collection::vec(prop_oneof![-1..3, Just(i32::MAX), Just(i32::MIN), any::<i32>()], 0..8),
    ) {
        let binary: Vec<u8> = words.into_iter().flat_map(i32::to_be_bytes).collect();
        let style = TextStyle { zone: Zone::parse("America/New_York").unwrap(), ..Default::default() };
        for bytes in [text.as_bytes(), &binary] {
            let mut value = Vec::new();
            match ty.read_input(bytes, &style.zone, &mut value).or_else(|_| ty.read_binary(bytes, &mut value)) {
                Ok(()) => ty.write_text(&value, &style, &mut Vec::new()).unwrap(),
                Err(_) => assert!(value.is_empty()),
            }
            let _ = ty.write_json(bytes, &style, &mut Vec::new());
            let codec = KeyCodec::new(&ty, order);
            let _ = codec.decode(&mut &*bytes, &mut Vec::new());
            let _ = codec.skip(&mut &*bytes);
            let _ = Zone::parse(&text);
            codec.skip(&mut &*build_key(&ty, Some(bytes), order)).unwrap();
            let document = Expr::new_constant(Some(bytes), Type::jsonb());
            document.build_json_extraction(JsonStep::PathText, Expr::new_string("{0,a}")).unwrap();
        }
    }
}

#[test]
fn keys_have_their_documented_bytes() {
    let cases: [(Type, &str, &[u8]); 8] = [
        (Type::int4(), "236", b"\xf5"),
        (Type::int8(), "70000", b"\xf8\x01\x11\x70"),
        (Type::int2(), "-2", b"\x08\xfe"),
        (Type::text(), "a\u{1}", b"\x01a\x01\x02\x00"),
        (Type::numeric(), "-1.50", b"\x02\xf6\xfe\xfe\xeb\x77\xff"),
        (Type::float4(), "1", b"\xf9\x3f\x80\x00\x00"),
        (Type::date(), "2000-01-02", b"\x0a"),
        (Type::inet(), "10.0.0.1/8", b"\x04\x0a\0\0\0\x08\x0a\0\0\x01"),
    ];
    for (ty, text, expected) in cases {
        assert_eq!(
            build_key(&ty, Some(&parse_value(&ty, text)), Order::ASCENDING),
            expected,
            "{ty} {text}"
        );
    }
}

#[test]
fn key_codec_depends_on_type_collation_and_direction() {
    let build_text_type = |locale: &str, is_deterministic| {
        let collation =
            CollationMetadata { locale: locale.into(), is_deterministic, ..Default::default() };
        let database = DatabaseMetadata { encoding: "UTF8".into(), collation }.into();
        Type::from_metadata(&TypeMetadata {
            oid: Type::text().get_oid(),
            database,
            ..Default::default()
        })
    };
    let [c_text, english_text, nondeterministic_text] =
        [("C", true), ("en_US.UTF-8", true), ("und-u-ks-level2", false)]
            .map(|(locale, is_deterministic)| build_text_type(locale, is_deterministic));
    let get_capability = |ty: &Type| KeyCodec::new_ascending(ty).get_capability();
    assert_eq!(get_capability(&c_text), KeyCapability::Order);
    assert_eq!(get_capability(&english_text), KeyCapability::Equality);
    assert_eq!(get_capability(&nondeterministic_text), KeyCapability::None);
    assert_eq!(get_capability(&Type::bytea()), KeyCapability::Order);
    assert_eq!(get_capability(&Type::jsonb()), KeyCapability::None);

    for (left, right, right_order, expected) in [
        (Type::int2(), Type::int8(), Order::ASCENDING, true),
        (Type::int8(), Type::int8(), Order::DESCENDING, false),
        (Type::int8(), Type::timestamp(), Order::ASCENDING, false),
        (Type::text(), Type::bpchar(), Order::ASCENDING, false),
        (c_text, english_text, Order::ASCENDING, true),
    ] {
        let is_compatible =
            KeyCodec::new_ascending(&left).is_compatible_with(KeyCodec::new(&right, right_order));
        assert_eq!(is_compatible, expected, "{left:?}, {right:?} {right_order:?}");
    }
}

#[test]
fn binding_narrows_comparison_bound_to_column_type() {
    let column = Expr::new_column(3, Type::int4());
    let condition = Expr::build_comparison(
        Comparison::Gt,
        Expr::new_parameter(0, Type::numeric()),
        column.clone(),
    )
    .unwrap();
    assert!(!condition.is_bound());
    let bound =
        condition.bind(&[Some(&parse_value(&Type::numeric(), "2.5"))], &Zone::new_utc()).unwrap();
    assert_eq!(
        Ok(&bound),
        Expr::build_comparison(Comparison::LtEq, column, Expr::parse_number("2").unwrap()).as_ref()
    );
}

#[test]
fn binary_numerics_are_canonicalized() {
    let padded = [4, 1, 0, 2, 0, 7, 1299, 0].map(u16::to_be_bytes);
    let mut value = Vec::new();
    Type::numeric().read_binary(padded.as_flattened(), &mut value).unwrap();
    assert_eq!(value, parse_value(&Type::numeric(), "7.12"));
}

#[test]
fn expressions_that_exceed_size_limits_are_rejected() {
    let (column, megabyte) = (Expr::new_column(0, Type::text()), "a".repeat(1 << 20));
    let repeated_parameter =
        column.clone().build_in_list(vec![Expr::new_parameter(0, Type::text()); 33]).unwrap();
    for result in [
        repeated_parameter.bind(&[Some(megabyte.as_bytes())], &Zone::new_utc()),
        column.clone().build_like(Expr::new_string(&megabyte), None),
        column.clone().build_is_null().unwrap().build_in_list(vec![
            Expr::new_column(
                1,
                Type::bool()
            );
            2
        ]),
        Expr::parse_number("1e131071").unwrap().cast_to(&Type::text()),
        Expr::new_string("").cast_to(&Type::from_sql_name("char(10485760)").unwrap()),
    ] {
        assert_eq!(result.unwrap_err().get_sqlstate().as_str(), "0A000");
    }
}

#[test]
fn name_of_unknown_encoded_length_is_read_in_binary_but_not_truncated() {
    let database = DatabaseMetadata { encoding: "EUC_JP".into(), collation: Default::default() };
    let metadata = TypeMetadata {
        oid: Type::name_type().get_oid(),
        database: database.into(),
        ..Default::default()
    };
    let (ty, long_name) = (Type::from_metadata(&metadata), "あ".repeat(31));
    assert_eq!(ty.read_binary(long_name.as_bytes(), &mut Vec::new()), Ok(()));
    for ty in [ty, Type::name_type()] {
        let read_input = |text: &str| {
            let mut value = Vec::new();
            ty.read_input(text.as_bytes(), &Zone::new_utc(), &mut value).map(|()| value.len())
        };
        assert_eq!((read_input("あ"), read_input(&"a".repeat(70))), (Ok(3), Ok(63)));
        assert_eq!(read_input(&long_name).unwrap_err().get_sqlstate().as_str(), "0A000");
    }
}
