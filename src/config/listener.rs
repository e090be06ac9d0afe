//! The `[[listener]]` tables.

use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;

use rustls::pki_types::DnsName;
use toml::de::{DeTable, DeValue};

use super::{Overrides, root_keys};
use crate::document::declare::{Key, declare_table};
use crate::document::values::within;
use crate::document::{Item, Table, is_name, text_entry};
use crate::tls::{ListenerTls, listener_tls_keys};

const DEFAULT_BROKER_PORTS: u16 = 64;

/// The values of `auth`, and whether weir then authenticates on behalf of its clients.
const AUTH_MODES: [(&str, bool); 2] = [("passthrough", false), ("proxy", true)];

declare_table! {
    pub(super) mod listener_keys {
        /// Names the listener in metrics, logs and a pipeline's `listeners`.
        name: Text => Default("app"),
        /// The address that clients bootstrap from. Only the first listener has a default.
        bind: Text => Default("127.0.0.1:19092"),
        /// The host by which clients reach weir. By default that of `bind`, or localhost if that is 0.0.0.0.
        advertised_host: Text,
        /// A range of ports, one for each broker, as in "19093-19156". By default the 64 ports after `bind`.
        broker_ports: Scalar,
        /// A host name for each broker, as in "b{id}.kafka.example.com", in place of a port each. It needs `tls`.
        broker_hosts: Text,
        /// With `broker_hosts`, the port by which clients reach weir. By default that of `bind`.
        advertised_port: Count,
        /// TLS between clients and weir.
        tls: crate::tls::listener_tls_keys::TABLE,
        /// With "passthrough", clients authenticate to the brokers. With "proxy", weir does so on their behalf.
        auth: Choice(&AUTH_MODES) => Default("passthrough"),
        /// Lets anyone who reaches this listener use weir's own credentials, even off loopback and with no certificate.
        allow_anonymous: Boolean => Default(false),
        /// The claim of an OAuth token that names the principal.
        principal_claim: Text => Default("sub"),
    }
}

#[derive(Debug, Clone)]
pub struct ListenerConfig {
    pub name: String,
    pub bind: SocketAddr,
    pub advertised_host: String,
    /// One port per broker, or none with `broker_hosts`. The system picks those that are 0.
    pub broker_ports: Vec<u16>,
    pub broker_hosts: Option<BrokerHosts>,
    pub tls: Option<ListenerTls>,
    pub admission: Admission,
    /// The claim of a bearer token that the brokers take for its name.
    pub principal_claim: String,
}

/// The rules on who may connect, and as whom. A connection ends when they change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Admission {
    pub tls: bool,
    pub client_certificates: bool,
    /// True with `auth = "proxy"`, where weir authenticates to the brokers on behalf of the client.
    pub is_proxy_auth: bool,
    /// True if whoever can connect may use weir's own credentials.
    pub may_use_proxy_credentials: bool,
}

/// A host name for each broker, which clients then name in their TLS handshake (SNI).
#[derive(Debug, Clone)]
pub struct BrokerHosts {
    before_id: String,
    after_id: String,
    /// The port by which clients reach the listener, if that is not its own.
    pub port: Option<u16>,
}

impl BrokerHosts {
    pub fn host(&self, broker: i32) -> String {
        format!("{}{broker}{}", self.before_id, self.after_id)
    }

    pub fn broker(&self, host: &str) -> Option<i32> {
        host.strip_prefix(&self.before_id)?.strip_suffix(&self.after_id)?.parse().ok()
    }
}

pub(super) fn read_all(
    root: &Table,
    overrides: &Overrides,
    admin: Option<SocketAddr>,
    has_credentials: bool,
) -> Vec<ListenerConfig> {
    let mut tables = root.tables(root_keys::listener);
    if tables.is_empty() {
        tables.push(root.empty(root_keys::listener));
    }
    let mut taken = Vec::new();
    if let Some(admin) = admin {
        taken.push((admin, "the admin address".to_owned()));
    }
    let mut listeners: Vec<ListenerConfig> = Vec::new();
    for (index, table) in tables.iter().enumerate() {
        let Some(listener) = read(table, index == 0, overrides, has_credentials) else { continue };
        let name = &listener.name;
        if listeners.iter().any(|other| other.name == *name) {
            table.problem::<()>(format!("two listeners are named `{name}`"), "give each its own name");
        }
        for port in [listener.bind.port()].iter().chain(&listener.broker_ports).filter(|port| **port != 0) {
            let address = SocketAddr::new(listener.bind.ip(), *port);
            if let Some((_, user)) = taken.iter().find(|(other, _)| clash(address, *other)) {
                let message = format!("listener `{name}` needs port {port}, and so does {user}");
                table.problem::<()>(message, "move one, or set broker_ports: the default is the 64 ports after bind");
                break;
            }
            taken.push((address, format!("listener `{name}`")));
        }
        listeners.push(listener);
    }
    listeners
}

pub(super) fn names(listeners: &[ListenerConfig]) -> Vec<&str> {
    listeners.iter().map(|listener| listener.name.as_str()).collect()
}

fn clash(one: SocketAddr, other: SocketAddr) -> bool {
    one.port() == other.port() && (one.ip() == other.ip() || one.ip().is_unspecified() || other.ip().is_unspecified())
}

