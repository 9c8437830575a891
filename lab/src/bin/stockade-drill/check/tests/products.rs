use super::Promise::{P1, P2, P3};
use super::*;
use crate::history::Access::{Read, SqlRead, SqlWrite, Write};
use crate::history::{Access, ProductCall, Row};

/// Each call takes 10 ms, and has a version and a price.
fn calls(calls: &[(i64, Access, i64, i64)]) -> History {
    let call = |&(at, by, version, price_minor): &(i64, Access, i64, i64)| ProductCall {
        span: span(at, at + 10),
        product: 0,
        by,
        row: Row { version, price_minor },
    };
    History { products: calls.iter().map(call).collect(), ..empty() }
}

#[test]
fn p1_is_broken_at_once_by_the_writer_and_after_a_second_by_others() {
    let write = (0, Write(0), 2, 0);
    assert_breaks(&calls(&[write, (5, Read(0), 1, 0), (1_000, Read(1), 1, 0)]), &[]);
    assert_breaks(&calls(&[write, (11, Read(0), 1, 0)]), &[P1]);
    assert_breaks(&calls(&[write, (1_011, Read(1), 1, 0)]), &[P1]);
    assert_breaks(&calls(&[write, (11, SqlRead, 1, 0)]), &[P1]);
}

#[test]
fn p2_is_broken_by_an_old_row_that_comes_back() {
    let history = calls(&[(0, Write(0), 2, 0), (20, Read(1), 2, 0), (2_000, Read(1), 1, 0)]);
    assert_breaks(&history, &[P1, P2]);
}

#[test]
fn p3_is_broken_five_seconds_after_a_change_in_sql_unless_mysql_is_unreachable() {
    let write = (0, SqlWrite, 0, 7);
    assert_breaks(&calls(&[write, (5_000, Read(0), 1, 0)]), &[]);
    let mut stale = calls(&[write, (5_011, Read(0), 1, 0)]);
    stale.faults.push(fault(Kind::RedisKilled, 100, 900));
    assert_breaks(&stale, &[P3]);
    stale.faults.push(fault(Kind::MysqlKilled, 1_000, 6_000));
    assert_breaks(&stale, &[]);
}

#[test]
fn p2_is_broken_by_a_relapse_that_the_delayed_delete_would_heal() {
    let relapse = [(0, Write(0), 2, 0), (20, Read(1), 2, 0), (200, Read(1), 1, 0)];
    assert_breaks(&calls(&relapse), &[P2]);
}
