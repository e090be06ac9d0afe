//! Where a service of AWS is, from the config and from the variables that AWS's own tools read.

use reqwest::Url;

use super::credentials::{ContainerToken, CredentialSource, Credentials};
use crate::document::declare::declare_table;
use crate::document::values::{Secret, url};
use crate::document::{Item, Table};
use crate::http::workload::{Variables, variable};

declare_table! {
    pub mod aws_keys {
        /// The AWS region. By default that of an ARN, or else the variable AWS_REGION.
        region: Text,
        /// The service's URL, as for a VPC or FIPS endpoint. By default the region's, or the variable AWS_ENDPOINT_URL.
        endpoint: Text,
    }
}

/// One service in one region, and the source of the credentials for it.
#[derive(Debug, Clone, PartialEq)]
pub struct AwsConfig {
    /// The name by which requests are signed, such as `kms`.
    pub service: &'static str,
    pub region: String,
    pub endpoint: Url,
    pub credentials: CredentialSource,
}

impl AwsConfig {
    /// Reads the [`aws_keys`] of a table. Another of its keys may imply a region.
    pub fn read(table: &Table, service: &'static str, implied_region: Option<&str>) -> Option<Self> {
        let given = table.get(aws_keys::endpoint);
        let region = read_region(table, table.get(aws_keys::region), implied_region)?;
        let remedy = "write it as in \"https://host.example.com\"";
        let endpoint = match given {
            Some(item) => parse_endpoint(&item.text()?).map_or_else(|why| item.problem(why, remedy), Some),
            None => parse_endpoint(&endpoint(service, &region, &variable))
                .map_or_else(|why| table.problem(format!("in AWS_ENDPOINT_URL, {why}"), remedy), Some),
        };
        Some(Self { service, endpoint: endpoint?, credentials: credential_source(&region, &variable), region })
    }
}

/// Reads a region from its key, or else takes the implied one, or else that of the environment.
pub fn read_region(table: &Table, given: Option<Item>, implied: Option<&str>) -> Option<String> {
    let region = match given {
        Some(item) => Some(item.text()?),
        None => implied.map(str::to_owned).or_else(|| own_region(&variable)),
    };
    let remedy = "set it, as in region = \"eu-west-1\"";
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    match region {
        Some(region) if !region.is_empty() && region.bytes().all(is_plain) => Some(region),
        Some(_) => table.problem("the AWS region may have only small letters, digits and hyphens".to_owned(), remedy),
        None => table.problem("the AWS region is not known, and AWS_REGION is not set".to_owned(), remedy),
    }
}

fn own_region(variables: Variables) -> Option<String> {
    variables("AWS_REGION").or_else(|| variables("AWS_DEFAULT_REGION"))
}

fn parse_endpoint(text: &str) -> Result<Url, String> {
    let url = url(text)?;
    if url.authority().contains('@') || url.query().is_some() {
        return Err("the URL holds a login or a query".to_owned());
    }
    Ok(url)
}

pub(super) fn endpoint(service: &str, region: &str, variables: Variables) -> String {
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    variables(&format!("AWS_ENDPOINT_URL_{}", service.to_uppercase()))
        .or_else(|| variables("AWS_ENDPOINT_URL"))
        .unwrap_or_else(|| format!("https://{service}.{region}.{domain}"))
}

/// Picks the source of credentials, in the order of AWS's SDKs. STS is asked in `region` if the pod's own is not known.
pub fn credential_source(region: &str, variables: Variables) -> CredentialSource {
    if let (Some(key_id), Some(secret)) = (variables("AWS_ACCESS_KEY_ID"), variables("AWS_SECRET_ACCESS_KEY")) {
        let session_token = variables("AWS_SESSION_TOKEN").map(Secret);
        return CredentialSource::Fixed(Credentials { key_id: Secret(key_id), secret: Secret(secret), session_token });
    }
    if let (Some(role), Some(token_file)) = (variables("AWS_ROLE_ARN"), variables("AWS_WEB_IDENTITY_TOKEN_FILE")) {
        return CredentialSource::WebIdentity {
            sts: Secret(endpoint("sts", own_region(variables).as_deref().unwrap_or(region), variables)),
            role,
            // It is part of the principal, which MSK does not let a connection change.
            session_name: variables("AWS_ROLE_SESSION_NAME").unwrap_or_else(|| "weir".to_owned()),
            token_file,
        };
    }
    let Some(url) = variables("AWS_CONTAINER_CREDENTIALS_FULL_URI") else { return CredentialSource::Missing };
    let token = variables("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE")
        .map(ContainerToken::File)
        .or_else(|| variables("AWS_CONTAINER_AUTHORIZATION_TOKEN").map(|token| ContainerToken::Fixed(Secret(token))));
    CredentialSource::Container { url: Secret(url), token }
}
