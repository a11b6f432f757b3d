//! Runs Postgres's parser on the tokens of one statement, with bounded stack and memory.
//!
//! A parse tree takes kilobytes for each token. So a long list after `IN` or `ARRAY` is replaced by
//! a placeholder, and its items are parsed and converted one batch at a time.

use pg_query::protobuf::{self, DefElem, a_const::Val};
use pg_query::{NodeEnum, ParserOptions};

use super::complexity::check_complexity;
use super::scanner::{Token, TokenKind};
use super::threads::call_pg_query;
use crate::error::{Result, make_syntax_error, make_unsupported_error};

/// A list is parsed in batches of about this many tokens.
const LIST_BATCH_SIZE: usize = 1 << 10;
/// An upper bound of the memory of a parse tree, in its C, serialized and decoded forms together.
const TREE_BYTES_PER_TOKEN: usize = 4 << 10;
/// An upper bound of the stack that one level of a parse tree takes in any stage. The
/// maximum is about 30 kB, for decoding in an unoptimized build.
const STACK_BYTES_PER_LEVEL: usize = 48 << 10;
/// The stack that `pg_query` assumes to be available, whatever the statement.
const MIN_STACK_BYTES: usize = 640 << 10;

/// Receives the peak number of bytes that parsing will use, and fails if they are not available.
pub type ReserveMemory<'a> = &'a dyn Fn(usize) -> Result<()>;

/// The text that the locations in a parse tree refer to.
pub struct ParserInput<'a> {
    /// The tokens, with one space in place of any white space or comment.
    text: String,
    /// The offset in `text` of each placeholder, in order, and the tokens that it replaces.
    long_lists: Vec<(usize, &'a [Token<'a>])>,
    reserve_memory: ReserveMemory<'a>,
    /// Includes the trees that this one is a batch of.
    tree_bytes: usize,
}

