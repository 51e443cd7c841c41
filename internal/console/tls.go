package console

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/ops"
)

const day = 24 * time.Hour

// An identity is the server's TLS certificate and host name.
type identity struct {
	name      string // for a browser's address bar
	names     *x509.Certificate
	keyDigest []byte

	// The private CA, if it is used.
	authority tls.Certificate
	root      []byte
	key       *ecdsa.PrivateKey
	bind      net.IP

	mu   sync.Mutex
	leaf *tls.Certificate
}

func newIdentity(h *ops.Service, listen endpoint.Listen) (id *identity, err error) {
	id = &identity{bind: listen.Addr().AsSlice()}
	if listen.Certificate != "" {
		own, err := listen.OwnCertificate()
		if err != nil {
			return nil, err
		}
		if id.leaf = &own; time.Now().After(own.Leaf.NotAfter) {
			h.Bridge.Logger().Error("the console's certificate has expired, so browsers will refuse it; renew it and restart", "file", listen.Certificate)
		}
	} else {
		if err = id.loadAuthority(h); err != nil {
			return nil, err
		}
		if id.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
			return nil, err
		}
		if err = id.issueCertificate(); err != nil {
			return nil, err
		}
	}
	id.names = id.leaf.Leaf
	sum := sha256.Sum256(id.names.RawSubjectPublicKeyInfo)
	id.keyDigest = sum[:]
	if i := slices.IndexFunc(id.names.DNSNames, func(name string) bool { return !strings.Contains(name, "*") }); i >= 0 {
		id.name = id.names.DNSNames[i]
	}
	return id, nil
}

// loadAuthority makes the CA at first use. It never replaces one that browsers may trust.
func (id *identity) loadAuthority(h *ops.Service) (err error) {
	rootPath := h.Dir.Path(endpoint.Directory, endpoint.RootFile)
	if id.authority, err = endpoint.Authority(h.Dir); err != nil {
		return err
	}
	if id.authority.Leaf == nil {
		data, err := newAuthority()
		if err == nil {
			err = endpoint.Write(h.Dir.Path(endpoint.Directory, endpoint.AuthorityFile), data)
		}
		if err == nil {
			id.authority, err = endpoint.Authority(h.Dir)
		}
		if err != nil {
			return err
		}
		h.Bridge.Logger().Warn("made a private CA for the console; have your browser trust its root", "file", rootPath)
	}
	id.root = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: id.authority.Leaf.Raw})
	return endpoint.Write(rootPath, id.root)
}

// newAuthority returns a CA whose name constraints permit only this machine's host names.
func newAuthority() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	names := []string{"localhost"}
	host, _ := os.Hostname() // without one there are still the addresses
	if host = strings.TrimSuffix(strings.ToLower(host), ".local"); host != "" && host != "localhost" && strings.Trim(host, "abcdefghijklmnopqrstuvwxyz0123456789-.") == "" {
		names = []string{host, host + ".local", "localhost"}
	}
	root := &x509.Certificate{Subject: pkix.Name{CommonName: "Postern console " + rand.Text()[:8]},
		NotBefore: time.Now().Add(-day), NotAfter: time.Now().Add(3650 * day), KeyUsage: x509.KeyUsageCertSign,
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, PermittedDNSDomains: names, PermittedDNSDomainsCritical: true}
	cert, err := x509.CreateCertificate(rand.Reader, root, root, key.Public(), key)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	return slices.Concat(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})), err
}

// issueCertificate makes a certificate for the machine's names and present addresses.
func (id *identity) issueCertificate() error {
	leaf := &x509.Certificate{Subject: pkix.Name{Organization: []string{"Postern console"}}, DNSNames: id.authority.Leaf.PermittedDNSDomains,
		NotBefore: time.Now().Add(-day), NotAfter: time.Now().Add(30 * day), IPAddresses: []net.IP{id.bind},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	if id.bind.IsUnspecified() {
		leaf.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1)}
		addrs, _ := net.InterfaceAddrs() // without them there are still the names
		for _, addr := range addrs {
			if network, ok := addr.(*net.IPNet); ok {
				leaf.IPAddresses = append(leaf.IPAddresses, network.IP)
			}
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, leaf, id.authority.Leaf, id.key.Public(), id.authority.PrivateKey)
	if err == nil {
		leaf, err = x509.ParseCertificate(der)
	}
	if err == nil {
		id.leaf = &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: id.key, Leaf: leaf}
	}
	return err
}

// getCertificate renews the private CA's leaf once it is a day old.
func (id *identity) getCertificate(*tls.ClientHelloInfo) (_ *tls.Certificate, err error) {
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.root != nil && time.Since(id.leaf.Leaf.NotBefore) > 2*day {
		err = id.issueCertificate()
	}
	return id.leaf, err
}
