//! Who is calling. A handler's first argument says who may.

use std::future::{Ready, ready};
use std::time::UNIX_EPOCH;

use actix_web::dev::Payload;
use actix_web::http::header::AUTHORIZATION;
use actix_web::{FromRequest, HttpRequest};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use secrecy::{ExposeSecret, SecretString};
use sha2::Sha256;
use subtle::ConstantTimeEq;

use super::Shared;
use super::problem::{Code, Problem};
use crate::config::ServeConfig;

/// How far a signature's timestamp may be from our clock.
const SIGNATURE_AGE_SECONDS: u64 = 300;

pub struct Keyring {
    api_keys: Vec<SecretString>,
    read_keys: Vec<SecretString>,
    cdc_secret: Option<Hmac<Sha256>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Caller {
    Key,
    ReadKey,
}

impl Keyring {
    pub fn new(config: &ServeConfig) -> anyhow::Result<Self> {
        let cdc_secret = config
            .cdc_secret()?
            .map(|secret| Hmac::new_from_slice(secret.expose_secret()))
            .transpose()?;
        Ok(Self { api_keys: config.api_keys()?, read_keys: config.read_keys()?, cdc_secret })
    }

    fn identify(&self, credential: &[u8]) -> Option<Caller> {
        let among = |keys: &[SecretString]| {
            keys.iter().any(|key| key.expose_secret().as_bytes().ct_eq(credential).into())
        };
        if among(&self.api_keys) {
            Some(Caller::Key)
        } else {
            among(&self.read_keys).then_some(Caller::ReadKey)
        }
    }
}

fn keyring(request: &HttpRequest) -> &Keyring {
    &request.app_data::<Shared>().expect("the app has its state").keyring
}

fn caller(request: &HttpRequest) -> Result<Caller, Problem> {
    let credential = request.headers().get(AUTHORIZATION).and_then(|header| {
        let (scheme, credential) = header.as_bytes().split_at_checked("Bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"Bearer ").then(|| credential.trim_ascii())
    });
    let refuse = |detail| Problem::new(Code::Unauthorized, detail);
    let credential = credential.ok_or_else(|| refuse("send `Authorization: Bearer <key>`"))?;
    keyring(request).identify(credential).ok_or_else(|| refuse("the key is not known"))
}

/// A caller with a secret key.
pub struct Key;

/// A caller with a secret key or a read key.
pub struct ReadKey;

impl FromRequest for Key {
    type Error = Problem;
    type Future = Ready<Result<Self, Problem>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(caller(request).and_then(|caller| match caller {
            Caller::Key => Ok(Self),
            Caller::ReadKey => {
                Err(Problem::new(Code::Forbidden, "a read key is good for GET only"))
            }
        }))
    }
}

impl FromRequest for ReadKey {
    type Error = Problem;
    type Future = Ready<Result<Self, Problem>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(caller(request).map(|_| Self))
    }
}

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
            (&keyring(request).cdc_secret, headers)
        else {
            return ready(Key::from_request(request, payload).into_inner().map(|Key| Self(None)));
        };
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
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
