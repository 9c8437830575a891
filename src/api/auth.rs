//! Who is calling. A handler's first argument says who may:
//!
//! | Argument | Key | Read key | Shopper | Nobody, with public reads |
//! |---|---|---|---|---|
//! | [`Key`] | yes | | | |
//! | [`ReadKey`] | yes | yes | | |
//! | [`Actor`] | yes | | yes | |
//! | [`Reader`] | yes | yes | yes | |
//! | [`Viewer`] | yes | yes | yes | yes |

use std::future::{Ready, ready};

use actix_web::dev::Payload;
use actix_web::http::header::AUTHORIZATION;
use actix_web::{FromRequest, HttpRequest};
use hmac::{Hmac, KeyInit};
use secrecy::{ExposeSecret, SecretString};
use sha2::Sha256;
use subtle::ConstantTimeEq;

use super::State;
use super::problem::{Code, Problem};
use super::shoppers::{Shopper, Shoppers};
use crate::config::ServeConfig;
use crate::value::Id;

pub struct Keyring {
    api_keys: Vec<SecretString>,
    read_keys: Vec<SecretString>,
    pub(super) shoppers: Option<Shoppers>,
    public_reads: bool,
    pub(super) cdc_secret: Option<Hmac<Sha256>>,
}

enum Caller {
    Key,
    ReadKey,
    Shopper(Shopper),
    Public,
}

impl Keyring {
    pub fn new(config: &ServeConfig) -> anyhow::Result<Self> {
        let cdc_secret =
            config.cdc_secret()?.map(|secret| Hmac::new_from_slice(secret.expose_secret()));
        Ok(Self {
            api_keys: config.api_keys()?,
            read_keys: config.read_keys()?,
            shoppers: Shoppers::new(&config.frontends)?,
            public_reads: config.frontends.public_reads,
            cdc_secret: cdc_secret.transpose()?,
        })
    }

    fn identify(&self, credential: &[u8]) -> Result<Caller, Problem> {
        let among = |keys: &[SecretString]| {
            keys.iter().any(|key| key.expose_secret().as_bytes().ct_eq(credential).into())
        };
        match &self.shoppers {
            _ if among(&self.api_keys) => Ok(Caller::Key),
            _ if among(&self.read_keys) => Ok(Caller::ReadKey),
            Some(shoppers) if credential.contains(&b'.') => {
                shoppers.admit(credential).map(Caller::Shopper)
            }
            _ => Err(Problem::new(Code::Unauthorized, "the key is not known")),
        }
    }
}

fn caller(request: &HttpRequest) -> Result<Caller, Problem> {
    let keyring = &State::of(request).keyring;
    let Some(header) = request.headers().get(AUTHORIZATION) else {
        return if keyring.public_reads {
            Ok(Caller::Public)
        } else {
            Err(Caller::Public.refusal())
        };
    };
    match header.as_bytes().split_at_checked("Bearer ".len()) {
        Some((scheme, credential)) if scheme.eq_ignore_ascii_case(b"Bearer ") => {
            keyring.identify(credential.trim_ascii())
        }
        _ => Err(Caller::Public.refusal()),
    }
}

impl Caller {
    fn refusal(&self) -> Problem {
        match self {
            Self::Public => Problem::new(Code::Unauthorized, "send `Authorization: Bearer <key>`"),
            Self::Shopper(_) => Problem::forbidden("this call takes a key, not a shopper token"),
            Self::Key | Self::ReadKey => Problem::forbidden("a read key is good for GET only"),
        }
    }
}

pub struct Key;

pub struct ReadKey;

pub enum Actor {
    Key,
    Shopper(Shopper),
}

pub struct Reader(pub Viewer);

pub enum Viewer {
    Key,
    Shopper(Shopper),
    Public,
}

macro_rules! admits {
    ($argument:ty { $($caller:pat => $value:expr),+ $(,)? }) => {
        impl FromRequest for $argument {
            type Error = Problem;
            type Future = Ready<Result<Self, Problem>>;

            fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
                ready(caller(request).and_then(|caller| match caller {
                    $($caller => Ok($value),)+
                    #[allow(unreachable_patterns, reason = "one of them admits everybody")]
                    other => Err(other.refusal()),
                }))
            }
        }
    };
}

admits!(Key { Caller::Key => Key });
admits!(ReadKey { Caller::Key | Caller::ReadKey => ReadKey });
admits!(Actor { Caller::Key => Actor::Key, Caller::Shopper(shopper) => Actor::Shopper(shopper) });
admits!(Reader {
    Caller::Key | Caller::ReadKey => Reader(Viewer::Key),
    Caller::Shopper(shopper) => Reader(Viewer::Shopper(shopper)),
});
admits!(Viewer {
    Caller::Key | Caller::ReadKey => Viewer::Key,
    Caller::Shopper(shopper) => Viewer::Shopper(shopper),
    Caller::Public => Viewer::Public,
});

impl Viewer {
    pub fn has_key(&self) -> bool {
        matches!(self, Self::Key)
    }

    /// The user whom a read is about: whoever a key names, and always a shopper themselves.
    pub fn user(&self, named: Option<Id>) -> Result<Option<Id>, Problem> {
        match self {
            Self::Shopper(shopper) => {
                shopper.is(named.as_ref()).map(|()| Some(shopper.user.clone()))
            }
            Self::Public if named.is_some() => Err(Caller::Public.refusal()),
            _ => Ok(named),
        }
    }

    pub fn may_see(&self, owner: Option<&Id>) -> bool {
        self.has_key() || matches!(self, Self::Shopper(shopper) if owner == Some(&shopper.user))
    }
}
