//! The rules against a plain model, which derives every figure from its list of reservations.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::stock::{Change, Edit, Figures, Guard, Hold, Step, add_up};
use crate::value::{Id, Time};

const SKUS: usize = 3;

#[derive(Clone, Debug)]
enum Action {
    Reserve(u8, Vec<(usize, i64)>, Status),
    Step(u8, Step),
    Adjust(usize, i64),
    Recount(usize, i64),
    ChangeInSql(usize, i64),
    Wait(i64),
}

struct Order {
    units: [i64; SKUS],
    first_status: Option<Status>,
    status: Status,
    deadline: i64,
}

#[derive(Default)]
struct Model {
    now: i64,
    on_hand: [i64; SKUS],
    orders: BTreeMap<u8, Order>,
}

impl Model {
    fn units(&self, sku: usize, status: Status) -> i64 {
        self.orders
            .values()
            .filter(|order| order.status == status)
            .map(|order| order.units[sku])
            .sum()
    }

    fn fits(&self, units: [i64; SKUS]) -> bool {
        let free = |sku| {
            self.on_hand[sku] - self.units(sku, Status::Held) - self.units(sku, Status::Confirmed)
        };
        (0..SKUS).all(|sku| units[sku] == 0 || units[sku] <= free(sku))
    }

    fn ship(&mut self, units: [i64; SKUS]) {
        (0..SKUS).for_each(|sku| self.on_hand[sku] -= units[sku]);
    }

    fn reserve(&mut self, id: u8, lines: &[(usize, i64)], status: Status) -> bool {
        let mut units = [0; SKUS];
        lines.iter().for_each(|&(sku, quantity)| units[sku] += quantity);
        if let Some(first) = self.orders.get(&id) {
            let alive =
                matches!(first.status, Status::Held | Status::Confirmed | Status::Fulfilled);
            return alive && first.units == units && first.first_status == Some(status);
        }
        if !self.fits(units) {
            return false;
        }
        if status == Status::Fulfilled {
            self.ship(units);
        }
        self.orders.insert(
            id,
            Order { units, first_status: Some(status), status, deadline: self.now + 5 },
        );
        true
    }

    fn step(&mut self, id: u8, step: &Step) -> bool {
        use Status::*;
        let Some(order) = self.orders.get_mut(&id) else {
            if *step == Step::Release {
                self.orders.insert(
                    id,
                    Order { units: [0; SKUS], first_status: None, status: Released, deadline: 0 },
                );
            }
            return *step == Step::Release;
        };
        if order.status == Held && order.deadline <= self.now {
            order.status = Expired;
        }
        if let (Step::Extend { hold_seconds }, Held) = (step, order.status) {
            order.deadline = self.now + hold_seconds;
        }
        let (units, status) = (order.units, order.status);
        let on_shelf = (0..SKUS).all(|sku| units[sku] <= self.on_hand[sku]);
        let next = match step {
            Step::Confirm { .. } if status == Held => Confirmed,
            Step::Confirm { .. } if status == Confirmed || status == Fulfilled => status,
            Step::Confirm { reacquire: true, lines: None }
                if status == Expired && self.fits(units) =>
            {
                Confirmed
            }
            Step::Fulfill(None) if status == Confirmed && on_shelf => {
                self.ship(units);
                Fulfilled
            }
            Step::Fulfill(None) if status == Fulfilled => status,
            Step::Release if status == Held || status == Released => Released,
            Step::Release if status == Expired => status,
            Step::Cancel(None) if status == Confirmed || status == Cancelled => Cancelled,
            Step::Extend { .. } if status == Held => status,
            Step::Touch => status,
            _ => return false,
        };
        self.orders.entry(id).and_modify(|order| order.status = next);
        true
    }
}

fn key(sku: usize) -> LevelKey {
    LevelKey::new(Id::trusted(&sku.to_string()), None)
}

fn id(number: u8) -> Id {
    Id::trusted(&number.to_string())
}

fn edit(sku: usize, change: Change) -> Request {
    Request::Edit(Edit { level: key(sku), change }, None)
}

fn action() -> impl Strategy<Value = Action> {
    let lines = prop::collection::vec((0..SKUS, 1..4i64), 1..4);
    let status =
        prop::sample::select(&[Status::Held, Status::Held, Status::Confirmed, Status::Fulfilled]);
    let step = prop::sample::select(vec![
        Step::Confirm { reacquire: false, lines: None },
        Step::Confirm { reacquire: true, lines: None },
        Step::Fulfill(None),
        Step::Release,
        Step::Cancel(None),
        Step::Extend { hold_seconds: 7 },
        Step::Touch,
    ]);
    prop_oneof![
        5 => (0..10u8, lines, status).prop_map(|(id, lines, status)| Action::Reserve(id, lines, status)),
        8 => (0..10u8, step).prop_map(|(id, step)| Action::Step(id, step)),
        1 => (0..SKUS, -8..8i64).prop_map(|(sku, delta)| Action::Adjust(sku, delta)),
        1 => (0..SKUS, 0..10i64).prop_map(|(sku, count)| Action::Recount(sku, count)),
        1 => (0..SKUS, 0..10i64).prop_map(|(sku, count)| Action::ChangeInSql(sku, count)),
        2 => (1..5i64).prop_map(Action::Wait),
    ]
}

