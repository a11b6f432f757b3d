//! The types of parameters. As in Postgres, the first use that gives one a type decides it.

use outrigger_value::{Datum, Expr, Kind, Type};

use crate::error::Result;
use crate::limits::MAX_BOUND_PARAMETER_BYTES;
use outrigger_pg::{ClientError, SqlState};

#[derive(Default)]
pub struct ParameterInference {
    types: Vec<Option<Type>>,
    use_counts: Vec<usize>,
    /// Whether `type_parameter` has returned an untyped parameter.
    is_inferring: bool,
    /// The declared types, if the parameters replace literals. Each use of a literal is typed by
    /// itself, so the inferred `types` do not apply to a later use.
    literal_types: Option<Vec<Option<Type>>>,
}

impl ParameterInference {
    pub fn new(declared_types: Vec<Option<Type>>) -> Self {
        ParameterInference {
            use_counts: vec![0; declared_types.len()],
            types: declared_types,
            ..ParameterInference::default()
        }
    }

    pub fn enable_literal_mode(&mut self) {
        self.literal_types = Some(self.types.clone());
    }

    pub fn type_parameter(&mut self, index: usize) -> Result<Expr> {
        if self.types.len() <= index {
            self.types.resize(index + 1, None);
            self.use_counts.resize(index + 1, 0);
        }
        self.use_counts[index] += 1;
        let untyped_parameter = Expr::new_parameter(index, Type::unknown());
        match self.literal_types.as_ref().unwrap_or(&self.types).get(index).and_then(Option::as_ref)
        {
            // A cast sets the type without inheriting the collation of another use.
            Some(ty) => Ok(untyped_parameter.cast_to(ty)?),
            None => {
                self.is_inferring = true;
                Ok(untyped_parameter)
            }
        }
    }

    /// Records the types that `expr` has given its parameters, and returns it.
    pub fn record_types(&mut self, expr: Expr) -> Result<Expr> {
        if !self.is_inferring {
            return Ok(expr);
        }
        for (index, ty) in expr.list_parameters() {
            match &self.types[index] {
                _ if ty.get_kind() == Kind::Unknown => {}
                Some(known_type) if known_type.get_oid() == ty.get_oid() => {}
                Some(_) => {
                    let message =
                        format!("inconsistent types deduced for parameter ${}", index + 1);
                    return Err(ClientError::new(SqlState::AMBIGUOUS_PARAMETER, message));
                }
                None => self.types[index] = Some(ty.to_base_type()),
            }
        }
        Ok(expr)
    }

    pub fn into_parameters(self) -> Result<Parameters> {
        let require_type = |(index, ty): (usize, Option<Type>)| {
            ty.ok_or_else(|| {
                let message = format!("could not determine data type of parameter ${}", index + 1);
                ClientError::new(SqlState::INDETERMINATE_DATATYPE, message)
            })
        };
        let types = self.types.into_iter().enumerate().map(require_type).collect::<Result<_>>()?;
        Ok(Parameters { types, use_counts: ParameterUseCounts(self.use_counts) })
    }
}

pub struct Parameters {
    pub types: Vec<Type>,
    pub use_counts: ParameterUseCounts,
}

/// How often a statement uses each of its parameters.
#[derive(Clone, Debug)]
pub struct ParameterUseCounts(Vec<usize>);

impl ParameterUseCounts {
    /// Refuses the wrong number of values, and values whose copies would take too much memory.
    pub fn check_values(&self, values: &[Datum<'_>]) -> Result<()> {
        if values.len() != self.0.len() {
            let (actual_count, expected_count) = (values.len(), self.0.len());
            let message = format!(
                "{actual_count} parameters were given, but the statement has {expected_count}"
            );
            return Err(ClientError::new(SqlState::PROTOCOL_VIOLATION, message));
        }
        let sizes = values
            .iter()
            .zip(&self.0)
            .map(|(value, use_count)| value.map_or(0, <[u8]>::len) * use_count);
        if sizes.sum::<usize>() > MAX_BOUND_PARAMETER_BYTES {
            let message =
                format!("the parameters take more than {MAX_BOUND_PARAMETER_BYTES} bytes");
            return Err(ClientError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
                .with_hint("Split the lookup."));
        }
        Ok(())
    }
}
