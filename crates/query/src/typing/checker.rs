//! The state that the expressions of one statement share while they are typed.

use outrigger_index::catalog::Column;
use outrigger_pg::Oid;
use outrigger_value::Type;

use super::parameters::{ParameterInference, Parameters};
use super::session::{SearchPath, Session, SessionDependencies};
use crate::PlanContext;
use crate::error::{Result, make_unsupported_error};

pub struct TypeChecker<'a> {
    /// A statement can name the types of these columns, in addition to the built-in types.
    columns: &'a [Column],
    /// Any string type of the database, which provides the default collation.
    pub(super) text_type: Option<&'a Type>,
    /// `None` for an index definition.
    pub(super) session: Option<Session<'a>>,
    pub dependencies: SessionDependencies,
    pub(super) inference: ParameterInference,
}

impl<'a> TypeChecker<'a> {
    pub fn new(columns: &'a [Column], declared_types: &[Oid]) -> Result<Self> {
        let mut type_checker = TypeChecker {
            columns,
            text_type: columns.iter().map(|column| &column.ty).find(|ty| ty.get_kind().is_string()),
            session: None,
            dependencies: SessionDependencies::default(),
            inference: ParameterInference::default(),
        };
        let declared_types =
            declared_types.iter().map(|&oid| type_checker.resolve_declared_type(oid));
        type_checker.inference = ParameterInference::new(declared_types.collect::<Result<_>>()?);
        Ok(type_checker)
    }

    pub fn enable_literal_mode(&mut self) {
        self.inference.enable_literal_mode();
    }

    pub fn into_parameters(self) -> Result<Parameters> {
        self.inference.into_parameters()
    }

    /// Resolves names as the session of `context` does.
    pub fn with_session(self, context: &PlanContext<'a>) -> Self {
        let defaults = &context.metadata.defaults;
        let search_path = SearchPath::new(context.search_path, context.user);
        let text_type = defaults.names.text_type.as_ref().or(self.text_type);
        TypeChecker { session: Some(Session { defaults, search_path }), text_type, ..self }
    }

    /// The types of the table's columns, and of their elements, without domains.
    pub(super) fn list_column_types(&self) -> impl Iterator<Item = Type> {
        let types = self.columns.iter().map(|column| &column.ty);
        types.clone().chain(types.filter_map(Type::get_element_type)).map(Type::to_base_type)
    }

    fn resolve_declared_type(&self, oid: Oid) -> Result<Option<Type>> {
        if oid == Oid(0) || oid == Type::unknown().get_oid() {
            return Ok(None);
        }
        let find_column_type = || {
            let domain = self.columns.iter().find(|column| column.ty.get_declared_oid() == oid);
            let mut column_types = self
                .list_column_types()
                .flat_map(|ty| [ty.to_array_type().ok(), Some(ty)])
                .flatten();
            domain
                .map(|column| column.ty.to_base_type())
                .or_else(|| column_types.find(|ty| ty.get_oid() == oid))
        };
        let ty = Type::from_oid(oid).or_else(find_column_type);
        ty.map(Some).ok_or_else(|| {
            make_unsupported_error(format!("a parameter of the type with OID {oid}"))
        })
    }
}
