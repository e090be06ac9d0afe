use super::*;

fn oauth(provider: &Scripted) -> String {
    let credentials = "client_id = 'weir', client_secret = 'hunter2', scope = 'a b'";
    format!("oauth = {{ token_url = '{}/token?key=hunter2', {credentials} }}", provider.url)
}

/// Starts a token endpoint that gives the tokens `t0`, `t1` and so on.
async fn provider(expires_in: Value) -> Scripted {
    Scripted::start(move |request| {
        Some((200, json!({ "access_token": format!("t{}", request.repeats), "expires_in": expires_in })))
    })
    .await
}

#[tokio::test]
async fn only_retriable_errors_are_retried() {
    for (status, requests) in [(408, 3), (429, 3), (500, 3), (502, 3), (503, 3), (504, 3), (401, 1), (404, 1), (501, 1)]
    {
        let server = Scripted::start(move |request| (request.repeats < 2).then_some((status, Value::Null))).await;
        let response = client(&server.url).0.fetch(&schema(1)).await;
        assert_eq!((response.is_ok(), server.lines().len()), (requests == 3, requests), "{status}");
    }
}

#[tokio::test]
async fn a_silent_registry_times_out_on_every_try() {
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config =
        config(&format!("http://{}", silent.local_addr().unwrap()), "timeout = '50ms'\nretries = 1", "test.toml");
    let metrics = Metrics::default();
    let cause = Registry::new(&config.unwrap(), &metrics).unwrap().fetch(&schema(1)).await.unwrap_err().to_string();
    assert!(cause.contains("timed out"), "{cause}");
    assert_eq!(metrics.registry_requests.with_label_values(&["failed"]).get(), 2);
}

#[tokio::test]
async fn retry_after_pauses_every_lookup() {
    let in_an_hour = httpdate::fmt_http_date(std::time::SystemTime::now() + Duration::from_secs(3600));
    for pause in ["3600".to_owned(), in_an_hour] {
        let server = Scripted::start(move |_| Some((429, json!({ "retry_after": pause })))).await;
        let (registry, _) = client(&server.url);
        for id in 1..20 {
            assert!(registry.fetch(&schema(id)).await.unwrap_err().to_string().contains("429"));
        }
        assert_eq!(server.lines().len(), 1);
    }
}

