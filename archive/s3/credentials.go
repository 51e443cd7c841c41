package s3

import (
	"net"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
)

// The timeouts of a request for role credentials. Outside EC2 the instance metadata service may not
// respond at all, so its timeout is short.
const instanceMetadataTimeout, roleTimeout = time.Second, 30 * time.Second

func (c Config) newCredentials() *credentials.Credentials {
	switch {
	case c.AccessKey != "" || !c.UseCredentialChain:
		return credentials.NewStaticV4(c.AccessKey, c.SecretKey, c.SessionToken)
	case c.Profile != "": // a named profile that fails must not select another identity
		return credentials.NewFileAWSCredentials("", c.Profile)
	}
	providers := []credentials.Provider{&credentials.FileAWSCredentials{}}
	// minio-go reads these variables itself, and then does not use the instance metadata service.
	if os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE")+os.Getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")+os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI") != "" {
		providers = append(providers, &credentials.IAM{Client: newRoleClient(roleTimeout), Region: c.Region})
	} else if !c.DisableMetadata {
		providers = append(providers, &credentials.IAM{Client: newRoleClient(instanceMetadataTimeout), Endpoint: c.MetadataEndpoint})
	}
	return credentials.New(&chain{Chain: credentials.Chain{Providers: providers}})
}

// newRoleClient uses a proxy only for https, because metadata services are local and respond with secrets.
func newRoleClient(timeout time.Duration) *http.Client {
	transport := &http.Transport{DisableKeepAlives: true, Proxy: func(r *http.Request) (*url.URL, error) {
		if r.URL.Scheme != "https" {
			return nil, nil
		}
		return http.ProxyFromEnvironment(r)
	}, DialContext: dialRoleService}
	return &http.Client{Transport: transport, Timeout: timeout}
}

// dialRoleService is a variable so that tests can restrict it to loopback.
var dialRoleService = new(net.Dialer).DialContext

// chain remembers that no provider ever had credentials. credentials.Chain would try them all before each request.
type chain struct {
	credentials.Chain
	isResolved, hadCredentials bool
}

func (c *chain) RetrieveWithCredContext(cc *credentials.CredContext) (credentials.Value, error) {
	value, err := c.Chain.RetrieveWithCredContext(cc)
	c.isResolved, c.hadCredentials = true, c.hadCredentials || value.AccessKeyID != ""
	return value, err
}

func (c *chain) IsExpired() bool { return !c.isResolved || c.hadCredentials && c.Chain.IsExpired() }
