//! Carries out the supervisor's orders, and sends it the sessions' reports.

use std::{os::fd::OwnedFd, rc::Rc};

use anyhow::{Context, bail};
use guard_engine::{Answer, Question, Recognition, RequestIds};
use guard_host::{
    identity::Identity,
    ipc,
    messages::{Coverage, Finding, Handover, Order, RemoteRefusal, Reply, Report, Request},
    policy_file::{Loaded, Update},
};
use tokio::task::spawn_local;

use super::{Worker, expect, records, restart::FdBackup, tap};
use crate::{
    remote, resolver,
    session::{
        SessionDriver, SessionInfo, SniffingFramer, UNTRUSTED_RULE, apply_host_policy,
        apply_user_policy, record_denied_remote, record_remote_refusal,
    },
    stdio::{Command, Ends, Relay, Spliced, StagingPipe},
};

impl Worker {
    pub(super) fn handle(&mut self, order: Order, descriptors: Vec<OwnedFd>) -> anyhow::Result<()> {
        let metrics = &self.shared.metrics;
        match order {
            Order::Start { .. } => bail!("the worker was started twice"),
            Order::FdHolder(kind) => {
                self.fd_backup = FdBackup(kind, descriptors.into_iter().next())
            }
            Order::StagingPipe { emptied_by } => {
                let [reader, writer, rate_log] = expect(descriptors)?;
                self.staging_pipe = Some(Rc::new(StagingPipe::new([reader, writer], emptied_by)));
                (self.shared.log_rates_in(rate_log))
                    .context("rate counts will not survive a crash")?;
            }
            Order::Ready => {
                metrics.ready.set(true);
                self.saved_relays.clear();
            }
            Order::Policy(source) => {
                apply_host_policy(&self.shared, Update::Loaded(Loaded::compile(source)?))
            }
            Order::PolicyRejected => apply_host_policy(&self.shared, Update::Rejected),
            Order::BasePolled(outcome) => apply_host_policy(&self.shared, Update::Polled(outcome)),
            Order::Delivery(status) => metrics.delivery.import(status),
            Order::UserPolicy(uid, policy) => apply_user_policy(&self.shared, uid, policy),
            Order::TapRing => {
                let [ring] = expect(descriptors)?;
                self.tell_tap(tap::Command::Ring(ring));
            }
            Order::RetireTapRing => self.tell_tap(tap::Command::RetireRing),
            Order::Relay {
                session,
                identity,
                handover,
            } => {
                let started = self.start_relay(session, *identity, handover, descriptors);
                started.inspect_err(|_| self.report(Report::Ended { session }))?;
            }
            Order::Tap {
                session,
                identity,
                tapping,
            } => {
                let info = self.session_info(*identity, tapping.coverage.clone());
                let driver = SessionDriver::new(Rc::clone(&self.shared), info);
                let pidfd = descriptors.into_iter().next();
                self.tell_tap(tap::Command::Open {
                    session,
                    driver: Box::new(driver),
                    tapping,
                    pidfd,
                });
            }
            Order::Steer { server } => {
                let [listener] = expect(descriptors)?;
                self.servers.steer(server, listener)?;
            }
            Order::Divert { server } => {
                let [connection] = expect(descriptors)?;
                self.servers.divert(server, connection)?;
            }
            Order::Retire { server } => self.servers.retire(server),
            Order::ServerGone { server } => self.servers.remove(server),
            Order::ExpectWatch { stream } => {
                self.tell_tap(tap::Command::Expect { session: stream })
            }
            Order::Watch {
                stream,
                server,
                identity,
                reason,
            } => {
                let watcher = Box::new(self.servers.watcher(server, stream, *identity, reason));
                self.tell_tap(tap::Command::Watch {
                    session: stream,
                    watcher,
                });
            }
            Order::Inspect(inspection) => {
                self.servers
                    .inspect(inspection, descriptors.into_iter().next());
            }
            Order::MissedRemote { usage, missed } => {
                self.servers
                    .list_missed(usage, missed, descriptors.into_iter().next());
            }
            Order::RemoteRefused { identity, refusal } => match refusal {
                RemoteRefusal::Denied => record_denied_remote(&self.shared, &identity),
                RemoteRefusal::Unread(why) => {
                    record_remote_refusal(&self.shared, &identity, UNTRUSTED_RULE, &why)
                }
            },
            Order::Finding { ticket, finding } => {
                self.servers
                    .deliver(ticket, finding, descriptors.into_iter().next());
            }
            Order::Forget { session } => {
                if !self.tell_relay(session, Command::Stop) {
                    self.tell_tap(tap::Command::Close { session });
                }
            }
            Order::LaunchDenied { identity, killed } => {
                records::denied_launch(&self.shared, &identity, killed)
            }
            Order::SpliceFailed { identity, cause } => {
                records::failed_splice(&self.shared, &identity, &cause)
            }
            Order::Limited { uid, limit } => self.shared.quotas.of(uid).note(limit),
            Order::EgressGroup { group, servers } => {
                self.shared.egress.set_group(&self.shared, group, servers)
            }
            Order::Unconfined { identity, cause } => {
                records::unconfined(&self.shared, &identity, &cause)
            }
            Order::Answer { session, answer } => {
                self.tell_relay(session, Command::Answer(answer));
            }
            Order::Request { session, request } => self.answer(session, request),
        }
        Ok(())
    }

