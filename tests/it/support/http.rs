//! A scripted HTTP server on the loopback interface.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

pub struct Request {
    pub method: String,
    pub path: String,
    /// With their names in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }
}

#[derive(Default)]
pub struct Reply {
    pub status: u16,
    /// Whole lines.
    pub headers: String,
    pub body: Vec<u8>,
    /// The body is sent this many more times, with no length stated, unless the client hangs up first.
    pub repeats: usize,
}

pub fn reply(status: u16, body: impl ToString) -> Option<Reply> {
    Some(Reply { status, body: body.to_string().into_bytes(), ..Reply::default() })
}

/// Serves until the tests end, and gives its URL. For `None`, the connection is dropped.
pub fn serve(answer: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static) -> String {
    let (listener, answer) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(answer));
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let answer = answer.clone();
            std::thread::spawn(move || {
                let request = read(&stream)?;
                let Reply { status, headers, body, repeats } = answer(&request)?;
                let length = if repeats == 0 { format!("content-length: {}\r\n", body.len()) } else { String::new() };
                let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\n{length}{headers}\r\n");
                let body = if request.method == "HEAD" { &[] } else { &body[..] };
                stream.write_all(&[head.as_bytes(), body].concat()).ok()?;
                (0..repeats).try_for_each(|_| stream.write_all(body).ok())
            });
        }
    });
    url
}

/// A loopback port that nothing listens on.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn read(stream: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let mut lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next()?;
    let mut words = first.split(' ').map(str::to_owned);
    let headers =
        lines.filter_map(|line| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned())));
    let mut request =
        Request { method: words.next()?, path: words.next()?, headers: headers.collect(), body: Vec::new() };
    request.body = vec![0; request.header("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut request.body).ok().map(|()| request)
}
