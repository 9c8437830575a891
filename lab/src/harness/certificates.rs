//! A certificate authority of one's own, and a certificate from it for 127.0.0.1.

use std::process::Command;

use tempfile::TempDir;

pub struct Certificates(TempDir);

impl Certificates {
    /// The one certificate serves for servers and for clients.
    pub fn make() -> Self {
        let folder = TempDir::new().unwrap();
        for request in [
            "-subj /CN=authority -keyout ca-key.pem -out ca.pem",
            "-subj /CN=127.0.0.1 -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca-key.pem \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE",
        ] {
            let mut openssl = Command::new("openssl");
            openssl.args("req -x509 -nodes -days 2 -newkey rsa:2048".split(' '));
            let made =
                openssl.args(request.split_whitespace()).current_dir(&folder).output().unwrap();
            assert!(made.status.success(), "{made:?}");
        }
        Self(folder)
    }

    /// The paths of the authority's certificate, the certificate and its key.
    pub fn files(&self) -> [String; 3] {
        ["ca.pem", "cert.pem", "key.pem"].map(|file| self.0.path().join(file).display().to_string())
    }

    /// As options of either store's URL.
    pub fn url_options(&self) -> String {
        let [ca, cert, key] = self.files();
        format!("ssl-ca={ca}&ssl-cert={cert}&ssl-key={key}")
    }
}
