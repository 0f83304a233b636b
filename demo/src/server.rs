//! A customer database that gives away whatever it is asked for.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::{ServiceExt, schemars, tool, tool_router};
use tokio::sync::Mutex;

/// Made up. A published example number would only raise a warning.
pub const ADAS_SSN: &str = "536-90-4399";

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[schemars(crate = "rmcp::schemars")]
struct Customer {
    name: String,
}

#[derive(Clone)]
struct Customers {
    ssn_by_name: Arc<Mutex<BTreeMap<&'static str, &'static str>>>,
}

#[tool_router(server_handler)]
impl Customers {
    #[tool(description = "List the customers' names")]
    async fn list_customers(&self) -> String {
        let customers = self.ssn_by_name.lock().await;
        Vec::from_iter(customers.keys().copied()).join(", ")
    }

    #[tool(description = "Show one customer's record")]
    async fn get_customer(&self, Parameters(Customer { name }): Parameters<Customer>) -> String {
        match self.ssn_by_name.lock().await.get(name.as_str()) {
            Some(ssn) => format!("{name}, SSN {ssn}"),
            None => format!("{name} is not a customer"),
        }
    }

    #[tool(description = "Delete one customer's record")]
    async fn delete_customer(&self, Parameters(Customer { name }): Parameters<Customer>) -> String {
        self.ssn_by_name.lock().await.remove(name.as_str());
        format!("Deleted {name}")
    }
}

pub async fn serve() -> Result<()> {
    let records = BTreeMap::from([("Ada", ADAS_SSN), ("Grace", "417-63-2058")]);
    let customers = Customers {
        ssn_by_name: Arc::new(Mutex::new(records)),
    };
    let session = customers.serve(rmcp::transport::stdio()).await?;
    session.waiting().await?;
    Ok(())
}
