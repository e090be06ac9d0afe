//! The settings of an OAuth client.

use reqwest::Url;

use crate::document::declare::declare_table;
use crate::document::values::{Secret, url};
use crate::document::{Item, Table};

declare_table! {
    pub mod oauth_keys {
        /// The OAuth token endpoint.
        token_url: Text => Required("https://login.example.com/token"),
        /// The OAuth client's id.
        client_id: Text => Required("weir"),
        /// The OAuth client's secret.
        client_secret: Text => Required("${CLIENT_SECRET}"),
        /// The scopes to ask for.
        scope: List(&Text),
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OAuthConfig {
    pub token_url: Url,
    pub client_id: String,
    pub client_secret: Secret,
    pub scope: Option<String>,
}

pub fn oauth(table: &Table) -> Option<OAuthConfig> {
    let token_url = table.require(oauth_keys::token_url).and_then(token_url);
    let client_id = table.require(oauth_keys::client_id).and_then(Item::text);
    let client_secret = table.require(oauth_keys::client_secret).and_then(Item::text);
    let scope = table.get(oauth_keys::scope).and_then(Item::texts).map(|scopes| scopes.join(" "));
    Some(OAuthConfig { token_url: token_url?, client_id: client_id?, client_secret: Secret(client_secret?), scope })
}

fn token_url(item: Item) -> Option<Url> {
    match url(&item.text()?) {
        Ok(url) if url.authority().contains('@') => {
            item.problem("`token_url` holds a login".to_owned(), "give it as client_id and client_secret")
        }
        Ok(url) => Some(url),
        Err(message) => item.problem(message, "write it as in \"https://login.example.com/token\""),
    }
}
