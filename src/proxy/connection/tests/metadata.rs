//! What a client learns of the cluster: API versions that weir can follow, and weir's addresses.

use kafka_protocol::messages::metadata_response::MetadataResponseBroker;
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse};
use kafka_protocol::protocol::StrBytes;

use super::harness::{Weir, pipeline};
use crate::wire::api::{self, FETCH, METADATA, PRODUCE};

#[tokio::test]
async fn versions_and_apis_that_weir_does_not_know_are_not_offered() {
    let weir = Weir::new("");
    let offered = weir.connect().negotiate(&[(PRODUCE, 99), (FETCH, 11), (9999, 1)]).await;
    assert_eq!(offered, [(PRODUCE, 0, api::newest_version(PRODUCE).unwrap()), (FETCH, 0, 11)]);
}

#[tokio::test]
async fn pipelines_narrow_the_versions_of_produce_and_fetch() {
    let broker = [(PRODUCE, 13), (FETCH, 17), (METADATA, 12)];
    let on_produce = Weir::new(&pipeline("produce"));
    assert_eq!(on_produce.connect().negotiate(&broker).await, [(PRODUCE, 0, 11), (FETCH, 0, 17), (METADATA, 0, 12)]);
    let on_fetch = Weir::new(&pipeline("fetch"));
    assert_eq!(on_fetch.connect().negotiate(&broker).await, [(PRODUCE, 0, 13), (FETCH, 4, 17), (METADATA, 0, 12)]);
}

#[tokio::test]
async fn topic_ids_are_not_offered_if_the_broker_cannot_name_them() {
    let weir = Weir::new(&pipeline("fetch"));
    assert_eq!(weir.connect().negotiate(&[(FETCH, 17), (METADATA, 9)]).await, [(FETCH, 4, 12), (METADATA, 0, 9)]);
}

#[tokio::test]
async fn each_broker_is_advertised_at_a_port_of_weirs_that_leads_to_it() {
    let weir = Weir::new("");
    let mut connection = weir.connect();
    let broker = |id: i32| {
        let host = StrBytes::from_string(format!("kafka-{id}.invalid"));
        MetadataResponseBroker::default().with_node_id(BrokerId(id)).with_host(host).with_port(9092)
    };
    let response = MetadataResponse::default().with_brokers(vec![broker(1), broker(2)]);

    for version in [1, 8, 12] {
        let received = connection.exchange(version, &MetadataRequest::default(), &response).await;

        assert_eq!(received.brokers.len(), 2);
        for broker in received.brokers {
            assert_eq!(broker.host.as_str(), "weir.invalid");
            let behind = weir.proxy.brokers.cluster.addresses.address_behind("app", broker.port as u16);
            assert_eq!(behind, Some(format!("kafka-{}.invalid:9092", broker.node_id.0)));
        }
    }
}
