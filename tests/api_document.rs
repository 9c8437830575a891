//! The OpenAPI document is current, its examples work, and every route in it checks its caller.

use crate::support::*;

/// A call as Swagger UI prefills it.
struct Example {
    method: String,
    route: String,
    url: String,
    body: String,
    operation: Value,
}

/// In the order of the page: by tag, then as written.
async fn examples(api: &Client) -> Vec<Example> {
    #[derive(serde::Deserialize)]
    struct InOrder {
        paths: indexmap::IndexMap<String, indexmap::IndexMap<String, Value>>,
    }
    let text = include_str!("../openapi/openapi.json");
    let document = api.anonymous("GET", "/openapi.json").await.is(200);
    assert!(
        document == serde_json::from_str::<Value>(text).unwrap(),
        "stale: cargo run -- openapi > openapi/openapi.json"
    );

    let mut examples = Vec::new();
    for (route, methods) in serde_json::from_str::<InOrder>(text).unwrap().paths {
        for (method, operation) in methods {
            let mut url = format!("{route}?");
            for parameter in operation["parameters"].as_array().into_iter().flatten() {
                let (name, example) = (parameter["name"].as_str().unwrap(), &parameter["example"]);
                for value in example
                    .as_array()
                    .map_or(vec![example], Vec::from_iter)
                    .iter()
                    .filter_map(|v| v.as_str())
                {
                    match parameter["in"].as_str().unwrap() {
                        "path" => url = url.replace(&format!("{{{name}}}"), value),
                        "query" => url += &format!("{name}={value}&"),
                        _ => panic!("{name} is prefilled"),
                    }
                }
            }
            let body = operation["requestBody"].to_string();
            let schema =
                body.split("#/components/schemas/").nth(1).and_then(|rest| rest.split('"').next());
            let body = schema.map(|name| &document["components"]["schemas"][name]["examples"][0]);
            assert!(body.is_none_or(|body| body.is_object() && body["id"].is_null()), "{route}");
            let body = body.map(Value::to_string).unwrap_or_default();
            examples.push(Example { method, route: route.clone(), url, body, operation });
        }
    }
    let tags = document["tags"].as_array().unwrap();
    examples.sort_by_key(|example| {
        tags.iter().position(|tag| tag["name"] == example.operation["tags"][0]).unwrap()
    });
    examples
}

#[tokio::test]
async fn going_down_the_page_every_example_succeeds() {
    let shop = Shop::new().await;
    assert!(shop.command(&["demo"]).status().await.unwrap().success());
    let api = shop.start().await;
    for Example { method, url, body, operation, .. } in examples(&api).await {
        let reply = api.call(&method, &url).body(body).await;
        assert!(reply.status < 300, "{method} {url}: {reply:?}");
        assert!(operation["responses"][reply.status.to_string()].is_object(), "{method} {url}");
    }
    shop.audit().await;
}

#[tokio::test]
async fn every_route_checks_its_caller() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    for Example { method, route, url, body, .. } in examples(&api).await {
        let open = ["/healthz", "/readyz"].contains(&&*route);
        for (credential, refusal) in [
            (None, Some(401)),
            (Some("wrong-key-0123456789"), Some(401)),
            (Some(READ_KEY), (method != "get").then_some(403)),
            (Some(KEY), None),
        ] {
            let call = api.anonymous(&method, &url).body(body.clone());
            let status = credential
                .into_iter()
                .fold(call, |call, credential| call.bearer(credential))
                .await
                .status;
            let refused = [401, 403].contains(&status).then_some(status);
            assert_eq!(refused, refusal.filter(|_| !open), "{method} {route} as {credential:?}");
        }
    }
}

#[tokio::test]
async fn swagger_ui_needs_no_other_host_and_keeps_its_key() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    let text = async |path| api.anonymous("GET", path).await.is(200).as_str().unwrap().to_owned();
    assert!(!text("/docs").await.contains("http"));
    assert!(text("/docs/swagger-ui-bundle.js").await.len() > 100_000);
    assert!(text("/docs/swagger-initializer.js").await.contains(r#""persistAuthorization": true"#));
}
