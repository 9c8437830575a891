use super::Promise::{S1, S2, S3, S4, S5, S6, S7, S10};
use super::*;
use crate::history::Answer::{Done, Forbidden, Short};
use crate::history::Status::{Confirmed, Expired, Fulfilled, Held, Released};
use crate::history::{
    Answer, Ask, Cause, Ledger, Level, LevelRead, Movement, Order, OrderCall, Restock, Sku, Status,
};

/// Two SKUs, with two units each.
fn shop() -> History {
    let ledger = || Ledger { movements: Vec::new(), level: Level::default() };
    let mut history = History { opening: vec![2, 2], ledgers: vec![ledger(), ledger()], ..empty() };
    for sku in 0..2 {
        history.book(sku, 0, Cause::Opening, [2, 0, 0]);
    }
    history
}

fn level([on_hand, held, confirmed]: [i32; 3]) -> Level {
    Level { on_hand, held, confirmed }
}

impl History {
    fn book(&mut self, sku: Sku, at: i64, cause: Cause, change: [i32; 3]) {
        let (ledger, change) = (&mut self.ledgers[sku], level(change));
        ledger.level = ledger.level.plus(change, 1);
        let seq = ledger.movements.len() as u32 + 1;
        ledger.movements.push(Movement {
            seq,
            at: at * 1000,
            cause,
            change,
            balance: ledger.level,
        });
    }

    /// For one unit of each SKU, held for a second if at all.
    fn order(&mut self, skus: &[Sku], first: Status, span: Span, answer: Answer) -> u32 {
        let lines = skus.iter().map(|&sku| (sku, 1)).collect();
        self.orders.push(Order { lines, first, hold_seconds: 1, calls: Vec::new() });
        self.ask(Ask::Place, span, answer);
        self.orders.len() as u32 - 1
    }

    /// Of the latest order.
    fn ask(&mut self, ask: Ask, span: Span, answer: Answer) {
        self.orders.last_mut().unwrap().calls.push(OrderCall { span, ask, answer: Some(answer) });
    }

    fn sell(&mut self, at: i64) {
        let id = self.order(&[0], Fulfilled, span(at - 5, at + 5), Done(Fulfilled));
        self.book(0, at, Cause::Order(id, Fulfilled), [-1, 0, 0]);
    }

    fn read(&mut self, span: Span, on_hand: i32) {
        let level = level([on_hand, 0, 0]);
        self.level_reads.push(LevelRead { span, sku: 0, level, available: on_hand });
    }
}

/// Order 0 holds a unit from 100 until 1,100.
fn hold(end: Status, at: i64) -> History {
    let mut history = shop();
    history.order(&[0], Held, span(95, 105), Done(Held));
    history.book(0, 100, Cause::Order(0, Held), [0, 1, 0]);
    history.book(0, at, Cause::Order(0, end), [0, -1, (end == Confirmed).into()]);
    history
}

fn sold_out() -> Answer {
    Short([(0, 0)].into())
}

#[test]
fn s1_is_broken_by_an_oversell_with_or_without_a_ledger() {
    let mut history = shop();
    history.sell(10);
    history.sell(20);
    assert_breaks(&history, &[]);
    history.sell(30);
    assert_breaks(&history, &[S1]);
    history.ledgers.clear();
    assert_breaks(&history, &[S1]);
}

#[test]
fn s2_is_broken_by_a_sale_that_the_ledger_lacks() {
    let mut history = shop();
    history.order(&[0], Fulfilled, span(5, 15), Done(Fulfilled));
    assert_breaks(&history, &[S2]);
}

#[test]
fn s3_is_broken_by_a_key_that_takes_effect_twice() {
    let mut history = shop();
    history.sell(10);
    history.book(0, 12, Cause::Order(0, Fulfilled), [-1, 0, 0]);
    assert_breaks(&history, &[S3]);
}

#[test]
fn s3_is_broken_by_a_retry_that_is_told_sold_out() {
    let mut history = shop();
    history.sell(10);
    history.sell(20);
    history.ask(Ask::Place, span(30, 35), sold_out());
    assert_breaks(&history, &[S3]);
}

#[test]
fn s4_is_broken_by_half_a_cart() {
    let mut history = shop();
    history.order(&[0, 1], Fulfilled, span(5, 15), Done(Fulfilled));
    history.book(0, 10, Cause::Order(0, Fulfilled), [-1, 0, 0]);
    assert_breaks(&history, &[S4]);
    history.book(1, 10, Cause::Order(0, Fulfilled), [-1, 0, 0]);
    assert_breaks(&history, &[]);
}

