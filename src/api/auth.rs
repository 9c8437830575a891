//! Who is calling. A handler's first argument says who may.

use std::future::{Ready, ready};

use actix_web::dev::Payload;
use actix_web::http::header::AUTHORIZATION;
use actix_web::{FromRequest, HttpRequest};
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

use super::Shared;
use super::problem::{Code, Problem};

pub struct Keyring {
    api_keys: Vec<SecretString>,
    read_keys: Vec<SecretString>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Caller {
    Key,
    ReadKey,
}

impl Keyring {
    pub fn new(api_keys: Vec<SecretString>, read_keys: Vec<SecretString>) -> Self {
        Self { api_keys, read_keys }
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

fn caller(request: &HttpRequest) -> Result<Caller, Problem> {
    let state = request.app_data::<Shared>().expect("the app has its state");
    let credential = request.headers().get(AUTHORIZATION).and_then(|header| {
        let (scheme, credential) = header.as_bytes().split_at_checked("Bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"Bearer ").then(|| credential.trim_ascii())
    });
    let refuse = |detail| Problem::new(Code::Unauthorized, detail);
    let credential = credential.ok_or_else(|| refuse("send `Authorization: Bearer <key>`"))?;
    state.keyring.identify(credential).ok_or_else(|| refuse("the key is not known"))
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
