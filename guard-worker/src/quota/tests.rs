use std::task::{Context, Waker};

use guard_engine::{MAX_FRAME_BYTES, Side};
use tokio::task::spawn_local;

use super::*;
use crate::{metrics::Metrics, runtime::block_on};

fn quotas() -> Quotas {
    capped(usize::MAX)
}

fn capped(cap: usize) -> Quotas {
    Quotas::within(Budget::under(cap), Metrics::new().unwrap().limited)
}

/// Reads a line for as long as the budget allows, and says whether that was all of it.
fn fill(budget: &mut BufferBudget, held: &mut usize, len: usize) -> bool {
    let context = Context::from_waker(Waker::noop());
    while *held < len && budget.poll_room(&context).is_ready() {
        *held = len.min(*held + budget.room());
        budget.update(*held, 0);
    }
    *held == len
}

#[test]
fn the_last_of_a_pool_is_kept_for_those_who_have_little() {
    let quotas = quotas();
    let greedy = |uid| {
        let user = quotas.of(uid);
        std::iter::from_fn(move || user.take(Pool::Control, 1))
    };
    let taken: Vec<Vec<_>> = (0..8).map(|uid| greedy(uid).collect()).collect();
    let counts: Vec<_> = taken.iter().map(Vec::len).collect();
    assert_eq!(counts, [32, 32, 32, 32, 32, 32, 2, 2]);
    drop(taken);
    assert_eq!(quotas.host.usage.of(Pool::Control).get(), 0);
}

#[test]
fn half_read_frames_of_many_users_all_end_within_the_total() {
    for cap in [96 << 20, 256_000_000, 512 << 20, 1 << 30, 2 << 30] {
        end_within(cap);
    }
}

fn end_within(cap: usize) {
    let quotas = capped(cap);
    let largest = quotas.host.budget.largest_frame();
    let open = |n: u32| {
        let from = [Side::Client, Side::Server][n as usize % 2];
        (BufferBudget::new(&quotas.of(n / 20), from), 0)
    };
    let mut directions: Vec<_> = (0..400).map(open).collect();
    for len in (1..=16).map(|part| part * largest / 64) {
        for (budget, held) in &mut directions {
            fill(budget, held, len);
        }
    }
    // The rest is for the agent itself, the journals and judging.
    let bound = cap / 8 * 5;
    while !directions.is_empty() {
        let mut small = open(0);
        assert!(fill(&mut small.0, &mut small.1, 16 << 10));
        for (budget, held) in &mut directions {
            fill(budget, held, largest);
        }
        assert!(directions.iter().map(|(_, held)| held).sum::<usize>() <= bound);
        let before = directions.len();
        directions.retain(|(_, held)| *held < largest);
        assert!(directions.len() < before, "all {before} are stuck");
    }
}

#[test]
fn a_frame_counts_in_full_until_its_last_byte_is_written() {
    let quotas = quotas();
    let mut budget = BufferBudget::new(&quotas.of(1), Side::Server);
    budget.update(0, quotas.host.budget.relay().each);
    budget.update(0, 1);
    assert!(budget.is_tight());
    budget.update(0, 0);
    assert!(!budget.is_tight());
}

#[test]
fn a_judged_frame_keeps_only_its_own_size_of_a_permit() {
    assert!(paused_readers(&quotas()) >= 30);
    assert!(paused_readers(&capped(256_000_000)) >= 12);
}

fn paused_readers(quotas: &Quotas) -> usize {
    let len = 5 << 20;
    let unread = |_| {
        let mut budget = BufferBudget::new(&quotas.of(1), Side::Server);
        fill(&mut budget, &mut 0, len).then(|| budget.update(0, len))?;
        Some(budget)
    };
    let paused = Vec::from_iter((0..100).map_while(unread)).len();
    assert_eq!(quotas.host.large_frames.bytes(), 0);
    assert!(paused < 100);
    paused
}

#[test]
fn a_frame_that_has_just_been_given_room_is_not_taken_for_a_stalled_one() {
    let quotas = capped(256_000_000);
    let len = 5 << 20;
    let open = || (BufferBudget::new(&quotas.of(1), Side::Server), 0);
    let mut unread = Vec::new();
    let (mut short, mut held) = open();
    while fill(&mut short, &mut held, len) {
        short.update(0, len);
        unread.push(short);
        (short, held) = open();
    }
    assert!(held > 1 << 18, "it has a short permit");
    short.start_measuring_pace();
    let (mut behind, mut its_bytes) = open();
    assert!(!fill(&mut behind, &mut its_bytes, len));

    unread.pop();
    assert!(fill(&mut short, &mut held, len));
    assert!(!fill(&mut behind, &mut its_bytes, len));
    assert!(!short.is_in_the_way());
    short.start_measuring_pace();
    assert!(short.is_in_the_way());
}

#[test]
fn under_a_small_cap_relay_and_http_do_not_both_get_their_most() {
    let quotas = capped(256 << 20);
    let user = quotas.of(1);
    let mut budgets = [Side::Client, Side::Server].map(|from| BufferBudget::new(&user, from));
    let body = user.take(Pool::Http, 60_000_000).unwrap();
    let filled = budgets
        .each_mut()
        .map(|budget| fill(budget, &mut 0, 60_000_000));
    assert_eq!(filled, [true, false]);
    drop(body);
    assert!(fill(&mut budgets[1], &mut 0, 60_000_000));
    assert!(user.take(Pool::Http, 60_000_000).is_none());
    assert!(user.take(Pool::Http, 1 << 20).is_some());
}

#[test]
fn a_thousand_sessions_of_one_user_get_no_more_turns_than_one_of_another() {
    let quotas = quotas();
    let order = Rc::new(RefCell::new(Vec::new()));
    let session = |uid, frames| {
        let user = quotas.of(uid);
        let order = Rc::clone(&order);
        spawn_local(async move {
            for _ in 0..frames {
                user.turn().await;
                order.borrow_mut().push(uid);
                user.charge(Duration::from_micros(200));
            }
        })
    };
    let run = async {
        let mut all: Vec<_> = (0..1000).map(|_| session(1, 2)).collect();
        all.push(session(2, 100));
        for session in all {
            session.await.unwrap();
        }
    };
    block_on(run).unwrap();
    let last = order.borrow().iter().rposition(|uid| *uid == 2).unwrap();
    assert!(last < 250, "{last}");
}

#[test]
fn a_user_with_many_large_frames_leaves_threads_for_others_and_for_smaller_ones() {
    let quotas = quotas();
    let mut context = Context::from_waker(Waker::noop());
    let busy = quotas.of(1);
    let other = quotas.of(2);
    let mut ask = |user: &UserQuota, len| std::pin::pin!(user.thread_for(len)).poll(&mut context);
    let asked: Vec<_> = (0..10).map(|_| ask(&busy, MAX_FRAME_BYTES)).collect();
    let running = asked.iter().filter(|poll| poll.is_ready()).count();
    assert_eq!(running, *crate::runtime::JUDGING_THREADS / 2);
    assert!(ask(&other, MAX_FRAME_BYTES).is_ready());
    assert!(ask(&busy, 100_000).is_ready());
}