/// Does the action to the model. Returns the request for it, and whether that should succeed.
fn act(action: &Action, model: &mut Model, books: &mut Books) -> (Request, bool) {
    match *action {
        Action::Reserve(number, ref lines, status) => {
            let cart = lines.iter().map(|&(sku, quantity)| Line::new(key(sku), quantity));
            let hold = Hold { asked_seconds: None, default_seconds: 5 };
            let cart = Cart::new(Some(id(number)), add_up(cart).unwrap(), None, status, hold);
            (Request::Reserve(cart), model.reserve(number, lines, status))
        }
        Action::Step(number, ref step) => (
            Request::Step { id: id(number), step: step.clone(), owner: None, receipt: None },
            model.step(number, step),
        ),
        Action::Adjust(sku, delta) => {
            let possible = model.on_hand[sku] + delta >= 0;
            model.on_hand[sku] += if possible { delta } else { 0 };
            (edit(sku, Change::Adjust { delta, reason: None }), possible)
        }
        Action::Recount(sku, on_hand) => {
            model.on_hand[sku] = on_hand;
            (edit(sku, Change::Set { on_hand, guard: Guard::Force }), true)
        }
        Action::ChangeInSql(sku, on_hand) => {
            model.on_hand[sku] = on_hand;
            books.levels.get_mut(&key(sku)).unwrap().figures.on_hand = on_hand;
            books.book_external_changes();
            (Request::Touch(key(sku)), true)
        }
        Action::Wait(seconds) => {
            model.now += seconds;
            books.now = Time(0).plus_seconds(model.now);
            (Request::Touch(key(0)), true)
        }
    }
}

/// Any step on any lines, by two users, of SKUs with a limit of 5 and a backorder allowance of 2.
fn step_with_lines() -> impl Strategy<Value = Request> {
    let lines = prop::collection::vec((0..SKUS, 1..4i64), 1..3);
    (0..8u8, 0..9, lines).prop_map(|(number, kind, lines)| {
        let lines =
            add_up(lines.into_iter().map(|(sku, units)| Line::new(key(sku), units))).unwrap();
        let step = match kind {
            0 => Step::Confirm { reacquire: true, lines: Some(lines) },
            1 => Step::Confirm { reacquire: true, lines: None },
            2 => Step::Fulfill(Some(lines)),
            3 => Step::Cancel(Some(lines)),
            4 => Step::Return { lines, restock: true },
            5 => Step::Amend(lines),
            6 => Step::Release,
            _ => {
                let hold = Hold { asked_seconds: None, default_seconds: 9 };
                let cart =
                    Cart::new(Some(id(number)), lines, Some(id(number % 2)), Status::Held, hold);
                return Request::Reserve(Cart { shopper_units: Some(99), ..cart });
            }
        };
        Request::Step { id: id(number), step, owner: None, receipt: None }
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_mix_of_partial_steps_loses_a_unit_or_passes_a_limit(requests in prop::collection::vec(step_with_lines(), 1..120)) {
        let mut books = Books::default();
        for sku in 0..SKUS {
            apply(&mut books, &edit(sku, Change::Set { on_hand: 6, guard: Guard::Absent })).unwrap();
            let rules = &mut books.levels.get_mut(&key(sku)).unwrap().rules;
            (rules.limit_per_user, rules.backorder) = (Some(5), 2);
        }
        books.changes.new_levels.clear();
        for request in requests {
            books.now = books.now.plus_seconds(1);
            let _ = apply(&mut books, &request);
            for level in books.levels.values() {
                let (mut expected, mut taken) = (Figures::on_hand(6), BTreeMap::<&Id, i64>::new());
                for made in books.reservations.values().filter(|made| made.status.has_units()) {
                    for line in made.lines.iter().filter(|line| line.level == level.key) {
                        let Progress { fulfilled, cancelled, returned, .. } = line.progress;
                        let open = line.quantity - fulfilled - cancelled;
                        prop_assert!(open >= 0 && returned <= fulfilled);
                        expected.on_hand += returned - fulfilled;
                        *if made.status == Status::Held { &mut expected.held } else { &mut expected.confirmed } += open;
                        *taken.entry(made.user.as_ref().unwrap()).or_default() += open + fulfilled;
                    }
                }
                prop_assert_eq!(level.figures, expected);
                prop_assert!(expected.on_hand >= 0 && expected.held + expected.confirmed <= expected.on_hand + 2);
                for (user, buyer) in &books.buyers {
                    let taken = taken.get(user).copied().unwrap_or(0);
                    prop_assert!(taken <= 5);
                    prop_assert_eq!(buyer.standing.taken(&level.key.sku, &level.rules), taken);
                }
            }
            let held = books.levels.values().map(|level| level.figures.held).sum::<i64>();
            prop_assert_eq!(books.buyers.values().map(|buyer| buyer.standing.held).sum::<i64>(), held);
        }
    }

    #[test]
    fn answers_levels_and_history_match_a_plain_model(actions in prop::collection::vec(action(), 1..80)) {
        let (mut model, mut books) = (Model::default(), Books::default());
        let opening = (0..SKUS).map(|sku| Action::Recount(sku, 8));
        for action in opening.chain(actions) {
            let (request, succeeds) = act(&action, &mut model, &mut books);
            prop_assert_eq!(apply(&mut books, &request).is_ok(), succeeds, "{:?}", action);
            books.changes.new_levels.clear();

            for sku in (0..SKUS).filter(|&sku| books.levels.contains_key(&key(sku))) {
                let (held, confirmed) = (model.units(sku, Status::Held), model.units(sku, Status::Confirmed));
                let expected = Figures { on_hand: model.on_hand[sku], held, confirmed };
                prop_assert_eq!(books.levels[&key(sku)].figures, expected);
                let history = books.changes.movements[&key(sku)].iter();
                prop_assert_eq!(history.fold(Figures::default(), |sum, m| sum.plus(m.change)), expected);
            }
            let statuses = model.orders.iter().map(|(&number, order)| (id(number), order.status));
            let stored = books.reservations.iter().map(|(id, stored)| (id.clone(), stored.status));
            prop_assert_eq!(BTreeMap::from_iter(stored), BTreeMap::from_iter(statuses));
        }
    }
}
