//! Spreads requests over a remote model's servers, with retries and failover.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::{Client, NoProxy, Proxy, RequestBuilder, StatusCode, Url};

use super::Remote;
use super::wire::{self, Failure, Served};
use crate::environment::Environment;
use crate::sampling::{Completion, Request, Sample};

/// How long the other servers are preferred to one that failed.
const REST: Duration = Duration::from_secs(10);

pub struct Fleet {
    client: Client,
    key: Option<String>,
    servers: Vec<Server>,
    attempts: usize,
}

struct Server {
    url: Url,
    in_flight: AtomicUsize,
    failed: Mutex<Option<Instant>>,
    /// It has been seen to serve the same model as the others.
    checked: AtomicBool,
}

impl Fleet {
    pub fn new(remote: &Remote, environment: &Environment) -> Result<Self> {
        ensure!(!remote.urls.is_empty(), "`urls` is empty");
        let server = |(index, url): (usize, &String)| {
            let url = Url::parse(&format!("{}/", url.trim_end_matches('/'))).ok().filter(Url::has_host);
            let url = url.with_context(|| format!("URL {} is not like http://localhost:8000/v1", index + 1))?;
            Ok(Server { url, in_flight: 0.into(), failed: None.into(), checked: false.into() })
        };
        let key = |name: &String| environment.get(name).context("the variable that `key_env` names is not set");
        // A redirect could carry prompts, or the key, somewhere that the user did not name.
        let mut client = Client::builder().redirect(reqwest::redirect::Policy::none()).no_proxy();
        let setting = |name: &str| environment.get(name).or(environment.get(&name.to_uppercase()));
        let exceptions =
            NoProxy::from_string(&format!("localhost,127.0.0.1,::1,{}", setting("no_proxy").unwrap_or("")));
        for proxy in [setting("http_proxy").map(Proxy::http), setting("https_proxy").map(Proxy::https)] {
            if let Some(proxy) = proxy.transpose()? {
                client = client.proxy(proxy.no_proxy(exceptions.clone()));
            }
        }
        let timeout = Duration::from_secs(remote.timeout_seconds as u64);
        Ok(Self {
            client: client.connect_timeout(REST).timeout(timeout).build()?,
            key: remote.key_env.as_ref().map(key).transpose()?.map(|key| key.trim().to_owned()),
            servers: remote.urls.iter().enumerate().map(server).collect::<Result<_>>()?,
            attempts: remote.attempts,
        })
    }

    /// What the first server to answer serves. Each of the others is held to that before its first sample.
    pub async fn served(&self, wanted: Option<&str>) -> Result<Served> {
        self.retry(self.attempts.min(2 + self.servers.len()), |server| self.identify(server, wanted)).await
    }

    pub async fn complete(&self, model: &str, request: &Request, sample: Sample) -> Result<Completion> {
        self.retry(self.attempts, |server| self.ask(server, model, request, sample)).await
    }

    async fn ask(
        &self,
        server: &Server,
        model: &str,
        request: &Request,
        sample: Sample,
    ) -> Result<Completion, Failure> {
        if !server.checked.load(Relaxed) {
            self.identify(server, Some(model)).await?;
        }
        let post = self.client.post(format!("{}completions", server.url)).json(&wire::body(model, request, sample));
        match self.send(post).await? {
            Some(reply) => wire::completion(&reply, request, sample),
            None => Err(Failure::Lasting(anyhow!("404 Not Found: check `model`, and that the URL ends in /v1"))),
        }
    }

    async fn identify(&self, server: &Server, wanted: Option<&str>) -> Result<Served, Failure> {
        let served = match (self.send(self.client.get(format!("{}models", server.url))).await?, wanted) {
            (Some(list), _) => wire::served(&list, wanted),
            (None, Some(id)) => Ok(Served { id: id.to_owned(), max_model_len: None }),
            (None, None) => Err(anyhow!("it lists no models: check that the URL ends in /v1, or set `model`")),
        };
        server.checked.store(served.is_ok(), Relaxed);
        served.map_err(Failure::Lasting)
    }

    async fn retry<'a, T, F: Future<Output = Result<T, Failure>>>(
        &'a self,
        attempts: usize,
        attempt: impl Fn(&'a Server) -> F,
    ) -> Result<T> {
        let mut tries = 0;
        loop {
            let server = self.choose()?;
            server.in_flight.fetch_add(1, Relaxed);
            let result = attempt(server).await;
            server.in_flight.fetch_sub(1, Relaxed);
            tries += 1;
            match result {
                Ok(value) => return Ok(value),
                Err(Failure::Passing(_)) if tries < attempts => {
                    *server.failed.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
                    // It may come back with other weights.
                    server.checked.store(false, Relaxed);
                    tokio::time::sleep(Duration::from_millis(125 << tries.min(7))).await;
                }
                Err(Failure::Passing(error) | Failure::Lasting(error)) => {
                    return Err(self.report(server, tries, &error));
                }
            }
        }
    }

    /// The least busy of the servers that have not just failed, else the one that failed longest ago.
    fn choose(&self) -> Result<&Server> {
        let rank = |server: &&Server| {
            let failed = *server.failed.lock().unwrap_or_else(PoisonError::into_inner);
            (failed.filter(|when| when.elapsed() < REST), server.in_flight.load(Relaxed))
        };
        self.servers.iter().min_by_key(rank).context("there are no servers")
    }

    /// The reply's body, or `None` for a 404.
    async fn send(&self, mut request: RequestBuilder) -> Result<Option<Vec<u8>>, Failure> {
        if let Some(key) = &self.key {
            request = request.bearer_auth(key);
        }
        let dropped = |error: reqwest::Error| Failure::Passing(error.without_url().into());
        let response = request.send().await.map_err(dropped)?;
        let (status, body) = (response.status(), response.bytes().await.map_err(dropped)?);
        let error = || anyhow!("{status}: {}", wire::message(&body));
        match status {
            _ if status.is_success() => Ok(Some(body.to_vec())),
            StatusCode::NOT_FOUND => Ok(None),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT => Err(Failure::Passing(error())),
            _ if status.is_server_error() => Err(Failure::Passing(error())),
            _ => Err(Failure::Lasting(error())),
        }
    }

    /// The one way out for errors. They are stored and logged, and a server may have echoed the key in one.
    fn report(&self, server: &Server, tries: usize, error: &anyhow::Error) -> anyhow::Error {
        let mut text = format!("{error:#}");
        for secret in self.key.as_deref().into_iter().chain(server.url.password()) {
            text = text.replace(secret, "[key]");
        }
        let (origin, text) = (server.url.origin().ascii_serialization(), text.chars().take(400).collect::<String>());
        anyhow!("{origin} failed on try {tries}: {text}")
    }
}
