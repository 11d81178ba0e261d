//! Goes over a parsed template once. It refuses unknown fields and functions, also in branches that are rarely taken,
//! and turns the methods of Go's times into function calls, since the library has no methods.

use gotmpl::FuncMap;
use gotmpl::parse::{CommandNode, Expr, ListNode, Node, PipeNode, SmolStr};
use serde_json::Value;

use super::functions;

const BUILT_IN: [&str; 19] = [
    "and", "call", "eq", "ge", "gt", "html", "index", "js", "le", "len", "lt", "ne", "not", "or",
    "print", "printf", "println", "slice", "urlquery",
];

/// What names are checked against. Null stands for a value that is known only when rendering.
#[derive(Clone, Copy)]
struct Names<'a> {
    root: &'a Value,
    dot: &'a Value,
    functions: &'a FuncMap,
}

pub fn tree(tree: &mut ListNode, root: &Value, functions: &FuncMap) -> Result<(), String> {
    Names {
        root,
        dot: root,
        functions,
    }
    .list(tree)
}

impl Names<'_> {
    fn list(self, list: &mut ListNode) -> Result<(), String> {
        for node in &mut list.nodes {
            let moves_dot = !matches!(node, Node::If(_));
            match node {
                Node::Action(action) => self.pipe(&mut action.pipe)?,
                Node::If(branch) | Node::Range(branch) | Node::With(branch) => {
                    self.pipe(&mut branch.pipe)?;
                    let dot = if moves_dot { &Value::Null } else { self.dot };
                    Self { dot, ..self }.list(&mut branch.body)?;
                    if let Some(otherwise) = &mut branch.else_body {
                        self.list(otherwise)?;
                    }
                }
                Node::Template(call) => {
                    if let Some(pipe) = &mut call.pipe {
                        self.pipe(pipe)?;
                    }
                }
                Node::List(inner) => self.list(inner)?,
                Node::Define(part) => Self {
                    root: &Value::Null,
                    dot: &Value::Null,
                    ..self
                }
                .list(&mut part.body)?,
                Node::Text(_) | Node::Break(_) | Node::Continue(_) => {}
            }
        }
        Ok(())
    }

    fn pipe(self, pipe: &mut PipeNode) -> Result<(), String> {
        for (at, command) in pipe.commands.iter_mut().enumerate() {
            // Only here does a method take arguments.
            if let Some(call) = command
                .args
                .first_mut()
                .and_then(|first| self.method_call(first))
            {
                command.args.splice(..1, call);
            }
            if let Some(Expr::Identifier(_, name)) = command.args.first() {
                // The command before it gives one more.
                functions::check_count(name, command.args.len() - 1 + usize::from(at > 0))?;
            }
            for argument in &mut command.args {
                self.expression(argument)?;
            }
        }
        // Go's own functions can double a text in each round of a loop. Ours refuse a result that is too large.
        for at in (0..pipe.commands.len()).rev() {
            if let Some(Expr::Identifier(pos, name)) = pipe.commands[at].args.first()
                && name.starts_with("print")
            {
                let (pos, args) = (*pos, vec![Expr::Identifier(*pos, "toString".into())]);
                pipe.commands.insert(at + 1, CommandNode { pos, args });
            }
        }
        Ok(())
    }

    fn expression(self, expression: &mut Expr) -> Result<(), String> {
        let pos = expression.pos();
        if let Some(args) = self.method_call(expression) {
            let commands = vec![CommandNode { pos, args }];
            *expression = Expr::Pipe(
                pos,
                PipeNode {
                    pos,
                    decl: Vec::new(),
                    commands,
                    is_assign: false,
                },
            );
        }
        match expression {
            Expr::Field(_, path) => check_path(self.dot, path),
            Expr::Variable(_, name, path) if name == "$" => check_path(self.root, path),
            Expr::Identifier(_, name)
                if !BUILT_IN.contains(&name.as_str())
                    && !self.functions.contains_key(name.as_str()) =>
            {
                Err(format!("the function {name} is not supported"))
            }
            Expr::Pipe(_, pipe) => self.pipe(pipe),
            Expr::Chain(_, start, _) => self.expression(start),
            _ => Ok(()),
        }
    }

    /// If the expression ends in a method: its function, and the value that it is called on.
    fn method_call(self, expression: &mut Expr) -> Option<Vec<Expr>> {
        let pos = expression.pos();
        let (Expr::Field(_, path) | Expr::Variable(_, _, path) | Expr::Chain(_, _, path)) =
            expression
        else {
            return None;
        };
        let function = format!(".{}", path.last()?);
        if !self.functions.contains_key(&function) || path.iter().any(|name| name == "NodeLabels") {
            return None;
        }
        path.pop();
        let receiver = match expression.clone() {
            Expr::Field(_, path) if path.is_empty() => Expr::Dot(pos),
            Expr::Chain(_, start, path) if path.is_empty() => *start,
            shortened => shortened,
        };
        Some(vec![Expr::Identifier(pos, function.into()), receiver])
    }
}

/// Only a map, such as the labels, has names below it.
fn check_path(start: &Value, path: &[SmolStr]) -> Result<(), String> {
    let (Some(fields), Some(first)) = (start.as_object(), path.first()) else {
        return Ok(());
    };
    match fields.get(first.as_str()) {
        Some(field) if path.len() == 1 || field.is_object() => Ok(()),
        _ => Err(format!("there is no field .{}", path.join("."))),
    }
}
