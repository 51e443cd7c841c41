package endpoint

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/postern/postern/internal/home"
)

// Listen is the "console" section of settings.json: where and how the API is served.
type Listen struct {
	Off bool `json:"off,omitempty"`
	// Bind is an IP address. Empty means loopback.
	Bind string `json:"bind,omitempty" jsonc:"filled"`
	// Port is chosen once, and then kept, if it is zero.
	Port int `json:"port,omitempty" range:"0 65535"`
	// PublicURL is the HTTPS address of a proxy in front.
	PublicURL string `json:"publicUrl,omitempty" jsonc:"filled"`
	// Certificate and Key are PEM files, in place of the private CA.
	Certificate string `json:"certificate,omitempty" jsonc:"filled"`
	Key         string `json:"key,omitempty" jsonc:"filled"`
	// PAM names the PAM service that checks the owning account's password.
	PAM string `json:"pam,omitempty" jsonc:"filled"`
}

// Validate checks what needs neither disk nor network.
func (l Listen) Validate() error {
	if !l.Addr().IsValid() {
		return fmt.Errorf("bind must be an IP address without a port, such as 127.0.0.1 or 0.0.0.0, not %q", l.Bind)
	}
	if l.Port < 0 || l.Port > 65535 {
		return errors.New("the port must be from 1 to 65535")
	}
	if u, err := url.Parse(l.PublicURL); l.PublicURL != "" && (err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil || strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment != "") {
		return errors.New("the public URL must be https:// and a host, with no path, such as https://bot.example.com")
	}
	if (l.Certificate == "") != (l.Key == "") {
		return errors.New("a certificate and its key go together; give both, or neither")
	}
	return nil
}

// Addr returns Bind as an address.
func (l Listen) Addr() netip.Addr {
	if l.Bind == "" || strings.EqualFold(l.Bind, "localhost") {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	addr, _ := netip.ParseAddr(strings.Trim(l.Bind, "[]")) // Validate rejects the zero address
	return addr.Unmap()
}

// Secure reports whether the console itself speaks HTTPS.
func (l Listen) Secure() bool { return l.Certificate != "" || !l.Addr().IsLoopback() }

// CheckPassword asks a PAM service. It is nil in a build without PAM.
var CheckPassword func(service, user, password string) error

// CheckPAM rejects a sign-in by password that could not work, or not safely.
func (l Listen) CheckPAM() error {
	if l.PAM != "" && CheckPassword == nil {
		return errors.New(`"pam" is set, but this program was built without PAM; build it with -tags pam, or remove the setting`)
	} else if l.PAM != "" && !l.Secure() && l.PublicURL == "" {
		return errors.New(`"pam" needs HTTPS, since a password never travels without it; set "bind", "certificate" or "publicUrl"`)
	}
	return nil
}

// Open listens on a port of Bind.
func (l Listen) Open(port int) (net.Listener, error) {
	listener, err := net.Listen("tcp", netip.AddrPortFrom(l.Addr(), uint16(port)).String())
	if err != nil {
		return nil, fmt.Errorf(`the console cannot use port %d: %w; free it, or choose another with --port or "console": {"port": …} in settings.json`, port, err)
	}
	return listener, nil
}

// OwnCertificate loads Certificate and Key.
func (l Listen) OwnCertificate() (tls.Certificate, error) {
	cert, err := tls.LoadX509KeyPair(l.Certificate, l.Key)
	if err != nil {
		err = fmt.Errorf("the console's certificate %s cannot be used: %w; put it back, or name none to get one from the private CA", l.Certificate, err)
	}
	return cert, err
}

// The private CA's files in [Directory].
const (
	AuthorityFile = "ca.pem" // its key and certificate
	RootFile      = "root.crt"
)

// Authority loads the home's private CA. It is empty if the home never had one.
func Authority(dir home.Dir) (ca tls.Certificate, err error) {
	path := dir.Path(Directory, AuthorityFile)
	data, err := os.ReadFile(path)
	if _, noRoot := os.Stat(dir.Path(Directory, RootFile)); errors.Is(err, fs.ErrNotExist) && noRoot != nil {
		return ca, nil
	}
	if err == nil {
		ca, err = tls.X509KeyPair(data, data)
	}
	if err == nil && time.Now().After(ca.Leaf.NotAfter) {
		err = errors.New("it has expired")
	}
	if err != nil {
		err = fmt.Errorf("the console's private CA cannot be used: %w; restore %s, or remove it and %s to get a new root, which browsers must then trust", err, path, RootFile)
	}
	return ca, err
}

// Try returns any error that would keep the home's next process from serving the API.
func (l Listen) Try(dir home.Dir) (err error) {
	if l.Off {
		return nil
	}
	if err := l.CheckPAM(); err != nil {
		return err
	}
	if l.Certificate != "" {
		_, err = l.OwnCertificate()
	} else if l.Secure() {
		_, err = Authority(dir)
	}
	if err != nil {
		return err
	}
	if serving, _ := Find(dir); l.Port == serving.Port {
		l.Port = 0 // any port shows whether the address is this machine's
	}
	listener, err := l.Open(l.Port)
	if err == nil {
		err = listener.Close()
	}
	return err
}
