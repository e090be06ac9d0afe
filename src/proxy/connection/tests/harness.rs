//! One connection through weir, with the client's and the broker's ends in the test's hands.

use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{
    ApiVersionsRequest, ApiVersionsResponse, HeartbeatRequest, RequestHeader, ResponseHeader, TopicName,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::task::JoinHandle;

use crate::config::{Config, Extensions, Overrides};
use crate::proxy::brokers::Target;
use crate::proxy::close::CloseReason;
use crate::proxy::connection::requests::Session;
use crate::proxy::connection::{BrokerConnection, serve};
use crate::proxy::io::ByteStream;
use crate::proxy::{CurrentListener, Listener, Proxy};
use crate::wire::api;

/// A pipe of this capacity takes any test's messages without a reader.
const LARGE_PIPE: usize = 1 << 20;

/// Only a test that has failed waits this long.
const HANG: Duration = Duration::from_secs(30);

/// Nothing is bound or dialled: these addresses are only ever written into messages.
const BASE_CONFIG: &str = r#"
[kafka]
bootstrap_servers = "kafka.invalid:9092"

[[listener]]
name = "app"
bind = "127.0.0.1:19092"
advertised_host = "weir.invalid"
"#;

/// A proxy with one listener, and no sockets.
pub struct Weir {
    pub proxy: Arc<Proxy>,
    listener: Arc<CurrentListener>,
    _data_dir: TempDir,
}

impl Weir {
    /// Builds a proxy whose config has these tables too.
    pub fn new(tables: &str) -> Self {
        Self::with_extensions(tables, Extensions::new())
    }

    pub fn with_extensions(tables: &str, extensions: Extensions) -> Self {
        let overrides = Overrides { extensions, ..Overrides::default() };
        let data_dir = tempfile::tempdir().unwrap();
        let path = data_dir.path().join("proxy.toml");
        let mut config = Config::parse(&format!("{BASE_CONFIG}{tables}"), path, &overrides).unwrap();
        config.data_dir = data_dir.path().to_owned();
        let proxy = Arc::new(Proxy::new(&config, &config.listeners).unwrap());
        let listener = Listener::new(config.listeners[0].clone(), proxy.clone()).unwrap();
        Self { proxy, listener: CurrentListener::new(listener), _data_dir: data_dir }
    }

    pub fn connect(&self) -> Connection {
        self.connect_with_capacity(LARGE_PIPE)
    }

    /// Opens a connection on which no read or write moves more than `capacity` bytes.
    pub fn connect_with_capacity(&self, capacity: usize) -> Connection {
        let (client, client_side) = duplex(capacity);
        let (broker, broker_side) = duplex(capacity);
        let listener = self.listener.clone();
        let task = tokio::spawn(async move {
            let mut session = Session::new(&listener.get(), ([127, 0, 0, 1], 50_000).into());
            let connect = std::future::ready(Ok(BrokerConnection {
                stream: ByteStream::new(broker_side),
                address: "kafka.invalid:9092".to_owned(),
                shows_certificate: false,
            }));
            serve(&listener, &mut session, ByteStream::new(client_side), &Target::Any, connect).await
        });
        Connection { client: Endpoint(client), broker: Endpoint(broker), task }
    }
}

pub struct Connection {
    pub client: Endpoint,
    pub broker: Endpoint,
    task: JoinHandle<CloseReason>,
}

impl Connection {
    /// Waits until weir ends the connection.
    pub async fn close_reason(&mut self) -> CloseReason {
        without_hanging(&mut self.task).await.unwrap()
    }

    /// Passes a request through weir and the broker's response back, and returns what the client gets.
    pub async fn exchange<M: Request>(&mut self, version: i16, request: &M, response: &M::Response) -> M::Response {
        self.client.send_request(version, 1, request).await;
        let (header, _) = self.broker.receive_request::<M>().await;
        self.broker.respond(&header, response).await;
        self.client.receive_response(version, 1).await
    }

    /// Exchanges ApiVersions with a broker that has these APIs from v0 to the given version. Returns the key and the
    /// oldest and newest version of each that the client is offered.
    pub async fn negotiate(&mut self, supported: &[(i16, i16)]) -> Vec<(i16, i16, i16)> {
        let api = |&(key, newest): &(i16, i16)| ApiVersion::default().with_api_key(key).with_max_version(newest);
        let response = ApiVersionsResponse::default().with_api_keys(supported.iter().map(api).collect());
        let offered = self.exchange(3, &ApiVersionsRequest::default(), &response).await;
        offered.api_keys.iter().map(|api| (api.api_key, api.min_version, api.max_version)).collect()
    }
}

/// The client's or the broker's end of a pipe to weir.
pub struct Endpoint(DuplexStream);

impl Endpoint {
    pub async fn write(&mut self, bytes: &[u8]) {
        without_hanging(self.0.write_all(bytes)).await.unwrap();
    }

    pub async fn read(&mut self, length: usize) -> Bytes {
        let mut bytes = vec![0; length];
        without_hanging(self.0.read_exact(&mut bytes)).await.unwrap();
        bytes.into()
    }

    /// Returns all that comes until weir closes the pipe.
    pub async fn read_to_end(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        without_hanging(self.0.read_to_end(&mut bytes)).await.unwrap();
        bytes
    }

    pub async fn shut_down(&mut self) {
        self.0.shutdown().await.unwrap();
    }

    /// Reads one frame, and returns it without its length.
    pub async fn read_frame(&mut self) -> Bytes {
        let length = without_hanging(self.0.read_u32()).await.unwrap();
        self.read(length as usize).await
    }

    pub async fn send_request<M: Request>(&mut self, version: i16, correlation_id: i32, request: &M) {
        self.write(&request_frame(version, correlation_id, request)).await;
    }

    pub async fn receive_request<M: Request>(&mut self) -> (RequestHeader, M) {
        let mut frame = self.read_frame().await;
        assert_eq!(i16::from_be_bytes([frame[0], frame[1]]), M::KEY, "the broker has got another API's request");
        let version = i16::from_be_bytes([frame[2], frame[3]]);
        let header = RequestHeader::decode(&mut frame, M::header_version(version)).unwrap();
        let request = M::decode(&mut frame, version).unwrap();
        assert!(frame.is_empty());
        (header, request)
    }

    pub async fn respond<M: Encodable + HeaderVersion>(&mut self, to: &RequestHeader, response: &M) {
        self.write(&response_frame(to.request_api_version, to.correlation_id, response)).await;
    }

    /// Reads the next response, which must have this correlation id.
    pub async fn receive_response<M: Decodable + HeaderVersion>(&mut self, version: i16, correlation_id: i32) -> M {
        let mut frame = self.read_frame().await;
        let header = ResponseHeader::decode(&mut frame, M::header_version(version)).unwrap();
        assert_eq!(header.correlation_id, correlation_id);
        let response = M::decode(&mut frame, version).unwrap();
        assert!(frame.is_empty());
        response
    }
}

async fn without_hanging<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(HANG, future).await.expect("the connection hangs")
}

