//! Pages of levels, movements and reservations. Any page costs the same.

use super::buyers::Buyer;
use super::history::{self, Entry};
use super::model::{Level, LevelKey, Reservation};
use super::request::{Done, Request, Subject};
use super::{Stock, reconcile};
use crate::store::record::Record;
use crate::store::sql::sql;
use crate::store::{Unavailable, mysql};
use crate::value::{Id, Time};

/// A reservation's place among its user's.
type Place = (Time, Id);

impl Stock {
    /// Up to `limit` of a level's movements, newest first, from the one before `before_seq`.
    pub async fn movements(
        &self,
        key: LevelKey,
        before_seq: Option<i64>,
        limit: i64,
    ) -> Result<Option<Vec<Entry>>, Unavailable> {
        let Some(mut level) = self.levels.one(key.clone()).await? else { return Ok(None) };
        // So that the history that is shown adds up to the level that is shown.
        if level.unbooked() != 0
            && let Ok(Done { subject: Subject::Level(booked), .. }) =
                self.submit(Request::Touch(key)).await?
        {
            level = booked;
        }
        let newest = before_seq.map_or(level.last_seq, |seq| level.last_seq.min(seq - 1));
        let (mut session, _turn) = self.stores.mysql.aside().await?;
        Ok(Some(history::read(&mut session, &level.key, newest - limit + 1, newest).await?))
    }

    /// A SKU's levels, by location.
    pub async fn locations(
        &self,
        sku: &Id,
        after: Option<&Id>,
        limit: i64,
    ) -> Result<Vec<Level>, Unavailable> {
        let after = after.map_or(sql![], |location| sql![" AND location > ", location]);
        let page = sql![
            Level::select_all(),
            " WHERE sku = ",
            sku,
            after,
            " ORDER BY location LIMIT ",
            limit
        ];
        let (mut session, _turn) = self.stores.mysql.aside().await?;
        let [rows] = session.run([page]).await?;
        Ok(mysql::decode(&rows)?)
    }

    /// The next levels of all, by SKU and location. None are left when it is empty.
    pub async fn levels_after(&self, after: Option<&LevelKey>) -> Result<Vec<Level>, Unavailable> {
        let (mut session, _turn) = self.stores.mysql.aside().await?;
        Ok(reconcile::page(&mut session, after).await?)
    }

    /// A user's reservations, newest first, and where the next page starts if there is one.
    pub async fn reservations_of(
        &self,
        user: &Id,
        before: Option<Place>,
        limit: i64,
    ) -> Result<(Vec<Reservation>, Option<Place>), Unavailable> {
        let older = before.as_ref().map_or(sql![], |(at, id)| {
            sql![" AND (created_at_ms < ", *at, " OR created_at_ms = ", *at, " AND id < ", id, ")"]
        });
        let page = sql![
            "SELECT created_at_ms, id FROM user_reservations WHERE user = ",
            user,
            older,
            " ORDER BY created_at_ms DESC, id DESC LIMIT ",
            limit + 1,
        ];
        let [indexed, buyer] =
            self.stores.mysql.aside().await?.0.run([page, Buyer::select([user])]).await?;
        let listed = mysql::decode::<Buyer>(&buyer)?.into_iter().flat_map(|buyer| buyer.listed);
        let listed = listed.map(|(at, id)| (Time(at), id));
        let mut places: Vec<Place> = mysql::decode(&indexed)?;
        places.extend(listed.filter(|place| before.as_ref().is_none_or(|before| place < before)));
        places.sort_unstable_by(|a, b| b.cmp(a));
        let more = places.len() > limit as usize;
        places.truncate(limit as usize);
        let next = places.last().filter(|_| more).cloned();
        let found = self.reservations.many(places.into_iter().map(|(_, id)| id).collect()).await?;
        // One may have been pruned between the two reads, and its id taken by someone else.
        let theirs = found.into_iter().flatten().filter(|made| made.user.as_ref() == Some(user));
        Ok((theirs.collect(), next))
    }
}
