//! Shopper tokens, and the caps that keep one shopper from emptying the shelf.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use governor::{DefaultKeyedRateLimiter, Quota};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};

use super::input::scoped;
use super::problem::{Code, Problem};
use crate::config::FrontendConfig;
use crate::stock::{Cart, Hold, Lines, Refusal, Status};
use crate::value::{Id, Time};

const BURST_SECONDS: NonZeroU32 = NonZeroU32::new(5).unwrap();
/// Past the year 5000. An `exp` above it is in milliseconds, and would last for ever.
const LATEST_EXP: f64 = 1e11;

#[derive(Serialize, Deserialize)]
struct Claims<Seconds> {
    sub: Id,
    exp: Seconds,
}

pub fn mint_token(secret: &[u8], user: Id, seconds: i64) -> anyhow::Result<String> {
    let claims = Claims { sub: user, exp: Time::here().0 / 1000 + seconds };
    Ok(jsonwebtoken::encode(
        &Header::new(Algorithm::HS256),
        &claims,
        &EncodingKey::from_secret(secret)?,
    )?)
}

pub struct Shoppers {
    secret: DecodingKey,
    validation: Validation,
    rates: Arc<DefaultKeyedRateLimiter<Id>>,
    hold_seconds: i64,
    units: i64,
}

pub struct Shopper {
    pub user: Id,
    pub expires_at: Time,
    most_hold_seconds: i64,
    most_units: i64,
}

impl Shoppers {
    pub fn new(config: &FrontendConfig) -> anyhow::Result<Option<Self>> {
        let mut validation = Validation::new(Algorithm::HS256);
        (validation.leeway, validation.validate_nbf) = (0, true);
        let rate = config.shopper_rate;
        let quota = Quota::per_second(rate).allow_burst(rate.saturating_mul(BURST_SECONDS));
        let secret = config.tokens.secret()?.map(DecodingKey::from_secret).transpose()?;
        Ok(secret.map(|secret| Self {
            secret,
            validation,
            rates: Arc::new(DefaultKeyedRateLimiter::keyed(quota)),
            hold_seconds: config.shopper_hold_seconds.get(),
            units: config.shopper_units.get(),
        }))
    }

    pub fn admit(&self, token: &[u8]) -> Result<Shopper, Problem> {
        let refuse = |why| Problem::new(Code::Unauthorized, why);
        let Claims::<f64> { sub, exp } = match jsonwebtoken::decode(
            token,
            &self.secret,
            &self.validation,
        ) {
            Ok(token) => token.claims,
            Err(error) => {
                return Err(refuse(match error.kind() {
                    ErrorKind::ExpiredSignature => "the token has expired",
                    ErrorKind::ImmatureSignature => "the token's `nbf` is still to come",
                    ErrorKind::InvalidAudience => {
                        "the token has an `aud`, so it is for some other service"
                    }
                    _ => {
                        "a token must be an HS256 JWT, signed with the shop's secret, with `sub` and `exp`"
                    }
                }));
            }
        };
        if exp > LATEST_EXP {
            return Err(refuse("the token's `exp` must be in seconds, not milliseconds"));
        }
        if self.rates.check_key(&sub).is_err() {
            return Err(Problem::new(Code::RateLimited, "this shopper is calling too often"));
        }
        let expires_at = Time((exp * 1e3) as i64);
        Ok(Shopper {
            user: sub,
            expires_at,
            most_hold_seconds: self.hold_seconds,
            most_units: self.units,
        })
    }

    /// Drops the shoppers whose burst has filled up again, so memory follows recent traffic.
    pub fn keep_forgetting(&self) -> impl Future<Output = ()> + use<> {
        let rates = self.rates.clone();
        async move {
            loop {
                tokio::time::sleep(Duration::from_secs(2)).await;
                rates.retain_recent();
            }
        }
    }
}

impl Shopper {
    /// Refuses a request that names some other user.
    pub fn is(&self, named: Option<&Id>) -> Result<(), Problem> {
        match named {
            Some(user) if *user != self.user => {
                Err(Problem::forbidden("a shopper's `user` is their token's `sub`"))
            }
            _ => Ok(()),
        }
    }

    pub fn cart(
        &self,
        key: Option<Id>,
        lines: Lines,
        user: Option<Id>,
        status: Status,
        hold: Hold,
    ) -> Result<Cart, Problem> {
        self.is(user.as_ref())?;
        if status != Status::Held {
            return Err(Problem::forbidden("a shopper's `status` can only be `held`"));
        }
        let most = self.most_hold_seconds;
        if hold.asked_seconds.is_some_and(|asked| asked > most) {
            return Err(Problem::invalid(
                "hold_seconds",
                format_args!("a shopper may hold for up to {most}"),
            ));
        }
        // The ledger would say the same, after locking every line.
        if lines.iter().fold(0, |units, line| line.quantity.saturating_add(units)) > self.most_units
        {
            return Err(Refusal::HoldLimitReached(self.most_units).into());
        }
        let id = key.map(|key| Id::from(scoped("shopper", &self.user, &key)));
        let hold = Hold { default_seconds: hold.default_seconds.min(most), ..hold };
        let cart = Cart::new(id, lines, Some(self.user.clone()), status, hold);
        Ok(Cart { shopper_units: Some(self.most_units), ..cart })
    }
}
