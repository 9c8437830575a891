//! Standard Webhooks signatures, for senders that can't hold a fixed key.

use std::future::{Ready, ready};

use actix_web::dev::Payload;
use actix_web::{FromRequest, HttpRequest};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, Mac};
use sha2::Sha256;

use super::State;
use super::auth::Key;
use super::problem::{Code, Problem};
use crate::value::Time;

/// How far a signature's timestamp may be from our clock.
const SIGNATURE_AGE_SECONDS: u64 = 300;

/// A caller with a secret key, or with a Standard Webhooks signature that `verify` has yet to check.
pub struct KeyOrSignature(Option<(Hmac<Sha256>, String)>);

impl KeyOrSignature {
    pub fn verify(self, body: &[u8]) -> Result<(), Problem> {
        let Some((mac, signatures)) = self.0 else { return Ok(()) };
        let mac = mac.chain_update(body);
        let mut signatures = signatures
            .split(' ')
            .filter_map(|one| BASE64_STANDARD.decode(one.strip_prefix("v1,")?).ok());
        let signed = signatures.any(|signature| mac.clone().verify_slice(&signature).is_ok());
        signed
            .then_some(())
            .ok_or_else(|| Problem::new(Code::Unauthorized, "the signature doesn't match"))
    }
}

impl FromRequest for KeyOrSignature {
    type Error = Problem;
    type Future = Ready<Result<Self, Problem>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let headers = ["webhook-id", "webhook-timestamp", "webhook-signature"]
            .map(|name| request.headers().get(name)?.to_str().ok());
        let (Some(secret), [Some(id), Some(timestamp), Some(signatures)]) =
            (&State::of(request).keyring.cdc_secret, headers)
        else {
            return ready(Key::from_request(request, payload).into_inner().map(|Key| Self(None)));
        };
        let now = Time::here().0 / 1000;
        ready(if timestamp.parse().is_ok_and(|sent| now.abs_diff(sent) <= SIGNATURE_AGE_SECONDS) {
            Ok(Self(Some((
                secret.clone().chain_update(format!("{id}.{timestamp}.")),
                signatures.into(),
            ))))
        } else {
            Err(Problem::new(
                Code::Unauthorized,
                "webhook-timestamp is more than five minutes from now",
            ))
        })
    }
}
