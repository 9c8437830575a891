//! Reads `STOCKADE_REDIS_URL`. It holds passwords, so no message quotes it.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, bail, ensure};
use percent_encoding::percent_decode_str;
use redis::io::tcp::TcpSettings;
use redis::{
    Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo,
    RedisConnectionInfo, TlsCertificates,
};

use super::topology::{Address, Deployment, Topology};
use crate::store::keys::{Keys, Shard};

const EXPECTED: &str = "expected redis://[user:password@]host:port[/db], \
    redis+sentinel://[user:password@]host:port,.../name[/db] or \
    redis+cluster://[user:password@]host:port,...; for TLS, rediss in place of redis";
const SENTINEL_PORT: u16 = 26_379;
const SLOTS: u16 = 16_384;

type Options = HashMap<String, String>;

pub fn parse(url: &str, keys: &Keys) -> anyhow::Result<Deployment> {
    let (scheme, rest) = url.split_once("://").context(EXPECTED)?;
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let (account, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let mut options: Options = form_urlencoded::parse(query.as_bytes()).into_owned().collect();

    let (transport, kind) = scheme.split_once('+').unwrap_or((scheme, ""));
    let (service, db) = match kind {
        "sentinel" => path.split_once('/').unwrap_or((path, "")),
        _ => ("", path),
    };
    ensure!(matches!(transport, "redis" | "rediss"), EXPECTED);
    let mut listed = BTreeSet::new();
    let mut login = None;
    for host in hosts.split(',') {
        let has_port = host.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
        let port = if kind == "sentinel" && !has_port {
            format!(":{SENTINEL_PORT}")
        } else {
            String::new()
        };
        let one = format!("{transport}://{account}{host}{port}/{db}").into_connection_info();
        listed.insert(address(login.insert(one.ok().context(EXPECTED)?)).context(EXPECTED)?);
    }
    let login = login.context(EXPECTED)?.set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let login = with_certificates(login, &mut options)?;

    let topology = match kind {
        "" if listed.len() == 1 => Topology::Standalone,
        "sentinel" if !service.is_empty() => Topology::Sentinel {
            service: percent_decode_str(service).decode_utf8()?.into(),
            login: login.clone().set_redis_settings(sentinel_account(&mut options)).into(),
        },
        "cluster" if login.redis_settings().db() == 0 => {
            let crc = crc::Crc::<u16>::new(&crc::CRC_16_XMODEM);
            let slot = |tag: &str| crc.checksum(tag.as_bytes()) % SLOTS;
            Topology::Cluster {
                slots: std::array::from_fn(|shard| slot(keys.hash_tag(Shard(shard)))),
            }
        }
        _ => bail!(EXPECTED),
    };
    ensure!(
        options.is_empty(),
        "the options are ssl-ca, ssl-cert and ssl-key, and for Sentinel, sentinel-user and sentinel-password"
    );
    Ok(Deployment { topology, listed, login })
}

fn address(login: &ConnectionInfo) -> Option<Address> {
    match login.addr() {
        ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
            Some((host.clone(), *port))
        }
        _ => None,
    }
}

fn sentinel_account(options: &mut Options) -> RedisConnectionInfo {
    let mut account = RedisConnectionInfo::default();
    if let Some(user) = options.remove("sentinel-user") {
        account = account.set_username(user);
    }
    if let Some(password) = options.remove("sentinel-password") {
        account = account.set_password(password);
    }
    account
}

fn with_certificates(
    login: ConnectionInfo,
    options: &mut Options,
) -> anyhow::Result<ConnectionInfo> {
    let mut read = |name: &str| {
        options
            .remove(name)
            .map(std::fs::read)
            .transpose()
            .with_context(|| format!("can't read {name}"))
    };
    let (root_cert, client_tls) = match (read("ssl-ca")?, read("ssl-cert")?, read("ssl-key")?) {
        (None, None, None) => return Ok(login),
        (root, None, None) => (root, None),
        (root, Some(client_cert), Some(client_key)) => {
            (root, Some(ClientTlsConfig { client_cert, client_key }))
        }
        _ => bail!("ssl-cert and ssl-key go together"),
    };
    let client = Client::build_with_tls(login, TlsCertificates { client_tls, root_cert });
    Ok(client.map_err(|error| anyhow::anyhow!("{error}"))?.get_connection_info().clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(url: &str) -> anyhow::Result<Deployment> {
        parse(url, &Keys::new("shop"))
    }

    #[test]
    fn sentinels_and_their_primary_have_accounts_of_their_own() {
        let url = "rediss+sentinel://shop:p%40ss@a,[::1]:7/main/2?sentinel-password=s%26";
        let deployment = read(url).unwrap();
        assert_eq!(deployment.listed, [("a".into(), 26_379), ("::1".into(), 7)].into());
        let account = |host: &str, port| {
            let login = deployment.login_at(&(host.into(), port));
            assert!(matches!(login.addr(), ConnectionAddr::TcpTls { .. }));
            let account = login.redis_settings();
            format!("{:?} {:?} {}", account.username(), account.password(), account.db())
        };
        assert_eq!(account("a", 26_379), r#"None Some("s&") 0"#);
        assert_eq!(account("a", 6379), r#"Some("shop") Some("p@ss") 2"#);
    }

    #[test]
    fn a_url_that_could_mean_something_else_is_refused_without_being_quoted() {
        for url in [
            "redis://:hunter2@a,b",
            "redis://:hunter2@a?ssl-ca=Cargo.toml",
            "redis://a?sentinel-password=hunter2",
            "rediss://:hunter2@a?ssl-cert=Cargo.toml",
            "redis+sentinel://:hunter2@a:1",
            "redis+cluster://:hunter2@a:1/3",
            "redis+cluster://:hunter2@a:1,",
            "redis+ring://:hunter2@a:1",
        ] {
            let error = read(url).err().unwrap_or_else(|| panic!("{url} was taken"));
            assert!(!format!("{error:#}").contains("hunter2"), "{error:#}");
        }
    }
}
