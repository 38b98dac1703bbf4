//! The log, on stderr.

use nodestamp_shared::input::printable::{printable, shorten};
use tracing::Level;
use tracing_subscriber::{
    Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt,
};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn start(format: Format, level: Level) {
    // Only our own lines: kube logs whole response bodies, and one of them is the TLS Secret.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let layer = fmt::layer().with_writer(std::io::stderr).with_target(false);
    let layer = match format {
        Format::Text => layer.boxed(),
        Format::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry()
        .with(layer.with_filter(ours))
        .init();
}

/// An error and its causes on one short line.
pub fn cause(error: &anyhow::Error) -> String {
    let mut line = String::new();
    for link in error.chain() {
        let text = match link.downcast_ref() {
            Some(kube::Error::Api(status)) => status.message.clone(),
            _ => link.to_string(),
        };
        // Many errors repeat their source in their own text.
        if !line.contains(&text) {
            line.push_str(if line.is_empty() { "" } else { ": " });
            line.push_str(&text);
        }
        if matches!(link.downcast_ref(), Some(kube::Error::Api(_))) {
            break;
        }
    }
    shorten(printable(&line).into_owned(), 500)
}