/// Parses `tokens` as one statement, and returns what `convert` makes of its tree.
pub fn parse_statement<T>(
    tokens: &[Token<'_>],
    reserve_memory: ReserveMemory<'_>,
    convert: impl FnOnce(&NodeEnum, &ParserInput<'_>) -> Result<T>,
) -> Result<T> {
    ParserInput::new(reserve_memory, 0).parse_tokens("", tokens, "", convert)
}

/// Like [`parse_statement`], for a few tokens that form a statement between `prefix` and `suffix`.
pub fn parse_fragment<T>(
    prefix: &str,
    tokens: &[Token<'_>],
    suffix: &str,
    convert: impl FnOnce(&NodeEnum) -> Option<T>,
) -> Option<T> {
    let input = ParserInput::new(&|_| Ok(()), 0);
    input.parse_tokens(prefix, tokens, suffix, |tree, _| Ok(convert(tree))).ok()?
}

impl<'a> ParserInput<'a> {
    fn new(reserve_memory: ReserveMemory<'a>, tree_bytes: usize) -> Self {
        ParserInput { text: String::new(), long_lists: Vec::new(), reserve_memory, tree_bytes }
    }

    fn parse_tokens<T>(
        mut self,
        prefix: &str,
        mut tokens: &'a [Token<'a>],
        suffix: &str,
        convert: impl FnOnce(&NodeEnum, &ParserInput<'_>) -> Result<T>,
    ) -> Result<T> {
        let stack_bytes = MIN_STACK_BYTES + STACK_BYTES_PER_LEVEL * check_complexity(tokens)?;
        self.text.push_str(prefix);
        let mut previous_kind = TokenKind::Nul;
        while let Some(token) = tokens.split_off_first() {
            self.text.extend([if token.follows_space { " " } else { "" }, &token.text]);
            self.tree_bytes += TREE_BYTES_PER_TOKEN;
            if let (TokenKind::InP, TokenKind::Ascii40) | (TokenKind::Array, TokenKind::Ascii91) =
                (previous_kind, token.kind)
                && let Some(list) = find_long_list(tokens)
            {
                self.long_lists.push((self.text.len(), list));
                self.text.push_str("NULL");
                tokens = &tokens[list.len()..];
            }
            previous_kind = token.kind;
        }
        self.text.push_str(suffix);
        (self.reserve_memory)(self.tree_bytes)?;
        // `parse` may run on another thread. Converting and dropping the tree recurse on this one.
        let parse = move |text: &str| {
            let parse = || pg_query::parse(text, ParserOptions::DEFAULT);
            stacker::maybe_grow(stack_bytes, stack_bytes, parse)
        };
        let outer_stack_bytes = stack_bytes + STACK_BYTES_PER_LEVEL;
        stacker::maybe_grow(outer_stack_bytes, outer_stack_bytes, || {
            let statements = call_pg_query(&self.text, parse)?.protobuf.stmts;
            convert(get_node(statements.first().and_then(|raw| raw.stmt.as_deref()))?, &self)
        })
    }

    /// Converts the `items` of an `IN` list or an array, or the long list that they stand for.
    pub(super) fn convert_list<T>(
        &self,
        items: &[protobuf::Node],
        convert: &dyn Fn(&protobuf::Node, &ParserInput<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let Some(mut tokens) = self.find_replaced_list(items) else {
            return items.iter().map(|item| convert(item, self)).collect();
        };
        let mut converted_items = Vec::new();
        loop {
            let batch_length = list_outer_tokens(tokens)
                .find(|&(index, kind)| kind == TokenKind::Ascii44 && index >= LIST_BATCH_SIZE)
                .map_or(tokens.len(), |(index, _)| index);
            let (batch, rest) = tokens.split_at(batch_length);
            let batch_input = ParserInput::new(self.reserve_memory, self.tree_bytes);
            batch_input.parse_tokens("CALL f(COALESCE(", batch, "))", |tree, input| {
                if let NodeEnum::CallStmt(call) = tree
                    && let Some(function) = &call.funccall
                    && let NodeEnum::CoalesceExpr(list) = get_node(function.args.first())?
                {
                    return list.args.iter().try_for_each(|item| {
                        convert(item, input).map(|item| converted_items.push(item))
                    });
                }
                Err(make_syntax_error("syntax error in a list"))
            })?;
            let [_comma, rest @ ..] = rest else { return Ok(converted_items) };
            tokens = rest;
        }
    }

    fn find_replaced_list(&self, items: &[protobuf::Node]) -> Option<&'a [Token<'a>]> {
        let Some(NodeEnum::AConst(placeholder)) = &items.first()?.node else { return None };
        let offset = usize::try_from(placeholder.location).ok()?;
        let index = self.long_lists.binary_search_by_key(&offset, |(offset, _)| *offset).ok()?;
        Some(self.long_lists[index].1)
    }

    /// The text from a node's `location` on. It is empty for a node that the grammar added.
    pub fn get_text_at(&self, location: i32) -> &str {
        usize::try_from(location).ok().and_then(|offset| self.text.get(offset..)).unwrap_or("")
    }

    /// The unquoted word at `location`, in lower case.
    pub fn read_word(&self, location: i32) -> String {
        get_first_word(self.get_text_at(location)).to_ascii_lowercase()
    }

    /// The integer constant `value` at `location` as it was written, such as `007` or `-0`, with
    /// its signs folded. An index's identity contains that spelling.
    pub fn read_integer(&self, value: i32, location: i32) -> String {
        let text = self.get_text_at(location);
        let (signs, digits) = text.split_at(text.find(|c: char| c.is_ascii_digit()).unwrap_or(0));
        match get_first_word(digits) {
            "" => value.to_string(),
            digits if signs.matches('-').count() % 2 == 1 => format!("-{digits}"),
            digits => digits.to_owned(),
        }
    }
}

fn get_first_word(text: &str) -> &str {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or(text)
}

/// The index and kind of each of `tokens` that is outside the brackets that open among them.
pub fn list_outer_tokens(tokens: &[Token<'_>]) -> impl Iterator<Item = (usize, TokenKind)> {
    let mut depth = 0;
    tokens.iter().map(|token| token.kind).enumerate().filter(move |(_, kind)| {
        let is_outer = depth == 0;
        depth += i32::from(matches!(kind, TokenKind::Ascii40 | TokenKind::Ascii91));
        depth -= i32::from(matches!(kind, TokenKind::Ascii41 | TokenKind::Ascii93));
        is_outer
    })
}

/// The tokens up to the closing bracket, if they are a list of expressions longer than one batch.
fn find_long_list<'a>(tokens: &'a [Token<'a>]) -> Option<&'a [Token<'a>]> {
    use TokenKind::{Ascii41, Ascii91, Ascii93, Select, Values, With};
    let (length, _) =
        list_outer_tokens(tokens).find(|(_, kind)| matches!(kind, Ascii41 | Ascii93))?;
    let is_expression_list = !matches!(tokens[0].kind, Select | Values | With | Ascii91);
    (is_expression_list && length > LIST_BATCH_SIZE).then(|| &tokens[..length])
}

/// A child node that the grammar always sets.
pub fn get_node(node: Option<&protobuf::Node>) -> Result<&NodeEnum> {
    let node = node.and_then(|node| node.node.as_ref());
    node.ok_or_else(|| make_unsupported_error("this form of the statement"))
}

/// The parts of a qualified name.
pub fn read_names(nodes: &[protobuf::Node]) -> Result<Vec<String>> {
    let read_name = |node| match get_node(Some(node))? {
        NodeEnum::String(name) => Ok(name.sval.clone()),
        _ => Err(make_unsupported_error("* in an expression")),
    };
    nodes.iter().map(read_name).collect()
}

/// The value of a setting or an option, as text.
pub fn read_value(node: &protobuf::Node) -> Result<String> {
    use NodeEnum::{AConst, Float, Integer, ParamRef, String, TypeCast, TypeName};
    use protobuf::AConst as Constant;
    match get_node(Some(node))? {
        String(text) | AConst(Constant { val: Some(Val::Sval(text)), .. }) => Ok(text.sval.clone()),
        Float(number) | AConst(Constant { val: Some(Val::Fval(number)), .. }) => {
            Ok(number.fval.clone())
        }
        Integer(number) | AConst(Constant { val: Some(Val::Ival(number)), .. }) => {
            Ok(number.ival.to_string())
        }
        // The grammar reads a word in `WITH (option = word)` as the name of a type.
        TypeName(name) => Ok(read_names(&name.names)?.join(".")),
        TypeCast(_) => Err(make_unsupported_error("a time zone given as an interval")),
        // Only the grammar of `pg_query` allows a parameter here.
        ParamRef(_) => {
            Err(make_syntax_error("syntax error: a setting's value cannot be a parameter"))
        }
        _ => Err(make_unsupported_error("this kind of value")),
    }
}

/// An item of a list of options, and its value, which is `true` where it has none.
pub fn read_option(node: &protobuf::Node) -> Result<(&DefElem, String)> {
    match get_node(Some(node))? {
        NodeEnum::DefElem(option) if option.defnamespace.is_empty() => {
            Ok((option, option.arg.as_deref().map_or(Ok("true".to_owned()), read_value)?))
        }
        _ => Err(make_unsupported_error("this kind of option")),
    }
}
