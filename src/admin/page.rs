//! The status page.

use super::status::{Section, Status};

/// The content security policy. The page has no script and loads nothing, so even text that got past [`escape`] could
/// do no harm.
pub const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'";

const HEAD: &str = include_str!("page.html");

pub fn render(status: &Status) -> String {
    let mut page = HEAD.to_owned();
    for (index, Section { title, columns, rows, problems }) in status.sections().iter().enumerate() {
        page += &element(if index == 0 { "h1" } else { "h2" }, title);
        page.extend(problems.iter().map(|problem| format!("<p class=\"problem\">{}</p>\n", escape(problem))));
        if !rows.is_empty() {
            page += "<div><table>\n<tr>";
            page.extend(columns.iter().map(|column| element("th", column)));
            for row in rows {
                page += "</tr><tr>";
                page.extend(row.iter().map(|cell| element("td", cell)));
            }
            page += "</tr></table></div>\n";
        }
    }
    page + "</main></body></html>\n"
}

fn element(tag: &str, text: &str) -> String {
    format!("<{tag}>{}</{tag}>\n", escape(text))
}

/// Escapes text that goes between tags.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
