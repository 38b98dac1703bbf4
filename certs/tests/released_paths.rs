//! Every public path of `nodestamp_certs` in the first release: each item, method, field and variant.
//!
//! The compiler is the judge. A path that is gone fails its `use`, and a new field or variant fails
//! a pattern, as it would in a program that was written against that release.
#![allow(unused_imports)]

mod root {
    use nodestamp_certs::{Certificate, Error, Keyring, Lifetimes, Pair, Wanted};
    const _: fn() = || {
        let _ = Certificate::expiry;
        let _ = Certificate::from_der;
        let _ = Certificate::pem;
    };
    const _: fn(Error) = |value| match value {
        Error::Missing(..)
        | Error::Read(..)
        | Error::NotACertificate
        | Error::NotAKey
        | Error::WrongKey
        | Error::WrongIssuer
        | Error::Lifetimes
        | Error::Host(..)
        | Error::Issue(..) => (),
    };
    const _: fn() = || {
        let _ = Keyring::bundle;
        let _ = Keyring::ca;
        let _ = Keyring::entries;
        let _ = Keyring::is_overlapping;
        let _ = Keyring::issue;
        let _ = Keyring::next_change;
        let _ = Keyring::renewed;
        let _ = Keyring::serving;
        let _ = Keyring::vouches_for;
    };
    const _: fn() = || {
        let _ = Lifetimes::new;
        let _ = Lifetimes::settling;
    };
    const _: fn() = || {
        let _ = Pair::certificate;
        let _ = Pair::key_pem;
    };
    const _: fn(Wanted) = |Wanted { lifetimes: _, .. }| ();
    const _: fn() = || {
        let _ = Wanted::new;
    };
}
