//! The public items of the `shotover` crate, from rustdoc's pages.
//!
//! rustdoc is given a crate of one line that re-exports the compiled library. It thus sees only what a user's crate
//! would, and nothing is built: `cargo doc` would choose other features, and build the dependencies again for them.

use super::snapshot::Lines;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};
use test_helpers::tools;

/// The compiler implements these by itself, and either stable Rust cannot name them or users seldom do.
const INCIDENTAL_TRAITS: [&str; 6] =
    ["Freeze", "RefUnwindSafe", "StructuralPartialEq", "Unpin", "UnsafeUnpin", "UnwindSafe"];

pub fn items() -> Lines {
    let folder = tempfile::tempdir().unwrap();
    let pages = document(folder.path());
    let read = |link| fs::read_to_string(pages.join(link)).unwrap();
    let index = read("all.html");
    let links = between(&index, "<main>", "</main>").unwrap().split("<li><a href=\"").skip(1);
    let of_link = |link| {
        let (page, rest) = str::split_once(link, "\">").unwrap();
        let name = rest.split_once('<').unwrap().0;
        of_page(&read(page)).into_iter().map(move |line| format!("{name}: {line}"))
    };
    links.flat_map(of_link).collect()
}

/// Returns the folder of the pages.
fn document(folder: &Path) -> PathBuf {
    let source = folder.join("user.rs");
    fs::write(&source, "#[doc(inline)] pub use shotover::*;").unwrap();
    let libraries = env::current_exe().unwrap().with_file_name("");
    let mut rustdoc = Command::new(env::var_os("RUSTDOC").unwrap_or("rustdoc".into()));
    rustdoc.arg(source).args(["--edition", "2024", "--out-dir"]).arg(folder).arg("-L").arg(&libraries);
    tools::run(rustdoc.arg("--extern").arg(format!("shotover={}", newest_library(&libraries).display())));
    folder.join("user")
}

/// There is one for each set of features ever built. Cargo has just brought one up to date, so the newest is not stale.
fn newest_library(folder: &Path) -> PathBuf {
    let files = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let is_library = |name: &str| name.starts_with("libshotover-") && name.ends_with(".rlib");
    let libraries = files.filter(|file| file.file_name().to_str().is_some_and(is_library));
    let newest = libraries.max_by_key(|file| file.metadata().unwrap().modified().unwrap());
    newest.expect("the library is not beside the test's executable").path()
}

fn of_page(page: &str) -> Vec<String> {
    let own_part = page.split(" id=\"blanket-implementations\"").next().unwrap();
    let mut lines = vec![declaration(own_part)];
    let mut implementation = String::new();
    // Every member has an anchor, whose name says what kind of member it is.
    for section in own_part.split(" id=\"").skip(1) {
        let (id, attributes) = section.split_once('>').unwrap().0.split_once('"').unwrap();
        let header = || text(between(section, "class=\"code-header\">", "</h").unwrap());
        let field = || text(between(section, "<code>", "</code>").unwrap());
        let is_of_trait = attributes.contains("trait-impl");
        match id.split('.').collect::<Vec<_>>()[..] {
            _ if id.starts_with("impl-") => {
                implementation = header();
                // How a type's own methods are split into blocks matters only if a block has bounds.
                let matters = match id.contains("-for-") {
                    true => !INCIDENTAL_TRAITS.contains(&id.split('-').nth(1).unwrap()),
                    false => implementation.contains(" where "),
                };
                if matters {
                    lines.push(implementation.clone());
                }
            }
            ["structfield", _] => lines.push(format!("field {}", field())),
            ["variant", _] => lines.push(format!("variant {}", header())),
            ["variant", variant, "field", _] => lines.push(format!("variant {variant} field {}", field())),
            ["tymethod", _] => lines.push(format!("required {}", header())),
            // The trait decides their signatures.
            ["method", _] if is_of_trait => {}
            ["associatedtype" | "associatedconstant", _] if is_of_trait => {
                lines.push(format!("{implementation} {{ {} }}", header()));
            }
            ["method" | "associatedtype" | "associatedconstant", _] => lines.push(header()),
            _ => {}
        }
    }
    lines
}

/// Without the members. Having private fields is kept, because it stops users from writing a literal.
fn declaration(page: &str) -> String {
    let whole = text(between(page, "item-decl\">", "</pre>").unwrap());
    match whole.split_once(" {") {
        Some((head, members)) if members.contains("/* private fields */") => format!("{head} {{ .. }}"),
        Some((head, _)) => head.into(),
        None => whole,
    }
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

/// On one line, however rustdoc wrapped it.
fn text(html: &str) -> String {
    let spaced = html.replace("<div", " <div").replace("</div>", " ");
    let untagged: String = spaced.split('<').map(|part| part.split_once('>').map_or(part, |it| it.1)).collect();
    let one_line = untagged.split_whitespace().collect::<Vec<_>>().join(" ");
    let entities = [("&lt;", "<"), ("&gt;", ">"), ("&#39;", "'"), ("&quot;", "\""), ("&amp;", "&")];
    // The compiler orders the auto traits of a `dyn` type by a hash, which can differ between platforms.
    let layout = [("( ", "("), (", )", ")"), ("Sync + Send", "Send + Sync")];
    let tidy = entities.iter().chain(&layout).fold(one_line, |text, (from, to)| text.replace(from, to));
    tidy.trim_end_matches(',').into()
}