fn read(table: &Table, is_first: bool, overrides: &Overrides, has_credentials: bool) -> Option<ListenerConfig> {
    let tls_table = table.get(listener_keys::tls).and_then(Item::table);
    let tls = tls_table.as_ref().and_then(ListenerTls::read);
    let is_proxy_auth = table.value(listener_keys::auth, |auth| auth.choice(&AUTH_MODES));
    let allow_anonymous = table.flag(listener_keys::allow_anonymous);
    let principal_claim = table.value(listener_keys::principal_claim, Item::text);
    let broker_hosts = broker_hosts(table);
    let name = table.value(listener_keys::name, Item::name);
    let advertised_host = table.get(listener_keys::advertised_host).and_then(host);
    let range = table.get(listener_keys::broker_ports).and_then(port_range);
    let flag = overrides.listen.as_deref().filter(|_| is_first);
    if !is_first && !table.has(listener_keys::bind) {
        return table.missing(listener_keys::bind, "\"127.0.0.1:29092\"");
    }
    let bind = bind_address(table, listener_keys::bind, ("--listen", flag))?;
    let client_certificates = tls_table.is_some_and(|tls| tls.has(listener_tls_keys::client_ca_file));
    let may_use_proxy_credentials = bind.ip().is_loopback() || client_certificates || allow_anonymous;
    let admission = Admission { tls: tls.is_some(), client_certificates, is_proxy_auth, may_use_proxy_credentials };
    if let Some(auth) = table.get(listener_keys::auth).filter(|_| is_proxy_auth) {
        check_proxy_auth(auth, bind, may_use_proxy_credentials, has_credentials);
    }
    let broker_ports = match (range, bind.port()) {
        _ if table.has(listener_keys::broker_hosts) => Vec::new(),
        (_, 0) => vec![0; DEFAULT_BROKER_PORTS.into()],
        (Some(range), _) => range.collect(),
        (None, port) => match port.checked_add(DEFAULT_BROKER_PORTS) {
            Some(last) => (port + 1..=last).collect(),
            None => table.problem(format!("there are not 64 ports after {port}"), "set broker_ports")?,
        },
    };
    let default_host = || if bind.ip().is_unspecified() { "localhost".to_owned() } else { bind.ip().to_string() };
    let advertised_host = advertised_host.unwrap_or_else(default_host);
    Some(ListenerConfig { name, bind, advertised_host, broker_ports, broker_hosts, tls, admission, principal_claim })
}

/// Notes a problem unless weir has credentials, and the listener's clients may use them.
fn check_proxy_auth(auth: Item, bind: SocketAddr, may_use_proxy_credentials: bool, has_credentials: bool) {
    if !has_credentials {
        auth.problem::<()>(
            "weir has no login to lend".to_owned(),
            "set sasl, or tls with a certificate, under [kafka]",
        );
    }
    if !may_use_proxy_credentials {
        auth.problem::<()>(
            format!("auth = \"proxy\" would lend weir's login to anyone who can reach {bind}"),
            "bind to 127.0.0.1, or set client_ca_file in the listener's tls, or say allow_anonymous = true",
        );
    }
}

fn broker_hosts(table: &Table) -> Option<BrokerHosts> {
    let port = table.get(listener_keys::advertised_port);
    let Some(item) = table.get(listener_keys::broker_hosts) else {
        return port?.problem("`advertised_port` needs `broker_hosts`".to_owned(), "set that too, or remove this");
    };
    if !table.has(listener_keys::tls) {
        return item.problem("only TLS tells weir which host a client wants".to_owned(), "give the listener `tls`");
    }
    if table.has(listener_keys::broker_ports) || table.has(listener_keys::advertised_host) {
        let remedy = "remove broker_ports and advertised_host";
        return item.problem("with `broker_hosts`, brokers have names of their own and one port".to_owned(), remedy);
    }
    let port = port.and_then(|port| within(port, port.count()?, 1, u16::MAX.into())).map(|port| port as u16);
    let pattern = item.text()?.to_ascii_lowercase();
    let hosts = pattern.split_once("{id}").map(|(before, after)| BrokerHosts {
        before_id: before.to_owned(),
        after_id: after.to_owned(),
        port,
    });
    hosts.filter(|hosts| DnsName::try_from(hosts.host(1)).is_ok()).or_else(|| {
        item.problem(format!("\"{pattern}\" is not a pattern for hosts"), "write it as in \"b{id}.kafka.example.com\"")
    })
}

pub(super) fn bind_address(table: &Table, key: Key, flag: (&str, Option<&str>)) -> Option<SocketAddr> {
    table.overridden(key, flag, "write host:port, as in \"127.0.0.1:19092\"", |text| {
        let addresses = text.to_socket_addrs().map_err(|error| format!("cannot bind to \"{text}\": {error}"))?;
        addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| format!("\"{text}\" has no address"))
    })
}

fn host(item: Item) -> Option<String> {
    let host = item.text()?;
    if is_name(&host) || host.parse::<std::net::Ipv6Addr>().is_ok() {
        return Some(host);
    }
    item.problem(format!("\"{host}\" is not a host"), "give a host name or an IP address, with no port")
}

fn port_range(item: Item) -> Option<RangeInclusive<u16>> {
    let text = item.scalar_text()?;
    let (first, last) = text.split_once('-').unwrap_or((&text, &text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Some(first..=last),
        _ => item.problem(format!("\"{text}\" is not a range of ports"), "write first-last, as in \"19093-19156\""),
    }
}

/// Leaves each listener only its name, and gives it any free port on loopback.
pub(super) fn keep_only_names(root: &mut DeTable) {
    let mut pending = Vec::from_iter(root.get_mut("listener"));
    while let Some(value) = pending.pop() {
        match value.get_mut() {
            DeValue::Array(listeners) => pending.extend(listeners.iter_mut()),
            DeValue::Table(listener) => {
                let bind = text_entry("bind", "127.0.0.1:0".to_owned());
                *listener = listener.remove_entry("name").into_iter().chain([bind]).collect();
            }
            _ => {}
        }
    }
}