#[test]
fn s4_is_broken_by_a_refusal_that_takes_units_unless_an_attempt_was_in_doubt() {
    let mut history = shop();
    history.sell(10);
    history.order(&[0], Fulfilled, span(20, 30), sold_out());
    history.book(0, 25, Cause::Order(1, Fulfilled), [-1, 0, 0]);
    assert_breaks(&history, &[S4]);
    history.orders[1].calls[0].span.doubted = true;
    assert_breaks(&history, &[]);
}

#[test]
fn s5_is_broken_by_a_false_refusal() {
    let mut history = shop();
    history.sell(10);
    history.sell(50);
    history.order(&[0], Fulfilled, span(40, 46), sold_out());
    assert_breaks(&history, &[]);
    history.order(&[0], Fulfilled, span(30, 40), sold_out());
    assert_breaks(&history, &[S5]);
}

#[test]
fn s5_is_broken_by_a_stale_read() {
    let mut history = shop();
    history.sell(10);
    history.read(span(14, 20), 2);
    history.read(span(14, 20), 1);
    assert_breaks(&history, &[]);
    history.read(span(16, 20), 2);
    assert_breaks(&history, &[S5]);
}

#[test]
fn s5_is_broken_by_a_read_that_misses_a_change_in_sql() {
    let mut history = shop();
    for sent in [10, 30] {
        history.restocks.push(Restock {
            span: span(sent, sent + 5),
            sku: 0,
            units: 3,
            in_sql: true,
        });
    }
    history.book(0, 100, Cause::Sql, [6, 0, 0]);
    history.read(span(20, 25), 5);
    assert_breaks(&history, &[]);
    history.read(span(40, 45), 5);
    assert_breaks(&history, &[S5]);
}

#[test]
fn s6_is_broken_by_a_hold_that_ends_twice() {
    let mut history = hold(Confirmed, 200);
    history.ask(Ask::Confirm, span(195, 205), Done(Confirmed));
    history.ask(Ask::Release, span(195, 205), Forbidden(Confirmed));
    assert_breaks(&history, &[]);
    history.book(0, 201, Cause::Order(0, Released), [0, 0, -1]);
    assert_breaks(&history, &[S6]);
}

#[test]
fn s6_is_broken_by_a_confirm_past_the_deadline() {
    for (at, broken) in [(1_099, &[][..]), (1_100, &[S6])] {
        let mut history = hold(Confirmed, at);
        history.ask(Ask::Confirm, span(1_090, 1_110), Done(Confirmed));
        assert_breaks(&history, broken);
    }
}

#[test]
fn s6_is_broken_by_an_untimely_expiry_unless_there_was_trouble() {
    assert_breaks(&hold(Expired, 1_099), &[S6]);
    assert_breaks(&hold(Expired, 2_100), &[]);
    let mut late = hold(Expired, 2_600);
    late.faults.push(fault(Kind::RedisKilled, 1_000, 2_000));
    assert_breaks(&late, &[S6]);
    late.setbacks.push(setback(Area::Stock, 1_200, 1_700, 201));
    assert_breaks(&late, &[]);
}

#[test]
fn s7_is_broken_by_a_history_that_is_short_or_rewritten() {
    let mut history = shop();
    history.ledgers[0].level.on_hand += 1;
    assert_breaks(&history, &[S7]);

    let mut history = shop();
    history.glimpses.push((0, Movement { at: 1, ..history.ledgers[0].movements[0] }));
    assert_breaks(&history, &[S7]);
}

#[test]
fn s10_is_broken_by_stock_that_fails_with_redis() {
    for (kind, broken) in [(Kind::MysqlKilled, &[][..]), (Kind::RedisKilled, &[S10])] {
        let mut history = shop();
        history.faults.push(fault(kind, 100, 900));
        history.setbacks.push(setback(Area::Stock, 200, 210, 503));
        assert_breaks(&history, broken);
    }
}

#[test]
fn s10_is_not_blamed_for_the_fault_that_comes_next() {
    let mut history = shop();
    history
        .faults
        .extend([fault(Kind::RedisKilled, 100, 900), fault(Kind::MysqlKilled, 1_000, 2_000)]);
    history.setbacks.push(setback(Area::Stock, 800, 1_100, 503));
    assert_breaks(&history, &[]);
}
