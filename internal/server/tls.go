package server

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
)

// LoadCertificate returns a listener's TLS settings from two PEM files.
func LoadCertificate(certFile, keyFile string) (*tls.Config, error) {
	certPEM, certErr := readPEM(certFile)
	keyPEM, keyErr := readPEM(keyFile)
	cert, err := tls.X509KeyPair(certPEM, keyPEM)
	if err = cmp.Or(certErr, keyErr, err); err != nil {
		return nil, fmt.Errorf("loading the certificate %s with the key %s: %w", certFile, keyFile, err)
	}
	return &tls.Config{Certificates: []tls.Certificate{cert}}, nil
}

// LoadAuthorities returns the certificates in a PEM file.
func LoadAuthorities(file string) (*x509.CertPool, error) {
	pem, err := readPEM(file)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no PEM certificate", file)
	}
	return pool, nil
}

// readPEM drops a byte order mark, behind which the first block would be skipped unseen.
func readPEM(file string) ([]byte, error) {
	text, err := os.ReadFile(file)
	return bytes.TrimPrefix(text, []byte("\ufeff")), err
}
