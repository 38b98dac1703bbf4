//! HTTP/1.1 by hand, so that a request can stop half way.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};

use crate::REVIEW;

pub fn head(length: usize, more: &str) -> String {
    format!("POST /mutate HTTP/1.1\r\nhost: test\r\ncontent-length: {length}\r\n{more}\r\n")
}

/// Sends the head of a request, and waits until the server asks for its body.
pub fn begin(connection: &mut (impl Read + Write), length: usize) -> Option<u16> {
    send(connection, &head(length, "expect: 100-continue\r\n"))
}

pub fn review(connection: &mut (impl Read + Write)) -> Option<u16> {
    send(connection, &(head(REVIEW.len(), "") + REVIEW))
}

pub fn send(connection: &mut (impl Read + Write), text: &str) -> Option<u16> {
    connection.write_all(text.as_bytes()).ok()?;
    answer(connection)
}

/// The status of the next answer, or `None` if the server closes the connection instead.
pub fn answer(connection: &mut impl Read) -> Option<u16> {
    let mut reader = BufReader::with_capacity(1, connection);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        match reader.read_line(&mut head) {
            Ok(1..) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                panic!("the server neither answers nor closes")
            }
            _ => return None,
        }
    }
    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "));
    reader
        .read_exact(&mut vec![
            0;
            length.map_or(0, |length| length.parse().unwrap())
        ])
        .unwrap();
    Some(head[9..12].parse().unwrap())
}
