//! The `[registry]` table.

use std::time::Duration;

use reqwest::Url;

use super::kafka::split;
use super::{NodeKind, Overrides, PipelineConfig, TopologyConfig};
use crate::aws::glue::{GlueConfig, glue_keys};
use crate::document::declare::declare_table;
use crate::document::values::{Secret, duration, url, within};
use crate::document::{Item, NAME_RULE, Table, is_name};
use crate::framing::{FRAMINGS, Framing, ID_KINDS};
use crate::http::config::{OAuthConfig, oauth, oauth_keys};
use crate::kms::kek::{KekServices, kms_keys};
use crate::tls::TlsConfig;

const MAX_RETRIES: usize = 10;

declare_table! {
    pub(super) mod registry_keys {
        /// The registry's URL, or several to try in turn.
        url: List(&Text),
        /// AWS Glue Schema Registry, in place of `url`. Keys and values then have Glue's framing.
        glue: glue_keys::TABLE,
        /// The user for Basic authentication.
        username: Text,
        /// The password for Basic authentication.
        password: Text,
        /// A fixed bearer token.
        token: Text,
        /// A client that gets bearer tokens by OAuth's client credentials grant.
        oauth: oauth_keys::TABLE,
        /// The context of subjects and ids, as in ".staging". By default the registry's default context.
        context: Text,
        /// How keys and values name their schemas: as Confluent's serializers do, or as Apicurio's do.
        framing: Choice(&FRAMINGS) => Default("confluent"),
        /// Which of Apicurio's ids records have. By default "contentId" with "apicurio-4-byte", and else "globalId".
        use_id: Choice(&ID_KINDS),
        /// Confluent Cloud's header `target-sr-cluster`.
        logical_cluster: Text,
        /// Confluent Cloud's header `Confluent-Identity-Pool-Id`.
        identity_pool: List(&Text),
        /// Certificates for an https URL.
        tls: crate::tls::tls_keys::TABLE,
        /// How long one request may take.
        timeout: Scalar => Default("10s"),
        /// Further rounds over the URLs after a temporary failure; at most 10.
        retries: Count => Default(2),
        /// The key services of the rules that encrypt.
        kms: kms_keys::TABLE,
    }
}

#[derive(Debug, Clone)]
pub struct RegistryConfig {
    /// The URLs, with any user, password or context taken out.
    pub urls: Vec<Url>,
    /// Set if the registry is Glue. The one URL is then its endpoint.
    pub glue: Option<GlueConfig>,
    pub context: Option<String>,
    /// Whether records have Apicurio's global ids.
    pub has_global_ids: bool,
    pub auth: RegistryAuth,
    pub logical_cluster: Option<String>,
    pub identity_pool: Option<String>,
    pub tls: TlsConfig,
    /// The timeout of one request.
    pub timeout: Duration,
    pub retries: usize,
    pub kms: KekServices,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RegistryAuth {
    None,
    Basic { username: String, password: Secret },
    Bearer(Secret),
    OAuth(OAuthConfig),
}

impl RegistryConfig {
    pub(super) fn read(table: &Table, overrides: &Overrides, framing: Framing) -> Option<Self> {
        let flag = ("--schema-registry-url", overrides.schema_registry_url.as_deref());
        let mut urls = table
            .overridden(registry_keys::url, flag, "write it as in \"http://localhost:8081\"", |text| split(text, url));
        let mut glue = table.get(registry_keys::glue).and_then(|item| read_glue(table, item));
        if let Some(GlueConfig { aws, .. }) = &mut glue {
            // The flag wins over the endpoint, as it does over `url`.
            if let Some(given) = urls.and_then(|urls| urls.into_iter().next()) {
                aws.endpoint = given;
            }
            urls = Some(vec![aws.endpoint.clone()]);
        }
        let auth = read_auth(table);
        let mut config = Self {
            context: table.get(registry_keys::context).and_then(context),
            glue,
            has_global_ids: framing.has_global_ids(),
            logical_cluster: table.get(registry_keys::logical_cluster).and_then(Item::name),
            identity_pool: table.get(registry_keys::identity_pool).and_then(identity_pools),
            tls: TlsConfig::read(&table.section(registry_keys::tls)),
            timeout: table.value(registry_keys::timeout, duration),
            retries: table.value(registry_keys::retries, |item| within(item, item.count()?, 0, MAX_RETRIES)),
            kms: KekServices::read(&table.section(registry_keys::kms)),
            auth: auth?,
            urls: urls?,
        };
        config.take_credentials_from_urls();
        if !config.take_context_from_urls() {
            return table.problem("the registry is given several contexts".to_owned(), "name one, in `context`");
        }
        match table.get(registry_keys::tls) {
            Some(tls) if !config.uses_tls() => {
                tls.problem("`tls` is set, but no URL uses it".to_owned(), "start the URL with https://")
            }
            _ => Some(config),
        }
    }

