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
                    .filter(|value| !value.is_null())
                {
                    let value = &value.as_str().map_or(value.to_string(), str::to_owned);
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

/// Any route that isn't listed takes a key, or for a GET a read key.
const OPEN: [&str; 2] = ["get /healthz", "get /readyz"];
const FOR_ANY_READER: [&str; 9] = [
    "get /v1/stock",
    "get /v1/stock/{sku}",
    "get /v1/stock/{sku}/locations",
    "get /v1/likes",
    "get /v1/likes/{item}",
    "get /v1/products",
    "get /v1/products/{id}",
    "get /v1/products/{id}/page",
    "get /v1/live",
];
const FOR_SHOPPERS: [&str; 6] = [
    "put /v1/likes/{item}/users/{user}",
    "delete /v1/likes/{item}/users/{user}",
    "post /v1/reservations",
    "get /v1/reservations",
    "get /v1/reservations/{id}",
    "post /v1/reservations/{id}/release",
];

#[tokio::test]
async fn every_route_checks_its_caller() {
    let shop = Shop::new().await;
    let public = shop.start_with([("STOCKADE_PUBLIC_READS", "true".into())]).await;
    let private = shop.start().await;
    let claims = json!({"sub": "ada", "exp": now_seconds() + 600});
    let unsigned = format!("eyJhbGciOiJub25lIn0.{}.", token("ada").split('.').nth(1).unwrap());
    let never_valid = [
        "wrong-key-0123456789".into(),
        sign(&json!({"sub": "ada", "exp": now_seconds() - 2}), TOKEN_SECRET),
        sign(&json!({"sub": "ada", "exp": now_seconds() * 1000}), TOKEN_SECRET),
        sign(&json!({"sub": "ada"}), TOKEN_SECRET),
        sign(&json!({"exp": claims["exp"]}), TOKEN_SECRET),
        sign(&claims, "some other shop's secret, as long as ours"),
        unsigned,
    ];
    let shopper = token("ada");

    for Example { method, route, url, body, .. } in examples(&private).await {
        let name = &*format!("{method} {route}");
        let url = url.replace("grace", "ada");
        let refusal = async |api: &Client, credential: Option<&str>| {
            // Only a caller who is known may ask about a user.
            let url = if credential.is_none() { url.replace("user=ada", "") } else { url.clone() };
            let call = api.anonymous(&method, &url).body(body.clone());
            let status =
                credential.into_iter().fold(call, |call, given| call.bearer(given)).await.status;
            [401, 403].contains(&status).then_some(status)
        };
        let unless = |allowed: bool, status| (!allowed && !OPEN.contains(&name)).then_some(status);
        let for_readers = FOR_ANY_READER.contains(&name);

        assert_eq!(refusal(&private, None).await, unless(false, 401), "{name}");
        assert_eq!(refusal(&public, None).await, unless(for_readers, 401), "{name}");
        for bad in &never_valid {
            assert_eq!(refusal(&public, Some(bad)).await, unless(false, 401), "{name} as {bad}");
        }
        let for_shoppers = for_readers || FOR_SHOPPERS.contains(&name);
        assert_eq!(refusal(&private, Some(&shopper)).await, unless(for_shoppers, 403), "{name}");
        assert_eq!(refusal(&private, Some(READ_KEY)).await, unless(method == "get", 403), "{name}");
        assert_eq!(refusal(&private, Some(KEY)).await, None, "{name}");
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
