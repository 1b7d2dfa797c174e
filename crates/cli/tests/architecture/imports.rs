//! Which modules of a crate name which others.
//!
//! It reads tokens and not a syntax tree, so that it sees the paths inside macros too.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// For each module, such as `crate::step`, the modules that it declares or names.
pub type Graph = BTreeMap<String, BTreeSet<String>>;

/// `root` is the crate's lib.rs or main.rs. Code under `#[cfg(test)]` is left out.
pub fn graph(root: &Path) -> Graph {
    let mut paths = Graph::new();
    scan(lex(root), "crate", root.parent().unwrap(), &mut paths);
    let module_of = |path: &String| {
        let mut path = path.as_str();
        while !paths.contains_key(path) {
            path = parent(path);
        }
        path.to_owned()
    };
    let edges = paths.iter().map(|(module, named)| {
        let others = named.iter().map(module_of).filter(|it| it != module);
        (module.clone(), others.collect())
    });
    edges.collect()
}

/// The shortest cycle through each module that is on one, as `a -> b -> a`.
pub fn cycles(graph: &Graph) -> Vec<String> {
    let through = |start: &str| {
        let (mut routes, mut seen) = (vec![vec![start]], BTreeSet::new());
        for index in 0.. {
            let route = routes.get(index)?.clone();
            for next in &graph[*route.last()?] {
                let longer = [&route[..], &[next.as_str()]].concat();
                if next == start {
                    return Some(longer.join(" -> "));
                } else if seen.insert(next) {
                    routes.push(longer);
                }
            }
        }
        None
    };
    graph.keys().filter_map(|it| through(it)).collect()
}

fn lex(file: &Path) -> TokenStream {
    let text = fs::read_to_string(file).unwrap_or_else(|it| panic!("{}: {it}", file.display()));
    text.parse().unwrap()
}

fn parent(path: &str) -> &str {
    path.rsplit_once("::").map_or("crate", |it| it.0)
}

/// Notes the full paths that `code` names. The files of `module`'s children are in `folder`.
fn scan(code: TokenStream, module: &str, folder: &Path, paths: &mut Graph) {
    let tokens = Vec::from_iter(code);
    let mut named = BTreeSet::new();
    let mut rest = &tokens[..];
    while let [first, after @ ..] = rest {
        rest = match (first, after) {
            (_, [TokenTree::Group(attribute), item @ ..])
                if is(first, "#") && attribute.to_string().replace(' ', "") == "[cfg(test)]" =>
            {
                after_item(item)
            }
            // The path in `pub(in crate::x)` is no import.
            (_, [TokenTree::Group(_), item @ ..]) if is(first, "pub") => item,
            (_, [TokenTree::Ident(name), body, rest @ ..]) if is(first, "mod") => {
                let (child, folder) = (format!("{module}::{name}"), folder.join(name.to_string()));
                let code = match body {
                    TokenTree::Group(inline) => inline.stream(),
                    _ if folder.join("mod.rs").exists() => lex(&folder.join("mod.rs")),
                    _ => lex(&folder.with_extension("rs")),
                };
                scan(code, &child, &folder, paths);
                named.insert(child);
                rest
            }
            (_, [a, b, ..])
                if ["crate", "super", "self"].iter().any(|it| is(first, it))
                    && is(a, ":")
                    && is(b, ":") =>
            {
                follow(rest, module, &mut named)
            }
            (TokenTree::Group(group), _) => {
                scan(group.stream(), module, folder, paths);
                after
            }
            _ => after,
        };
    }
    paths.entry(module.into()).or_default().extend(named);
}

/// Notes where the path or `use` tree at the start of `tokens` leads, and returns what follows it.
fn follow<'a>(
    tokens: &'a [TokenTree],
    from: &str,
    named: &mut BTreeSet<String>,
) -> &'a [TokenTree] {
    match tokens {
        [TokenTree::Ident(name), rest @ ..] => {
            let path = match name.to_string().as_str() {
                "crate" => "crate".to_owned(),
                "super" => parent(from).to_owned(),
                "self" => from.to_owned(),
                name => format!("{from}::{name}"),
            };
            match rest {
                [a, b, rest @ ..] if is(a, ":") && is(b, ":") => follow(rest, &path, named),
                _ => {
                    named.insert(path);
                    rest
                }
            }
        }
        [TokenTree::Group(list), rest @ ..] => {
            let list = Vec::from_iter(list.stream());
            for branch in list.split(|it| is(it, ",")).filter(|it| !it.is_empty()) {
                follow(branch, from, named);
            }
            rest
        }
        _ => {
            named.insert(from.to_owned());
            tokens
        }
    }
}

/// What follows the item, statement or field at the start of `tokens`.
fn after_item(tokens: &[TokenTree]) -> &[TokenTree] {
    let mut may_have_generics = false;
    let end = tokens.iter().position(|token| {
        may_have_generics |= [
            "fn", "impl", "struct", "enum", "trait", "type", "const", "static",
        ]
        .iter()
        .any(|it| is(token, it));
        is(token, ";")
            || is(token, ",") && !may_have_generics
            || matches!(token, TokenTree::Group(it) if it.delimiter() == Delimiter::Brace)
    });
    end.map_or(&[], |end| &tokens[end + 1..])
}

fn is(token: &TokenTree, text: &str) -> bool {
    match token {
        TokenTree::Ident(name) => name == text,
        TokenTree::Punct(mark) => text.chars().eq([mark.as_char()]),
        _ => false,
    }
}