    fn uses_tls(&self) -> bool {
        let token_url = if let RegistryAuth::OAuth(oauth) = &self.auth { Some(&oauth.token_url) } else { None };
        self.urls.iter().chain(token_url).any(|url| url.scheme() == "https")
    }

    fn take_credentials_from_urls(&mut self) {
        for url in self.urls.iter_mut().filter(|url| url.authority().contains('@')) {
            let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
            if self.auth == RegistryAuth::None {
                self.auth = RegistryAuth::Basic {
                    username: decode(url.username()),
                    password: Secret(decode(url.password().unwrap_or_default())),
                };
            }
            url.set_username("").and(url.set_password(None)).ok();
        }
    }

    /// Moves the context out of URLs that end in `/contexts/.name`, which is how Confluent's clients name one.
    /// Returns false if two contexts differ.
    fn take_context_from_urls(&mut self) -> bool {
        for url in &mut self.urls {
            let path = url.path().trim_end_matches('/').to_owned();
            let Some((base, name)) = path.rsplit_once("/contexts/") else { continue };
            if name.starts_with('.') && is_name(name) {
                url.set_path(base);
                if self.context.get_or_insert_with(|| name.to_owned()) != name {
                    return false;
                }
            }
        }
        true
    }
}

fn read_glue(table: &Table, item: Item) -> Option<GlueConfig> {
    use registry_keys as keys;
    let logins = [keys::username, keys::password, keys::token, keys::oauth, keys::logical_cluster, keys::identity_pool];
    for key in [keys::url, keys::context, keys::framing].into_iter().chain(logins).filter(|key| table.has(*key)) {
        table.problem::<()>(format!("`{}` does not go with `glue`", key.name), "remove one of them");
    }
    GlueConfig::read(&item.table()?)
}

/// Names each topic's schema as Glue's serializers do.
pub(super) fn name_subjects_as_glue(pipelines: &mut [PipelineConfig], topologies: &mut [TopologyConfig]) {
    for pipeline in pipelines {
        pipeline.input.subject_strategy.follow_glue();
        pipeline.output.subject_strategy.follow_glue();
    }
    for node in topologies.iter_mut().flat_map(|topology| &mut topology.nodes) {
        match &mut node.kind {
            NodeKind::Source(source) => source.input.subject_strategy.follow_glue(),
            NodeKind::Sink(sink) => sink.output.subject_strategy.follow_glue(),
            NodeKind::Stateful(stateful) => {
                if let Some(origin) = &mut stateful.origin {
                    origin.input.subject_strategy.follow_glue();
                }
            }
            NodeKind::Steps => {}
        }
    }
}

pub(super) fn read_framing(table: &Table) -> Framing {
    let named = table.value(registry_keys::framing, |item| item.choice(&FRAMINGS));
    let framing = if table.has(registry_keys::glue) { Framing::Glue } else { named };
    let with_id = |item: Item| {
        let problem = || item.problem("only Apicurio has several kinds of id".to_owned(), "set `framing` too");
        framing.with_id(item.choice(&ID_KINDS)?).or_else(problem)
    };
    table.get(registry_keys::use_id).and_then(with_id).unwrap_or(framing)
}

fn read_auth(table: &Table) -> Option<RegistryAuth> {
    let oauth = table.get(registry_keys::oauth).map(|item| oauth(&item.table()?));
    let texts = [registry_keys::username, registry_keys::password, registry_keys::token]
        .map(|key| table.get(key).map(Item::text));
    match (texts, oauth) {
        ([None, None, None], None) => Some(RegistryAuth::None),
        ([Some(username), Some(password), None], None) => {
            Some(RegistryAuth::Basic { username: username?, password: Secret(password?) })
        }
        ([None, None, Some(token)], None) => Some(RegistryAuth::Bearer(Secret(token?))),
        ([None, None, None], Some(oauth)) => oauth.map(RegistryAuth::OAuth),
        _ => table.problem(
            "the registry's login is incomplete or mixed".to_owned(),
            "give username and password, or token, or oauth",
        ),
    }
}

fn context(item: Item) -> Option<String> {
    let name = item.text()?;
    if name.starts_with('.') && is_name(&name) {
        Some(name)
    } else {
        item.problem(
            format!("`{name}` is not a context"),
            &format!("start with a dot, as in \".staging\"; {NAME_RULE}"),
        )
    }
}

/// Reads the identity pools. Confluent Cloud takes several, with commas between them.
fn identity_pools(item: Item) -> Option<String> {
    item.list(Item::name).map(|pools| pools.join(","))
}