#[tokio::test]
async fn a_short_retry_after_is_waited_out() {
    let server = Scripted::start(|request| (request.repeats == 0).then(|| (429, json!({ "retry_after": "1" })))).await;
    let id = server.registry.register("s", LONG);
    let began = Instant::now();
    found(client(&server.url).0.fetch(&schema(id)).await);
    assert!(began.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn a_lookup_that_keeps_failing_backs_off() {
    let server = Scripted::start(|_| Some((401, Value::Null))).await;
    let registry = client(&server.url).0;
    let began = Instant::now();
    until(async || !registry.resolve(&[schema(1)], true).await && server.lines().len() >= 5).await;
    assert!(began.elapsed() >= Duration::from_millis(50 + 100 + 200 + 400));
}

#[tokio::test]
async fn the_clients_id_and_secret_are_form_encoded_unless_the_provider_refuses_that() {
    use base64::Engine;
    let basic = |pair| format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(pair));
    for (expected, requests) in [(basic("a%3Ab:p%2Bq%25"), 1), (basic("a:b:p+q%"), 2)] {
        let provider = Scripted::start(move |request| {
            if request.header("authorization") == expected {
                Some((200, json!({ "access_token": "t" })))
            } else {
                Some((401, json!({ "error": "invalid_client" })))
            }
        })
        .await;
        let server = Scripted::start(|_| None).await;
        let keys = format!("oauth = {{ token_url = '{}', client_id = 'a:b', client_secret = 'p+q%' }}", provider.url);
        configured(&server.url, &keys).fetch(&schema(1)).await.unwrap();
        assert_eq!(provider.lines().len(), requests);
    }
}

#[tokio::test]
async fn refused_credentials_are_not_tried_again_by_every_lookup() {
    let provider = Scripted::start(|_| Some((401, Value::Null))).await;
    let server = Scripted::start(|_| None).await;
    let registry = configured(&server.url, &oauth(&provider));
    for id in 1..200 {
        assert!(registry.fetch(&schema(id)).await.is_err());
    }
    assert!(provider.lines().len() < 20, "{} requests", provider.lines().len());
}

#[tokio::test]
async fn each_kind_of_authentication_sends_its_headers() {
    let server = Scripted::start(|_| None).await;
    let cloud = "token = 't'\nlogical_cluster = 'lsrc-1'\nidentity_pool = ['pool-a', 'pool-b']";
    for keys in ["username = 'u'\npassword = 'p'", cloud] {
        configured(&server.url, keys).fetch(&schema(1)).await.unwrap();
    }
    let seen = server.seen();
    let names = ["authorization", "target-sr-cluster", "confluent-identity-pool-id"];
    assert_eq!(names.map(|name| seen[0].header(name)), ["Basic dTpw", "", ""]);
    assert_eq!(names.map(|name| seen[1].header(name)), ["Bearer t", "lsrc-1", "pool-a,pool-b"]);
}

#[tokio::test]
async fn many_requests_share_one_token_and_one_renewal_when_it_is_rejected() {
    let provider = provider(json!(u64::MAX)).await;
    let server =
        Scripted::start(|request| (request.header("authorization") != "Bearer t1").then_some((401, Value::Null))).await;
    let registry = configured(&server.url, &oauth(&provider));
    let lookups = Vec::from_iter((1..30).map(schema));
    futures_util::future::try_join_all(lookups.iter().map(|lookup| registry.fetch(lookup))).await.unwrap();
    let seen = provider.seen();
    assert_eq!((seen.len(), &*seen[0].body), (2, "grant_type=client_credentials&scope=a%20b"));
    assert_eq!(seen[0].header("authorization"), "Basic d2VpcjpodW50ZXIy");
}

#[tokio::test]
async fn a_request_renews_its_token_only_once() {
    let provider = provider(Value::Null).await;
    let server = Scripted::start(|_| Some((401, Value::Null))).await;
    assert!(configured(&server.url, &oauth(&provider)).fetch(&schema(1)).await.is_err());
    assert_eq!((provider.lines().len(), server.lines().len()), (2, 2));
}

#[tokio::test]
async fn a_token_is_renewed_before_the_registry_rejects_it() {
    let provider = provider(json!("1")).await;
    let server = Scripted::start(|_| None).await;
    let registry = configured(&server.url, &oauth(&provider));
    until(async || {
        registry.fetch(&schema(1)).await.unwrap();
        server.seen().last().unwrap().header("authorization") == "Bearer t1"
    })
    .await;
}

#[tokio::test]
async fn refused_credentials_are_an_outage_that_shows_no_secret() {
    let refusal = json!({ "error": "invalid_client", "error_description": "hunter2 is wrong" });
    let provider = Scripted::start(move |_| Some((401, refusal.clone()))).await;
    let server = Scripted::start(|_| None).await;
    let cause = configured(&server.url, &oauth(&provider)).fetch(&schema(1)).await.unwrap_err().to_string();
    assert!(cause.contains("invalid_client") && !cause.contains("hunter2"), "{cause}");
}

#[tokio::test]
async fn no_redirect_is_followed() {
    let elsewhere = Scripted::start(|_| None).await;
    let target = json!(elsewhere.url);
    let server = Scripted::start(move |_| Some((307, target.clone()))).await;
    for keys in ["token = 't'".to_owned(), oauth(&server)] {
        assert!(configured(&server.url, &keys).fetch(&schema(1)).await.unwrap_err().to_string().contains("redirect"));
    }
    assert!(elsewhere.lines().is_empty());
}

#[test]
fn mistakes_in_the_settings_are_named() {
    for (keys, message) in [
        ("context = 'eu'", "start with a dot"),
        ("context = '.us'", "several contexts"),
        ("retries = 11", "at most 10"),
        ("timeout = 5", "write a duration"),
        ("tls = {}", "no URL uses it"),
        ("token = 't'\noauth = { token_url = 'http://t', client_id = 'a', client_secret = 'b' }", "mixed"),
        ("oauth = { token_url = 'http://t', client_id = 'a' }", "`client_secret` is missing"),
        ("oauth = { token_url = 'http://a:hunter2@t', client_id = 'a', client_secret = 'b' }", "holds a login"),
    ] {
        let report = config("http://r/contexts/.eu", keys, "test.toml").unwrap_err();
        assert!(report.contains(message) && !report.contains("hunter2"), "{keys}: {report}");
    }
}
