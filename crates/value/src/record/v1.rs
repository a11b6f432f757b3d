//! The records of format 1.

use serde::{Deserialize, Serialize};

use super::tagged::{tagged_enum, unit_enum_record};
use crate::case::CaseRule;
use crate::{Case, CaseMap, Comparison, JsonStep, Kind, Order};

#[derive(Clone, Debug, Deserialize)]
pub struct TypeRecord {
    pub(super) kind: KindRecord,
    pub(super) oid: u32,
    pub(super) array_oid: u32,
    pub(super) typmod: i32,
    pub(super) size: i16,
    pub(super) name: String,
    pub(super) domain: Option<(u32, String)>,
    pub(super) composite: bool,
    pub(super) has_send_function: bool,
    pub(super) locale: LocaleRecord<CaseMapRecord>,
    pub(super) parts: Vec<TypeRecord>,
    pub(super) labels: Vec<LabelRecord>,
    pub(super) trace: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct ExprRecord {
    pub(super) op: OpRecord,
    pub(super) args: Vec<ExprRecord>,
    pub(super) ty: TypeRecord,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct OrderRecord {
    descending: bool,
    nulls_first: bool,
}

/// `Map` is the format's record of a case map.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct LocaleRecord<Map> {
    pub database: Option<DatabaseRecord<Map>>,
    pub collation: Option<CollationRecord<Map>>,
    pub explicit: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct DatabaseRecord<Map> {
    pub encoding: String,
    pub collation: CollationRecord<Map>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct CollationRecord<Map> {
    pub name: String,
    pub by_bytes: bool,
    pub deterministic: bool,
    pub case: Option<Map>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct CaseMapRecord {
    pub rule: RuleRecord,
    pub lower: Vec<ShiftRecord>,
    pub upper: Vec<ShiftRecord>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ShiftRecord {
    pub first: u32,
    pub last: u32,
    pub shift: i32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct LabelRecord {
    pub text: String,
    pub oid: u32,
    pub rank: i64,
    pub xmin: u32,
}

unit_enum_record!(enum KindRecord for Kind {
    0 => Unknown, 1 => Opaque, 2 => Bool, 3 => Int2, 4 => Int4, 5 => Int8, 6 => Numeric,
    7 => Float4, 8 => Float8, 9 => Date, 10 => Timestamp, 11 => TimestampTz, 12 => Time,
    13 => TimeTz, 14 => Interval, 15 => Oid, 16 => Text, 17 => Varchar, 18 => Char, 19 => Name,
    20 => Citext, 21 => Bytea, 22 => Uuid, 23 => Inet, 24 => Cidr, 25 => Json, 26 => Jsonb,
    27 => Enum, 28 => Array,
});
unit_enum_record!(enum RuleRecord for CaseRule { 0 => Ascii, 1 => Simple, 2 => Full, });
unit_enum_record!(enum CaseRecord for Case { 0 => Lower, 1 => Upper, });
unit_enum_record!(enum ComparisonRecord for Comparison {
    0 => Eq, 1 => NotEq, 2 => Lt, 3 => LtEq, 4 => Gt, 5 => GtEq,
});
unit_enum_record!(enum JsonStepRecord for JsonStep {
    0 => Field, 1 => FieldText, 2 => Path, 3 => PathText,
});

tagged_enum!(enum OpRecord {
    0 => Column(position: usize),
    1 => Constant(value: Option<Vec<u8>>),
    2 => Parameter(index: usize),
    3 => Cast,
    4 => Compare(comparison: ComparisonRecord),
    5 => NotDistinct,
    6 => Any,
    7 => In(values: Vec<Vec<u8>>, has_null: bool),
    8 => Array,
    9 => IsNull,
    10 => Is(truth: bool),
    11 => And,
    12 => Or,
    13 => Not,
    14 => Like(escape: Option<char>),
    15 => ChangeCase(case: CaseRecord, map: Option<CaseMapRecord>),
    16 => Coalesce,
    17 => Json(step: JsonStepRecord),
    18 => Concat,
});

impl From<OrderRecord> for Order {
    fn from(OrderRecord { descending, nulls_first }: OrderRecord) -> Order {
        Order { is_descending: descending, nulls_first }
    }
}

impl From<&Order> for OrderRecord {
    fn from(&Order { is_descending: descending, nulls_first }: &Order) -> OrderRecord {
        OrderRecord { descending, nulls_first }
    }
}

/// In format 1, the runs are differences from the Unicode tables of the compiler that built the
/// writer. If those were later than Unicode 17, some runs only revert their additions, and are
/// dropped here.
impl From<CaseMapRecord> for CaseMap {
    fn from(record: CaseMapRecord) -> CaseMap {
        let expand_run = |ShiftRecord { first, last, shift }| {
            (first..=last).map_while(char::from_u32).map(move |letter| (letter, shift))
        };
        let [lower, upper] =
            [record.lower, record.upper].map(|runs| runs.into_iter().flat_map(expand_run));
        CaseMap::from_shifts(record.rule.into(), lower, upper)
    }
}
