//! Spreads requests over a remote model's servers, with retries and failover.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use reqwest::header::RETRY_AFTER;
use reqwest::{Client, NoProxy, Proxy, RequestBuilder, StatusCode, Url};

use super::Remote;
use super::wire::{self, Answered, Failure, Served};
use crate::environment::Environment;
use crate::sampling::{Completion, Request, Sample};

/// How long the other servers are preferred to one that failed.
const REST: Duration = Duration::from_secs(10);

pub struct Fleet {
    client: Client,
    key: Option<String>,
    servers: Vec<Server>,
    attempts: usize,
    /// The longest that a server may ask a request to wait.
    max_wait: Duration,
    /// The model's name in the configuration, or else in the first reply that gave one. Every reply is held to it.
    answers_as: OnceLock<String>,
}

/// A server's reply to a request that it understood.
enum Body {
    Found(Vec<u8>),
    /// A 404, with the server's message.
    NotFound(String),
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
            max_wait: timeout,
            answers_as: remote.answers_as.clone().map(OnceLock::from).unwrap_or_default(),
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
        let reply = match self.send(post, wire::max_reply_bytes(request)).await? {
            Body::Found(reply) => reply,
            Body::NotFound(message) => {
                let advice = "check `model`, and that the URL ends in /v1";
                return Err(Failure::Lasting(anyhow!("404 Not Found ({advice}): {message}")));
            }
        };
        let Answered { completion, model: answered_as } = wire::completion(&reply, request, sample)?;
        if let Some(answered_as) = answered_as.filter(|name| !name.is_empty()) {
            self.check_identity(model, &answered_as).map_err(Failure::Lasting)?;
        }
        Ok(completion)
    }

    /// A server can be restarted with another model between any two requests.
    fn check_identity(&self, asked: &str, answered_as: &str) -> Result<()> {
        let expected = match self.answers_as.get() {
            Some(expected) => expected,
            None if is_same_model(asked, answered_as) => self.answers_as.get_or_init(|| answered_as.to_owned()),
            None => asked,
        };
        ensure!(
            answered_as == expected,
            "it answered as the model {answered_as:?}, and not {expected:?}: serve that one again, or if these are \
             two names for one model, set `answers_as`"
        );
        Ok(())
    }

    async fn identify(&self, server: &Server, wanted: Option<&str>) -> Result<Served, Failure> {
        let get = self.client.get(format!("{}models", server.url));
        let served = match (self.send(get, wire::MAX_LIST_BYTES).await?, wanted) {
            (Body::Found(list), _) => wire::served(&list, wanted),
            (Body::NotFound(_), Some(id)) => Ok(Served { id: id.to_owned(), context: None }),
            (Body::NotFound(message), None) => {
                Err(anyhow!("it lists no models (check that the URL ends in /v1, or set `model`): {message}"))
            }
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
            let backoff = Duration::from_millis(125 << tries.min(7));
            let wait = match result {
                Ok(value) => return Ok(value),
                Err(Failure::Passing(_)) if tries < attempts => backoff,
                Err(Failure::Busy(_, asked)) if tries < attempts => asked.min(self.max_wait).max(backoff),
                Err(Failure::Passing(error) | Failure::Busy(error, _) | Failure::Lasting(error)) => {
                    return Err(self.report(server, tries, &error));
                }
            };
            *server.failed.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
            // It may come back with other weights.
            server.checked.store(false, Relaxed);
            tokio::time::sleep(wait).await;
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

    /// A reply of more than `max_bytes` fails as soon as that many have come.
    async fn send(&self, mut request: RequestBuilder, max_bytes: usize) -> Result<Body, Failure> {
        if let Some(key) = &self.key {
            request = request.bearer_auth(key);
        }
        let dropped = |error: reqwest::Error| Failure::Passing(error.without_url().into());
        let mut response = request.send().await.map_err(dropped)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(dropped)? {
            body.extend_from_slice(&chunk);
            if body.len() > max_bytes {
                return Err(Failure::Passing(anyhow!("its reply is longer than {max_bytes} bytes")));
            }
        }
        let status = response.status();
        if status.is_success() {
            return Ok(Body::Found(body));
        }
        let message = wire::message(&body);
        let error = anyhow!("{status}: {message}");
        let is_passing =
            status.is_server_error() || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT);
        let wait = response.headers().get(RETRY_AFTER).and_then(|header| wire::retry_after(header.to_str().ok()?));
        match wait {
            _ if status == StatusCode::NOT_FOUND => Ok(Body::NotFound(message)),
            _ if !is_passing => Err(Failure::Lasting(error)),
            Some(wait) => Err(Failure::Busy(error, wait)),
            None => Err(Failure::Passing(error)),
        }
    }

    /// The one way out for errors. They are stored and logged, and a server may have echoed a secret in one.
    fn report(&self, server: &Server, tries: usize, error: &anyhow::Error) -> anyhow::Error {
        let mut secrets: Vec<_> = self.servers.iter().flat_map(Server::secrets).chain(self.key.clone()).collect();
        // Longest first, so that one which contains another goes whole.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let mut text = format!("{error:#}");
        for secret in secrets.iter().filter(|secret| !secret.is_empty()) {
            let quoted = serde_json::Value::from(&**secret).to_string();
            text = text.replace(secret, "[key]").replace(&quoted[1..quoted.len() - 1], "[key]");
        }
        let origin = server.url.origin().ascii_serialization();
        anyhow!("{origin} failed on try {tries}: {}", text.chars().take(400).collect::<String>())
    }
}

/// Hosted services answer under a fuller name than they list, with an owner before it or a date after it.
fn is_same_model(asked: &str, answered_as: &str) -> bool {
    let without_owner = |name: &str| name.rsplit('/').next().unwrap_or(name).to_lowercase();
    let is_date = |suffix: &str| suffix.len() > 4 && suffix.chars().all(|c| c == '-' || c.is_ascii_digit());
    let answered_as = without_owner(answered_as);
    answered_as.strip_prefix(&without_owner(asked)).is_some_and(|suffix| suffix.is_empty() || is_date(suffix))
}

impl Server {
    /// The password in its URL in each form that a server may echo: as written, decoded, and as a `Basic` header.
    fn secrets(&self) -> Vec<String> {
        let user = self.url.username();
        // With no password, the user's name is a token.
        let secret = self.url.password().unwrap_or(user);
        if secret.is_empty() {
            return Vec::new();
        }
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let credentials = format!("{}:{}", decode(user), decode(self.url.password().unwrap_or_default()));
        vec![secret.to_owned(), decode(secret), BASE64_STANDARD.encode(credentials)]
    }
}