    fn answer(&mut self, session: u64, request: Request) {
        let command = match request {
            Request::Classify(input) => {
                let mut requests = RequestIds::default();
                let mut lines = input.split_inclusive(|byte| *byte == b'\n');
                let reply = match SniffingFramer::classify(&input) {
                    Recognition::Mcp if lines.any(|line| requests.takes_reply(line)) => {
                        Reply::Recording
                    }
                    Recognition::Mcp => Reply::Mcp,
                    Recognition::Other => Reply::NotMcp,
                    Recognition::Undecided => Reply::Undecided,
                };
                return self.report(Report::Reply { session, reply });
            }
            Request::ClassifyHello(hello) => {
                let reply = match remote::rules_out_http1(&hello) {
                    true => Reply::WithoutHttp1,
                    false => Reply::Undecided,
                };
                return self.report(Report::Reply { session, reply });
            }
            Request::Refusal { input, refusal } => {
                let reply = Reply::Refusal(refusal.answer_start(&input));
                return self.report(Report::Reply { session, reply });
            }
            Request::Quiesce => Command::Quiesce,
            Request::Drain => Command::Drain,
            Request::Resume => Command::Resume,
        };
        if !self.tell_relay(session, command) {
            self.report(Report::Reply {
                session,
                reply: Reply::NoSuchSession,
            });
        }
    }

    fn start_relay(
        &mut self,
        session: u64,
        identity: Identity,
        handover: Handover,
        descriptors: Vec<OwnedFd>,
    ) -> anyhow::Result<()> {
        let mut descriptors = descriptors.into_iter();
        let mut next = || {
            descriptors
                .next()
                .context("a descriptor did not reach the worker")
        };
        let journal = next()?;
        let [from_client, from_server] = handover
            .open
            .map(|open| open.then(|| anyhow::Ok([next()?, next()?])).transpose());
        let ends = Ends {
            from_client: from_client?,
            from_server: from_server?,
        };
        let spliced = Spliced {
            handover,
            journal,
            staging_pipe: self
                .staging_pipe
                .clone()
                .context("the worker has no staging pipe")?,
            saved: self.take_saved_relay(session),
        };
        let subject = (
            Rc::clone(&self.shared),
            self.session_info(identity, Coverage::Enforced),
        );
        let (relay, command_sender) =
            Relay::spliced(session, ends, spliced, subject, self.reports.clone())?;
        self.relays.insert(session, command_sender);
        spawn_local(relay.run());
        Ok(())
    }

    fn session_info(&self, identity: Identity, coverage: Coverage) -> SessionInfo {
        let naming = identity.name_under(&self.shared.policy());
        SessionInfo::new(identity, naming, coverage)
    }

    pub(super) fn tell_relay(&self, session: u64, command: Command) -> bool {
        self.relays
            .get(&session)
            .is_some_and(|relay| relay.send(command).is_ok())
    }

    fn tell_tap(&self, command: tap::Command) {
        if self.tap.send(command).is_err() {
            log::error!("the tap has stopped");
        }
    }

    /// A model chooses the name and a stranger's server answers, so root must see neither.
    fn resolve(&self, session: u64, uid: u32, question: Question) {
        if let Some(relay) = self.relays.get(&session).cloned() {
            let user = self.shared.quotas.of(uid);
            spawn_local(async move {
                relay
                    .send(Command::Answer(
                        resolver::answer_here(question, Some(user)).await,
                    ))
                    .is_ok()
            });
        }
    }

    pub(super) fn report(&mut self, report: Report) {
        if let Report::Ask {
            session,
            uid,
            question: question @ (Question::Addresses(_) | Question::AddressesOfEach(_)),
        } = report
        {
            return self.resolve(session, uid, question);
        }
        let delivered = ipc::send(&self.socket, &report, &[]).is_ok();
        match report {
            Report::Ended { session } => drop(self.relays.remove(&session)),
            Report::Query { ticket, .. } if !delivered => {
                self.servers.deliver(ticket, Finding::Nothing, None);
            }
            // If another worker is to follow, that one asks again.
            Report::Ask { session, .. } if !delivered && !self.fd_backup.is_alive() => {
                self.tell_relay(session, Command::Answer(Answer::Failed));
            }
            _ => {}
        }
    }
}
