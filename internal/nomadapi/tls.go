package nomadapi

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"

	"github.com/corednsnomad/coredns-nomad/internal/textfile"
)

// maxPEMFile is several times a bundle of all public roots.
const maxPEMFile = 2 << 20

// Check reports what is wrong with the files, if anything.
func (t TLS) Check() error {
	_, err := t.load()
	return err
}

func (t TLS) load() (*tls.Config, error) {
	config := &tls.Config{
		MinVersion:         tls.VersionTLS12,
		ServerName:         t.ServerName,
		InsecureSkipVerify: t.SkipVerify,
	}
	if t.Cert != "" || t.Key != "" {
		pair, err := loadKeyPair(t.Cert, t.Key)
		if err != nil {
			return nil, fmt.Errorf("certificate %q with key %q: %w", t.Cert, t.Key, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	var err error
	config.RootCAs, err = t.loadRoots()
	return config, err
}

func loadKeyPair(certFile, keyFile string) (tls.Certificate, error) {
	cert, err := textfile.Read(certFile, maxPEMFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := textfile.Read(keyFile, maxPEMFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(cert, key)
}

// loadRoots returns nil, which means the system's roots, if no CA is named.
func (t TLS) loadRoots() (*x509.CertPool, error) {
	roots := x509.NewCertPool()
	switch {
	case t.CA != "":
		text, err := textfile.Read(t.CA, maxPEMFile)
		if err != nil {
			return nil, err
		}
		if !roots.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("%s: expected a CA certificate in PEM format", t.CA)
		}
	case t.CADir != "":
		files, err := os.ReadDir(t.CADir)
		if err != nil {
			return nil, err
		}
		found := false
		for _, file := range files {
			// Such folders also hold sub-folders and files of other kinds.
			text, err := textfile.Read(filepath.Join(t.CADir, file.Name()), maxPEMFile)
			found = err == nil && roots.AppendCertsFromPEM(text) || found
		}
		if !found {
			return nil, fmt.Errorf("%s: expected a folder of CA certificates in PEM format", t.CADir)
		}
	default:
		roots = nil
	}
	return roots, nil
}
