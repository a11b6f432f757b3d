//! Substitutes parameter values and the session's time zone into an expression.

use super::{Expr, Op};
use crate::budget::{NODE_WORK, charge_bytes, charge_work};
use crate::error::refuse;
use crate::{Datum, Kind, Result, ValueError, Zone};

const MAX_PARAMETER_BYTES: usize = 32 << 20;

/// Postgres reads a statement's literals when it is prepared, and converts values when it runs.
#[derive(Clone, Copy)]
pub struct BindZones<'a> {
    pub prepare_zone: &'a Zone,
    pub execution_zone: &'a Zone,
}

impl<'a> From<&'a Zone> for BindZones<'a> {
    fn from(zone: &'a Zone) -> Self {
        BindZones { prepare_zone: zone, execution_zone: zone }
    }
}

impl Expr {
    /// Substitutes `parameters` and folds every subexpression that reads no column. Each value is in
    /// canonical form, and of the type that [`Expr::list_parameters`] reports.
    pub fn bind<'z>(
        &self,
        parameters: &[Datum<'_>],
        zones: impl Into<BindZones<'z>>,
    ) -> Result<Expr> {
        let (mut parameter_bytes, mut node_count) = (0, 0);
        self.visit_nodes(&mut |expr| {
            node_count += 1;
            if let Op::Parameter(index) = expr.op {
                parameter_bytes += parameters.get(index).copied().flatten().map_or(0, <[u8]>::len);
            }
        });
        charge_work(node_count * NODE_WORK + parameter_bytes)?;
        if parameter_bytes > MAX_PARAMETER_BYTES {
            refuse!(
                "the parameters, counted once for each use, exceed {} MB",
                MAX_PARAMETER_BYTES >> 20
            );
        }
        self.bind_recursively(parameters, zones.into())
    }

    fn bind_recursively(&self, parameters: &[Datum<'_>], zones: BindZones<'_>) -> Result<Expr> {
        charge_bytes(size_of::<Expr>() + self.op.estimate_heap_bytes())?;
        match self.op {
            Op::Parameter(index) => match parameters.get(index) {
                Some(&value) => Ok(Expr::new_constant(value, self.ty.clone())),
                None => Err(ValueError::MissingParameter(index + 1)),
            },
            Op::ChangeCase(_, None) => {
                refuse!("lower and upper of a constant are supported only against a text column")
            }
            _ => {
                let reads_literal =
                    self.op == Op::Cast && self.args[0].ty.get_kind() == Kind::Unknown;
                let zone = if reads_literal { zones.prepare_zone } else { zones.execution_zone };
                let args = self.args.iter().map(|arg| arg.bind_recursively(parameters, zones));
                let args = args.collect::<Result<_>>()?;
                Expr { op: self.op.clone(), args, ty: self.ty.clone() }.fold_root(Some(zone))
            }
        }
    }

    /// Whether the expression can be evaluated: it depends on no parameter and no time zone.
    pub fn is_bound(&self) -> bool {
        let needs_binding = match (&self.op, &self.args[..]) {
            (Op::Constant(_), _) => false,
            (Op::Compare(_) | Op::NotDistinct, [left, right])
                if !left.ty.is_comparable_with(&right.ty) =>
            {
                true
            }
            (Op::Any, _) => true,
            _ => !self.has_column_reference(),
        };
        !needs_binding && self.args.iter().all(Expr::is_bound)
    }
}
