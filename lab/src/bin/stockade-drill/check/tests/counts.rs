use super::Promise::{C1, C2, C3, C4};
use super::*;
use crate::history::{Act, Count, CountCall, Shown};

fn call(count: Count, at: i64, act: Act, shown: i32) -> CountCall {
    let shown = Some(Shown { count: shown, stored: None, liked: None });
    CountCall { span: span(at, at + 10), count, act, shown }
}

/// A counter that gains 3 from 100 to 110, and a read of it.
fn read(at: i64, count: i32, stored: Option<i32>) -> History {
    let shown = Some(Shown { count, stored, liked: None });
    let read = CountCall { shown, ..call(Count::Keyed(0), at, Act::Read(None), 0) };
    History { counts: vec![call(Count::Keyed(0), 100, Act::Add(3), 3), read], ..empty() }
}

#[test]
fn c1_is_broken_by_an_earlier_vote_that_stands() {
    for (liked, broken) in [(false, &[][..]), (true, &[C1])] {
        let acts = [(Act::Vote(7, true), 1), (Act::Vote(7, true), 1), (Act::Vote(7, false), 0)];
        let calls =
            (1..).zip(acts).map(|(n, (act, shown))| call(Count::Likes(0), n * 20, act, shown));
        let mut history = History { counts: calls.collect(), ..empty() };
        let shown = Some(Shown { count: 0, stored: None, liked: Some(liked) });
        history
            .counts
            .push(CountCall { shown, ..call(Count::Likes(0), 90, Act::Read(Some(7)), 0) });
        assert_breaks(&history, broken);
    }
}

#[test]
fn c1_is_broken_by_a_negative_count_even_amid_a_fault() {
    let counts = vec![call(Count::Likes(0), 100, Act::Read(None), -1)];
    let faults = vec![fault(Kind::RedisWiped, 50, 150)];
    assert_breaks(&History { counts, faults, ..empty() }, &[C1]);
}

#[test]
fn c2_is_broken_by_a_read_or_a_reply_that_misses_a_change() {
    assert_breaks(&read(105, 0, None), &[]);
    assert_breaks(&read(111, 3, None), &[]);
    assert_breaks(&read(111, 0, None), &[C2]);
    let counts = vec![call(Count::Keyed(0), 100, Act::Add(3), 0)];
    assert_breaks(&History { counts, ..empty() }, &[C2]);
}

#[test]
fn c3_is_broken_by_a_late_flush_unless_the_machine_stalled() {
    assert_breaks(&read(1_100, 3, Some(0)), &[]);
    let mut late = read(1_111, 3, Some(0));
    assert_breaks(&late, &[C3]);
    late.setbacks.push(setback(Area::Counts, 300, 900, 200));
    assert_breaks(&late, &[]);
}

#[test]
fn c3_is_broken_by_a_double_count_even_amid_a_fault() {
    let faults = vec![fault(Kind::RedisRolledBack, 150, 250)];
    assert_breaks(&History { faults, ..read(200, 3, Some(6)) }, &[C3]);
}

#[test]
fn c4_is_broken_by_a_count_that_is_wrong_five_seconds_after_a_fault() {
    let faults = || vec![fault(Kind::RedisWiped, 200, 300)];
    assert_breaks(&History { faults: faults(), ..read(5_300, 0, None) }, &[]);
    assert_breaks(&History { faults: faults(), ..read(5_301, 0, None) }, &[C4]);
}

#[test]
fn an_increment_without_an_answer_may_count_or_not() {
    for (count, broken) in [(0, &[][..]), (3, &[]), (4, &[C2])] {
        let mut history = read(9_000, count, None);
        (history.counts[0].span.done, history.counts[0].shown) = (NEVER, None);
        assert_breaks(&history, broken);
    }
}
