package process

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"sync/atomic"

	"github.com/weir/weir/internal/server"
)

// renewable calls load now, and again at each call of the function that it returns, so that
// rotated certificates need no restart. While the files are unreadable the last good value stays.
func renewable[T any](load func() (*T, error)) (func() *T, error) {
	first, err := load()
	if err != nil {
		return nil, err
	}
	var last atomic.Pointer[T]
	last.Store(first)
	return func() *T {
		if next, err := load(); err == nil {
			last.Store(next)
		}
		return last.Load()
	}, nil
}

// A tlsFile is a path and the variable that gave it.
type tlsFile struct{ variable, path string }

// clientTLS trusts the authorities in ca, or else the system's, and shows cert if there is one.
func clientTLS(ca, cert, key tlsFile) (config *tls.Config, err error) {
	config = new(tls.Config)
	if ca.path != "" {
		if config.RootCAs, err = server.LoadAuthorities(ca.path); err != nil {
			return nil, fmt.Errorf("%s: %w", ca.variable, err)
		}
	}
	if cert.path == "" && key.path == "" {
		return config, nil
	}
	current, err := renewable(func() (*tls.Config, error) { return server.LoadCertificate(cert.path, key.path) })
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", cert.variable, key.variable, err)
	}
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return &current().Certificates[0], nil
	}
	return config, nil
}

// skipHostname makes config accept any name. The chain is still verified.
func skipHostname(config *tls.Config) {
	config.InsecureSkipVerify = true
	config.VerifyConnection = func(state tls.ConnectionState) error {
		options := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
		for _, certificate := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(certificate)
		}
		if _, err := state.PeerCertificates[0].Verify(options); err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
		}
		return nil
	}
}
