//! Reads the records of format 1 by converting them to those of format 2.

use super::v1::{ExprRecord, OpRecord, TypeRecord};
use super::v2;
use crate::{CaseMap, Expr, Type};

impl From<TypeRecord> for Type {
    fn from(record: TypeRecord) -> Type {
        v2::TypeRecord::from(record).into()
    }
}

impl From<ExprRecord> for Expr {
    fn from(record: ExprRecord) -> Expr {
        v2::ExprRecord::from(record).into()
    }
}

impl From<TypeRecord> for v2::TypeRecord {
    fn from(record: TypeRecord) -> v2::TypeRecord {
        v2::TypeRecord {
            kind: record.kind,
            oid: record.oid,
            array_oid: record.array_oid,
            typmod: record.typmod,
            size: record.size,
            name: record.name,
            domain: record.domain,
            composite: record.composite,
            has_send_function: record.has_send_function,
            has_mutable_output: false,
            locale: (&record.locale.into_locale()).into(),
            parts: record.parts.into_iter().map(Into::into).collect(),
            labels: record.labels,
            trace: record.trace,
        }
    }
}

impl From<ExprRecord> for v2::ExprRecord {
    fn from(record: ExprRecord) -> v2::ExprRecord {
        use v2::OpRecord as New;
        let op = match record.op {
            OpRecord::Column(position) => New::Column(position),
            OpRecord::Constant(value) => New::Constant(value),
            OpRecord::Parameter(index) => New::Parameter(index),
            OpRecord::Cast => New::Cast,
            OpRecord::Compare(comparison) => New::Compare(comparison),
            OpRecord::NotDistinct => New::NotDistinct,
            OpRecord::Any => New::Any,
            OpRecord::In(values, has_null) => New::In(values, has_null),
            OpRecord::Array => New::Array,
            OpRecord::IsNull => New::IsNull,
            OpRecord::Is(truth) => New::Is(truth),
            OpRecord::And => New::And,
            OpRecord::Or => New::Or,
            OpRecord::Not => New::Not,
            OpRecord::Like(escape) => New::Like(escape),
            OpRecord::ChangeCase(case, map) => {
                New::ChangeCase(case, map.map(|map| (&CaseMap::from(map)).into()))
            }
            OpRecord::Coalesce => New::Coalesce,
            OpRecord::Json(step) => New::Json(step),
            OpRecord::Concat => New::Concat,
        };
        let args = record.args.into_iter().map(Into::into).collect();
        v2::ExprRecord { op, args, ty: record.ty.into() }
    }
}
