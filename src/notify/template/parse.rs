//! Reads the subset of Go's text templates that webhook bodies may use. Anything else is an error that names it.

use serde_json::Value;

use super::functions;
use crate::model::text::brief;

const MOST_BYTES: usize = 64 * 1024;
const MOST_DEPTH: usize = 16;

/// One part of a template, in the order of its output.
#[derive(Debug)]
pub enum Node {
    Text(String),
    Print(Expression),
    Block {
        kind: Block,
        value: Expression,
        body: Vec<Node>,
        otherwise: Vec<Node>,
    },
}

/// How a block uses its value. `With` and `Range` move the dot; `If` does not.
#[derive(Debug)]
pub enum Block {
    If,
    With,
    /// With the variables for the element, or for the index and the element.
    Range(Vec<String>),
}

/// A value to compute. A pipeline becomes nested calls, each with a checked number of arguments.
#[derive(Debug)]
pub enum Expression {
    Literal(Value),
    /// `.`, `$` or a variable, then keys.
    Path(String, Vec<String>),
    Call(String, Vec<Expression>),
}

#[derive(Clone, Debug, PartialEq)]
enum Token {
    Word(String),
    Text(String),
    Sign(char),
}

enum Piece {
    Text(String),
    Action(Vec<Token>),
}

/// The tokens of the action that `rest` begins within, and what follows it.
fn action(mut rest: &str) -> Result<(Vec<Token>, &str), String> {
    let mut tokens = Vec::new();
    loop {
        rest = rest.trim_start();
        if let Some(after) = rest
            .strip_prefix("}}")
            .or_else(|| rest.strip_prefix("-}}").map(str::trim_start))
        {
            return Ok((tokens, after));
        }
        let first = rest.chars().next().ok_or("an action has no closing }}")?;
        let end = match first {
            '/' if rest.starts_with("/*") => rest.find("*/").ok_or("a comment is not closed")? + 2,
            '"' => {
                let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
                tokens.push(Token::Text(
                    strings
                        .next()
                        .and_then(Result::ok)
                        .ok_or_else(|| format!("bad string at {}", brief(rest)))?,
                ));
                strings.byte_offset()
            }
            '`' => {
                let length = rest[1..].find('`').ok_or("a raw string is not closed")?;
                tokens.push(Token::Text(rest[1..=length].to_owned()));
                length + 2
            }
            '(' | ')' | '|' | ',' => {
                tokens.push(Token::Sign(first));
                1
            }
            _ if rest.starts_with(":=") => {
                tokens.push(Token::Sign('='));
                2
            }
            _ => {
                let end = rest
                    .find(|c: char| !(c.is_ascii_alphanumeric() || "._$".contains(c)))
                    .unwrap_or(rest.len());
                let word = rest
                    .get(..end)
                    .filter(|word| !word.is_empty())
                    .ok_or_else(|| format!("unexpected {}", brief(rest)))?;
                tokens.push(Token::Word(word.to_owned()));
                end
            }
        };
        rest = &rest[end..];
    }
}

fn pieces(mut rest: &str) -> Result<Vec<Piece>, String> {
    let mut pieces = Vec::new();
    while let Some((text, inside)) = rest.split_once("{{") {
        let trimmed = inside
            .strip_prefix('-')
            .filter(|inside| inside.starts_with(char::is_whitespace));
        pieces.push(Piece::Text(
            if trimmed.is_some() {
                text.trim_end()
            } else {
                text
            }
            .to_owned(),
        ));
        let (tokens, after) = action(trimmed.unwrap_or(inside))?;
        if !tokens.is_empty() {
            pieces.push(Piece::Action(tokens));
        }
        rest = after;
    }
    pieces.push(Piece::Text(rest.to_owned()));
    Ok(pieces)
}

struct Parser<'a> {
    pieces: std::vec::IntoIter<Piece>,
    fields: &'a Value,
    variables: Vec<String>,
    /// How many enclosing blocks have moved the dot off the root.
    moved: usize,
}

/// `fields` is an object with every field that a template may name.
pub fn parse(text: &str, fields: &Value) -> Result<Vec<Node>, String> {
    if text.len() > MOST_BYTES {
        return Err(format!("{} bytes is more than 64 KiB", text.len()));
    }
    let mut parser = Parser {
        pieces: pieces(text)?.into_iter(),
        fields,
        variables: Vec::new(),
        moved: 0,
    };
    match parser.nodes(0)? {
        (nodes, None) => Ok(nodes),
        (_, Some(_)) => Err("end or else without if, range or with".into()),
    }
}

fn word(tokens: &[Token]) -> Option<&str> {
    if let Some(Token::Word(word)) = tokens.first() {
        Some(word)
    } else {
        None
    }
}

