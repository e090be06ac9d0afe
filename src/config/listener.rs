//! `[[listener]]`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;

use rustls::pki_types::DnsName;

use super::document::{Item, Table, is_name};
use super::limits::within;
use super::{ListenerTls, Overrides};

const DEFAULT_BIND: &str = "127.0.0.1:19092";
const DEFAULT_BROKER_PORTS: u16 = 64;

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

/// Who may connect, and as whom. A connection ends when this changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Admission {
    pub tls: bool,
    pub client_certificates: bool,
    /// `auth = "proxy"`.
    pub logs_in: bool,
    /// Whether whoever connects may act as weir.
    pub may_lend: bool,
}

/// A host name for each broker, which clients then name in their TLS handshake (SNI).
#[derive(Debug, Clone)]
pub struct BrokerHosts {
    before_id: String,
    after_id: String,
    /// If clients reach the listener by another port than its own.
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
    has_login: bool,
) -> Vec<ListenerConfig> {
    let mut tables = root.tables("listener");
    if tables.is_empty() {
        tables.push(root.empty());
    }
    let mut taken: Vec<_> = admin.map(|admin| (admin, "the admin address".to_owned())).into_iter().collect();
    let mut listeners: Vec<ListenerConfig> = Vec::new();
    for (index, table) in tables.iter().enumerate() {
        let Some(listener) = read(table, index == 0, overrides, has_login) else { continue };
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

fn clash(one: SocketAddr, other: SocketAddr) -> bool {
    one.port() == other.port() && (one.ip() == other.ip() || one.ip().is_unspecified() || other.ip().is_unspecified())
}

fn read(table: &Table, is_first: bool, overrides: &Overrides, has_login: bool) -> Option<ListenerConfig> {
    let tls_table = table.get("tls").and_then(Item::table);
    let tls = tls_table.as_ref().and_then(ListenerTls::read);
    let auth = table.get("auth").filter(|auth| auth.choice(&[("passthrough", false), ("proxy", true)]) == Some(true));
    let allow_anonymous = table.flag("allow_anonymous");
    let principal_claim = table.get("principal_claim").and_then(Item::text).unwrap_or_else(|| "sub".to_owned());
    let broker_hosts = broker_hosts(table);
    let name = table.get("name").and_then(Item::name).unwrap_or_else(|| "app".to_owned());
    let advertised_host = table.get("advertised_host").and_then(host);
    let range = table.get("broker_ports").and_then(port_range);
    let flag = overrides.listen.as_deref().filter(|_| is_first);
    let bind = bind_address(table, ("--listen", flag), is_first.then_some(DEFAULT_BIND))?;
    let client_certificates = tls_table.is_some_and(|tls| tls.has("client_ca_file"));
    let may_lend = bind.ip().is_loopback() || client_certificates || allow_anonymous;
    let admission = Admission { tls: tls.is_some(), client_certificates, logs_in: auth.is_some(), may_lend };
    auth.inspect(|auth| check_lending(*auth, bind, may_lend, has_login));
    let broker_ports = match (range, bind.port()) {
        _ if table.has("broker_hosts") => Vec::new(),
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

fn check_lending(auth: Item, bind: SocketAddr, may_lend: bool, has_login: bool) {
    if !has_login {
        auth.problem::<()>(
            "weir has no login to lend".to_owned(),
            "set sasl, or tls with a certificate, under [kafka]",
        );
    }
    if !may_lend {
        auth.problem::<()>(
            format!("auth = \"proxy\" would lend weir's login to anyone who can reach {bind}"),
            "bind to 127.0.0.1, or set client_ca_file in the listener's tls, or say allow_anonymous = true",
        );
    }
}

fn broker_hosts(table: &Table) -> Option<BrokerHosts> {
    let port = table.get("advertised_port");
    let Some(item) = table.get("broker_hosts") else {
        return port?.problem("`advertised_port` needs `broker_hosts`".to_owned(), "set that too, or remove this");
    };
    if !table.has("tls") {
        return item.problem("only TLS tells weir which host a client wants".to_owned(), "give the listener `tls`");
    }
    if table.has("broker_ports") || table.has("advertised_host") {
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

pub(super) fn bind_address(table: &Table, flag: (&str, Option<&str>), default: Option<&str>) -> Option<SocketAddr> {
    if flag.1.is_none() && !table.has("bind") {
        return default
            .map_or_else(|| table.require("bind", "\"127.0.0.1:29092\"").and(None), |default| default.parse().ok());
    }
    table.overridden("bind", flag, "write host:port, as in \"127.0.0.1:19092\"", |text| {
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
