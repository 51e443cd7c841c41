// Package s3 reads Slack exports from an S3-compatible store, and publishes an
// archive's generations to one. Nothing that serves an archive needs it.
//
// The pointer is written last, so a publication that fails leaves the one before, and can be run again.
package s3

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/minio/minio-go/v7"
)

// Config selects the object store and the credentials. The zero value sends anonymous requests to AWS.
type Config struct {
	Endpoint string // a URL; empty means AWS
	Region   string // empty means that the store is asked for each bucket's region
	// AccessKey, SecretKey and SessionToken are static credentials, which take precedence over the chain.
	AccessKey, SecretKey, SessionToken string
	// UseCredentialChain looks for credentials in AWS's shared files, then for a web identity, container or
	// instance role. If there are none, requests are anonymous.
	UseCredentialChain bool
	// Profile, if not empty, restricts the chain to that profile of the shared files.
	Profile string
	// MetadataEndpoint is the URL of the instance metadata service. Empty means EC2's.
	MetadataEndpoint string
	// DisableMetadata removes the instance role from the chain.
	DisableMetadata bool
}

// FromEnv returns a Config that uses the credential chain. Through getenv, which is usually os.Getenv, it reads
// S3_ENDPOINT, AWS_REGION or else AWS_DEFAULT_REGION, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN,
// AWS_PROFILE, AWS_EC2_METADATA_SERVICE_ENDPOINT and AWS_EC2_METADATA_DISABLED.
func FromEnv(getenv func(name string) string) Config {
	get := func(name string) string { return strings.TrimSpace(getenv(name)) }
	return Config{
		Endpoint: get("S3_ENDPOINT"), Region: cmp.Or(get("AWS_REGION"), get("AWS_DEFAULT_REGION")),
		AccessKey: get("AWS_ACCESS_KEY_ID"), SecretKey: get("AWS_SECRET_ACCESS_KEY"), SessionToken: get("AWS_SESSION_TOKEN"),
		UseCredentialChain: true, Profile: get("AWS_PROFILE"),
		MetadataEndpoint: strings.TrimRight(get("AWS_EC2_METADATA_SERVICE_ENDPOINT"), "/"),
		DisableMetadata:  strings.EqualFold(get("AWS_EC2_METADATA_DISABLED"), "true"),
	}
}

// Client accesses one object store.
type Client struct{ api *minio.Client }

// New returns a client without making a request. It returns an error for an invalid endpoint or an incomplete
// key pair.
func New(c Config) (*Client, error) {
	endpoint, err := url.Parse(cmp.Or(c.Endpoint, "https://s3.amazonaws.com"))
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" || strings.Trim(endpoint.Path, "/") != "" || endpoint.User != nil {
		return nil, errors.New("S3_ENDPOINT must be a URL with no path, as https://s3.example.com")
	}
	if (c.AccessKey == "") != (c.SecretKey == "") {
		return nil, errors.New("set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	api, err := minio.New(endpoint.Host, &minio.Options{Secure: endpoint.Scheme == "https", Region: c.Region,
		Creds: c.newCredentials(), MaxRetries: 4})
	return &Client{api}, err
}

// IsURI reports whether text starts with s3://, in any case.
func IsURI(text string) bool { return len(text) >= 5 && strings.EqualFold(text[:5], "s3://") }

// A location is an object or a prefix. The key has no slash at either end.
type location struct{ bucket, key string }

func parseURI(uri string) (location, error) {
	if IsURI(uri) {
		if bucket, key, _ := strings.Cut(uri[5:], "/"); bucket != "" {
			return location{bucket, strings.Trim(key, "/")}, nil
		}
	}
	return location{}, fmt.Errorf("%q is not an S3 address; write s3://bucket/prefix", uri)
}

func (l location) String() string { return "s3://" + l.bucket + "/" + l.key }

// getPrefix returns the prefix of the keys below l.
func (l location) getPrefix() string { return strings.TrimPrefix(l.key+"/", "/") }

func (l location) joinKey(name string) location { return location{l.bucket, l.getPrefix() + name} }

func (l location) isZIP() bool { return strings.HasSuffix(strings.ToLower(l.key), ".zip") }
