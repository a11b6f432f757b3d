//! The records of format 2.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::tagged::{tagged_enum, unit_enum_record};
pub use super::v1::OrderRecord;
use super::v1::{
    self, CaseRecord, CollationRecord, ComparisonRecord, DatabaseRecord, JsonStepRecord,
    KindRecord, LabelRecord, LocaleRecord, ShiftRecord,
};
use crate::case::{CodePointRun, SigmaContext};
use crate::collation::{Collation, Database, Locale};
use crate::types::{Label, TypeDescriptor};
use crate::{CaseMap, Expr, Op, Type};
use outrigger_pg::Oid;

#[derive(Clone, Debug, Serialize, Deserialize)]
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
    pub(super) has_mutable_output: bool,
    pub(super) locale: LocaleRecord<CaseMapRecord>,
    pub(super) parts: Vec<TypeRecord>,
    pub(super) labels: Vec<LabelRecord>,
    pub(super) trace: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExprRecord {
    pub(super) op: OpRecord,
    pub(super) args: Vec<ExprRecord>,
    pub(super) ty: TypeRecord,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct CaseMapRecord {
    letters: v1::CaseMapRecord,
    /// Each run is its first and last code point, and their context.
    sigma_contexts: Option<Vec<(u32, u32, SigmaContextRecord)>>,
}

unit_enum_record!(enum SigmaContextRecord for SigmaContext {
    0 => Uncased, 1 => Cased, 2 => Ignorable,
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
    19 => Host,
});

impl From<&Type> for TypeRecord {
    fn from(Type(descriptor): &Type) -> TypeRecord {
        TypeRecord {
            kind: descriptor.kind.into(),
            oid: descriptor.oid.0,
            array_oid: descriptor.array_oid.0,
            typmod: descriptor.typmod,
            size: descriptor.size,
            name: descriptor.name.clone(),
            domain: descriptor.domain.as_ref().map(|(oid, name)| (oid.0, name.clone())),
            composite: descriptor.is_composite,
            has_send_function: descriptor.has_send_function,
            has_mutable_output: descriptor.has_mutable_output,
            locale: (&descriptor.locale).into(),
            parts: descriptor.component_types.iter().map(Into::into).collect(),
            labels: descriptor.labels.iter().map(Into::into).collect(),
            trace: descriptor.ddl_marker.clone(),
        }
    }
}

impl From<TypeRecord> for Type {
    fn from(record: TypeRecord) -> Type {
        let to_label = |LabelRecord { text, oid, rank, xmin }| Label {
            text,
            oid: Oid(oid),
            sort_key: rank,
            xmin,
        };
        Type(Arc::new(TypeDescriptor {
            kind: record.kind.into(),
            oid: Oid(record.oid),
            array_oid: Oid(record.array_oid),
            typmod: record.typmod,
            size: record.size,
            name: record.name,
            domain: record.domain.map(|(oid, name)| (Oid(oid), name)),
            is_composite: record.composite,
            has_send_function: record.has_send_function,
            has_mutable_output: record.has_mutable_output,
            locale: record.locale.into_locale(),
            component_types: record.parts.into_iter().map(Into::into).collect(),
            labels: record.labels.into_iter().map(to_label).collect(),
            ddl_marker: record.trace,
        }))
    }
}

impl From<&Expr> for ExprRecord {
    fn from(expr: &Expr) -> ExprRecord {
        let op = match expr.get_op().clone() {
            Op::Column(position) => OpRecord::Column(position),
            Op::Constant(value) => OpRecord::Constant(value),
            Op::Parameter(index) => OpRecord::Parameter(index),
            Op::Cast => OpRecord::Cast,
            Op::Compare(comparison) => OpRecord::Compare(comparison.into()),
            Op::NotDistinct => OpRecord::NotDistinct,
            Op::Any => OpRecord::Any,
            Op::In { values, has_null } => OpRecord::In(values, has_null),
            Op::Array => OpRecord::Array,
            Op::IsNull => OpRecord::IsNull,
            Op::Is(truth) => OpRecord::Is(truth),
            Op::And => OpRecord::And,
            Op::Or => OpRecord::Or,
            Op::Not => OpRecord::Not,
            Op::Like { escape } => OpRecord::Like(escape),
            Op::ChangeCase(case, map) => {
                OpRecord::ChangeCase(case.into(), map.as_ref().map(Into::into))
            }
            Op::Coalesce => OpRecord::Coalesce,
            Op::Json(step) => OpRecord::Json(step.into()),
            Op::Concat => OpRecord::Concat,
            Op::Host => OpRecord::Host,
        };
        let args = expr.get_args().iter().map(Into::into).collect();
        ExprRecord { op, args, ty: expr.get_result_type().into() }
    }
}

impl From<ExprRecord> for Expr {
    fn from(record: ExprRecord) -> Expr {
        let op = match record.op {
            OpRecord::Column(position) => Op::Column(position),
            OpRecord::Constant(value) => Op::Constant(value),
            OpRecord::Parameter(index) => Op::Parameter(index),
            OpRecord::Cast => Op::Cast,
            OpRecord::Compare(comparison) => Op::Compare(comparison.into()),
            OpRecord::NotDistinct => Op::NotDistinct,
            OpRecord::Any => Op::Any,
            OpRecord::In(values, has_null) => Op::In { values, has_null },
            OpRecord::Array => Op::Array,
            OpRecord::IsNull => Op::IsNull,
            OpRecord::Is(truth) => Op::Is(truth),
            OpRecord::And => Op::And,
            OpRecord::Or => Op::Or,
            OpRecord::Not => Op::Not,
            OpRecord::Like(escape) => Op::Like { escape },
            OpRecord::ChangeCase(case, map) => Op::ChangeCase(case.into(), map.map(Into::into)),
            OpRecord::Coalesce => Op::Coalesce,
            OpRecord::Json(step) => Op::Json(step.into()),
            OpRecord::Concat => Op::Concat,
            OpRecord::Host => Op::Host,
        };
        Expr::from_parts(op, record.args.into_iter().map(Into::into).collect(), record.ty.into())
    }
}

impl From<&Label> for LabelRecord {
    fn from(label: &Label) -> LabelRecord {
        LabelRecord {
            text: label.text.clone(),
            oid: label.oid.0,
            rank: label.sort_key,
            xmin: label.xmin,
        }
    }
}

impl<Map: for<'a> From<&'a CaseMap>> From<&Locale> for LocaleRecord<Map> {
    fn from(locale: &Locale) -> Self {
        let to_record = |collation: &Collation| CollationRecord {
            name: collation.name.clone(),
            by_bytes: collation.is_bytewise,
            deterministic: collation.is_deterministic,
            case: collation.case_map.as_ref().map(Map::from),
        };
        LocaleRecord {
            database: locale.database.as_deref().map(|Database { encoding, collation }| {
                DatabaseRecord { encoding: encoding.clone(), collation: to_record(collation) }
            }),
            collation: locale.collation.as_deref().map(to_record),
            explicit: locale.is_explicit,
        }
    }
}

impl<Map: Into<CaseMap>> LocaleRecord<Map> {
    pub(super) fn into_locale(self) -> Locale {
        let to_collation = |record: CollationRecord<Map>| Collation {
            name: record.name,
            is_bytewise: record.by_bytes,
            is_deterministic: record.deterministic,
            case_map: record.case.map(Into::into),
        };
        Locale {
            database: self.database.map(|DatabaseRecord { encoding, collation }| {
                Arc::new(Database { encoding, collation: to_collation(collation) })
            }),
            collation: self.collation.map(|record| Arc::new(to_collation(record))),
            is_explicit: self.explicit,
        }
    }
}

impl From<&CaseMap> for v1::CaseMapRecord {
    fn from(map: &CaseMap) -> Self {
        let to_record =
            |&CodePointRun { first, last, value }| ShiftRecord { first, last, shift: value };
        v1::CaseMapRecord {
            rule: map.rule.into(),
            lower: map.lower.iter().map(to_record).collect(),
            upper: map.upper.iter().map(to_record).collect(),
        }
    }
}

impl From<&CaseMap> for CaseMapRecord {
    fn from(map: &CaseMap) -> CaseMapRecord {
        let to_record = |run: &CodePointRun<SigmaContext>| (run.first, run.last, run.value.into());
        CaseMapRecord {
            letters: map.into(),
            sigma_contexts: (map.sigma_contexts.as_ref())
                .map(|runs| runs.iter().map(to_record).collect()),
        }
    }
}

impl From<CaseMapRecord> for CaseMap {
    fn from(CaseMapRecord { letters, sigma_contexts }: CaseMapRecord) -> CaseMap {
        let to_shift =
            |ShiftRecord { first, last, shift }| CodePointRun { first, last, value: shift };
        let to_context = |(first, last, context): (_, _, SigmaContextRecord)| CodePointRun {
            first,
            last,
            value: context.into(),
        };
        CaseMap {
            rule: letters.rule.into(),
            lower: letters.lower.into_iter().map(to_shift).collect(),
            upper: letters.upper.into_iter().map(to_shift).collect(),
            sigma_contexts: sigma_contexts
                .map(|runs| Arc::new(runs.into_iter().map(to_context).collect())),
        }
    }
}