pub fn request_frame<M: Request>(version: i16, correlation_id: i32, request: &M) -> Bytes {
    let header = RequestHeader::default()
        .with_request_api_key(M::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(StrBytes::from_static_str("test")));
    let mut body = BytesMut::new();
    header.encode(&mut body, M::header_version(version)).unwrap();
    request.encode(&mut body, version).unwrap();
    with_length(&body)
}

pub fn response_frame<M: Encodable + HeaderVersion>(version: i16, correlation_id: i32, response: &M) -> Bytes {
    let mut body = BytesMut::new();
    ResponseHeader::default()
        .with_correlation_id(correlation_id)
        .encode(&mut body, M::header_version(version))
        .unwrap();
    response.encode(&mut body, version).unwrap();
    with_length(&body)
}

pub fn with_length(body: &[u8]) -> Bytes {
    let mut frame = BytesMut::new();
    frame.put_u32(body.len() as u32);
    frame.put_slice(body);
    frame.freeze()
}

/// Returns the frame of a request that weir never looks into.
pub fn heartbeat(correlation_id: i32) -> Bytes {
    request_frame(4, correlation_id, &HeartbeatRequest::default())
}

/// Returns the frame of an ApiVersions request that is too new, to which weir responds itself.
pub fn too_new_api_versions(correlation_id: i32) -> Bytes {
    let mut body = BytesMut::new();
    body.put_i16(api::API_VERSIONS);
    body.put_i16(i16::MAX);
    body.put_i32(correlation_id);
    with_length(&body)
}

pub fn orders() -> TopicName {
    TopicName(StrBytes::from_static_str("orders"))
}

/// Returns a `[[pipeline]]` table that runs on the JSON records of `orders`. It refuses a negative `n`, drops
/// a zero, and overwrites `card`.
pub fn pipeline(on: &str) -> String {
    format!(
        r#"
[[pipeline]]
name = "clean"
on = "{on}"
topics = ["orders"]
input = {{ format = "json" }}
on_error = "fail"
steps = [{{ require = "n >= 0" }}, {{ filter = "n > 0" }}, {{ with_columns = {{ card = "'hidden'" }} }}]
"#
    )
}
