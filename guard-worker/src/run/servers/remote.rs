//! The remote servers: carries the connections that are inspected, and lists the others.

use std::{io, os::fd::OwnedFd, rc::Rc};

use guard_host::messages::{Coverage, Inspection, MissedRemote, Query, Report};
use tokio::{net::TcpStream, task::spawn_local};

use super::Servers;
use crate::{
    http::{BodyQuota, relay::ShutdownWatch},
    quota::Pool,
    remote::RemoteConnection,
    session::list_missed_remote,
};

impl Servers {
    /// Replaces what was said under the same id.
    pub fn list_missed(self: &Rc<Self>, id: u64, missed: MissedRemote, client: Option<OwnedFd>) {
        let listed = list_missed_remote(Rc::clone(&self.shared), missed, client);
        let servers = Rc::clone(self);
        let task = spawn_local(async move {
            listed.await;
            servers.missed.borrow_mut().remove(&id);
            let _ = servers.reports.send(Report::ClientExited { usage: id });
        });
        if let Some(last) = self.missed.borrow_mut().insert(id, task) {
            last.abort();
        }
    }

    pub fn inspect(self: &Rc<Self>, inspection: Inspection, client: Option<OwnedFd>) {
        let (servers, route) = (Rc::clone(self), inspection.route);
        let shutdown = self.shutdown.watch();
        spawn_local(async move {
            if let Err(error) = servers.carry_remote(inspection, client, shutdown).await {
                log::debug!("a connection to a remote server has ended: {error}");
            }
            let _ = servers.reports.send(Report::RouteEnded { route });
        });
    }

    async fn carry_remote(
        self: &Rc<Self>,
        inspection: Inspection,
        client: Option<OwnedFd>,
        shutdown: ShutdownWatch,
    ) -> io::Result<()> {
        let client = client.ok_or(io::ErrorKind::NotFound)?;
        rustix::io::ioctl_fionbio(&client, true)?;
        let client = TcpStream::from_std(client.into())?;
        let user = self.shared.quotas.of(inspection.identity.uid);
        let _permit = (user.take(Pool::Connections, 1)).ok_or(io::ErrorKind::QuotaExceeded)?;
        let (id, route) = (inspection.server, inspection.route);
        let state = self.state(id, Coverage::Enforced);
        let mut retirement = (self.all.borrow_mut().entry(id).or_default().retirement).subscribe();
        let connection = RemoteConnection {
            inspection,
            connect: self.connector(id, Query::Origin { route }),
            roots: Rc::clone(&self.origin_roots),
            state,
            quota: BodyQuota::of(user),
            shutdown,
        };
        let on_handshake =
            |is_accepted| drop(self.reports.send(Report::Handshake { route, is_accepted }));
        let retire = async { drop(retirement.changed().await) };
        connection.carry(client, on_handshake, retire).await
    }
}
