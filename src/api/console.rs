//! `/console`: the files of `console/`, compiled in. They hold no secret, so anyone may have them.

use actix_web::http::header;
use actix_web::{HttpResponse, web};

/// The page loads and calls only its own origin, can't be framed, and can't turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// Each file's path, media type and text.
macro_rules! files {
    ($($media_type:literal: [$($name:literal),+],)+) => {
        [$($((
            concat!("/console/", $name),
            concat!($media_type, "; charset=utf-8"),
            include_str!(concat!("../../console/", $name)),
        )),+),+]
    };
}

pub fn routes(config: &mut web::ServiceConfig) {
    let page = ("/console", "text/html; charset=utf-8", include_str!("../../console/index.html"));
    let assets = files! {
        "image/svg+xml": ["icon.svg"],
        "text/css": ["figures.css", "layout.css", "theme.css"],
        "text/javascript": [
            "api.js", "audit.js", "chart.js", "demo.js", "health.js", "key.js", "levels.js",
            "likes.js", "main.js", "metrics.js", "page.js", "polling.js", "products.js", "sale.js"
        ],
    };
    for (path, media_type, text) in assets.into_iter().chain([page]) {
        config.service(web::resource(path).get(move || async move { file(media_type, text) }));
    }
    config.service(web::redirect("/console/", "../console"));
}

fn file(media_type: &'static str, text: &'static str) -> HttpResponse {
    HttpResponse::Ok()
        .content_type(media_type)
        .insert_header((header::CONTENT_SECURITY_POLICY, POLICY))
        .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        // After an upgrade, a new page must not meet an old script.
        .insert_header((header::CACHE_CONTROL, "no-cache"))
        .body(text)
}