impl Parser<'_> {
    /// Up to an `end` or `else`, which is given back.
    fn nodes(&mut self, depth: usize) -> Result<(Vec<Node>, Option<Vec<Token>>), String> {
        let mut nodes = Vec::new();
        while let Some(piece) = self.pieces.next() {
            nodes.push(match piece {
                Piece::Text(text) => Node::Text(text),
                Piece::Action(tokens) => match word(&tokens) {
                    Some("end" | "else") => return Ok((nodes, Some(tokens))),
                    Some("if" | "with" | "range") => self.block(&tokens, depth + 1)?,
                    _ => Node::Print(self.whole(&tokens)?),
                },
            });
        }
        Ok((nodes, None))
    }

    fn block(&mut self, tokens: &[Token], depth: usize) -> Result<Node, String> {
        if depth > MOST_DEPTH {
            return Err(format!("blocks are nested more than {MOST_DEPTH} deep"));
        }
        let is_variable =
            |name: &String| name.len() > 1 && name.starts_with('$') && !name.contains('.');
        let (kind, rest) = match (word(tokens), &tokens[1..]) {
            (
                Some("range"),
                [
                    Token::Word(index),
                    Token::Sign(','),
                    Token::Word(element),
                    Token::Sign('='),
                    rest @ ..,
                ],
            ) if is_variable(index) && is_variable(element) => {
                (Block::Range(vec![index.clone(), element.clone()]), rest)
            }
            (Some("range"), [Token::Word(element), Token::Sign('='), rest @ ..])
                if is_variable(element) =>
            {
                (Block::Range(vec![element.clone()]), rest)
            }
            (Some("range"), rest) => (Block::Range(Vec::new()), rest),
            (Some("with"), rest) => (Block::With, rest),
            (_, rest) => (Block::If, rest),
        };
        let value = self.whole(rest)?;
        let outer_variables = self.variables.len();
        let outer_moved = self.moved;
        if let Block::Range(variables) = &kind {
            self.variables.extend(variables.iter().cloned());
        }
        if !matches!(kind, Block::If) {
            self.moved += 1;
        }
        let (body, closing) = self.nodes(depth)?;
        self.variables.truncate(outer_variables);
        self.moved = outer_moved;
        let unclosed = || "if, range or with has no end".to_owned();
        let closing = closing.ok_or_else(unclosed)?;
        let otherwise = match (word(&closing), word(&closing[1..]), closing.len()) {
            (Some("end"), _, 1) => Vec::new(),
            (Some("else"), Some("if"), _) => vec![self.block(&closing[1..], depth + 1)?],
            (Some("else"), _, 1) => match self.nodes(depth)? {
                (nodes, Some(end)) if end == [Token::Word("end".into())] => nodes,
                _ => return Err(unclosed()),
            },
            _ => return Err("unexpected words after end or else".into()),
        };
        Ok(Node::Block {
            kind,
            value,
            body,
            otherwise,
        })
    }

    fn whole(&self, mut tokens: &[Token]) -> Result<Expression, String> {
        let expression = self.pipeline(&mut tokens, 0)?;
        match tokens.first() {
            None => Ok(expression),
            Some(Token::Sign('=')) => Err("only range may declare variables".into()),
            Some(_) => Err("unexpected ) or , in an action".into()),
        }
    }

    fn pipeline(&self, tokens: &mut &[Token], mut depth: usize) -> Result<Expression, String> {
        let mut piped = None;
        loop {
            depth += 1;
            if depth > MOST_DEPTH {
                return Err(format!("an expression has more than {MOST_DEPTH} steps"));
            }
            let function = word(tokens)
                .filter(|word| {
                    word.starts_with(|c: char| c.is_ascii_alphabetic())
                        && !matches!(*word, "true" | "false")
                })
                .map(str::to_owned);
            if function.is_some() {
                *tokens = &tokens[1..];
            }
            let mut arguments = Vec::new();
            while let Some(argument) = self.operand(tokens, depth)? {
                arguments.push(argument);
            }
            if tokens.first() == Some(&Token::Sign('=')) {
                return Err("only range may declare variables".into());
            }
            if let Some(previous) = piped {
                arguments.push(previous);
            }
            let expression = match function {
                Some(name) => {
                    functions::check(&name, arguments.len())?;
                    Expression::Call(name, arguments)
                }
                None if arguments.len() == 1 => arguments.remove(0),
                None => return Err("expected one value, or a function with its arguments".into()),
            };
            let [Token::Sign('|'), rest @ ..] = *tokens else {
                return Ok(expression);
            };
            *tokens = rest;
            piped = Some(expression);
        }
    }

    fn operand(&self, tokens: &mut &[Token], depth: usize) -> Result<Option<Expression>, String> {
        let (first, rest) = match *tokens {
            [
                first @ (Token::Word(_) | Token::Text(_) | Token::Sign('(')),
                rest @ ..,
            ] => (first, rest),
            _ => return Ok(None),
        };
        *tokens = rest;
        Ok(Some(match first {
            Token::Text(text) => Expression::Literal(text.as_str().into()),
            Token::Word(_) if rest.first() == Some(&Token::Sign('=')) => {
                return Err("only range may declare variables".into());
            }
            Token::Word(word) if word.starts_with(['.', '$']) => self.path(word)?,
            Token::Word(word) => Expression::Literal(
                word.parse::<Value>()
                    .ok()
                    .filter(|value| value.is_u64() || value.is_boolean())
                    .ok_or_else(|| format!("unexpected {}", brief(word)))?,
            ),
            Token::Sign(_) => {
                let inner = self.pipeline(tokens, depth)?;
                let [Token::Sign(')'), rest @ ..] = *tokens else {
                    return Err("a ( is not closed".into());
                };
                *tokens = rest;
                inner
            }
        }))
    }

    fn path(&self, word: &str) -> Result<Expression, String> {
        let mut parts = word.split('.').map(str::to_owned);
        let start = parts
            .next()
            .filter(|start| !start.is_empty())
            .unwrap_or_else(|| ".".into());
        let keys: Vec<String> = if word == "." {
            Vec::new()
        } else {
            parts.collect()
        };
        let from_root = start == "$" || (start == "." && self.moved == 0);
        let known = match keys.as_slice() {
            _ if !(start == "$" || start == "." || self.variables.contains(&start)) => false,
            [] => true,
            [field] => from_root && self.fields.get(field).is_some(),
            [field, _] => from_root && self.fields[field].is_object(),
            _ => false,
        };
        if known {
            Ok(Expression::Path(start, keys))
        } else {
            Err(format!("unknown field or variable {}", brief(word)))
        }
    }
}
