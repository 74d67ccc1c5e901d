//! The workbench's connection to the server.

use anyhow::Result;

use crate::server::protocol::Ask;
use crate::server::{Client, Place};

/// Reads wait for their reply, which takes a millisecond or so. So a key never acts on rows that are out of date.
pub struct Link {
    pub place: Place,
    client: Option<Client>,
}

impl Link {
    pub fn new(place: Place) -> Self {
        Self { place, client: None }
    }

    /// If the server has gone, this fails, and the next request starts another.
    pub fn ask<A: Ask>(&mut self, request: A) -> Result<A::Reply> {
        let mut client = self.client.take().map_or_else(|| Client::connect(&self.place), Ok)?;
        let reply = client.ask(request);
        self.client = (!reply.as_ref().is_err_and(Client::is_lost)).then_some(client);
        reply
    }
}
