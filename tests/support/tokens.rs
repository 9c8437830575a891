//! Tokens as a shop's backend would sign them, without the service's own code.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};

pub const TOKEN_SECRET: &str = "token-secret-0123456789-0123456789";

pub fn now_seconds() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

pub fn sign(claims: &Value, secret: &str) -> String {
    let signed = [r#"{"alg":"HS256","typ":"JWT"}"#, &claims.to_string()]
        .map(|part| BASE64.encode(part))
        .join(".");
    let mac =
        Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes()).unwrap().chain_update(&signed);
    format!("{signed}.{}", BASE64.encode(mac.finalize().into_bytes()))
}

pub fn token(user: &str) -> String {
    sign(&json!({"sub": user, "exp": now_seconds() + 600}), TOKEN_SECRET)
}
